"""Wald's tests and intervals for the coefficients."""

from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, all_true
from glmkit.core.covariance import Covariance, selection
from glmkit.core.model import Model
from glmkit.core.tails import criticals, two_sided


class WaldTable(NamedTuple):
    """Each coefficient against zero. NaN where a coefficient is aliased or infinite."""

    estimate: Floats
    se: Floats
    statistic: Floats
    p: Floats
    df: Floats

    def limits(self, level: float) -> Floats:
        """Give coefficients x 2: the lower and upper confidence limits."""
        reach = criticals(level, self.df) * self.se
        return np.column_stack([self.estimate - reach, self.estimate + reach])


def standard_errors(model: Model, covariance: Covariance) -> Floats:
    """Give the standard errors, with NaN for aliased and infinite coefficients."""
    variances = covariance.diagonal()[: len(model.solution.coef)]
    known = model.solution.regular & (variances >= 0.0)
    return np.sqrt(variances if all_true(known) else np.where(known, variances, np.nan))


def wald_table(model: Model, covariance: Covariance) -> WaldTable:
    """Test each coefficient against zero."""
    estimate, se = model.solution.estimates, standard_errors(model, covariance)
    df = covariance.df_each(selection(np.arange(len(se)), len(se)))
    with np.errstate(all="ignore"):
        statistic = estimate / se
    return WaldTable(estimate, se, statistic, two_sided(statistic, df), df)


def default_table(model: Model, covariance: Covariance) -> WaldTable:
    """Give the same, with the model's own tests if it has better ones than Wald's."""
    table = wald_table(model, covariance)
    own = model.coefficient_tests() if covariance.label is None else None
    return table if own is None else table._replace(statistic=own[0], p=own[1])
