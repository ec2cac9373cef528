"""Variance functions, each with the deviance that it implies."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.families.links import LINKS, Link, Means

_ALMOST_MINUS_ONE = -1 + 2.0**-53


def _y_log1p(y: Floats, change: Floats) -> Floats:
    """Give y log(1 + change), which is 0 at y = 0, where the change is -1. Overwrites change.

    Written with log1p, a deviance keeps its digits when counts are in the trillions.
    """
    change.clip(_ALMOST_MINUS_ONE, math.inf, out=change)
    np.log1p(change, out=change)
    change *= y
    return change


class Variance(ABC):
    """How the variance of a response depends on its mean."""

    @property
    @abstractmethod
    def mean_range(self) -> tuple[float, float]:
        """The means that have a variance."""

    @abstractmethod
    def value(self, means: Means) -> Floats:
        """Give the variance at unit dispersion."""

    @abstractmethod
    def log_slope(self, means: Means) -> Floats:
        """Give the derivative of the log of the variance with respect to the mean."""

    @abstractmethod
    def deviance_terms(self, y: Floats, means: Means) -> tuple[Floats, Floats]:
        """Give each row's residual y - mu and half its unit deviance."""

    def saturated_quasi(self, y: Floats) -> Floats:
        """Give the quasi-likelihood at mu = y. It is a convention, which follows Pan (2001)."""
        return np.zeros(len(y))

    def canonical_ratio(self, link: Link) -> float | None:
        """Give slope / variance if that is constant, as it is for the canonical link."""
        return None

    def has_constant_weights(self, link: Link) -> bool:
        """Tell whether the working weights are the same at every mean."""
        return False

    def without_offset(
        self, link: Link, y: Floats, weights: Floats | None, offset: Floats
    ) -> tuple[Floats, Floats | None] | None:
        """Give responses and weights that have the same deviance with no offset, if any do."""
        return None


@dataclass(frozen=True)
class PowerVariance(Variance):
    """mu ** power: Gaussian (0), Poisson (1), Gamma (2), inverse Gaussian (3) and Tweedie."""

    power: float

    @property
    def mean_range(self) -> tuple[float, float]:
        return (0.0 if self.power else -math.inf), math.inf

    def value(self, means: Means) -> Floats:
        return means.mu**self.power

    def log_slope(self, means: Means) -> Floats:
        return self.power / means.mu if self.power else np.zeros_like(means.mu)

    def deviance_terms(self, y: Floats, means: Means) -> tuple[Floats, Floats]:
        mu, p = means.mu, self.power
        residual = y - mu
        if p == 0:
            half = 0.5 * residual * residual
        elif p == 1:
            half = _y_log1p(y, residual / mu)
            half -= residual
        elif p == 2:
            # A zero has no deviance here. As in R, it counts as a 1 inside the log, which
            # leaves the derivative right.
            half = residual / mu - np.log((y if y.all() else y + (y == 0)) / mu)
        elif p == 3:
            half = 0.5 * (residual / mu) ** 2 / y
        else:
            ratio = y / mu
            half = mu ** (2 - p) * (ratio ** (2 - p) - 1 - (2 - p) * (ratio - 1))
            half /= (1 - p) * (2 - p)
        return residual, half

    def saturated_quasi(self, y: Floats) -> Floats:
        if self.power == 1:
            return np.asarray(special.xlogy(y, y) - y)
        return -1 - np.log(y + (y == 0)) if self.power == 2 else np.zeros(len(y))

    def canonical_ratio(self, link: Link) -> float | None:
        return 1 / (link.exponent or 1) if link.exponent == 1 - self.power else None

    def has_constant_weights(self, link: Link) -> bool:
        return link.exponent == 1 - self.power / 2

    def without_offset(
        self, link: Link, y: Floats, weights: Floats | None, offset: Floats
    ) -> tuple[Floats, Floats | None] | None:
        if link.exponent == 1 and self.power == 0:
            return y - offset, weights
        if link.exponent != 0:
            return None
        exposure = np.exp(offset)
        scale = exposure ** (2 - self.power)
        return y / exposure, scale if weights is None else scale * weights


@dataclass(frozen=True)
class BinomialVariance(Variance):
    """mu (1 - mu)."""

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def value(self, means: Means) -> Floats:
        return means.mu * means.rest

    def log_slope(self, means: Means) -> Floats:
        return 1 / means.mu - 1 / means.rest

    def deviance_terms(self, y: Floats, means: Means) -> tuple[Floats, Floats]:
        mu, rest, failed = means.mu, means.rest, 1.0 - y
        residual = y * rest
        residual -= failed * mu  # y - mu, with its digits kept when both are close to 1
        if y.dot(failed) > 0:
            return residual, _y_log1p(y, residual / mu) + _y_log1p(failed, -residual / rest)
        chance = y * mu  # 0/1 data needs one log: that of the chance of what happened
        failed *= rest
        chance += failed
        return residual, np.negative(np.log(chance, out=chance), out=chance)

    def saturated_quasi(self, y: Floats) -> Floats:
        return np.asarray(special.xlogy(y, y) + special.xlogy(1 - y, 1 - y))

    def canonical_ratio(self, link: Link) -> float | None:
        return 1.0 if link is LINKS["logit"] else None


@dataclass(frozen=True)
class NegativeBinomialVariance(Variance):
    """mu + mu ** 2 / theta."""

    theta: float

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0.0, math.inf

    def value(self, means: Means) -> Floats:
        return means.mu * (1 + means.mu / self.theta)

    def log_slope(self, means: Means) -> Floats:
        return 1 / means.mu + 1 / (means.mu + self.theta)

    def deviance_terms(self, y: Floats, means: Means) -> tuple[Floats, Floats]:
        mu, theta = means.mu, self.theta
        residual, shifted = y - mu, y + theta
        half = _y_log1p(y, theta * residual / (mu * shifted))
        # log((y + theta) / (mu + theta)), from whichever side keeps its digits
        spread = np.log1p(np.abs(residual) / (np.minimum(y, mu) + theta))
        half -= theta * np.copysign(spread, residual)
        return residual, half
