"""Columns as conditions and effects use them, from the forms that glmkit reads any dtype into."""

import datetime
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.data.columns import Categories, Objects, Times, Whole, read_column
from glmkit.data.dtypes import to_series
from glmkit.errors import DataError
from glmkit.formula.values import Vector

# An array holds booleans or numbers, with NaN for a missing one.
Operand: TypeAlias = "np.ndarray[Any, Any] | Times | Categories | Objects"
OPERAND_TYPES = (np.ndarray, Categories, Objects, pd.DatetimeIndex, pd.TimedeltaIndex)


def as_operand(array: Any, name: str = "") -> Operand:
    """Read an array. Integers with gaps become floats, unless that would round them."""
    column = read_column(array, name)
    if not isinstance(column, Whole):
        return column
    gaps = False if column.gaps is None else column.gaps
    if Vector(column.values).long:
        return Objects(np.where(gaps, np.array(None), column.values.astype(object)))
    return np.where(gaps, np.nan, column.values)


def single(value: Any) -> Operand:
    """A column of one row, which NumPy broadcasts over the population."""
    if isinstance(value, datetime.date):
        return pd.DatetimeIndex([value])
    if isinstance(value, datetime.timedelta):
        return pd.TimedeltaIndex([value])
    return as_operand(np.array([value], dtype=None if isinstance(value, int | float) else object))


def missing(column: Operand) -> Mask:
    """Which rows have no value."""
    if isinstance(column, Categories | Objects):
        return column.codes < 0
    return np.asarray(pd.isna(column))


def by_level(column: Categories | Objects, matches: list[bool]) -> Mask:
    """Spread one answer for each level over the rows. Missing rows do not match."""
    if matches.count(True) == 1:
        return np.equal(column.codes, matches.index(True))
    return np.array([*matches, False]).take(column.codes)


def decode(column: Operand) -> "np.ndarray[Any, Any] | Times":
    """The rows' own values: numbers or times if that is what the levels are, else objects."""
    if not isinstance(column, Categories | Objects):
        return column
    levels = np.fromiter([*column.levels, None], dtype=object)
    values = as_operand(levels)
    return (levels if isinstance(values, Categories | Objects) else values).take(column.codes)


def numbers(column: Operand, name: object) -> Floats:
    """The column as floats, in which arithmetic cannot wrap round as small integers do."""
    values = decode(column)
    if values.dtype.kind in "biuf":
        return np.asarray(values, dtype=float)
    if pd.api.types.infer_dtype(values) == "integer":  # too long for an array with gaps
        return np.asarray(values, dtype=float)
    if missing(values).all():
        return np.full(len(values), np.nan)
    raise DataError(f"{name} must hold numbers here, but it holds {example(values)}.")


def example(column: Operand) -> str:
    """A value of the column, for a message."""
    values = decode(column)
    return f"values such as {values[~missing(values)][:1].tolist()[0]!r}"


def scalars(array: Any) -> list[Any]:
    """The rows as Python values. NaN stands for `pd.NA`, which would make any `if` fail."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "biuf":
        return list(array.tolist())
    if not isinstance(array, np.ndarray | pd.api.extensions.ExtensionArray):
        array = to_series(array, "").array
    absent = pd.NaT if array.dtype.kind in "Mm" else np.nan
    return [absent if value is pd.NA else value for value in pd.Series(array, dtype=array.dtype)]
