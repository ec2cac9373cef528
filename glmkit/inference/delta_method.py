"""Errors, tests and limits for functions of the parameters, from their gradients."""

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.tails import criticals, two_sided
from glmkit.design.layout import Coding


def delta_method(
    estimate: Floats, gradients: Coding, covariance: Covariance, level: float, null: float = 0.0
) -> dict[str, Floats]:
    """Give the columns of a table, with tests against `null`."""
    with np.errstate(all="ignore"):
        se = np.where(np.isfinite(estimate), np.sqrt(covariance.variances(gradients)), np.nan)
        statistic, df = (estimate - null) / se, covariance.df_each(gradients)
        reach = criticals(level, df) * se
    tests = {"statistic": statistic, "p": two_sided(statistic, df)}
    limits = {"lower": estimate - reach, "upper": estimate + reach}
    return {"estimate": estimate, "se": se} | tests | limits
