"""The shares of variance on the link's scale (Nakagawa, Johnson and Schielzeth 2017)."""

import math
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.solution import Solution
from glmkit.design.block import Block
from glmkit.families import Family
from glmkit.models.mixed.random_part import RandomPart
from glmkit.sources.source import Source

# Of the error in the latent variable whose sign is the outcome.
_LATENT_VARIANCES = {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}


class RSquared(NamedTuple):
    """The share of the variance that the fixed effects explain, alone and with the random ones."""

    marginal: float
    conditional: float


def variance_parts(
    source: Source, solution: Solution, random: RandomPart, dispersion: float
) -> list[float]:
    """Give the variances of the fixed effects, the random effects and the residual.

    That of random slopes is the mean of z'Sigma z over the rows (Johnson 2014).
    """
    coef = source.layout.expand(solution.coef)

    def totals(block: Block) -> Floats:
        copies, weights = block.copies, block.copies * block.prior
        own = [np.ones(len(block)), block.times(coef), random.variance(block)]
        return np.append(np.dot(own, copies), [weights @ block.y, weights.sum()])

    count, fixed, between, responses, weight = source.sum(totals)
    squares = source.sum(lambda block: block.copies @ (block.times(coef) - fixed / count) ** 2)
    return [
        float(squares / (count - 1)) if solution.limit is None else math.nan,
        float(between / count),
        _residual_variance(solution.family, responses / weight, dispersion),
    ]


def _residual_variance(family: Family, mean: float, dispersion: float) -> float:
    """Give the latent variable's if there is one, or else the response's at its mean."""
    link = family.link
    if link.exponent == 1 and family.is_linear:
        return dispersion
    if family.takes_proportions and link.name in _LATENT_VARIANCES:
        return _LATENT_VARIANCES[link.name]
    means = link.means(link.link(np.array([mean])))
    by_delta = float(dispersion * family.variance.value(means)[0] / means.slope[0] ** 2)
    return math.log1p(by_delta) if link.exponent == 0 else by_delta  # as if it were lognormal
