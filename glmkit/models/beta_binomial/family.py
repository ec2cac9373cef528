"""The beta-binomial likelihood, and its starting values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.families import Family, LinkLike, binomial
from glmkit.families.distributions import Binomial, MixedBinomial
from glmkit.families.likelihood import Derivatives, LikelihoodFamily, log_chances, rising_counts
from glmkit.families.special import rising


@dataclass(frozen=True, repr=False, kw_only=True)
class BetaBinomialFamily(LikelihoodFamily):
    """Trials that share a probability drawn from a beta distribution, with a + b = shape."""

    shape_name = "precision"
    starting_shapes = (30.0, 1.0)

    @classmethod
    def of(cls, link: LinkLike) -> Self:
        return cls.like(binomial(link), "beta-binomial")

    @property
    def rho(self) -> float:
        """The correlation between the trials of one row."""
        return 1 / (1 + self.shape)

    def at(self, shape: float) -> Self:
        distribution = Binomial() if math.isinf(shape) else MixedBinomial(shape)
        return replace(self, shape=shape, distribution=distribution)

    def saturated(self, y: Floats, sizes: Floats) -> Floats:
        return Binomial().saturated(y, sizes, 1.0)

    # The mean is the inverse link, and `distribution` is the response's own.
    cdf, draw = Family.cdf, Family.draw

    def derivatives(self, etas: Sequence[Floats], y: Floats, sizes: Floats) -> Derivatives:
        (eta,) = etas
        events = np.rint(y * sizes)
        failures = sizes - events
        yes, no = log_chances(self.link, eta)
        value = -sizes * self.variance.deviance_terms(y, self.link.means(eta))[1]
        if not self.allows(eta):
            value -= math.inf
        first = {0: events * yes.first + failures * no.first}
        second = {(0, 0): events * yes.second + failures * no.second}
        if math.isfinite(self.shape):
            a = rising(yes.chance * self.shape, events)
            b = rising(no.chance * self.shape, failures)
            total = rising_counts(self.shape, sizes)
            value += a.log + b.log - total.log
            first[0] += a.first * yes.first + b.first * no.first
            first[1] = a.first + b.first - total.first
            second[0, 0] += a.second * yes.first**2 + a.first * yes.second
            second[0, 0] += b.second * no.first**2 + b.first * no.second
            second[0, 1] = a.second * yes.first + b.second * no.first
            second[1, 1] = a.second + b.second - total.second
        return Derivatives(value, first, second)

    def spread(self, etas: Sequence[Floats], sizes: Floats) -> Floats:
        mu = self.mean(etas)
        return mu * (1 - mu) * (1 + (sizes - 1) * self.rho) / sizes
