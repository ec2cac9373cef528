"""The Tweedie's power by its profile likelihood (Dunn and Smyth 2005).

At each power the coefficients are a GLM's, and the dispersion takes one more pass over the rows.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.parameters import Parameters
from glmkit.core.problem import Problem
from glmkit.core.solution import Solution
from glmkit.errors import DataError
from glmkit.families import Family, tweedie
from glmkit.families.links import LINKS, Link, Means
from glmkit.families.tweedie_distribution import BestDispersion, Tweedie
from glmkit.families.variances import PowerVariance
from glmkit.solvers.extreme_models import saturated
from glmkit.solvers.glm import GlmProblem
from glmkit.solvers.maximum import fit_glm
from glmkit.solvers.task import Task

POWERS = (1.01, 1.99)  # nearer to 1 the density is all spikes, and 2 allows no zeros
_STEP = 2e-3  # in the power, for the profile's curvature


@dataclass(frozen=True)
class DispersedVariance(PowerVariance):
    """dispersion * mu ** power."""

    dispersion: float

    def value(self, means: Means) -> Floats:
        return self.dispersion * super().value(means)

    def deviance_terms(self, y: Floats, means: Means) -> tuple[Floats, Floats]:
        residual, half = super().deviance_terms(y, means)
        return residual, half / self.dispersion

    def canonical_ratio(self, link: Link) -> float | None:
        ratio = super().canonical_ratio(link)
        return None if ratio is None else ratio / self.dispersion


def family_at(power: float, dispersion: float, link: Link) -> Family:
    """Give the family that has its dispersion within it, as the negative binomial has theta."""
    return replace(
        tweedie(power, link),
        variance=DispersedVariance(power, dispersion),
        distribution=Tweedie(power, dispersion),
        fixed_dispersion=True,
    )


class _AtPower(NamedTuple):
    fit: Solution
    best: BestDispersion


@dataclass(frozen=True, eq=False)
class TweedieProblem(GlmProblem):
    """`family` gives the link. Every solve estimates its own power and dispersion."""

    def profiled_at(self, solution: Solution) -> Problem:
        # Both parameters are orthogonal to the coefficients, so they are held, as theta is.
        return GlmProblem(self.source, solution.family)

    def loglik(self, solution: Solution) -> float:
        return -solution.objective / 2

    def maximise(self, task: Task, start: Floats | None) -> Solution:
        from scipy.optimize import minimize_scalar

        profile: dict[float, _AtPower] = {}

        def at(power: float) -> _AtPower:
            if power not in profile:
                nearest = min(profile, key=lambda other: abs(other - power), default=None)
                if nearest is None:
                    profile[power] = self._at_power(task, power, start, None)
                else:
                    fit, best = profile[nearest]
                    profile[power] = self._at_power(task, power, fit.coef, best.dispersion)
            return profile[power]

        with task.source.working(), np.errstate(all="ignore"):
            found = minimize_scalar(
                lambda p: -at(float(p)).best.loglik, bounds=POWERS, options={"xatol": 1e-6}
            )
            power = next((end for end in POWERS if abs(found.x - end) < 1e-4), float(found.x))
            around = [] if power in POWERS else [at(power + s).best for s in (-_STEP, _STEP)]
            near, best = at(power)
            family = family_at(power, best.dispersion, self.family.link)
            fit = fit_glm(replace(task, family=family), near.coef)
        blocks = _blocks(power, best, around)
        return replace(fit, objective=-2 * best.loglik, iterations=len(profile), parameters=blocks)

    def _at_power(
        self, task: Task, power: float, start: Floats | None, dispersion: float | None
    ) -> _AtPower:
        fit = fit_glm(replace(task, family=tweedie(power, self.family.link)), start)
        total = saturated(Tweedie(power))
        amounts = self.source.sum(total.of_block, total.merge)
        best = Tweedie(power).best_dispersion(fit.deviance, amounts, dispersion)
        if best.dispersion == 0:
            raise DataError(
                "The model fits every row exactly, or every response is 0, so nothing shows the "
                "Tweedie's power. Use fewer terms, or give the power, as in tweedie(1.5)."
            )
        return _AtPower(fit, best)


def _blocks(
    power: float, best: BestDispersion, around: list[BestDispersion]
) -> tuple[Parameters, Parameters]:
    """Give the two parameters, with errors from the profile on either side of the power."""
    variance, log_variance = math.nan, 1 / best.information
    if around:
        below, above = around
        curvature = (2 * best.loglik - below.loglik - above.loglik) / _STEP**2
        variance = 1 / curvature if curvature > 0 else math.nan
        log_variance += variance * (math.log(above.dispersion / below.dispersion) / 2 / _STEP) ** 2
    errors = np.sqrt([[variance], [log_variance * best.dispersion**2]])
    return (
        Parameters("Power", np.array([power]), errors[0], 1),
        Parameters("Dispersion", np.array([best.dispersion]), errors[1], 1, (), LINKS["log"]),
    )
