"""Sources of blocks. Every statistic is a pure function of a block, merged over a source."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import field, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.data.results import new_series
from glmkit.design import Design, Frame, Table
from glmkit.design.block import Block
from glmkit.design.layout import Layout, plan_layout
from glmkit.design.tiles import cut, spans, with_bases
from glmkit.immutable import immutable
from glmkit.sources.joining import joined
from glmkit.sources.progress import count_pass
from glmkit.sources.sampling import thinned
from glmkit.sources.threads import in_order, quietly, single_threaded_blas
from glmkit.sources.totals import Total

T = TypeVar("T")
Change = Callable[[Block], Block]

LARGE_ROWS = 200_000
LARGE_CELLS = 10_000_000  # rows times numeric columns


def add(a: Any, b: Any) -> Any:
    """Add numbers, arrays and nested tuples of them. None stays None."""
    if isinstance(a, tuple):
        parts = map(add, a, b)
        return a._make(parts) if hasattr(a, "_make") else tuple(parts)
    return None if a is None else a + b


class Source(ABC):
    """Rows, as blocks that all have one layout."""

    layout: Layout

    @property
    @abstractmethod
    def is_small(self) -> bool:
        """Whether a pass over the rows costs next to nothing."""

    @abstractmethod
    def sum(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = add) -> T:
        """Merge the function's value on each block, in an order that never varies."""

    @abstractmethod
    def map(self, change: Change, layout: Layout | None = None, keep: bool = False) -> "Source":
        """Give the source of changed blocks: stored if `keep`, or else made anew in each pass."""

    @abstractmethod
    def series(self, function: Callable[[Block], Floats], name: str | None = None) -> Any:
        """Give one value for each row, as a Series on the index of the rows used."""

    @abstractmethod
    def frame(self, function: Callable[[Block], Mapping[str, Floats]]) -> Any:
        """Give named values for each row, as a DataFrame on the index of the rows used."""

    @abstractmethod
    def quantiles(self, function: Callable[[Block], Floats], shares: Floats) -> Floats:
        """Give R's default quantiles of one value for each row, counting frequencies and no NaN."""

    @abstractmethod
    def portions(
        self,
        function: Callable[["MemorySource"], T],
        merge: Callable[[T, T], T] = add,
        columns: Collection[str] = (),
        finish: Callable[[T], Any] = lambda merged: merged,
    ) -> Any:
        """Merge the function's value on each run of rows that is in memory with its table.

        The tables hold the model's own columns, and these `columns` too. `finish` makes a large
        result small before it is brought back.
        """

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.sum(len)

    @property
    def is_large(self) -> bool:
        """Whether a fit should take the quickest route to the maximum, rather than R's."""
        return self.size > LARGE_ROWS or self.size * self.layout.height > LARGE_CELLS

    @property
    def is_in_memory(self) -> bool:
        """Whether a pass costs only its arithmetic."""
        return True

    @property
    def has_fixed_order(self) -> bool:
        """Whether the rows come in one order on every run. After a shuffle on Dask, they do not."""
        return True

    @abstractmethod
    def has_column(self, name: str) -> bool:
        """Tell whether the data has a column, whether or not the model uses it."""

    def later(self, function: Callable[[Block], T], merge: Callable[[T, T], T]) -> Callable[[], T]:
        """Ask for a sum that is not needed yet. Where passes are dear, it shares the next one."""
        return partial(self.sum, function, merge)

    @cached_property
    def _totals(self) -> dict[Total[Any], list[Any]]:
        """The value of each, once it is found."""
        return defaultdict(list)

    def total(self, total: Total[T]) -> T:
        """Give a sum that depends on the rows alone."""
        if not (found := self._totals[total]):
            found.append(self.sum(total.of_block, total.merge))
        return cast(T, found[0])

    def expect(self, totals: Iterable[Total[Any]]) -> None:  # noqa: B027
        """Say that these will be needed, so that they may share the next pass."""

    def sample(self, every: int) -> "Source":
        """Give one row from each run of `every`, and always the same ones."""
        return self.map(partial(thinned, every), keep=True)

    def working(self) -> AbstractContextManager[None]:
        """Enclose a run of passes, so that BLAS's threads are set once for all of them."""
        return nullcontext() if self.is_small else single_threaded_blas()


class Waiting(NamedTuple):
    """A sum that waits for the next pass."""

    function: Callable[[Block], Any]
    merge: Callable[[Any, Any], Any]
    found: list[Any]


class SharingSource(Source):
    """One whose `sum` also takes those that were asked for `later`."""

    waiting: list[Waiting]

    def later(self, function: Callable[[Block], T], merge: Callable[[T, T], T]) -> Callable[[], T]:
        self.waiting.append(request := Waiting(function, merge, []))

        def result() -> T:
            if not request.found:
                self.sum(len)
            # The pass that took it may have failed, or be still running in another thread.
            return cast(T, request.found[0]) if request.found else self.sum(function, merge)

        return result

    def expect(self, totals: Iterable[Total[Any]]) -> None:
        for total in totals:
            found = self._totals[total]
            if not found and not any(each.found is found for each in self.waiting):
                self.waiting.append(Waiting(total.of_block, total.merge, found))

    def total(self, total: Total[T]) -> T:
        found = self._totals[total]
        if not found and any(each.found is found for each in self.waiting):
            self.sum(len)
        return super().total(total)

    def _with_waiting(self, function: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        requests = [Waiting(function, merge, []), *self.waiting]
        self.waiting.clear()
        found = self.sum(
            lambda block: [each.function(block) for each in requests],
            lambda a, b: [each.merge(*pair) for each, *pair in zip(requests, a, b, strict=True)],
        )
        for request, value in zip(requests, found, strict=True):
            request.found.append(value)
        return cast(T, found[0])


@immutable
class MemorySource(SharingSource):
    """Blocks in memory, worked on by threads."""

    layout: Layout
    blocks: tuple[Block, ...]
    table: Table  # the data, with all its rows
    rows: Integers | None  # positions of the rows used; None for all
    threads: int
    changes: tuple[Change, ...] = ()
    waiting: list[Waiting] = field(default_factory=list, init=False)

    @classmethod
    def of(
        cls,
        design: Design,
        frame: Frame,
        threads: int,
        layout: Layout | None = None,
        *,
        finish: Change | None = None,
        table: Table | None = None,
    ) -> "MemorySource":
        """Cut a frame into tiles. `finish` checks and completes each one while it is in cache."""
        if layout is None:
            layout = plan_layout(design, frame.kept)

        tiles = spans(layout, frame)
        store = np.empty((tiles[-1].stop, layout.stored_height))

        def make(span: range) -> Block:
            block = cut(design, layout, frame, span, store)
            return block if finish is None else finish(block)

        blocks = tuple(in_order(make, tiles, threads))
        changes = (with_bases,) if layout.defers else ()
        return cls(layout, blocks, table or frame.table, frame.rows, threads, changes)

    def __sizeof__(self) -> int:
        """The bytes of the blocks, by which a Dask worker decides when to spill them to disk."""
        arrays = (
            array
            for b in self.blocks
            for array in (
                b.numbers,
                b.y,
                b.weights,
                b.frequency,
                b.trials,
                *b.codes,
                *b.slopes,
                *b.offsets,
                *b.extras.values(),
                *(array for membership in b.groupings for array in membership),
            )
        )
        return sum(array.nbytes for array in arrays if array is not None)

    @cached_property
    def index(self) -> pd.Index:
        """The labels of the rows used."""
        return self.table.index if self.rows is None else self.table.index[self.rows]

    def has_column(self, name: str) -> bool:
        return name in self.table

    def column(self, name: str) -> "pd.Series[Any]":
        """Give a column of the data, in the rows used."""
        return self.table.series(name, self.rows)

    @cached_property
    def is_small(self) -> bool:
        return len(self.blocks) == 1 and self.layout.is_small(len(self.blocks[0]))

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.blocks))

    def sample(self, every: int) -> Source:
        parts = self.each(lambda block: replace(thinned(every, block), groupings=(), extras={}))
        count = max(min(every, len(parts) // 2), 1)  # few tiles, but still one for a second thread
        blocks = tuple(joined(parts[i : i + count]) for i in range(0, len(parts), count))
        return replace(self, blocks=blocks, rows=None, changes=())

    def sum(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = add) -> T:
        if self.waiting:
            return self._with_waiting(function, merge)
        if self.changes:
            unchanged = replace(self, changes=())
            return unchanged.sum(lambda block: function(self._changed(block)), merge)
        if self.is_small:
            return quietly(function, self.blocks[0])
        count_pass()
        with single_threaded_blas():
            values = in_order(function, self.blocks, self.threads)
            return quietly(lambda each: reduce(merge, each), values)

    def map(self, change: Change, layout: Layout | None = None, keep: bool = False) -> Source:
        mapped = replace(self, layout=layout or self.layout, changes=(*self.changes, change))
        if keep:
            return replace(mapped, blocks=tuple(mapped.each(lambda block: block)), changes=())
        return mapped

    def portions(
        self,
        function: Callable[["MemorySource"], T],
        merge: Callable[[T, T], T] = add,
        columns: Collection[str] = (),
        finish: Callable[[T], Any] = lambda merged: merged,
    ) -> Any:
        return finish(function(self))

    def each(self, function: Callable[[Block], T]) -> list[T]:
        """Give the function's value on each block."""
        return self.sum(lambda block: [function(block)], list.__iadd__)

    def values(self, function: Callable[[Block], Floats]) -> Floats:
        """Give one value for each row."""
        return np.concatenate(self.each(function))

    def series(self, function: Callable[[Block], Floats], name: str | None = None) -> Any:
        return new_series(self.values(function), self.index, name)

    def frame(self, function: Callable[[Block], Mapping[str, Floats]]) -> Any:
        parts = self.each(function)
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return pd.DataFrame(columns, index=self.index.view(), copy=False)

    def quantiles(self, function: Callable[[Block], Floats], shares: Floats) -> Floats:
        values = self.values(function)
        if self.blocks[0].frequency is None and not np.isnan(values).any():
            return np.asarray(np.quantile(values, shares, overwrite_input=True))
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        if not order.size:
            return shares * np.nan
        ends = self.values(lambda block: block.occurrences)[order].cumsum()
        place = (ends[-1] - 1) * shares
        ranks = np.searchsorted(ends, [np.floor(place), np.ceil(place)], side="right")
        low, high = values[order[ranks]]
        return np.asarray(low + (high - low) * (place % 1))

    def _changed(self, block: Block) -> Block:
        return reduce(lambda changed, change: change(changed), self.changes, block)
