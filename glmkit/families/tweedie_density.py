"""The Tweedie density at its own mean, from which the deviance gives it at any other.

For a response y with dispersion phi, that density is g(phi * y^(p - 2)) / y, where g is the density
at 1 of the Tweedie with mean 1 (Dunn and Smyth 2005, 2008). These functions give log g and
its first two derivatives in the log of the dispersion, as three rows.
"""

import math
from functools import cache

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.families.distributions import log_factorial_excess

_ROWS = 1024  # whose terms are held at once


def log_unit_density(power: float, log_dispersion: Floats) -> Floats:
    """Give log g and its derivatives, for any power above 1."""
    pieces = np.split(np.exp(log_dispersion), range(_ROWS, len(log_dispersion), _ROWS))
    method = _series if power < 2 else _above_two
    return np.hstack([method(power, dispersion) for dispersion in pieces])


def likely_counts(centre: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """Give, for each row, the counts from 1 up that carry a bell-shaped sum, and their spacing.

    A wide bell is summed over every few counts, which is as exact and bounds the work.
    """
    stride = np.maximum(np.floor(spread / 3), 1)
    reach = np.ceil((9 * spread + 12) / stride)
    first = np.maximum(np.rint(centre) - reach * stride, 1)
    width = np.max((centre - first) / stride + reach, initial=0)
    return first[:, None] + stride[:, None] * np.arange(math.ceil(width) + 1), stride


def poisson_deviance(count: Floats, mean: Floats) -> Floats:
    """Give half the unit deviance, without cancellation when the two are large and close."""
    gap = count - mean
    return np.asarray(count * np.log1p(gap / mean) - gap)


def _log_sum(terms: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Give each row's log of a sum of exp(terms), and its weighted mean and variance of values."""
    top = terms.max(axis=1, initial=-np.inf)
    shares = np.exp(terms - top[:, None])
    total = shares.sum(axis=1)
    mean = np.vecdot(shares, values) / total
    return top + np.log(total), mean, np.vecdot(shares, (values - mean[:, None]) ** 2) / total


def _series(power: float, dispersion: Floats) -> Floats:
    """Dunn and Smyth's series: a Poisson count of gamma amounts, summed about its largest term."""
    rate, shape = 1 / ((2 - power) * dispersion), (2 - power) / (power - 1)
    counts, stride = likely_counts(rate, np.sqrt(rate * (power - 1)))

    def gamma_terms(count: Floats) -> Floats:
        excess = log_factorial_excess(count) + log_factorial_excess(shape * count)
        return np.asarray(np.log(shape * count) - excess)

    if (most := counts.max(initial=0)) < counts.size:  # the rows share their gamma functions
        terms = gamma_terms(np.arange(1, most + 1)).take(counts.astype(int) - 1)
    else:
        terms = gamma_terms(counts)
    terms -= poisson_deviance(counts, rate[:, None]) / (power - 1)
    value, mean, variance = _log_sum(terms, (rate[:, None] - counts) / (power - 1))
    return np.array([value + np.log(stride), mean, variance - rate / (power - 1)])


def zolotarev(index: float, angle: Floats, rest: Floats) -> Floats:
    """Give the log of Zolotarev's function over its value at 0. `rest` is pi less the angle."""
    whole = np.sin(np.minimum(angle, rest))
    own, other = np.sin(index * angle) / index, np.sin((1 - index) * angle) / (1 - index)
    return np.asarray(np.log(own / whole) / (1 - index) + np.log(other / own))


@cache
def _tanh_sinh() -> tuple[Floats, Floats, Floats]:
    """Give nodes on (0, 1), their distances from 1, and weights."""
    steps = np.linspace(-3.2, 3.2, 513)
    nodes, rests = (special.expit(sign * math.pi * np.sinh(steps)) for sign in (1, -1))
    return nodes, rests, (steps[1] - steps[0]) * math.pi * np.cosh(steps) * nodes * rests


def _above_two(power: float, dispersion: Floats) -> Floats:
    exact = _gamma(dispersion) if power == 2 else _stable_integral(power, dispersion)
    # So small a dispersion defeats those, and the saddlepoint's first correction is exact.
    correction = dispersion * power * (power - 3) / 24
    saddlepoint = [correction - np.log(2 * math.pi * dispersion) / 2, correction - 0.5, correction]
    return np.where(dispersion < 1e-5, saddlepoint, exact)


def _gamma(dispersion: Floats) -> Floats:
    shape = 1 / dispersion
    slope = shape * (special.digamma(shape) - np.log(shape))
    curvature = shape - shape**2 * special.polygamma(1, shape) - slope
    return np.array([np.log(shape) - log_factorial_excess(shape), slope, curvature])


def _stable_integral(power: float, dispersion: Floats) -> Floats:
    """Above 2 the series alternates and cancels, so this integrates the tilted stable density."""
    index, size = (power - 2) / (power - 1), 1 / ((power - 1) * (power - 2) * dispersion)
    nodes, rests, weights = _tanh_sinh()
    height = zolotarev(index, math.pi * nodes, math.pi * rests).clip(0, 200)
    decay = size[:, None] * np.expm1(height)
    value, mean, variance = _log_sum(height + np.log(weights) - decay, decay)
    return np.array([value + np.log((power - 2) * size), mean - 1, variance - mean])
