"""Forest plots: estimates and their intervals, one above another, with their numbers beside."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import offset_copy

from glmkit.arrays import Floats
from glmkit.errors import LimitError
from glmkit.plots.figures import AS_TEXT, GUIDE, panels, titles
from glmkit.report.grid import display_width, visible

MAX_ROWS = 200
_FONT = 9
_LETTER = 0.6 * _FONT  # points, with room to spare


class Line(NamedTuple):
    """One row. A reference row has an estimate and no interval."""

    label: str
    estimate: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    cells: Sequence[str] = ()  # the text to its right
    is_heading: bool = False
    is_reference: bool = False
    indented: bool = False


def forest(
    lines: Sequence[Line],
    title: str,
    given: Axes | None,
    null: float | None,
    headings: Sequence[str] = (),
) -> Axes:
    """Draw the lines, on a log scale if `null` is 1. An arrow stands for a limit off the scale."""
    if len(lines) > MAX_ROWS:
        raise LimitError(f"A forest plot shows up to {MAX_ROWS} rows. Choose some with parm=.")
    labels = [("   " if line.indented else "") + visible(line.label)[:60] for line in lines]
    cells = [headings, *(line.cells for line in lines)]
    widths = [max(display_width(row[i]) for row in cells if row[i:]) for i in range(len(headings))]
    text = _LETTER * (max(map(display_width, labels)) + sum(widths) + 2 * len(widths)) / 72
    with panels(given, 1, (3.8 + text, 1.1 + 0.26 * len(lines))) as (ax,):
        _intervals(ax, lines, null)
        ax.set_ylim(len(lines) - 0.4, -0.6)
        ax.set_yticks(range(len(lines)), labels, fontsize=_FONT, ha="left", **AS_TEXT)
        for text_of, line in zip(ax.get_yticklabels(), lines, strict=True):
            text_of.set_fontweight("bold" if line.is_heading else "normal")
        widest = max(each.get_window_extent().width for each in ax.get_yticklabels())
        ax.tick_params(axis="y", length=0, pad=widest * 72 / ax.figure.dpi + 8)
        ax.spines[["left", "right", "top"]].set_visible(False)
        _columns(ax, cells, widths)
        titles(ax, "", title, "")
    return ax


def _columns(ax: Axes, rows: Sequence[Sequence[str]], widths: Sequence[int]) -> None:
    """Write the numbers to the right of the axes. The first row is their headings."""
    for i, edge in enumerate(np.cumsum(np.array(widths) + 2) * _LETTER):
        place = offset_copy(ax.get_yaxis_transform(), ax.figure.figure, x=edge, units="points")
        for y, row in enumerate(rows, -1):
            if row[i:]:
                weight = "bold" if y < 0 else "normal"
                style = {"fontsize": _FONT, "fontweight": weight, "ha": "right", "va": "center"}
                ax.text(1, y, visible(row[i]), transform=place, **style, **AS_TEXT)  # type: ignore[arg-type]


def _intervals(ax: Axes, lines: Sequence[Line], null: float | None) -> None:
    logged, places = null == 1, np.arange(len(lines))
    values = np.array([line[1:4] for line in lines], float).reshape(-1, 3)
    with np.errstate(all="ignore"):
        linear = np.log(values) if logged else values
    left, right = _range(linear, None if null is None else 0.0)
    margin = 0.08 * (right - left)
    shown = linear.clip(left - margin, right + margin)
    is_cut = (shown != linear) & ~np.isnan(linear)
    shown, ends = (
        np.exp(v) if logged else v
        for v in (shown, np.array([left - 2 * margin, right + 2 * margin]))
    )
    is_reference = np.array([line.is_reference for line in lines], bool)
    ax.hlines(places, shown[:, 1], shown[:, 2], color="C0")
    for chosen, face in ((~is_reference, "C0"), (is_reference, "white")):
        points = np.where(chosen & ~is_cut[:, 0], shown[:, 0], np.nan)
        ax.plot(points, places, "s", color="C0", markerfacecolor=face, markersize=5)
    for side, arrow in ((1, "<"), (2, ">")):
        ax.plot(np.where(is_cut[:, side], shown[:, side], np.nan), places, arrow, color="C0")
    if null is not None:
        ax.axvline(null, zorder=0, **GUIDE)
    if logged:
        log_axis(ax, "x", ends[1] / ends[0])
    ax.set_xlim(*ends)


def _range(values: Floats, null: float | None) -> tuple[float, float]:
    """Take in all the finite values, unless a few intervals would flatten the others."""
    finite = np.append(
        values[np.abs(values) < (np.inf if null is None else 230)], [] if null is None else null
    )
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    widths = np.ptp(values[:, 1:], axis=1)
    if null is not None and (widths := widths[np.isfinite(widths)]).size > 2:
        reach = 5 * np.median(widths)
        usual = np.append(values[np.ptp(values[:, 1:], axis=1) <= reach], null)
        low, high = max(low, np.nanmin(usual) - reach), min(high, np.nanmax(usual) + reach)
    return (float(low), float(high)) if high > low else (low - 0.5, high + 0.5)


def log_axis(ax: Axes, which: str, span: float) -> None:
    """Put an axis of ratios on a log scale, with plain numbers."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    even = MaxNLocator(6, steps=[1, 2, 5, 10])
    axis.set_major_locator(even if span < 6 else LogLocator(subs=(1, 2, 5) if span < 200 else (1,)))
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: np.format_float_positional(round(value, 12), trim="-"))
    )
    axis.set_minor_formatter(NullFormatter())
