"""X'WX in the two forms that the elastic net needs: as a Gram matrix, or as its few rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from glmkit.arrays import Floats, Mask, row_squares
from glmkit.linalg.gram import Gram
from glmkit.linalg.inverse import by_cholesky, eliminate

# Columns may be dependent, so each solve is damped by this share of the diagonal. That shortens
# steps, and does not move the point where they end.
DAMPING = 1e-11


class Curvature(Protocol):
    """The second derivatives of a loss."""

    def diagonal(self) -> Floats:
        """Give the diagonal."""

    def scaled(self, factor: float) -> "Curvature":
        """Give a multiple."""

    def times(self, vector: Floats) -> Floats:
        """Multiply a vector."""

    def solve(self, active: Mask, ridge: Floats, vector: Floats) -> Floats:
        """Solve with `ridge` added to the diagonal, over the active columns. The rest get 0."""

    def effective_df(self, active: Mask, ridge: Floats) -> float:
        """Give the trace of the hat matrix of a ridge fit to the active columns."""


@dataclass(frozen=True, eq=False)
class GramCurvature:
    """X'WX itself. A large factor's block is diagonal, and is eliminated in each solve."""

    gram: Gram

    @cached_property
    def damping(self) -> Floats:
        return DAMPING * self.diagonal() + 1e-300

    def diagonal(self) -> Floats:
        return self.gram.diagonal()

    def scaled(self, factor: float) -> "GramCurvature":
        matrix, columns, large = self.gram
        if large is not None:
            large = large._replace(diagonal=factor * large.diagonal, cross=factor * large.cross)
        return GramCurvature(Gram(factor * matrix, columns, large))

    def times(self, vector: Floats) -> Floats:
        return self.gram.times(vector)

    def solve(self, active: Mask, ridge: Floats, vector: Floats) -> Floats:
        result, ridge = np.zeros(len(vector)), ridge + self.damping
        if self.gram.absorbed is None:
            used = active.nonzero()[0]
            square = self.gram.matrix.take(used, 0).take(used, 1)
            result[used] = _solve(square, ridge[used], vector[used])
            return result
        reduced = eliminate(self.gram.plus(ridge), active)
        assert reduced.means is not None
        assert reduced.extra is not None
        columns, levels = reduced.columns, reduced.levels
        within = vector[columns] - vector[levels] @ reduced.means
        result[columns] = _solve(reduced.matrix, self.damping[columns], within)
        result[levels] = (reduced.extra * vector)[levels] - reduced.means @ result[columns]
        return result

    def effective_df(self, active: Mask, ridge: Floats) -> float:
        ridge = ridge + self.damping
        inverse = by_cholesky(eliminate(self.gram.plus(ridge), active), math.inf)
        return math.nan if inverse is None else float(active.sum() - ridge @ inverse.diagonal())


@dataclass(frozen=True, eq=False)
class RowCurvature:
    """X and W, for more columns than rows. No solve is larger than the rows make necessary."""

    columns: Floats  # columns x rows
    weight: Floats

    def diagonal(self) -> Floats:
        return np.asarray(np.einsum("ij,ij,j->i", self.columns, self.columns, self.weight))

    def scaled(self, factor: float) -> "RowCurvature":
        return RowCurvature(self.columns, factor * self.weight)

    def times(self, vector: Floats) -> Floats:
        moved = vector.nonzero()[0]
        few = 4 * len(moved) < len(vector)
        eta = vector[moved] @ self.columns[moved] if few else vector @ self.columns
        return np.asarray(self.columns @ (self.weight * eta))

    def solve(self, active: Mask, ridge: Floats, vector: Floats) -> Floats:
        result, rows = np.zeros(len(vector)), len(self.weight)
        scaled = self.columns[active] * np.sqrt(self.weight)
        ridge, vector = ridge[active], vector[active]
        damping = DAMPING * row_squares(scaled) + 1e-300
        shrunk = ridge > 1e3 * damping
        if np.count_nonzero(shrunk) <= rows:
            result[active] = _solve(scaled @ scaled.T, ridge + damping, vector)
            return result
        # Woodbury's identity takes out the columns that have a ridge, and leaves the others.
        scale, others = 1 / np.sqrt(ridge[shrunk]), scaled[~shrunk]
        unit, pull = scaled[shrunk] * scale[:, None], vector[shrunk] * scale
        solved = _solve(unit.T @ unit, np.ones(rows), np.vstack([pull @ unit, others]).T)
        step = np.empty(len(vector))
        step[~shrunk] = _solve(
            others @ solved[:, 1:],
            (ridge + damping)[~shrunk],
            vector[~shrunk] - others @ solved[:, 0],
        )
        step[shrunk] = scale * (pull - unit @ (solved[:, 0] + solved[:, 1:] @ step[~shrunk]))
        result[active] = step
        return result

    def effective_df(self, active: Mask, ridge: Floats) -> float:
        ridge = (ridge + DAMPING * self.diagonal())[active, None]
        sizes = np.linalg.svdvals(self.columns[active] * np.sqrt(self.weight / ridge)) ** 2
        return float((sizes / (1 + sizes)).sum())


def _solve(square: Floats, ridge: Floats, right: Floats) -> Floats:
    """Solve by Cholesky, with more on the diagonal if rounding has left the matrix indefinite."""
    if not len(right):
        return right
    for _ in range(20):
        ridged = square.copy()
        ridged.ravel()[:: len(ridged) + 1] += ridge
        _, solution, failed = lapack.dposv(ridged.T, right, overwrite_a=True)
        if not failed:
            break
        ridge = 10 * ridge
    return np.asarray(solution)
