"""Drawing with matplotlib, which is imported only with this module. It computes no statistics."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import MaxNLocator

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.report.grid import visible

AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name may hold $ or _
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--"}
_DENSITY = LinearSegmentedColormap.from_list("density", ["#a9c8e6", "#08306b"])
MANY_POINTS = 3000  # more are drawn as a density


@contextmanager
def panels(given: Any, count: int, size: tuple[float, float] = (4.8, 3.6)) -> Iterator[list[Axes]]:
    """Give the axes to draw on: the user's, or those of a new figure, which an error closes."""
    if given is not None:
        axes = list(np.ravel(np.array(given, object)))
        if len(axes) != count or not all(isinstance(each, Axes) for each in axes):
            raise GlmkitError(f"ax= needs {count} matplotlib axes here, as from plt.subplots().")
        yield axes
        return
    across = min(count, 2)
    down = -(-count // across)
    figure = plt.figure(figsize=(size[0] * across, size[1] * down), layout="constrained")
    try:
        yield [figure.add_subplot(down, across, i + 1) for i in range(count)]
    except GlmkitError:
        plt.close(figure)
        raise


def titles(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set_title(visible(title), **AS_TEXT)
    ax.set_xlabel(visible(x), **AS_TEXT)
    ax.set_ylabel(visible(y), **AS_TEXT)


def cloud(ax: Axes, x: Floats, y: Floats) -> None:
    """Draw points, or their density if there are too many to tell apart."""
    if len(x) <= MANY_POINTS:
        ax.scatter(
            x, y, s=18 if len(x) < 300 else 8, alpha=0.75 if len(x) < 300 else 0.4, linewidths=0
        )
        return
    edges, codes = [], np.zeros(len(x), np.intp)
    for values, bins in ((y, 70), (x, 100)):
        low, width = values.min(), (np.ptp(values) or 1.0) / (bins - 1)
        edges.append(low + width * (np.arange(bins + 1) - 0.5))
        codes = codes * bins + np.rint((values - low) / width).astype(np.intp)
    counts = np.ma.masked_equal(np.bincount(codes, minlength=7000).reshape(70, 100), 0)
    mesh = ax.pcolormesh(edges[1], edges[0], counts, norm=LogNorm(), cmap=_DENSITY, rasterized=True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()
    ax.autoscale_view()


def curve(ax: Axes, x: Floats, y: Floats) -> None:
    ax.plot(x, y, color="C3", linewidth=1.3)


def guide(ax: Axes, level: float = 0.0, slope: float = 0.0, through: float = 0.0) -> None:
    """Draw a line of reference."""
    if slope:
        ax.axline((through, level), slope=slope, **GUIDE)
    else:
        ax.axhline(level, **GUIDE)


def name_points(ax: Axes, x: Floats, y: Floats, labels: Sequence[object]) -> None:
    """Write labels beside points, towards the middle and clear of each other."""
    left, right = ax.get_xlim()
    low, high = ax.get_ylim()
    width = 0.03 + 0.045 * max(len(str(label)) for label in labels)
    taken: list[tuple[float, float]] = []
    for i in np.argsort(-y):
        across, up = (x[i] - left) / (right - left), (y[i] - low) / (high - low)
        height = up
        for other, level in taken:
            height = min(height, level - 0.05) if abs(across - other) < width else height
        taken.append((across, height))
        side = -1 if across > 0.5 else 1
        ax.annotate(
            visible(str(labels[i]))[:24],
            (x[i], y[i]),
            (across + 0.015 * side, max(height, 0.02)),
            textcoords="axes fraction",
            ha="right" if side < 0 else "left",
            va="center",
            fontsize=8,
            **AS_TEXT,
        )


def cook_contours(ax: Axes, rank: float) -> None:
    """Draw the leverages and residuals at which Cook's distance is 0.5 and 1."""
    _, right = ax.get_xlim()
    limits = ax.get_ylim()
    hat = np.linspace(right / 100, min(right, 1), 100)
    for distance, style in ((0.5, ":"), (1.0, "--")):
        reach = np.sqrt(distance * rank * (1 - hat) / hat)
        if reach[-1] < max(np.abs(limits)):
            lines = ax.plot(hat, reach, hat, -reach, color="0.5", linewidth=0.8, linestyle=style)
            lines[0].set_label(f"Cook's {distance:g}")
            ax.legend(fontsize=8, frameon=False)
    ax.set(xlim=(0, right), ylim=limits)


def spikes(ax: Axes, heights: Floats) -> None:
    """Draw a line for each value; of very many, for the largest among each run of neighbours."""
    run = -(-len(heights) // 1000)
    padded = np.pad(heights, (0, -len(heights) % run)).reshape(-1, run)
    ax.vlines(
        padded.argmax(axis=1) + run * np.arange(len(padded)), 0, padded.max(axis=1), linewidth=1
    )
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def hanging_bars(ax: Axes, edges: Floats, observed: Floats, expected: Floats) -> None:
    """Hang the roots of the observed frequencies from those of the expected ones."""
    middles, top = (edges[:-1] + 1 + edges[1:]) / 2, np.sqrt(expected)
    ax.bar(
        middles,
        -np.sqrt(observed),
        0.9 * np.diff(edges),
        top,
        color="C0",
        alpha=0.45,
        label="observed",
    )
    ax.plot(middles, top, "o-", color="C3", markersize=3, label="expected")
    ax.use_sticky_edges = False
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    guide(ax)


def with_bars(ax: Axes, x: Floats, y: Floats, reach: Floats) -> None:
    ax.errorbar(x, y, reach, fmt="o", markersize=4, linewidth=1)


def series(ax: Axes, x: Floats, y: Floats, label: str) -> None:
    """Draw one of several sets of points, and add it to the legend."""
    (line,) = ax.plot(x, y, "o", markersize=4 if len(x) < 300 else 2, alpha=0.75)
    line.set_gid(visible(label))
    legend_of_gids(ax)


def legend_of_gids(ax: Axes, place: str = "best") -> None:
    """Name each line that was given a `gid`."""
    lines = [each for each in ax.lines if each.get_gid()]
    legend(ax, lines, [str(each.get_gid()) for each in lines], fontsize=9, loc=place)


def caterpillar(
    ax: Axes, y: Floats, x: Floats, reach: Floats, labels: Sequence[str] | None
) -> None:
    """Draw estimates with their intervals, one above another."""
    ax.hlines(y, x - reach, x + reach, linewidth=1 if labels else 0.5, alpha=1 if labels else 0.4)
    ax.plot(x, y, "o", color="C0" if labels else "#08306b", markersize=4 if labels else 1.5)
    ax.axvline(0, **GUIDE)
    if labels:
        ax.set_yticks(y, [visible(label)[:24] for label in labels], fontsize=8, **AS_TEXT)


def with_envelope(ax: Axes, x: Floats, y: Floats, reach: Floats) -> None:
    ax.fill_between(x, -reach, reach, color="0.5", alpha=0.2, linewidth=0)
    ax.scatter(x, y, s=18, color=np.where(np.abs(y) > reach, "C3", "C0").tolist())


def legend(
    ax: Axes, handles: Sequence[Any], labels: Sequence[str], title: str = "", **style: Any
) -> None:
    """Name some lines with the user's text."""
    box = ax.legend(handles, ["."] * len(handles), title=title and ".", frameon=False, **style)
    for text, label in zip([box.get_title(), *box.get_texts()], [title, *labels], strict=True):
        text.set(text=visible(label), **AS_TEXT)  # set afterwards, as "_a" would be left out
