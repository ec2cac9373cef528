"""One view of pandas frames, dicts, and polars and Arrow tables. Only used columns are touched."""

import copy
import difflib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence, Sized
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Integers
from glmkit.data.dtypes import from_narwhals, is_single, to_value
from glmkit.errors import DataError, FormulaError, GlmkitError
from glmkit.formula.labels import collation_key, folded, listing
from glmkit.formula.nodes import quote_name
from glmkit.formula.values import Factor, Matrix, Value

_PANDAS_3 = int(pd.__version__.partition(".")[0]) >= 3


class Table(ABC):
    """Named columns of one length."""

    size: int

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def __contains__(self, name: str) -> bool: ...

    @abstractmethod
    def raw(self, name: str) -> Any:
        """A column that is present, as its library holds it."""

    @abstractmethod
    def snapshot(self, columns: Collection[str]) -> "Table":
        """The same table, in which these columns are safe from later edits by the user."""

    @property
    def labels(self) -> "pd.Index[Any] | None":
        """The pandas index, if the data has one."""
        return None

    @property
    def index(self) -> "pd.Index[Any]":
        labels = self.labels
        return _range_index(self.size).view() if labels is None else labels

    @property
    def blank(self) -> bool:
        """Is there no data at all, so that the caller's variables decide the number of rows?"""
        return False

    def column(self, name: str) -> Value:
        if name not in self:
            raise self.absent(name)
        return to_value(self.raw(name), name)

    def series(self, name: str, rows: Integers | None = None) -> "pd.Series[Any]":
        """One column as the user gave it, at these positions, with its row labels."""
        if name not in self:
            raise self.absent(name)
        series = _as_series(self.raw(name), name).set_axis(self.index)
        return series if rows is None else series.iloc[rows]

    def aligned(self, values: object, name: str) -> object:
        """A Series matched to the rows by its labels. Anything else is taken in order."""
        labels = self.labels
        if labels is None or not isinstance(values, pd.Series | pd.DataFrame):
            return values
        if values.index.equals(labels):
            return values
        comparable = values.index.nlevels == labels.nlevels
        if comparable and values.index.is_unique and labels.is_unique:
            positions = values.index.get_indexer(labels)
            if (positions >= 0).all():
                return values.iloc[positions]
        raise DataError(
            f"The index of {name} does not match the data's, so its rows cannot be paired with "
            "them. Make it a column of the data, or pass .to_numpy() to pair them in order."
        )

    def with_column(self, name: str, values: object) -> "Table":
        return _Dict({name: values}) if self.blank else _Extended(self, {name: values})

    def absent(self, name: str) -> GlmkitError:
        """The error for a name that is not a column, with the likeliest cause."""
        names = self.names
        if self.blank:
            return FormulaError(f"There is no variable {name!r}, and no data was given.")
        return FormulaError(f"The data has no column {name!r}. {_hint(name, names)}")


def _hint(name: str, names: Sequence[str]) -> str:
    def bare(text: str) -> str:
        return re.sub(r"[\W_]", "", folded(text.removeprefix("ï»¿")))

    for other in names:
        if folded(other.removeprefix("ï»¿")) == folded(name):
            if other.startswith(("\ufeff", "ï»¿")):
                return f"{other!r} starts with a byte-order mark: read with encoding='utf-8-sig'."
            return (
                f"{other!r} differs only by case or spaces: write {quote_name(other)}, "
                "or rename the column."
            )
    for other in names:
        for separator in (";", "\t", ",", "|", " "):
            fields = [bare(field) for field in other.split(separator)]
            telling = len(names) == 1 or (len(fields) > 2 and separator != " ")
            if telling and len(fields) > 1 and bare(name) in fields:
                pattern = r"\s+" if separator == " " else separator
                return (
                    f"Its column {other[:60]!r} is a whole header line, so the file was not "
                    f"split into columns. Read it with sep={pattern!r}."
                )
    by_letters = {bare(other): other for other in names[:5000]}
    if near := difflib.get_close_matches(bare(name)[:100], by_letters, n=1):
        return f"Did you mean {quote_name(by_letters[near[0]])}?"
    found = f"Its columns are {listing(names, 12)}." if names else "It has no columns."
    unnamed = sum(other.startswith("Unnamed: ") or other.isdigit() for other in names)
    if len(names) == 1 or 2 * unnamed >= len(names) > 0:
        found += " If it came from a file, is the header on the first line? See skiprows=."
    return found


@lru_cache(maxsize=16)
def _range_index(size: int) -> "pd.Index[Any]":
    return pd.RangeIndex(size)


def _as_series(raw: Any, name: str) -> "pd.Series[Any]":
    if isinstance(raw, pd.Series):
        return raw.rename(name)
    if isinstance(raw, pd.api.extensions.ExtensionArray):
        return pd.Series(raw, name=name)
    value = to_value(raw, name)
    if isinstance(value, Matrix):
        raise DataError(f"{name} is a matrix, not a single column.")
    if isinstance(value, Factor):
        categories = pd.Categorical.from_codes(value.codes, pd.Index(value.levels), value.ordered)
        if value.sorting == "text":
            categories = categories.reorder_categories(sorted(value.levels, key=collation_key))
        return pd.Series(categories if value.column is None else np.asarray(categories), name=name)
    if value.dates:
        return pd.Series(pd.to_datetime(value.values * 86_400, unit="s"), name=name)
    series: pd.Series[Any] = pd.Series(value.values, name=name)
    return series if value.gaps is None else series.convert_dtypes().mask(value.gaps)


def _duplicated(name: str) -> DataError:
    return DataError(f"The data has more than one column named {name!r}. Rename or drop the rest.")


def copied(values: Any) -> Any:
    """A copy that later edits of `values` cannot reach."""
    if isinstance(values, np.ndarray | pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
        return values.copy()
    if isinstance(values, Mapping):
        return {key: copied(column) for key, column in values.items()}
    return copy.copy(values)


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

    def __contains__(self, name: str) -> bool:
        return self._position(name) is not None

    def _position(self, name: str) -> int | None:
        if name not in self._found:
            columns = self.frame.columns
            if columns.nlevels > 1:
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

    def raw(self, name: str) -> Any:
        # Making a Series for each column would take longer than the rest of a small design.
        direct = getattr(pd.DataFrame, "_get_column_array", None)
        position = self._position(name) or 0
        return direct(self.frame, position) if direct else self.frame.iloc[:, position]

    def absent(self, name: str) -> GlmkitError:
        if name in self.frame.index.names:
            return FormulaError(f"{name!r} is in the data's index. Use data.reset_index().")
        return super().absent(name)

    def snapshot(self, columns: Collection[str]) -> Table:
        shallow = _Pandas(self.frame.copy(deep=False))
        if _PANDAS_3 or pd.get_option("mode.copy_on_write") is True:
            return shallow
        return _Extended(shallow, {name: self.raw(name).copy() for name in columns if name in self})


class _Dict(Table):
    """Sequences by name. A single value stands for a column that repeats it."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self.columns = {str(name): values for name, values in columns.items()}
        sequences = [v for v in columns.values() if isinstance(v, Sized) and not is_single(v)]
        self.size = max(map(len, sequences), default=1 if columns else 0)
        indexed = [v for v in sequences if isinstance(v, pd.Series) and len(v) == self.size]
        self._labels = indexed[0].index if indexed else None

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def labels(self) -> "pd.Index[Any] | None":
        return self._labels

    @property
    def blank(self) -> bool:
        return not self.columns

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def raw(self, name: str) -> Any:
        values = self.columns[name]
        if is_single(values):
            return [values.item() if isinstance(values, np.ndarray) else values] * self.size
        if isinstance(values, Sized) and len(values) != self.size:
            raise DataError(
                f"Column {name!r} has {len(values):,} values, but another has {self.size:,}."
            )
        return self.aligned(values, name)

    def with_column(self, name: str, values: object) -> Table:
        return _Dict({**self.columns, name: values})

    def snapshot(self, columns: Collection[str]) -> Table:
        return _Dict({k: copied(v) if k in columns else v for k, v in self.columns.items()})


class _Native(Table):
    """A polars or Arrow table, through narwhals."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.size = len(frame)
        self._names = dict.fromkeys(frame.columns)

    @property
    def names(self) -> list[str]:
        return list(self._names)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def raw(self, name: str) -> Any:
        return self.frame.get_column(name).to_native()

    def column(self, name: str) -> Value:
        if name not in self:
            raise self.absent(name)
        return from_narwhals(self.frame.get_column(name), name)

    def snapshot(self, columns: Collection[str]) -> Table:
        return _Native(self.frame.clone())

    def __reduce__(self) -> tuple[Any, ...]:
        return as_table, (self.frame.to_native(),)


class _Extended(Table):
    """A table with further columns beside its own, or in place of them."""

    def __init__(self, base: Table, extra: dict[str, Any]) -> None:
        self.base, self.extra, self.size = base, extra, base.size

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.base.names, *self.extra]))

    @property
    def labels(self) -> "pd.Index[Any] | None":
        return self.base.labels

    def __contains__(self, name: str) -> bool:
        return name in self.extra or name in self.base

    def raw(self, name: str) -> Any:
        return self.extra[name] if name in self.extra else self.base.raw(name)

    def with_column(self, name: str, values: object) -> Table:
        return _Extended(self.base, {**self.extra, name: values})

    def snapshot(self, columns: Collection[str]) -> Table:
        own = [name for name in columns if name not in self.extra]
        return _Extended(self.base.snapshot(own), copied(self.extra))


def is_partitioned(data: object) -> bool:
    """Tell whether the data is a Dask frame, or a fit's stream of one, without importing Dask."""
    return hasattr(type(data), "npartitions") and hasattr(type(data), "columns")


def as_table(data: object) -> Table:
    """Wrap a pandas, polars or Arrow table, a dict of sequences, or None for no data."""
    if isinstance(data, pd.DataFrame):
        return _Pandas(data)
    if isinstance(data, Table):
        return data
    if data is None or isinstance(data, Mapping):
        return _Dict(data or {})
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _Dict({name: data[name] for name in data.dtype.names})
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return _Pandas(pd.DataFrame(data))
    if is_partitioned(data):
        raise DataError("This needs its data in memory, not in a Dask frame. Compute it first.")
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
    else:
        fix = "To read a file, use pandas.read_csv."
    raise DataError(
        "The data must be a pandas, polars or Arrow table or a dict of columns, "
        f"not {type(data).__name__}. {fix}"
    )
