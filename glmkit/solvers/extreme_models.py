"""The null and the saturated model, each from one sum over the responses."""

import math
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, total
from glmkit.design.block import Block
from glmkit.families import Family
from glmkit.families.distributions import Distribution
from glmkit.families.links import Means
from glmkit.sources.totals import Total


class CommonMean(NamedTuple):
    """The fit of one mean to some rows. It is NaN if an offset leaves it no closed form."""

    family: Family
    weight: float
    mean: float
    deviance: float

    @classmethod
    def of(cls, family: Family, y: Floats, weights: Floats | None) -> "CommonMean":
        """Take the weighted mean, which minimises any deviance."""
        weight = len(y) if weights is None else total(weights)
        if not weight:
            return cls(family, 0.0, 0.0, 0.0)
        mean = (total(y) if weights is None else float(weights.dot(y))) / weight
        low, high = family.variance.mean_range
        if mean <= low or mean >= high:  # all the responses are at that end
            return cls(family, weight, mean, 0.0)
        means = np.full(len(y), mean)
        half = family.variance.deviance_terms(y, Means(means, means))[1]
        deviance = 2 * (total(half) if weights is None else float(half.dot(weights)))
        return cls(family, weight, mean, deviance)

    def merged(self, other: "CommonMean") -> "CommonMean":
        """Add the deviances within and between the two, as for sums of squares."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        means, weights = np.array([(self.mean, other.mean), (self.weight, other.weight)])
        between = CommonMean.of(self.family, means, weights)
        return between._replace(deviance=self.deviance + other.deviance + between.deviance)

    @property
    def null_deviance(self) -> float | None:
        """The deviance, without rounding error; None unless the link can give the mean."""
        family, (low, high) = self.family, self.family.mean_range
        is_ordinary = 1e-50 < abs(self.mean) < 1e50 or family.link.exponent == 1
        is_valid = low < self.mean < high and is_ordinary
        if not (is_valid and math.isfinite(self.deviance)):
            return None
        eta = np.asarray(family.link.link(np.array([self.mean])), float)
        information = self.weight * float(family.weight(family.link.means(eta), None)[0])

        return self.deviance if self.deviance > information * family.rounding(eta[0]) ** 2 else 0.0


def common_mean(family: Family) -> Total[CommonMean]:
    """Give the sum that fits an intercept beside the offset."""
    return Total(_common_mean, CommonMean.merged, (family,))


def _common_mean(block: Block, family: Family) -> CommonMean:
    if block.offset is None:
        return CommonMean.of(family, block.y, block.weights)
    rows = family.variance.without_offset(family.link, block.y, block.weights, block.offset)
    return CommonMean(family, *[math.nan] * 3) if rows is None else CommonMean.of(family, *rows)


def saturated(distribution: Distribution, of_proportions: bool = False) -> Total[Any]:
    """Give the sum that `Distribution.loglik` needs.

    For proportions it is NaN unless the trials and the events are whole.
    """
    function = _saturated_binomial if of_proportions else _saturated
    return Total(function, distribution.merged, (distribution,))


def _saturated(block: Block, distribution: Distribution) -> Any:
    rows = block.with_weight()
    return distribution.summed(rows.y, rows.prior, rows.copies)


def _saturated_binomial(block: Block, distribution: Distribution) -> float:
    if block.has_single_trials:
        return 0.0  # single trials, which the saturated model fits exactly
    y, trials = whole_trials(block)
    if (trials != block.sizes).any() or (np.abs(y - block.y) > 1e-14).any():
        return math.nan
    return float(block.repeats @ distribution.saturated(y, trials, 1.0))


def whole_trials(block: Block) -> tuple[Floats, Floats]:
    """Give the proportions and trials after rounding the trials and the events, as R does."""
    sizes = block.sizes
    trials = np.rint(sizes)
    return np.divide(np.rint(sizes * block.y), trials, trials * 0, where=trials > 0), trials
