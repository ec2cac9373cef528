"""Effective degrees of freedom, and tests that a smooth is zero."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize

from glmkit.arrays import Floats, Integers, Mask
from glmkit.linalg.gram import Gram
from glmkit.linalg.inverse import Inverse
from glmkit.models.gam.reml import Smoothed, squares_times

MAX_TESTED_COLUMNS = 2500  # the test of a random effect needs dense matrices of all the columns


class SmoothTest(NamedTuple):
    """A statistic on the chi-squared scale, with its reference degrees of freedom."""

    statistic: float
    df: float
    p: float


def effective_df(inverse: Inverse, penalty: Floats, kept: Mask) -> tuple[Floats, Floats]:
    """Give the diagonals of F = (X'WX + S)^-1 X'WX and of 2F - FF, which tests refer to."""
    return (
        kept - penalty * inverse.diagonal(),
        kept - penalty * squares_times(inverse, penalty[None])[0],
    )


def df_for_smoothness(fit: Smoothed, inverse: Inverse, gram: Gram) -> float:
    """Give what choosing the smoothness adds to AIC's count (Wood, Pya and Säfken, 2016)."""
    sizes, axes = np.linalg.eigh(fit.slopes[1] / 2)
    total = 0.0
    for size, axis in zip(sizes, axes.T, strict=True):
        if size > 0:  # the coefficients move with the smoothing parameters
            move = axis @ fit.moves
            total += move @ gram.times(move) / (size * fit.dispersion)
        # So does the root of their covariance. A weak prior keeps a flat direction finite.
        change = np.triu((inverse.root.T * (axis @ fit.parts)) @ inverse.root)
        change = inverse.root @ (change - np.diag(change.diagonal()) / 2)
        total += np.vdot(change, gram.times(change)) / (max(size, 0) + 0.1)
    return float(total)


def curve_test(
    coef: Floats, covariance: Floats, gram: Floats, rank: float, df_residual: float
) -> SmoothTest:
    """Wald's test on a pseudo-inverse of fractional rank (Wood, 2013, Biometrika 100:221).

    The last two directions have a cross term whose sign is arbitrary, so both signs are averaged.
    """
    root = _root(gram)
    sizes, axes = np.linalg.eigh(root @ covariance @ root.T)
    usable = int(np.count_nonzero(sizes > 1e-14 * sizes.max(initial=0)))
    if not usable:
        return SmoothTest(math.nan, 0.0, math.nan)
    scores = ((root @ coef) @ axes)[::-1][:usable] / np.sqrt(sizes[::-1][:usable])
    rank = min(max(rank, 1.0), usable)
    whole, part = int(rank), rank % 1
    statistic, cross, weights = scores[:whole] @ scores[:whole], 0.0, np.ones(whole)
    if part:
        statistic += part * scores[whole] ** 2
        cross = math.sqrt(2 * part * (1 - part)) * scores[whole - 1] * scores[whole]
        larger = (1 + part + math.sqrt(1 - part**2)) / 2
        weights = np.append(weights[1:], [larger, 1 + part - larger])
    p = np.mean([weighted_tail(statistic + c, weights, df_residual) for c in {cross, -cross}])
    return SmoothTest(float(statistic), rank, float(p))


def variance_test(
    coef: Floats, own: Integers, random: Mask, gram: Floats, penalty: Floats, df_residual: float
) -> SmoothTest:
    """Test a term that is penalised all the way to zero (Wood, 2013, Biometrika 100:1005).

    `coef` is in units of the dispersion's root. Other `random` columns vary under the hypothesis.
    """
    is_own = np.isin(np.arange(len(coef)), own)
    others, rest = np.flatnonzero(random & ~is_own), np.flatnonzero(~random & ~is_own)
    # The covariance of X'y if the other random effects are drawn afresh.
    spread = gram + (gram[:, others] / penalty[others]) @ gram[others]
    cross, square = spread[np.ix_(rest, own)], spread[np.ix_(own, own)] + np.diag(penalty[own])
    adjusted = np.linalg.solve(spread[np.ix_(rest, rest)] + np.diag(penalty[rest]), cross)
    root = _root(square - cross.T @ adjusted)
    rows = root @ np.linalg.solve(gram + np.diag(penalty), np.eye(len(coef))[:, own]).T
    weights = np.linalg.eigvalsh(rows @ spread @ rows.T)
    weights = weights[weights > 1e-12 * weights.max(initial=0)]
    if not weights.size:
        return SmoothTest(math.nan, 0.0, math.nan)
    statistic = float(np.sum((root @ coef[own]) ** 2))
    return SmoothTest(statistic, len(weights), weighted_tail(statistic, weights, df_residual))


def weighted_tail(value: float, weights: Floats, df: float) -> float:
    """Give the chance that a weighted sum of chi-squareds on 1 df exceeds a value.

    With a finite `df` the value is multiplied by chi-squared(df) / df, as in an F test. The moment
    generating function is inverted along a hyperbola through its saddle point, which keeps the
    digits of a small chance.

    >>> round(weighted_tail(5.991465, np.ones(2), math.inf), 6)
    0.05
    """
    if not value > 1e-12 * weights.max():
        return 1.0 if value >= -1e-9 else math.nan
    value, weights = min(value / weights.max(), 1e12), weights / weights.max()

    def exponent(s: Floats) -> Floats:
        own = -s * value if math.isinf(df) else -df / 2 * np.log1p(2 * s * value / df)
        return np.asarray(own - np.log1p(-2 * s[:, None] * weights).sum(axis=1) / 2 - np.log(s))

    def slope(s: float) -> float:
        return float(
            (weights / (1 - 2 * s * weights)).sum() - value / (1 + 2 * s * value / df) - 1 / s
        )

    saddle = optimize.brentq(slope, 1e-12, 0.5 - 1e-14, xtol=1e-15)
    rates, own = weights / (1 - 2 * saddle * weights), value / (1 + 2 * saddle * value / df)
    width = (2 * rates @ rates + 2 * own**2 / df + saddle**-2) ** -0.5
    # The path bends towards the side whose singularity is the weaker.
    u, curvature = np.arange(0.03, 24, 0.06), 0.4 * (1 - 2 / (1 + df / weights.sum()))
    path = saddle + width * (curvature * (np.cosh(u) - 1) + 1j * np.sinh(u))
    terms = np.exp(exponent(path)) * width * (curvature * np.sinh(u) + 1j * np.cosh(u))
    return float(np.clip(0.06 * terms.imag.sum() / math.pi, 0, 1))


def _root(matrix: Floats) -> Floats:
    """Give R with R'R = matrix, less the directions that are rounding error."""
    sizes, axes = np.linalg.eigh(matrix)
    real = sizes > 1e-14 * sizes.max(initial=0)
    return np.asarray(axes[:, real].T * np.sqrt(sizes[real])[:, None])
