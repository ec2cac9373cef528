"""What formulas and rules ask of a table, and the tables that glmkit holds itself."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence, Sized
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Integers
from glmkit.data.copies import copied
from glmkit.data.dtypes import is_single, to_series, to_value
from glmkit.data.names import by_key, hint, name_key
from glmkit.errors import DataError, FormulaError, GlmkitError
from glmkit.formula.values import Value

_PICKLED = "a pickle holds only the columns that the model uses. Fit again, with update(data=...)."


class Table(ABC):
    """Named columns of one length."""

    size: int

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def has(self, name: str) -> bool:
        """Is there a column with exactly this name?"""

    @abstractmethod
    def held(self, name: str) -> Any:
        """The column with exactly this name, as its library holds it."""

    def find(self, name: str) -> str | None:
        """The column of that name, or the only one that has it apart from case and outer spaces."""
        if self.has(name):
            return name
        alike = self._by_key.get(name_key(name), ())
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        return by_key(self.names)

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def raw(self, name: str) -> Any:
        """The column that a name means, as its library holds it."""
        if (found := self.find(name)) is None:
            raise self.absent(name)
        return self.held(found)

    def snapshot(self, used: Collection[str]) -> "Table":
        """The same table, safe from the user's later edits. It pickles only the columns `used`."""
        return _Snapshot(self._copy(), used)

    def _copy(self) -> "Table":
        return DictTable({name: copied(self.held(name)) for name in self.names})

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
        return to_value(self.raw(name), name)

    def series(self, name: str, rows: Integers | None = None) -> "pd.Series[Any]":
        """One column as pandas holds it, at these positions, with its row labels."""
        series = to_series(self.raw(name), name).set_axis(self.index)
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
        return DictTable({name: values}) if self.blank else _Extended(self, {name: values})

    def absent(self, name: str) -> GlmkitError:
        """The error for a name that is not a column, with the likeliest cause."""
        if self.blank:
            return FormulaError(f"There is no variable {name!r}, and no data was given.")
        return FormulaError(f"The data has no column {name!r}. {hint(name, self.names)}")


@lru_cache(maxsize=16)
def _range_index(size: int) -> "pd.Index[Any]":
    return pd.RangeIndex(size)


class DictTable(Table):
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

    def has(self, name: str) -> bool:
        return name in self.columns

    def held(self, name: str) -> Any:
        values = self.columns[name]
        if is_single(values):
            return [values.item() if isinstance(values, np.ndarray) else values] * self.size
        if isinstance(values, Sized) and len(values) != self.size:
            raise DataError(
                f"Column {name!r} has {len(values):,} values, but another has {self.size:,}."
            )
        return self.aligned(values, name)

    def with_column(self, name: str, values: object) -> Table:
        return DictTable({**self.columns, name: values})

    def _copy(self) -> Table:
        return DictTable(copied(self.columns))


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

    def has(self, name: str) -> bool:
        return name in self.extra or self.base.has(name)

    def held(self, name: str) -> Any:
        return self.extra[name] if name in self.extra else self.base.held(name)

    def with_column(self, name: str, values: object) -> Table:
        return _Extended(self.base, {**self.extra, name: values})

    def absent(self, name: str) -> GlmkitError:
        return self.base.absent(name)

    def _copy(self) -> Table:
        return _Extended(self.base._copy(), copied(self.extra))


class _Snapshot(_Extended):
    """A fit's own data. The names that it used stay columns, whatever variables appear later."""

    def __init__(self, base: Table, used: Collection[str]) -> None:
        super().__init__(base, {})
        self._wanted = used

    @cached_property
    def used(self) -> dict[str, str]:
        """The column that each name meant."""
        return {name: found for name in self._wanted if (found := self.base.find(name)) is not None}

    def has(self, name: str) -> bool:
        return name in self.used or self.base.has(name)

    def held(self, name: str) -> Any:
        return self.base.held(self.used.get(name, name))

    def with_column(self, name: str, values: object) -> Table:
        return _Extended(self, {name: values})

    def _copy(self) -> Table:
        return self.base

    def __deepcopy__(self, memo: object) -> Table:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        columns = {found: self.base.held(found) for found in self.used.values()}
        columns = {name: columns[name] for name in self.names if name in columns}
        return _Snapshot, (
            PartialTable(columns, self.size, self.labels, _PICKLED),
            tuple(self.used),
        )


class PartialTable(DictTable):
    """Only some of the data's columns, and the reason why the others are absent."""

    def __init__(
        self,
        columns: dict[str, Any],
        size: int,
        labels: "pd.Index[Any] | None",
        reason: str,
        known: Sequence[str] | None = None,
    ) -> None:
        self.columns, self.size, self._labels = columns, size, labels
        self.reason, self.known = reason, known  # the names of all the columns, if they are kept

    @property
    def blank(self) -> bool:
        return False

    def with_column(self, name: str, values: object) -> Table:
        return _Extended(self, {name: values})

    def absent(self, name: str) -> GlmkitError:
        if self.known is not None and name_key(name) not in by_key(self.known):
            return FormulaError(f"The data has no column {name!r}. {hint(name, self.known)}")
        return FormulaError(f"The fit has no column {name!r}: {self.reason}")

    def _copy(self) -> Table:
        return PartialTable(copied(self.columns), self.size, self.labels, self.reason, self.known)
