"""Drawing the path of the coefficients, and the validation curve."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from glmkit.arrays import Floats
from glmkit.plots import figures

_NAMED = 8  # curves
_DRAWN = 500


def path(ax: Axes, penalties: Floats, coefs: Floats, names: Sequence[str], chosen: float) -> None:
    """Draw penalties x standardised coefficients, and name those that end up largest."""
    order = np.argsort(-np.abs(coefs).max(axis=0), kind="stable")[:_DRAWN]
    rest = [np.column_stack([penalties, coefs[:, j]]) for j in order[_NAMED:]]
    ax.add_collection(LineCollection(rest, colors="0.7", linewidths=0.6))
    named = [j for j in order[:_NAMED] if coefs[:, j].any()]
    lines = [ax.plot(penalties, coefs[:, j], linewidth=1.3)[0] for j in named]
    if lines:
        figures.legend(ax, lines, [names[j] for j in named], fontsize=7)
    _penalty_axis(ax, [chosen])
    figures.titles(ax, "Path", "Penalty", "Coefficient per standard deviation")


def validation(
    ax: Axes, penalties: Floats, mean: Floats, se: Floats, marks: Sequence[float]
) -> None:
    """Draw the held-out deviance with its errors, and mark the minimum and the simpler choice."""
    ax.errorbar(penalties, mean, se, fmt="o", markersize=2.5, linewidth=0.7, ecolor="0.7")
    _penalty_axis(ax, marks)
    figures.titles(ax, "Cross-validation", "Penalty", "Mean held-out deviance")


def _penalty_axis(ax: Axes, marks: Sequence[float]) -> None:
    ax.set_xscale("log")
    for mark in filter(None, marks):
        ax.axvline(mark, color="0.4", linewidth=0.8, linestyle=":")
