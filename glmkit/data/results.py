"""Results as pandas objects, or in the library that the user's rows came in."""

from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.data.columns import library

_EMPTY: Any = pd.Series([], dtype=float)
_HAS_SHORTCUT = hasattr(_EMPTY, "_constructor_from_mgr") and hasattr(_EMPTY._mgr, "from_array")


def new_series(values: Floats, index: "pd.Index[Any]", name: str | None = None) -> "pd.Series[Any]":
    """Label a new array, without copying it.

    The checks in pandas' constructor would take a tenth of a small fit's time.
    """
    index = index.view()
    is_plain = (
        type(values) is np.ndarray and values.dtype == float and values.shape == (len(index),)
    )
    if not (_HAS_SHORTCUT and is_plain and name is None):
        return pd.Series(values, index, name=name, copy=False)
    series: pd.Series[Any] = _EMPTY._constructor_from_mgr(
        _EMPTY._mgr.from_array(values, index), [index]
    )
    return series


def in_library_of(data: object, result: "pd.Series[Any] | pd.DataFrame") -> Any:
    """The result as polars' or Arrow's if `data` is theirs. NaN becomes their null."""
    if library(data) == "polars":
        import polars as pl

        if isinstance(result, pd.Series):
            return _polars_series(result)
        return pl.DataFrame([_polars_series(column) for _, column in result.items()])
    if library(data) == "pyarrow":
        import pyarrow as pa

        if isinstance(result, pd.Series):
            return pa.chunked_array([pa.Array.from_pandas(result)])
        return pa.table({_name(name): in_library_of(data, each) for name, each in result.items()})
    return result


def _name(label: object) -> str:
    """A column's name as text, with the levels of a name such as ("se", "age") joined."""
    if isinstance(label, tuple):
        return " ".join(map(str, label))
    return "" if label is None else str(label)


def _polars_series(column: "pd.Series[Any]") -> Any:
    """polars' own conversion needs Arrow for categories."""
    import polars as pl

    name = _name(column.name)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return pl.Series(name, column.to_numpy(), nan_to_null=True)
    categorical = pd.Categorical(column)
    labels = [str(label) for label in categorical.categories]
    return pl.Series(name, [*labels, None], pl.Enum(labels)).gather(categorical.codes.astype(int))
