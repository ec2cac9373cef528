"""Checks of a model's fit, and of the usual causes of overdispersion."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Comparison, Model
from glmkit.core.problem import lacks
from glmkit.core.solution import Restriction
from glmkit.design.block import Block
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.families.distributions import Counts
from glmkit.solvers.glm import extended
from glmkit.solvers.separation import FAR


def informative_df(model: Model) -> float:
    """Give the residual df, less the separated rows and the columns that only they fix."""
    limit = model.solution.limit
    if limit is None:
        return model.df_residual
    source = model.problem.source
    informative = model.informative(source.layout)
    lost = model.nobs - round(source.sum(lambda block: float(informative(block).sum())))
    return model.df_residual - (lost and lost - model.solution.rank + int(limit.finite.sum()))


def sparse_share(model: Model) -> float:
    """Give the share of the observations that expect fewer than one event, or one failure."""
    source, proportions = model.problem.source, model.family.takes_proportions
    means, informative = model.means(source.layout), model.informative(source.layout)

    def sparse(block: Block) -> float:
        mu = means(block)
        expected = np.minimum(mu, 1 - mu) * block.sizes if proportions else mu * block.prior
        return float(informative(block) @ (expected < 1))

    return source.sum(sparse) / model.nobs


def cameron_trivedi(model: Model, power: int | None) -> tuple[float, float]:
    """Regress the excess variance of counts on mu ** power. Gives the slope and its z value.

    As in AER, prior weights take no part.
    """

    source = model.problem.source
    means, informative = model.means(source.layout), model.informative(source.layout)

    def moments(block: Block) -> Floats:
        mu = np.where(informative(block) > 0, means(block), 0.0)
        excess = np.divide((block.y - mu) ** 2 - block.y, mu, np.zeros(len(mu)), where=mu > 0)
        x = mu if power == 2 else np.ones(len(mu))
        weights = informative(block)
        return np.array(
            [weights.sum(), weights @ (x * x), weights @ (x * excess), weights @ excess**2]
        )

    with np.errstate(all="ignore"):
        rows, xx, xy, yy = source.sum(moments)
        slope = xy / xx
        return float(slope), float(slope / np.sqrt((yy - slope * xy) / (rows - 1) / xx))


class Zeros(NamedTuple):
    observed: float
    expected: float
    statistic: float


def _finite(eta: Floats, block: Block, family: Family) -> Floats:
    return np.where(block.copies > 0, eta.clip(-FAR, FAR), family.safe_predictor)


def zeros(model: Model) -> Zeros:
    """Compare the zeros with their expected number, allowing for what the fit has estimated."""
    problem = model.problem
    solution = model.solution
    family = model.family
    distribution = family.distribution
    if distribution is None or not distribution.discrete or model.is_binary:
        raise GlmkitError(
            "zero_test() is for counts: a Poisson, grouped binomial or negative binomial fit, not "
            f"{'0/1 data' if model.is_binary else f'the {family.name} family'}."
        )
    model.require_distribution("zero_test()")
    if model.design.groupings:
        raise lacks(
            "the covariance of every estimate, the groups' effects among them",
            "Compare the zeros with those of simulate().",
        )
    working, etas = problem.working(solution), model.etas(problem.source.layout)
    step = 1e-6
    shape = solution.block("theta")
    theta, error = (math.inf, 0.0) if shape is None else (shape.estimate[0], shape.se[0])
    wider = distribution if math.isinf(theta) else Counts(theta * (1 + step))
    layout = problem.source.layout

    def chances(block: Block) -> tuple[Floats, Floats, Floats]:
        """Give the chance of a zero, and its slopes in the predictor and in log theta."""
        means, none = (
            family.link.means(_finite(etas(block)[0], block, family)),
            np.zeros(len(block)),
        )
        chance, lower, other = (
            each.cdf(none, means.mu * scale, block.sizes, 1.0)
            for each, scale in ((distribution, 1), (distribution, 1 - step), (wider, 1))
        )
        return chance, (chance - lower) * means.slope / (step * means.mu), (other - chance) / step

    pull = problem.source.sum(lambda block: block.transposed(block.copies * chances(block)[1]))
    shift = layout.expand(solution.inverse.solve(layout.contract(pull)))

    def zero_sums(block: Block) -> Floats:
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

    observed, expected, variance, plain, weighted, squares, weight = problem.source.sum(zero_sums)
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


class CurvatureTest(NamedTuple):
    estimate: float  # NaN if the model can already bend that way
    change: float  # in the deviance
    larger: Model


def curvature(model: Model) -> CurvatureTest:
    """Add the square of the linear predictor to the model, as Pregibon does."""
    problem, solution = model.problem, model.solution
    problem.working(solution)  # refuses a model that has no one linear predictor to square
    if solution.limit is not None:
        raise GlmkitError(
            "link_test() needs finite linear predictors, and these data are separated."
        )
    etas = model.etas(problem.source.layout)
    source = extended(problem.source, 1, lambda b: np.where(b.copies, etas(b)[0], 0)[None] ** 2)
    wider = replace(problem, source=source)
    larger = replace(model, solution=wider.solve(None, np.append(solution.coef, 0.0)), rows=wider)
    found = larger.solution
    base = solution
    if model.comparison is Comparison.PENALISED:  # only one penalty makes the likelihoods compare
        base = wider.solve(Restriction.to(np.append(solution.kept, False)))
    return CurvatureTest(
        float(found.estimates[-1]), max(base.objective - found.objective, 0.0), larger
    )
