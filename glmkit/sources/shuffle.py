"""Whole groups on Dask: a shuffle of the encoded partitions, and the way back for rows' values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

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
from glmkit.sources.keeping import Delayed
from glmkit.sources.partitioned import DaskSource, Held
from glmkit.sources.shipping import ship
from glmkit.sources.source import MemorySource, Source
from glmkit.sources.stream import Read

Values = tuple[Integers, Mapping[str, Floats]]  # some rows' positions, and their values

_PARTITION = 2**40  # a row's origin is its partition times this, plus its position there


def _shuffle(source: DaskSource, plan: Regrouping) -> list[Delayed]:
    """Give the partitions after the shuffle."""
    reads = source.held.tasks()

    def split(read: Read[MemorySource], number: int) -> list[list[Shard]]:
        def shards(block: Block) -> list[Shard]:
            return [shard(block, rows, number * _PARTITION) for rows in plan.destinations(block)]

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
        return replace(self.original, changes=()).aligned(frames, pd.DataFrame(empty))


def shuffled(source: Source, key: Key, count: int, within: Key | None, width: int) -> GroupedSource:
    """Give `whole_groups` of a Dask source, in as many partitions as it has."""
    assert isinstance(source, DaskSource)
    held = source.held
    plan = Regrouping.into(len(held.stream.digests), source, key, count, within, width)
    tiles = DaskSource(
        source.layout, Held(held.stream, held.encoder, held.rows, partial(_shuffle, source, plan))
    )
    return _ShuffledSource(source.layout, source, tiles)
