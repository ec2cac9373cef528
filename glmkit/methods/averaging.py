"""`emmeans`: predictions on a reference grid."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.design.design import OFFSET_KEYWORDS
from glmkit.design.rows import array_name
from glmkit.errors import GlmkitError, one_of
from glmkit.families.variances import PowerVariance
from glmkit.formula.labels import listing
from glmkit.inference.grid import (
    ReferenceGrid,
    reference_grid,
    typical_keywords,
)
from glmkit.inference.marginal_means import EstimatedMeans
from glmkit.inference.typical_values import labels
from glmkit.linalg.inverse import Inverse
from glmkit.methods.cells import Cells
from glmkit.methods.covariances import chosen_covariance, table_notes
from glmkit.methods.intervals import Names, as_names
from glmkit.methods.mean_reports import MarginalMeans
from glmkit.methods.units import grid_unit
from glmkit.options import ValueType, VcovKind

if TYPE_CHECKING:
    from glmkit.fit import Fit


def emmeans(
    fit: Fit,
    specs: Names,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    *,
    type: ValueType | Literal["prob"] = "response",
    weights: Literal["equal", "proportional"] = "equal",
    level: float = 0.95,
    offset: float | None = None,
    exposure: float | None = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> MarginalMeans:
    """Give estimated marginal means, as R's emmeans does.

    Other factors, and numbers with only two values, are averaged with equal weights on the
    scale of the link, or of the response if the mean has several linear predictors. Other
    numbers are held at their means.

    Parameters
    ----------
    specs : str or list of str
        The columns whose levels are wanted.
    by : str or list of str, optional
        Columns within whose levels the means are shown and compared.
    at : dict, optional
        The value or values at which to hold a column.
    type : {"response", "link"}, default "response"
    weights : {"equal", "proportional"}, default "equal"
        Of the other factors' levels: or in proportion to their frequencies in the data. A nested
        factor is averaged within the levels that it is nested in.
    level : float, default 0.95
    offset, exposure : float, optional
        These replace the whole offset: ``exposure=1`` or ``offset=0`` gives rates. The default is
        one unit of ``exposure=``, the mean of ``offset=``, or an ``offset()`` at its columns'
        means.
    vcov, cluster, lags : optional
        Another covariance, as in `vcov`.

    Returns
    -------
    Report
        With ``estimate``, ``se``, ``df``, ``lower`` and ``upper``: NaN where the fit cannot
        estimate a mean. ``.pairs()`` and ``.contrast()`` compare the means.

    Examples
    --------
    >>> from glmkit import datasets, glm_nb
    >>> fit = glm_nb("number ~ treat + age", datasets.load("polyps"))
    >>> fit.emmeans("treat", at={"age": 20}).to_frame()["estimate"].round(1).to_dict()
    {'drug': 10.9, 'placebo': 42.7}
    """
    model = fit._model.for_grid()
    names, within = _specs(fit, specs, by)
    kind = one_of("type", type, [each for each in model.prediction_types if each != "terms"])
    covariance = covariance_if_any(fit, vcov, cluster, lags)
    proportional = one_of("weights", weights, ("equal", "proportional")) == "proportional"
    grid = chosen_grid(fit, model, [*names, *within], at, offset, exposure, proportional)
    quantities = model.quantities("response" if kind == "link" else kind)
    with np.errstate(all="ignore"):
        means = EstimatedMeans.on(grid, quantities, covariance)
        scale, notes = means.scale.name, _grid_notes(grid)
        if kind == "link":
            means = means.linked()
            if scale != "identity":
                notes.append(f"Results are given on the {scale} (not the response) scale.")

    keys = {str(name): list(column) * len(quantities) for name, column in grid.cells.items()}
    written = {str(name): labels(column) * len(quantities) for name, column in grid.cells.items()}
    if None not in quantities:
        within.append(outcome := str(model.design.response_name))
        keys[outcome] = [level for level in quantities for _ in range(len(grid.cells))]
        written[outcome] = list(map(str, keys[outcome]))
    exists = None if grid.exists.all() else np.tile(grid.exists, len(quantities))
    caveats, are_risks = table_notes(model, covariance), kind == "response" and model.gives_risks
    cells = Cells(means, keys, written, names, within, level, notes, caveats, exists, are_risks)
    back = [f"Intervals are back-transformed from the {scale} scale"] if means.scale.steps else []
    return MarginalMeans(**cells.fields(_mean_name(model, means), back))


def _grid_notes(grid: ReferenceGrid) -> list[str]:
    notes = []
    if grid.averaged:
        notes.append(f"Results are averaged over the levels of: {', '.join(grid.averaged)}")
    if grid.proportional and grid.averaged:
        notes[0] += ", weighted by their frequencies"
    notes += [f"{name} is nested in {', '.join(outer)}" for name, outer in grid.nests.items()]
    for name, levels in grid.left_out.items():
        notes.append(
            f"Note: the average leaves out {name} = {listing(levels)}, where the outcome is "
            "always the same."
        )
    if unit := grid_unit(grid):
        notes.append(f"Results are {unit}")
    return notes


def _specs(fit: Fit, specs: Names, by: Names) -> tuple[list[str], list[str]]:
    names, within = as_names(specs), as_names(by)
    if isinstance(specs, str) and specs not in fit._model.design.columns:  # R's ~ a * b | c
        left, _, right = (
            specs.strip().removeprefix("~").replace("*", "+").replace(":", "+").partition("|")
        )
        names, more = (
            [name.strip(" `") for name in side.split("+") if name.strip()] for side in (left, right)
        )
        within += more
    names = [name for name in dict.fromkeys(names) if name not in within]
    if not names:
        raise GlmkitError(
            'emmeans() needs a column whose means are wanted, as in emmeans("treat").'
        )
    return names, list(dict.fromkeys(within))


def covariance_if_any(
    fit: Fit, vcov: VcovKind | None, cluster: object, lags: int | None
) -> Covariance:
    """Give the chosen covariance or, for a model with no errors, one that makes them all NaN."""
    if fit._model.has_errors or not (vcov is None and cluster is None and lags is None):
        return chosen_covariance(fit, vcov, cluster, lags)
    return Covariance(Inverse(np.full((len(fit._names), 1), np.nan)), np.inf)


def chosen_grid(
    fit: Fit,
    model: Model,
    names: Sequence[str],
    at: Mapping[str, Any] | None,
    offset: float | None = None,
    exposure: float | None = None,
    proportional: bool = False,
) -> ReferenceGrid:
    """Read the keywords that place a reference grid."""
    if not isinstance(at, Mapping | None):
        raise GlmkitError('at= takes a dict, such as {"age": [40, 60]}.')
    total = None
    if offset is not None or exposure is not None:
        if exposure is not None:
            fit.family.check_exposure()
        offset = 0.0 if offset is None else offset
        exposure = 1.0 if exposure is None else exposure
        if not (isinstance(offset, Real) and isinstance(exposure, Real) and exposure > 0):
            raise GlmkitError("offset= takes one number, and exposure= one positive number.")
        total = offset + math.log(exposure)
    return reference_grid(
        model, names, at or {}, typical_keywords(model, given_arrays(fit)), total, proportional
    )


def given_arrays(fit: Fit) -> dict[str, object]:
    """Give the offset and exposure, if they were arrays."""
    design = fit._model.design
    given = fit._call.keywords
    return {
        k: given[k]
        for k in OFFSET_KEYWORDS
        if design.keywords.get(k) == array_name(k) and k in given
    }


def _mean_name(model: Model, means: EstimatedMeans) -> str:
    if not means.scale.steps:
        return "emmean"
    if model.gives_risks:
        return "prob"
    poisson = model.family.variance == PowerVariance(1) and means.solution is not None
    return "rate" if poisson and means.scale.name == "log" else "response"
