"""Summaries of many points that a plot can show: a smooth curve, binned means, and quantiles."""

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers

_ENOUGH = 4000  # points for a smoother


def spread_out(values: Floats, count: int) -> Integers:
    """Give the positions of some values at even steps through their sorted order."""
    order = np.argsort(values)
    return (
        order
        if len(order) <= count
        else order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]
    )


def lowess(x: Floats, y: Floats, robust: bool) -> tuple[Floats, Floats]:
    """Give Cleveland's local lines over two thirds of the points, as R's plots draw them."""
    if len(x) > _ENOUGH:  # means of neighbours keep all the information that so wide a window uses
        x, y, _, _ = binned(x, y, np.ones(len(x)), _ENOUGH // 4)
    grid = np.unique(np.quantile(x, np.linspace(0, 1, 60), method="nearest"))
    gaps = x - grid[:, None]
    reach = np.sort(np.abs(gaps), axis=1)[:, max(2 * len(x) // 3, min(2, len(x))) - 1, None]
    near = np.maximum(1 - (np.abs(gaps) / (reach + 1e-300)).clip(max=1) ** 3, 0) ** 3
    trust = np.ones(len(x))
    for _ in range(4 if robust else 1):
        weights = near * trust + 1e-300
        weights /= weights.sum(axis=1, keepdims=True)
        centre = (weights * gaps).sum(axis=1, keepdims=True)
        variance = (weights * (gaps - centre) ** 2).sum(axis=1, keepdims=True)
        sloped = np.sqrt(variance) > 1e-3 * np.ptp(x)
        curve = (
            weights * (1 - sloped * centre * (gaps - centre) / np.where(sloped, variance, 1))
        ) @ y
        misses = np.abs(y - np.interp(x, grid, curve))
        trust = np.maximum(1 - (misses / (6 * np.median(misses) + 1e-300)).clip(max=1) ** 2, 0) ** 2
    return grid, curve


def binned(
    x: Floats, y: Floats, weights: Floats, bins: int | None
) -> tuple[Floats, Floats, Floats, Integers]:
    """Give the means of x and y and the weight in each bin, and each point's bin.

    The bins are of similar size or, if `bins` is None, one for each value of x.
    """
    sample = x[:: max(len(x) // 100_000, 1)]
    edges = np.unique(x if bins is None else np.quantile(sample, np.arange(1, bins) / bins))
    places = np.searchsorted(edges, x)
    used = np.bincount(places, weights) > 0
    places = (np.cumsum(used) - 1)[places].clip(0)
    total = np.bincount(places, weights).astype(float)
    return (
        np.bincount(places, weights * x) / total,
        np.bincount(places, weights * y) / total,
        total,
        places,
    )


def normal_scores(values: Floats, half: bool) -> tuple[Floats, Integers]:
    """Give the points of a Q-Q plot, thinned in the middle: the quantiles and the positions."""
    count = len(values)
    ranks = np.arange(count)
    if count > _ENOUGH:
        middle = special.ndtr(np.linspace(-4, 4, 1000)) * (count - 1)
        ranks = np.unique(np.concatenate([ranks[:200], middle.astype(int), ranks[-200:]]))
    shift = 3 / 8 if count <= 10 else 1 / 2
    shares = (ranks + 1 - shift) / (count + 1 - 2 * shift)
    return special.ndtri((1 + shares) / 2 if half else shares), np.argsort(values)[ranks]
