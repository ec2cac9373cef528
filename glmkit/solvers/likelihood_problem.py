"""Beta-binomial, zero-inflated and hurdle models as problems, solved by Newton's method."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.problem import Problem, nearby
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.design.layout import INTERCEPT_ONLY
from glmkit.errors import ConvergenceError, one_of
from glmkit.families import binomial, poisson
from glmkit.families.distributions import Binomial, Counts
from glmkit.families.likelihood import LikelihoodFamily, TwoPartFamily
from glmkit.linalg.rank import Rank
from glmkit.solvers.irls import begin
from glmkit.solvers.likelihood import Likelihood, repeats
from glmkit.solvers.likelihood_limits import find_limit, informs, rank_of
from glmkit.solvers.maximum import fit_glm, probe_of
from glmkit.solvers.newton import Ascent, maximise
from glmkit.solvers.task import Task

THOROUGH = 3000  # observations; up to here, the likelihood often has several maxima
_VANISHING = 1e-6  # a shape below this is on its way to 0

Climb = tuple[Likelihood, Ascent]


@dataclass(frozen=True, eq=False)
class LikelihoodProblem(Problem):
    """`family` has an infinite shape. If `estimates_shape`, every solve finds its own."""

    family: LikelihoodFamily
    parts: tuple[Mask, ...]
    estimates_shape: bool

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> Solution:
        return self._solve(restriction or self.everything(), start, None)

    def refit(self, parent: Solution, restriction: Restriction) -> Solution:
        assert isinstance(parent.family, LikelihoodFamily)
        return self._solve(restriction, nearby(parent, restriction), parent.family.shape)

    def _solve(
        self, restriction: Restriction, start: Floats | None, shape: float | None
    ) -> Solution:
        self.require_rows()
        with self.source.working(), np.errstate(all="ignore"):
            likelihood, ranks = self._restricted(restriction)
            thorough = self.counts.observations <= THOROUGH
            climbs: list[Climb] = []
            for coef, guess in self._starts(restriction, likelihood.free, start, shape):
                climbs.append(self._climb(likelihood, coef, guess))
                if climbs[-1][1].converged and not (
                    thorough and (shape is None or self.has_several_maxima)
                ):
                    break
            likelihood, ascent = max(climbs, key=lambda climb: _merit(climb[1]))
            if likelihood.has_shape and (thorough or ascent.parameters[-1] > math.log(1e3)):
                plain = self._climb(likelihood, ascent.parameters[:-1], math.inf)
                if _merit(plain[1], 1e-7) > _merit(ascent):
                    likelihood, ascent = plain
            if not ascent.converged:
                raise ConvergenceError(
                    f"No maximum was found for the {self.family.name} model by Newton's method "
                    f"with step halving, from {len(climbs)} starts. Try fewer terms, another "
                    "link, or start=."
                )
            return self._solution(likelihood, ascent, ranks, restriction)

    @property
    def has_several_maxima(self) -> bool:
        return isinstance(self.family, TwoPartFamily) and not self.family.hurdle

    def _ranks(self, free: Mask) -> list[Rank]:
        whole = Likelihood(self.source, self.family, self.parts, free)
        return [rank_of(self.source, free & m, informs(whole, i)) for i, m in enumerate(self.parts)]

    def _restricted(self, restriction: Restriction) -> tuple[Likelihood, list[Rank]]:
        ranks, basis = self._ranks(restriction.free), None
        kept = np.any([rank.kept for rank in ranks], axis=0)
        if restriction.directions is not None or not all(r.inverse.accurate for r in ranks):
            tied = [] if restriction.directions is None else [restriction.directions]
            basis = np.hstack([*(rank.inverse.root for rank in ranks), *tied])
        return Likelihood(self.source, self.family, self.parts, kept, basis), ranks

    def _starts(
        self, restriction: Restriction, free: Mask, start: Floats | None, shape: float | None
    ) -> Iterator[tuple[Floats, float]]:
        """Give coefficients and shapes to climb from, the most promising first."""
        usual = (30.0, 1.0) if self.family.takes_proportions else (1.0, 10.0)
        shapes = usual if self.estimates_shape else (math.inf, math.inf)
        if start is not None:
            known = shape is not None and _VANISHING < shape < math.inf
            yield np.where(free, start, restriction.values), shape if shape and known else shapes[0]
        tasks = [self._task(part, free, restriction.values) for part in range(len(self.parts))]
        if self.family.takes_proportions:
            coef = fit_glm(tasks[0]).coef if self.family.is_bounded else _first_step(tasks[0])
            yield from ((coef, shape) for shape in shapes)
            return
        count, zero = map(_first_step, tasks)
        yield count + zero, shapes[0]
        family = self.family
        assert isinstance(family, TwoPartFamily)
        if not family.hurdle:  # the zeros may all be the count part's, or have no pattern
            rare = tasks[1].source.map(lambda block: replace(block, y=0.02 + 0.1 * block.y))
            yield _few_steps(tasks[0]) + _few_steps(replace(tasks[1], source=rare)), shapes[0]
            yield _few_steps(tasks[0]) + _few_steps(tasks[1]), shapes[1]
            yield count + tasks[1].held, shapes[1]
        elif self.estimates_shape:
            yield count + zero, shapes[1]

    def _task(self, part: int, free: Mask, values: Floats) -> Task:
        """Give the generalized linear model that is nearest to one part."""
        family, source, mask = self.family, self.source, self.parts[part]
        if not isinstance(family, TwoPartFamily):
            return Task(source, binomial(family.link), free, values)
        if part == 0:
            return Task(source, poisson(), free & mask, values * mask)

        def zeros(block: Block) -> Block:
            y = (block.y > 0) == family.hurdle
            return replace(block, y=y.astype(float), offsets=block.offsets[1:])

        return Task(source.map(zeros), binomial(family.zero_link), free & mask, values * mask)

    def _climb(self, likelihood: Likelihood, coef: Floats, shape: float) -> Climb:
        likelihood = replace(likelihood, family=self.family.at(shape))
        task, width = Task(self.source, self.family, likelihood.free, coef), len(coef)
        reach = [3.0]

        def longest(step: Floats) -> float:
            """Start with short steps, as far out the surface is flat, and lengthen them."""
            size = max(task.typical_move(step[:width] * part) for part in self.parts)
            reach[0] *= 1.5 if size > reach[0] else 1
            return min(reach[0] / (size or 1e-9), 2 / (np.abs(step[width:]).sum() or 1e-9))

        start = np.append(coef, math.log(shape)) if likelihood.has_shape else coef
        enough = 1e-9 * min(self.counts.weight / self.counts.observations, 1)
        return likelihood, maximise(likelihood.evaluate, start, enough, longest)

    def _solution(
        self, likelihood: Likelihood, ascent: Ascent, ranks: list[Rank], restriction: Restriction
    ) -> Solution:
        parameters, point, kept = ascent.parameters, ascent.point, likelihood.free
        family = likelihood.family_at(parameters)
        limit = find_limit(likelihood, parameters, point.value)
        if limit is not None:
            point = likelihood.within(limit.finite).evaluate(parameters)
        inverse, extra = point.invert(), None
        if self.estimates_shape:
            error = math.sqrt(inverse.diagonal()[-1]) if likelihood.has_shape else math.nan
            extra = family.shape, family.shape * error
        probes = [probe for probe in map(probe_of, ranks) if probe is not None]
        tied = 0 if restriction.directions is None else restriction.directions.shape[1]
        return Solution(
            family,
            parameters[: len(kept)],
            kept,
            int(kept.sum()) + tied,
            inverse,
            deviance=max(-2 * point.value, 0.0),
            objective=-2 * (point.value + self._saturated),
            iterations=len(ascent.path) - 1,
            probe=np.sum(probes, axis=0) if probes else None,
            limit=limit,
            on_boundary=family.shape < _VANISHING,
            extra=extra,
        )

    @cached_property
    def _saturated(self) -> float:
        family = self.family

        def of(block: Block) -> float:
            if family.takes_proportions:
                return float(block.repeats @ Binomial().saturated(block.y, block.sizes, 1.0))
            return float(block.copies @ Counts().saturated(block.y, block.prior, 1.0))

        return self.source.sum(of)

    def _at(self, solution: Solution) -> tuple[Likelihood, Floats]:
        family = solution.family
        assert isinstance(family, LikelihoodFamily)
        likelihood = Likelihood(self.source, family, self.parts, solution.kept)
        shape = [math.log(family.shape)] if likelihood.has_shape else []
        return likelihood, np.append(solution.coef, shape)

    def loglik(self, solution: Solution) -> float:
        return -solution.objective / 2

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        with self.source.working(), np.errstate(all="ignore"):
            likelihood, parameters = self._at(restricted)
            freed = self._restricted(Restriction.to(free))[0]
            point = replace(freed, family=likelihood.family).evaluate(parameters)
            return float(point.score @ point.invert().solve(point.score))

    def scores(self, solution: Solution) -> Callable[[Block], Sequence[Floats]]:
        likelihood, parameters = self._at(solution)
        rows = likelihood.rows(parameters)
        return lambda block: [score for _, score in sorted(rows(block).first.items())]

    def residuals(self, solution: Solution, kind: str) -> Callable[[Block], Floats]:
        kind = one_of("type", kind, ("pearson", "deviance", "response"))
        likelihood, parameters = self._at(solution)
        family = likelihood.family
        finite = likelihood.etas(parameters)
        layout = self.source.layout
        limits = [solution.predictor(layout, i, part) for i, part in enumerate(self.parts)]

        def of(block: Block) -> Floats:
            etas = [predictor(block) for predictor in limits]
            residual = block.y - family.mean(etas)
            if kind == "response":
                return residual
            if kind == "pearson":
                size = residual / np.sqrt(family.spread(etas, block.sizes))
                size *= np.sqrt(block.prior / block.sizes)
            else:
                value = family.derivatives(finite(block), block.y, block.sizes).value
                times = repeats(block, family)
                value *= 1 if times is None else times / block.copies
                size = np.sign(residual) * np.sqrt(-2 * value.clip(max=0))
            return np.where((residual == 0) | (block.copies == 0), 0.0, size)

        return of

    def null_deviance(self, solution: Solution, intercept: bool) -> float:
        layout = INTERCEPT_ONLY if len(self.parts) == 1 else INTERCEPT_ONLY.with_constant()

        def bare(block: Block) -> Block:
            return replace(block.bare(None), layout=layout, offsets=block.offsets)

        parts = tuple(np.eye(layout.width, dtype=bool))
        null = replace(self, source=self.source.map(bare, layout), parts=parts)
        return null.solve(Restriction.to(np.array([intercept, True][: layout.width]))).deviance


def _merit(ascent: Ascent, bonus: float = 0.0) -> tuple[bool, float]:
    """Order climbs. Among those that reach the same maximum, rounding leaves the first on top."""
    value = ascent.point.value + bonus
    return ascent.converged, round(value, 8) if math.isfinite(value) else -math.inf


def _first_step(task: Task) -> Floats:
    _, sums, rank = begin(task, None)
    return task.held + rank.inverse.solve(sums.score)


def _few_steps(task: Task) -> Floats:
    """Go most of the way to the maximum, and stop short of infinity if it lies there."""
    coef = _first_step(task)
    for _ in range(3):
        start, sums, rank = begin(task, coef)
        if start is None:
            break
        coef = start + rank.inverse.solve(sums.score)
    return coef
