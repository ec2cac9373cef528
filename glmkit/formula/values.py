"""The values that expressions take: vectors, factors and matrices."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers, Mask
from glmkit.errors import DataError
from glmkit.formula.contrasts import Contrast
from glmkit.formula.labels import number_label
from glmkit.formula.times import on_the_clock
from glmkit.formula.untidy import not_numbers
from glmkit.immutable import immutable

LOGICAL_LEVELS = ("FALSE", "TRUE")
EXACT = 2**53  # doubles hold every whole number up to here

# Where the order of a factor's levels comes from. Plain text is a factor still to be sorted.
Sorting: TypeAlias = Literal["text", "number", "given"]


@immutable
class Vector:
    """Numbers or logicals, in the dtype they came in. Arithmetic is in floats, but for long ids."""

    values: NDArray[Any]
    gaps: Mask | None = None  # where integers or logicals are missing; floats hold NaN
    dates: bool = False  # days since 1970
    zone: str | None = None  # dates: where they are compared and labelled
    durations: bool = False  # in days

    def __len__(self) -> int:
        return len(self.values)

    @property
    def logical(self) -> bool:
        return self.values.dtype.kind == "b"

    @cached_property
    def long(self) -> bool:
        """Are these integers of which doubles would round some?"""
        values = self.values
        wide = values.dtype.kind in "iuO" and values.itemsize >= 8
        return wide and bool(values.max(initial=0) > EXACT or values.min(initial=0) < -EXACT)

    @cached_property
    def factor(self) -> "Factor":
        codes: Integers
        if self.logical:
            codes, labels = self.values.view(np.int8), list(LOGICAL_LEVELS)
        else:
            codes, distinct = factorized(self.values)
            labels = _labels(on_the_clock(distinct, self.zone), self.dates)
        if self.gaps is not None:
            codes = np.where(self.gaps, -1, codes)
        return labelled(codes, labels, "given" if self.logical or self.dates else "number")


@immutable
class Factor:
    """Text or categories, as codes into `levels`; -1 is missing."""

    codes: Integers
    levels: tuple[str, ...]
    sorting: Sorting = "given"
    ordered: bool = False
    column: str | None = None  # set on a text column that nobody has declared to be categories
    contrast: Contrast | None = None

    def __len__(self) -> int:
        return len(self.codes)


@immutable
class Matrix:
    """Several numeric columns, one in each row of `values`."""

    values: Floats
    names: tuple[str, ...]

    def __len__(self) -> int:
        return int(self.values.shape[1])


Value: TypeAlias = Vector | Factor | Matrix


def numbers(value: Value, name: str) -> Floats:
    """The value as floats, with NaN where it is missing. `name` is for the error if it is text."""
    if isinstance(value, Factor):
        if (value.codes < 0).all():
            return np.full(len(value), np.nan)
        raise not_numbers(name, value.levels, declared=value.sorting != "text")
    if isinstance(value, Vector) and value.gaps is not None:
        return np.where(value.gaps, np.nan, value.values.astype(np.float64, copy=False))
    return value.values.astype(np.float64, copy=False)


def numeric(values: Floats, *inputs: Value) -> Value:
    """The result of arithmetic on `inputs`: a matrix keeps its column names."""
    for value in inputs:
        if isinstance(value, Matrix):
            return Matrix(values, value.names)
    return Vector(values)


def logical(truth: Mask, gaps: Mask | None = None) -> Vector:
    if truth.ndim > 1:
        raise DataError("A matrix cannot be compared or tested. Pick one column, as in m[, 1].")
    if gaps is None or not gaps.any():
        return Vector(truth)
    return Vector(truth, np.broadcast_to(gaps, truth.shape))


def text(labels: list[str | None]) -> Factor:
    levels = {label: None for label in labels if label is not None}
    codes: dict[str | None, int] = {label: code for code, label in enumerate(levels)}
    return Factor(np.array([codes.get(label, -1) for label in labels], int), tuple(levels), "text")


def labels_of(value: Value) -> list[str | None]:
    """Each element as R's `as.character` writes it."""
    factor = as_factor(value)
    return [None if code < 0 else factor.levels[code] for code in factor.codes.tolist()]


def missing(value: Value) -> Mask:
    if isinstance(value, Factor):
        return value.codes < 0
    if isinstance(value, Matrix):
        return np.asarray(np.isnan(value.values).any(axis=0))
    if value.values.dtype.kind == "f":
        return np.asarray(np.isnan(value.values))
    return np.zeros(len(value), bool) if value.gaps is None else value.gaps


def taken(value: Value, rows: Integers) -> Value:
    """The elements at these positions."""
    if isinstance(value, Factor):
        return replace(value, codes=value.codes[rows])
    if isinstance(value, Matrix):
        return Matrix(value.values[:, rows], value.names)
    gaps = None if value.gaps is None else value.gaps[rows]
    return replace(value, values=value.values[rows], gaps=gaps)


def identical(a: Value, b: Value) -> bool:
    """Do they hold the same elements, whatever their dtypes or the order of their levels?"""
    if isinstance(a, Factor) and isinstance(b, Factor):
        codes = {level: code for code, level in enumerate(b.levels)}
        return np.array_equal(recoded(a.codes, [codes.get(x, -2) for x in a.levels]), b.codes)
    if isinstance(a, Factor) or isinstance(b, Factor):
        return False
    return np.array_equal(numbers(a, ""), numbers(b, ""), equal_nan=True)


def check_lengths(expression: str, *values: Value) -> None:
    """Only single values are recycled: R's recycling of longer ones is nearly always a slip."""
    lengths = {len(value) for value in values} - {1}
    if len(lengths) > 1:
        raise DataError(
            f"{expression} combines {min(lengths):,} values with {max(lengths):,}. "
            "Each part needs one value, or one for each row. To test for a set, use %in%."
        )
    if len({len(value.names) for value in values if isinstance(value, Matrix)}) > 1:
        raise DataError(f"{expression} combines matrices with different numbers of columns.")


def as_factor(value: Value) -> Factor:
    """The distinct values as levels, labelled as R labels them."""
    if isinstance(value, Factor):
        return value
    if isinstance(value, Matrix):
        if len(value.names) > 1:
            raise DataError("A matrix cannot be a factor. Pick one column, as in m[, 1].")
        value = Vector(value.values[0])
    return value.factor


def factorized(values: NDArray[Any]) -> tuple[Integers, NDArray[Any]]:
    """Codes into the sorted distinct values. Integers that lie close together need no hashing."""
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low <= 4 * len(values) and high < 2**63:
            steps = np.subtract(values, low, dtype=np.int64, casting="unsafe")
            seen = np.zeros(high - low + 1, bool)
            seen[steps] = True
            codes = seen.cumsum(dtype=np.min_scalar_type(-len(seen) - 1)) - 1
            return codes.take(steps), np.flatnonzero(seen) + low
    return pd.factorize(values, sort=True)


def _labels(distinct: NDArray[Any], dates: bool) -> list[str]:
    if dates:
        times = np.round(distinct * 86_400_000).astype("datetime64[ms]").astype(str).tolist()
        return [t.removesuffix(".000").removesuffix("T00:00:00").replace("T", " ") for t in times]
    if distinct.dtype.kind != "f":
        return list(map(str, distinct.tolist()))
    if distinct.dtype.itemsize < 8:  # float32's 0.1 is 0.100000001 as a double
        distinct = distinct.astype(str).astype(float)
    return list(map(number_label, distinct.tolist()))


def labelled(
    codes: Integers, labels: list[str], sorting: Sorting = "given", ordered: bool = False
) -> Factor:
    """A factor whose code `i` means `labels[i]`. Equal labels become one level."""
    levels = tuple(dict.fromkeys(labels))
    if len(levels) < len(labels):
        positions = {label: code for code, label in enumerate(levels)}
        codes = recoded(codes, [positions[label] for label in labels])
    return Factor(codes, levels, sorting, ordered)


def recoded(codes: Integers, new: list[int]) -> Integers:
    """Replace each code `i` by `new[i]`. Missing stays missing."""
    if new == list(range(len(new))):
        return codes
    return np.array([*new, -1], np.min_scalar_type(-2 - max(*new, 0))).take(codes)
