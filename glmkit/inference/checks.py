"""Checks of a model's fit, and of the usual causes of overdispersion."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.core.solution import Restriction
from glmkit.design.block import Block
from glmkit.errors import GlmkitError
from glmkit.families.distributions import Counts
from glmkit.models.firth.problem import FirthProblem
from glmkit.solvers.glm import extended


def sparse_share(model: Model) -> float:
    """Give the share of the observations that expect fewer than one event, or one failure."""
    source, proportions = model.problem.source, model.family.takes_proportions
    means = model.means(source.layout)

    def of(block: Block) -> float:
        mu = means(block)
        expected = np.minimum(mu, 1 - mu) * block.sizes if proportions else mu * block.prior
        return float(block.copies @ (expected < 1))

    return source.sum(of) / model.nobs


def cameron_trivedi(model: Model, power: int | None) -> tuple[float, float]:
    """Regress the excess variance of counts on mu ** power. Gives the slope and its z value.

    As in AER, prior weights take no part.
    """
    model.refuse_rates("dispersion_test()")
    source = model.problem.source
    means = model.means(source.layout)

    def of(block: Block) -> Floats:
        mu = np.where(block.copies > 0, means(block), 0.0)
        excess = np.divide((block.y - mu) ** 2 - block.y, mu, np.zeros(len(mu)), where=mu > 0)
        x = mu if power == 2 else np.ones(len(mu))
        weights = block.copies
        return np.array(
            [weights.sum(), weights @ (x * x), weights @ (x * excess), weights @ excess**2]
        )

    with np.errstate(all="ignore"):
        rows, xx, xy, yy = source.sum(of)
        slope = xy / xx
        return float(slope), float(slope / np.sqrt((yy - slope * xy) / (rows - 1) / xx))


class Zeros(NamedTuple):
    observed: float
    expected: float
    statistic: float


def zeros(model: Model) -> Zeros:
    """Compare the zeros with their expected number, allowing for what the fit has estimated."""
    problem = model.as_glm("zero_test()")
    solution = model.solution
    family = model.family
    distribution = family.distribution
    if distribution is None or not distribution.discrete or model.is_binary:
        raise GlmkitError(
            "zero_test() is for counts: a Poisson, grouped binomial or negative binomial fit, not "
            f"{'0/1 data' if model.is_binary else f'the {family.name} family'}."
        )
    model.refuse_rates("zero_test()")
    predictor = problem.predictor(solution)
    working = problem.working(solution)
    step = 1e-6
    theta, error = solution.extra or (math.inf, 0.0)
    wider = distribution if math.isinf(theta) else Counts(theta * (1 + step))
    layout = problem.source.layout

    def chances(block: Block) -> tuple[Floats, Floats, Floats]:
        """Give the chance of a zero, and its slopes in the predictor and in log theta."""
        means, none = family.link.means(predictor(block)), np.zeros(len(block))
        chance, lower, other = (
            each.cdf(none, means.mu * scale, block.sizes, 1.0)
            for each, scale in ((distribution, 1), (distribution, 1 - step), (wider, 1))
        )
        return chance, (chance - lower) * means.slope / (step * means.mu), (other - chance) / step

    pull = problem.source.sum(lambda block: block.transposed(block.copies * chances(block)[1]))
    shift = layout.expand(solution.inverse.solve(layout.contract(pull)))

    def of(block: Block) -> Floats:
        """A row's zero also moves the estimates, and so the expected total, by its weight."""
        chance, slope, by_theta = chances(block)
        copies = block.copies
        move = block.times(shift)
        weights = block.repeats if family.takes_proportions else block.prior * copies
        own = weights / block.occurrences
        variance = copies @ (chance * (1 - chance)) - 2 * weights @ (slope * move)
        variance += (own * working(block).weight) @ move**2
        totals = [copies @ (block.y == 0), copies @ chance, variance]
        return np.array(
            [*totals, copies @ by_theta, weights @ by_theta, weights @ own, weights.sum()]
        )

    observed, expected, variance, plain, weighted, squares, weight = problem.source.sum(of)
    if math.isfinite(theta):
        variance += (error / theta) ** 2 * plain * (plain * squares / weight - 2 * weighted)
    # The chance of a zero is convex in the mean, so errors in the means inflate its total.
    quadratic = solution.inverse.quadratic(layout)

    def inflation(block: Block) -> float:
        chance, slope, _ = chances(block)
        return float(np.nansum(block.copies * slope**2 / chance * quadratic(block))) / 2

    usable = variance > problem.source.sum(inflation) ** 2
    statistic = (observed - expected) / math.sqrt(variance) if usable else math.nan
    return Zeros(float(observed), float(expected), float(statistic))


class Curvature(NamedTuple):
    estimate: float  # NaN if the model can already bend that way
    change: float  # in the deviance
    larger: Model


def curvature(model: Model) -> Curvature:
    """Add the square of the linear predictor to the model, as Pregibon does."""
    problem, solution = model.as_glm("link_test()"), model.solution
    if solution.limit is not None:
        raise GlmkitError(
            "link_test() needs finite linear predictors, and these data are separated."
        )
    coef = problem.source.layout.expand(solution.coef)
    source = extended(problem.source, 1, lambda block: block.predictor(coef)[None] ** 2)
    wider = replace(problem, source=source)
    larger = Model(model.design, wider.solve(None, np.append(solution.coef, 0.0)), wider)
    found = larger.solution
    base = solution
    if isinstance(problem, FirthProblem):  # only one penalty makes the likelihoods compare
        base = wider.solve(Restriction.to(np.append(solution.kept, False)))
    return Curvature(float(found.estimates[-1]), max(base.objective - found.objective, 0.0), larger)
