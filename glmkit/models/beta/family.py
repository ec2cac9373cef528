"""The beta likelihood in its mean and precision (Ferrari and Cribari-Neto 2004).

It is written with Stirling's series, since the plain log-gamma terms cancel when the precision is
large.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.families import Link, gaussian
from glmkit.families.likelihood import Derivatives, LikelihoodFamily
from glmkit.families.links import LINKS
from glmkit.families.special import stirling_error


@dataclass(frozen=True, repr=False, kw_only=True)
class BetaFamily(LikelihoodFamily):
    """The first predictor gives the mean mu, and the second phi in mu (1 - mu) / (1 + phi)."""

    precision_link: Link = LINKS["log"]
    expected: bool = False  # whether second derivatives are averaged over the response

    @classmethod
    def of(cls, link: Link, precision_link: Link = LINKS["log"]) -> Self:
        nearest = replace(gaussian(), link=link)  # continuous, and its weights are not trials
        return cls.like(nearest, "beta", precision_link=precision_link)

    @property
    def links(self) -> tuple[Link, ...]:
        return self.link, self.precision_link

    def spread(self, etas: Sequence[Floats], sizes: Floats) -> Floats:
        means = self.link.means(etas[0])
        return means.mu * means.rest / (1 + self.precision_link.inverse(etas[1])) / sizes

    def shapes(self, etas: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Give the beta distribution's usual two parameters."""
        means, phi = self.link.means(etas[0]), self.precision_link.inverse(etas[1])
        return means.mu * phi, means.rest * phi

    def cdf(self, y: Floats, etas: Sequence[Floats], sizes: Floats, dispersion: float) -> Floats:
        return np.asarray(special.betainc(*self.shapes(etas), y.clip(0, 1)))

    def draw(
        self, rng: np.random.Generator, etas: Sequence[Floats], sizes: Floats, dispersion: float
    ) -> Floats:
        # A draw that rounds to 0 or 1 could not be fitted again.
        return rng.beta(*self.shapes(etas)).clip(1e-300, 1 - 2**-53)

    def derivatives(self, etas: Sequence[Floats], y: Floats, sizes: Floats) -> Derivatives:
        means, precision = self.link.means(etas[0]), self.precision_link.means(etas[1])
        mu, rest, phi = means.mu, means.rest, precision.mu
        error, first, second = stirling_error(np.array([mu * phi, rest * phi, phi]))
        up, down = np.log(mu / y), np.log(rest / (1 - y))
        if phi.max(initial=0) > 1e4:  # it magnifies the rounding error of two logs that cancel
            gap = mu - y
            near = np.abs(gap) < y * (1 - y) / 2
            up[near], down[near] = (
                np.log1p(gap[near] / y[near]),
                np.log1p(gap[near] / (y[near] - 1)),
            )
        divergence = phi * (mu * up + rest * down)
        value = 0.5 * np.log(phi * mu * rest / (2 * math.pi)) - np.log(y * (1 - y)) - divergence
        value += error[2] - error[0] - error[1]

        # The slopes of log mu and log(1 - mu) in the first predictor, and of log phi in the second.
        rise, fall, growth = means.slope / mu, means.slope / rest, precision.slope / phi
        of_mean = (
            (0.5 - first[0]) * rise - (0.5 - first[1]) * fall - phi * (up - down) * means.slope
        )
        of_phi = (0.5 - divergence + first[2] - first[0] - first[1]) * growth
        a, b = 0.5 + second[0], 0.5 + second[1]
        curvatures = {
            (0, 0): -(a * rise**2 + b * fall**2 + phi * rise * fall),
            (0, 1): (b * fall - a * rise) * growth,
            (1, 1): (0.5 + second[2] - a - b) * growth**2,
        }
        if not self.expected:
            curvatures[0, 0] += of_mean * self.link.curvature(etas[0], means)
            curvatures[0, 1] += of_mean * growth
            curvatures[1, 1] += of_phi * self.precision_link.curvature(etas[1], precision)
        return Derivatives(value, {0: of_mean, 1: of_phi}, curvatures)
