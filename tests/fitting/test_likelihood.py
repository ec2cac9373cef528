"""The solver for any row-wise likelihood, on a family that the package does not know."""

import numpy as np
import pytest
from scipy import optimize, stats

from glmkit import GlmkitError, glm, poisson
from glmkit.families.likelihood import Derivatives, LikelihoodFamily
from glmkit.preparing import set_up
from glmkit.solvers.likelihood_problem import LikelihoodProblem


class TruncatedPoisson(LikelihoodFamily):
    def mean(self, etas):
        rate = np.exp(etas[0])
        return rate / -np.expm1(-rate)

    def spread(self, etas, sizes):
        mean = self.mean(etas)
        return mean * (1 + np.exp(etas[0]) - mean) / sizes

    def derivatives(self, etas, y, sizes):
        rate = np.exp(etas[0])
        value = stats.poisson.logpmf(y, rate) - np.log(-np.expm1(-rate))
        return Derivatives(value, {0: y - self.mean(etas)}, {(0, 0): -self.spread(etas, 1.0)})


FAMILY = TruncatedPoisson.like(poisson(), "zero-truncated Poisson")


def test_a_family_needs_only_its_derivatives_mean_and_spread():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = rng.poisson(np.exp(0.3 + 0.5 * x))
    x, y = x[y > 0], y[y > 0]
    setup = set_up(glm, "y ~ x", {"x": x, "y": y}, FAMILY)
    solution = LikelihoodProblem(setup.source, FAMILY, setup.design.part_columns).solve()
    direct = optimize.minimize(
        lambda b: -FAMILY.derivatives([b[0] + b[1] * x], y, None).value.sum(), [0, 0]
    )
    assert solution.coef == pytest.approx(direct.x, abs=1e-5)
    assert solution.objective == pytest.approx(2 * direct.fun)


def test_a_family_does_not_borrow_the_distribution_of_its_nearest_glm():
    with pytest.raises(GlmkitError, match="zero-truncated Poisson family has none"):
        FAMILY.cdf(np.ones(1), [np.zeros(1)], np.ones(1), 1.0)
