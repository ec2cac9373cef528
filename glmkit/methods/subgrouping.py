"""`subgroups`: a treatment's effect within the levels of other columns."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmkit.arrays import Integers
from glmkit.core.model import Model
from glmkit.design import Term
from glmkit.errors import GlmkitError, LimitError
from glmkit.formula.labels import listing
from glmkit.formula.nodes import Name, quote_name
from glmkit.formula.parser import parse
from glmkit.inference.clusters import Clustering
from glmkit.inference.nested import effects
from glmkit.inference.tallies import tallies
from glmkit.methods.averaging import given_arrays
from glmkit.methods.effect_choices import Choices, Errors
from glmkit.methods.effect_table import EffectTable, Row
from glmkit.methods.intervals import Names, as_names
from glmkit.methods.table_labels import Labeller, Labels, factor_of, plain_name
from glmkit.methods.units import exposure_name
from glmkit.options import IntervalMethod, VcovKind
from glmkit.report.journal import check_digits

if TYPE_CHECKING:
    from glmkit.fit import Fit

MAX_SUBGROUPS = 50


class _Split(NamedTuple):
    """A fit in which the treatment has an effect for each subgroup."""

    fit: Fit
    factor: int  # the subgroups' position among its variables
    columns: Integers  # subgroups x the treatment's coefficients


def subgroups(
    fit: Fit,
    term: str,
    by: Names,
    *,
    labels: Labels = None,
    exponentiate: bool | None = None,
    digits: int = 2,
    level: float = 0.95,
    method: IntervalMethod | None = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> EffectTable:
    """Give a treatment's effect within each subgroup, with tests of interaction.

    For each column in `by`, the model gains that factor and its interaction with the treatment.

    Parameters
    ----------
    term : str
        The treatment: a term that is in no interaction.
    by : str or list of str
        Columns, or expressions such as ``"age >= 65"``. They need not be in the model.
    labels, exponentiate, digits, level, method, vcov, cluster, lags
        As in `table`. The tests of interaction are from the same method as the intervals.

    Returns
    -------
    EffectTable
        ``.plot()`` draws it as a forest plot.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + lwt", datasets.load("birthwt"), family="binomial")
    >>> fit.subgroups("smoke", by="age >= 25").to_frame()["estimate"].round(2).tolist()
    [1.97, 2.12, 1.69]
    """
    model, labeller, digits = fit._model, Labeller(labels), check_digits(digits)
    errors = Errors(vcov=vcov, cluster=cluster, lags=lags)
    choices = Choices.read(model, exponentiate, level, method, errors)
    treatment = _find(model, term)
    if not as_names(by):
        raise GlmkitError('by= needs the columns that make the subgroups, such as ["sex", "site"].')
    arrays, exposed = given_arrays(fit), bool(exposure_name(model))
    columns = np.flatnonzero(model.columns_of(treatment)).tolist()
    names = [labeller.get(model.names[j]) for j in columns] if columns[1:] else [""]
    everyone, _ = tallies(model, arrays, [], exposed)
    overall = zip(names, choices.effects(fit, columns).values(), strict=True)
    rows, tests = [Row("Overall", name, effect, everyone) for name, effect in overall], {}
    for column in as_names(by):
        split, heading = _split(fit, treatment, column), labeller.get(column)
        found = choices.effects(split.fit, split.columns.ravel().tolist())
        counts = tallies(split.fit._model, arrays, [split.factor], exposed)[1][split.factor]
        subgroups = split.fit._model.design.variables[split.factor].levels or ()
        for subgroup, own, tally in zip(subgroups, split.columns, counts, strict=True):
            for name, j in zip(names, own, strict=True):
                label = ", ".join(filter(None, [labeller.level(column, subgroup), name]))
                rows.append(Row(heading, label, found[j], tally))
        tests[heading] = _interaction_p(split, choices)
    title = _title(model, treatment, labeller)
    labeller.check_used()
    return EffectTable(rows=rows, tests=tests, title=title, digits=digits, **choices.fields(fit))


def _title(model: Model, treatment: Term, labeller: Labeller) -> str:
    variable = model.design.variables[treatment.variables[0]]
    name = plain_name(variable)
    title = f"Effect of {labeller.get(variable.name, name)}"
    if factor_of(model, treatment) is None or len(variable.levels or ()) != 2:
        return title
    (treated,) = variable.column_suffixes(True)
    (control,) = set(variable.levels or ()) - {treated}
    return f"{title}: {labeller.level(name, treated)} against {labeller.level(name, control)}"


def _find(model: Model, name: str) -> Term:
    """Find a main effect in the first part of the formula, by its label or its column."""
    terms, variables = [term for term in effects(model) if not term.part], model.design.variables
    for term in (term for term in terms if len(term.variables) == 1 and term.smooth is None):
        variable = variables[term.variables[0]]
        if name not in (term.label, variable.name, plain_name(variable)):
            continue
        if any(term is not other and term.variables[0] in other.variables for other in terms):
            raise GlmkitError(
                f"{name} is in an interaction, so it has no one effect in a subgroup. Fit the "
                "model without it, or use margins() with by=."
            )
        if variable.levels and not term.contrasted[0]:
            raise GlmkitError(f"Without an intercept, {name} has no reference level. Add one.")
        return term
    raise GlmkitError(
        f"The model has no main effect {name!r}. It has {listing(t.label for t in terms)}."
    )


def _split(fit: Fit, treatment: Term, column: str) -> _Split:
    """Fit the treatment within each subgroup."""
    design, source = fit._model.design, fit._model.samples[0].problem.source
    node = Name(column) if source.has_column(column) else parse(column)
    text = quote_name(node.name) if isinstance(node, Name) else node.text
    treated = design.variables[treatment.variables[0]]
    if node.label in (treated.name, plain_name(treated)):
        raise GlmkitError(f"by= needs a column other than the treatment, {treated.name}.")
    known = (v.name for v in design.variables if v.levels and node.label in (v.name, plain_name(v)))
    factor = next(known, f"factor({text})")
    clustering = Clustering.read(column if isinstance(node, Name) else factor, source)
    if (count := clustering.count(source)) > MAX_SUBGROUPS:
        raise LimitError(
            f"{column} has {count:,} values, and the limit for subgroups is {MAX_SUBGROUPS}. Put "
            f'it into bands, as in by="{text} >= median({text})".'
        )
    replaced = f" - {text}" if isinstance(node, Name) and factor != text else ""
    wider = fit.update(f". ~ . - {treated.name}{replaced} + {factor} + {factor}:{treated.name}")
    model, variables = wider._model, wider._model.design.variables
    names = {parse(factor).label, treated.name}
    within = next(t for t in model.terms if {variables[v].name for v in t.variables} == names)
    comes_first = variables[within.variables[0]].name != treated.name  # and so varies fastest
    position = within.variables[0 if comes_first else 1]
    levels = len(variables[position].levels or ())
    each = (np.array(member.columns) for member in model.members(within))
    columns = [c.reshape(-1, levels).T if comes_first else c.reshape(levels, -1) for c in each]
    return _Split(wider, position, np.hstack(columns))


def _interaction_p(split: _Split, choices: Choices) -> float:
    """Test that the effect is the same in all the subgroups in which it can be estimated."""
    model = split.fit._model
    columns = split.columns[model.solution.kept[split.columns].all(axis=1)]
    if len(columns) < 2:
        return math.nan
    identity = np.eye(len(model.names))
    matrix = (identity[columns[1:]] - identity[columns[0]]).reshape(-1, len(identity))
    by_likelihood = choices.inference(split.fit)[0] == "profile"
    return split.fit.test(matrix, kind="lrt" if by_likelihood else "wald", **choices.errors).p
