"""`plot` and `plot_effects`. matplotlib is imported when one is first called."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design import as_factor, numbers
from glmkit.errors import GlmkitError, LimitError, one_of
from glmkit.formula.nodes import Name
from glmkit.inference.grid import check_columns, predictor_columns
from glmkit.inference.marginal_means import EstimatedMeans
from glmkit.inference.typical_values import labels, summarise_columns
from glmkit.inference.written_scale import Scale
from glmkit.methods.averaging import chosen_grid, covariance_if_any
from glmkit.methods.contrasts import place
from glmkit.methods.intervals import as_names
from glmkit.methods.units import grid_unit
from glmkit.options import VcovKind
from glmkit.plots.reductions import binned
from glmkit.sources.source import MemorySource

if TYPE_CHECKING:
    from glmkit.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SharedPlot = Literal[
    "residuals",
    "qq",
    "scale_location",
    "leverage",
    "deviance",
    "cooks",
    "quantile",
    "rootogram",
    "binned",
    "calibration",
]
PlotName = Literal[SharedPlot, "quantile_fitted", "ranef", "path", "validation"]
PLOTS = get_args(SharedPlot)
MAX_GROUPS = 20
_MOST_POINTS = 1000
_SCALES = ("response", "link")


def plot(
    fit: Fit,
    which: PlotName | list[str] | tuple[str, ...] | None = None,
    *,
    ax: Any = None,
    rng: np.random.Generator | int = 0,
) -> Any:
    """Draw diagnostic plots.

    Parameters
    ----------
    which : str or list of str, optional
        The default is R's four: "residuals", "qq", "scale_location" and "leverage". The
        others are "deviance", "cooks", "quantile", "rootogram", "binned" and "calibration".
        Beta-binomial and two-part fits, which have no leverage, start from four of those.
        A `gam` starts from its smooths, named as "s(age)", and a `glmnet` from "path" and
        "validation". Mixed models add "ranef" and "quantile_fitted".
    ax : matplotlib Axes, optional
        One for each plot.
    rng : Generator or int, default 0
        For the randomised quantile residuals.

    Returns
    -------
    Figure or Axes
        The axes if `which` is one name, and otherwise the figure.

    Examples
    --------
    >>> from glmkit import datasets, glm_nb
    >>> fit = glm_nb("art ~ ment", datasets.load("biochemists"))
    >>> len(fit.plot().axes), fit.plot("rootogram").get_title()
    (4, 'Rootogram')
    """
    from glmkit.plots import figures
    from glmkit.plots.panels import Panels

    asked = list(which) if isinstance(which, list | tuple) else [which]
    draw = dict(fit._model.own_plots())
    if which is None:
        asked = list(draw or fit._model.default_plots)
    names = [
        one_of("which", name, (*draw, *PLOTS, *fit._model.more_plots)) for name in asked or [asked]
    ]
    if shared := set(names) - draw.keys():
        source = fit._model.problem.source
        if not isinstance(source, MemorySource):
            raise GlmkitError(
                "plot() needs its rows in memory. Plot a fit to a sample of the data."
            )
        generator = np.random.default_rng(rng)
        panels = fit._model.panels(source, generator) or Panels(fit._model, source, generator)
        draw |= {name: getattr(panels, name) for name in shared}
    with figures.panels(ax, len(names)) as axes, np.errstate(all="ignore"):
        for name, each in zip(names, axes, strict=True):
            draw[name](each)
    return axes[0] if isinstance(which, str) else axes[0].figure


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
    from glmkit.plots import figures
    from glmkit.plots.forest import log_axis

    model, names, at = fit._model.for_means(), [name, *as_names(by)], dict(at or {})
    check_columns(model.design, names, predictor_columns(model.design))
    if len(set(names)) != len(names) or len(names) > 2:
        raise GlmkitError(f"by= takes one column other than {name!r}.")
    found = summarise_columns(model, names)
    numeric = found[name].levels is None
    if numeric:
        at.setdefault(name, np.linspace(found[name].low, found[name].high, 100))
        if isinstance(reference, Real):
            at[name] = np.union1d(at[name], [float(reference)])
    if by is not None and found[by].levels is None:
        at.setdefault(
            by, [float(f"{v:.3g}") for v in _centiles(fit, by, found[by].low, found[by].high)]
        )
    grid = chosen_grid(fit, model, names, at)
    cells = {column: grid.cells[column].drop_duplicates() for column in names}
    groups, size = labels(cells[by]) if by else [""], len(cells[name])
    if len(groups) > MAX_GROUPS:
        raise LimitError(
            f"by= draws up to {MAX_GROUPS} levels, and {by} has {len(groups):,}. Choose some "
            "with at=."
        )
    quantities, covariance = model.response(), covariance_if_any(fit, vcov, cluster, lags)
    with np.errstate(all="ignore"):
        means, linked = (
            EstimatedMeans.on(grid, quantities, covariance),
            one_of("type", type, _SCALES) == "link",
        )
        label = " ".join(filter(None, [_response_label(model), grid_unit(grid)]))
        if linked and means.scale.steps:
            means, label = means.linked(), f"{label}, on the {means.scale.name} scale"
        if reference is None:
            table = means.table(level)
        else:
            table, label = _against(means, labels(cells[name]), reference, level, model, name)
        shows_data = data and not linked and reference is None
        if None in quantities and not shows_data:
            points = [(np.zeros(0), np.zeros(0))] * len(groups)
        elif None in quantities:
            is_number = {column: found[column].levels is None for column in names}
            points = _points(model, cells, is_number, grid.linear(0)[1].mean())
        else:
            groups = [
                f"{outcome}, {group}" if by else str(outcome)
                for outcome in quantities
                for group in groups
            ]
            by = ", ".join([str(model.design.response_name), *names[1:]])
            points = [(np.zeros(0), np.zeros(0))] * len(groups)
    x = cells[name].to_numpy(float) if numeric else np.arange(size, dtype=float)
    curves = {
        label: figures.EffectCurve(
            x, {k: v[i * size : (i + 1) * size] for k, v in table.items()}, points[i]
        )
        for i, label in enumerate(groups)
    }
    kind = ""
    if any(len(x) for x, _ in points):
        kind = (
            "Means of bins of the data"
            if len(model.problem.source.index) > _MOST_POINTS
            else "Data"
        )  # type: ignore[attr-defined]
    with figures.panels(ax, 1, (6.0, 4.2)) as (ax,):
        figures.effects(ax, curves, None if numeric else labels(cells[name]), by or "", kind)
        if reference is not None:
            as_ratios = means.scale.log_ratio is not None
            figures.guide(ax, float(as_ratios))
            if as_ratios:
                log_axis(ax, "y", np.nanmax(table["upper"]) / np.nanmin(table["lower"]))
        if numeric and found[name].dates:
            figures.dated(ax, model.design.memory.statistics.get(Name(name).text, {}).get("zone"))
        figures.titles(ax, "", name, label)
    return ax


def _against(
    means: EstimatedMeans,
    values: list[str],
    reference: object,
    level: float,
    model: Model,
    name: str,
) -> tuple[dict[str, Floats], str]:
    """Give each point of each curve against its reference, and say what that is."""
    size, own = len(values), place(reference, [[value] for value in values])
    identity = sparse.csr_array(sparse.eye_array(means.rows.shape[0]))
    weights = identity - identity[np.arange(identity.shape[0]) // size * size + own]
    table = means.contrasts(sparse.csr_array(weights), size, "none", level)
    what = "Difference" if means.scale.log_ratio is None else model.ratio_name or "Ratio"
    return table, f"{what.capitalize()} against {name} = {values[own]}"


def _centiles(fit: Fit, name: str, low: float, high: float) -> Any:
    source, shares = fit._model.problem.source, np.array([0.1, 0.5, 0.9])
    if not isinstance(source, MemorySource):
        return low + shares * (high - low)
    return np.nanquantile(_in_rows(source, numbers(source.table.column(name), name)), shares)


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


def _points(
    model: Model,
    cells: Mapping[str, pd.Series[Any]],
    numeric: Mapping[str, bool],
    offset: float,
) -> list[tuple[Floats, Floats]]:
    """Give each group's data, on the scale of the curves."""
    source, link = model.problem.source, model.family.link.name
    name, *by = cells
    count = len(cells[by[0]]) if by else 1
    if not isinstance(source, MemorySource):
        return [(np.zeros(0), np.zeros(0))] * count

    def places(column: str, nearest: bool) -> Any:
        value = source.table.column(column)
        if numeric[column]:
            values = _in_rows(source, numbers(value, column))
            chosen = cells[column].to_numpy(float)
            return (
                np.abs(values - chosen[:, None]).argmin(axis=0).astype(float) if nearest else values
            )
        factor = as_factor(value)
        lookup = pd.Index(labels(cells[column])).get_indexer(pd.Index([*factor.levels, None]))
        return np.where(lookup < 0, np.nan, lookup)[_in_rows(source, factor.codes)]

    x = places(name, False)
    y = source.values(lambda b: b.y)
    weights = source.values(lambda b: b.prior * b.copies)
    if source.blocks[0].offset is not None and link in ("log", "identity"):
        gap = source.values(lambda block: np.asarray(block.offset)) - offset
        if link == "log":
            y, weights = y / np.exp(gap), weights * np.exp(gap)
        else:
            y = y - gap
    group, points = places(by[0], True) if by else np.zeros(len(x)), []
    for i in range(count):
        own = np.flatnonzero((group == i) & (weights > 0) & ~np.isnan(x))
        across, up = x[own], y[own]
        if len(x) > _MOST_POINTS and own.size:
            across, up, _, _ = binned(across, up, weights[own], 30 if numeric[name] else None)
        points.append((across, Scale.written(model.design).link.inverse(up)))
    return points


def _in_rows(source: MemorySource, values: Any) -> Any:
    return values if source.rows is None else values[source.rows]
