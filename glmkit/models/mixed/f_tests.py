"""F tests of a linear mixed model's terms, for SAS's hypotheses of types I, II and III.

The hypotheses are those of the model without random effects (Goodnight 1980), as in lmerTest.
"""

import math
from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.model import Model
from glmkit.core.tails import f_tail
from glmkit.design import Term
from glmkit.inference.nested import effects, is_within
from glmkit.inference.type_three import type_three
from glmkit.linalg.gram import assemble
from glmkit.linalg.inverse import invert
from glmkit.models.mixed.cross_products import unit_rows
from glmkit.report import AnovaTable
from glmkit.sources.source import Source


def columns_root(source: Source, kept: Mask) -> Floats:
    """Give an R with R'R = X'X, which has no weights, and zeros in the aliased columns."""
    gram = assemble(source.layout, source.sum(lambda block: block.tables(block.copies)))
    inverse = invert(gram, kept, source, lambda block: block.copies)
    root = np.zeros((np.count_nonzero(kept), len(kept)))
    root[:, kept] = np.linalg.inv(inverse.dense().root[kept])
    return root


def f_table(
    model: Model, kind: int, terms: Sequence[Term], root: Floats, variance: float
) -> AnovaTable:
    """Test each term. `root` is the `columns_root`, and `variance` is sigma^2."""
    covariance, notes = model.covariance(), list(model.notes())
    counts, errors, ratios = (np.full(len(terms), math.nan) for _ in range(3))
    form = kind if len(effects(model)) > 1 else 1  # a lone term has the same test in every type
    for i, term in enumerate(terms):
        rows = _third(model, term) if form == 3 else _adjusted(model, form, term, root)
        if rows is not None and len(rows):
            counts[i], errors[i] = len(rows), covariance.df_joint(rows)
            ratios[i] = covariance.wald(rows, rows @ model.solution.coef) / len(rows)
    if np.isnan(counts).any():
        notes.append(
            "Note: a blank test is of aliased columns, or would average over cells with no data."
            + (" Use type=2." if kind == 3 else "")
        )
    return AnovaTable(
        heading=[f"Type {'I' * kind} Analysis of Variance Table with Satterthwaite's method"],
        rows=[term.label for term in terms],
        columns={
            "Sum Sq": ratios * variance * counts,
            "Mean Sq": ratios * variance,
            "NumDF": counts,
            "DenDF": errors,
            "F value": ratios,
            "Pr(>F)": [f_tail(*each) for each in zip(ratios, counts, errors, strict=True)],
        },
        notes=notes,
    )


def _adjusted(model: Model, kind: int, term: Term, root: Floats) -> Floats:
    """Give L for a term after the terms before it (type I), or all that do not contain it (II)."""
    kept, own = model.solution.kept, model.columns_of(term)
    if kind == 1:
        later = np.arange(len(kept)) >= term.columns.stop
    else:
        later = model.columns_of(*(t for t in model.terms if _contains(model, t, term)))
    before, tested = kept & ~own & ~later, kept & own
    if kind == 2 and not later.any():
        return unit_rows(tested)
    order = np.concatenate([np.flatnonzero(part) for part in (before, tested, kept & later)])
    upper = np.asarray(np.linalg.qr(root[:, order], mode="r"))
    rows = np.zeros((len(order), len(kept)))
    rows[:, order] = upper / upper.diagonal()[:, None]
    return rows[before.sum() :][: tested.sum()]


def _third(model: Model, term: Term) -> Floats | None:
    """Give L for a term's unweighted means, or None if some of their cells have no data."""
    kept, own = model.solution.kept, model.columns_of(term)
    rows = type_three(model, term)
    if rows is None:
        return unit_rows(kept & own)
    if not kept[rows.any(axis=0)].all():
        return None
    # The joint degrees of freedom depend a little on how the hypothesis is written.
    return np.asarray(np.linalg.solve(rows[:, own], rows))


def _contains(model: Model, outer: Term, inner: Term) -> bool:
    """Tell whether one term is another times some factors."""
    added = (model.design.variables[v] for v in set(outer.variables) - set(inner.variables))
    return is_within(inner, outer) and all(variable.levels is not None for variable in added)
