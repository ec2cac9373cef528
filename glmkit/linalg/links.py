"""The sparse part of Z'WZ: where a factor's levels meet the effects of factors crossed with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers

_CACHED = 2**16  # pairs of links in a temporary array
_DENSE_SPEED = 50  # BLAS multiplies this many pairs in the time that it takes to look one up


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
        parts = (self._thin(own).T @ vectors[:, i].T for i, own in enumerate(values))
        return np.asarray(sum(parts)).T

    def subtract_square(self, values: Floats, matrix: Floats) -> None:
        """Take T'T from a matrix of columns x columns, for each effect's table T."""
        if self._is_dense:
            for own in values:
                table = self._table(own)
                matrix -= table.T @ table
            return
        for links, targets in self._pairs():
            own = values[:, links]
            products = np.einsum("ail,ajl->ijl", own, own)
            np.subtract.at(matrix.reshape(-1), targets.ravel(), products.ravel())

    def selected_product(self, values: Floats, matrix: Floats) -> Floats:
        """Give T @ matrix at the links alone, for each effect's table T."""
        if self._is_dense:
            return np.array([(self._table(own) @ matrix).take(self.cells) for own in values])
        result = np.empty_like(values)
        for links, targets in self._pairs():
            result[:, links] = np.einsum("ail,ijl->ajl", values[:, links], matrix.take(targets))
        return result

    @cached_property
    def _starts(self) -> Integers:
        return np.searchsorted(self.levels, np.arange(self.shape[0] + 1))

    @cached_property
    def _is_dense(self) -> bool:
        pairs = float(np.square(np.diff(self._starts), dtype=float).sum())
        return self.shape[0] * self.shape[1] ** 2 < _DENSE_SPEED * (pairs + _CACHED)

    def _thin(self, values: Floats) -> Floats | sparse.csr_array:
        """Give a table for products with a few vectors, which do not repay filling a large one."""
        if self.shape[0] * self.shape[1] < _CACHED:
            return self._table(values)
        return sparse.csr_array((values, self.columns, self._starts), self.shape)

    def _table(self, values: Floats) -> Floats:
        table = np.zeros(self.shape)
        table.put(self.cells, values)
        return table

    @cached_property
    def _batches(self) -> list[Integers]:
        """The links of levels that have equally many, as arrays of links x levels."""
        counts = np.diff(self._starts)
        batches = []
        for count in np.unique(counts[counts > 0]):
            starts, step = self._starts[:-1][counts == count], max(_CACHED // count**2, 1)
            for i in range(0, len(starts), step):
                batches.append(starts[i : i + step] + np.arange(count)[:, None])
        return batches

    def _pairs(self) -> Iterator[tuple[Integers, Integers]]:
        """Each batch, and where each pair of a level's links falls in a flattened square."""
        for links in self._batches:
            columns = self.columns[links]
            yield links, (columns * self.shape[1])[:, None] + columns
