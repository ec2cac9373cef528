"""Confidence intervals for the coefficients, and the ratios that they stand for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, get_args

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison, Model
from glmkit.core.tails import critical, two_sided
from glmkit.errors import GlmkitError, one_of
from glmkit.formula.labels import listing
from glmkit.inference.profile import profile_limits, signed_root, solve_together
from glmkit.inference.wald import wald_table
from glmkit.methods.covariances import chosen_covariance, table_notes
from glmkit.methods.ratios import Ratios
from glmkit.methods.units import baseline_notes
from glmkit.options import IntervalMethod, VcovKind
from glmkit.report.journal import fixed_if_mixed
from glmkit.report.results import p_values

if TYPE_CHECKING:
    from glmkit.fit import Fit

_METHODS: tuple[IntervalMethod, ...] = get_args(IntervalMethod)

Names = str | Sequence[str] | None


def confint(
    fit: Fit,
    level: float = 0.95,
    method: IntervalMethod | None = None,
    *,
    parm: Names = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Give confidence intervals for the coefficients.

    Parameters
    ----------
    level : float, default 0.95
    method : {"profile", "wald"}, optional
        The default is "profile", except for `lm`, whose t intervals are exact, and with
        a robust covariance. Both use t if the dispersion is estimated.
    parm : str or list of str, optional
        The coefficients wanted, or their terms. Each profile takes several fits.
    vcov, cluster, lags : optional
        Another covariance, as in `vcov`.
    progress : bool, optional
        Whether slow work shows a bar. The default is the fit's own setting.

    Returns
    -------
    DataFrame
        The lower and upper limits, under R's headings.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> glm("low ~ smoke", datasets.load("birthwt"), family="binomial").confint().round(3)
                 2.5 %  97.5 %
    (Intercept) -1.524  -0.679
    smoke        0.079   1.335
    """
    columns, covariance = chosen_columns(fit, parm), chosen_covariance(fit, vcov, cluster, lags)
    method = interval_method(fit, method, covariance)
    found = limits(fit, columns, level, method, covariance, progress)
    return pd.DataFrame(found, fit._names[columns], limit_headings(level))


def chosen_columns(fit: Fit, parm: Names) -> list[int]:
    """Find coefficients by their names, or by those of their terms."""
    model = fit._model
    return list(range(len(model.names))) if parm is None else columns_named(model, as_names(parm))


def columns_named(model: Model, names: Sequence[str]) -> list[int]:
    found = []
    terms = {term.label: term for term in model.terms}
    for name in names:
        if name in model.names:
            found.append(model.names.index(name))
        elif name in terms:
            found += np.flatnonzero(model.columns_of(terms[name])).tolist()
        else:
            raise GlmkitError(
                f"There is no coefficient {name!r}. The fit has {listing(model.names, 20)}."
            )
    return found


def interval_method(fit: Fit, asked: str | None, covariance: Covariance) -> IntervalMethod:
    """Read `method=`: "profile" or "wald"."""
    model, robust = fit._model, covariance.label is not None
    method = one_of("method", asked or ("wald" if robust else model.default_interval), _METHODS)
    if method == "wald" or (model.is_quadratic and not robust):
        return method
    if model.comparison is Comparison.WALD:
        raise GlmkitError(f'A profile refits, and this model {model.why_wald}. Use method="wald".')
    if robust:
        raise GlmkitError('A profile cannot use a robust covariance. Use method="wald".')
    if model.rows is None:
        raise GlmkitError(
            "Profile intervals need the rows that the model was fitted to, and a loaded or "
            'published model holds none. Use method="wald".'
        )
    return method


def limits(
    fit: Fit,
    columns: list[int],
    level: float,
    method: str,
    covariance: Covariance,
    progress: bool | None = None,
) -> Floats:
    """Give columns x 2: the confidence limits."""
    model = fit._model
    if method == "wald" or model.is_quadratic:
        return wald_table(model, covariance).limits(level)[columns]
    profiled = model.for_profile()
    cutoff, found = critical(level, profiled.df_test), np.empty((len(columns), 2))
    with fit._progress("confint", progress, len(columns), " profiles") as bar:
        solve_together(profiled, columns, cutoff)
        for row, column in zip(found, columns, strict=True):
            row[:] = profile_limits(profiled, column, cutoff)
            bar.advance()
    return found


def matching_tests(
    fit: Fit, columns: list[int], method: str, covariance: Covariance
) -> tuple[Floats, Floats]:
    """Give the statistics and p-values of the tests that `limits` inverts."""
    model = fit._model
    if method == "wald" or model.is_quadratic:
        table = wald_table(model, covariance)
        return table.statistic[columns], table.p[columns]
    profiled = model.for_profile()
    solve_together(profiled, columns, None)
    roots = np.array([signed_root(profiled, column) for column in columns])
    return roots, two_sided(roots, profiled.df_test)


def ratios(
    fit: Fit,
    level: float = 0.95,
    method: IntervalMethod | None = None,
    *,
    parm: Names = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
    progress: bool | None = None,
) -> Ratios:
    """Give odds, rate or risk ratios: the exponentials of the coefficients.

    Parameters
    ----------
    level, method, parm, vcov, cluster, lags, progress
        As in `confint`.

    Returns
    -------
    Report
        Its columns are ``ratio``, ``lower``, ``upper`` and ``p``, which is from the same method as
        the interval. The intercept's row is the baseline itself. ``.plot()`` draws a forest plot.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> glm("low ~ smoke", datasets.load("birthwt"), family="binomial").ratios(parm="smoke")
    Odds ratios with 95% profile intervals
          ratio lower upper      p
    smoke 2.022 1.082 3.801 0.0274
    """
    model, title = fit._model, fit._model.ratios_title()
    columns, covariance = chosen_columns(fit, parm), chosen_covariance(fit, vcov, cluster, lags)
    columns = columns[: model.parametric_count] if parm is None else columns
    if method is None and model.rows is None:
        method = "wald"
    method = interval_method(fit, method, covariance)
    with np.errstate(over="ignore"):
        ratio = np.exp(model.solution.estimates[columns])
        lower, upper = np.exp(limits(fit, columns, level, method, covariance, progress).T)
    p = matching_tests(fit, columns, method, covariance)[1]
    rows = list(fit._names[columns])
    baseline = any(name.endswith("(Intercept)") for name in rows)
    return Ratios(
        title=f"{title} with {100 * level:g}% {method.replace('wald', 'Wald')} intervals",
        rows=rows,
        columns={"ratio": ratio, "lower": lower, "upper": upper, "p": p},
        digits=4,
        writes=fixed_if_mixed,
        formats={"p": p_values},
        notes=[*(baseline_notes(model) if baseline else ()), *table_notes(model, covariance)],
    )


def as_names(names: Names) -> list[str]:
    """Read one name or several."""
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [] if names is None else list(names) if several else [str(names)]


def limit_headings(level: float) -> list[str]:
    return [f"{100 * share:.10g} %" for share in ((1 - level) / 2, (1 + level) / 2)]
