"""A model that glmkit knows nothing of, as docs/architecture.md shows it."""

from dataclasses import dataclass

import numpy as np
from made import DATA
from scipy import special, stats

from glmkit import Fit, poisson
from glmkit.core.model import Model
from glmkit.families.likelihood import Derivatives, LikelihoodFamily
from glmkit.preparing import set_up
from glmkit.solvers.likelihood_problem import LikelihoodProblem
from kinds import LEVERAGE, Kind


@dataclass(frozen=True, repr=False, kw_only=True)
class PositiveCounts(LikelihoodFamily):
    def mean(self, etas):
        rate = np.exp(etas[0])
        return rate / -np.expm1(-rate)

    def spread(self, etas, sizes):
        mean = self.mean(etas)
        return mean * (1 + np.exp(etas[0]) - mean) / sizes

    def derivatives(self, etas, y, sizes):
        rate = np.exp(etas[0])
        value = y * etas[0] - rate - np.log(-np.expm1(-rate)) - special.gammaln(y + 1)
        return Derivatives(value, {0: y - self.mean(etas)}, {(0, 0): -self.spread(etas, 1)})

    def cdf(self, y, etas, sizes, dispersion):
        rate = np.exp(etas[0])
        return 1 - stats.poisson.sf(np.maximum(y, 0), rate) / -np.expm1(-rate)

    def draw(self, rng, etas, sizes, dispersion):
        rate = np.exp(etas[0])
        return stats.poisson.ppf(rng.uniform(np.exp(-rate), 1), rate)


FAMILY = PositiveCounts.like(poisson(), "zero-truncated Poisson")


class TruncatedPoisson(Model):
    kind = "zero-truncated Poisson"

    @classmethod
    def restored_family(cls, saved, link):
        return FAMILY


def truncated_poisson(formula, data=None, **keywords):
    setup = set_up(truncated_poisson, formula, data, FAMILY, **keywords)
    problem = LikelihoodProblem(setup.source, FAMILY, setup.design.part_columns)
    return Fit(setup.solve(TruncatedPoisson, problem), setup.call)


KINDS = {
    "truncated": Kind(
        truncated_poisson,
        "count ~ x + z + g + h",
        refuses={"leverage": LEVERAGE},
        data=DATA[DATA["count"] > 0],
    )
}
