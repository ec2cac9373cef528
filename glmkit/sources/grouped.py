"""Tiles that keep each group of rows whole, for likelihoods that do not factor over rows.

Each tile takes a range of the groups' codes. Blocks are split by tile, and then each tile's parts
are joined and sorted. The same two steps shuffle a Dask frame.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.sources.joining import end_to_end, joined, some_rows
from glmkit.sources.source import MemorySource, Source, add
from glmkit.sources.threads import in_order

T = TypeVar("T")
Scalar = TypeVar("Scalar", bound=np.generic)
Tile: TypeAlias = Any  # a GroupedBlock, of whichever subclass `map` last made
Key = Callable[[Block], Integers]

_FEW_GROUPS = 500  # up to here, reduceat's cost for each group does not matter
_DENSE_TILE = 2**18  # numbers


@dataclass(frozen=True, eq=False)
class Runs:
    """The groups of a tile, each a run of consecutive rows."""

    starts: Integers
    sizes: Integers
    levels: Integers  # each group's code

    @classmethod
    def of(cls, codes: Integers) -> "Runs":
        """Find the runs of equal codes."""
        starts = np.flatnonzero(np.append(len(codes) > 0, codes[1:] != codes[:-1]))
        return cls(starts, np.diff(starts, append=len(codes)), codes[starts])

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def common_size(self) -> int | None:
        """The size of every group, if they all have the same."""
        return int(self.sizes[0]) if len(self) and (self.sizes == self.sizes[0]).all() else None

    @cached_property
    def _members(self) -> sparse.csr_array:
        rows = int(self.sizes.sum())
        ends = np.append(self.starts, rows).astype(np.int32)
        return sparse.csr_array((np.ones(rows), np.arange(rows, dtype=np.int32), ends))

    def sum(self, values: Floats) -> Floats:
        """Add up each group's values, along the last axis."""
        if len(self) <= _FEW_GROUPS:
            return np.add.reduceat(values, self.starts, axis=-1)
        if self.common_size is not None:
            sums = np.dot(values.reshape(-1, self.common_size), np.ones(self.common_size))
        else:
            sums = np.array([self._members @ row for row in values.reshape(-1, values.shape[-1])])
        return np.asarray(sums).reshape(*values.shape[:-1], len(self))

    def spread(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Give each row its group's value, along the last axis."""
        return np.repeat(values, self.common_size or self.sizes, axis=-1)

    def by_size(self) -> Iterator[Integers]:
        """Give the rows of the groups of each size, as groups x size, for batched algebra."""
        order = np.argsort(self.sizes, kind="stable")
        alike = Runs.of(self.sizes[order])
        for first, count, size in zip(alike.starts, alike.sizes, alike.levels, strict=True):
            yield self.starts[order[first : first + count], None] + np.arange(size)


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedBlock(Block):
    """A tile of whole groups, with its rows sorted by group."""

    runs: Runs
    origin: Integers  # each row's position in the user's order

    @classmethod
    def like(cls, block: Block, **changes: Any) -> Self:
        """Make a tile of this class from a block's fields, with some of them changed."""
        return cls(**{field.name: getattr(block, field.name) for field in fields(block)} | changes)


class Shard(NamedTuple):
    """The rows that one block gives to one tile."""

    block: Block
    origin: Integers


@dataclass(frozen=True, eq=False)
class Regrouping:
    """Which tile each group goes to, and how a tile is sorted."""

    key: Key
    within: Key | None
    width: int  # of a dense matrix that will be made of each tile, or 0
    firsts: Integers  # the first code of each destination

    @classmethod
    def into(
        cls, parts: int, source: Source, key: Key, count: int, within: Key | None, width: int
    ) -> "Regrouping":
        """Share the groups among nearly equal parts. Large groups leave some parts empty."""
        if parts == 1:
            return cls(key, within, width, np.zeros(1, np.intp))
        ends = source.sum(lambda block: np.bincount(key(block), minlength=count)).cumsum()
        shares = ends[-1] * np.arange(parts) // parts
        return cls(key, within, width, np.searchsorted(ends, shares, side="right"))

    def destinations(self, block: Block) -> list[slice | Integers]:
        """Give the rows of a block that go to each tile."""
        if len(self.firsts) == 1:
            return [slice(0, len(block))]
        codes = self.key(block)
        order = _stable_order(codes)
        cuts = [*np.searchsorted(codes if order is None else codes[order], self.firsts), len(codes)]
        spans = map(slice, cuts, cuts[1:])
        return [span if order is None else order[span] for span in spans]

    def tiles(self, shards: Sequence[Shard]) -> list[GroupedBlock]:
        """Join shards, and sort their rows. Ties keep the user's order."""
        block = joined([shard.block for shard in shards])
        origin = end_to_end([shard.origin for shard in shards])
        order = _stable_order(self.key(block), None if self.within is None else self.within(block))
        if order is not None:
            block, origin = some_rows(block, order), origin[order]
        runs, rows = Runs.of(self.key(block)), len(block)
        count = rows // max(_DENSE_TILE // self.width, 2048) if self.width else 0
        if count < 2:
            return [GroupedBlock.like(block, runs=runs, origin=origin)]
        holders = np.searchsorted(runs.starts, rows * np.arange(count) // count, side="right") - 1
        cuts = [*np.unique(runs.starts[holders]), rows]
        pieces = ((some_rows(block, span), origin[span]) for span in map(slice, cuts, cuts[1:]))
        return [GroupedBlock.like(b, runs=Runs.of(self.key(b)), origin=at) for b, at in pieces]


def shard(block: Block, rows: slice | Integers, first: int = 0) -> Shard:
    """Take some rows. `first` is added to their positions."""
    places = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    return Shard(some_rows(block, rows), places + (first + block.start))


def _stable_order(codes: Integers, within: Integers | None = None) -> Integers | None:
    """Give the order that sorts the rows, or None if they are sorted."""
    keys = codes.astype(np.int64)
    if within is not None:
        keys *= int(within.max(initial=0)) + 1
        keys += within
    if (keys[1:] >= keys[:-1]).all():
        return None
    bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    # With each row's position in its key, a plain sort is stable, and several times quicker.
    return np.asarray(np.sort(keys << bits | np.arange(len(keys))) & (2**bits - 1))


@dataclass(frozen=True, eq=False)
class GroupedSource(Source):
    """Tiles of whole groups, in order of code. Values for each row come in the user's order."""

    layout: Layout
    original: Source
    tiles: Source

    @property
    def is_small(self) -> bool:
        return self.tiles.is_small

    @property
    def size(self) -> int:
        return self.original.size

    @property
    def has_fixed_order(self) -> bool:
        return self.original.has_fixed_order

    def has_column(self, name: str) -> bool:
        return self.original.has_column(name)

    def sum(self, function: Callable[[Tile], T], merge: Callable[[T, T], T] = add) -> T:
        return self.tiles.sum(function, merge)

    def each(self, function: Callable[[Tile], T]) -> list[T]:
        """Give the function's value on each tile."""
        return self.sum(lambda block: [function(block)], list.__add__)

    def map(
        self, change: Callable[[Tile], Block], layout: Layout | None = None, keep: bool = False
    ) -> "GroupedSource":
        """Change the tiles. `change` must keep their class, as `dataclasses.replace` does."""
        original, tiles = self.original.map(change, layout), self.tiles.map(change, layout, keep)
        return replace(self, layout=tiles.layout, original=original, tiles=tiles)

    def series(self, function: Callable[[Tile], Floats], name: str | None = None) -> Any:
        return self.frame(lambda block: {"values": function(block)})["values"].rename(name)

    def frame(self, function: Callable[[Tile], Mapping[str, Floats]]) -> Any:
        assert isinstance(self.original, MemorySource)
        parts = self.each(lambda block: (block.origin, function(block)))
        return in_users_order(parts, self.original.index)

    def quantiles(self, function: Callable[[Tile], Floats], shares: Floats) -> Floats:
        return self.tiles.quantiles(function, shares)

    def portions(
        self,
        function: Callable[[MemorySource], T],
        merge: Callable[[T, T], T] = add,
        columns: Collection[str] = (),
        finish: Callable[[T], Any] = lambda merged: merged,
    ) -> Any:
        """Work on the original rows, since only those line up with the table."""
        return self.original.portions(function, merge, columns, finish)


def in_users_order(
    parts: Sequence[tuple[Integers, Mapping[str, Floats]]], index: pd.Index
) -> pd.DataFrame:
    """Put named values back in the places that their rows came from."""
    columns = {name: np.empty(len(index), values.dtype) for name, values in parts[0][1].items()}
    for origin, part in parts:
        for name, values in part.items():
            columns[name][origin] = values
    return pd.DataFrame(columns, index=index.view(), copy=False)


def whole_groups(
    source: Source, key: Key, count: int, within: Key | None = None, width: int = 0
) -> GroupedSource:
    """Regroup the rows by `key`, which gives codes below `count`. `within` orders each group.

    With a `width`, the tiles are short enough for that many dense columns to stay in the cache.
    """
    if not isinstance(source, MemorySource):
        from glmkit.sources.shuffle import shuffled

        return shuffled(source, key, count, within, width)
    plan = Regrouping.into(len(source.blocks), source, key, count, within, width)
    split = source.each(lambda block: (block, plan.destinations(block)))

    def gather(number: int) -> list[GroupedBlock]:
        return plan.tiles([shard(block, rows[number]) for block, rows in split])

    parts = in_order(gather, range(len(split)), source.threads)
    tiles = tuple(tile for part in parts for tile in part if len(tile))
    return GroupedSource(source.layout, source, replace(source, blocks=tiles, changes=()))
