"""The search over variance parameters: Newton's method on covariance matrices, boundary included.

Steps are taken in the entries of each matrix Sigma and not in a root of it, where a variance of
zero would be a stationary point whatever the data say. A step that would leave the positive
semi-definite matrices is taken along their boundary, which is therefore reached exactly. The
information need only be rough, as average information is: secant updates correct it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.solvers.semidefinite import Chart, Variances, newton_step

MAX_ITERATIONS = 200
_SECANTS = 12  # earlier steps that correct the information


class Criterion(Protocol):
    """An objective such as -2 log-likelihood, at some parameters."""

    @property
    def value(self) -> float:
        """Infinite where the parameters are invalid."""

    def derivatives(self) -> tuple[Floats, Floats]:
        """Give the gradient in `Variances.vector`, and a stand-in for the Hessian."""


C = TypeVar("C", bound=Criterion)


@dataclass(frozen=True, eq=False)
class Minimum(Generic[C]):
    """Where the search ended."""

    at: Variances
    point: C
    iterations: int
    converged: bool


def minimise(
    evaluate: Callable[[Variances], C], start: Variances, enough: float = 1e-10
) -> Minimum[C]:
    """Descend until less than `enough` is expected to remain."""
    at, point = start, evaluate(start)
    if not math.isfinite(point.value):
        return Minimum(at, point, 0, False)
    secants, last_gain = _Secants(), 0.0
    for iteration in range(1, MAX_ITERATIONS + 1):
        gradient, information = point.derivatives()
        if not math.isfinite(gradient.sum() + information.sum()):
            break
        curvature = secants.correct(at.vector, gradient, information)
        move, gain = newton_step(at, gradient, curvature)
        noise = 1e-14 * abs(point.value)
        # What this step will leave, if it does as well as the last one did.
        is_last = gain <= enough or (gain < 1e5 * enough and gain**2 < enough * last_gain)
        found = _line_search(evaluate, move, point.value + noise, gain, 1 if is_last else 40)
        if found is None or (found[2] < 1 and found[1].value > point.value - noise):
            # The objective's rounding error can hide the last of the gain.
            if is_last or gain < 1e-5 + 1e3 * enough + 1e5 * noise:
                return Minimum(at, point, iteration, True)
            if not secants.forget():
                break
            continue
        at, point, last_gain = found[0], found[1], gain
        if is_last:
            return Minimum(at, point, iteration, True)
    return Minimum(at, point, iteration, False)


def _line_search(
    evaluate: Callable[[Variances], C],
    move: Callable[[float], Variances],
    value: float,
    gain: float,
    attempts: int,
) -> tuple[Variances, C, float] | None:
    """Shorten the step until it gives a part of the gain that it promised (Armijo's rule)."""
    share = 1.0
    for _ in range(attempts):
        at = move(share)
        point = evaluate(at)
        if point.value <= value - 1e-4 * share * gain:
            return at, point, share
        share *= 0.3
        if share * gain < 1e-16 * abs(value):
            break
    return None


class _Secants:
    """What the gradients along the latest steps have shown the information to miss."""

    def __init__(self) -> None:
        self.last: tuple[Floats, Floats, Floats] | None = None
        self.errors: list[tuple[Floats, Floats]] = []

    def forget(self) -> bool:
        """Start afresh, and say whether there was anything to forget."""
        known, self.last, self.errors = bool(self.errors), None, []
        return known

    def correct(self, vector: Floats, gradient: Floats, information: Floats) -> Floats:
        """Record the step to here, and give the information after symmetric rank-one updates.

        BFGS would not do: at a minimum on the boundary, the true Hessian is often indefinite.
        """
        if self.last is not None:
            step = vector - self.last[0]
            before, after = self.last[2] @ step, information @ step
            if abs(step @ (after - before)) < 0.5 * (step @ after):
                error = gradient - self.last[1] - (before + after) / 2
                self.errors = [*self.errors[-_SECANTS - len(step) :], (step, error)]
            else:  # so long a step says little about the curvature here
                self.errors = []
        self.last, corrected = (vector, gradient, information), information
        scale = abs(information.diagonal()).clip(1e-30)
        for step, error in self.errors:
            missed = error - (corrected - information) @ step
            along = float(missed @ step)
            if along**2 > 1e-8 * (step**2 @ scale) * (missed**2 @ (1 / scale)):
                corrected = corrected + missed[:, None] * (missed / along)
        return corrected


def neighbours(
    evaluate: Callable[[Variances], C], at: Variances, point: C, noise: float = 0.0
) -> tuple[Floats, Sequence[tuple[C, C]], Floats]:
    """Differentiate the exact gradient at a minimum, along the face of the boundary that it is on.

    Returns the Hessian, the points on either side in each coordinate, and the coordinates'
    directions in `Variances.vector`. A coordinate's unit is the distance between its two points,
    so the difference of any other quantity between them is its derivative. `noise` is the
    gradient's relative rounding error.
    """
    gradient, information = point.derivatives()
    chart = Chart.at(at, gradient)
    inner = np.flatnonzero(chart.on_face)
    spread = chart.curvature(information).diagonal().clip(1e-300) ** -0.5
    share = min(max(noise ** (1 / 3), 1e-4), 0.1)
    steps = np.minimum(share * spread, max(share, 0.01) * chart.room)
    pairs, columns = [], []
    for i in inner:
        shift = np.zeros(len(steps))
        shift[i] = steps[i]
        sides = evaluate(chart.move(-shift)), evaluate(chart.move(shift))
        below, above = (side.derivatives()[0] for side in sides)
        pairs.append(sides)
        columns.append(above - below)
    units = 2 * steps[inner]
    directions = chart.jacobian[:, inner] * units
    hessian = np.reshape(columns, (len(inner), len(gradient))) @ directions
    bending = chart.bending[np.ix_(inner, inner)] * np.outer(units, units)
    return (hessian + hessian.T) / 2 + bending, pairs, directions
