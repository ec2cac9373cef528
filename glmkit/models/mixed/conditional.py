"""The distribution of a response given its random effects, and its derivatives in eta.

Laplace's approximation holds the second derivative of the log-likelihood, so its exact gradient
needs the third. Both are the observed ones, as in Kristensen et al. (2016), whatever the link.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.core.parameters import Parameters
from glmkit.design.block import Block
from glmkit.families import Family, binomial, negative_binomial, poisson
from glmkit.families.distributions import Counts, is_whole
from glmkit.families.links import Means
from glmkit.families.special import rising
from glmkit.models.negative_binomial.problem import DistinctCounts
from glmkit.sources.source import Source

_LARGEST_EXPONENT = 700
_MODEST_COUNT = 1e4


class RowDerivatives(NamedTuple):
    """Each row's log-likelihood, less a constant, and its derivatives in eta."""

    loglik: Floats  # minus infinity where eta gives no valid mean
    score: Floats
    weight: Floats  # minus the second derivative, which can be negative
    means: Means


class ShapeDerivatives(NamedTuple):
    """The derivatives of each row's log-likelihood, score and weight in the log of the shape."""

    loglik: Floats
    score: Floats
    weight: Floats


@dataclass(frozen=True)
class Conditional:
    """A family with nothing to estimate but its mean, such as the binomial or the Poisson.

    Linear predictors may have a leading axis, for the nodes of a quadrature.
    """

    family: Family
    shape: float = 1.0  # in subclasses, which estimate its reciprocal as one more variance

    has_shape = False
    has_limit = False  # whether an infinite shape is a distribution too

    def at_shape(self, shape: float) -> "Conditional":
        """Give the same distribution with another shape."""
        return self

    @property
    def dispersion(self) -> float:
        """What multiplies the family's variance function."""
        return 1.0

    def rows(self, eta: Floats, y: Floats, weights: Floats | None) -> RowDerivatives:
        """Give the log-likelihood and its first two derivatives."""
        family = self.family
        means = family.link.means(eta)
        flat = Means._make(None if part is None else part.ravel() for part in means)
        terms = family.variance.deviance_terms(y if eta.ndim == 1 else np.tile(y, len(eta)), flat)
        score, loglik = (part.reshape(eta.shape) for part in terms)
        weight = means.slope
        if family.canonical_ratio != 1:
            ratio = means.slope / family.variance.value(means)
            score *= ratio
            weight = weight * ratio
        if family.canonical_ratio is None:
            weight -= score * self._drift(eta, means)
        if self.dispersion != 1:
            weights = (np.ones(1) if weights is None else weights) / self.dispersion
        rows = _weighted(RowDerivatives(-loglik, score, weight, means), weights)
        if not family.allows(eta):
            low, high = family.bounds
            invalid = ~((low < eta) & (eta < high))
            rows.loglik[invalid], rows.score[invalid], rows.weight[invalid] = -math.inf, 0.0, 0.0
        return rows

    def weight_slope(self, eta: Floats, rows: RowDerivatives) -> Floats:
        """Give the derivative of the weight in eta."""
        link = self.family.link
        curvature = link.curvature(eta, rows.means)
        if self.family.canonical_ratio is not None:
            return rows.weight * curvature
        # The drift depends on the link and the variance alone, and is smooth on this scale.
        step = self._step(eta)
        ahead, behind = (self._drift(e, link.means(e)) for e in (eta + step, eta - step))
        drift = (ahead + behind) / 2
        expected = rows.weight + rows.score * drift
        change = expected * (curvature + drift) + rows.weight * drift
        return change - rows.score * (ahead - behind) / (2 * step)

    def weight_curvature(
        self, eta: Floats, rows: RowDerivatives, y: Floats, weights: Floats | None
    ) -> Floats:
        """Give the second derivative of the weight in eta, by differences."""
        step = 10 * self._step(eta)
        ahead, behind = (self.rows(e, y, weights).weight for e in (eta + step, eta - step))
        return (ahead + behind - 2 * rows.weight) / step**2

    def shape_derivatives(
        self, rows: RowDerivatives, y: Floats, weights: Floats | None
    ) -> ShapeDerivatives:
        """Give the derivatives of `rows` in the log of the shape."""
        zeros = np.zeros_like(rows.score)
        return ShapeDerivatives(zeros, zeros, zeros)

    def shape_information(self, rows: RowDerivatives, weights: Floats | None) -> float:
        """Give roughly the information about the log of the shape."""
        squares = self._shape_share(rows.means) ** 2
        return float(squares.sum() if weights is None else squares.dot(weights)) / 2

    def saturated(self, y: Floats) -> tuple[Floats, Floats]:
        """Give what the shape adds to the saturated log-likelihood, and its slope in log shape."""
        return np.zeros(len(y)), np.zeros(len(y))

    def saturated_scores(self, block: Block) -> Floats:
        """Give each row's weighted slope of `saturated`."""
        return self.saturated(block.y)[1] * block.prior * block.occurrences

    def parameter(self, se: float) -> Parameters:
        """Report the shape, given the standard error of its reciprocal."""
        return Parameters("dispersion", np.array([1 / self.shape]), np.array([se]), 1)

    def tally(self, block: Block) -> DistinctCounts:
        """Pool the rows that are alike to `saturated`."""
        return DistinctCounts(np.ones(1), np.array([block.prior @ block.occurrences]))

    def constant(self, block: Block) -> float:
        """Give the rest of the saturated log-likelihood."""
        distribution = self.family.known_distribution
        binary = self.family.takes_proportions and not block.y.dot(1 - block.y)
        if binary and block.trials is None:
            return 0.0
        rows = block.with_weight()
        return float(rows.repeats @ distribution.saturated(rows.y, rows.sizes, 1.0))

    def _shape_share(self, means: Means) -> Floats:
        """Give the share of each row's variance that is proportional to 1 / shape."""
        return np.ones_like(means.mu)

    def _drift(self, eta: Floats, means: Means) -> Floats:
        """Give the derivative in eta of log(slope / variance), which is 0 for a canonical link."""
        family = self.family
        return family.link.curvature(eta, means) - means.slope * family.variance.log_slope(means)

    def _step(self, eta: Floats) -> Floats | float:
        """Give a step for differences, which is small beside the distance to any bound."""
        low, high = self.family.bounds
        return 1e-4 * np.minimum(eta - low, high - eta) if self.family.is_bounded else 1e-4


@dataclass(frozen=True)
class BinaryLogit(Conditional):
    """The commonest case, in half the operations."""

    def rows(self, eta: Floats, y: Floats, weights: Floats | None) -> RowDerivatives:
        if not eta.max() < _LARGEST_EXPONENT:
            return super().rows(eta, y, weights)
        mu = np.exp(eta)
        rest = mu + 1
        np.reciprocal(rest, out=rest)
        mu *= rest
        loglik = np.log(rest)
        loglik += y * eta
        means = Means(mu, mu * rest, rest)
        return _weighted(RowDerivatives(loglik, y - mu, means.slope, means), weights)

    def weight_curvature(
        self, eta: Floats, rows: RowDerivatives, y: Floats, weights: Floats | None
    ) -> Floats:
        return rows.weight * (1 - 6 * rows.means.slope)


@dataclass(frozen=True)
class LogPoisson(Conditional):
    """With no logarithm to take, for counts small enough that y eta - mu keeps its digits."""

    def rows(self, eta: Floats, y: Floats, weights: Floats | None) -> RowDerivatives:
        mu, loglik = np.exp(eta), y * eta
        loglik -= mu
        return _weighted(RowDerivatives(loglik, y - mu, mu, Means(mu, mu)), weights)

    def constant(self, block: Block) -> float:
        return -float((block.prior * block.occurrences) @ special.gammaln(block.y + 1))


@dataclass(frozen=True)
class GammaConditional(Conditional):
    """The Gamma, whose shape is one over its dispersion. Weights multiply the log-likelihood."""

    has_shape = True

    def at_shape(self, shape: float) -> Conditional:
        return replace(self, shape=shape)

    @property
    def dispersion(self) -> float:
        return 1 / self.shape

    def shape_derivatives(
        self, rows: RowDerivatives, y: Floats, weights: Floats | None
    ) -> ShapeDerivatives:
        return ShapeDerivatives(rows.loglik, rows.score, rows.weight)

    def saturated(self, y: Floats) -> tuple[Floats, Floats]:
        shape, ones = self.shape, np.ones(len(y))
        slope = shape * (math.log(shape) - special.digamma(shape))
        return self.family.known_distribution.saturated(ones, ones, 1 / shape), slope * ones

    def constant(self, block: Block) -> float:
        return -float((block.prior * block.occurrences) @ np.log(block.y))


@dataclass(frozen=True)
class NegativeBinomialConditional(Conditional):
    """The negative binomial, whose shape is its theta."""

    has_shape = has_limit = True

    def at_shape(self, shape: float) -> Conditional:
        family = replace(negative_binomial(shape, self.family.link), fixed_dispersion=True)
        return replace(self, family=family, shape=shape)

    def shape_derivatives(
        self, rows: RowDerivatives, y: Floats, weights: Floats | None
    ) -> ShapeDerivatives:
        mu, theta = rows.means.mu, self.shape
        share, gap = self._shape_share(rows.means), (y - mu) / (mu + theta)
        loglik = theta * (np.log1p(gap) - gap)
        if weights is not None:
            loglik *= weights
        share_slope = (1 - share) * rows.means.slope / (mu + theta)
        return ShapeDerivatives(
            loglik, rows.score * share, rows.weight * share - rows.score * share_slope
        )

    def saturated(self, y: Floats) -> tuple[Floats, Floats]:
        counts = Counts(self.shape)
        slope = rising(self.shape, y).first + counts.mixing(y, y).first
        return counts.saturated(y, np.ones(len(y)), 1.0), slope

    def parameter(self, se: float) -> Parameters:
        return Parameters.shape("theta", self.shape, se * self.shape**2, auxiliary=False)

    def tally(self, block: Block) -> DistinctCounts:
        return DistinctCounts.of(block.y, block.weights)

    def constant(self, block: Block) -> float:
        return 0.0

    def _shape_share(self, means: Means) -> Floats:
        return means.mu / (means.mu + self.shape)


def _weighted(rows: RowDerivatives, weights: Floats | None) -> RowDerivatives:
    if weights is None:
        return rows
    return RowDerivatives(
        rows.loglik * weights, rows.score * weights, rows.weight * weights, rows.means
    )


def quickest(family: Family, source: Source) -> Conditional:
    """Choose the row-wise maths for a family that has no shape to estimate."""
    if family == binomial() and not source.sum(lambda block: block.y.dot(1 - block.y)):
        return BinaryLogit(family)
    if family == poisson() and not source.sum(
        lambda block: block.y.max(initial=0) > _MODEST_COUNT or not is_whole(block.y)
    ):
        return LogPoisson(family)
    return Conditional(family)
