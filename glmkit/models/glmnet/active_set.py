"""The minimum of a quadratic plus the elastic net's penalty, by an active-set method.

With the signs of the coefficients fixed, the penalty is smooth and one linear solve gives the
minimum. So the search is over signs (Osborne, Presnell and Turlach, 2000), and zeros are exact.
Several fits, such as the folds of a cross-validation, go side by side: arrays are fits x columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.models.glmnet.curvature import Curvature

_SLACK = 1 + 1e-10  # a slope must pass its threshold by more than rounding error
_FEW = 20  # columns that may always enter at once


class Penalty(NamedTuple):
    """sum(lasso * |b| + ridge * b^2 / 2) over the free columns. The others stay at 0."""

    lasso: Floats
    ridge: Floats
    free: Mask

    def value(self, coef: Floats) -> Floats:
        """Give each fit's penalty."""
        return np.asarray((self.lasso * np.abs(coef) + 0.5 * self.ridge * coef * coef).sum(axis=1))

    def scaled(self, size: float) -> "Penalty":
        """Give a multiple of the penalty."""
        return Penalty(size * self.lasso, size * self.ridge, self.free)

    def take(self, fits: Integers | Mask) -> "Penalty":
        """Give the penalties of some of the fits."""
        return Penalty(self.lasso[fits], self.ridge[fits], self.free[fits])


def times(curvatures: Sequence[Curvature], vectors: Floats) -> Floats:
    """Multiply each fit's vector by its curvature."""
    return np.array([c.times(v) for c, v in zip(curvatures, vectors, strict=True)])


def minimise_quadratic(
    curvatures: Sequence[Curvature], gradient: Floats, start: Floats, penalty: Penalty
) -> tuple[Floats, Floats]:
    """Minimise, given the quadratic's gradient at the start. Gives the gradient there too."""
    coef, gradient = start.copy(), gradient.copy()
    settled = np.zeros(len(coef), bool)  # whether a fit is at the minimum for its signs
    finished = settled.copy()
    for _ in range(100 + 2 * coef.shape[1]):
        entering = _entering(coef, gradient, penalty)
        fits = ((entering.any(axis=1) | ~settled) & ~finished).nonzero()[0]
        if not fits.size:
            break
        own, shrink = [curvatures[i] for i in fits.tolist()], penalty.take(fits)
        before, slope = coef[fits], gradient[fits]
        signs, step = _newton_step(own, before, slope, shrink, entering[fits])
        after, change, whole = _projected_search(own, before, slope, shrink, signs, step)
        # From a minimum, some column that enters moves the right way, unless it is rounding error.
        finished[fits] = settled[fits] & ((after == 0) == (before == 0)).all(axis=1)
        coef[fits], gradient[fits], settled[fits] = after, slope + change, whole
    return coef, gradient


def _entering(coef: Floats, gradient: Floats, penalty: Penalty) -> Mask:
    """Mark the zeros that break the optimality conditions.

    Only the worst enter, so that the active set at most doubles and is seldom too large to solve.
    """
    entering: Mask = (np.abs(gradient) > _SLACK * penalty.lasso) & (coef == 0) & penalty.free
    if np.count_nonzero(entering) > _FEW:
        for i, marks in enumerate(entering):
            candidates = (marks & (penalty.lasso[i] > 0)).nonzero()[0]
            room = max(_FEW, int(np.count_nonzero(coef[i])))
            if len(candidates) > room:
                excess = np.abs(gradient[i, candidates]) / penalty.lasso[i, candidates]
                marks[candidates[np.argpartition(excess, -room)[:-room]]] = False
    return entering


def _newton_step(
    curvatures: Sequence[Curvature],
    coef: Floats,
    gradient: Floats,
    penalty: Penalty,
    entering: Mask,
) -> tuple[Floats, Floats]:
    """Give the signs to keep, 0 where any will do, and the step to the minimum with those signs."""
    kinked = penalty.lasso > 0
    signs = np.sign(np.where(entering, -gradient, coef)) * kinked
    active = (signs != 0) | (penalty.free & ~kinked)
    downhill = -(gradient + penalty.ridge * coef + penalty.lasso * signs)
    step, fits = np.empty_like(coef), np.arange(len(coef))
    while fits.size:
        for i in fits.tolist():
            step[i] = curvatures[i].solve(active[i], penalty.ridge[i], downhill[i])
        backwards = entering & (step * signs < 0)
        active &= ~backwards
        fits = backwards.any(axis=1).nonzero()[0]
    return signs, step


def _projected_search(
    curvatures: Sequence[Curvature],
    coef: Floats,
    gradient: Floats,
    penalty: Penalty,
    signs: Floats,
    step: Floats,
) -> tuple[Floats, Floats, Mask]:
    """Go along a step, stopping each coefficient at 0, as far as lowers the objective.

    Gives the coefficients, the change in the gradient, and whether the whole step was taken.
    """
    reach = np.divide(-coef, step, np.full(coef.shape, np.inf), where=step * signs < 0)
    first = reach.min(axis=1, initial=np.inf)  # up to here, the objective is sure to fall
    share = np.ones(len(coef))
    while True:
        after = np.where(reach <= share[:, None], 0.0, coef + share[:, None] * step)
        change = times(curvatures, after - coef)
        rose = share > first
        if rose.any():
            quadratic = ((gradient + 0.5 * change) * (after - coef)).sum(axis=1)
            rose &= quadratic + penalty.value(after) >= penalty.value(coef)
        if not rose.any():
            return after, change, first > 1
        shorter = np.where(share > 0.05, np.maximum(share / 3, first), first)
        share = np.where(rose, shorter, share)
