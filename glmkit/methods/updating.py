"""Fitting a model again: with other arguments, or to the rows that another fit uses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from glmkit.arrays import Mask
from glmkit.core.call import FitCall
from glmkit.design import formula_terms, update_formula
from glmkit.design.rows import in_subset
from glmkit.errors import GlmkitError
from glmkit.sources.source import MemorySource

if TYPE_CHECKING:
    from glmkit.fit import Fit

F = TypeVar("F", bound="Fit")


def update(fit: F, formula: str | None = None, data: object = None, **changes: Any) -> F:
    """Fit again with another formula, other data or other keywords.

    Parameters
    ----------
    formula : str, optional
        In it, ``.`` stands for what was there, as in ``". ~ . - age"``.
    data : optional
        The default is the data as it was when this model was fitted. If other data has other
        rows, whatever was given as an array for the old ones must be given again.
    **changes
        The fitter's keywords. None removes one.

    Returns
    -------
    Fit
        As in R, it uses every row that is complete for its own formula.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("number ~ treat", datasets.load("polyps"), family="poisson")
    >>> fit.update(". ~ . + age", family="quasipoisson").formula
    'number ~ treat + age'
    """
    call = fit._call
    text = (
        fit.formula
        if formula is None
        else update_formula(fit.formula, formula, fit._model.design.parts)
    )
    if text != fit.formula or data is not None:
        changes = {"start": None, **changes} if "start" in call.keywords else changes
        contrasts = call.keywords.get("contrasts")
        if isinstance(contrasts, Mapping):  # those of a factor that has gone
            changes = {
                "contrasts": {k: v for k, v in contrasts.items() if _uses(text, k)},
                **changes,
            }
    updated: F = call.again(text, data, **changes)
    return updated


def on_rows_of(fit: F, other: Fit) -> F:
    """Fit again to just the rows that another fit uses too."""
    if other.nobs == fit.nobs:
        return fit
    used, call = _rows_used(fit) & _rows_used(other), fit._call
    assert isinstance(call, FitCall)
    chosen = in_subset(call.data, fit._model.design.memory, call.keywords.get("subset"))
    # A row whose test is missing is counted among those deleted for missing values.
    return fit.update(subset=pd.arrays.BooleanArray(used, chosen & ~used))


def _rows_used(fit: Fit) -> Mask:
    source = fit._model.problem.source
    if not isinstance(source, MemorySource):
        raise GlmkitError(
            "Missing values give these models different rows. On partitioned data, drop the "
            "incomplete rows first, as with dropna(subset=[...])."
        )
    used = np.zeros(source.table.size, bool)
    used[slice(None) if source.rows is None else source.rows] = True
    return used


def _uses(formula: str, name: object) -> bool:
    labels = (
        label for part in (0, 1) for term in formula_terms(formula, part).values() for label in term
    )
    return any(str(name) in label for label in labels)
