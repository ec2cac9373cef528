"""Drawing estimates with their intervals along a column: effect plots and event studies."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from glmkit.arrays import Floats, Mask
from glmkit.plots.figures import AS_TEXT, guide, legend
from glmkit.report.grid import visible

_PATTERNS = (("o", "-"), ("s", "--"), ("D", ":"), ("P", "-."))  # markers and dashes
_FEW_NAMES = 6  # a longer legend would cover the curves


class EffectCurve(NamedTuple):
    """One group's fitted means along a column, and its data."""

    x: Floats
    table: Mapping[str, Floats]  # estimate, lower and upper
    data: tuple[Floats, Floats]


def effects(
    ax: Axes,
    groups: Mapping[str, EffectCurve],
    levels: Sequence[str] | None,
    by: str,
    points: str = "",
    per_colour: int = 1,
) -> None:
    """Draw curves with bands or, along a factor's `levels`, points with bars.

    `points` says what the data's points are. Each run of `per_colour` groups shares a colour, if
    there are dashes enough to tell them apart.
    """
    handles: list[Any] = []
    shares_colours = 1 < per_colour <= len(_PATTERNS) and len(groups) <= 10 * per_colour
    limits, hidden = _clear_of_outliers(list(groups.values())), 0
    for i, (x, table, (data_x, data_y)) in enumerate(groups.values()):
        hue, pattern = divmod(i, per_colour) if shares_colours else (i % 10, i // 10 % 2)
        colour, (marker, dashes) = f"C{hue}", _PATTERNS[pattern]
        estimate, lower, upper = (table[k] for k in ("estimate", "lower", "upper"))
        if levels is None:
            ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
            handles += ax.plot(x, estimate, dashes, color=colour)
        else:
            shift = 0.6 * ((i + 0.5) / len(groups) - 0.5)
            jitter = 0.25 / len(groups) * ((np.arange(len(data_x)) * 0.618) % 1 - 0.5)
            data_x = data_x + shift + jitter
            ax.vlines(x + shift, lower, upper, color=colour, linewidth=2)
            handles += ax.plot(x + shift, estimate, marker, color=colour, markersize=7)
        shown = data_y.clip(*limits)
        for beyond, sign in (
            (data_y == shown, marker),
            (data_y > shown, "^"),
            (data_y < shown, "v"),
        ):
            if beyond.any():
                style = {"s": 14 if sign == marker else 30, "alpha": 0.45, "linewidths": 0}
                ax.scatter(data_x[beyond], shown[beyond], color=colour, marker=sign, **style)  # type: ignore[arg-type]
        hidden += int(np.count_nonzero(np.abs(data_y - shown) > 0))
    if levels is not None:
        _name_levels(ax, levels)
    names = list(groups) if by else ["Fitted"]
    for sign, name in (("o", points), ("^", f"{hidden} beyond the axis" if hidden else "")):
        if name:
            handles.append(Line2D([], [], marker=sign, color="0.5", linestyle="", markersize=4))
            names.append(name)
    if by or points:
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(names) > _FEW_NAMES else {}
        legend(ax, handles, names, by, fontsize=9, ncols=1 + len(names) // 23, **beside)


def _clear_of_outliers(groups: Sequence[EffectCurve]) -> tuple[float, float]:
    """Give the range past which a few far points would flatten the curves."""
    data = np.concatenate([group.data[1] for group in groups])
    drawn = np.concatenate(
        [
            values
            for group in groups
            for name, values in group.table.items()
            if name in ("estimate", "lower", "upper")
        ]
    )
    data, drawn = data[np.isfinite(data)], drawn[np.isfinite(drawn)]
    if not data.size:
        return -np.inf, np.inf
    usual = np.append(drawn, np.quantile(data, [0.05, 0.95], method="nearest"))
    spread = np.ptp(usual) or np.inf
    if data.min() >= 0 and data.max() <= 1 and np.isin(data, (0, 1)).all():
        return 0.0, 1.0
    return usual.min() - spread, usual.max() + spread


def event_study(ax: Axes, levels: Sequence[str], table: Floats, references: Mask) -> None:
    """Draw estimates, lower and upper limits by level: at its value, if the levels are numbers."""
    x = pd.to_numeric(pd.Series(levels), errors="coerce").to_numpy(float)
    if np.isnan(x).any():
        x = np.arange(len(levels), dtype=float)
        _name_levels(ax, levels)
    else:
        # A far reference, such as -1000, is a code for the units that are never treated.
        low, high = x[~references].min(), x[~references].max()
        x = np.where(np.abs(x - x.clip(low, high)) > 2 * (high - low or np.inf), np.nan, x)
        ax.xaxis.set_major_locator(MaxNLocator(integer=not (x % 1 > 0).any()))
    guide(ax)
    estimate, lower, upper = np.where(np.isfinite(table), table, np.nan)
    ax.vlines(x, lower, upper, color="C0")
    ax.plot(x[~references], estimate[~references], "o", color="C0")
    ax.plot(x[references], estimate[references], "o", color="C0", markerfacecolor="white")


def _name_levels(ax: Axes, levels: Sequence[str]) -> None:
    crowded = len(levels) * (1 + max(map(len, levels))) > 11 * ax.bbox.width / ax.figure.dpi
    step = -(-len(levels) // 40)
    shown = [visible(level) for level in levels[::step]]
    ax.set_xticks(range(0, len(levels), step), shown, rotation=90 * crowded, **AS_TEXT)


def dated(ax: Axes, zone: str | None = None) -> None:
    """Write days since 1970 as dates, by the clock of their time zone."""
    clock = pd.Timestamp(0, tz=zone or "UTC").tzinfo
    ticks = AutoDateLocator(clock)
    ax.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks, clock))
