"""A family: a link, a variance function and, unless it is quasi, a distribution."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats, total
from glmkit.errors import GlmkitError
from glmkit.families.distributions import Counts, Distribution
from glmkit.families.links import Link, Means
from glmkit.families.variances import BinomialVariance, PowerVariance, Variance


class Working(NamedTuple):
    """What each row adds to a scoring step, at unit dispersion."""

    deviance: float  # summed over the rows
    weight: Floats  # information about the linear predictor
    score: Floats  # derivative of the log-likelihood in the linear predictor


@dataclass(frozen=True)
class Family:
    """The error distribution and link of a model, as made by `binomial()`, `poisson()` and so on.

    Examples
    --------
    >>> from glmkit import binomial
    >>> binomial(link="probit")
    Family: binomial
    Link function: probit
    """

    name: str
    link: Link
    variance: Variance
    distribution: Distribution | None  # None for quasi-likelihoods
    start: Callable[[Floats, Floats | float], Floats] = field(compare=False)  # (y, weights) -> mu
    fixed_dispersion: bool = False
    allows_zero: bool = True  # as a response
    # What its constructor was given, beside the link.
    arguments: Mapping[str, Any] = field(default_factory=dict, compare=False, kw_only=True)

    def __repr__(self) -> str:
        return f"Family: {self.name}\nLink function: {self.link.name}"

    @property
    def known_distribution(self) -> Distribution:
        """The distribution, for work that cannot do without one."""
        if self.distribution is None:
            raise GlmkitError(
                f"This needs the response's distribution, and the {self.name} family gives only a "
                "mean and a variance. Fit one with a likelihood, such as Gamma, glm_nb() or "
                "glm_betabin()."
            )
        return self.distribution

    @property
    def takes_proportions(self) -> bool:
        """Whether the response is a proportion of trials."""
        return isinstance(self.variance, BinomialVariance)

    @property
    def takes_counts(self) -> bool:
        """Whether the response is a count of events."""
        return isinstance(self.distribution, Counts) or self.variance == PowerVariance(1)

    @property
    def clips_deviance(self) -> bool:
        """Whether a zero response has a deviance only by R's convention, which stops it at 0."""
        return self.allows_zero and self.variance == PowerVariance(2)

    @property
    def can_overshoot(self) -> bool:
        """Whether a step can land where means are so large that the deviance is level."""
        power = self.variance.power if isinstance(self.variance, PowerVariance) else 0
        return power > 2 and self.link.exponent == 0

    @cached_property
    def canonical_ratio(self) -> float | None:
        """Slope over variance, if the link is canonical and so makes that constant."""
        return self.variance.canonical_ratio(self.link)

    @cached_property
    def has_constant_weights(self) -> bool:
        """Whether X'WX is the same at every iteration."""
        return self.variance.has_constant_weights(self.link)

    @property
    def is_linear(self) -> bool:
        """Whether one least-squares solve is the whole fit."""
        return self.has_constant_weights and self.canonical_ratio is not None

    @cached_property
    def mean_range(self) -> tuple[float, float]:
        """The means that both the link and the variance allow."""
        a, b = self.link.mean_range
        c, d = self.variance.mean_range
        return float(max(a, c)), float(min(b, d))

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The linear predictors at the two ends of `mean_range`; NaN where there is none."""
        with np.errstate(all="ignore"):
            low, high = self.link.link(np.array(self.mean_range))
        return (math.nan, math.nan) if low == high else (float(low), float(high))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The open interval of linear predictors that give a valid mean."""
        with np.errstate(all="ignore"):
            rises = self.link.means(np.array([self.safe_predictor])).slope[0] > 0
        low, high = self.ends if rises else self.ends[::-1]
        return (-math.inf if math.isnan(low) else low), (math.inf if math.isnan(high) else high)

    @cached_property
    def is_bounded(self) -> bool:
        """Whether some linear predictors give no valid mean."""
        return any(map(math.isfinite, self.bounds))

    @cached_property
    def can_reach_bounds(self) -> bool:
        """Whether a maximum can lie on a bound. Often the deviance is infinite there."""
        power = self.variance.power if isinstance(self.variance, PowerVariance) else 0
        rises = (self.link.exponent or 0) > 0
        return self.is_bounded and (power < 2 or self.allows_zero or (power > 2 and not rises))

    @cached_property
    def safe_predictor(self) -> float:
        """Some valid linear predictor, for rows that take no part in the fit."""
        low, high = self.mean_range
        mean = (low + high) / 2 if math.isfinite(high - low) else min(max(low, 0) + 1, high - 1)
        return float(self.link.link(np.array([mean]))[0])

    def check_exposure(self) -> None:
        """Refuse an exposure, unless its log in the linear predictor scales a rate."""
        if self.link.name not in ("log", "cloglog"):
            raise GlmkitError(
                "exposure= adds its log to the linear predictor, which scales a rate only with "
                f'the log or cloglog link, not {self.link.name}. Use link="log", or offset=.'
            )

    def rounding(self, eta: float) -> float:
        """Give the error in a linear predictor of this size that rounding alone explains."""
        return 4e-16 * (abs(eta) + (not self.link.exponent))

    def allows(self, eta: Floats) -> bool:
        """Tell whether every linear predictor gives a valid mean."""
        low, high = self.bounds
        return not self.is_bounded or not eta.size or bool(low < eta.min() and eta.max() < high)

    def mean(self, etas: Sequence[Floats]) -> Floats:
        """Give the mean of the response, from a linear predictor for each part of the formula."""
        return np.asarray(self.link.inverse(etas[0]), float)

    def with_auxiliary(self, auxiliary: Floats) -> Self:
        """Give the family at other values of the parameters that all rows share, if it has any."""
        return self

    def spread(self, etas: Sequence[Floats], sizes: Floats) -> Floats:
        """Give the variance of the response, at unit dispersion."""
        return self.variance.value(self.link.means(etas[0])) / sizes

    def cdf(self, y: Floats, etas: Sequence[Floats], sizes: Floats, dispersion: float) -> Floats:
        """Give the probability of a response no larger than y."""
        return self.known_distribution.cdf(y, self.link.inverse(etas[0]), sizes, dispersion)

    def draw(
        self, rng: np.random.Generator, etas: Sequence[Floats], sizes: Floats, dispersion: float
    ) -> Floats:
        """Draw one response for each row."""
        return self.known_distribution.draw(rng, self.link.inverse(etas[0]), sizes, dispersion)

    def deviance(self, eta: Floats, y: Floats, weights: Floats | None) -> float:
        """Give the deviance, which is not finite if a mean is invalid."""
        return self._total(eta, self.variance.deviance_terms(y, self.link.means(eta))[1], weights)

    def working(self, eta: Floats, y: Floats, weights: Floats | None) -> Working:
        """Give the deviance, and each row's expected information and score."""
        means = self.link.means(eta)
        score, half = self.variance.deviance_terms(y, means)
        ratio = self._ratio(means)
        if weights is not None:
            ratio = weights if ratio is None else ratio * weights
        weight = means.slope
        if ratio is not None:
            weight = weight * ratio
            score *= ratio
        return Working(self._total(eta, half, weights), weight, score)

    def weight(self, means: Means, weights: Floats | None) -> Floats:
        """Give each row's expected information alone, which spares the deviance's logs."""
        ratio = self._ratio(means)
        weight = means.slope if ratio is None else means.slope * ratio
        return weight if weights is None else weight * weights

    def score(self, means: Means, y: Floats, weights: Floats | None) -> Floats:
        """Give each row's score alone."""
        score, ratio = y - means.mu, self._ratio(means)
        if ratio is not None:
            score *= ratio
        if weights is not None:
            score *= weights
        return score

    def observed(self, eta: Floats, y: Floats, weights: Floats | None) -> Working:
        """Give the same as `working`, with the observed information, which can be negative."""
        expected = self.working(eta, y, weights)
        if self.canonical_ratio is not None:
            return expected
        means = self.link.means(eta)
        drift = self.link.curvature(eta, means) - means.slope * self.variance.log_slope(means)
        return expected._replace(weight=expected.weight - expected.score * drift)

    def weight_drift(self, eta: Floats) -> Floats:
        """Give the derivative of the log of the working weight in the linear predictor."""
        means = self.link.means(eta)
        return 2 * self.link.curvature(eta, means) - means.slope * self.variance.log_slope(means)

    def escape(self, y: Floats) -> Floats:
        """Give +1 or -1 for rows that fit ever better as their predictor goes that way; else 0."""
        low, high = self.mean_range
        first, last = self.ends
        side = np.zeros(len(y))
        if math.isinf(first):
            side[y <= low] = math.copysign(1, first)
        if math.isinf(last):
            side[y >= high] = math.copysign(1, last)
        return side

    def _ratio(self, means: Means) -> Floats | float | None:
        """Give slope / variance, or None for 1."""
        if self.canonical_ratio is None:
            return means.slope / self.variance.value(means)
        return None if self.canonical_ratio == 1 else self.canonical_ratio

    def _total(self, eta: Floats, half: Floats, weights: Floats | None) -> float:
        if self.is_bounded and not self.allows(eta):
            return math.inf
        return 2 * (total(half) if weights is None else float(half.dot(weights)))
