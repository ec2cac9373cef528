"""The likelihoods of zero-inflated (Lambert 1992) and hurdle (Mullahy 1986) models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask
from glmkit.families import Link, LinkLike, as_link, poisson
from glmkit.families.distributions import Counts, quantile
from glmkit.families.likelihood import (
    Derivatives,
    LikelihoodFamily,
    LogChance,
    log_chances,
    rising_counts,
)

_HUGE = 340.0  # a log mean whose square is still a number; an extra zero can have any mean


@dataclass(frozen=True, repr=False, kw_only=True)
class TwoPartFamily(LikelihoodFamily):
    """Counts, with a second linear predictor for their zeros.

    As in pscl, that gives the chance of an extra zero, or in a hurdle model of a positive count.
    """

    zero_link: Link
    hurdle: bool

    @classmethod
    def of(cls, hurdle: bool, link: LinkLike) -> Self:
        name = "hurdle" if hurdle else "zero-inflated"
        return cls.like(poisson(), name, zero_link=as_link(link), hurdle=hurdle)

    def at(self, shape: float) -> Self:
        return replace(self, shape=shape, distribution=Counts(shape))

    @property
    def links(self) -> tuple[Link, ...]:
        return self.link, self.zero_link

    def saturated(self, y: Floats, sizes: Floats) -> Floats:
        return Counts().saturated(y, np.ones(len(y)), 1.0)

    def informs(self, part: int, y: Floats, moves: Sequence[Floats] = ()) -> Mask:
        rows = super().informs(part, y, moves)
        if self.hurdle and part == 0:
            rows &= y > 0
        elif moves and not self.hurdle:  # where one part makes a zero certain, the other is idle
            rows &= (moves[0] >= 0) & (moves[1] <= 0)
        return rows

    def far_side(self, part: int, eta: Floats, nearness: float) -> Floats:
        if self.hurdle and part == 0:
            # As a truncated count's theta vanishes its mean does too, and only their ratio matters.
            nearness *= min(self.shape, 1)
        return super().far_side(part, eta, nearness)

    def share(self, etas: Sequence[Floats]) -> Floats:
        """Give the factor by which the zero part multiplies the chance of each positive count."""
        chance = self.zero_link.inverse(etas[1])
        if not self.hurdle:
            return 1 - chance
        log_zero = Counts(self.shape).log_mass(np.zeros(1), self.link.means(etas[0]).mu)
        return np.where(chance == 0, 0.0, chance / -np.expm1(log_zero))

    def mean(self, etas: Sequence[Floats]) -> Floats:
        share, mu = self.share(etas), self.link.means(etas[0]).mu
        nothing = (share == 0) | (np.isneginf(etas[0]) & (not self.hurdle))
        return np.where(nothing, 0.0, share * mu)

    def spread(self, etas: Sequence[Floats], sizes: Floats) -> Floats:
        mean, mu = self.mean(etas), self.link.means(etas[0]).mu
        return mean * (1 + mu * (1 + 1 / self.shape) - mean) / sizes

    def mass(self, count: int, etas: Sequence[Floats]) -> Floats:
        """Give the probability of one count."""
        mu = self.link.means(etas[0]).mu
        log_mass = Counts(self.shape).log_mass(np.array([float(count)]), mu)
        chance = np.exp(log_mass) if count else np.expm1(log_mass)
        return np.where(self.mean(etas) == 0, 0.0, self.share(etas) * chance) + (not count)

    def cdf(self, y: Floats, etas: Sequence[Floats], sizes: Floats, dispersion: float) -> Floats:
        beyond = self.share(etas) * self._tail(np.maximum(y, 0), etas)
        return np.where(y < 0, 0.0, 1 - np.where(self.mean(etas) == 0, 0.0, beyond))

    def draw(
        self, rng: np.random.Generator, etas: Sequence[Floats], sizes: Floats, dispersion: float
    ) -> Floats:
        chance = rng.random(len(sizes))
        return quantile(lambda y: self.cdf(y, etas, sizes, dispersion), chance, self.mean(etas))

    def _tail(self, y: Floats, etas: Sequence[Floats]) -> Floats:
        """Give the count part's chance of more than y, accurate however small that is."""
        mu, beyond = self.link.means(etas[0]).mu, np.floor(y) + 1
        if math.isinf(self.shape):
            return special.gammainc(beyond, mu)
        return np.asarray(special.betainc(beyond, self.shape, mu / (mu + self.shape)))

    def derivatives(self, etas: Sequence[Floats], y: Floats, sizes: Floats) -> Derivatives:
        eta = np.minimum(etas[0], _HUGE)
        count = self._count(eta, y)
        yes, no = log_chances(self.zero_link, etas[1])
        combine = self._with_hurdle if self.hurdle else self._with_inflation
        return combine(count, yes, no, eta, y)

    def _count(self, eta: Floats, y: Floats) -> Derivatives:
        """Give the count distribution's own derivatives, in predictors 0 and 2."""
        means, theta = self.link.means(eta), self.shape
        mu = means.mu
        residual, half = self.variance.deviance_terms(y, means)
        if math.isinf(theta):
            return Derivatives(-half, {0: residual}, {(0, 0): -mu})
        own, mixing = rising_counts(theta, y), Counts(theta).mixing(y, mu)
        rest = theta / (mu + theta)
        both = rest * mu / (mu + theta)
        # Where the mean is far above the count, the general terms would cancel.
        direct = special.xlogy(y, mu / np.maximum(y, 1)) + y - (y + theta) * np.log1p(mu / theta)
        value = own.log + np.where(mu > 10 * y, direct, mixing.log - half)
        return Derivatives(
            value,
            {0: residual * rest, 2: own.first + mixing.first},
            {
                (0, 0): -(y + theta) * both,
                (0, 2): residual * both,
                (2, 2): own.second + mixing.second,
            },
        )

    def _with_inflation(
        self, count: Derivatives, yes: LogChance, no: LogChance, eta: Floats, y: Floats
    ) -> Derivatives:
        """The Hessian is its mean over the two sources of a zero, plus the score's variance."""
        zeros = np.flatnonzero(y == 0)
        value = np.log(no.chance) + count.value
        extra = np.zeros(len(y))
        usual = np.ones(len(y))
        inflated, ordinary = yes.chance[zeros], np.exp(value[zeros])
        total = inflated + ordinary
        value[zeros] = np.log(total)
        extra[zeros] = inflated / total
        usual[zeros] = ordinary / total
        doubt, gaps = extra * usual, {**count.first, 1: no.first - yes.first}
        first = {i: usual * score for i, score in count.first.items()}
        first[1] = extra * yes.first + usual * no.first
        second = {(i, j): doubt * gaps[i] * gaps[j] for i in gaps for j in gaps if i <= j}
        for pair, curvature in count.second.items():
            second[pair] += usual * curvature
        second[1, 1] += extra * yes.second + usual * no.second
        return Derivatives(value, first, second)

    def _with_hurdle(
        self, count: Derivatives, yes: LogChance, no: LogChance, eta: Floats, y: Floats
    ) -> Derivatives:
        positive, zero = y > 0, self._count(eta, np.zeros(len(y)))
        odds = 1 / np.expm1(-zero.value)  # of a zero, in the count distribution
        truncated = count.value - np.log(-np.expm1(zero.value))
        value = np.where(positive, truncated + np.log(yes.chance), np.log(no.chance))
        pull = {i: odds * score for i, score in zero.first.items()}
        first = {i: positive * (score + pull[i]) for i, score in count.first.items()}
        second = {
            (i, j): positive
            * (own + odds * zero.second[i, j] + pull[i] * (pull[j] + zero.first[j]))
            for (i, j), own in count.second.items()
        }
        first[1] = np.where(positive, yes.first, no.first)
        second[1, 1] = np.where(positive, yes.second, no.second)
        return Derivatives(value, first, second)
