"""`compare`: any fits side by side."""

import math
from typing import Any

import numpy as np
import pandas as pd

from glmkit.core.model import Model
from glmkit.errors import GlmkitError
from glmkit.formula.labels import listing
from glmkit.habits import guided
from glmkit.inference.wald import default_table
from glmkit.methods.anova_tables import numbered
from glmkit.methods.comparing import models_of
from glmkit.methods.covariances import chosen_covariance, table_notes
from glmkit.methods.effect_choices import Choices, Errors
from glmkit.methods.effect_table import TabledEffect
from glmkit.methods.intervals import Names, as_names, columns_named
from glmkit.methods.tidying import statistics_of
from glmkit.options import IntervalMethod, VcovKind
from glmkit.report import Report
from glmkit.report.comparisons import SideBySide
from glmkit.report.journal import check_digits

_LABELS = {
    "df.residual": "Residual df",
    "deviance": "Deviance",
    "r.squared": "R-squared",
    "pseudo.r.squared": "Pseudo R-squared",
}
_FIRST = ("nobs", "df.residual", "deviance", "Dispersion", "r.squared", "pseudo.r.squared")
_LAST = ("logLik", "AIC", "AICc", "BIC", "Akaike weight")


@guided
def compare(
    *fits: Any,
    exponentiate: bool = False,
    intervals: bool | None = None,
    stars: bool = False,
    parm: Names = None,
    digits: int | None = None,
    level: float = 0.95,
    method: IntervalMethod | None = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
    **named: Any,
) -> Report:
    """Set the estimates and fit statistics of any fits side by side.

    Parameters
    ----------
    *fits, **named : Fit
        A keyword names its fit's column. The others are named by their families, or numbered.
    exponentiate : bool, default False
        Whether to show ratios.
    intervals : bool, optional
        Whether to show intervals in place of standard errors. The default is to do so for ratios.
    stars : bool, default False
        Whether to mark p-values below 0.05, 0.01 and 0.001.
    parm : str or list of str, optional
        The terms or coefficients to keep.
    digits : int, optional
        The decimals.
    level, method, vcov, cluster, lags
        As in `Fit.confint`, for every fit.

    Returns
    -------
    Report
        Its frame has a row for each coefficient and statistic, and for each fit the columns
        ``estimate`` and ``se``, or ``lower`` and ``upper``; with `stars`, ``p`` too.

    Examples
    --------
    >>> from glmkit import datasets, glm, glm_nb
    >>> polyps = datasets.load("polyps")
    >>> plain = glm("number ~ age", polyps, family="poisson")
    >>> both = compare(plain, nb=glm_nb("number ~ age", polyps))
    >>> both.to_frame().loc["AIC"].dropna().round(1).tolist()
    [441.2, 172.8]
    """
    every = [*fits, *named.values()]
    models = models_of("compare", every)
    titles = [model.title for model in models[: len(fits)]]
    if len({*titles, *named}) < len(every):
        titles = [f"({number})" for number in numbered(fits)]
    titles += named
    intervals = exponentiate if intervals is None else intervals
    if exponentiate and not intervals:
        raise GlmkitError("A ratio's error is not symmetric, so exponentiate=True needs intervals.")
    errors = Errors(vcov=vcov, cluster=cluster, lags=lags)
    legend = f"In brackets are {f'{100 * level:g}% intervals' if intervals else 'standard errors'}."
    tables, notes = [], [legend + (" * p < 0.05, ** p < 0.01, *** p < 0.001." if stars else "")]
    _check_names(models, as_names(parm))
    for title, fit in zip(titles, every, strict=True):
        choices = Choices.read(fit._model, exponentiate, level, method, errors)
        table, own = _estimates(fit, _kept(fit._model, parm, choices), choices, intervals)
        tables.append(table if stars else table.drop(columns="p"))
        own += choices.left_out_notes(fit._model) if parm is None else []
        # A line that starts with a space is further advice.
        notes += [f"{title}: {note.removeprefix('Note: ')}" for note in own if note[0] != " "]
    obstacle = _why_incomparable(models)
    return SideBySide(
        titles=titles,
        tables=tables,
        statistics=_statistics(models, with_weights=len(models) > 1 and obstacle is None),
        notes=notes if obstacle is None else [*notes, obstacle],
        digits=None if digits is None else check_digits(digits),
    )


def _known_names(model: Model) -> set[str]:
    return {*model.names, *(term.label for term in model.terms)}


def _check_names(models: list[Model], names: list[str]) -> None:
    """A term or coefficient need only be in one of the fits."""
    known = set[str]().union(*map(_known_names, models))
    if unknown := [name for name in names if name not in known]:
        raise GlmkitError(f"None of the fits has the term or coefficient {listing(unknown)}.")


def _kept(model: Model, parm: Names, choices: Choices) -> list[int]:
    if parm is not None:
        return columns_named(
            model, [name for name in as_names(parm) if name in _known_names(model)]
        )
    left_out = {j for term in choices.left_out(model) for j in term.columns}
    return [j for j in range(len(model.names)) if j not in left_out]


def _estimates(
    fit: Any, columns: list[int], choices: Choices, intervals: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Give one fit's numbers, and its notes."""
    model, names = fit._model, fit._names[columns]
    covariance = chosen_covariance(fit, **choices.errors) if choices.has_errors(model) else None
    if intervals:
        effects = list(choices.effects(fit, columns).values())
        table = pd.DataFrame(effects, names, TabledEffect._fields, float)
    else:
        table = pd.DataFrame({"estimate": model.solution.estimates[columns]}, names)
        table[["se", "p"]] = np.nan
        if covariance is not None:
            found = default_table(model, covariance)
            table["se"], table["p"] = found.se[columns], found.p[columns]
    return table, list(model.notes()) if covariance is None else table_notes(model, covariance)


def _why_incomparable(models: list[Model]) -> str | None:
    """Say why the fits' information criteria do not compare, if they do not."""
    if len({(model.nobs, model.design.response_name) for model in models}) > 1:
        reason = "differ in their rows or response"
    elif len({model.likelihood_basis for model in models}) > 1:
        reason = "have likelihoods of different things"
    else:
        return None
    return f"Note: the fits {reason}, so their AIC and BIC do not compare."


def _statistics(models: list[Model], with_weights: bool) -> dict[str, list[float]]:
    """Give, by label, each statistic that any of the fits has."""
    glances = [statistics_of(model) | {"Dispersion": model.shown_dispersion} for model in models]
    if with_weights:
        _add_akaike_weights(glances)
    shown = [each.name for model in models for each in model.shown_parameters()]
    found = {
        _LABELS.get(name, name): [glance.get(name, math.nan) for glance in glances]
        for name in (*_FIRST, *shown, *_LAST)
    }
    return {label: values for label, values in found.items() if not np.isnan(values).all()}


def _add_akaike_weights(glances: list[dict[str, float]]) -> None:
    """Share a weight of 1 among the fits by their AICc (Burnham and Anderson 2002)."""
    criteria = np.array([glance.get("AICc", math.nan) for glance in glances])
    if np.isfinite(criteria).all():
        relative = np.exp((criteria.min() - criteria) / 2)
        for glance, weight in zip(glances, relative / relative.sum(), strict=True):
            glance["Akaike weight"] = weight
