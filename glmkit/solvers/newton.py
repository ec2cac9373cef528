"""Newton-Raphson with step halving, for any smooth objective."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.linalg.inverse import Inverse, Reduced, by_cholesky

MAX_ITERATIONS = 300


class Point(NamedTuple):
    """An objective and its derivatives at some parameters."""

    value: float  # not finite where the parameters are invalid
    score: Floats
    invert: Callable[[], Inverse]  # gives a positive definite inverse of the information


class Ascent(NamedTuple):
    """The result of Newton's method."""

    path: list[tuple[Floats, float]]  # parameters and value, from the start on
    point: Point  # at the end of the path
    converged: bool

    @property
    def parameters(self) -> Floats:
        """Where the path ends."""
        return self.path[-1][0]


def maximise(
    evaluate: Callable[[Floats], Point],
    start: Floats,
    enough: float,
    longest: Callable[[Floats], float] | None = None,
    iterations: int = MAX_ITERATIONS,
    value_error: float = 0.0,
    propose: Callable[[Floats, Point], Floats] | None = None,
) -> Ascent:
    """Climb until a step is expected to gain less than `enough`, and take that step too.

    `longest` gives the largest share of a proposed step that is worth trying. `value_error` is
    the rounding error of the objective, if that is more than its size explains. `propose` gives
    the step from some parameters, in place of Newton's own.
    """
    point = evaluate(start)
    path, last_gain = [(start, point.value)], math.inf
    if not _is_valid(point):
        return Ascent(path, point, False)
    for _ in range(iterations):
        step = propose(path[-1][0], point) if propose else point.invert().solve(point.score)
        gain, noise = float(step @ point.score), 1e-14 * abs(point.value)
        slack = noise + value_error
        if not math.isfinite(gain):
            break
        # Once the gain is down in the rounding error, it stops falling.
        done = gain <= enough or 0.7 * last_gain < gain < 100 * noise
        done = done or last_gain <= gain < value_error
        share = 1.0 if longest is None else min(1.0, longest(step))
        for attempt in range(1 if done else 60):
            parameters = path[-1][0] + share * step
            trial = evaluate(parameters)
            rise = trial.value - point.value
            # Where rounding hides the rise, only the slope shows a step that went too far.
            overshot = value_error and rise < value_error and step @ trial.score < -0.8 * abs(gain)
            if _is_valid(trial) and rise > 1e-4 * share * gain - slack and (done or not overshot):
                point = trial
                path.append((parameters, trial.value))
                break
            share *= 0.5 if attempt < 8 else 0.1
        else:
            return Ascent(path, point, done or gain < 1e5 * (enough + noise) + slack)
        if done or (share < 1e-3 and gain < 1e3 * (enough + noise)):
            return Ascent(path, point, True)
        if len(path) > 5 and point.value - path[-6][1] <= noise - value_error:  # stalled
            return Ascent(path, point, gain < 1e5 * (enough + noise))
        last_gain = gain
    return Ascent(path, point, False)


def _is_valid(point: Point) -> bool:
    return math.isfinite(point.value + point.score.sum())


def exact_inverse(information: Floats) -> Inverse | None:
    """Invert a dense information matrix, or give None if it is not positive definite."""
    size = len(information)
    return by_cholesky(Reduced(information, information.diagonal(), np.arange(size), size), 1e14)


def uphill_inverse(information: Floats) -> Inverse:
    """Invert a dense information matrix, flipping any negative curvature so that steps climb."""
    inverse = exact_inverse(information)
    if inverse is not None:
        return inverse
    scale = np.sqrt(np.abs(information.diagonal()))
    scale[~(scale > 1e-150)] = 1.0
    values, vectors = np.linalg.eigh(np.nan_to_num(information / np.outer(scale, scale)))
    values = np.maximum(np.abs(values), 1e-12 * np.abs(values).max(initial=1.0))
    return Inverse(vectors / np.sqrt(values) / scale[:, None], accurate=False)
