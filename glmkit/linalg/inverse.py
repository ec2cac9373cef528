"""The inverse of X'WX: by Cholesky where that is accurate, and by a tiled QR where it is not."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from glmkit.arrays import Floats, Integers, Mask, all_true, largest, row_squares
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import LimitError
from glmkit.linalg.gram import Gram
from glmkit.sources.source import Source

Weigh = Callable[[Block], Floats | None]

# Cholesky loses about log10 of the largest variance inflation in digits. Up to here, 8 are left.
MAX_INFLATION = 1e8
MAX_DENSE_ROOT = 3_000  # coefficients


@dataclass(frozen=True, eq=False)
class Inverse:
    """The matrix root @ root.T + diag(extra), with zeros for the columns that were left out.

    `extra` comes from an absorbed factor, so 100,000 levels need no dense square. If several
    parts of a model have the factor, `blocks`.T @ `blocks` takes the place of diag(extra).
    """

    root: Floats
    extra: Floats | None = None
    accurate: bool = field(default=True)  # False when the columns are close to dependent
    blocks: sparse.csr_array | None = None  # each row is in one level; `extra` is the diagonal

    @classmethod
    def with_blocks(cls, root: Floats, blocks: sparse.csr_array, accurate: bool) -> "Inverse":
        """Make root @ root.T + blocks.T @ blocks."""
        is_diagonal = np.diff(blocks.indptr).max() <= 1
        return cls(root, blocks.power(2).sum(axis=0), accurate, None if is_diagonal else blocks)

    @property
    def level_root(self) -> sparse.csr_array | None:
        """The A for which A'A is the absorbed factor's own part of the matrix."""
        if self.extra is None or self.blocks is not None:
            return self.blocks
        return sparse.csr_array(sparse.diags_array(np.sqrt(self.extra)))

    def dense(self) -> "Inverse":
        """Give the same matrix as a root alone, with a column for each free coefficient."""
        if (levels := self.level_root) is None:
            return self
        if len(self.root) > MAX_DENSE_ROOT:
            raise LimitError(
                f"This takes up to {MAX_DENSE_ROOT:,} coefficients, and the model has "
                f"{len(self.root):,}. Pool the levels of its largest factor."
            )
        own = levels[np.flatnonzero(abs(levels).sum(axis=1))].toarray()
        return Inverse(np.hstack([self.root, own.T]), accurate=self.accurate)

    def solve(self, vector: Floats) -> Floats:
        """Multiply a vector, or a matrix of columns."""
        result: Floats = self.root.dot(self.root.T.dot(vector))
        if self.blocks is not None:
            return np.asarray(result + self.blocks.T @ (self.blocks @ vector))
        return result if self.extra is None else result + (vector.T * self.extra).T

    def diagonal(self) -> Floats:
        """Give the diagonal."""
        squares = row_squares(self.root)
        return squares if self.extra is None else squares + self.extra

    def matrix(self, columns: Integers | slice = slice(None)) -> Floats:
        """Give the dense matrix, or the square part for some columns."""
        root = self.root[columns]
        result = root @ root.T
        if self.blocks is not None:
            own = self.blocks[:, np.arange(len(self.root))[columns]]
            result += (own.T @ own).toarray()
        elif self.extra is not None:
            result[np.diag_indices_from(result)] += self.extra[columns]
        return result

    def quadratic(self, layout: Layout) -> Callable[[Block], Floats]:
        """Make the function that gives x'Vx for each row x of a block."""
        root, rank = layout.expand(self.root[: layout.width]), self.root.shape[1]
        extra = None if self.extra is None else layout.expand(self.extra)

        def quadratic_forms(block: Block) -> Floats:
            parts = (piece.times(root) for piece in block.pieces(rank))
            squares = np.concatenate([row_squares(part) for part in parts])
            return squares if extra is None else squares + block.times(extra)  # dummies: x^2 = x

        return quadratic_forms


class Reduced(NamedTuple):
    """The free part of X'WX after an absorbed factor has been eliminated."""

    matrix: Floats  # the Schur complement
    squares: Floats  # of its columns, before the elimination
    columns: Integers
    width: int
    levels: Integers | None = None  # the free absorbed columns
    means: Floats | None = None  # levels x columns: each column's weighted mean in each level
    extra: Floats | None = None

    def spread(self, small: Floats) -> Floats:
        """Turn coefficients of the columns, less their level means, into the model's."""
        if len(self.columns) == self.width:
            return small
        result = np.zeros((self.width, small.shape[1]))
        result[self.columns] = small
        if self.means is not None:
            result[self.levels] = -self.means @ small
        return result


def eliminate(gram: Gram, free: Mask) -> Reduced:
    """Keep the free columns, and take the absorbed factor out by a Schur complement."""
    matrix, columns, keep = gram.matrix, gram.columns, free[gram.columns]
    if not all_true(keep):
        matrix, columns = matrix[keep][:, keep], columns[keep]
    if gram.absorbed is None:
        return Reduced(matrix, matrix.diagonal(), columns, len(free))
    levels, diagonal, cross = gram.absorbed
    used = free[levels] & (diagonal > 0)
    levels, diagonal, cross = levels[used], diagonal[used], cross[used][:, keep]
    means, extra = cross / diagonal[:, None], np.zeros(len(free))
    extra[levels] = 1 / diagonal
    schur = matrix - cross.T @ means
    return Reduced(schur, matrix.diagonal(), columns, len(free), levels, means, extra)


def by_cholesky(reduced: Reduced, max_inflation: float = MAX_INFLATION) -> Inverse | None:
    """Invert, or give None if the matrix is not positive definite or too close to singular."""
    root = reduced.matrix
    if root.size:
        factor, failed = lapack.dpotrf(root)
        if failed:
            return None
        root = lapack.dtrtri(factor, overwrite_c=True)[0]
        if not largest(row_squares(root) * reduced.squares) < max_inflation:
            return None
    return Inverse(reduced.spread(root), reduced.extra)


def triangle(reduced: Reduced, source: Source, weigh: Weigh) -> Floats:
    """Give R of the QR decomposition of the weighted columns, one tile at a time."""
    count = len(reduced.columns)
    columns = source.layout.expand(reduced.spread(np.eye(count)))

    def merge(a: Floats, b: Floats) -> Floats:
        return np.asarray(np.linalg.qr(np.vstack([a, b]), mode="r"))

    def block_triangle(block: Block) -> Floats:
        result = np.zeros((count, count))
        for piece in block.pieces(count):
            rows, weight = piece.times(columns), weigh(piece)
            result = merge(result, rows if weight is None else rows * np.sqrt(weight)[:, None])
        return result

    return source.sum(block_triangle, merge)


def invert(gram: Gram, free: Mask, source: Source, weigh: Weigh) -> Inverse:
    """Invert X'WX over columns that are known to be independent."""
    reduced = eliminate(gram, free)
    inverse = by_cholesky(reduced)
    if inverse is not None:
        return inverse
    factor = triangle(reduced, source, weigh)
    # Weights that have all but vanished leave a pivot of pure rounding error. Step no further
    # that way than the error allows.
    floor = np.maximum(1e-15 * np.sqrt(reduced.squares), 1e-140)
    np.fill_diagonal(
        factor, np.copysign(np.maximum(abs(factor.diagonal()), floor), factor.diagonal())
    )
    return Inverse(reduced.spread(lapack.dtrtri(factor)[0]), reduced.extra, accurate=False)
