"""The normal equations of the dummies, D'WD a = b.

The largest factor's block is diagonal, so it is eliminated. Conjugate gradients (Hestenes and
Stiefel, 1952) solve for the other levels, with the cross-tables in place of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask
from glmkit.design.layout import Coding
from glmkit.errors import ConvergenceError
from glmkit.models.absorbed.connections import Connections
from glmkit.models.absorbed.factors import Factors
from glmkit.models.absorbed.schur import Schur, compact_schur, reciprocal
from glmkit.sources.threads import in_order

MAX_STEPS = 20_000
_BRISK = 0.3  # the most that a step may leave of the squared residual, on average


class Goal(NamedTuple):
    """When to stop, for the projection of a column on the dummies."""

    squares: float  # the column's weighted sum of squares
    tolerance: float  # for the error, relative to the length of what the dummies leave
    slack: float = 0.0  # for the error, relative to the length of what they explain

    def allowed(self, explained: float) -> float:
        left = max(self.squares - explained, 1e-10 * self.squares)
        return max(self.tolerance**2 * left, self.slack**2 * explained, 1e-27 * self.squares)


class Solved(NamedTuple):
    """Solutions a, and what is left of the right sides: b - D'WD a."""

    effects: Floats
    residuals: Floats


@dataclass(eq=False)
class NormalEquations:
    """The equations at one set of weights."""

    connections: Connections
    codes: Sequence[Integers]  # of all the rows; not needed for one factor
    weights: Floats
    totals: Floats  # of the weights in each level
    threads: int = 1
    weak: bool = False  # whether the levels have turned out to be weakly connected
    held: Mask | None = None  # levels to keep at zero

    def __post_init__(self) -> None:
        spans, (largest, *others) = self.connections.factors.spans, self.connections.needed
        self.first = spans[largest]
        self.rest = np.r_[(np.zeros(0, np.intp), *(spans[j] for j in others))]
        self.shares = reciprocal(self.totals[self.first])
        self.others = Factors(tuple(self.connections.factors.sizes[j] for j in others))
        self.crosses = [self._table(largest, j) for j in others]
        self.pairs = {
            (i, j): self._table(others[i], others[j])
            for i, j in combinations(range(len(others)), 2)
        }
        self.schur = self._compact() if self.weak and others else self._by_rows()

    def solve(self, sides: Floats, goals: Sequence[Goal]) -> Solved:
        """Solve for each row of `sides`."""
        found = self._attempt(sides, goals)
        if found is None and not self.weak:
            self.weak, self.schur = True, self._compact()
            found = self._attempt(sides, goals)
        if found is None:
            raise ConvergenceError(
                f"The absorbed effects were still changing after {MAX_STEPS:,} steps, as few rows "
                "connect their levels. Absorb fewer factors, or coarser ones."
            )
        return found

    def unseen(self, effects: Floats) -> Floats:
        """Give the part of each row of `effects` that adds up to zero in every row of the data."""
        sides, goals = np.zeros_like(effects), []
        for side, rest in zip(sides, effects[:, self.rest], strict=True):
            side[self.rest] = self.schur.times(rest)
            goals.append(Goal(float(rest**2 @ self.totals[self.rest]), 1e-12))
        result = np.zeros_like(effects)
        result[:, self.rest] = (effects - self.solve(sides, goals).effects)[:, self.rest]
        for each in result:
            each[self.first] = -self.shares * self.schur.down(each[self.rest])
        return result

    def _attempt(self, sides: Floats, goals: Sequence[Goal]) -> Solved | None:
        effects, residuals, schur = np.zeros_like(sides), np.zeros_like(sides), self.schur
        effects[:, self.first] = sides[:, self.first] * self.shares
        if not self.rest.size:
            return Solved(effects, residuals)
        failed = False

        def solve_one(row: int) -> None:
            nonlocal failed
            means = effects[row, self.first]
            explained = float(means @ sides[row, self.first])
            side = sides[row, self.rest] - schur.up(means)
            found = None if failed else _descend(schur, side, explained, goals[row], self.weak)
            if found is None:
                failed = True
                return
            effects[row, self.rest], residuals[row, self.rest] = found
            means -= self.shares * schur.down(found.effects)

        list(in_order(solve_one, range(len(sides)), self.threads))
        return None if failed else Solved(effects, residuals)

    def _table(self, i: int, j: int) -> Coding:
        """Give the weights of the pairs of levels: dense, or else with an entry for each row."""
        sizes, a, b = self.connections.factors.sizes, self.codes[i], self.codes[j]
        table = sparse.coo_array((self.weights, (a, b)), (sizes[i], sizes[j]))
        return table.toarray() if sizes[i] * sizes[j] <= 2 * len(a) else table

    def _free_totals(self) -> Floats:
        totals = self.totals[self.rest]
        return totals if self.held is None else totals * ~self.held[self.rest]

    def _compact(self) -> Schur:
        diagonal, free = self.totals[self.rest], self._free_totals() > 0
        return compact_schur(self.shares, self.crosses, self.pairs, diagonal, free, self.others)

    def _by_rows(self) -> Schur:
        """Use the tables as they are, which is quickest where a few steps are enough."""
        spans, diagonal, shares = self.others.spans, self.totals[self.rest], self.shares
        crosses = [(span, c, c.T) for span, c in zip(spans, self.crosses, strict=True)]
        pairs = [(spans[i], spans[j], table, table.T) for (i, j), table in self.pairs.items()]
        scale = reciprocal(self._free_totals())

        def down(rest: Floats) -> Floats:
            return np.asarray(sum(table @ rest[span] for span, table, _ in crosses))

        def up(first: Floats) -> Floats:
            return np.concatenate([transposed @ first for _, _, transposed in crosses])

        def times(rest: Floats) -> Floats:
            result = diagonal * rest - up(shares * down(rest))
            for one, other, table, transposed in pairs:
                result[one] += table @ rest[other]
                result[other] += transposed @ rest[one]
            return result

        return Schur(times, lambda residual: scale * residual, down, up)


def _descend(
    schur: Schur, side: Floats, explained: float, goal: Goal, patient: bool
) -> Solved | None:
    """Run conjugate gradients. Unless `patient`, give up as soon as progress is slow."""
    solution, residual = np.zeros(len(side)), side
    direction = schur.precondition(residual)
    first = size = float(residual @ direction)
    for step in range(MAX_STEPS):
        if size <= goal.allowed(explained):
            return Solved(solution, residual)
        if not patient and size > first * _BRISK ** (step - 3):
            break
        product = schur.times(direction)
        curvature = float(direction @ product)
        if not curvature > 0:  # which is right only if what is left is rounding error
            return Solved(solution, residual) if size <= 1e-14 * goal.squares else None
        length = size / curvature
        solution += length * direction
        residual = residual - length * product
        explained += length * size
        scaled, before = schur.precondition(residual), size
        size = float(residual @ scaled)
        direction = scaled + (size / before) * direction
    return None
