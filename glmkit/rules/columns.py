"""Every pandas dtype, reduced to the few forms that conditions work on."""

import datetime
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers, Mask
from glmkit.errors import DataError

Times: TypeAlias = pd.DatetimeIndex | pd.TimedeltaIndex
_NUMBER_KINDS = {"boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"}
_LARGEST_EXACT_INTEGER = 2**53


@dataclass(frozen=True, eq=False)
class Categories:
    """A Categorical: each row's position among the levels, or -1 where it is missing."""

    codes: Integers
    levels: list[Any]
    ordered: bool


@dataclass(frozen=True, eq=False)
class Objects:
    """Text or other Python objects. Their levels are only those that the rows happen to hold."""

    array: Any

    @cached_property
    def _factorized(self) -> tuple[Any, Any]:
        try:
            return pd.factorize(self.array)
        except (TypeError, NotImplementedError):  # Lists and the like: each is its own level.
            present = ~pd.isna(self.array)
            return np.where(present, np.cumsum(present) - 1, -1), self.array[present]

    @property
    def codes(self) -> Integers:
        codes: Integers = self._factorized[0]
        return codes

    @cached_property
    def levels(self) -> list[Any]:
        return list(self._factorized[1].tolist())


# An array holds booleans or numbers, with NaN for a missing one.
Column: TypeAlias = "np.ndarray[Any, Any] | Times | Categories | Objects"
COLUMN_TYPES = (np.ndarray, Categories, Objects, pd.DatetimeIndex, pd.TimedeltaIndex)


def as_column(array: Any) -> Column:
    """Reduce a NumPy or pandas array to one of the forms of `Column`."""
    if isinstance(array, pd.Categorical):
        return Categories(array.codes, _levels(array.categories), bool(array.ordered))
    kind = array.dtype.kind
    if kind in "biuf":
        return array if isinstance(array, np.ndarray) else _unmask(array)
    if kind in "Mm":
        if isinstance(array.dtype, pd.ArrowDtype):
            array = array.__arrow_array__().to_pandas()
        return pd.DatetimeIndex(array) if kind == "M" else pd.TimedeltaIndex(array)
    if isinstance(array.dtype, pd.ArrowDtype) and hasattr(array.dtype.pyarrow_dtype, "ordered"):
        return as_column(array.__arrow_array__().to_pandas().array)
    return Objects(array)


def single(value: Any) -> Column:
    """A column of one row, which NumPy broadcasts over the population."""
    if isinstance(value, datetime.date):
        return pd.DatetimeIndex([value])
    if isinstance(value, datetime.timedelta):
        return pd.TimedeltaIndex([value])
    return as_column(np.array([value], dtype=None if isinstance(value, int | float) else object))


def missing(column: Column) -> Mask:
    """Which rows have no value."""
    if isinstance(column, Categories):
        return column.codes < 0
    return np.asarray(pd.isna(column.array if isinstance(column, Objects) else column))


def by_level(column: Categories | Objects, matches: list[bool]) -> Mask:
    """Spread one answer for each level over the rows. Missing rows do not match."""
    if matches.count(True) == 1:
        return np.equal(column.codes, matches.index(True))
    return np.array([*matches, False]).take(column.codes)


def decode(column: Column) -> "np.ndarray[Any, Any] | Times":
    """The rows' own values: numbers or times if that is what the levels are, else objects."""
    if not isinstance(column, Categories | Objects):
        return column
    levels = np.fromiter([*column.levels, None], dtype=object)
    kind = pd.api.types.infer_dtype(column.levels)
    if kind in _NUMBER_KINDS:
        return levels.astype(float).take(column.codes)
    if kind in ("date", "datetime", "datetime64"):
        with suppress(ValueError):  # Dates in a mix of time zones stay objects.
            return pd.DatetimeIndex(levels).take(column.codes)
    if kind in ("timedelta", "timedelta64"):
        return pd.TimedeltaIndex(levels).take(column.codes)
    return levels.take(column.codes)


def numbers(column: Column, name: object) -> Floats:
    """The column as floats, in which arithmetic cannot wrap round as small integers do."""
    values = decode(column)
    if values.dtype.kind in "biuf":
        return np.asarray(values, dtype=float)
    if missing(values).all():
        return np.full(len(values), np.nan)
    raise DataError(f"{name} must hold numbers here, but it holds {example(values)}.")


def example(column: Column) -> str:
    """A value of the column, for a message."""
    values = decode(column)
    return f"values such as {values[~missing(values)][:1].tolist()[0]!r}"


def scalars(array: Any) -> list[Any]:
    """The rows as Python values. NaN stands for `pd.NA`, which would make any `if` fail."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "biuf":
        return list(array.tolist())
    absent = pd.NaT if array.dtype.kind in "Mm" else np.nan
    return [absent if value is pd.NA else value for value in pd.Series(array, dtype=array.dtype)]


def _unmask(array: Any) -> Column:
    """Nullable, Arrow or sparse numbers in NumPy's form."""
    if isinstance(array.dtype, pd.SparseDtype):
        return as_column(np.asarray(array))
    dtype = array.dtype.numpy_dtype
    if not array.isna().any():
        return np.asarray(array.to_numpy(dtype=dtype))
    values = np.asarray(
        array.to_numpy(dtype=dtype if dtype.kind == "f" else float, na_value=np.nan)
    )
    if dtype.kind in "iu" and (np.abs(values) >= _LARGEST_EXACT_INTEGER).any():
        return Objects(array)
    return values


_known_levels: dict[int, list[Any]] = {}


def _levels(categories: "pd.Index[Any]") -> list[Any]:
    """List the categories once for all the slices of a population, which share this index."""
    key = id(categories)
    if key not in _known_levels:
        _known_levels[key] = categories.tolist()
        weakref.finalize(categories, _known_levels.pop, key, None)
    return _known_levels[key]
