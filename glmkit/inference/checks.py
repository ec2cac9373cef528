"""Checks of a model's fit, and of the usual causes of overdispersion."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.errors import GlmkitError
from glmkit.families.distributions import Counts
from glmkit.fitting.firth import FirthProblem
from glmkit.fitting.glm import extended
from glmkit.fitting.solution import Restriction
from glmkit.inference.covariance import Covariance
from glmkit.inference.model import Model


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
    """Regress the excess variance of counts on mu ** power. Gives the slope and its z value."""
    source = model.problem.source
    means = model.means(source.layout)

    def of(block: Block) -> Floats:
        mu = np.where(block.copies > 0, means(block), 0.0)
        excess = np.divide((block.y - mu) ** 2 - block.y, mu, np.zeros(len(mu)), where=mu > 0)
        x = mu if power == 2 else np.ones(len(mu))
        weights = block.prior * block.copies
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
    problem, solution, family = model.as_glm("zero_test()"), model.solution, model.family
    law = family.distribution
    if law is None or not law.discrete or model.is_binary:
        raise GlmkitError(
            "zero_test() is for counts: a Poisson, grouped binomial or negative binomial fit, not "
            f"{'0/1 data' if model.is_binary else f'the {family.name} family'}."
        )
    predictor, step = problem.predictor(solution), 1e-6
    theta, error = solution.extra or (math.inf, 0.0)
    wider = None if math.isinf(theta) else Counts(theta * (1 + step))

    def of(block: Block) -> tuple[Floats, Combination]:
        means, none, sizes = family.link.means(predictor(block)), np.zeros(len(block)), block.sizes
        rows = block.repeats if family.takes_proportions else block.prior * block.copies
        chance = law.cdf(none, means.mu, sizes, 1.0)
        slope = (chance - law.cdf(none, means.mu * (1 - step), sizes, 1.0)) / (step * means.mu)
        by_theta = 0.0 if wider is None else rows @ (wider.cdf(none, means.mu, sizes, 1.0) - chance)
        sums = [rows @ (block.y == 0), rows @ chance, rows @ (chance * (1 - chance)), by_theta]
        return np.array(sums), block.transposed(rows * slope * means.slope)

    (observed, expected, variance, by_theta), pull = problem.source.sum(of)
    variance -= Covariance.of(model, 1.0).variances(problem.source.layout.contract(pull)[None])[0]
    if wider is not None:
        variance -= (by_theta * error / (step * theta)) ** 2
    statistic = (observed - expected) / math.sqrt(variance) if variance > 0 else math.nan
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
