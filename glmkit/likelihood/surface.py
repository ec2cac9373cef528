"""A user's log-likelihood, with numerical derivatives where none were given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.likelihood.calling import UserFunction
from glmkit.linalg.inverse import Inverse
from glmkit.solvers.newton import Ascent, Point, maximise, uphill_inverse


@dataclass(frozen=True, eq=False)
class Surface:
    """Its functions take the parameters as one vector."""

    names: tuple[str, ...]
    loglik: UserFunction
    score: UserFunction | None
    information: UserFunction | None

    def value(self, at: Floats) -> float:
        """Give the log-likelihood. The function may return one value for each observation."""
        with np.errstate(all="ignore"):
            return float(self.loglik(at).sum())

    def _steps(self, at: Floats, value: float) -> Floats:
        """Find steps of about a hundredth of each standard error, given the other parameters."""
        steps = np.where(at != 0, 1e-3 * np.abs(at), 1e-3)
        target = max(1e-4, 1e-9 * abs(value))
        for i, axis in enumerate(np.eye(len(at))):
            ceiling = math.inf
            for _ in range(60):
                up, down = (self.value(at + sign * 2 * steps[i] * axis) for sign in (1, -1))
                curvature = abs(up + down - 2 * value)
                if not math.isfinite(curvature):
                    steps[i] = ceiling = steps[i] / 16
                    continue
                wanted = min(
                    steps[i] * min(math.sqrt(target / (curvature or 1e-300)), 100),
                    ceiling,
                    1e12 * (1 + abs(at[i])),
                )
                if 0.3 < wanted / steps[i] < 3:
                    break
                ceiling = steps[i] / 3 if wanted < steps[i] else ceiling
                steps[i] = wanted
        return steps

    def derivatives(self, at: Floats, value: float) -> tuple[Floats, Callable[[], Floats]]:
        """Give the score, and the function that gives the information."""
        size, given = len(at), self.score
        moves = np.eye(size) if given and self.information else np.diag(self._steps(at, value))

        def slopes(function: Callable[[Floats], Any], centre: Floats) -> Floats:
            near, far = (
                [function(centre + k * m) - function(centre - k * m) for m in moves]
                for k in (0.5, 1)
            )
            return np.asarray((8 * np.array(near) - far).T / (6 * moves.diagonal()))  # Richardson's

        def score(centre: Floats) -> Floats:
            return given(centre, (size,)) if given else slopes(self.value, centre)

        def information() -> Floats:
            if self.information is not None:
                return self.information(at, (size, size))
            hessian = slopes(score, at) if given else self._second_differences(at, moves)
            return -(hessian + hessian.T) / 2

        with np.errstate(all="ignore"):
            return score(at), information

    def _second_differences(self, at: Floats, moves: Floats) -> Floats:
        def crossed(a: Floats, b: Floats) -> float:
            return sum(s * t * self.value(at + s * a + t * b) for s in (1, -1) for t in (1, -1))

        sums = np.zeros(moves.shape)
        for i, j in zip(*np.triu_indices(len(at)), strict=True):
            sums[i, j] = sums[j, i] = 16 * crossed(moves[i] / 2, moves[j] / 2) - crossed(
                moves[i], moves[j]
            )
        return np.asarray(sums / (12 * np.outer(moves.diagonal(), moves.diagonal())))

    def climb(self, start: Floats, basis: Floats) -> Ascent:
        """Maximise along some directions, the columns of `basis`."""

        def evaluate(at: Floats) -> Point:
            value = self.value(at)
            if not math.isfinite(value) or not basis.size:
                return Point(value, np.zeros(len(at)), lambda: Inverse(np.zeros((len(at), 0))))
            score, information = self.derivatives(at, value)

            def invert() -> Inverse:
                return Inverse(basis @ uphill_inverse(_within(information(), basis)).root)

            return Point(value, np.where(basis.any(axis=1), score, 0.0), invert)

        with np.errstate(all="ignore"):
            return maximise(evaluate, start, 1e-12)


def _within(information: Floats, basis: Floats) -> Floats:
    """Give B'IB. A held parameter may be at the edge of its range, where I is not finite."""
    moving = basis.any(axis=1)
    return np.asarray(basis[moving].T @ information[moving][:, moving] @ basis[moving])
