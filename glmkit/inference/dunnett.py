"""Dunnett's (1955) adjustment for several comparisons with one control.

It is exact when the comparisons' correlations have one common factor, as they have for independent
means. Otherwise they are replaced by the nearest that have, as Hsu (1992) proposed.
"""

import math

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.core.tails import critical
from glmkit.inference.adjustments import estimated_scales


def loadings(covariance: Floats) -> Floats:
    """Give the l whose products l[i] l[j] are nearest to the correlations, on the log scale."""
    count, size = len(covariance), np.sqrt(covariance.diagonal())
    logs = np.log(np.abs(covariance / np.outer(size, size)).clip(1e-12))
    totals = logs.sum(axis=1)
    if count > 2:
        totals = (totals - totals.sum() / (2 * count - 2)) / (count - 2)
    return np.asarray(np.exp(totals if count > 2 else totals / 2).clip(max=0.999))


def tail(statistic: float, factor: Floats, df: float) -> float:
    """Give the chance that the largest of the absolute t statistics exceeds this one."""
    if math.isinf(statistic):
        return 0.0
    scales, mass = estimated_scales(math.sqrt(2) * statistic, len(factor) + 1, df)
    common = np.arange(0.0, 8 + statistic, 0.04)
    density = np.exp(-(common**2) / 2) * np.where(common, 0.08, 0.04) / math.sqrt(2 * math.pi)
    limits, inside = statistic * scales[:, None], np.zeros((len(scales), len(common)))
    for loading, count in zip(*np.unique(factor.round(10), return_counts=True), strict=True):
        own, shift = math.sqrt(1 - loading**2), loading * common
        outside = special.ndtr((shift - limits) / own) + special.ndtr((-shift - limits) / own)
        inside += count * np.log1p(-np.minimum(outside, 1 - 1e-16))
    return min(float(mass @ -np.expm1(inside) @ density), 1.0)


def multiplier(level: float, factor: Floats, df: float) -> float:
    """Give the multiplier of simultaneous intervals."""
    from scipy import optimize

    single, widest = critical(level, df), critical(1 - (1 - level) / len(factor), df)
    if len(factor) == 1:
        return single
    bracket = 0.99 * single, 1.01 * widest
    return float(optimize.brentq(lambda t: tail(t, factor, df) - 1 + level, *bracket, xtol=1e-9))
