"""The one reader of dtypes: a column of any library, in one of five forms. Numbers are not copied.

Formulas (`dtypes.py`) and rules both start from these forms, so a dtype is handled here alone.
"""

import weakref
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray
from pandas.api.types import infer_dtype

from glmkit.arrays import Integers, Mask
from glmkit.errors import DataError
from glmkit.formula.labels import are_plain, level_key, tidied
from glmkit.immutable import immutable

_FLOATS = ("floating", "mixed-integer-float", "integer-na", "empty")
_FEW_LABELS = 200  # below this, Python codes text sooner than pandas
_FEW_STRINGS = 1000  # each call of polars costs as much as a few hundred Python strings


@immutable
class Whole:
    """Integers or logicals that NumPy cannot hold: some are missing, or need over 64 bits."""

    values: NDArray[Any]
    gaps: Mask | None


@immutable
class Categories:
    """Declared categories: each row's position among them, or -1 where it is missing."""

    codes: Integers
    categories: "pd.Index[Any]"
    levels: list[Any]  # the categories, with those that differ only by outer spaces merged
    ordered: bool


@immutable
class Objects:
    """Text or other objects. Their levels are only those that the rows happen to hold."""

    array: Any  # of NumPy, pandas or polars
    declared: bool = False  # a polars Categorical: categories, but in no order of their own

    @cached_property
    def _coded(self) -> tuple[Integers, list[Any], bool]:
        codes, distinct = (_polars_codes if library(self.array) == "polars" else _codes)(self.array)
        levels, merged = _merged(distinct)
        if merged is None:
            return codes, levels, False
        return merged.take(codes), levels, bool((merged[:-1] < 0).any())

    @property
    def has_padded_blanks(self) -> bool:
        """Are some cells only spaces? One such makes read_csv take numbers for text."""
        return self._coded[2]

    @property
    def codes(self) -> Integers:
        return self._coded[0]

    @property
    def levels(self) -> list[Any]:
        return self._coded[1]


Times: TypeAlias = pd.DatetimeIndex | pd.TimedeltaIndex
# An array holds logicals or numbers, with NaN for a missing one.
Column: TypeAlias = "NDArray[Any] | Whole | Times | Categories | Objects"


def library(thing: object) -> str:
    """The package that defines a thing's type, found without importing polars or Arrow."""
    return type(thing).__module__.partition(".")[0]


def read_column(column: Any, name: str) -> Column:
    """Read a one-dimensional array or Series. `name` is for messages."""
    if isinstance(column, np.ndarray):
        return _from_numpy(column, name)
    if isinstance(column, pd.Categorical):
        dtype = column.dtype
        categories = dtype.categories
        levels, merged = _listed(categories)
        codes = column.codes if merged is None else merged.take(column.codes)
        return Categories(codes, categories, levels, bool(dtype.ordered))
    if isinstance(column, ExtensionArray):
        return _from_pandas(column, name)
    if isinstance(column, pd.Series | pd.Index):
        plain = isinstance(column.dtype, np.dtype)
        return read_column(column.to_numpy() if plain else column.array, name)
    if library(column) == "polars" and hasattr(column, "dtype"):
        return _from_polars(column, name)
    if library(column) == "pyarrow" and hasattr(column, "null_count"):
        return _from_arrow(column, name)
    if hasattr(column, "__array__") and not hasattr(column, "dask") and np.ndim(column) == 1:
        return _from_numpy(np.asarray(column), name)
    raise DataError(f"{name} is a {type(column).__name__}, not a column. Give a list or an array.")


def _from_numpy(array: NDArray[Any], name: str = "") -> Column:
    if isinstance(array, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(array), np.array(None), array.data.astype(object))
    array, dtype = np.asarray(array), array.dtype
    if dtype.kind in "fiub":
        plain = dtype.isnative and dtype.itemsize <= 8 and dtype.char != "e"
        return array if plain else array.astype(np.float64 if dtype.kind == "f" else dtype.name)
    if dtype.kind in "Mm":
        return pd.DatetimeIndex(array) if dtype.kind == "M" else pd.TimedeltaIndex(array)
    return _from_objects(array.astype(object, copy=False), name)


def _from_objects(array: NDArray[Any], name: str) -> Column:
    """Python objects: numbers, logicals or times with gaps, or else text."""
    kind = infer_dtype(array, skipna=True)
    if kind == "string":
        return Objects(array)
    gaps = pd.isna(array)
    present = array[~gaps]
    if gaps.any():
        kind = infer_dtype(present)
    if kind == "boolean":
        return _whole(np.where(gaps, False, array).astype(bool), gaps)
    if kind == "integer" or (kind == "decimal" and all(map(_is_whole_decimal, present))):
        return _whole(_narrowed(list(map(int, np.where(gaps, 0, array)))), gaps)
    if kind in (*_FLOATS, "decimal") or all(isinstance(x, Real | np.bool_) for x in present):
        return np.where(gaps, np.nan, array).astype(np.float64)
    if kind in ("date", "datetime", "datetime64"):
        zones = {str(getattr(time, "tzinfo", None)) for time in present}
        if len(zones) == 1 or "None" not in zones:
            return pd.to_datetime(array, utc=len(zones) > 1)
        raise DataError(
            f"Column {name!r} mixes times with a time zone and without. "
            "Convert it with pd.to_datetime(..., utc=True)."
        )
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta(array)
    return Objects(array)


def _is_whole_decimal(number: Any) -> bool:
    """Databases give long ids as decimals with no places."""
    return bool(number.as_tuple().exponent == 0)


def _narrowed(integers: list[int]) -> NDArray[Any]:
    try:
        return np.array(integers, np.int64)
    except OverflowError:
        return np.array(integers, object)


def _whole(values: NDArray[Any], gaps: Mask) -> Column:
    if gaps.any():
        return Whole(values, gaps)
    return Whole(values, None) if values.dtype == object else values


def _from_pandas(array: Any, name: str) -> Column:
    dtype = array.dtype
    if isinstance(dtype, pd.StringDtype):
        return Objects(array)
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(array.__arrow_array__(), name)
    if isinstance(dtype, pd.SparseDtype):
        return read_column(array.to_dense(), name)
    if isinstance(dtype, pd.PeriodDtype):
        return Objects(array)
    if dtype.kind in "iub":
        filled = array.to_numpy(dtype.numpy_dtype, na_value=False if dtype.kind == "b" else 0)
        return _whole(filled, np.asarray(array.isna()))
    if dtype.kind == "f":
        return _from_numpy(array.to_numpy(dtype.numpy_dtype, na_value=np.nan))
    if dtype.kind in "Mm":
        return pd.DatetimeIndex(array) if dtype.kind == "M" else pd.TimedeltaIndex(array)
    return _from_objects(np.asarray(array, dtype=object), name)


def _from_arrow(array: Any, name: str) -> Column:
    import pyarrow as pa

    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        return read_column(_from_dictionary(array), name)
    if types.is_string(kind) or types.is_large_string(kind):
        return Objects(pd.arrays.ArrowExtensionArray(array))
    if types.is_string_view(kind):  # few of Arrow's functions take views
        return _from_arrow(array.cast(pa.large_string()), name)
    if types.is_floating(kind):
        return _from_numpy(np.asarray(array))
    if types.is_integer(kind) or types.is_boolean(kind):
        if not array.null_count:
            return np.asarray(array)
        filled = array.fill_null(False if types.is_boolean(kind) else 0)
        return Whole(np.asarray(filled), np.asarray(array.is_null()))
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return _in_zone(np.asarray(array), getattr(kind, "tz", None))
    return _from_objects(np.fromiter(array.to_pylist(), object, len(array)), name)


def _from_dictionary(array: Any) -> "pd.Categorical[Any]":
    """Each chunk has a dictionary of its own, which may hold nulls and repeats."""
    import pyarrow as pa

    chunks = getattr(array, "chunks", [array])
    entries = [entry for chunk in chunks for entry in chunk.dictionary.to_pylist()]
    places, distinct = pd.factorize(np.fromiter([*entries, None], object, len(entries) + 1))
    codes, first = [np.zeros(0, int)], 0
    for chunk in chunks:
        indices = np.asarray(chunk.indices.cast(pa.int64()).fill_null(-1 - first))
        codes.append(places.take(indices + first))
        first += len(chunk.dictionary)
    categories = pd.Index(distinct.tolist())
    return pd.Categorical.from_codes(np.concatenate(codes), categories, array.type.ordered)


def _from_polars(series: Any, name: str) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype.is_float():
        return _from_numpy(series.to_numpy())
    if dtype in (pl.String, pl.Categorical):
        return Objects(series, declared=dtype != pl.String)
    if dtype == pl.Enum:
        codes = series.to_physical().cast(int).fill_null(-1).to_numpy()
        levels = dtype.categories.to_list()
        return read_column(pd.Categorical.from_codes(codes, levels, ordered=True), name)
    if dtype == pl.Boolean or (dtype.is_integer() and not str(dtype).endswith("128")):
        if not series.null_count():
            return np.asarray(series.to_numpy())
        filled = series.fill_null(False if dtype == pl.Boolean else 0)
        return Whole(filled.to_numpy(), series.is_null().to_numpy())
    if dtype == pl.Decimal and dtype.scale:
        return _from_numpy(series.cast(pl.Float64).to_numpy())
    if dtype in (pl.Date, pl.Datetime, pl.Duration):
        return _in_zone(series.to_numpy(), getattr(dtype, "time_zone", None))
    return _from_objects(np.fromiter(series.to_list(), object, len(series)), name)


def _in_zone(utc: NDArray[Any], zone: str | None) -> Column:
    return _from_numpy(utc) if zone is None else pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone)


def _few_codes(labels: list[str | None]) -> tuple[Integers, list[Any]]:
    """Code text in order of appearance, as pandas does after a longer start."""
    distinct = [label for label in dict.fromkeys(labels) if label is not None]
    places = dict(zip([None, *distinct], range(-1, len(distinct)), strict=True))
    return np.array([places[label] for label in labels], np.intp), distinct


def _codes(array: Any) -> tuple[Integers, list[Any]]:
    if len(array) < _FEW_LABELS and {*map(type, labels := _items(array))} <= {str, type(None)}:
        return _few_codes(labels)
    try:
        codes, distinct = pd.factorize(array)
    except (TypeError, NotImplementedError):  # lists and the like: each is its own level
        present = ~pd.isna(array)
        codes, distinct = np.where(present, np.cumsum(present) - 1, -1), array[present]
    return codes, _items(distinct)


def _polars_codes(series: Any) -> tuple[Integers, list[Any]]:
    import polars as pl

    if len(series) < _FEW_STRINGS:
        return _few_codes(series.to_list())
    used = series.unique().drop_nulls()
    levels = used.to_list()
    if series.dtype == pl.String:
        physical = series.cast(pl.Enum(levels)).to_physical()
        return physical.cast(int).fill_null(-1).to_numpy(), levels
    own = used.to_physical().to_numpy()  # a Categorical's codes may be shared with other columns
    lookup = np.full(int(own.max(initial=0)) + 2, -1, np.min_scalar_type(-len(own) - 1))
    lookup[own] = np.arange(len(own))
    return lookup.take(series.to_physical().fill_null(len(lookup) - 1).to_numpy()), levels


def _items(array: Any) -> list[Any]:
    """pandas' own tolist() takes Arrow-backed text one item at a time."""
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return list(array.__arrow_array__().to_pylist())
    return list(array.tolist())


def _merged(distinct: list[Any]) -> tuple[list[Any], Integers | None]:
    """Make one level of text that differs only by outer spaces or Unicode form.

    Gives the levels and, if some were merged, each old code's new one. A cell with only spaces is
    missing, as the empty cell of an unpadded file would be, unless empty text is a level too.
    """
    if are_plain(distinct):
        return distinct, None
    keys = [level_key(item) if isinstance(item, str) else item for item in distinct]
    if all(key is item for key, item in zip(keys, distinct, strict=True)):
        return distinct, None
    if "" in keys and "" not in distinct:
        keys = [None if key == "" else key for key in keys]
    codes, merged = _codes(np.fromiter(keys, object, len(keys)))
    spellings: list[set[str]] = [set() for _ in merged]
    for code, item in zip(codes.tolist(), distinct, strict=True):
        if code >= 0 and isinstance(item, str):
            spellings[code].add(tidied(item))
    levels = [
        own.pop() if len(own) == 1 else key for key, own in zip(merged, spellings, strict=True)
    ]
    return levels, np.append(codes, -1)


_known: dict[int, tuple[list[Any], Integers | None]] = {}


def _listed(categories: "pd.Index[Any]") -> tuple[list[Any], Integers | None]:
    """List the categories once for all the slices of a frame, which share this index."""
    key = id(categories)
    if key not in _known:
        _known[key] = _merged(_items(categories.array))
        weakref.finalize(categories, _known.pop, key, None)
    return _known[key]
