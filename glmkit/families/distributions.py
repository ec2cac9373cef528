"""The distributions behind the families: likelihoods, cumulative probabilities and draws.

A log-likelihood is that of the saturated model, which depends on the response alone, less
half the scaled deviance. So each distribution gives only the first, and nothing is written twice.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.families.special import Rising, rising

_LOG_2PI = math.log(2 * math.pi)


def log_factorial_excess(k: Floats) -> Floats:
    """Give log(k!) - k log k + k, without the cancellation that large k brings."""
    large = np.maximum(k, 1e3)
    series = 0.5 * (_LOG_2PI + np.log(large)) + (1 / 12 - 1 / (360 * large * large)) / large
    return np.where(k < 1e3, special.gammaln(k + 1) - special.xlogy(k, k) + k, series)


def is_whole(y: Floats) -> bool:
    """Tell whether all values are whole numbers, up to rounding error."""
    return bool((np.abs(y - np.rint(y)) <= 1e-7 * np.maximum(y, 1)).all())


def quantile(
    cdf: Callable[[Floats], Floats], chance: Floats | float, guess: Floats, whole: bool = True
) -> Floats:
    """Give the least value, not below 0, at which each row's cdf reaches a chance."""
    high = np.ceil(guess) + 1 if whole else guess.copy()
    low = np.full(len(high), -1.0 if whole else 0.0)
    if not whole:  # an amount may be exactly 0
        with np.errstate(all="ignore"):
            high[cdf(low) >= chance] = 0.0
    for _ in range(200):
        if not (short := cdf(high) < chance).any():
            break
        low, high = np.where(short, high, low), np.where(short, 2 * high, high)
    for _ in range(200):
        if not (high - low > np.maximum(1e-9 * high, whole)).any():
            break
        middle = np.ceil((low + high) / 2) if whole else (low + high) / 2
        short = cdf(middle) < chance
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high + 0.0  # rounding up from -0.5 leaves a negative zero


class Distribution(ABC):
    """A response's distribution. `weights` are a row's prior weights, times its trials."""

    discrete = False
    is_normal_noise = False  # added to the mean, so that its variance adds to the estimate's

    @abstractmethod
    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> Floats:
        """Give each row's log-likelihood at a mean equal to its response."""

    @abstractmethod
    def cdf(self, y: Floats, mu: Floats, weights: Floats, dispersion: float) -> Floats:
        """Give the probability of a response no larger than y."""

    @abstractmethod
    def draw(
        self, rng: np.random.Generator, mu: Floats, weights: Floats, dispersion: float
    ) -> Floats:
        """Draw one response for each mean."""

    def saturated_total(
        self, y: Floats, weights: Floats, copies: Floats, dispersion: float
    ) -> float:
        """Give the sum of `saturated` over rows that each occur some number of times."""
        return float(copies @ self.saturated(y, weights, dispersion))

    def summed(self, y: Floats, weights: Floats, copies: Floats) -> Any:
        """Give all that `loglik` needs of some rows: here, `saturated_total` at unit dispersion."""
        return self.saturated_total(y, weights, copies, 1.0)

    @staticmethod
    def merged(one: Any, other: Any) -> Any:
        """Merge two values of `summed`."""
        return one + other

    def loglik(self, deviance: float, rows: float, weight: float, summed: Any) -> float:
        """Give the log-likelihood of a fit with this deviance."""
        return float(summed) - deviance / 2


class _WithDispersion(Distribution):
    """As in R, the likelihood is taken where the dispersion is the mean deviance."""

    weights_repeat_rows = True  # or else they divide the variance

    def loglik(self, deviance: float, rows: float, weight: float, summed: Any) -> float:
        if not deviance:
            return math.inf
        count, one = weight if self.weights_repeat_rows else rows, np.ones(1)
        gain = self.saturated(one, one, deviance / count) - self.saturated(one, one, 1.0)
        return float(summed + count * (gain[0] - 0.5))


@dataclass(frozen=True)
class Normal(_WithDispersion):
    """Weights divide the variance."""

    is_normal_noise = True
    weights_repeat_rows = False

    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> Floats:
        return -0.5 * (_LOG_2PI + np.log(dispersion / weights))

    def cdf(self, y: Floats, mu: Floats, weights: Floats, dispersion: float) -> Floats:
        return special.ndtr((y - mu) * np.sqrt(weights / dispersion))

    def draw(
        self, rng: np.random.Generator, mu: Floats, weights: Floats, dispersion: float
    ) -> Floats:
        return rng.normal(mu, np.sqrt(dispersion / weights))


@dataclass(frozen=True)
class GammaDistribution(_WithDispersion):
    """As in R, weights multiply the log-likelihood but the shape of a draw."""

    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> Floats:
        shape = np.array(1 / dispersion)
        return np.asarray(weights * (np.log(shape) - log_factorial_excess(shape) - np.log(y)))

    def cdf(self, y: Floats, mu: Floats, weights: Floats, dispersion: float) -> Floats:
        shape = weights / dispersion
        return special.gammainc(shape, shape * y / mu)

    def draw(
        self, rng: np.random.Generator, mu: Floats, weights: Floats, dispersion: float
    ) -> Floats:
        shape = weights / dispersion
        return rng.gamma(shape, mu / shape)


@dataclass(frozen=True)
class InverseGaussian(_WithDispersion):
    """As in R, weights multiply the log-likelihood but the shape of a draw."""

    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> Floats:
        return np.asarray(-0.5 * weights * (_LOG_2PI + np.log(dispersion) + 3 * np.log(y)))

    def cdf(self, y: Floats, mu: Floats, weights: Floats, dispersion: float) -> Floats:
        shape = weights / dispersion
        root = np.sqrt(shape / y)
        far = np.exp(2 * shape / mu + special.log_ndtr(-root * (y / mu + 1)))
        return special.ndtr(root * (y / mu - 1)) + far

    def draw(
        self, rng: np.random.Generator, mu: Floats, weights: Floats, dispersion: float
    ) -> Floats:
        return rng.wald(mu, weights / dispersion)


@dataclass(frozen=True)
class Binomial(Distribution):
    """The response is a proportion, and the weights are its trials."""

    discrete = True

    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> Floats:
        events, excess = weights * y, log_factorial_excess
        return excess(weights) - excess(events) - excess(np.maximum(weights - events, 0))

    def cdf(self, y: Floats, mu: Floats, weights: Floats, dispersion: float) -> Floats:
        events = np.floor(y * weights + 1e-7)
        inside = special.betainc(weights - events, events + 1, 1 - mu)
        return np.where(events < 0, 0.0, np.where(events >= weights, 1.0, inside))

    def draw(
        self, rng: np.random.Generator, mu: Floats, weights: Floats, dispersion: float
    ) -> Floats:
        return rng.binomial(np.rint(weights).astype(np.int64), mu) / weights


@dataclass(frozen=True)
class MixedBinomial(Binomial):
    """The binomial whose probability is drawn from a beta distribution with a + b = precision."""

    precision: float

    def cdf(self, y: Floats, mu: Floats, weights: Floats, dispersion: float) -> Floats:
        # SciPy's betabinom.cdf loops over the rows in Python; this loops over the counts.
        events, mu = np.floor(y * weights + 1e-7), mu.clip(1e-15, 1 - 1e-15)
        total = 1.0 * (events >= weights)
        rows = np.flatnonzero((events >= 0) & (events < weights))
        a = mu[rows] * self.precision
        b = (1 - mu[rows]) * self.precision
        n = weights[rows]
        k = 0
        log_mass = special.betaln(a, b + n) - special.betaln(a, b)
        while rows.size:
            total[rows] += np.exp(log_mass)
            log_mass += np.log((n - k) * (a + k) / ((k + 1) * (b + (n - k - 1))))
            k += 1
            if not (more := events[rows] >= k).all():
                rows = rows[more]
                a = a[more]
                b = b[more]
                n = n[more]
                log_mass = log_mass[more]
        return np.asarray(total)

    def draw(
        self, rng: np.random.Generator, mu: Floats, weights: Floats, dispersion: float
    ) -> Floats:
        a, b = np.maximum([mu * self.precision, (1 - mu) * self.precision], 1e-300)
        return super().draw(rng, rng.beta(a, b), weights, dispersion)


@dataclass(frozen=True)
class Counts(Distribution):
    """The negative binomial, which is the Poisson at an infinite theta."""

    theta: float = math.inf
    discrete = True

    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> Floats:
        poisson = -log_factorial_excess(y)
        if math.isinf(self.theta):
            return weights * (poisson if is_whole(y) else -math.inf)
        # The same excess terms as the binomial's, with a negative number of trials.
        total, theta = y + self.theta, np.array(self.theta)
        mixing = log_factorial_excess(total) - log_factorial_excess(theta)
        return np.asarray(weights * (poisson + mixing - np.log1p(y / theta)))

    def log_mass(self, y: Floats, mu: Floats) -> Floats:
        """Give the log of the probability of each count."""
        poisson = special.xlogy(y, mu) - special.gammaln(y + 1)
        if math.isinf(self.theta):
            return poisson - mu
        return poisson + rising(self.theta, y).log - (y + self.theta) * np.log1p(mu / self.theta)

    def mixing(self, y: Floats, mu: Floats) -> Rising:
        """Give what theta adds to the Poisson's log mass, apart from `rising(theta, y)`.

        The derivatives are in log theta.
        """
        theta = self.theta
        growth, share = np.log1p(mu / theta), mu / (mu + theta)
        own, pull = theta * growth, (y + theta) * share
        second = 2 * theta * share - pull * (1 - share) - own
        return Rising(mu - y * growth - own, pull - own, second)

    def cdf(self, y: Floats, mu: Floats, weights: Floats, dispersion: float) -> Floats:
        beyond = np.floor(np.maximum(y, 0)) + 1
        if math.isinf(self.theta):
            return np.where(y < 0, 0.0, special.gammaincc(beyond, mu))
        # SciPy's betaincc takes twenty times as long as either of these.
        if self.theta < 1e4:
            return np.where(
                y < 0, 0.0, special.betainc(self.theta, beyond, 1 / (1 + mu / self.theta))
            )
        return np.where(y < 0, 0.0, 1 - special.betainc(beyond, self.theta, mu / (mu + self.theta)))

    def draw(
        self, rng: np.random.Generator, mu: Floats, weights: Floats, dispersion: float
    ) -> Floats:
        rate = mu if math.isinf(self.theta) else rng.gamma(self.theta, mu / self.theta)
        return rng.poisson(rate).astype(float)
