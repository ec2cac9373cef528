"""The mean of a response over a normal random effect in its linear predictor."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.quantity import Quantity
from glmkit.families import Family

_REACH = 5  # standard deviations that must lie inside a link's range, for a mean to exist
_KNOTS = 32  # in a unit of eta, between which a quintic spline is right to 12 digits


class Average(NamedTuple):
    """A mean, and its derivatives."""

    mean: Floats
    by_predictor: Floats
    by_variance: Floats


def normal_grid(largest_sd: float) -> tuple[Floats, Floats]:
    """Give the trapezoid rule's nodes and weights, which suit a step better than Hermite's do."""
    step = 0.5 / max(largest_sd, 1)
    count = math.ceil((7 + min(largest_sd, 5)) / step)
    nodes = np.linspace(-count * step, count * step, 2 * count + 1, dtype=np.float64)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def average(family: Family, eta: Floats, variance: Floats) -> Average:
    """Average the inverse link. It is NaN where the effects often leave the link's range."""
    if family.link.exponent == 0:
        mean = np.exp(eta + variance / 2)
        return Average(mean, mean, mean / 2)
    if len(eta) and not family.is_bounded and variance.min() == variance.max():
        # With one variance, the average is one smooth curve, which few points can stand for.
        first, last = np.floor(_KNOTS * eta.min()) - 10, np.ceil(_KNOTS * eta.max()) + 10
        if 4 * (last - first) < len(eta):
            return _interpolated(family, eta, variance[0], np.arange(first, last + 1) / _KNOTS)
    return _integrated(family, eta, variance)


def _interpolated(family: Family, eta: Floats, variance: float, knots: Floats) -> Average:
    from scipy.interpolate import make_interp_spline

    exact = _integrated(family, knots, np.full(len(knots), variance))
    mean, *slopes = make_interp_spline(knots, np.transpose(exact), k=5)(eta).T
    return Average(mean.clip(exact.mean.min(), exact.mean.max()), *slopes)


def _integrated(family: Family, eta: Floats, variance: Floats) -> Average:
    link, (low, high) = family.link, family.bounds
    sd, sums = np.sqrt(variance).clip(1e-8), np.zeros((3, len(eta)))
    nodes, weights = normal_grid(float(sd.max(initial=0)))
    if family.is_bounded:
        nodes, weights = nodes[abs(nodes) <= _REACH], weights[abs(nodes) <= _REACH]
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        shifted = eta + node * sd
        slope = link.means(shifted).slope
        sums += weight * np.array([link.inverse(shifted), slope, slope * node / (2 * sd)])
    leaves = (eta - _REACH * sd < low) | (eta + _REACH * sd > high)
    return Average(*np.where(leaves & (variance > 0), np.nan, sums))


def averaged_mean(family: Family, predictor: int | None) -> Quantity:
    """Make the quantity whose predictors are eta, its variance, and then that variance's slopes.

    With a `predictor`, its intervals are those of one group's mean and not of the average.
    """
    plain = Quantity.through(family.link, 0, family.bounds)
    if family.link.exponent == 1:
        return plain

    def value(etas: Sequence[Floats], auxiliary: Floats) -> Floats:
        mean = plain.value(etas, auxiliary)
        if len(etas) > 1:
            rows = np.flatnonzero(etas[1])
            mean[rows] = average(family, etas[0][rows], etas[1][rows]).mean
        return mean

    def gradient(etas: Sequence[Floats], auxiliary: Floats) -> list[Floats]:
        if len(etas) == 1:
            return plain.slopes(etas, auxiliary)
        found = average(family, etas[0], etas[1])
        return [found.by_predictor, *(found.by_variance * slope for slope in etas[2:])]

    return Quantity(value, family.link, gradient, predictor, family.bounds)
