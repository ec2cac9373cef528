"""The search for the highest of a likelihood's maxima, from several starts."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from glmkit.arrays import Floats
from glmkit.solvers.likelihood import Likelihood
from glmkit.solvers.newton import Ascent

EXACT = 1e-9  # the gain at which a climb stops
_STAGES = (0.05, 1e-3)  # the same, for the climbs of a search
_BEHIND = 0.7  # how far below the leader a climb may be, and go on

Start = tuple[Floats, float]  # coefficients and shape


class Climb(NamedTuple):
    """Newton's method from one start."""

    likelihood: Likelihood
    ascent: Ascent

    @property
    def end(self) -> Start:
        return self.likelihood.split(self.ascent.parameters)

    @property
    def height(self) -> float:
        """The log-likelihood; a hair more without a shape, so that the simpler model wins a tie."""
        value = self.ascent.point.value + (0 if self.likelihood.has_shape else 1e-7)
        return round(value, 8) if math.isfinite(value) else -math.inf


def best_of(climbs: Iterable[Climb]) -> Climb | None:
    """Give the highest that converged; of those that reach the same maximum, the first."""
    converged = (climb for climb in climbs if climb.ascent.converged)
    return max(converged, key=lambda climb: climb.height, default=None)


def highest(
    climb: Callable[[Start, float], Climb], best: Climb | None, starts: Iterable[Start]
) -> Climb | None:
    """Climb from each start in stages, and go on only with those that may end highest."""
    found = [] if best is None else [best]
    for enough in _STAGES:
        climbs = sorted((climb(start, enough) for start in starts), key=lambda each: -each.height)
        lead = best_of(found + climbs)
        climbs = [each for each in climbs if lead is None or each.height > lead.height - _BEHIND]
        starts = [each.end for each in climbs]
    for each in climbs:  # a runner-up matters if the leader fails to converge
        lead = best_of(found)
        if lead is None or _promise(each) > lead.ascent.point.value + 1e-8:
            found.append(climb(each.end, EXACT))
    return best_of(found)


def _promise(climb: Climb) -> float:
    """Give a little less than the most to which a climb that is nearly done can rise."""
    point = climb.ascent.point
    if not math.isfinite(point.value):
        return -math.inf
    return point.value + 0.85 * float(point.score @ point.invert().solve(point.score))
