"""Families outside the exponential family, which are fitted from their whole likelihood.

Each has one linear predictor for each part of the formula. If its shape (such as theta) is
finite, the log of the shape counts as a last predictor that all rows share.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.errors import GlmkitError
from glmkit.families.family import Family
from glmkit.families.links import Link
from glmkit.families.special import Rising, rising

_TABULATED = 2000  # up to here, functions of a count are computed once for each value


class Derivatives(NamedTuple):
    """Each row's log-likelihood, less the family's `saturated`, and its derivatives."""

    value: Floats
    first: dict[int, Floats]  # by predictor
    second: dict[tuple[int, int], Floats]  # by pair i <= j; a pair that is left out is zero


@dataclass(frozen=True, repr=False, kw_only=True)
class LikelihoodFamily(Family, ABC):
    """A subclass gives `derivatives`, `mean` and `spread`, and may give `cdf` and `draw`.

    `link`, `variance` and `distribution` are those of the nearest generalized linear model,
    which checks the response and gives the first part its starting values.
    """

    shape: float = math.inf
    shape_name: ClassVar[str] = "theta"
    starting_shapes: ClassVar[tuple[float, ...]] = (1.0, 10.0)

    @classmethod
    def like(cls, nearest: Family, name: str, **fields: Any) -> Self:
        """Make the family from the generalized linear model that is nearest to it."""
        glm = nearest.link, nearest.variance, nearest.distribution, nearest.start
        return cls(name, *glm, fixed_dispersion=True, allows_zero=nearest.allows_zero, **fields)

    def at(self, shape: float) -> Self:
        """Give the same family with another shape."""
        return replace(self, shape=shape)

    @property
    def links(self) -> tuple[Link, ...]:
        """The link of each part."""
        return (self.link,)

    @abstractmethod
    def derivatives(self, etas: Sequence[Floats], y: Floats, sizes: Floats) -> Derivatives:
        """Give the log-likelihood of one copy of each row, as new arrays."""

    @abstractmethod
    def spread(self, etas: Sequence[Floats], sizes: Floats) -> Floats:
        """Give the variance of the response."""

    def saturated(self, y: Floats, sizes: Floats) -> Floats:
        """Give the log-likelihood from which each row's deviance is measured."""
        return np.zeros(len(y))

    def with_auxiliary(self, auxiliary: Floats) -> Self:
        return self.at(math.exp(auxiliary[0])) if len(auxiliary) else self

    def cdf(self, y: Floats, etas: Sequence[Floats], sizes: Floats, dispersion: float) -> Floats:
        raise GlmkitError(f"This needs a distribution function; the {self.name} family has none.")

    def draw(
        self, rng: np.random.Generator, etas: Sequence[Floats], sizes: Floats, dispersion: float
    ) -> Floats:
        raise GlmkitError(f"This needs random responses, which the {self.name} family cannot draw.")

    def informs(self, part: int, y: Floats, moves: Sequence[Floats] = ()) -> Mask:
        """Mark the rows that say anything about a part.

        `moves` has, for each part, +1 or -1 in the rows that have gone to that infinity, or 0.
        """
        return np.asarray(moves[part] == 0) if moves else np.ones(len(y), bool)

    def far_side(self, part: int, eta: Floats, nearness: float) -> Floats:
        """Give +1 or -1 where a part's mean is this near to its limit at that infinity, or 0."""
        link = self.links[part]
        low, high = np.isinf(link.link(np.array([0.0, 1.0])))
        means = link.means(eta)
        return np.asarray((high & (means.rest < nearness)) * 1.0 - (low & (means.mu < nearness)))


class LogChance(NamedTuple):
    """The log of a probability has these derivatives in its linear predictor."""

    chance: Floats
    first: Floats
    second: Floats


def log_chances(link: Link, eta: Floats) -> tuple[LogChance, LogChance]:
    """Give the chances of an event and of none."""
    means = link.means(eta)
    curvature = link.curvature(eta, means)
    up = means.slope / means.mu
    down = -means.slope / means.rest
    event = LogChance(means.mu, up, up * (curvature - up))
    return event, LogChance(means.rest, down, down * (curvature - down))


def rising_counts(x: float, counts: Floats) -> Rising:
    """Give `rising`, from a table if the counts are small."""
    most = counts.max(initial=0)
    if most > _TABULATED:
        return rising(x, counts)
    before = np.maximum(np.arange(-1, most + 1), 0)  # each factor is 1 + before / x
    share = before / (x + before)
    tables = np.cumsum([np.log1p(before / x), -share, share * x / (x + before)], axis=1)
    return Rising(*tables.take(np.rint(counts).astype(np.intp), axis=1))
