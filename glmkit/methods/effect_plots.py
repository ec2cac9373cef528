"""`plot_effects`: the fitted mean along one column. matplotlib is imported on the first call."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design import numbers
from glmkit.errors import GlmkitError, LimitError, one_of
from glmkit.formula.nodes import Name
from glmkit.inference.grid import ReferenceGrid, check_columns, predictor_columns
from glmkit.inference.marginal_means import EstimatedMeans
from glmkit.inference.nesting import positions
from glmkit.inference.typical_values import ColumnSummary, labels, summarise_columns
from glmkit.inference.written_scale import Scale
from glmkit.methods.averaging import chosen_grid, covariance_if_any
from glmkit.methods.contrasts import place
from glmkit.methods.intervals import as_names
from glmkit.methods.units import grid_unit
from glmkit.options import VcovKind
from glmkit.plots.reductions import binned
from glmkit.sources.source import MemorySource

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from glmkit.fit import Fit

MAX_GROUPS = 20
_MOST_POINTS = 1000
Plotted = Mapping[str, ColumnSummary]  # the column along the axis, then any that gives the curves


def plot_effects(
    fit: Fit,
    name: str,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    type: Literal["response", "link"] = "response",
    data: bool = True,
    reference: object = None,
    level: float = 0.95,
    ax: Axes | None = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> Axes:
    """Draw the fitted mean along one column, with its confidence band and the data.

    Other columns are held or averaged as in `emmeans`. With a log link, the data are scaled
    to the curve's exposure. More than 1,000 rows are drawn as the means of bins.

    Parameters
    ----------
    name : str
        The column along the x axis.
    by : str, optional
        A column whose levels get a curve each. A number gets its 10th, 50th and 90th centiles.
    at : dict, optional
        The values of any column, as in `emmeans`.
    type : {"response", "link"}, default "response"
        The scale of the curves. The data are drawn only on the first.
    data : bool, default True
        Whether to draw the data.
    reference : optional
        A value of the column. The curve is then its effect against that value: for a log or
        logit link, a ratio on a log scale.
    level : float, default 0.95
    ax : matplotlib Axes, optional
    vcov, cluster, lags : optional
        Another covariance, as in `vcov`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from glmkit import datasets, glm_nb
    >>> fit = glm_nb("number ~ treat + age", datasets.load("polyps"))
    >>> fit.plot_effects("age", by="treat").get_xlabel()
    'age'
    """
    from glmkit.plots import effect_figures, figures

    linked = one_of("type", type, ("response", "link")) == "link"
    model, covariance = fit._model.for_grid(), covariance_if_any(fit, vcov, cluster, lags)
    columns = _read_columns(model, name, by)
    grid = chosen_grid(fit, model, list(columns), _along(model, columns, at, reference))
    along, (legend, groups) = _values(grid, name), _curve_names(grid)
    with np.errstate(all="ignore"):
        means = EstimatedMeans.on(grid, model.response(), covariance)
        label = " ".join(filter(None, [_response_label(model), grid_unit(grid)]))
        if linked and means.scale.steps:
            means, label = means.linked(), f"{label}, on the {means.scale.name} scale"
        if reference is None:
            table = means.table(level)
        else:
            table, label = _against(means, along, reference, level, model)
        shows_data = data and not linked and reference is None
        points, kind = _points(grid, columns) if shows_data else ([], "")
    is_number = columns[name].levels is None
    x = along.to_numpy(float) if is_number else np.arange(len(along), dtype=float)
    curves = {}
    for i, group in enumerate(groups):
        own = {k: values[i * len(x) : (i + 1) * len(x)] for k, values in table.items()}
        curves[group] = effect_figures.EffectCurve(x, own, points[i] if points else (x[:0], x[:0]))
    with figures.panels(ax, 1, (6.0, 4.2)) as (ax,):
        per_outcome = 1 if None in model.response() else len(curves) // len(model.response())
        effect_figures.effects(
            ax, curves, None if is_number else labels(along), legend, kind, per_outcome
        )
        if reference is not None:
            _mark_no_effect(ax, table, as_ratios=means.scale.log_ratio is not None)
        if is_number and columns[name].dates:
            effect_figures.dated(
                ax, model.design.memory.statistics.get(Name(name).text, {}).get("zone")
            )
        figures.titles(ax, "", name, label)
    return ax


def _read_columns(model: Model, name: str, by: str | None) -> Plotted:
    names = [name, *as_names(by)]
    check_columns(names, predictor_columns(model.design))
    if len(set(names)) != len(names) or len(names) > 2:
        raise GlmkitError(f"by= takes one column other than {name!r}.")
    found = summarise_columns(model, names)
    return {each: found[each] for each in names}


def _along(
    model: Model, columns: Plotted, at: Mapping[str, Any] | None, reference: object
) -> dict[str, Any]:
    """Complete `at` with the values of a number along the axis, and of one that gives curves."""
    values, ((name, first), *others) = dict(at or {}), columns.items()
    if first.levels is None:
        values.setdefault(name, np.linspace(first.low, first.high, 100))
        if isinstance(reference, Real):
            values[name] = np.union1d(values[name], [float(reference)])
    for by, found in others:
        if found.levels is None and by not in values:
            values[by] = [float(f"{value:.3g}") for value in _centiles(model, by, found)]
    return values


def _centiles(model: Model, name: str, found: ColumnSummary) -> Floats:
    source, shares = model.problem.source, np.array([0.1, 0.5, 0.9])
    if not isinstance(source, MemorySource):
        return np.asarray(found.low + shares * (found.high - found.low))
    return np.asarray(np.nanquantile(_numbers(source, name), shares))


def _values(grid: ReferenceGrid, name: str) -> pd.Series[Any]:
    return grid.cells[name].drop_duplicates()


def _curve_names(grid: ReferenceGrid) -> tuple[str, list[str]]:
    """Give the legend's title, and each curve's name."""
    by, outcomes = list(grid.names[1:]), grid.model.response()
    groups = labels(_values(grid, by[0])) if by else [""]
    if len(groups) > MAX_GROUPS:
        raise LimitError(
            f"by= draws up to {MAX_GROUPS} levels, and {by[0]} has {len(groups):,}. Choose some "
            "with at=."
        )
    if None in outcomes:
        return "".join(by), groups
    names = [f"{each}, {group}" if by else str(each) for each in outcomes for group in groups]
    return ", ".join([str(grid.model.design.response_name), *by]), names


def _against(
    means: EstimatedMeans, along: pd.Series[Any], reference: object, level: float, model: Model
) -> tuple[dict[str, Floats], str]:
    """Give each point of each curve against its reference, and say what that is."""
    size, values = len(along), labels(along)
    own = place(reference, [[value] for value in values])
    identity = sparse.csr_array(sparse.eye_array(means.rows.shape[0]))
    weights = identity - identity[np.arange(identity.shape[0]) // size * size + own]
    table = means.contrasts(sparse.csr_array(weights), size, "none", level)
    what = "Difference" if means.scale.log_ratio is None else model.ratio_name or "Ratio"
    return table, f"{what.capitalize()} against {along.name} = {values[own]}"


def _mark_no_effect(ax: Axes, table: Mapping[str, Floats], as_ratios: bool) -> None:
    from glmkit.plots import figures, forest

    figures.guide(ax, float(as_ratios))
    drawn = np.concatenate([table[name] for name in ("estimate", "lower", "upper")])
    if as_ratios and (drawn := drawn[np.isfinite(drawn) & (drawn > 0)]).size:
        forest.log_axis(ax, "y", drawn.max() / drawn.min())


def _response_label(model: Model) -> str:
    response, levels = model.design.parsed.response, model.design.response_levels
    assert response is not None
    if None not in model.response():
        return "Probability"
    if model.weighting == "":
        return "Proportion of " + next(iter(response.children), response).label
    if levels is not None:
        return f"Probability of {response.label} = {levels[-1]}"
    return Scale.written(model.design).subject


def _points(grid: ReferenceGrid, columns: Plotted) -> tuple[list[tuple[Floats, Floats]], str]:
    """Give each curve's data on its scale, if they can be drawn, and say what the points are."""
    model, source = grid.model, grid.model.problem.source
    if not isinstance(source, MemorySource) or None not in model.response():
        return [], ""
    (name, first), *others = columns.items()
    x = _numbers(source, name) if first.levels is None else _places(grid, source, name, first)
    group = _places(grid, source, *others[0]) if others else np.zeros(len(x))
    y, weights = _at_one_offset(model, source, grid.linear(0)[1][grid.exists].mean())
    in_bins, points = len(x) > _MOST_POINTS, []
    for i in range(len(grid.cells) // len(_values(grid, name))):
        own = np.flatnonzero((group == i) & (weights > 0) & ~np.isnan(x))
        across, up = x[own], y[own]
        if in_bins and own.size:
            bins = 30 if first.levels is None else None
            across, up, _, _ = binned(across, up, weights[own], bins)
        points.append((across, Scale.written(model.design).link.inverse(up)))
    return points, "Means of bins of the data" if in_bins else "Data"


def _places(grid: ReferenceGrid, source: MemorySource, name: str, found: ColumnSummary) -> Floats:
    """Give each row's place among the grid's values: for a number, the nearest."""
    values = _values(grid, name)
    if found.levels is None:
        gaps = np.abs(_numbers(source, name) - values.to_numpy(float)[:, None])
        return np.asarray(gaps.argmin(axis=0), float)
    places = positions(source.column(name), labels(values))
    return np.where(places < 0, np.nan, places)


def _at_one_offset(model: Model, source: MemorySource, offset: float) -> tuple[Floats, Floats]:
    """Give the responses as they would be at the curves' offset, with their weights."""
    y = source.values(lambda block: block.y)
    weights = source.values(lambda block: block.prior * block.copies)
    link = model.family.link.name
    if source.blocks[0].offset is None or link not in ("log", "identity"):
        return y, weights
    gap = source.values(lambda block: np.asarray(block.offset)) - offset
    return (y / np.exp(gap), weights * np.exp(gap)) if link == "log" else (y - gap, weights)


def _numbers(source: MemorySource, name: str) -> Floats:
    values = numbers(source.table.column(name), name)
    return values if source.rows is None else values[source.rows]
