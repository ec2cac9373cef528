"""`anova` of several nested fits."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.core.model import Comparison, Model
from glmkit.core.tails import chi2_tail
from glmkit.design.block import Block
from glmkit.errors import GlmkitError
from glmkit.inference.containment import contains
from glmkit.inference.nested import Step, Submodels
from glmkit.methods.anova_tables import AnovaBuilder, blank_first, model_lines, numbered
from glmkit.report import AnovaTable, Report
from glmkit.sources.source import MemorySource


def models_of(function: str, fits: Sequence[object]) -> list[Model]:
    """Give the models of a function's arguments, refusing whatever is no fit."""
    models = [getattr(fit, "_model", None) for fit in fits or [None]]
    for fit, model in zip(fits or [None], models, strict=True):
        if not isinstance(model, Model):
            hint = ' Name the test, as in test="LRT".' if isinstance(fit, str) else ""
            raise GlmkitError(f"{function}() takes fitted models, not {type(fit).__name__}.{hint}")
    return [model for model in models if isinstance(model, Model)]


def several_fits(given: Sequence[Model], test: object) -> Report:
    """Compare each fit with the one before it."""
    _check_comparable(given)
    models = [model.for_comparison(given) for model in given]
    for number, (one, other) in enumerate(itertools.pairwise(models), 1):
        smaller, larger = _by_size(one, other)
        if not contains(larger, smaller):
            raise GlmkitError(
                f"Models {number} and {number + 1} are not nested: {smaller.design.formula} is no "
                f"special case of {larger.design.formula}, with their offsets. Set them side by "
                "side with compare(), which gives their AIC."
            )
    largest = max(models, key=lambda model: model.parameter_count)
    if largest.comparison is Comparison.PENALISED:  # only one penalty makes likelihoods compare
        parts = Submodels(largest)
        models = [replace(m, solution=parts.fit(_columns_within(m, largest))) for m in models]
    tables = AnovaBuilder.of(largest, test)
    statistic = np.full(len(models) - 1, np.nan)
    if tables.test in ("Rao", "Wald"):
        pairs = list(itertools.pairwise(models))
        steps = [_between(a, b, tables.test) for a, b in pairs]
        if largest.comparison is Comparison.WALD:
            columns = {name: blank_first(v) for name, v in tables.wald_columns(steps).items()}
            heading = ["Wald test\n", *model_lines(models)]
            return AnovaTable(
                heading=heading, rows=numbered(models), columns=columns, notes=tables.notes
            )
        signs = [1 if _by_size(a, b)[0] is a else -1 for a, b in pairs]
        statistic = np.array([step.statistic for step in steps]) * signs
    elif any(AnovaBuilder(model, None).by_likelihood for model in models):
        return _likelihood_ratios(models, largest)
    return tables.several(models, statistic)


def _by_size(one: Model, other: Model) -> list[Model]:
    return sorted([one, other], key=lambda model: model.parameter_count)


def _response(model: Model) -> Floats:
    """Sum the response and the weights in several ways, which tell most other ones apart."""

    def sums(block: Block) -> Floats:
        weights, y = block.prior * block.copies, block.y
        return np.array(
            [weights.sum(), weights @ y, weights @ y**2, block.copies @ (y * block.prior**2)]
        )

    return model.problem.source.sum(sums)


def _responses(source: MemorySource) -> Floats:
    return source.values(lambda block: block.y)


def _same_rows(one: MemorySource, other: MemorySource) -> bool:
    def renumbered(source: MemorySource) -> bool:
        return source.rows is None and source.index.equals(pd.RangeIndex(len(source.index)))

    by_label = one.index.equals(other.index)
    return by_label or (
        len(one.index) == len(other.index) and (renumbered(one) or renumbered(other))
    )


def _check_comparable(models: Sequence[Model]) -> None:
    first, response = models[0], _response(models[0])
    for number, model in enumerate(models[1:], 2):
        a, b = first.problem.source, model.problem.source
        both = (a, b) if isinstance(a, MemorySource) and isinstance(b, MemorySource) else None
        if first.nobs != model.nobs or (both and not _same_rows(*both)):
            raise GlmkitError(
                f"Models 1 and {number} were fitted to different rows ({first.nobs:,} and "
                f"{model.nobs:,} observations), so their likelihoods do not compare. Drop the "
                "incomplete rows from the data first, or use drop1(), which keeps the rows."
            )
        same = np.allclose(response, _response(model), 1e-11, 0)
        if not same or (
            both and not np.allclose(_responses(both[0]), _responses(both[1]), 1e-11, 0)
        ):
            raise GlmkitError(
                f"Models 1 and {number} have different responses or weights "
                f"({first.design.response_name} and {model.design.response_name}), so their "
                "likelihoods do not compare. Fit both to one response, with its rows in one order."
            )
        if first.likelihood_name != model.likelihood_name:
            raise GlmkitError(
                f"Models 1 and {number} ({first.family.name} and {model.family.name}) differ in "
                "family, link or method, so they are not nested. Set them side by side with "
                "compare()."
            )


def _columns_within(smaller: Model, larger: Model) -> Mask:
    if not set(smaller.names) <= set(larger.names):
        raise _not_nested(smaller, larger)
    return np.isin(larger.names, smaller.names)


def _not_nested(smaller: Model, larger: Model) -> GlmkitError:
    return GlmkitError(
        f"This test needs {smaller.design.formula} to be {larger.design.formula} with some "
        'coefficients left out and nothing else changed. Use test="LRT", or the larger fit\'s '
        "test()."
    )


def _between(one: Model, other: Model, test: str) -> Step:
    """Give the step between two fits, with Rao's or Wald's statistic."""
    smaller, larger = _by_size(one, other)
    free, refits = _columns_within(smaller, larger), larger.comparison is not Comparison.WALD
    step = Submodels(larger, test, fits=refits).step(free, free | True)
    objectives = step.smaller.objective, smaller.solution.objective
    if refits and not math.isclose(*objectives, rel_tol=1e-6, abs_tol=1e-6):
        raise _not_nested(smaller, larger)
    return step


def _likelihood_ratios(models: list[Model], largest: Model) -> Report:
    penalised = largest.comparison is Comparison.PENALISED
    loglik = np.array([-m.solution.objective / 2 if penalised else m.loglik for m in models])
    counts = np.array([model.parameter_count for model in models], float)
    pairs = (_by_size(*pair) for pair in itertools.pairwise(models))
    at_boundary = np.array([larger.added_boundaries(smaller) != 0 for smaller, larger in pairs])
    df, change = np.diff(counts), 2 * np.diff(loglik)
    size = np.where(change * df > -1e-6, np.abs(change), np.nan)
    p, notes = chi2_tail(size, np.abs(df)), AnovaBuilder(largest, "LRT").notes
    if at_boundary.any():  # Self and Liang (1987)
        fewer = np.where(np.abs(df) > 1, chi2_tail(size, np.abs(df) - 1), 0.0)
        p = np.where(at_boundary, np.where(size > 1e-9, (p + fewer) / 2, 1 + 0 * size), p)
        notes.append(
            "Note: the smaller model lies on the boundary of the larger, so the p-value is from "
            "an equal mixture of chi-squared distributions with Df and Df - 1 degrees of freedom."
        )
    df, size, p = map(blank_first, (df, size, p))
    tests = {"#Df": counts, "LogLik": loglik, "Df": df, "Chisq": size, "Pr(>Chisq)": p}
    title = f"{'Penalised l' if penalised else 'L'}ikelihood ratio test\n"
    return largest.comparison_table(models, tests, notes) or AnovaTable(
        heading=[title, *model_lines(models, bool(at_boundary.any()))],
        rows=numbered(models),
        columns=tests,
        notes=notes,
    )
