"""From a column, a matrix or a single value to a value that formulas can use, and back."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit.data.columns import Categories, Objects, Times, Whole, read_column
from glmkit.errors import DataError
from glmkit.formula.contrasts import numbering
from glmkit.formula.labels import collation_key, number_label
from glmkit.formula.times import as_days, as_times, zone_name
from glmkit.formula.values import Factor, Matrix, Value, Vector, labelled, labels_of, numbers, text

_AS_THEY_ARE = np.dtype(np.float64), np.dtype(np.int64)
_ARRAYS = np.ndarray, pd.api.extensions.ExtensionArray, pd.Series


def to_value(column: object, name: str) -> Value:
    """Convert an array, a Series, a list or a single value. `name` is for messages."""
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype in _AS_THEY_ARE:
        return Vector(column)
    if not isinstance(column, _ARRAYS):
        if isinstance(column, str):
            return text([column])
        if isinstance(column, pd.DataFrame):
            labels = tuple(map(str, column.columns))
            return _stacked([column.iloc[:, j] for j in range(len(labels))], labels, name)
        if is_single(column) or isinstance(column, Sequence):
            column = _as_array(column if isinstance(column, Sequence) else [column], name)
        elif len(getattr(column, "shape", ())) > 1 and not hasattr(column, "dask"):
            column = np.asarray(column)
    if isinstance(column, np.ndarray) and column.ndim != 1:
        array = column if isinstance(column, np.ma.MaskedArray) else np.asarray(column)
        if array.ndim > 2:
            raise DataError(f"{name} has {array.ndim} dimensions. Give a column or a matrix.")
        if array.ndim == 2 and array.shape[1] != 1:
            return _stacked(list(array.T), numbering(array.shape[1]), name)
        column = array.reshape(-1)
    found = read_column(column, name)
    if isinstance(found, np.ndarray):
        return Vector(found)
    if isinstance(found, Whole):
        return Vector(found.values, found.gaps)
    if isinstance(found, Categories):
        return labelled(found.codes, _category_labels(found, name), ordered=found.ordered)
    return _from_objects(found, name) if isinstance(found, Objects) else _from_times(found)


def is_single(value: object) -> bool:
    """Is this one value, rather than a sequence of them?"""
    return pd.api.types.is_scalar(value) or (isinstance(value, np.ndarray) and value.ndim == 0)


def _as_array(items: Sequence[Any], name: str) -> NDArray[Any]:
    kinds = set(map(type, items))
    if kinds and kinds <= {float, np.float64}:
        return np.array(items, float)
    if kinds == {int}:
        with suppress(OverflowError):
            return np.array(items, np.int64)
    if not len(items) or is_single(items[0]):
        return np.fromiter(items, object, len(items))
    try:
        return np.array(items)
    except ValueError:
        raise _unusable(name, items[0]) from None


def _stacked(columns: list[Any], labels: tuple[str, ...], name: str) -> Matrix:
    if not columns:
        raise DataError(f"{name} has no columns.")
    names = [f"{name}[{label!r}]" for label in labels]
    rows = [numbers(to_value(column, n), n) for column, n in zip(columns, names, strict=True)]
    return Matrix(np.array(rows), labels)


def _from_times(times: Times) -> Vector:
    if isinstance(times, pd.TimedeltaIndex):
        return Vector(times.to_numpy() / np.timedelta64(1, "D"), durations=True)
    zone = zone_name(times.tz)
    if times.tz is not None and zone is None:  # with no name to save, only its clock is kept
        times = times.tz_localize(None)
    return Vector(as_days(times), dates=True, zone=zone)


def _from_objects(column: Objects, name: str) -> Value:
    if isinstance(column.array, pd.arrays.PeriodArray):
        return to_value(column.array.to_timestamp(), name)
    labels = column.levels
    if column.has_padded_blanks and not column.declared:
        with suppress(ValueError, TypeError):
            parsed = pd.to_numeric(np.array(labels, object)).tolist()
            return to_value(np.array([*parsed, None], object).take(column.codes), name)
    if not all(type(item) is str for item in labels):
        for item in labels:
            if isinstance(item, bytes | complex | list | dict | set | np.ndarray):
                raise _unusable(name, item)
        labels = list(map(_label, labels))
    factor = labelled(column.codes, labels)
    return Factor(factor.codes, factor.levels, "text", column=None if column.declared else name)


def _category_labels(column: Categories, name: str) -> list[str]:
    if {*map(type, column.levels)} == {str}:
        return column.levels
    if column.categories.dtype.kind in "fiubM":
        return [str(label) for label in labels_of(to_value(column.categories, name))]
    return list(map(_label, column.levels))


def _label(item: object) -> str:
    if isinstance(item, str):
        return str(item)
    if isinstance(item, bool | np.bool_):
        return str(item).upper()
    return number_label(item) if isinstance(item, float) else str(item)


def _unusable(name: str, item: object) -> DataError:
    fix = (
        "Decode it with .str.decode()." if isinstance(item, bytes) else "Give one real value a row."
    )
    return DataError(
        f"Column {name!r} holds values of type {type(item).__name__}, "
        f"such as {repr(item)[:40]}. {fix}"
    )


def to_series(column: Any, name: str) -> "pd.Series[Any]":
    """Any column as a pandas Series, which `to_value` reads as it reads the column."""
    dtype = getattr(column, "dtype", None)
    held_by_pandas = isinstance(column, pd.Series | pd.api.extensions.ExtensionArray)
    if held_by_pandas and not isinstance(dtype, pd.ArrowDtype) and column.dtype.kind != "O":
        return pd.Series(column, name=name)
    value = to_value(column, name)
    if isinstance(value, Matrix):
        raise DataError(f"{name} is a matrix, not a single column.")
    if isinstance(value, Factor):
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.inferred_type != "string":
            return pd.Series(column, name=name)
        if value.column is not None:
            labels = pd.Series(list(value.levels)).array
            return pd.Series(labels.take(value.codes, allow_fill=True), name=name)
        categories = pd.Categorical.from_codes(value.codes, pd.Index(value.levels), value.ordered)
        if value.sorting == "text":
            categories = categories.reorder_categories(sorted(value.levels, key=collation_key))
        return pd.Series(categories, name=name)
    if value.dates:
        return pd.Series(as_times(value.values, value.zone), name=name)
    series: pd.Series[Any] = pd.Series(value.values, name=name)
    return series if value.gaps is None else series.convert_dtypes().mask(value.gaps)
