"""Tail probabilities, computed as tails so that they stay accurate down to 1e-300."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError


def two_sided(statistic: ArrayLike, df: float | Floats = math.inf) -> Floats:
    """Give the p-value of a t statistic, or of a z statistic where `df` is infinite."""
    low = -np.abs(np.asarray(statistic, float))
    return np.asarray(2 * np.where(np.isinf(df), special.ndtr(low), special.stdtr(df, low)))


def chi2_tail(statistic: ArrayLike, df: ArrayLike) -> Floats:
    """Give the upper tail of the chi-squared distribution; NaN with no degrees of freedom."""
    df = np.asarray(df, float)
    return np.where(df > 0, special.chdtrc(df, np.maximum(np.asarray(statistic, float), 0)), np.nan)


def f_tail(statistic: ArrayLike, df: ArrayLike, df_residual: float) -> Floats:
    """Give the upper tail of the F distribution, whose denominator may have infinite df."""
    statistic, df = np.maximum(np.asarray(statistic, float), 0), np.asarray(df, float)
    if math.isinf(df_residual):
        return chi2_tail(statistic * df, df)
    return np.where((df > 0) & (df_residual > 0), special.fdtrc(df, df_residual, statistic), np.nan)


def critical(level: float, df: float = math.inf) -> float:
    """Give the t or normal multiplier of a two-sided interval."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise GlmkitError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    tail = (1 - float(level)) / 2
    return -float(special.ndtri(tail) if math.isinf(df) else special.stdtrit(df, tail))


def criticals(level: float, df: Floats) -> Floats:
    """Give the multiplier for each of several degrees of freedom."""
    distinct, places = np.unique(df, return_inverse=True)
    normal, tail = critical(level), (1 - float(level)) / 2
    return np.where(np.isinf(distinct), normal, -special.stdtrit(distinct, tail))[places]
