"""Checksums of partitions, which show whether the data has changed between two readings."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit.design import Table, as_table
from glmkit.errors import DataError
from glmkit.formula.values import Factor, Value, numbers

_CHUNK = 2**15  # rows
_ODD = np.uint64(0x9E3779B97F4A7C15)


# What some rows held: sums of their bits, for each column and for each leading run of columns.
# They add up over partitions, and ignore the order of the rows, which a shuffle does not keep.
Digest = dict[tuple[str, ...], int]


class Noting(Table):
    """A partition that converts each column once, and notes which ones were asked for."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.base = frame, as_table(frame)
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

    def digest(self, names: tuple[str, ...]) -> Digest:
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


def locator(digests: list[Digest], names: tuple[str, ...]) -> Callable[[Noting], range]:
    """Make the function that tells which run of the digested partitions some rows are.

    Dask may merge neighbouring partitions when it reads few of their columns.
    """
    keys = list(digests[0])
    sums = np.array([[0] * len(keys), *([d[k] for k in keys] for d in digests)], np.uint64)
    sums = sums.cumsum(axis=0)

    def locate(table: Noting) -> range:
        digest = table.digest(names)
        shared = sums[:, [key in digest for key in keys]]
        own = np.array([digest[key] for key in keys if key in digest], np.uint64)
        ends = {total.tobytes(): end for end, total in enumerate(shared)}
        for start, total in enumerate(shared + own):
            if (end := ends.get(total.tobytes())) is not None:
                return range(start, end)
        raise changed("The data")

    return locate


def changed(what: str) -> DataError:
    return DataError(
        f"{what} changed between two passes over the partitions, so the results would be a blend. "
        "Stop writing to its files, seed anything random in it, or persist() it; then fit again."
    )
