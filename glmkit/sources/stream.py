"""Reading a Dask frame's partitions, pass after pass, and making sure that they stay the same."""

import io
import pickle
import sys
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np
import pandas as pd
from dask.dataframe.utils import has_known_categories
from dask.delayed import delayed
from numpy.typing import NDArray

from glmkit.data.table import is_partitioned
from glmkit.design import Table, as_table
from glmkit.errors import DataError
from glmkit.formula.values import Factor, Value, numbers
from glmkit.sources.progress import count_pass
from glmkit.sources.threads import quietly

T = TypeVar("T")
Task = Any  # a Dask Delayed

_FAN_IN = 4
_CHUNK = 2**15  # rows
_ODD = np.uint64(0x9E3779B97F4A7C15)


# What some rows held: sums of their bits, for each column and for each leading run of columns.
# They add up over partitions, and ignore the order of the rows, which a shuffle does not keep.
Digest = dict[tuple[str, ...], int]


@dataclass(frozen=True)
class Read(Generic[T]):
    """Something made from one partition."""

    value: T
    digest: Digest
    place: str  # which partition it is, for messages

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.value)  # Dask decides by this when to spill to disk


class Noting(Table):
    """A partition that converts each column once, and notes which ones were asked for."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.base = as_table(frame)
        self.size, self.values = self.base.size, dict[str, Value]()

    @property
    def names(self) -> Sequence[str]:
        return self.base.names

    @property
    def labels(self) -> "pd.Index[Any] | None":
        return self.base.labels

    def has(self, name: str) -> bool:
        return self.base.has(name)

    def held(self, name: str) -> Any:
        return self.base.held(name)

    def snapshot(self, used: Collection[str]) -> Table:
        return self

    def column(self, name: str) -> Value:
        if name not in self.values:
            self.values[name] = self.base.column(name)
        return self.values[name]

    def digest(self) -> Digest:
        names = tuple(self.names)
        columns = [_bits(self.column(name)) for name in names]
        sums = dict[tuple[str, ...], int]()
        for start in range(0, max(self.size, 1), _CHUNK):
            row = np.ones(min(_CHUNK, self.size - start), np.uint64)
            for count, column in enumerate(columns, 1):
                bits = column(slice(start, start + _CHUNK))
                row += bits
                row ^= row >> np.uint64(31)
                row *= _ODD
                for key, values in ((names[count - 1 : count], bits), (("", *names[:count]), row)):
                    sums[key] = (sums.get(key, 0) + int(values.sum())) % 2**64
        return sums


def _bits(value: Value) -> Callable[[slice], NDArray[np.uint64]]:
    if isinstance(value, Factor):
        hashes = np.append(pd.util.hash_array(np.array(value.levels, object)), np.uint64(1))
        return lambda rows: hashes.take(value.codes[rows])
    bits = numbers(value, "").view(np.uint64)
    return lambda rows: bits[rows]


class Stream:
    """A Dask frame, of which only the columns in use are read."""

    def __init__(self, data: Any) -> None:
        """Take a frame, or an earlier fit's stream, whose columns must then be as they were."""
        earlier = data if isinstance(data, Stream) else None
        # Assigning a column changes a Dask frame in place.
        self.frame: Any = earlier.frame if earlier else data.copy()
        self.seen: Digest = earlier.seen if earlier else {}
        self.digests: dict[tuple[str, ...], list[Digest]] = {}  # of the partitions, by columns read
        self.empty = Noting(self.frame._meta)

    @property
    def npartitions(self) -> int:
        return int(self.frame.npartitions)

    @property
    def columns(self) -> Any:
        return self.frame.columns

    def selected(self, columns: Collection[str]) -> Any:
        """Give the frame of some columns, in that order."""
        labels = {str(label): label for label in self.frame.columns}
        return self.frame[[labels[name] for name in self.found(columns)]]

    def found(self, names: Collection[str]) -> tuple[str, ...]:
        """The columns that a formula's names mean."""
        return tuple(dict.fromkeys(self.empty.find(name) or name for name in names))

    def read(self, columns: Collection[str], make: Callable[[Table], Any]) -> list[Task]:
        """Give the tasks that read each partition and make something of it."""
        chosen = self.selected(columns)
        unknown = [
            label
            for label, column in chosen._meta.items()
            if column.dtype == "category" and not has_known_categories(column)
        ]
        shipped, parts = ship(partial(_tidied, make, unknown)), chosen.to_delayed()
        return [
            delayed(_read)(shipped, part, f"{i + 1} of {len(parts)}")
            for i, part in enumerate(parts)
        ]

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        """Summarise the columns that the formula has asked for so far."""
        result: T = self.gather(self.read(self.empty.values, summarise), _itself, merge, _itself)
        return result

    def gather(
        self,
        reads: list[Task],
        function: Callable[[Any], T],
        merge: Callable[[T, T], T],
        finish: Callable[[T], Any],
    ) -> Any:
        """Apply a function to each read, merge the results in a fixed tree, and finish there."""
        count_pass()
        shipped, merging = ship(function), ship(merge)
        level = [delayed(_apply)(shipped, read) for read in reads]
        while len(level) > 1:
            starts = range(0, len(level), _FAN_IN)
            level = [delayed(_merge)(merging, *level[i : i + _FAN_IN]) for i in starts]
        result, digests = delayed(_finish)(ship(finish), level[0]).compute(optimize_graph=False)
        for key in digests[0]:
            total = sum(digest[key] for digest in digests) % 2**64
            if self.seen.setdefault(key, total) != total:
                raise changed(f"The column {key[-1]!r}")
        self.digests[max(digests[0], key=len, default=())[1:]] = digests
        return result


def changed(what: str) -> DataError:
    return DataError(
        f"{what} changed between two passes over the partitions, so the results would be a blend. "
        "Stop writing to its files, seed anything random in it, or persist() it; then fit again."
    )


def _itself(value: T) -> T:
    return value


def _tidied(
    make: Callable[[Table], T], unknown: list[Any], frame: pd.DataFrame
) -> tuple[T, Digest]:
    for label in unknown:
        # Parquet keeps the order of text categories, but numbers come in the order they are met.
        if (categories := frame[label].cat.categories).dtype.kind in "iuf":
            frame = frame.copy(deep=False)
            frame[label] = frame[label].cat.reorder_categories(categories.sort_values())
    table = Noting(frame)
    return make(table), table.digest()


@contextmanager
def _placed(place: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(
            f"{error} (This is in partition {place}, and counts only its rows.)"
        ) from None


def _read(
    make: Callable[[pd.DataFrame], tuple[T, Digest]], frame: pd.DataFrame, place: str
) -> Read[T]:
    with _placed(place):
        return Read(*make(frame), place)


def _apply(function: Callable[[Any], T], read: Read[Any]) -> tuple[T, list[Digest]]:
    with _placed(read.place):
        return function(read.value), [read.digest]


def _finish(finish: Callable[[T], Any], merged: tuple[T, list[Digest]]) -> tuple[Any, list[Digest]]:
    return quietly(finish, merged[0]), merged[1]


def _merge(merge: Callable[..., T], *parts: tuple[T, list[Digest]]) -> tuple[T, list[Digest]]:
    total = parts[0][0]
    for value, _ in parts[1:]:
        total = quietly(partial(merge, total), value)
    return total, [digest for _, digests in parts for digest in digests]


def ship(function: Callable[..., Any]) -> Task:
    """Put a function in the graph once, for all the tasks that call it."""
    return delayed(_Shipped(function), name=f"glmkit-{uuid.uuid4().hex}", traverse=False)


class _Shipped:
    """A function that travels without any data that its closure happens to reach."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        _WithoutData(buffer).dump(self.function)
        return _arrived, (buffer.getvalue(),)


def _arrived(pickled: bytes) -> _Shipped:
    return _Shipped(pickle.loads(pickled))


class _WithoutData(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, type) and is_partitioned(value):
            return type(None), ()
        return super().reducer_override(value)
