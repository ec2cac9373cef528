"""A fit as data frames, in broom's form."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glmkit.core.model import Model
from glmkit.inference.wald import default_table
from glmkit.methods.covariances import chosen_covariance
from glmkit.methods.intervals import interval_method, limits, matching_tests
from glmkit.options import IntervalMethod, VcovKind

if TYPE_CHECKING:
    from glmkit.fit import Fit


def tidy(
    fit: Fit,
    conf_int: bool = False,
    conf_level: float = 0.95,
    exponentiate: bool = False,
    *,
    method: IntervalMethod | None = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> pd.DataFrame:
    """Give a row for each coefficient, as broom's ``tidy`` does.

    Parameters
    ----------
    conf_int : bool, default False
        Whether to add ``conf.low`` and ``conf.high``.
    conf_level : float, default 0.95
    exponentiate : bool, default False
        Whether to give the exponentials of the estimates and limits.
    method, vcov, cluster, lags : optional
        As in `confint`.

    Returns
    -------
    DataFrame
        With ``term``, ``estimate``, ``std.error``, ``statistic`` and ``p.value``, and ``df`` if
        each coefficient has its own. Beside an interval, the test is from the same method.

    Examples
    --------
    >>> from glmkit import lm
    >>> lm("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 3, 6]}).tidy().round(3)
              term  estimate  std.error  statistic  p.value
    0  (Intercept)       1.0      1.423      0.703    0.555
    1            x       1.1      0.520      2.117    0.168
    """
    if not (fit._model.has_errors or conf_int or vcov or cluster is not None or lags is not None):
        estimate = np.exp(fit.coef) if exponentiate else fit.coef
        return pd.DataFrame({"term": list(fit._names), "estimate": np.asarray(estimate)})
    covariance = chosen_covariance(fit, vcov, cluster, lags)
    estimate, se, statistic, p, df = default_table(fit._model, covariance)
    interval = {}
    if conf_int:
        every, method = list(range(len(se))), interval_method(fit, method, covariance)
        low, high = limits(fit, every, conf_level, method, covariance).T
        statistic, p = matching_tests(fit, every, method, covariance)
        interval = {"conf.low": low, "conf.high": high}
    if exponentiate:
        with np.errstate(over="ignore"):
            estimate, interval = np.exp(estimate), {k: np.exp(v) for k, v in interval.items()}
    columns = {"estimate": estimate, "std.error": se, "statistic": statistic}
    if covariance.contrast_df is not None:
        columns["df"] = df
    return pd.DataFrame({"term": list(fit._names), **columns, "p.value": p, **interval})


def glance(fit: Fit) -> pd.DataFrame:
    """Give one row of the fit's statistics, as broom's ``glance`` does.

    It adds ``AICc``, and ``pseudo.r.squared``: the share of the null deviance that is explained,
    which for 0/1 data is McFadden's.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> list(glm("number ~ age", datasets.load("polyps"), family="poisson").glance())
    ['null.deviance', 'df.null', 'logLik', 'AIC', 'BIC', 'deviance', 'df.residual', 'nobs',
     'AICc', 'pseudo.r.squared']
    """
    return pd.DataFrame([statistics_of(fit._model)])


def statistics_of(model: Model) -> dict[str, float]:
    """Give a model's own statistics, with those that follow from them."""
    found = model.glance()
    if "AIC" in found:  # Hurvich and Tsai (1989)
        count, spare = model.parameter_count, model.sample_size - model.parameter_count - 1
        found["AICc"] = found["AIC"] + (2 * count * (count + 1) / spare if spare > 0 else math.inf)
    if "r.squared" not in found and found.get("null.deviance", 0) > 0 and "deviance" in found:
        found["pseudo.r.squared"] = 1 - found["deviance"] / found["null.deviance"]
    return found
