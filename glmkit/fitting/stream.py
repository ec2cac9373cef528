"""Reading a Dask frame's partitions, pass after pass, and making sure that they stay the same."""

import io
import pickle
import sys
import uuid
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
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
from glmkit.formula.values import Factor, Value, Vector

T = TypeVar("T")
Task = Any  # a Dask Delayed

_FAN_IN = 4


class Digest(NamedTuple):
    """What one partition held when it was read."""

    checksum: int  # of all its columns, in order
    totals: dict[str, int]  # for each column; these add up however the rows are partitioned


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
        checksum, totals = 0, {}
        for name in self.names:
            value = self.column(name)
            if isinstance(value, Factor):
                hashes = pd.util.hash_array(np.array([*value.levels, ""], object))
                hashes[-1] = 0
                checksum = zlib.crc32(
                    np.ascontiguousarray(value.codes).data, zlib.crc32(hashes.data, checksum)
                )
                totals[name] = int(hashes.take(value.codes).sum())
            else:
                assert isinstance(value, Vector)
                values = np.ascontiguousarray(value.values)
                if value.gaps is not None:
                    values = np.where(value.gaps, np.nan, values)
                checksum = zlib.crc32(values.data, checksum)
                totals[name] = int(values.astype(float, copy=False).view(np.uint64).sum())
        return Digest(checksum, totals)


class Stream:
    """A Dask frame, of which only the columns in use are read."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame.copy()  # assigning a column changes a Dask frame in place
        self.empty = Noting(self.frame._meta)
        self.checksums: dict[tuple[str, ...], list[int]] = {}
        self.totals: dict[str, int] = {}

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
        names, checksums = tuple(digests[0].totals), [digest.checksum for digest in digests]
        for name in names:
            total = sum(digest.totals[name] for digest in digests) % 2**64
            if self.totals.setdefault(name, total) != total:
                raise changed(f"The column {name!r}")
        if self.checksums.setdefault(names, checksums) != checksums:
            raise changed("The data")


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
