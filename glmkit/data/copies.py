"""Copies that the user's later edits cannot reach."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmkit.data.columns import library

_PANDAS_3 = int(pd.__version__.partition(".")[0]) >= 3


def copied(values: Any) -> Any:
    """A copy of a column, a pandas frame or a dict of columns."""
    if isinstance(values, pd.DataFrame):
        return values.copy(deep=not (_PANDAS_3 or pd.get_option("mode.copy_on_write") is True))
    if isinstance(values, np.ndarray | pd.Series | pd.api.extensions.ExtensionArray):
        return values.copy()
    if isinstance(values, Mapping):
        return {key: copied(column) for key, column in values.items()}
    # polars and Arrow never edit a column, but their numbers can be views of a NumPy array.
    if library(values) == "polars" and hasattr(values, "dtype"):
        may_be_a_view = values.dtype.is_numeric() or values.dtype.is_temporal()
        return values[:1].append(values[1:]).rechunk() if may_be_a_view else values.clone()
    if library(values) == "pyarrow" and hasattr(values, "null_count"):
        return _arrow_copy(values)
    return copy.copy(values)


def _arrow_copy(array: Any) -> Any:
    import pyarrow as pa

    if not (pa.types.is_primitive(array.type) or pa.types.is_dictionary(array.type)):
        return array
    chunks = getattr(array, "chunks", [array])
    return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in chunks], array.type)
