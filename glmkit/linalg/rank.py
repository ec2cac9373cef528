"""Finding aliased columns. As in R, a column goes when the columns before it explain it."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block
from glmkit.linalg.gram import Gram
from glmkit.linalg.inverse import (
    Inverse,
    Reduced,
    Weigh,
    by_cholesky,
    eliminate,
    invert,
    triangle,
)
from glmkit.sources.source import Source

TOLERANCE = 1e-11  # of a column's length: what the earlier columns must leave of it
_NOISE = 1e-7  # of a null vector's largest scaled entry
_FEW_VECTORS = 16
_GENERIC = np.random.default_rng(0).uniform(1, 2, 256)  # seeding takes longer than a small pass


class Rank(NamedTuple):
    """The columns that the data can tell apart, and the directions that they cannot see."""

    kept: Mask
    inverse: Inverse
    null: sparse.csc_array | None  # columns x dropped, with X @ null = 0; None at full rank
    sizes: Floats  # the root mean square of each column
    weight: float  # the total of the rows' weights

    @property
    def inflation(self) -> float:
        """The largest variance inflation, uncentred: the factor by which rounding error grows."""
        return float((self.inverse.diagonal() * self.sizes**2).max(initial=0)) * self.weight


def generic_weights(count: int) -> Floats:
    """Give fixed weights that have no pattern, to test many directions in one product."""
    if count <= len(_GENERIC):
        return _GENERIC[:count].copy()
    return np.random.default_rng(0).uniform(1, 2, count)


def find_rank(
    gram: Gram,
    free: Mask,
    source: Source,
    weigh: Weigh,
    total_weight: float,
    squares: Floats | None = None,
) -> Rank:
    """Invert X'WX over the free columns, leaving out those that are aliased.

    For columns that were partialled, `squares` are their sums of squares before it.
    """
    partialled = squares is not None
    squares = gram.diagonal() if squares is None else squares
    kept, sizes = free & (squares > 0.0), np.sqrt(squares / (total_weight or 1))
    empty = (free ^ kept).nonzero()[0]
    reduced = eliminate(gram, kept)
    if partialled:
        reduced = reduced._replace(squares=squares[reduced.columns])
    inverse = by_cholesky(reduced)
    if inverse is not None and not empty.size:
        return Rank(kept, inverse, None, sizes, total_weight)

    null = sparse.csc_array(
        (np.ones(len(empty)), empty, range(len(empty) + 1)), (len(free), len(empty))
    )
    if inverse is None:
        lengths = np.sqrt(squares)
        vectors = None if source.is_small else _null_by_cholesky(reduced, source, weigh)
        if vectors is None:
            vectors = reduced.spread(_null_by_qr(triangle(reduced, source, weigh), reduced.squares))
        vectors, dropped = _echelon(vectors, lengths)
        kept[dropped] = False
        # Scaled so, a row that the fit cannot estimate gives a product of about 1.
        null = sparse.hstack([null, sparse.csc_array(vectors * np.sqrt(total_weight))], "csc")
        inverse = invert(gram, kept, source, weigh)
    return Rank(kept, inverse, null if null.shape[1] else None, sizes, total_weight)


def _null_by_cholesky(reduced: Reduced, source: Source, weigh: Weigh) -> Floats | None:
    """Find exact aliasing from X'WX, and confirm it on the rows. None if a QR has to decide."""
    scale = np.sqrt(reduced.squares)
    factor, pivots, rank, _ = lapack.dpstrf(reduced.matrix / np.outer(scale, scale), tol=1e-9)
    if rank and factor[0, 0] ** 2 <= 1e-9:  # LAPACK accepts any positive first pivot
        rank = 0
    small = np.zeros((len(scale), len(scale) - rank))
    if not small.size:
        return None
    small[pivots[rank:] - 1] = np.eye(small.shape[1])
    if rank:
        upper = factor[:rank]
        small[pivots[:rank] - 1] = -linalg.solve_triangular(upper[:, :rank], upper[:, rank:])
    vectors = reduced.spread(small / scale[:, None])
    probe = source.layout.expand(vectors @ generic_weights(vectors.shape[1]))

    def left_over(block: Block) -> float:
        squares, weight = block.times(probe) ** 2, weigh(block)
        return float(squares.sum() if weight is None else squares @ weight)

    return vectors if source.sum(left_over) < TOLERANCE**2 else None


def _null_by_qr(factor: Floats, squares: Floats) -> Floats:
    """Take the columns of R in order, and give a null vector for each that adds nothing."""
    count = len(squares)
    basis = np.zeros((count, count))
    recipes = np.zeros((count, count))
    rank = 0
    null = []
    for j in range(count):
        left, recipe = factor[:, j].copy(), np.eye(1, count, j)[0]
        for _ in range(2):  # Gram-Schmidt is accurate when it is done twice
            shares = basis[:rank] @ left
            left -= shares @ basis[:rank]
            recipe -= shares @ recipes[:rank]
        length = np.linalg.norm(left)
        if length < TOLERANCE * np.sqrt(squares[j]):
            null.append(recipe)
        else:
            basis[rank], recipes[rank] = left / length, recipe / length
            rank += 1
    return np.reshape(null, (len(null), count)).T


def _echelon(vectors: Floats, lengths: Floats) -> tuple[Floats, list[int]]:
    """Reduce null vectors until each ends in a column of its own, which is the one to drop."""
    scaled = (vectors * lengths[:, None]).T.copy()
    waiting, dropped = np.ones(len(scaled), bool), []
    scaled /= np.abs(scaled).max(axis=1, keepdims=True, initial=0)
    last = len(lengths)
    while waiting.any():
        last -= 1
        sizes = np.abs(scaled[:, last]) * waiting
        best = sizes.argmax()
        if sizes[best] > _NOISE:
            waiting[best] = False
            dropped.append(last)
            others = np.flatnonzero(scaled[:, last])
            others = others[others != best]
            scaled[others] -= np.outer(scaled[others, last] / scaled[best, last], scaled[best])
            scaled[others] /= np.abs(scaled[others]).max(axis=1, keepdims=True, initial=0)
    # Rounding errors in columns far from zero cancel each other, so clearing one exposes the rest.
    # They are cleared only where there are enough vectors for sparsity to matter.
    scaled[np.abs(scaled) < (1e-11 if len(scaled) > _FEW_VECTORS else 1e-14)] = 0

    return (scaled / np.where(lengths > 0, lengths, 1)).T, dropped
