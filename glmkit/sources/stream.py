"""Reading a Dask frame's partitions, pass after pass, and making sure that they stay the same."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import pandas as pd
from dask.dataframe.utils import has_known_categories
from dask.delayed import delayed

from glmkit.design import Table
from glmkit.errors import DataError
from glmkit.sources.checksums import Digest, Noting, changed
from glmkit.sources.keeping import Delayed, Kept, scheduler
from glmkit.sources.plans import has_fixed_order
from glmkit.sources.progress import count_pass
from glmkit.sources.shipping import ship
from glmkit.sources.threads import quietly

T = TypeVar("T")

_FAN_IN = 4


@dataclass(frozen=True)
class Read(Generic[T]):
    """Something made from one partition."""

    value: T
    digest: Digest
    place: str  # which partition it is, for messages

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.value)  # Dask decides by this when to spill to disk


class Stream:
    """A Dask frame, of which only the columns in use are read."""

    def __init__(self, data: Any) -> None:
        """Take a frame, or an earlier fit's stream, whose columns must then be as they were."""
        earlier = data if isinstance(data, Stream) else None
        # Assigning a column changes a Dask frame in place.
        self.frame: Any = earlier.frame if earlier else data.copy()
        self.seen: Digest = earlier.seen if earlier else {}
        self.digests: list[Digest] = []  # of the partitions, as the design was learnt from them
        self.empty = Noting(self.frame._meta)
        self.expected: tuple[str, ...] = ()
        self._learning: tuple[tuple[str, ...], Kept] | None = None  # columns, and their values

    @property
    def npartitions(self) -> int:
        return int(self.frame.npartitions)

    @property
    def columns(self) -> Any:
        return self.frame.columns

    def selected(self, columns: Collection[str]) -> Any:
        """Give the frame of some columns, in its own order: another would cost a copy."""
        names = self.found(columns)
        return self.frame[[label for label in self.frame.columns if str(label) in names]]

    def found(self, names: Collection[str]) -> tuple[str, ...]:
        """The columns that a formula's names mean."""
        return tuple(dict.fromkeys(self.empty.find(name) or name for name in names))

    @cached_property
    def has_fixed_order(self) -> bool:
        """Whether the rows come in the same order on every run."""
        return has_fixed_order(self.frame)

    def expect(self, names: Iterable[str]) -> None:
        """Note the names that a formula mentions, so that one reading serves for all of them."""
        self.expected = tuple(filter(self.empty.has, names))

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        """Summarise the columns that the formula uses. They are kept until they are encoded."""
        names = self.found([*self.expected, *self.empty.values])
        if not self.holds(names):
            self._learning, self.digests = (names, Kept(partial(self._frames, names))), []
        result: T = self.gather(self.read(names, summarise), _itself, merge, _itself)
        return result

    def holds(self, columns: Collection[str]) -> bool:
        """Tell whether these columns are still kept from learning the design."""
        return self._learning is not None and set(self.found(columns)) <= set(self._learning[0])

    def read(
        self, columns: Collection[str], make: Callable[[Noting], Any], last_use: bool = False
    ) -> list[Delayed]:
        """Give the tasks that read each partition and make something of it."""
        kept = self._learning[1] if self._learning and self.holds(columns) else None
        frames = kept.tasks(last_use) if kept else self._frames(tuple(columns))
        if last_use:
            self._learning = None
        shipped = ship(make)
        return [delayed(_make)(shipped, frame) for frame in frames]

    def _frames(self, columns: tuple[str, ...]) -> list[Delayed]:
        chosen = self.selected(columns)
        # Dask's full optimiser would merge the files' partitions, by the number of columns read.
        parts = chosen.simplify().to_delayed(optimize_graph=False)
        read = partial(_read, self.found(columns), unknown_categories(chosen))
        return [delayed(read)(part, f"{i + 1} of {len(parts)}") for i, part in enumerate(parts)]

    def gather(
        self,
        reads: list[Delayed],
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
        result, digests = delayed(_finish)(ship(finish), level[0]).compute(
            optimize_graph=False, scheduler=scheduler()
        )
        for key in digests[0]:
            total = sum(digest[key] for digest in digests) % 2**64
            if self.seen.setdefault(key, total) != total:
                raise changed(f"The column {key[-1]!r}")
        self.digests = self.digests or digests
        return result


def _itself(value: T) -> T:
    return value


def unknown_categories(frame: Any) -> list[Any]:
    """Give the labels of the Categoricals whose partitions each have their own categories."""
    return [
        label
        for label, column in frame._meta.items()
        if column.dtype == "category" and not has_known_categories(column)
    ]


def tidied(frame: pd.DataFrame, unknown: list[Any]) -> pd.DataFrame:
    """Sort numbered categories: Parquet keeps the order of text, but gives numbers as met."""
    for label in unknown:
        if (categories := frame[label].cat.categories).dtype.kind in "iuf":
            frame = frame.copy(deep=False)
            frame[label] = frame[label].cat.reorder_categories(categories.sort_values())
    return frame


@contextmanager
def _placed(place: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(
            f"{error} (This is in partition {place}, and counts only its rows.)"
        ) from None


def _read(
    names: tuple[str, ...], unknown: list[Any], frame: pd.DataFrame, place: str
) -> Read[pd.DataFrame]:
    frame = tidied(frame, unknown)
    with _placed(place):
        return Read(frame, Noting(frame).digest(names), place)


def _make(make: Callable[[Noting], T], read: Read[pd.DataFrame]) -> Read[T]:
    with _placed(read.place):
        return Read(make(Noting(read.value)), read.digest, read.place)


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
