"""Families outside the exponential family, which are fitted from their whole likelihood.

Each has one linear predictor for each part of the formula. If its shape (theta, or the beta's
precision) is finite, the log of the shape counts as a last predictor that all rows share.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.families.catalogue import LinkLike, binomial, poisson
from glmkit.families.distributions import Binomial, Counts, Distribution, MixedBinomial, quantile
from glmkit.families.family import Family
from glmkit.families.links import Link, as_link
from glmkit.families.special import Rising, rising

_TABULATED = 2000  # up to here, functions of a count are computed once for each value


class Derivatives(NamedTuple):
    """Each row's log-likelihood less the saturated Poisson's or binomial's, and its derivatives."""

    value: Floats
    first: dict[int, Floats]  # by predictor
    second: dict[tuple[int, int], Floats]  # by pair i <= j; a pair that is left out is zero


class _LogChance(NamedTuple):
    """The log of a probability has these derivatives in its linear predictor."""

    chance: Floats
    first: Floats
    second: Floats


def _chances(link: Link, eta: Floats) -> tuple[_LogChance, _LogChance]:
    """Give the chances of an event and of none."""
    means = link.means(eta)
    curvature = link.curvature(eta, means)
    up = means.slope / means.mu
    down = -means.slope / means.rest
    event = _LogChance(means.mu, up, up * (curvature - up))
    return event, _LogChance(means.rest, down, down * (curvature - down))


@dataclass(frozen=True, repr=False, kw_only=True)
class LikelihoodFamily(Family, ABC):
    """`link`, `variance` and `distribution` are those of the first part."""

    shape: float = math.inf

    def at(self, shape: float) -> Self:
        """Give the same family with another shape."""
        return replace(self, shape=shape, distribution=self._distribution(shape))

    @abstractmethod
    def _distribution(self, shape: float) -> Distribution: ...

    @abstractmethod
    def derivatives(self, etas: Sequence[Floats], y: Floats, sizes: Floats) -> Derivatives:
        """Give the log-likelihood of one copy of each row."""

    @abstractmethod
    def spread(self, etas: Sequence[Floats], sizes: Floats) -> Floats:
        """Give the variance of the response."""


@dataclass(frozen=True, repr=False, kw_only=True)
class BetaBinomialFamily(LikelihoodFamily):
    """Trials that share a probability drawn from a beta distribution, with a + b = shape."""

    @classmethod
    def of(cls, link: LinkLike) -> Self:
        base = binomial(link)
        return cls("beta-binomial", base.link, base.variance, base.distribution, base.start, True)

    @property
    def rho(self) -> float:
        """The correlation between the trials of one row."""
        return 1 / (1 + self.shape)

    def _distribution(self, shape: float) -> Distribution:
        return Binomial() if math.isinf(shape) else MixedBinomial(shape)

    def derivatives(self, etas: Sequence[Floats], y: Floats, sizes: Floats) -> Derivatives:
        (eta,) = etas
        events = np.rint(y * sizes)
        failures = sizes - events
        yes, no = _chances(self.link, eta)
        value = -sizes * self.variance.deviance_terms(y, self.link.means(eta))[1]
        if not self.allows(eta):
            value -= math.inf
        first = {0: events * yes.first + failures * no.first}
        second = {(0, 0): events * yes.second + failures * no.second}
        if math.isfinite(self.shape):
            a = rising(yes.chance * self.shape, events)
            b = rising(no.chance * self.shape, failures)
            total = _rising_counts(self.shape, sizes)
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


@dataclass(frozen=True, repr=False, kw_only=True)
class TwoPartFamily(LikelihoodFamily):
    """Counts, with a second linear predictor for their zeros.

    As in pscl, that gives the chance of an extra zero, or in a hurdle model of a positive count.
    """

    zero_link: Link
    hurdle: bool

    @classmethod
    def of(cls, hurdle: bool, link: LinkLike) -> Self:
        name, base = "hurdle" if hurdle else "zero-inflated", poisson()
        fields = base.link, base.variance, base.distribution, base.start, True
        return cls(name, *fields, zero_link=as_link(link), hurdle=hurdle)

    def _distribution(self, shape: float) -> Distribution:
        return Counts(shape)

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

    def mean_slopes(self, etas: Sequence[Floats]) -> list[Floats]:
        return self.slopes(TwoPartFamily.mean, etas)

    def slopes(
        self, function: Callable[[Self, Sequence[Floats]], Floats], etas: Sequence[Floats]
    ) -> list[Floats]:
        """Differentiate a function in each predictor, by central differences."""

        def at(count: float, zero: float, shape: float) -> Floats:
            return function(
                self.at(self.shape * math.exp(shape)), [etas[0] + count, etas[1] + zero]
            )

        steps = 1e-5 * np.eye(3)[: 2 + math.isfinite(self.shape)]
        return [(at(*step) - at(*-step)) / 2e-5 for step in steps]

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
        count = self._count(etas[0], y)
        yes, no = _chances(self.zero_link, etas[1])
        combine = self._with_hurdle if self.hurdle else self._with_inflation
        return combine(count, yes, no, etas[0], y)

    def _count(self, eta: Floats, y: Floats) -> Derivatives:
        """Give the count distribution's own derivatives, in predictors 0 and 2."""
        means, theta = self.link.means(eta), self.shape
        mu = means.mu
        residual, half = self.variance.deviance_terms(y, means)
        if math.isinf(theta):
            return Derivatives(-half, {0: residual}, {(0, 0): -mu})
        own, mixing = _rising_counts(theta, y), Counts(theta).mixing(y, mu)
        rest = theta / (mu + theta)
        both = rest * mu / (mu + theta)
        # For a zero, the sum of the general terms would cancel when theta is tiny.
        value = np.where(y == 0, -theta * np.log1p(mu / theta), own.log + mixing.log - half)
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
        self, count: Derivatives, yes: _LogChance, no: _LogChance, eta: Floats, y: Floats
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
        self, count: Derivatives, yes: _LogChance, no: _LogChance, eta: Floats, y: Floats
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


def _rising_counts(x: float, counts: Floats) -> Rising:
    most = counts.max(initial=0)
    if most > min(_TABULATED, len(counts)):
        return rising(x, counts)
    places = np.rint(counts).astype(np.intp)
    return Rising(*(table.take(places) for table in rising(x, np.arange(most + 2))))
