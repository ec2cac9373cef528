"""Drawing one smooth: a curve with its band and a rug, a contour, or random effects."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special
from scipy.spatial import KDTree

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.core.tails import critical
from glmkit.design import Term
from glmkit.design.smooth import Smooth
from glmkit.plots import figures

_TOO_FAR = 0.1  # of the ranges: a contour is left out where it is further than this from any row


def draw(ax: Axes, model: Model, term: Term, edf: float, points: Floats | None) -> None:
    """Draw a smooth on the scale of the link. `points` are covariates x rows, if there are rows."""
    coef, smooth = model.solution.coef[term.columns], term.curve
    names = [model.design.variables[v].name for v in term.variables]
    title = f"{term.label}, edf {edf:.2f}"
    if smooth is None:
        quantiles = special.ndtri((np.arange(len(coef)) + 0.5) / len(coef))
        figures.cloud(ax, quantiles, np.sort(coef))
        figures.guide(ax, float(coef.mean()), float(coef.std()))
        figures.titles(ax, title, "Normal quantiles", "Effects")
    elif len(smooth.ranges) == 1:
        covariance = model.covariance().matrix(np.array(term.columns))
        _curve(ax, smooth, coef, covariance, critical(0.95, model.df_test), points)
        per_unit = f" per unit of {names[1]}" if smooth.means is None else ""
        figures.titles(ax, title, names[0], f"Effect{per_unit}")
    else:
        _contour(ax, smooth, coef, points)
        held = zip(names[2:], smooth.ranges[2:].mean(axis=1), strict=False)
        figures.titles(ax, title + "".join(f", {n} = {v:.3g}" for n, v in held), *names[:2])


def _curve(
    ax: Axes, smooth: Smooth, coef: Floats, covariance: Floats, reach: float, points: Floats | None
) -> None:
    x = np.linspace(smooth.ranges[0, 0], smooth.ranges[0, 1], 200)
    columns = smooth.curves(x[None])
    effect = coef @ columns
    margin = reach * np.sqrt(np.einsum("ij,ij->j", covariance @ columns, columns).clip(0))
    figures.guide(ax)
    ax.fill_between(x, effect - margin, effect + margin, color="C0", alpha=0.2, linewidth=0)
    ax.plot(x, effect, color="C0")
    if points is not None:
        ticks: dict[str, Any] = {"color": "0.2", "linewidth": 0.5, "alpha": 0.5}
        ax.vlines(np.unique(points[0]), 0, 0.03, transform=ax.get_xaxis_transform(), **ticks)


def _contour(ax: Axes, smooth: Smooth, coef: Floats, points: Floats | None) -> None:
    """Any further covariates are held in the middle of their ranges."""
    (low, high), middles = smooth.ranges[:2].T, smooth.ranges[2:].mean(axis=1)
    x, y = np.meshgrid(*np.linspace(low, high, 80).T)
    grid = np.array([x.ravel(), y.ravel(), *(np.full(x.size, middle) for middle in middles)])
    effect = coef @ smooth.curves(grid)
    if points is not None and points.size:
        distances = KDTree(points[:2].T / (high - low)).query(grid[:2].T / (high - low))[0]
        effect[distances > _TOO_FAR] = np.nan
        ax.scatter(
            points[0, :1000], points[1, :1000], s=4, color="0.2", alpha=0.5, linewidths=0, zorder=2
        )
    effect, size = effect.reshape(x.shape), np.nanmax(np.abs(effect))
    filled = ax.contourf(x, y, effect, 12, cmap="RdBu_r", vmin=-size, vmax=size, alpha=0.8)
    lines = ax.contour(x, y, effect, filled.levels, colors="0.2", linewidths=0.6)
    ax.clabel(lines, fontsize=7)
