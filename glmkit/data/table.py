"""One view of pandas frames, dicts, and polars and Arrow tables. Only used columns are read."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmkit.data.base import DictTable, PartialTable, Table
from glmkit.data.columns import library
from glmkit.data.copies import copied
from glmkit.data.names import name_key
from glmkit.errors import DataError, FormulaError, GlmkitError

__all__ = ["Table", "as_table", "is_partitioned"]

_LAZY = "only the columns that the model uses were collected. Fit to the LazyFrame's collect()."


# Making a Series for each column would take longer than the rest of a small design.
_column_at = getattr(pd.DataFrame, "_get_column_array", lambda frame, j: frame.iloc[:, j])


def _duplicated(name: str) -> DataError:
    return DataError(f"The data has more than one column named {name!r}. Rename or drop the rest.")


class _Pandas(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.size = len(frame.index)
        self._found: dict[str, int | None] = {}

    @cached_property
    def names(self) -> list[str]:
        return list(map(str, self.frame.columns))

    @property
    def labels(self) -> "pd.Index[Any]":
        return self.frame.index

    def has(self, name: str) -> bool:
        return self._found.get(name) is not None or self._position(name) is not None

    def _position(self, name: str) -> int | None:
        if name not in self._found:
            columns = self.frame.columns
            if isinstance(columns, pd.MultiIndex) and columns.nlevels > 1:
                raise DataError(
                    "The data's columns have several levels of names. Flatten them, as with "
                    "data.columns = ['_'.join(names) for names in data.columns]."
                )
            try:
                position = columns.get_loc(name)
            except KeyError:
                position = None
            if not isinstance(position, int):  # absent, repeated, or named by a number
                matches = [j for j, other in enumerate(self.names) if other == name]
                if len(matches) > 1:
                    raise _duplicated(name)
                position = matches[0] if matches else None
            self._found[name] = position
        return self._found[name]

    def held(self, name: str) -> Any:
        return _column_at(self.frame, self._position(name))

    def raw(self, name: str) -> Any:
        position = self._position(name)
        return super().raw(name) if position is None else _column_at(self.frame, position)

    def absent(self, name: str) -> GlmkitError:
        if name in self.frame.index.names:
            return FormulaError(f"{name!r} is in the data's index. Use data.reset_index().")
        return super().absent(name)

    def _copy(self) -> Table:
        return _Pandas(copied(self.frame))


class _Native(Table):
    """A polars table, or any other through narwhals."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.size = len(frame)
        self._names = dict.fromkeys(frame.columns)

    @property
    def names(self) -> list[str]:
        return list(self._names)

    def has(self, name: str) -> bool:
        return name in self._names

    def held(self, name: str) -> Any:
        column = self.frame.get_column(name)
        return column if library(column) == "polars" else column.to_native()


def is_partitioned(data: object) -> bool:
    """Tell whether the data is a Dask frame, or a fit's stream of one, without importing Dask."""
    return hasattr(type(data), "npartitions") and hasattr(type(data), "columns")


def as_table(data: object, needed: Iterable[str] = ".") -> Table:
    """Wrap a pandas, polars or Arrow table, a dict of sequences, or None for no data.

    A polars LazyFrame is collected: the columns `needed`, among which "." means all.
    """
    if isinstance(data, pd.DataFrame):
        return _Pandas(data)
    if isinstance(data, Table):
        return data
    if data is None or isinstance(data, Mapping):
        return DictTable(data or {})
    if isinstance(data, np.ndarray) and data.dtype.names:
        return DictTable({name: data[name] for name in data.dtype.names})
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return _Pandas(pd.DataFrame(data))
    if is_partitioned(data):
        raise DataError("This needs its data in memory, not in a Dask frame. Compute it first.")
    if library(data) == "polars" and hasattr(data, "collect"):
        return _collected(data, needed)
    if library(data) == "polars" and hasattr(data, "get_column"):
        return _Native(data)
    import narwhals as nw

    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError:
        names = list(getattr(data, "column_names", []))
        raise _duplicated(max(names, key=names.count, default="")) from None
    if isinstance(frame, nw.DataFrame):
        return _Native(frame)
    if isinstance(frame, nw.LazyFrame):
        fix = "It is lazy: collect or compute it first."
    elif isinstance(data, pd.Series):
        fix = "For one row write data.iloc[[i]], and for one column data[['x']]."
    elif isinstance(data, str) and "~" in data[1:]:
        fix = "If that is the formula, it comes before the data."
    else:
        fix = "To read a file, use pandas.read_csv."
    raise DataError(
        "The data must be a pandas, polars or Arrow table or a dict of columns, "
        f"not {type(data).__name__}. {fix}"
    )


def _collected(lazy: Any, needed: Iterable[str]) -> Table:
    """Run the query once: a second run need not give the rows in the same order."""
    names = lazy.collect_schema().names()
    keys = set(map(name_key, needed))
    chosen = [name for name in names if "." in keys or name_key(name) in keys] or names[:1]
    frame = lazy.drop([name for name in names if name not in chosen]).collect()
    return PartialTable(frame.to_dict(), frame.height, None, _LAZY, names)
