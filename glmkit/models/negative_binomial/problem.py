"""Negative binomial regression: the coefficients and theta in turn, which are nearly orthogonal."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.parameters import Parameters
from glmkit.core.problem import Problem
from glmkit.core.solution import Solution
from glmkit.design.block import Block
from glmkit.design.layout import INTERCEPT_ONLY
from glmkit.errors import ConvergenceError
from glmkit.families import Family, negative_binomial
from glmkit.families.distributions import Counts
from glmkit.families.special import rising
from glmkit.models.absorbed.problem import AbsorbedProblem
from glmkit.solvers.glm import GlmProblem
from glmkit.solvers.newton import Point, maximise, uphill_inverse
from glmkit.solvers.task import Task
from glmkit.sources.source import Source

MAX_ALTERNATIONS = 500


class DistinctCounts(NamedTuple):
    """The distinct counts and their weights: gamma functions are needed only once for each."""

    values: Floats
    weights: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats | None) -> "DistinctCounts":
        """Pool equal values."""
        codes, distinct = pd.factorize(values)
        return cls(distinct, np.bincount(codes, weights, len(distinct)).astype(float))

    def merged(self, other: "DistinctCounts") -> "DistinctCounts":
        """Pool two tallies."""
        return DistinctCounts.of(
            np.append(self.values, other.values), np.append(self.weights, other.weights)
        )


@dataclass(frozen=True, eq=False)
class NegativeBinomialProblem(GlmProblem):
    """`family` is the Poisson with the wanted link. Every solve estimates its own theta."""

    @cached_property
    def tally(self) -> DistinctCounts:
        """The response, pooled."""
        return self.source.sum(
            lambda block: DistinctCounts.of(block.y, block.weights), DistinctCounts.merged
        )

    def family_at(self, theta: float) -> Family:
        """Give the family whose dispersion theta accounts for."""
        return replace(negative_binomial(theta, self.family.link), fixed_dispersion=True)

    def profiled_at(self, solution: Solution) -> Problem:
        return GlmProblem(self.source, solution.family)  # as in R, at the fitted theta

    def loglik(self, solution: Solution) -> float:
        return -solution.objective / 2

    def maximise(self, task: Task, start: Floats | None) -> Solution:
        with task.source.working(), np.errstate(all="ignore"):
            poisson = self._scored(super().maximise(task, start), math.inf, math.nan)
            task = self.finite_part(task, poisson)  # the same rows are separated at every theta
            best = self._alternate(task, poisson, None)
            if best is None and poisson.deviance > 0:
                # The Poisson can be a local maximum only, as when one large count has leverage.
                spread = self.maximise_near(replace(task, family=self.family_at(1.0)), poisson)
                best = self._alternate(task, spread, 1.0)
            if best is None or best.objective >= poisson.objective:
                return poisson
            return replace(
                best, kept=poisson.kept, rank=poisson.rank, probe=poisson.probe, limit=poisson.limit
            )

    def _alternate(self, task: Task, fit: Solution, theta: float | None) -> Solution | None:
        """Give the nearest maximum at a finite theta, if there is one."""
        tolerance = 1e-9 if self.counts.observations <= 10_000 else 1e-7
        for done in range(MAX_ALTERNATIONS):
            if done > 20:  # theta cannot settle more finely than IRLS settles the coefficients
                tolerance = min(2 * tolerance, 1e-5)
            before = theta
            theta, error = _best_theta(self._at_means(task, fit), self.tally, theta)
            if math.isinf(theta):
                return None
            if before and done and task.source.is_large and abs(theta - before) < 5e-5 * error:
                return self._scored(fit, before, error)  # within the tolerance of a large fit
            fit = self.maximise_near(replace(task, family=self.family_at(theta)), fit)
            if (
                before
                and abs(theta - before) < tolerance * max(theta, 10 * error) + theta * self._noise
            ):
                return self._scored(fit, theta, error)
        raise ConvergenceError(
            f"Theta was still changing (it was {theta:g}) after {MAX_ALTERNATIONS} alternations "
            "with the coefficients. Try a simpler model, or family=quasipoisson."
        )

    @cached_property
    def _noise(self) -> float:
        """The relative rounding error in theta, which matters when counts are huge."""
        return 1e-14 * float(self.tally.values.max(initial=0))

    def _scored(self, fit: Solution, theta: float, error: float) -> Solution:
        saturated = Counts(min(theta, 1e300)).saturated(*self.tally, 1.0).sum()
        objective = fit.deviance - 2 * float(saturated)
        block = Parameters.shape("theta", theta, error, auxiliary=False)
        blocks = (block, *fit.parameters)
        return replace(fit, family=self.family_at(theta), objective=objective, parameters=blocks)

    def _at_means(self, task: Task, fit: Solution) -> Source:
        """Give the rows with their fitted means in place of their offsets."""
        predictor, link = replace(self, source=task.source).predictor(fit), task.family.link
        return task.source.map(
            lambda block: block.bare(link.means(predictor(block)).mu), INTERCEPT_ONLY, keep=True
        )


@dataclass(frozen=True, eq=False)
class AbsorbedNegativeBinomialProblem(NegativeBinomialProblem, AbsorbedProblem):
    """The same alternation, in which the coefficients include the absorbed effects."""

    def profiled_at(self, solution: Solution) -> Problem:
        return AbsorbedProblem(self.source, solution.family, self.dummies, self.removed)


def _total(block: Block, values: Floats) -> float:
    return float(values.sum() if block.weights is None else values.dot(block.weights))


def _best_theta(means: Source, tally: DistinctCounts, start: float | None) -> tuple[float, float]:
    """Maximise over theta at fixed means. Gives theta and its standard error."""

    def evaluate(parameters: Floats) -> Point:
        """Give the log-likelihood less the Poisson's, as a function of log theta."""
        theta = math.exp(parameters[0])

        def mixing(block: Block) -> Floats:
            assert block.offset is not None
            return np.array([_total(block, v) for v in Counts(theta).mixing(block.y, block.offset)])

        value, first, second = (
            means.sum(mixing) + np.array(rising(theta, tally.values)) @ tally.weights
        )
        return Point(value, np.array([first]), lambda: uphill_inverse(np.array([[-second]])))

    def moments(block: Block) -> Floats:
        assert block.offset is not None
        excess = (block.y - block.offset) ** 2 - block.y
        return np.array([_total(block, excess), _total(block, block.offset**2)])

    if start is None:
        excess, squares = means.sum(moments)
        starts = [squares / excess] if excess > 0 else []
        if means.is_small or not starts:
            starts += list(10.0 ** np.arange(-2, 4))
        if len(starts) > 1:
            starts = [max(starts, key=lambda theta: evaluate(np.log([theta])).value)]
        start = starts[0]
    ceiling = math.log(1e9 * max(tally.values.max(initial=1), 1))

    def capped(parameters: Floats) -> Point:
        point = evaluate(np.minimum(parameters, ceiling))
        return point if parameters[0] < ceiling else point._replace(score=np.zeros(1))

    enough = 1e-3 if means.is_large else 1e-8  # a step that small leaves a far smaller error
    ascent = maximise(capped, np.log([start]), enough, lambda step: 3 / (abs(step[0]) or 1))
    theta = math.exp(ascent.parameters[0])
    if ascent.parameters[0] >= ceiling or (theta > 1e3 and abs(ascent.point.value) < 1e-7):
        return math.inf, math.nan
    return theta, theta * math.sqrt(ascent.point.invert().diagonal()[0])
