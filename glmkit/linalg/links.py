"""The sparse part of Z'WZ: where a factor's levels meet the effects of factors crossed with it."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers

_CACHED = 2**16  # pairs of links in a temporary array
_KEPT_PAIRS = 10**7  # more are listed anew each time, to save memory
_DENSE_SPEED = 100  # BLAS multiplies this many pairs in the time that it takes to look one up


@dataclass(frozen=True, eq=False)
class Links:
    """The filled cells of a table of levels x crossed effects.

    The table's values are held apart, as arrays of effects x links: one table for each effect.
    """

    cells: Integers  # positions in the flattened table, in order
    shape: tuple[int, int]

    @classmethod
    def among(cls, cells: Integers, shape: tuple[int, int]) -> "Links":
        """Keep one of each cell."""
        cells = np.sort(cells)
        return cls(cells[np.diff(cells, prepend=-1) > 0], shape)

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def levels(self) -> Integers:
        """The table's row for each link."""
        return self.cells // self.shape[1]

    @cached_property
    def columns(self) -> Integers:
        """The table's column for each link."""
        return self.cells % self.shape[1]

    def find(self, cells: Integers) -> Integers:
        """Give the link at each cell, which must be a filled one."""
        order = np.argsort(cells)  # a search in order stays in the cache
        found = np.empty(len(cells), np.intp)
        found[order] = np.searchsorted(self.cells, cells[order])
        return found

    def times(self, values: Floats, vectors: Floats) -> Floats:
        """Multiply k x columns by each effect's table, to give k x effects x levels."""
        return np.stack([(self._thin(own) @ vectors.T).T for own in values], axis=1)

    def transposed(self, values: Floats, vectors: Floats) -> Floats:
        """Multiply k x effects x levels by the transposed tables, to give k x columns."""
        parts = (self._thin(own, transposed=True) @ vectors[:, i].T for i, own in enumerate(values))
        return np.asarray(sum(parts)).T

    def subtract_square(self, values: Floats, matrix: Floats) -> None:
        """Take T'T from a square's upper triangle, for each effect's table T."""
        if self._is_dense:
            for own in values:
                table = self._table(own)
                matrix -= table.T @ table
            return
        for pairs in self._pairs():
            rows = matrix[pairs.rows].reshape(-1)
            for own in values:
                entries = own.take(pairs.partners), pairs.targets, pairs.starts
                rows -= sparse.csc_array(entries, (rows.size, len(pairs.links))) @ own[pairs.links]

    def selected_product(self, values: Floats, matrix: Floats) -> Floats:
        """Give T @ matrix at the links alone, for each effect's table T and a symmetric matrix."""
        if self._is_dense:
            return np.array([(self._table(own) @ matrix).take(self.cells) for own in values])
        result = -values * matrix.diagonal()[self.columns]  # which both triangles will add
        for pairs in self._pairs():
            entries = matrix[pairs.rows].take(pairs.targets), pairs.partners, pairs.starts
            upper = sparse.csr_array(entries, (len(pairs.links), len(self)))
            for own, total in zip(values, result, strict=True):
                total[pairs.links] += upper @ own
                total += upper.T @ own[pairs.links]
        return result

    @cached_property
    def _starts(self) -> Integers:
        return np.searchsorted(self.levels, np.arange(self.shape[0] + 1))

    @cached_property
    def _pair_count(self) -> float:
        return float(np.square(np.diff(self._starts), dtype=float).sum()) / 2

    @property
    def _is_dense(self) -> bool:
        return self.shape[0] * self.shape[1] ** 2 < _DENSE_SPEED * (self._pair_count + _CACHED)

    def _thin(
        self, values: Floats, transposed: bool = False
    ) -> Floats | sparse.csr_array | sparse.csc_array:
        """Give a table for products with a few vectors, which do not repay filling a large one."""
        if self.shape[0] * self.shape[1] < _CACHED:
            return self._table(values).T if transposed else self._table(values)
        table = copy(self._outlines[transposed])  # a new array's checks cost more than its product
        table.data = values
        return table

    @cached_property
    def _outlines(self) -> tuple[sparse.csr_array, sparse.csc_array]:
        table = sparse.csr_array((np.empty(len(self)), self.columns, self._starts), self.shape)
        return table, table.T

    def _table(self, values: Floats) -> Floats:
        table = np.zeros(self.shape)
        table.put(self.cells, values)
        return table

    def _pairs(self) -> Iterable["_Pairs"]:
        return self._list_pairs() if self._pair_count > _KEPT_PAIRS else self._kept_pairs

    @cached_property
    def _kept_pairs(self) -> list["_Pairs"]:
        return list(self._list_pairs())

    def _list_pairs(self) -> Iterator["_Pairs"]:
        """Go through the square row by row, so that the row in hand stays in the cache."""
        narrow = self.columns.astype(np.min_scalar_type(self.shape[1]))  # for a radix sort
        order = np.argsort(narrow, kind="stable")
        counts = self._starts[1:][self.levels[order]] - order
        pieces = -(-int(counts.sum()) // max(2 * _CACHED, len(self)))
        for links, count in zip(*(np.array_split(a, pieces) for a in (order, counts)), strict=True):
            starts, rows = np.append(0, count.cumsum()), self.columns[links]
            partners = (links - starts[:-1]).repeat(count) + np.arange(starts[-1])
            targets = ((rows - rows[0]) * self.shape[1]).repeat(count) + self.columns.take(partners)
            yield _Pairs(links, starts, partners, slice(rows[0], rows[-1] + 1), targets)


class _Pairs(NamedTuple):
    """Some links, each paired with itself and with the later links of its level."""

    links: Integers
    starts: Integers  # of each link's pairs
    partners: Integers
    rows: slice  # of the square of columns x columns, in which the pairs fall
    targets: Integers  # in those rows, flattened
