"""All that a linear mixed model needs of its rows: the cross-products of [Z X y].

X is first made orthonormal, and y is replaced by its least-squares residual. The model is the
same, and no digits are lost to a column's scale or origin when the groups are eliminated.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Mask
from glmkit.core.solution import Restriction
from glmkit.design.block import Block, Tables
from glmkit.design.layout import Combination
from glmkit.errors import LimitError
from glmkit.linalg.gram import Gram, assemble
from glmkit.linalg.grouped import GroupedGram
from glmkit.linalg.inverse import MAX_DENSE_ROOT
from glmkit.linalg.rank import Rank, find_rank, generic_weights
from glmkit.models.mixed.structure import RandomStructure
from glmkit.solvers.task import refuse_overflow
from glmkit.sources.source import MemorySource, Source

MAX_BORDER = 200_000_000  # fixed effects x random effects, each copy of which takes 1.6 GB


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """Those of Z, the columns X @ basis, and the response less X @ origin."""

    random: GroupedGram
    border: Floats  # (columns, then the response) x random effects
    square: Floats  # of the columns and the response
    basis: Floats  # coefficients x columns
    origin: Floats
    rank: Rank
    plain: Gram  # X'WX
    response_squares: float  # y'Wy

    @classmethod
    def take(cls, source: Source, structure: RandomStructure) -> "CrossProducts":
        """Go through the rows twice: for least squares, and then for the products."""
        layout = source.layout
        _check_size(layout.width, structure.pattern.size)

        def normal_equations(block: Block) -> tuple[Tables, Combination, float]:
            y = _response(block)
            weighted = y if block.weights is None else y * block.weights
            return block.tables(block.weights), block.transposed(weighted), np.dot(weighted, y)

        tables, totals, squares = source.sum(normal_equations)
        if not math.isfinite(tables.numbers.sum() + squares):
            raise refuse_overflow()
        plain = assemble(layout, tables)
        rank = find_rank(plain, np.ones(layout.width, bool), source, _weights, tables.numbers[0, 0])
        basis = rank.inverse.dense().root
        origin = rank.inverse.solve(layout.contract(totals))
        combination = layout.expand(np.column_stack([basis, -origin]))
        count = basis.shape[1] + 1

        def products(rows: MemorySource) -> tuple[GroupedGram, Floats, Floats]:
            # Tiles add into the same arrays, or each would cost as much as there are groups.
            random, square = GroupedGram.zeros(structure.pattern), np.zeros((count, count))
            border = np.zeros((count, structure.pattern.size))
            for block in rows.each(lambda block: block):
                for piece in block.pieces(count):
                    columns = piece.times(combination).T
                    columns[-1] += _response(piece)
                    weighted = columns if piece.weights is None else columns * piece.weights
                    placed, effects = structure.rows(piece), structure.effects(piece)
                    placed.gram(effects, piece.weights, onto=random)
                    placed.totals(effects, weighted, onto=border)
                    square += np.dot(weighted, columns.T)
            return random, border, square

        random, border, square = source.portions(products)
        return cls(random, border, square, basis, origin, rank, plain, float(squares))

    @cached_property
    def log_volume(self) -> float:
        """What the basis adds to the log-determinant of X'V^-1 X."""
        kept = self.basis[self.rank.kept]
        return 2 * float(np.linalg.slogdet(kept)[1]) if len(kept) == kept.shape[1] else math.nan

    @property
    def probe(self) -> Floats | None:
        """A vector that has a non-zero product with any row that is not estimable."""
        null = self.rank.null
        return None if null is None else null @ generic_weights(null.shape[1])

    @cached_property
    def coordinates(self) -> Floats:
        """R, where X = (X @ basis) @ R."""
        kept, null = self.rank.kept, self.rank.null
        result = np.zeros(self.basis.T.shape)
        result[:, kept] = np.linalg.inv(self.basis[kept])
        if null is not None:
            vectors = null.toarray()
            result[:, ~kept] = -result[:, kept] @ vectors[kept] @ np.linalg.inv(vectors[~kept])
        return result

    def restricted(self, restriction: Restriction, source: Source) -> "CrossProducts":
        """Give those of a sub-model, whose columns and response are combinations of these."""
        rank = self.rank._replace(kept=restriction.free)
        if self.rank.null is not None:  # dropping a column can free one that was aliased
            rank = find_rank(self.plain, restriction.free, source, _weights, self.rank.weight)
        moves = unit_rows(rank.kept).T
        if restriction.directions is not None:
            moves = np.hstack([moves, restriction.directions])
        within, upper = np.linalg.qr(self.coordinates @ moves)
        basis = linalg.solve_triangular(upper, moves.T, trans="T").T if upper.size else moves
        gap = self.coordinates @ (self.origin - restriction.values)
        change = linalg.block_diag(within.T, np.ones((1, 1)))
        change[-1, :-1] = gap - within @ (gap @ within)
        return replace(
            self,
            border=change @ self.border,
            square=change @ self.square @ change.T,
            basis=basis,
            origin=restriction.values + basis @ (gap @ within),
            rank=rank,
        )


def _response(block: Block) -> Floats:
    return block.y if block.offset is None else block.y - block.offset


def _weights(block: Block) -> Floats | None:
    return block.weights


def unit_rows(chosen: Mask) -> Floats:
    """Give these rows of the identity matrix."""
    return np.asarray(np.flatnonzero(chosen)[:, None] == np.arange(len(chosen)), float)


def _check_size(columns: int, effects: int) -> None:
    if columns > MAX_DENSE_ROOT or columns * effects > MAX_BORDER:
        raise LimitError(
            f"The model has {columns:,} fixed and {effects:,} random effects. The limit is "
            f"{MAX_DENSE_ROOT:,} fixed effects, and {MAX_BORDER:,} for the product of the two. "
            "Make a factor with many levels a random term, or pool its rare levels."
        )
