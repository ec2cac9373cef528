"""A Dask frame as a source of blocks. Each partition is a source in memory, on some worker."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from dask.delayed import delayed

from glmkit.arrays import Floats
from glmkit.design import Design, Table, as_table
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import DataError
from glmkit.formula.sample import Part, Sample
from glmkit.formula.values import Vector
from glmkit.sources.checksums import Noting, locator
from glmkit.sources.keeping import Delayed, Kept
from glmkit.sources.plans import has_fixed_partitions
from glmkit.sources.sampling import sampled_rows
from glmkit.sources.shipping import Shipped, ship
from glmkit.sources.source import (
    Change,
    MemorySource,
    SharingSource,
    Source,
    Waiting,
    add,
)
from glmkit.sources.stream import Read, Stream, tidied, unknown_categories
from glmkit.sources.totals import SAMPLE_SIZE

T = TypeVar("T")

__all__ = ["DaskSource", "Stream", "map_rows"]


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


class Held:
    """A stream's partitions as blocks, which are kept between passes."""

    def __init__(
        self,
        stream: Stream,
        encoder: _Encoder,
        rows: int,
        make: Callable[[], list[Delayed]] | None = None,
    ) -> None:
        """`make` gives the partitions' blocks, if they are not just the stream's rows encoded."""
        self.stream, self.encoder, self.rows = stream, encoder, rows
        self.is_whole = make is None
        encode = partial(stream.read, encoder.design.columns, encoder.blocks, last_use=True)
        self.kept = Kept(make or encode)

    def tasks(self) -> list[Delayed]:
        """Give the task for each partition's blocks."""
        return self.kept.tasks()


@dataclass(frozen=True, eq=False)
class DaskSource(SharingSource):
    """Only sums come back from the partitions. Values for each row stay lazy."""

    layout: Layout
    held: Held
    changes: tuple[Change, ...] = ()
    waiting: list[Waiting] = field(default_factory=list, init=False)

    @classmethod
    def of(
        cls, design: Design, stream: Stream, rows: int, layout: Layout, finish: Change
    ) -> "DaskSource":
        source = cls(layout, Held(stream, _Encoder(design, layout, finish), rows))
        source.expect([SAMPLE_SIZE])
        return source

    @property
    def is_small(self) -> bool:
        return self.layout.is_small(self.held.rows)

    @property
    def size(self) -> int:
        return self.held.rows

    @property
    def is_in_memory(self) -> bool:
        return False

    @property
    def has_fixed_order(self) -> bool:
        return self.held.stream.has_fixed_order

    def has_column(self, name: str) -> bool:
        return name in self.held.stream.empty

    def sample(self, every: int) -> Source:
        held = self.held
        stream, encoder = held.stream, held.encoder

        def from_columns(table: Noting) -> MemorySource:
            rows = table.frame.iloc[sampled_rows(table.size, every)]
            return encoder.blocks(Noting(rows))

        def from_blocks(read: Read[MemorySource]) -> Read[Source]:
            return Read(self._local(read.value).sample(every), read.digest, read.place)

        def make() -> list[Delayed]:
            if held.is_whole and not self.changes and stream.holds(encoder.design.columns):
                return stream.read(encoder.design.columns, from_columns)  # which spares a pass
            return list(map(ship(from_blocks), held.tasks()))

        return DaskSource(self.layout, Held(stream, encoder, held.rows // every, make))

    def _local(self, rows: MemorySource) -> MemorySource:
        return replace(rows, layout=self.layout, changes=(*rows.changes, *self.changes))

    def sum(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = add) -> T:
        if self.waiting:
            return self._with_waiting(function, merge)

        def partition_sum(rows: MemorySource) -> list[T]:
            return [self._local(rows).sum(function, merge)] if len(rows.blocks[0]) else []

        total: T = self.held.stream.gather(
            self.held.tasks(), partition_sum, _skipping_empty(merge), lambda found: found[0]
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

        def partition_value(rows: MemorySource) -> list[T]:
            return [function(self._local(rows))] if len(rows.blocks[0]) else []

        reads = stream.read([*encoder.design.columns, *columns], encoder.with_table)
        return stream.gather(
            reads, partition_value, _skipping_empty(merge), lambda found: finish(found[0])
        )

    def map(self, change: Change, layout: Layout | None = None, keep: bool = False) -> Source:
        return replace(self, layout=layout or self.layout, changes=(*self.changes, change))

    def series(self, function: Callable[[Block], Floats], name: str | None = None) -> Any:
        return self._lazily(lambda rows, _: rows.series(function, name))

    def frame(self, function: Callable[[Block], Mapping[str, Floats]]) -> Any:
        return self._lazily(lambda rows, _: rows.frame(function))

    def aligned(self, frames: list[Delayed], empty: pd.DataFrame) -> Any:
        """Join a frame for each partition into one that Dask pairs with the user's partitions."""
        if not has_fixed_partitions(self.held.stream.frame):
            raise DataError(
                "These values cannot be matched with the rows of a frame that is shuffled, joined "
                "or repartitioned on each run. Fit the model to frame.persist(), or to its files."
            )

        def own(rows: MemorySource, place: range, every: Sequence[pd.DataFrame] = ()) -> Any:
            return pd.concat([empty, *(every[i] for i in place)]).set_axis(rows.index)

        return self._lazily(own, delayed(list)(frames))

    def _lazily(self, function: Callable[..., Any], *more: Delayed) -> Any:
        """Work from the user's own partitions, so that Dask pairs the result with them.

        The function gets the rows, the partitions of the fit that they make up, and `more`.
        """
        stream, encoder = self.held.stream, self.held.encoder
        names = stream.found(encoder.design.columns)
        chosen = stream.selected(names)
        unknown = unknown_categories(chosen)
        locate = locator(stream.digests, names) if has_fixed_partitions(chosen) else None

        def row_values(frame: pd.DataFrame, *more: Any) -> Any:
            table = Noting(tidied(frame, unknown))
            place = locate(table) if locate and table.size else range(0)
            rows = self._local(encoder.with_table(table))
            result = function(rows, place, *more)
            if rows.rows is None or frame.index.is_unique:
                return result
            # Repeated labels cannot show which rows were left out, so those stay, as NaN.
            return result.set_axis(rows.rows).reindex(range(len(frame))).set_axis(frame.index)

        meta = function(self._local(encoder.blocks(stream.empty.base)), range(0))
        return chosen.map_partitions(Shipped(row_values), *more, meta=meta, enforce_metadata=False)

    def quantiles(self, function: Callable[[Block], Floats], shares: Floats) -> Floats:
        def reduce(summarise: Callable[[Part], T], merge: Callable[[T, T], T]) -> T:
            return self.sum(lambda b: summarise(Part("", Vector(function(b)), b.frequency)), merge)

        return np.array(Sample("", reduce).quantiles(shares))


def _skipping_empty(merge: Callable[[T, T], T]) -> Callable[[list[T], list[T]], list[T]]:
    return lambda a, b: [merge(a[0], b[0])] if a and b else a or b


def map_rows(frame: Any, columns: Collection[str], function: Callable[[pd.DataFrame], Any]) -> Any:
    """Apply a function that gives one row for each row, lazily, reading only some columns."""
    meta = function(frame._meta)
    found = set(map(as_table(frame._meta).find, columns))
    chosen = frame[[label for label in frame.columns if str(label) in found]]
    return chosen.map_partitions(function, meta=meta)
