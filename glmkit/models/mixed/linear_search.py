"""Finding the lowest minimum of a linear mixed model's criterion."""

import math

import numpy as np

from glmkit.errors import ConvergenceError
from glmkit.models.mixed.deviance import Deviance, DevianceAt
from glmkit.models.mixed.identification import no_residual
from glmkit.solvers.semidefinite import Variances, newton_step
from glmkit.solvers.variances import Minimum, minimise

_NO_RESIDUAL = 1e-4  # a residual that is this much rounding error may well be nothing else
_LONG_STEP = 1000  # in the deviance that it promises
_FEW_LEVELS = 12
_FEW_EFFECTS = 500


def independent_effects(deviance: Deviance, scale: float = 1.0) -> DevianceAt:
    """Evaluate where each effect has this standard deviation, relative to a typical residual's."""
    typical_weight = deviance.products.rank.weight / deviance.observations
    roots = deviance.structure.identity_roots(scale / math.sqrt(typical_weight))
    return deviance(Variances(np.zeros(0), roots))


def search(start: DevianceAt) -> Minimum[DevianceAt]:
    """Go from the moments' estimate to the minimum.

    With little data on a variance, the criterion can have one minimum on the boundary and another
    inside. Such problems are searched again, from below and from above.
    """
    deviance, pattern = start.deviance, start.deviance.structure.pattern
    best = descend(_short_of_boundary(start))
    is_doubtful = best.at.is_singular or min(pattern.levels) <= _FEW_LEVELS
    if not _is_sound(best) or (is_doubtful and pattern.size <= _FEW_EFFECTS):
        for scale in (0.15, 10):
            other = descend(independent_effects(deviance, scale))
            is_lower = other.point.value < best.point.value - 1e-7
            if _is_sound(other) and (is_lower or not _is_sound(best)):
                best = other
    if best.point.noise > _NO_RESIDUAL:
        raise no_residual()
    if not best.converged:
        raise ConvergenceError(
            "No maximum of the likelihood was found: the data say too little about the random "
            "effects. Drop a slope or a term, or write || for effects with no correlation."
        )
    return best


def descend(start: DevianceAt) -> Minimum[DevianceAt]:
    """Go to the nearest minimum."""
    deviance = start.deviance

    def evaluate(at: Variances) -> DevianceAt:
        return start if at is start.at else deviance(at)

    # A small fit's steps are cheap, and its summary shows seven digits of the degrees of freedom.
    enough = min(1e-13 + 1e-15 * deviance.structure.pattern.size**2, 1e-5)
    return minimise(evaluate, start.at, max(enough, start.noise * deviance.observations))


def _short_of_boundary(point: DevianceAt) -> DevianceAt:
    """Stop a long first step just inside. With a few huge groups, the climb from 0 is slow."""
    move, gain = newton_step(point.at, *point.derivatives())
    if gain < _LONG_STEP or not move(1).is_singular:
        return point
    return min(point, point.deviance(move(0.97)), key=lambda each: each.value)


def _is_sound(found: Minimum[DevianceAt]) -> bool:
    return found.converged and found.point.noise <= _NO_RESIDUAL


def by_moments(point: DevianceAt) -> DevianceAt:
    """Take moment steps for as long as they raise some variance by a large factor."""
    for _ in range(30):
        at, growth = point.moment_step()
        trial = point.deviance(at)
        if not trial.value < point.value:
            break
        point = trial
        if growth < 4:
            break
    return point
