"""X'WX, from the tables that the tiles add up."""

from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.block import Tables
from glmkit.design.layout import Coding, Layout


class DiagonalFactor(NamedTuple):
    """The dummies of a large factor, whose own block of X'WX is diagonal."""

    columns: Integers
    diagonal: Floats
    cross: Floats  # these columns x the other columns


class Gram(NamedTuple):
    """X'WX. Without a large factor, `matrix` is all of it."""

    matrix: Floats
    columns: Integers  # of `matrix`, in order
    absorbed: DiagonalFactor | None = None

    def diagonal(self) -> Floats:
        """Give the weighted sum of squares of each column."""
        if self.absorbed is None:
            return self.matrix.diagonal()
        result = np.empty(len(self.columns) + len(self.absorbed.columns))
        result[self.columns] = self.matrix.diagonal()
        result[self.absorbed.columns] = self.absorbed.diagonal
        return result

    def times(self, values: Floats) -> Floats:
        """Multiply a vector, or a matrix of columns."""
        if self.absorbed is None:
            return np.asarray(self.matrix.dot(values))
        levels, diagonal, cross = self.absorbed
        dense, grouped, result = values[self.columns], values[levels], np.empty(values.shape)
        result[self.columns] = self.matrix @ dense + cross.T @ grouped
        result[levels] = cross @ dense + (grouped.T * diagonal).T
        return result

    def plus(self, penalty: Floats) -> "Gram":
        """Add to the diagonal."""
        matrix, absorbed = self.matrix.copy(), self.absorbed
        matrix.ravel()[:: len(matrix) + 1] += penalty[self.columns]
        if absorbed is not None:
            absorbed = absorbed._replace(diagonal=absorbed.diagonal + penalty[absorbed.columns])
        return Gram(matrix, self.columns, absorbed)


def assemble(layout: Layout, tables: Tables) -> Gram:
    """Apply the contrasts to the summed tables."""
    if layout.is_plain:
        return Gram(tables.numbers, layout.columns)
    groups = layout.groups
    kept = groups[:-1] if layout.absorbs else groups
    stored = np.concatenate([layout.columns, *(group.columns for group in kept)])
    order = np.argsort(stored)

    # Each group's strip holds its products with the numbers and with the groups before it.
    pairs = iter(tables.pairs)
    strips = []
    for j, (group, cross) in enumerate(zip(groups, tables.crosses, strict=True)):
        earlier = [group.transposed @ (g.transposed @ next(pairs)).T for g in groups[:j]]
        strips.append(np.hstack([group.transposed @ cross[layout.rows].T, *map(_dense, earlier)]))

    matrix, start = np.empty((len(stored), len(stored))), len(layout.rows)
    matrix[:start, :start] = tables.numbers[layout.rows][:, layout.rows]
    for group, strip, square in zip(kept, strips, tables.squares, strict=False):
        stop = start + len(group.columns)
        matrix[start:stop, :start], matrix[:start, start:stop] = strip, strip.T
        matrix[start:stop, start:stop] = _dense((group.transposed * square) @ group.coding)
        start = stop
    absorbed = None
    if layout.absorbs:
        last = groups[-1]
        absorbed = DiagonalFactor(
            last.columns, last.transposed @ tables.squares[-1], strips[-1][:, order]
        )
    return Gram(matrix[order][:, order], stored[order], absorbed)


def _dense(matrix: Coding) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())
