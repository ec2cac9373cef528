"""Adjustments of p-values and intervals for a family of pairwise comparisons."""

import math
from functools import cache

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.core.tails import critical, two_sided

METHODS = ("tukey", "dunnett", "holm", "bonferroni", "sidak", "fdr", "none")


def _means(tests: int) -> float:
    """Give the number of means that have this many pairs, leaving out those not estimated."""
    return (1 + math.sqrt(1 + 8 * tests)) / 2


def adjusted(statistic: Floats, df: Floats | float, method: str) -> Floats:
    """Give the adjusted p-values of one family's t statistics. NaN does not count as a test."""
    p = two_sided(statistic, df)
    known = np.flatnonzero(~np.isnan(p))
    count, order = len(known), known[np.argsort(p[known])]
    if method == "tukey" and count > 1:
        each = zip(statistic[known], np.broadcast_to(df, len(p))[known], strict=True)
        p[known] = [range_tail(math.sqrt(2) * abs(t), _means(count), own) for t, own in each]
    elif method == "bonferroni":
        p *= count
    elif method == "sidak":
        p = -np.expm1(count * np.log1p(-np.minimum(p, 1 - 1e-16)))
    elif method == "holm":
        p[order] = np.maximum.accumulate(p[order] * np.arange(count, 0, -1))
    elif method == "fdr":
        p[order] = np.minimum.accumulate((p[order] * count / np.arange(1, count + 1))[::-1])[::-1]
    return np.minimum(p, 1)


def multiplier(level: float, df: float, method: str, tests: int) -> float:
    """Give the multiplier of simultaneous intervals. Stepwise methods take Bonferroni's."""
    single = critical(level, df)
    if method == "none" or tests < 2 or math.isnan(single):
        return single
    if method == "sidak":
        return critical(level ** (1 / tests), df)
    widest = critical(1 - (1 - level) / tests, df)
    if method != "tukey":
        return widest
    from scipy import optimize

    return float(
        optimize.brentq(
            lambda t: range_tail(math.sqrt(2) * t, _means(tests), df) - 1 + level, single, widest
        )
    )


@cache
def _nodes() -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.legendre.leggauss(96)
    return nodes, weights


def estimated_scales(q: float, means: float, df: float) -> tuple[Floats, Floats]:
    """Give nodes and weights for a tail's average over the estimated standard deviation."""
    scales, mass = np.ones(1), np.ones(1)
    if math.isfinite(df):
        # The log of the estimated scale, around where it contributes most.
        peak, width = -math.log1p(q * q / (2 * df)) / 2, 1 / math.sqrt(2 * df)
        step = min(width / 2, 0.06)
        logs = np.arange(peak - 8 * width - 25 / df, 8 * width if df > 20 else 3.0, step)
        logs = logs[logs < peak + 8 * width + math.log(means)]
        scales = np.exp(logs)
        density = (
            df / 2 * math.log(df / 2) - special.gammaln(df / 2) + df * logs - df * scales**2 / 2
        )
        mass = 2 * step * np.exp(density)
    return scales, mass


def range_tail(q: float, means: float, df: float) -> float:
    """Give the upper tail of the studentised range, as a tail.

    SciPy's is 1 - cdf, which loses small p-values, and takes a hundred times as long.
    """
    if math.isinf(q):
        return 0.0
    nodes, weights = _nodes()
    scales, mass = estimated_scales(q, means, df)
    ranges = q * scales[:, None]
    largest = ranges / 2 + 8 * nodes
    below = special.ndtr(largest)
    share = np.minimum(special.ndtr(largest - ranges) / below, 1 - 1e-16)
    beyond = below ** (means - 1) * -np.expm1((means - 1) * np.log1p(-share))
    tails = 8 * means * (np.exp(-(largest**2) / 2) * beyond) @ weights / math.sqrt(2 * math.pi)
    return float(tails @ mass)
