"""The cumulative link (McCullagh 1980) and baseline-category logit likelihoods, row by row.

The response is the position of a row's level. After separation, `etas` goes on past the linear
predictors with one array for each margin between them: 0 in the rows where that margin is finite,
and elsewhere its limit.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.problem import lacks
from glmkit.errors import GlmkitError
from glmkit.families import Family, Link, Means, gaussian
from glmkit.families.likelihood import Derivatives, LikelihoodFamily

FAR = 1e70  # every link is at its limit here, and its derivatives are still numbers


def not_one_number() -> GlmkitError:
    return lacks("a response that is one number", "Use predict() for probabilities.")


@dataclass(frozen=True, repr=False, kw_only=True)
class CategoricalFamily(Family, ABC):
    """A probability for each level of the response."""

    @classmethod
    def of(cls, name: str, link: Link, **fields: Any) -> Self:
        plain = gaussian()  # the response is neither counts nor proportions
        return cls(name, link, plain.variance, None, plain.start, True, **fields)

    @property
    def known_distribution(self) -> NoReturn:
        raise not_one_number()

    def mean(self, etas: Sequence[Floats]) -> NoReturn:
        raise not_one_number()

    def spread(self, etas: Sequence[Floats], sizes: Floats) -> NoReturn:
        raise not_one_number()

    @abstractmethod
    def probabilities(self, etas: Sequence[Floats]) -> Floats:
        """Give levels x rows."""

    def probability(self, level: int, etas: Sequence[Floats]) -> Floats:
        """Give one row of `probabilities`."""
        return np.asarray(self.probabilities(etas)[level])

    @abstractmethod
    def gradient(self, level: int, etas: Sequence[Floats]) -> list[Floats]:
        """Differentiate one level's probability in each linear predictor and threshold."""

    def draw(
        self, rng: np.random.Generator, etas: Sequence[Floats], sizes: Floats, dispersion: float
    ) -> Floats:
        below = self.probabilities(etas)[:-1].cumsum(axis=0)
        return np.asarray((rng.random(len(sizes)) > below).sum(axis=0), float)


@dataclass(frozen=True, repr=False, kw_only=True)
class MultinomialFamily(CategoricalFamily, LikelihoodFamily):
    """Each level but the reference has a linear predictor: its log odds against the reference."""

    levels: int = 2
    reference: int = 0

    @property
    def links(self) -> tuple[Link, ...]:
        return (self.link,) * (self.levels - 1)

    @property
    def equations(self) -> list[int]:
        """The level of each linear predictor."""
        return [level for level in range(self.levels) if level != self.reference]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The levels (j, k) of each margin: the log odds of k against j."""
        return list(combinations(range(self.levels), 2))

    def _logits(self, etas: Sequence[Floats]) -> Floats:
        own, zero = etas[: self.levels - 1], np.zeros(len(etas[0]))
        return np.array([*own[: self.reference], zero, *own[self.reference :]])

    def probabilities(self, etas: Sequence[Floats]) -> Floats:
        logits, limits = self._logits(etas), etas[self.levels - 1 :]
        if not limits:
            odds = np.exp(logits - logits.max(axis=0))
            return np.asarray(odds / odds.sum(axis=0))
        total, beaten = np.ones(logits.shape), np.zeros(logits.shape, bool)
        for (j, k), limit in zip(self.pairs, limits, strict=True):
            margin = logits[k] - logits[j] + limit
            for level, against in ((j, margin), (k, -margin)):
                total[level] += np.exp(np.minimum(against, 700))
                beaten[level] |= against == math.inf
        return np.where(beaten, 0.0, 1 / total)

    def gradient(self, level: int, etas: Sequence[Floats]) -> list[Floats]:
        chances = self.probabilities(etas)
        return [chances[level] * ((k == level) - chances[k]) for k in self.equations]

    def derivatives(self, etas: Sequence[Floats], y: Floats, sizes: Floats) -> Derivatives:
        logits = self._logits(etas)
        logits -= logits.max(axis=0)
        chances = np.exp(logits)
        total = chances.sum(axis=0)
        chances /= total
        value = np.take_along_axis(logits, y.astype(np.intp)[None], 0)[0] - np.log(total)
        first, second = {}, {}
        for j, level in enumerate(self.equations):
            own = chances[level]
            first[j] = (y == level) - own
            second[j, j] = own * (own - 1)
            second |= {(i, j): chances[k] * own for i, k in enumerate(self.equations[:j])}
        return Derivatives(value, first, second)


def _between(lower: Floats, low: Means, high: Means) -> Floats:
    """Give the chance between two points from the nearer tail, where it keeps its digits."""
    return np.where(lower > 0, low.rest - high.rest, high.mu - low.mu)


class Interval(NamedTuple):
    """The log of the chance between two points, and its derivatives in the lower and the upper."""

    value: Floats
    lower: Floats
    upper: Floats
    lower_lower: Floats
    lower_upper: Floats
    upper_upper: Floats

    @classmethod
    def of(cls, link: Link, lower: Floats, upper: Floats) -> "Interval":
        low, high = link.means(lower), link.means(upper)
        chance = _between(lower, low, high)
        down, up = -low.slope / chance, high.slope / chance
        down_down = down * (link.curvature(lower, low) - down)
        up_up = up * (link.curvature(upper, high) - up)
        return cls(np.log(chance), down, up, down_down, -down * up, up_up)


@dataclass(frozen=True, repr=False, kw_only=True)
class OrdinalFamily(CategoricalFamily):
    """The link of the chance of level j or lower is threshold j less the linear predictor."""

    thresholds: tuple[float, ...] = ()  # under separation, their finite parts

    def _cut(self, j: int, etas: Sequence[Floats]) -> Floats:
        """Give threshold j less the linear predictor. Those at either end are infinite."""
        if not 0 <= j < len(self.thresholds):
            return np.where(np.isnan(etas[0]), np.nan, math.copysign(FAR, j))
        limit = etas[2 + j] if etas[1:] else 0.0  # the first limit is the linear predictor's own
        return np.asarray(self.thresholds[j] - etas[0] + limit).clip(-FAR, FAR)

    def probability(self, level: int, etas: Sequence[Floats]) -> Floats:
        lower, upper = self._cut(level - 1, etas), self._cut(level, etas)
        chance = _between(lower, self.link.means(lower), self.link.means(upper))
        return np.where((upper == -FAR) | (lower == FAR), 0.0, chance)

    def probabilities(self, etas: Sequence[Floats]) -> Floats:
        return np.array([self.probability(j, etas) for j in range(len(self.thresholds) + 1)])

    def gradient(self, level: int, etas: Sequence[Floats]) -> list[Floats]:
        low, high = (self.link.means(self._cut(j, etas)).slope for j in (level - 1, level))
        own, zero = {level - 1: -low, level: high}, np.zeros(len(low))
        return [low - high, *(own.get(j, zero) for j in range(len(self.thresholds)))]

    def interval(self, eta: Floats, y: Floats) -> Interval:
        """Give each row's log-likelihood, with derivatives in the thresholds beside its level."""
        levels, ends = y.astype(np.intp), np.array([-FAR, *self.thresholds, FAR])
        return Interval.of(self.link, ends.take(levels) - eta, ends[1:].take(levels) - eta)
