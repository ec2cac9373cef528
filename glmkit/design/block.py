"""One tile of rows, and the products with the model matrix that fitting needs.

Tiles are worked on by threads, so these products avoid what holds Python's global lock:
`np.bincount` on many rows, and `@` when its result is small, where `np.dot` does not.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.design.groupings import Membership
from glmkit.design.layout import INTERCEPT_ONLY, Coding, Combination, Layout

_SPARSE_TABLE = 2**19  # cells; a larger cross-table is mostly empty in any one tile
_MANY_ROWS = 8192
_FEW_NUMBERS = 4096
_CACHED = 2**19  # numbers in a temporary array


class Tables(NamedTuple):
    """X'WX before the contrasts are applied. Tables of several tiles add up."""

    numbers: Floats  # numbers x numbers
    crosses: tuple[Floats, ...]  # for each group, numbers x cells
    squares: tuple[Floats, ...]  # for each group, its diagonal
    pairs: tuple[Coding, ...]  # for each pair of groups i < j, ordered by j: cells i x cells j


@dataclass(frozen=True, eq=False)
class Block:
    """A tile of rows. It owns its arrays, and nothing changes them."""

    layout: Layout
    numbers: Floats  # columns x rows
    codes: tuple[Integers, ...]  # for each group
    slopes: tuple[Floats | None, ...]  # for each group
    offsets: tuple[Floats | None, ...]  # for each part of the formula
    y: Floats  # empty for new rows
    weights: Floats | None = None  # prior weights x trials x frequency
    frequency: Floats | None = None
    trials: Floats | None = None  # of a cbind() response
    start: int = 0  # position of the first row among the rows used
    groupings: tuple[Membership, ...] = ()  # for each of Design.groupings
    extras: Mapping[str, Floats] = field(default_factory=dict)  # keywords such as fpc=

    def __len__(self) -> int:
        return int(self.numbers.shape[1])

    @property
    def offset(self) -> Floats | None:
        """The offset of the first part of the formula."""
        return self.offsets[0]

    @property
    def prior(self) -> Floats:
        """The weight of one copy of each row: R's prior weights."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        return weights if self.frequency is None else weights / self.frequency

    @property
    def occurrences(self) -> Floats:
        """The frequency of each row."""
        return np.ones(len(self)) if self.frequency is None else self.frequency

    @property
    def copies(self) -> Floats:
        """The number of observations that each row stands for: 0 if its weight is 0."""
        return self.occurrences if self.weights is None else self.occurrences * (self.weights > 0)

    @property
    def sizes(self) -> Floats:
        """The weight of one response in its distribution: for a proportion, its trials."""
        return self.prior if self.trials is None else self.trials

    @property
    def repeats(self) -> Floats:
        """How often each proportion counts. As in R, weights beside cbind() repeat a row."""
        sizes = self.sizes
        return self.copies * np.divide(self.prior, sizes, sizes * 0, where=sizes > 0)

    @property
    def has_single_trials(self) -> bool:
        """Whether proportions are all 0 or 1, with no weights."""
        return self.weights is None and not self.y.dot(1 - self.y)

    @cached_property
    def idle(self) -> Integers | None:
        """The rows with zero weight, if there are any."""
        if self.weights is None or self.weights.all():
            return None
        return np.flatnonzero(self.weights == 0)

    def times(self, coef: Combination) -> Floats:
        """Give X b as a new array: one value for each row, or rows x k for a matrix b."""
        result: Floats
        if len(coef.numbers) == 1 and self.codes and self.slopes[0] is None:
            result = (coef.cells[0] + coef.numbers[0]).take(self.codes[0], axis=0)
            first = 1
        else:
            result, first = self.numbers.T.dot(coef.numbers), 0
        for i in range(first, len(self.codes)):
            part, slope = coef.cells[i].take(self.codes[i], axis=0), self.slopes[i]
            result += part if slope is None else (part.T * slope).T
        return np.asarray(result)

    def predictor(self, coef: Combination, part: int = 0) -> Floats:
        """Give X b + offset."""
        eta, offset = self.times(coef), self.offsets[part]
        if offset is not None:
            eta += offset
        return eta

    def transposed(self, values: Floats) -> Combination:
        """Give X'v for `Layout.contract`, from one value for each row or from rows x k."""
        numbers = self.numbers.dot(values)
        if not self.codes:
            return Combination(numbers, ())
        values, ones = np.asarray(values, float), self.numbers[:1]
        cells = (
            _cell_sums(codes, group.cells, _scaled(values, slope), ones)[0]
            if values.ndim == 1
            else _members(codes, group.cells, _scaled(ones[0], slope)) @ values
            for group, codes, slope in zip(self.layout.groups, self.codes, self.slopes, strict=True)
        )
        return Combination(numbers, tuple(cells))

    def totals(self, values: Floats, groups: Integers, count: int, coef: Combination) -> Floats:
        """Give count x k: the sum of v X B over each group of rows, without forming X B."""
        result = np.dot(_cell_sums(groups, count, values, self.numbers).T, coef.numbers)
        for codes, slope, cells in zip(self.codes, self.slopes, coef.cells, strict=True):
            factor = self.numbers[:1] if slope is None else slope[None]
            result += _cross_table(groups, codes, (count, len(cells)), values, factor) @ cells
        return np.asarray(result)

    def tables(self, weight: Floats | None, signed: bool = False, single: bool = False) -> Tables:
        """Give X'WX, for `assemble`. Say `signed` if a weight can be negative.

        With `single`, the numbers are multiplied in single precision, in half the time.
        """
        numbers = self.numbers
        square = _square(numbers, weight, signed, np.float32 if single else np.float64)
        if not self.codes:
            return Tables(square, (), (), ())
        ones, sizes = numbers[:1], [group.cells for group in self.layout.groups]
        codes = [c.astype(np.int32, copy=False) for c in self.codes]
        crosses, squares, pairs = [], [], []
        for j, (code, slope, size) in enumerate(zip(codes, self.slopes, sizes, strict=True)):
            own = _scaled(ones[0] if weight is None else weight, slope)
            cross = _cell_sums(code, size, own, numbers)
            crosses.append(cross)
            squares.append(
                (cross if slope is None else _cell_sums(code, size, own, slope[None]))[0]
            )
            for i, other in enumerate(self.slopes[:j]):
                factor = ones if other is None else other[None]
                pairs.append(_cross_table(codes[i], code, (sizes[i], size), own, factor))
        return Tables(square, tuple(crosses), tuple(squares), tuple(pairs))

    def sparse(self) -> sparse.csr_array:
        """Give this tile of the model matrix."""
        layout, rows = self.layout, len(self)
        if layout.is_plain:
            return sparse.csr_array(self.numbers.T)
        pieces = [sparse.csr_array(self.numbers[layout.rows].T)]
        for group, codes, slope in zip(layout.groups, self.codes, self.slopes, strict=True):
            entries = np.ones(rows) if slope is None else slope
            cells = sparse.csr_array((entries, codes, np.arange(rows + 1)), (rows, group.cells))
            pieces.append(cells @ sparse.csr_array(group.coding))
        order = np.concatenate([layout.columns, *(group.columns for group in layout.groups)])
        return sparse.csr_array(sparse.hstack(pieces, format="csr")[:, np.argsort(order)])

    def take(self, rows: slice | Integers) -> "Block":
        """Give some of the rows."""

        def some(values: Floats | None) -> Floats | None:
            return None if values is None else values[rows]

        return Block(
            self.layout,
            self.numbers[:, rows] if isinstance(rows, slice) else self.numbers.take(rows, axis=1),
            tuple(codes[rows] for codes in self.codes),
            tuple(map(some, self.slopes)),
            tuple(map(some, self.offsets)),
            self.y[rows] if self.y.size else self.y,
            some(self.weights),
            some(self.frequency),
            some(self.trials),
            self.start + (rows.start or 0 if isinstance(rows, slice) else 0),
            tuple(membership.take(rows) for membership in self.groupings),
            {keyword: values[rows] for keyword, values in self.extras.items()},
        )

    def with_weight(self) -> "Block":
        """Give the rows that are not idle."""
        return self if self.idle is None else self.take(np.flatnonzero(self.prior))

    def pieces(self, columns: int) -> Iterator["Block"]:
        """Cut the tile so that a dense result with this many columns stays in the cache."""
        step = max(2**17 // max(columns, 1), 256, min(2 * columns, 4096))
        if len(self) <= step:
            yield self
        else:
            yield from (self.take(slice(i, i + step)) for i in range(0, len(self), step))

    def extended(self, layout: Layout, columns: Floats) -> "Block":
        """Add numeric columns (columns x rows), to suit `Layout.extended`."""
        return replace(self, layout=layout, numbers=np.vstack([self.numbers, columns]))

    def bare(self, offset: Floats | None) -> "Block":
        """Give the same rows with an intercept and this offset alone."""
        ones = self.numbers[:1]
        return replace(
            self, layout=INTERCEPT_ONLY, numbers=ones, codes=(), slopes=(), offsets=(offset,)
        )


def _square(numbers: Floats, weight: Floats | None, signed: bool, kind: type) -> Floats:
    """Give X'WX of the numbers. NumPy sees the symmetry in Z Z', and does half the work."""
    if weight is None:
        return np.asarray(numbers.dot(numbers.T))
    if numbers.size < _FEW_NUMBERS:  # where the square roots cost more than the symmetry saves
        return np.asarray((numbers * weight).dot(numbers.T))
    step = max(_CACHED // len(numbers), 2048)
    if len(weight) > step:
        parts = (slice(i, i + step) for i in range(0, len(weight), step))
        return np.asarray(sum(_square(numbers[:, r], weight[r], signed, kind) for r in parts))
    scaled = np.multiply(numbers, weight if signed else np.sqrt(weight), dtype=kind)
    return np.asarray(np.dot(scaled, (numbers if signed else scaled).T), float)


def _scaled(values: Floats, slope: Floats | None) -> Floats:
    return values if slope is None else values * slope


@lru_cache(maxsize=4)
def _one_each(rows: int) -> Integers:
    return np.arange(rows + 1, dtype=np.int32)


def _cell_sums(codes: Integers, cells: int, weight: Floats, columns: Floats) -> Floats:
    """Give columns x cells: the weighted sum of each column in each cell."""
    rows = len(codes)
    if rows < _MANY_ROWS:
        return np.array([np.bincount(codes, weight * c, cells) for c in columns], float)
    members = _members(codes, cells, weight)
    return np.array([members @ column for column in columns])


def _members(codes: Integers, cells: int, weight: Floats) -> sparse.csc_array:
    """Give cells x rows: each row's weight, in its own cell."""
    places = codes.astype(np.int32, copy=False), _one_each(len(codes))
    return sparse.csc_array((weight, *places), (cells, len(codes)))


def _cross_table(
    a: Integers, b: Integers, shape: tuple[int, int], weight: Floats, factor: Floats
) -> Coding:
    if shape[0] * shape[1] > _SPARSE_TABLE:
        return sparse.csr_array((weight * factor[0], (a, b)), shape)
    pair = np.multiply(a, shape[1], dtype=np.int32)  # stored codes can be narrower
    pair += b
    return _cell_sums(pair, shape[0] * shape[1], weight, factor).reshape(shape)
