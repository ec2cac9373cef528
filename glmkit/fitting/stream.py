"""Reading a Dask frame's partitions, pass after pass, and making sure that they stay the same."""

import io
import pickle
import sys
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, NamedTuple, TypeVar

import cloudpickle
import numpy as np
import pandas as pd
from dask.delayed import delayed

from glmkit.design import Table, as_table
from glmkit.design.table import is_partitioned
from glmkit.errors import DataError
from glmkit.fitting.progress import count_pass
from glmkit.fitting.threads import quietly
from glmkit.formula.values import Factor, Value, numbers

T = TypeVar("T")
Task = Any  # a Dask Delayed

_FAN_IN = 4
_PLACES = np.arange(2**16, dtype=np.uint64)


class Digest(NamedTuple):
    """What some rows held. Those of consecutive runs join into the same, however they were cut."""

    rows: int
    sums: dict[str, tuple[int, int]]  # for each column: of its bits, and of those times position

    def joined(self, later: "Digest") -> "Digest":
        sums = {
            name: ((plain + more) % 2**64, (placed + rest + self.rows * more) % 2**64)
            for name, (plain, placed) in self.sums.items()
            for more, rest in [later.sums[name]]
        }
        return Digest(self.rows + later.rows, sums)


@dataclass(frozen=True)
class Read(Generic[T]):
    """Something made from one partition."""

    value: T
    digest: Digest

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

    def __contains__(self, name: str) -> bool:
        return name in self.base

    def raw(self, name: str) -> Any:
        return self.base.raw(name)

    def snapshot(self, columns: Collection[str]) -> Table:
        return self

    def column(self, name: str) -> Value:
        if name not in self.values:
            self.values[name] = self.base.column(name)
        return self.values[name]

    def digest(self) -> Digest:
        return Digest(self.size, {name: _sums(self.column(name)) for name in self.names})


def _sums(value: Value) -> tuple[int, int]:
    if isinstance(value, Factor):
        hashes = np.append(pd.util.hash_array(np.array(value.levels, object)), np.uint64(1))
    else:
        values = numbers(value, "")
    plain = placed = 0
    for start in range(0, len(value), len(_PLACES)):
        rows = slice(start, start + len(_PLACES))
        if isinstance(value, Factor):
            bits = hashes.take(value.codes[rows])
        else:
            bits = values[rows].view(np.uint64) >> np.uint64(29)  # or signs would overflow in pairs
            bits ^= values[rows].view(np.uint64)
        total = int(bits.sum())
        plain, placed = (
            plain + total,
            placed + start * total + int(np.dot(bits, _PLACES[: len(bits)])),
        )
    return plain % 2**64, placed % 2**64


class Stream:
    """A Dask frame, of which only the columns in use are read."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame.copy()  # assigning a column changes a Dask frame in place
        self.empty = Noting(self.frame._meta)
        self.digests: dict[tuple[str, ...], list[Digest]] = {}  # of the partitions, by columns read
        self.seen: dict[str, object] = {}  # what each whole column held when it was first read

    def read(self, columns: Collection[str], make: Callable[[Table], Any]) -> list[Task]:
        """Give the tasks that read each partition and make something of it."""
        chosen = [label for label in self.frame.columns if str(label) in columns]
        shipped = ship(make)
        return [delayed(_read)(shipped, part) for part in self.frame[chosen].to_delayed()]

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        """Summarise the columns that the formula has asked for so far."""
        return self.gather(self.read(self.empty.values, summarise), _itself, merge)

    def gather(
        self, reads: list[Task], function: Callable[[Any], T], merge: Callable[[T, T], T]
    ) -> T:
        """Apply a function to each read, and merge the results in a fixed tree."""
        count_pass()
        shipped, merging = ship(function), ship(merge)
        level = [delayed(_apply)(shipped, read) for read in reads]
        while len(level) > 1:
            starts = range(0, len(level), _FAN_IN)
            level = [delayed(_merge)(merging, *level[i : i + _FAN_IN]) for i in starts]
        result: T
        result, digests = level[0].compute(optimize_graph=False)
        self._check(digests)
        return result

    def _check(self, digests: list[Digest]) -> None:
        whole = reduce(Digest.joined, digests)
        for name, sums in whole.sums.items():
            if self.seen.setdefault(name, (whole.rows, sums)) != (whole.rows, sums):
                raise changed(f"The column {name!r}")
        self.digests[tuple(whole.sums)] = digests


def changed(what: str) -> DataError:
    return DataError(
        f"{what} changed between two passes over the partitions, so the results would be a blend. "
        "Stop writing to its files, seed anything random in it, or persist() it; then fit again."
    )


def _itself(value: T) -> T:
    return value


def _read(make: Callable[[Table], T], frame: pd.DataFrame) -> Read[T]:
    table = Noting(frame)
    return Read(make(table), table.digest())


def _apply(function: Callable[[Any], T], read: Read[Any]) -> tuple[T, list[Digest]]:
    return function(read.value), [read.digest]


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
        if isinstance(value, Stream) or (not isinstance(value, type) and is_partitioned(value)):
            return type(None), ()
        return super().reducer_override(value)
