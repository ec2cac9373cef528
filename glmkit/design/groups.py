"""The groups that columns of any dtype put rows in.

There may be millions, so they stay in arrays. Labels and R's order are made only on request.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from glmkit.arrays import Integers, Mask
from glmkit.data.columns import read_column
from glmkit.data.dtypes import to_value
from glmkit.errors import DataError
from glmkit.formula.labels import are_plain, collation_order
from glmkit.formula.levels import positions
from glmkit.formula.values import (
    EXACT,
    Factor,
    Matrix,
    Value,
    Vector,
    as_factor,
    factorized,
    missing,
)

Keys: TypeAlias = "pd.Index[Any]"

_UNTIDY = "^[^!-~]|[^!-~]$|[^ -~]"


@dataclass(frozen=True, eq=False)
class Groups:
    """The levels of a grouping factor. Code `i` means the `i`th value of each of `columns`.

    Numbers, dates and categories are in their own order, and text in order of first appearance.
    """

    columns: tuple[Keys, ...]  # several for an interaction

    def __len__(self) -> int:
        return len(self.columns[0])

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """Each group's name as R writes it."""
        named = [np.array(each.levels, object)[each.codes].tolist() for each in self._as_given]
        return tuple(named[0] if len(named) == 1 else map(":".join, zip(*named, strict=True)))

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """The columns as factors, with the levels in use in R's order."""
        return tuple(map(_in_order, self._as_given))

    @cached_property
    def _as_given(self) -> tuple[Factor, ...]:
        return tuple(map(_as_factor, self.columns))

    @cached_property
    def order(self) -> Integers:
        """The codes in the order in which R lists the groups."""
        return np.lexsort([factor.codes for factor in reversed(self.factors)])

    def take(self, chosen: Integers | Mask) -> "Groups":
        return Groups(tuple(column[chosen] for column in self.columns))

    def merge(self, other: "Groups") -> "Groups":
        """The groups of two partitions together."""
        if not (len(self) and len(other)):
            return self if len(self) else other
        pairs = zip(self.columns, other.columns, strict=True)
        return crossing([column_members(a.append(b), "") for a, b in pairs]).groups

    def find(self, other: "Groups") -> Integers:
        """The code here of each of the other groups, or -1."""
        columns = map(_written_as, other.columns, self.columns)
        return np.asarray(self._index.get_indexer(_indexed(list(columns))), np.int32)

    @cached_property
    def _index(self) -> Keys:
        return _indexed(self.columns)


class Members(NamedTuple):
    """The group of each row; -1 is missing."""

    codes: Integers
    groups: Groups

    def among(self, keep: Mask | None) -> "Members":
        """Leave out the groups that have no kept row."""
        if keep is None:
            return self
        seen = np.zeros(len(self.groups), bool)
        seen[self.codes[keep]] = True
        if seen.all():
            return self
        new = np.where(seen, seen.cumsum() - 1, -1)
        return Members(_recoded(self.codes, new), self.groups.take(seen))

    def codes_in(self, known: Groups) -> Integers:
        """Each row's code among the known groups, or -1."""
        return self.codes if known is self.groups else _recoded(self.codes, known.find(self.groups))


def column_members(column: Any, name: str) -> Members:
    """Group the rows by a column as the user holds it. Text is not copied into Python strings."""
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        labels = dtype.categories
        if labels.inferred_type != "string" or _is_tidy(labels):
            return _from_categories(pd.Categorical(column).codes, dtype)
    elif isinstance(dtype, pd.StringDtype) or _is_python_text(column):
        codes, distinct = pd.factorize(column)
        index = pd.Index(distinct, dtype=distinct.dtype, copy=False)
        if _is_tidy(index):
            return _members(codes, index)
    members = value_members(to_value(column, name), name)
    if isinstance(members.groups.columns[0], pd.DatetimeIndex):
        _check_times(column, name, len(members.groups))
    return members


def _is_python_text(column: Any) -> bool:
    is_plain = type(column) in (np.ndarray, pd.Series) and column.ndim == 1
    return is_plain and column.dtype == object and infer_dtype(column) == "string"


def _is_tidy(labels: Keys) -> bool:
    """Tell whether no label can have outer spaces or another Unicode form."""
    if getattr(labels.dtype, "storage", "python") == "python":
        return are_plain(labels.tolist())
    return not labels.str.contains(_UNTIDY).any()


def _check_times(column: Any, name: str, groups: int) -> None:
    times = read_column(column, name)
    if isinstance(times, pd.DatetimeIndex) and times.nunique() > groups:
        raise DataError(
            f"{name} holds times that differ by under a millisecond, which would make them one "
            "group. Convert it with .astype(str) to keep them apart, or .dt.round('ms') to pool."
        )


def value_members(value: Value, name: str) -> Members:
    """Group the rows by the value of an expression."""
    if isinstance(value, Matrix):
        value = as_factor(value)
    if isinstance(value, Vector):
        return _from_vector(value, name)
    if value.sorting != "text":
        return _from_categories(value.codes, pd.CategoricalDtype(list(value.levels)))
    codes, used = _ranked(value.codes, value.codes < 0)
    return _members(codes, pd.Index(value.levels, dtype=object)[used])


def crossing(parts: Sequence[Members]) -> Members:
    """The combinations that occur."""
    codes, groups = parts[0]
    for inner, within in parts[1:]:
        count = max(len(within), 1)
        cells = codes.astype(np.int64) * count + inner
        codes, used = _ranked(cells, (codes < 0) | (inner < 0))
        groups = Groups(groups.take(used // count).columns + within.take(used % count).columns)
    return Members(codes, groups)


def _members(codes: Integers, distinct: Keys) -> Members:
    return Members(codes.astype(np.int32, copy=False), Groups((distinct,)))


def _recoded(codes: Integers, new: Integers) -> Integers:
    return np.append(new, -1).astype(np.int32).take(codes)


def _from_categories(codes: Integers, dtype: pd.CategoricalDtype) -> Members:
    codes, used = _ranked(codes, codes < 0)
    return _members(codes, pd.CategoricalIndex(pd.Categorical.from_codes(used, dtype=dtype)))


def _from_vector(vector: Vector, name: str) -> Members:
    values = vector.values
    gaps = missing(vector) if values.dtype.kind == "f" else vector.gaps
    if vector.logical:
        codes, distinct = _ranked(values.view(np.int8), gaps)
        return _members(codes, pd.Index(distinct.astype(bool)))
    if vector.dates:
        codes, distinct = _ranked(np.round(values * 86_400_000), gaps)
        times = pd.DatetimeIndex(distinct.astype("datetime64[ms]"))
        zone = vector.zone
        return _members(codes, times.tz_localize("UTC").tz_convert(zone) if zone else times)
    codes, distinct = _ranked(values, gaps)
    if values.dtype.kind == "O":  # too long for any integer dtype
        return _members(codes, pd.Index(list(map(str, distinct))))
    if values.dtype.kind != "f":
        return _members(codes, pd.Index(distinct))
    if (largest := np.abs(distinct).max(initial=0)) > EXACT:
        raise DataError(
            f"{name} holds {largest:g}, which as a float cannot tell one group from the next. "
            "Read the column as text or as integers (dtype='Int64')."
        )
    if (distinct == np.floor(distinct)).all():
        return _members(codes, pd.Index(distinct.astype(np.int64)))
    # As in R, numbers that print alike are one level: 0.1 + 0.2 and 0.3.
    printed = as_factor(Vector(distinct))
    return _members(_recoded(codes, printed.codes), pd.Index(np.array(printed.levels, float)))


def _ranked(values: NDArray[Any], gaps: Mask | None) -> tuple[Integers, NDArray[Any]]:
    """Codes into the sorted distinct values. A gap has -1."""
    if gaps is not None and gaps.any():
        codes = np.full(len(values), -1, np.int32)
        codes[~gaps], distinct = _ranked(values[~gaps], None)
        return codes, distinct
    found, distinct = factorized(values)
    return found.astype(np.int32, copy=False), distinct


def _as_factor(column: Keys) -> Factor:
    """Groups are tidy already, so distinct text needs no second look."""
    if column.inferred_type == "string" and column.is_unique:
        return Factor(np.arange(len(column)), tuple(column.to_numpy(object)), "text")
    return as_factor(to_value(column, ""))


def _in_order(factor: Factor) -> Factor:
    codes, places = _ranked(factor.codes, None)
    used = np.array(factor.levels, object)[places]
    if factor.sorting != "text":
        return Factor(codes, tuple(used))
    order = np.array(collation_order(used.tolist()), np.intp)
    return Factor(_recoded(codes, np.argsort(order)), tuple(used[order]))


def _indexed(columns: Sequence[Keys]) -> Keys:
    return columns[0] if len(columns) == 1 else pd.MultiIndex.from_arrays(columns)


def _written_as(new: Keys, known: Keys) -> Keys:
    """Where the dtypes differ, match by label, so that 7, 7.0 and "7" are one group."""
    if new.dtype == known.dtype or new.inferred_type == known.inferred_type == "string":
        return new
    distinct = known.unique()
    factor = as_factor(to_value(new, ""))
    found = np.array(positions(factor.levels, Groups((distinct,)).labels), int)[factor.codes]
    return pd.CategoricalIndex(pd.Categorical.from_codes(found, pd.Index(np.asarray(distinct))))
