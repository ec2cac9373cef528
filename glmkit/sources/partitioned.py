"""A Dask frame as a source of blocks. Each partition is a source in memory, on some worker."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import persist
from dask.delayed import delayed

from glmkit.arrays import Floats
from glmkit.design import Design, Table, as_table
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.formula.sample import Part, Sample
from glmkit.formula.values import Vector
from glmkit.sources.source import Change, MemorySource, Source, add
from glmkit.sources.stream import Digest, Read, Stream, Task, changed, ship

T = TypeVar("T")

__all__ = ["DaskSource", "Stream", "map_rows"]

HELD_BYTES = 2**29  # without a cluster, blocks up to this size are kept between passes


@dataclass(frozen=True, eq=False)
class _Encoder:
    design: Design
    layout: Layout
    finish: Change

    def with_table(self, table: Table) -> MemorySource:
        frame = self.design.encode(table, response=True)
        return MemorySource.of(self.design, frame, 1, self.layout, finish=self.finish)

    def blocks(self, table: Table) -> MemorySource:
        """Keep only the blocks and the row labels, so that the partition itself can be freed."""
        return replace(self.with_table(table), table=as_table(pd.DataFrame(index=table.index)))


class _Held:
    """The encoded partitions: kept where there is room for them, and otherwise read again."""

    def __init__(self, stream: Stream, encoder: _Encoder, rows: int) -> None:
        self.stream, self.encoder, self.rows = stream, encoder, rows
        self._tasks: tuple[object, list[Task]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tasks": None}

    def tasks(self) -> list[Task]:
        client = _client()
        if self._tasks is None or self._tasks[0] is not client:
            tasks = self.stream.read(self.encoder.design.columns, self.encoder.blocks)
            layout = self.encoder.layout
            if (
                client is not None
                or 8 * self.rows * (layout.stored_height + len(layout.groups) + 2) < HELD_BYTES
            ):
                tasks = list(persist(*tasks, optimize_graph=False))
            self._tasks = client, tasks
        return self._tasks[1]


def _client() -> object:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


@dataclass(frozen=True, eq=False)
class DaskSource(Source):
    """Only sums come back from the partitions. Values for each row stay lazy."""

    layout: Layout
    held: _Held
    changes: tuple[Change, ...] = ()

    @classmethod
    def of(
        cls, design: Design, stream: Stream, rows: int, layout: Layout, finish: Change
    ) -> "DaskSource":
        return cls(layout, _Held(stream, _Encoder(design, layout, finish), rows))

    @property
    def is_small(self) -> bool:
        return self.layout.is_small(self.held.rows)

    def _local(self, rows: MemorySource) -> MemorySource:
        return replace(rows, layout=self.layout, changes=(*rows.changes, *self.changes))

    def sum(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = add) -> T:
        def of(rows: MemorySource) -> list[T]:
            return [self._local(rows).sum(function, merge)] if len(rows.blocks[0]) else []

        total: T = self.held.stream.gather(
            self.held.tasks(), of, _skipping_empty(merge), lambda found: found[0]
        )
        return total

    def portions(
        self,
        function: Callable[[MemorySource], T],
        merge: Callable[[T, T], T] = add,
        columns: Collection[str] = (),
        finish: Callable[[T], Any] = lambda merged: merged,
    ) -> Any:
        stream, encoder = self.held.stream, self.held.encoder
        for name in columns:
            if name not in stream.empty:
                raise stream.empty.base.absent(name)

        def of(rows: MemorySource) -> list[T]:
            return [function(self._local(rows))] if len(rows.blocks[0]) else []

        reads = stream.read([*encoder.design.columns, *columns], encoder.with_table)
        return stream.gather(reads, of, _skipping_empty(merge), lambda found: finish(found[0]))

    def map(self, change: Change, layout: Layout | None = None, keep: bool = False) -> Source:
        return replace(self, layout=layout or self.layout, changes=(*self.changes, change))

    def series(self, function: Callable[[Block], Floats], name: str | None = None) -> Any:
        return self._lazily(lambda rows: rows.series(function, name))

    def frame(self, function: Callable[[Block], Mapping[str, Floats]]) -> Any:
        return self._lazily(lambda rows: rows.frame(function))

    def _lazily(self, function: Callable[[MemorySource], Any]) -> Any:
        stream, encoder = self.held.stream, self.held.encoder
        names = stream.found(encoder.design.columns)

        def of(read: Read[MemorySource], digest: Digest) -> Any:
            if read.digest != digest:
                raise changed("The data")
            return function(self._local(read.value))

        shipped = ship(of)
        pairs = zip(self.held.tasks(), stream.digests[names], strict=True)
        meta = function(self._local(encoder.blocks(stream.empty.base)))
        tasks = [delayed(_call)(shipped, task, digest) for task, digest in pairs]
        chosen = stream.selected(names).optimize()
        known = chosen.known_divisions and chosen.npartitions == len(tasks)
        return dd.from_delayed(tasks, meta, chosen.divisions if known else None, verify_meta=False)

    def quantiles(self, function: Callable[[Block], Floats], shares: Floats) -> Floats:
        def reduce(summarise: Callable[[Part], T], merge: Callable[[T, T], T]) -> T:
            return self.sum(lambda b: summarise(Part("", Vector(function(b)), b.frequency)), merge)

        return np.array(Sample("", reduce).quantiles(shares))


def _skipping_empty(merge: Callable[[T, T], T]) -> Callable[[list[T], list[T]], list[T]]:
    return lambda a, b: [merge(a[0], b[0])] if a and b else a or b


def _call(function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


def map_rows(frame: Any, columns: Collection[str], function: Callable[[pd.DataFrame], Any]) -> Any:
    """Apply a function that gives one row for each row, lazily, reading only some columns."""
    meta = function(frame._meta)
    found = set(map(as_table(frame._meta).find, columns))
    chosen = frame[[label for label in frame.columns if str(label) in found]]
    return chosen.map_partitions(function, meta=meta)
