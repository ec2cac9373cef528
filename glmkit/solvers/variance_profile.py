"""Profile likelihood intervals for any smooth function of the variance parameters.

A stiff spring pulls the function towards a target. Wherever the search then comes to rest is
exactly on the profile, at the value that the function has there, so no constraint is needed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.solvers.semidefinite import Variances
from glmkit.solvers.variances import Criterion, Minimum, minimise

# Gives the value and its gradient in `Variances.vector`, as a function of that vector.
Objective = Callable[[Floats], tuple[float, Floats]]

_STIFFNESS = 50  # the spring's curvature, over that of a quadratic profile through the last point
_MAX_STEPS = 60


@dataclass(frozen=True, eq=False)
class _Pulled:
    """A criterion plus the energy of the spring."""

    inner: Criterion
    stretch: float
    slope: Floats

    @property
    def value(self) -> float:
        total = self.inner.value + self.stretch**2
        return math.inf if math.isnan(total) else total

    def derivatives(self) -> tuple[Floats, Floats]:
        gradient, information = self.inner.derivatives()
        stiffness = 2 * np.outer(self.slope, self.slope)
        return gradient + 2 * self.stretch * self.slope, information + stiffness


class _OnProfile(NamedTuple):
    target: float  # how far from the estimate the spring was fixed
    distance: float  # how far from it the function came to rest
    height: float  # the square root of the criterion's rise
    at: Variances


def profile_limit(
    evaluate: Callable[[Variances], Criterion],
    best: Minimum[Criterion],
    function: Objective,
    height: float,
    bound: float,
    guess: float,
) -> float:
    """Find where the criterion has risen by height^2, between the estimate and a bound.

    Gives the bound if it never does. `guess` is roughly the distance to the limit.
    """
    estimate = function(best.at.vector)[0]
    side, room = math.copysign(1, bound - estimate), abs(bound - estimate)

    def rest(target: float, start: Variances) -> _OnProfile:
        # Near a bound, the spring has to tell apart values that are close to it.
        strength = math.sqrt(_STIFFNESS) * height / min(target, max(room - target, 1e-3 * room))

        def pulled(at: Variances) -> _Pulled:
            value, slope = function(at.vector)
            return _Pulled(
                evaluate(at), strength * (value - estimate - side * target), strength * slope
            )

        found = minimise(pulled, start, enough=1e-9)
        rise = max(found.point.inner.value - best.point.value, 0)
        return _OnProfile(
            target, side * (function(found.at.vector)[0] - estimate), rise**0.5, found.at
        )

    if room == 0:
        return bound
    inside, outside, last = _OnProfile(0, 0, 0, best.at), None, None
    target = min(guess, room / 2)
    for _ in range(_MAX_STEPS):
        previous, last = last or inside, rest(target, inside.at)
        if last.height < height:
            inside = last
        else:
            outside = last
        share = (height - last.height) / (last.height - previous.height or math.nan)
        if abs(last.height - height) < 1e-4 * height and math.isfinite(share):
            return estimate + side * (last.distance + share * (last.distance - previous.distance))
        target = last.target + share * (last.target - previous.target)
        if outside is None:
            if inside.target >= room:
                return bound
            target = min(target if target > inside.target else math.inf, 4 * inside.target, room)
        elif not inside.target < target < outside.target:
            target = (inside.target + outside.target) / 2
    return bound if outside is None else estimate + side * outside.distance
