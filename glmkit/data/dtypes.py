"""From a column of any dtype to a value that formulas can use. Numbers are not copied."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray
from pandas.api.types import infer_dtype

from glmkit.arrays import Integers
from glmkit.errors import DataError
from glmkit.formula.contrasts import numbering
from glmkit.formula.labels import number_label
from glmkit.formula.values import Factor, Matrix, Value, Vector, labelled, labels_of, numbers

_DAY = np.timedelta64(1, "D")
_NUMBERS = ("floating", "mixed-integer-float", "decimal", "integer-na", "empty")


def to_value(column: object, name: str) -> Value:
    """Convert an array, a Series, a list or a single value. `name` is for messages."""
    if isinstance(column, np.ndarray):
        return _from_numpy(column, name)
    if isinstance(column, ExtensionArray):
        return _from_extension(column, name)
    if isinstance(column, pd.Series | pd.Index):
        plain = isinstance(column.dtype, np.dtype)
        return to_value(column.to_numpy() if plain else column.array, name)
    if isinstance(column, pd.DataFrame):
        labels = tuple(map(str, column.columns))
        return _stacked([column.iloc[:, j] for j in range(len(labels))], labels, name)
    if is_single(column):
        column = [column]
    if isinstance(column, Sequence):
        return _from_sequence(column, name)
    import narwhals as nw

    series = nw.from_native(column, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return from_narwhals(series, name)
    if hasattr(column, "__array__") and not hasattr(column, "dask"):
        return _from_numpy(np.asarray(column), name)
    raise DataError(f"{name} is a {type(column).__name__}, not a column. Give a list or an array.")


def is_single(value: object) -> bool:
    """Is this one value, rather than a sequence of them?"""
    return pd.api.types.is_scalar(value) or (isinstance(value, np.ndarray) and value.ndim == 0)


def _from_sequence(items: Sequence[Any], name: str) -> Value:
    if len(items) and not is_single(items[0]):
        try:
            return _from_numpy(np.array(items), name)
        except ValueError:
            raise _unusable(name, items[0]) from None
    return _from_objects(np.fromiter(items, object, len(items)), name)


def _from_numpy(array: NDArray[Any], name: str) -> Value:
    if type(array) is not np.ndarray:
        if isinstance(array, np.ma.MaskedArray):
            array = np.where(np.ma.getmaskarray(array), np.array(None), array.data.astype(object))
        array = np.asarray(array)
    if array.ndim != 1:
        if array.ndim > 2:
            raise DataError(f"{name} has {array.ndim} dimensions. Give a column or a matrix.")
        if array.ndim == 2 and array.shape[1] != 1:
            return _stacked(list(array.T), numbering(array.shape[1]), name)
        array = array.reshape(-1)
    kind = array.dtype.kind
    if kind in "fiub":
        plain = array.dtype.isnative and array.dtype.itemsize <= 8 and array.dtype != np.float16
        return Vector(array if plain else array.astype(np.float64))
    if kind == "M":
        return Vector((array - np.datetime64(0, "D")) / _DAY, dates=True)
    if kind == "m":
        return Vector(array / _DAY)
    return _from_objects(array.astype(object, copy=False), name)


def _stacked(columns: list[Any], labels: tuple[str, ...], name: str) -> Matrix:
    if not columns:
        raise DataError(f"{name} has no columns.")
    names = [f"{name}[{label!r}]" for label in labels]
    rows = [numbers(to_value(column, n), n) for column, n in zip(columns, names, strict=True)]
    return Matrix(np.array(rows), labels)


def _from_extension(array: Any, name: str) -> Value:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        labels = _category_labels(array.categories, name)
        return labelled(array.codes, labels, ordered=bool(dtype.ordered))
    if isinstance(dtype, pd.StringDtype) or dtype.kind == "U":
        codes, distinct = array.factorize()
        return _text(codes, _items(distinct), name)
    if isinstance(dtype, pd.SparseDtype | pd.PeriodDtype):
        dense = array.to_dense() if isinstance(dtype, pd.SparseDtype) else array.to_timestamp()
        return to_value(dense, name)
    if dtype.kind in "iub":
        gaps = np.asarray(array.isna())
        values = array.to_numpy(dtype.numpy_dtype, na_value=False if dtype.kind == "b" else 0)
        return Vector(values, gaps if gaps.any() else None)
    if dtype.kind == "f":
        return _from_numpy(array.to_numpy(dtype.numpy_dtype, na_value=np.nan), name)
    if isinstance(array, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        return _from_numpy(array.to_numpy(f"{dtype.kind}8[{array.unit}]"), name)
    if isinstance(dtype, pd.ArrowDtype):
        return to_value(array.__arrow_array__(), name)
    return _from_objects(np.asarray(array, dtype=object), name)


def _items(array: Any) -> list[Any]:
    """pandas' own tolist() takes Arrow-backed text one item at a time."""
    arrow = getattr(array, "__arrow_array__", None)
    return list(
        arrow().to_pylist()
        if isinstance(array, pd.arrays.ArrowExtensionArray) and arrow
        else array.tolist()
    )


def _category_labels(categories: Any, name: str) -> list[str]:
    items = _items(categories.array) if categories.dtype.kind in "OU" else categories.tolist()
    if all(type(item) is str for item in items):
        return list(items)
    if categories.dtype.kind in "fiubM":
        return [str(label) for label in labels_of(to_value(categories, name))]
    return list(map(_label, items))


def _label(item: object) -> str:
    if isinstance(item, bool | np.bool_):
        return str(item).upper()
    return number_label(item) if isinstance(item, float) else str(item)


def _text(codes: Integers, labels: list[str], name: str) -> Factor:
    factor = labelled(codes, labels)
    return Factor(factor.codes, factor.levels, "text", column=name)


def _from_objects(array: NDArray[Any], name: str) -> Value:
    """Python objects: numbers, logicals or dates with gaps, or else text."""
    kind = infer_dtype(array, skipna=True)
    if kind == "string":
        codes, distinct = pd.factorize(array)
        return _text(codes, list(map(str, distinct)), name)
    gaps = pd.isna(array)
    if gaps.any():
        kind = infer_dtype(array[~gaps])
    try:
        if kind in ("integer", "boolean"):
            dtype = bool if kind == "boolean" else np.int64
            return Vector(np.where(gaps, 0, array).astype(dtype), gaps if gaps.any() else None)
    except OverflowError:
        kind = "floating"
    if kind in _NUMBERS or all(isinstance(item, Real | np.bool_) for item in array[~gaps]):
        return Vector(np.where(gaps, np.nan, array).astype(np.float64))
    if kind in ("date", "datetime", "datetime64"):
        return to_value(pd.to_datetime(array, utc=True).array, name)
    if kind in ("timedelta", "timedelta64"):
        return to_value(pd.to_timedelta(array).array, name)
    for item in array[~gaps]:
        if isinstance(item, bytes | complex | list | dict | set | np.ndarray):
            raise _unusable(name, item)
    codes, distinct = pd.factorize(array)
    return _text(codes, list(map(_label, distinct)), name)


def _unusable(name: str, item: object) -> DataError:
    fix = (
        "Decode it with .str.decode()." if isinstance(item, bytes) else "Give one real value a row."
    )
    return DataError(
        f"Column {name!r} holds values of type {type(item).__name__}, "
        f"such as {repr(item)[:40]}. {fix}"
    )


def from_narwhals(series: Any, name: str) -> Value:
    """A polars or Arrow column."""
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_float():
        return _from_numpy(series.to_numpy(), name)
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _from_strings(series, name)
    if dtype == nw.Boolean or (dtype.is_integer() and dtype != nw.Int128):
        if not series.null_count():
            return Vector(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Vector(filled.to_numpy(), series.is_null().to_numpy())
    if dtype.is_numeric():
        return _from_numpy(series.cast(nw.Float64).to_numpy(), name)
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return _from_numpy(series.to_numpy(), name)
    return _from_objects(np.fromiter(series.to_list(), object, len(series)), name)


def _from_strings(series: Any, name: str) -> Value:
    import narwhals as nw

    if series.implementation.is_pyarrow():
        native = series.to_native()
        if series.dtype != nw.String:
            return to_value(native.to_pandas(), name)
        encoded = native.dictionary_encode().combine_chunks()
        return _text(encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist(), name)
    native, dtype = series.to_native(), series.dtype
    if dtype == nw.Enum:
        levels = list(dtype.categories)
        return Factor(native.to_physical().cast(int).fill_null(-1).to_numpy(), tuple(levels))
    if len(native) < 1000:  # each polars call costs as much as a few hundred Python strings
        codes, distinct = pd.factorize(np.array(native.to_list(), object))
        levels = distinct.tolist()
    elif dtype == nw.String:
        levels = native.unique().drop_nulls().to_list()
        codes = (
            series.cast(nw.Enum(levels))
            .to_native()
            .to_physical()
            .cast(int)
            .fill_null(-1)
            .to_numpy()
        )
    else:  # a Categorical's own codes may be shared with other columns
        used = native.unique().drop_nulls()
        own, physical = used.to_physical().to_numpy(), native.to_physical()
        lookup = np.full(int(own.max(initial=0)) + 2, -1, np.min_scalar_type(-len(own) - 1))
        lookup[own], levels = np.arange(len(own)), used.to_list()
        codes = lookup.take(physical.fill_null(len(lookup) - 1).to_numpy())
    # A polars Categorical has no order of its own, so its levels are sorted like text.
    return (
        _text(codes, levels, name) if dtype == nw.String else Factor(codes, tuple(levels), "text")
    )
