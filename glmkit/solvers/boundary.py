"""Newton steps that keep every mean valid, for links whose maximum can lie on a boundary.

The bounds are linear in the coefficients, so each step is a quadratic programme. It is solved as
a least-distance problem (Lawson and Hanson 1974, chapter 23), over the few rows that bind.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.design.block import Block
from glmkit.families import Family
from glmkit.solvers.newton import Point
from glmkit.solvers.task import Task

MAX_COLUMNS = 200
_ROUNDS = 20


class _Constraints(NamedTuple):
    """`rows @ step >= -room`, with how far the last step went beyond each."""

    rows: Floats
    room: Floats
    excess: Floats

    def joined(self, other: "_Constraints") -> "_Constraints":
        return _Constraints(*map(np.concatenate, zip(self, other, strict=True)))

    def worst(self, count: int) -> "_Constraints":
        chosen = _largest_distinct(self.excess, count)
        return _Constraints(*(values[chosen] for values in self))


@dataclass(frozen=True)
class WithinBounds:
    """Gives the best step that leaves each linear predictor a margin inside its bounds."""

    task: Task
    margin: float
    precise: bool

    def __call__(self, coef: Floats, point: Point) -> Floats:
        inverse = point.invert()
        predictor = self.task.predictor(coef, self.precise)
        step = unbounded = inverse.solve(point.score)
        binding = None
        for _ in range(_ROUNDS):
            violated = self._violated(predictor, step)
            if not violated.room.size:
                break
            binding = violated if binding is None else binding.joined(violated)
            shortfall = -binding.room - binding.rows @ unbounded
            step = unbounded + inverse.root @ _shortest(binding.rows @ inverse.root, shortfall)
        return step

    def _violated(self, predictor: Callable[[Block], Floats], step: Floats) -> _Constraints:
        layout, family, margin = self.task.source.layout, self.task.family, self.margin
        combination, columns = layout.expand(step), layout.expand(np.eye(layout.width))
        most = 3 * layout.width

        def worst_rows(block: Block) -> _Constraints:
            move = block.times(combination)
            if block.idle is not None:
                move[block.idle] = 0
            room = _room(family, predictor(block), block.y, move < 0, margin)
            excess = np.abs(move) - room
            rows = np.flatnonzero(excess > margin / 2)
            rows = rows[_largest_distinct(excess[rows], most)]
            inward = block.take(rows).times(columns) * -np.sign(move[rows, None])
            return _Constraints(inward, room[rows], excess[rows])

        return self.task.source.sum(worst_rows, lambda a, b: a.joined(b).worst(most))


def _room(family: Family, eta: Floats, y: Floats, falls: Mask, margin: float) -> Floats:
    """Give how far each row may move its way. Only a response at the bound may go all the way:
    for the others, the deviance rises steeply there."""
    low, high = family.bounds
    bound = np.where(falls, low, high)
    first, last = family.ends
    least, most = family.mean_range
    may_touch = ((bound == first) & (y <= least)) | ((bound == last) & (y >= most))
    return np.asarray(np.maximum(np.abs(eta - bound) - margin, 0) * np.where(may_touch, 1, 0.9))


def _largest_distinct(values: Floats, count: int) -> Integers:
    return np.unique(values, return_index=True)[1][-count:]


def _shortest(rows: Floats, least: Floats) -> Floats:
    """Give the shortest u with rows @ u >= least; NaN if none is found."""
    from scipy.optimize import nnls

    lengths = np.linalg.norm(rows, axis=1)
    unit = (least / lengths).max()
    system = np.vstack([rows.T, least / unit]) / lengths
    target = np.eye(1, len(system), len(system) - 1)[0]
    try:
        residual = system @ nnls(system, target)[0] - target
    except (RuntimeError, ValueError):  # too many iterations, or values that are not finite
        return np.full(rows.shape[1], math.nan)
    return np.asarray(-unit * residual[:-1] / residual[-1])
