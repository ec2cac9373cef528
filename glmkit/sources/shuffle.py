"""Whole groups on Dask: a shuffle of the encoded partitions, and the way back for rows' values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import persist

from glmkit.arrays import Floats, Integers
from glmkit.design.block import Block
from glmkit.sources.grouped import (
    GroupedBlock,
    GroupedSource,
    Key,
    Regrouping,
    Shard,
    in_users_order,
    shard,
)
from glmkit.sources.partitioned import DaskSource, _Held
from glmkit.sources.source import MemorySource, Source
from glmkit.sources.stream import Read, Task, ship

Values = tuple[Integers, Mapping[str, Floats]]  # some rows' positions, and their values

_PARTITION = 2**40  # a row's origin is its partition times this, plus its position there


class _Shuffled(_Held):
    """The partitions after the shuffle. They are held, or each pass would shuffle them again."""

    def __init__(self, source: DaskSource, plan: Regrouping) -> None:
        super().__init__(source.held.stream, source.held.encoder, source.held.rows)
        self.source, self.plan = source, plan
        self.before: list[Task] | None = None
        self.after: list[Task] = []

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"before": None, "after": []}

    def tasks(self) -> list[Task]:
        reads = self.source.held.tasks()
        if reads is not self.before:
            self.before, self.after = reads, list(persist(*self._shuffle(reads)))
        return self.after

    def _shuffle(self, reads: list[Task]) -> list[Task]:
        plan, source = self.plan, self.source

        def split(read: Read[MemorySource], number: int) -> list[list[Shard]]:
            def shards(block: Block) -> list[Shard]:
                return [
                    shard(block, rows, number * _PARTITION) for rows in plan.destinations(block)
                ]

            return [list(own) for own in zip(*source._local(read.value).each(shards), strict=True)]

        def join(read: Read[MemorySource], *received: list[Shard]) -> Read[MemorySource]:
            tiles = plan.tiles([each for shards in received for each in shards])
            return replace(read, value=replace(read.value, blocks=tuple(tiles), changes=()))

        splitting, joining = ship(split), ship(join)
        sent = [splitting(read, number) for number, read in enumerate(reads)]
        return [joining(read, *(each[j] for each in sent)) for j, read in enumerate(reads)]


@dataclass(frozen=True, eq=False)
class _ShuffledSource(GroupedSource):
    original: DaskSource
    tiles: DaskSource

    def frame(self, function: Callable[[GroupedBlock], Mapping[str, Floats]]) -> Any:
        tiles, reads = self.tiles, self.original.held.tasks()
        count = len(reads)

        def send_back(read: Read[MemorySource]) -> list[list[Values]]:
            if not len(read.value.blocks[0]):
                return [[] for _ in range(count)]
            sent = tiles._local(read.value).each(by_partition)  # type: ignore[arg-type]
            return [list(own) for own in zip(*sent, strict=True)]

        def by_partition(block: GroupedBlock) -> list[Values]:
            values, order = function(block), np.argsort(block.origin)
            cuts = np.searchsorted(block.origin[order], _PARTITION * np.arange(1, count))
            return [
                (block.origin[rows] % _PARTITION, {name: values[name][rows] for name in values})
                for rows in np.split(order, cuts)
            ]

        def names(block: GroupedBlock) -> dict[str, Floats]:
            return {name: values[:0] for name, values in function(block).items()}

        empty = self.sum(names, lambda first, _: first)

        def receive(read: Read[MemorySource], *received: Sequence[Values]) -> pd.DataFrame:
            parts = [(np.zeros(0, np.intp), empty), *(part for own in received for part in own)]
            return in_users_order(parts, read.value.index)

        sending, receiving = ship(send_back), ship(receive)
        sent = [sending(task) for task in tiles.held.tasks()]
        frames = [receiving(read, *(each[i] for each in sent)) for i, read in enumerate(reads)]
        like = replace(self.original, changes=()).frame(
            lambda block: dict.fromkeys(empty, np.zeros(len(block)))
        )
        meta = like._meta.astype({name: values.dtype for name, values in empty.items()})
        divisions = like.divisions if like.known_divisions else None
        return dd.from_delayed(frames, meta, divisions, verify_meta=False)


def shuffled(source: Source, key: Key, count: int, within: Key | None, width: int) -> GroupedSource:
    """Give `whole_groups` of a Dask source, in as many partitions as it has."""
    assert isinstance(source, DaskSource)
    plan = Regrouping.into(len(source.held.tasks()), source, key, count, within, width)
    tiles = DaskSource(source.layout, _Shuffled(source, plan))
    return _ShuffledSource(source.layout, source, tiles)
