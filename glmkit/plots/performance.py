"""The ROC, calibration and lift plots of some predictions."""

import numpy as np
from matplotlib.axes import Axes

from glmkit.inference.performance import Predicted
from glmkit.plots import figures
from glmkit.plots.reductions import binned


def roc(ax: Axes, predicted: Predicted) -> None:
    levels = predicted.levels
    for i, each in enumerate([predicted.level(i) for i in range(len(levels))] or [predicted]):
        ranked = each.ranked
        found, wrong = (
            np.append(0, np.cumsum(v[::-1])) / v.sum() for v in (ranked.events, ranked.others)
        )
        some = np.unique(np.linspace(0, len(found) - 1, 2000).astype(int))
        name = f"{levels[i]}: AUC" if levels else "AUC"
        ax.plot(wrong[some], found[some], gid=f"{name} {ranked.auc().estimate:.3f}")
    figures.legend_of_gids(ax, "lower right")
    figures.guide(ax, 0.0, 1.0)
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.01), aspect="equal")
    figures.titles(ax, "ROC curve", "1 − specificity", "Sensitivity")


def calibration(ax: Axes, predicted: Predicted) -> None:
    levels = predicted.levels
    for i, each in enumerate([predicted.level(i) for i in range(len(levels))] or [predicted]):
        weights, rates = each.weights * each.exposure, each.y / each.exposure
        bins = int(np.clip(len(rates) // 15, 3, 10 if len(rates) < 20_000 else 20))
        x, y, total, places = binned(each.mu / each.exposure, rates, weights, bins)
        if each.are_risks:  # Wilson's interval, which has width even where nothing happened
            middle = (y * total + 1.92) / (total + 3.84)
            reach = 1.96 * np.sqrt(y * (1 - y) * total + 0.96) / (total + 3.84)
        else:
            squares = np.bincount(places, each.weights * (each.y - y[places] * each.exposure) ** 2)
            middle, reach = y, 1.96 * np.sqrt(squares) / total
        ax.vlines(x, middle - reach, middle + reach, color=f"C{i}", linewidth=1)
        ax.plot(x, y, "o", color=f"C{i}", markersize=4, gid=levels[i] if levels else None)
    if levels:
        figures.legend_of_gids(ax, "upper left")
    figures.guide(ax, x.mean(), 1.0, x.mean())
    what = _subject(predicted)
    figures.titles(ax, "Calibration, with 95% intervals", f"Predicted {what}", f"Observed {what}")


def lift(ax: Axes, predicted: Predicted) -> None:
    """Draw the actual and expected rates in ten bands of equal exposure, ordered by prediction."""
    weights, expected = predicted.weights * predicted.exposure, predicted.mu / predicted.exposure
    distinct, ties = np.unique(expected.astype(np.float32), return_inverse=True)
    mass = np.bincount(ties, weights, len(distinct))
    bands = np.unique(
        ((mass.cumsum() - mass / 2) / mass.sum() * 10).astype(int), return_inverse=True
    )[1][ties]
    total = np.bincount(bands, weights)
    for name, values in (("Actual", predicted.y), ("Expected", predicted.mu)):
        rates = np.bincount(bands, predicted.weights * values) / total
        ax.plot(np.arange(1, len(total) + 1), rates, "o-", markersize=4, gid=name)
    ax.set_xticks(range(1, len(total) + 1))
    figures.legend_of_gids(ax, "upper left")
    figures.titles(
        ax, "Lift", "Band of the prediction, lowest first", _subject(predicted).capitalize()
    )


def _subject(predicted: Predicted) -> str:
    return "risk" if predicted.are_risks else "mean" if (predicted.exposure == 1).all() else "rate"
