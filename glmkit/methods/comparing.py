"""`anova` of several nested fits."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.core.model import Model
from glmkit.core.tails import chi2_tail
from glmkit.design.block import Block
from glmkit.errors import GlmkitError
from glmkit.families.distributions import Binomial, Counts
from glmkit.families.likelihood import LikelihoodFamily, TwoPartFamily
from glmkit.inference.nested import Submodels
from glmkit.methods.anova_tables import Tables, model_lines, numbered
from glmkit.methods.values import FitValues
from glmkit.models.firth.problem import FirthProblem
from glmkit.report import AnovaTable, Report
from glmkit.report.comparisons import NegativeBinomialTests
from glmkit.sources.source import MemorySource


def only_fits(function: str, fits: Sequence[object]) -> list[FitValues]:
    for fit in fits or [None]:
        if not isinstance(fit, FitValues):
            hint = ' Name the test, as in test="LRT".' if isinstance(fit, str) else ""
            raise GlmkitError(f"{function}() takes fitted models, not {type(fit).__name__}.{hint}")
    return [fit for fit in fits if isinstance(fit, FitValues)]


def anova(*fits: Any, **keywords: Any) -> Report:
    """Test the terms of one fit, or compare several nested fits, as `Fit.anova` does.

    Parameters
    ----------
    *fits : Fit
        Fits of the same response to the same rows.
    **keywords
        Such as ``test="LRT"`` or ``type=2``.

    Returns
    -------
    Report

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + ht", datasets.load("birthwt"), family="binomial")
    >>> anova(fit.update(". ~ . - ht"), fit).to_frame()["Pr(>Chi)"].round(3).tolist()
    [nan, 0.045]
    """
    only_fits("anova", fits)
    report: Report = fits[0].anova(*fits[1:], **keywords)
    return report


def several_fits(given: Sequence[object], test: object) -> Report:
    """Compare each fit with the one before it."""
    fits = only_fits("anova", given)
    models = [fit._model for fit in fits]
    _check_comparable(models)
    largest = min(models, key=lambda model: (model.df_residual, -model.parameters))
    if isinstance(largest.rows, FirthProblem):  # only one penalty makes the likelihoods compare
        parts = Submodels(largest)
        models = [
            replace(m, solution=parts.fit(_columns_within(m, largest)), known={}) for m in models
        ]
    tables = Tables.of(largest, all(fit._LEAST_SQUARES for fit in fits), test)
    statistic = np.full(len(models) - 1, np.nan)
    if tables.test in ("Rao", "Wald"):
        statistic = np.array([_between(a, b, tables.test) for a, b in itertools.pairwise(models)])
    elif any(Tables(model, False, None).by_likelihood for model in models):
        return _likelihood_ratios(models)
    return tables.several(models, statistic)


def _response(model: Model) -> Floats:
    """Sum the response and the weights in several ways, which tell most other ones apart."""

    def of(block: Block) -> Floats:
        weights, y = block.prior * block.copies, block.y
        return np.array(
            [weights.sum(), weights @ y, weights @ y**2, block.copies @ (y * block.prior**2)]
        )

    return model.problem.source.sum(of)


def _responses(source: MemorySource) -> Floats:
    return source.values(lambda block: block.y)


def _same_rows(one: MemorySource, other: MemorySource) -> bool:
    def renumbered(source: MemorySource) -> bool:
        return source.rows is None and source.index.equals(pd.RangeIndex(len(source.index)))

    by_label = one.index.equals(other.index)
    return by_label or (
        len(one.index) == len(other.index) and (renumbered(one) or renumbered(other))
    )


def _kind(model: Model) -> object:
    """Name the likelihood, apart from any shape at whose limit a simpler one lies."""
    family = model.family
    if isinstance(family, TwoPartFamily):
        return family.name
    if family.fixed_dispersion and isinstance(family.distribution, Binomial | Counts):
        return family.takes_proportions, isinstance(model.rows, FirthProblem)
    return family.name, family.variance


def _check_comparable(models: list[Model]) -> None:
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
        if _kind(first) != _kind(model):
            raise GlmkitError(
                f"Models 1 and {number} ({first.family.name} and {model.family.name}) differ in "
                "family or method, and neither contains the other. Set them side by side with "
                "compare()."
            )


def _columns_within(smaller: Model, larger: Model) -> Mask:
    if not set(smaller.design.names) <= set(larger.design.names):
        raise _not_nested(smaller, larger)
    return np.isin(larger.design.names, smaller.design.names)


def _not_nested(smaller: Model, larger: Model) -> GlmkitError:
    return GlmkitError(
        f"This test needs {smaller.design.formula} to be {larger.design.formula} with some "
        'coefficients left out and nothing else changed. Use test="LRT", or the larger fit\'s '
        "test()."
    )


def _between(one: Model, other: Model, test: str) -> float:
    """Give Rao's or Wald's statistic, negative if the larger model comes first."""
    smaller, larger = sorted([one, other], key=lambda model: model.solution.rank)
    free = _columns_within(smaller, larger)
    step = Submodels(larger, test).step(free, free | True)
    if not math.isclose(
        step.smaller.objective, smaller.solution.objective, rel_tol=1e-6, abs_tol=1e-6
    ):
        raise _not_nested(smaller, larger)
    return step.statistic if smaller is one else -step.statistic


def _likelihood_ratios(models: list[Model]) -> Report:
    penalised = isinstance(models[0].rows, FirthProblem)
    loglik = np.array(
        [-model.solution.objective / 2 if penalised else model.loglik for model in models]
    )
    counts = np.array([model.parameters for model in models], float)
    shapes = np.diff([model.solution.extra is not None for model in models]).astype(bool)
    df, change = np.diff(counts), 2 * np.diff(loglik)
    size = np.where(change * df > -1e-6, np.abs(change), np.nan)
    p, notes = chi2_tail(size, np.abs(df)), []
    if shapes.any():
        fewer = np.where(np.abs(df) > 1, chi2_tail(size, np.abs(df) - 1), 0.0)
        p = np.where(shapes, np.where(size > 1e-9, (p + fewer) / 2, 1 + 0 * size), p)
        notes.append(
            "Note: no overdispersion lies on the boundary, so its p-value is from an equal mixture "
            "of chi-squared distributions with Df and Df - 1 degrees of freedom."
        )
    df, size, p = (np.append(np.nan, values) for values in (df, size, p))
    thetas = [
        m.solution.extra[0]
        for m in models
        if m.solution.extra and not isinstance(m.family, LikelihoodFamily)
    ]
    if len(thetas) == len(models):
        return NegativeBinomialTests.of(
            [m.design.formula for m in models],
            thetas,
            [m.df_residual for m in models],
            loglik,
            df,
            size,
            p,
        )
    return AnovaTable(
        heading=[
            f"{'Penalised l' if penalised else 'L'}ikelihood ratio test\n",
            *model_lines(models, bool(shapes.any())),
        ],
        rows=numbered(models),
        columns={"#Df": counts, "LogLik": loglik, "Df": df, "Chisq": size, "Pr(>Chisq)": p},
        notes=notes,
    )
