"""Profile likelihood intervals for the standard deviations and correlations of any mixed model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.models.mixed.structure import PlacedTerm, RandomStructure
from glmkit.solvers.semidefinite import Variances, gradient_vector
from glmkit.solvers.variance_profile import Objective, profile_limit
from glmkit.solvers.variances import Criterion, minimise


class ComponentLimits(NamedTuple):
    """Lower and upper limits."""

    # For each term, effects x effects x 2: standard deviations on the diagonal and correlations
    # off it, with NaN where the model has none.
    terms: list[Floats]
    sigma: Floats | None


def component_limits(
    structure: RandomStructure,
    evaluate: Callable[[Variances], Criterion],
    at: Variances,
    level: float,
    log_variance: int | None = None,
    last_is_residual: bool = False,
) -> ComponentLimits:
    """Profile -2 log-likelihood, whose minimum is at or near `at`.

    `log_variance` is the free parameter that holds log(sigma^2), if each Sigma is relative to it.
    One more variance may follow the structure's, and `last_is_residual` says that it is sigma^2.
    """
    best, height = minimise(evaluate, at), float(special.ndtri((1 + level) / 2))
    covariances = _Covariances(structure, best.at, log_variance)

    def limits(function: Objective, bounds: tuple[float, float], guess: float) -> Floats:
        return np.array([profile_limit(evaluate, best, function, height, b, guess) for b in bounds])

    def sd_limits(variance: Objective, noise: float, levels: int) -> Floats:
        guess = (variance(best.at.vector)[0] or noise) * height * math.sqrt(2 / levels)
        return np.asarray(np.sqrt(limits(variance, (0, math.inf), guess).clip(0)))

    residual, terms = covariances.residual(best.at.vector)[0], []
    for term in structure.terms:
        size, levels = len(term.whitener), structure.pattern.levels[term.factor]
        found = np.full((size, size, 2), np.nan)
        for i, row in enumerate(term.whitener):
            variance = partial(covariances.entry, term, i, i)
            found[i, i] = sd_limits(variance, residual * float(row @ row), levels)
        for i, j in combinations(range(size), 2) if len(term.components) == 1 else ():
            found[i, j] = found[j, i] = -1, 1  # a variance of zero goes with any correlation
            if found[i, i, 0] > 0 and found[j, j, 0] > 0:
                correlation = partial(covariances.correlation, term, i, j)
                found[i, j] = limits(correlation, (-1, 1), height / math.sqrt(levels)).clip(-1, 1)
                found[j, i] = found[i, j]
        terms.append(found)
    if last_is_residual:
        last = np.eye(len(at.vector))[-1]
        return ComponentLimits(terms, sd_limits(lambda v: (v[-1], last), 0, structure.pattern.size))
    if log_variance is None:
        return ComponentLimits(terms, None)
    return ComponentLimits(terms, sd_limits(covariances.residual, 0, structure.pattern.size))


@dataclass(frozen=True, eq=False)
class _Covariances:
    """The user's variance components and their gradients, as functions of `Variances.vector`."""

    structure: RandomStructure
    like: Variances
    log_variance: int | None

    def residual(self, vector: Floats) -> tuple[float, Floats]:
        gradient = np.zeros(len(vector))
        if self.log_variance is None:
            return 1.0, gradient
        gradient[self.log_variance] = math.exp(min(vector[self.log_variance], 700))
        return float(gradient[self.log_variance]), gradient

    def entry(self, term: PlacedTerm, i: int, j: int, vector: Floats) -> tuple[float, Floats]:
        slopes = [np.zeros((width, width)) for width in self.structure.pattern.widths]
        slopes[term.factor][term.effects, term.effects] = np.outer(*term.whitener[[i, j]])
        linear = gradient_vector(0 * self.like.free, self.structure.by_component(slopes))
        linear = np.pad(linear, (0, len(vector) - len(linear)))
        relative, (scale, gradient) = float(linear @ vector), self.residual(vector)
        return scale * relative, scale * linear + relative * gradient

    def correlation(self, term: PlacedTerm, i: int, j: int, vector: Floats) -> tuple[float, Floats]:
        (a, da), (b, db), (c, dc) = (self.entry(term, *p, vector) for p in [(i, i), (j, j), (i, j)])
        if not (a > 0 and b > 0):
            return math.nan, dc
        scale = math.sqrt(a) * math.sqrt(b)
        return c / scale, (dc - c * (da / a + db / b) / 2) / scale
