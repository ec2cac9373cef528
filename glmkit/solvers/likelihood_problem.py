"""Any `LikelihoodFamily` as a problem, solved by Newton's method."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.parameters import Parameters
from glmkit.core.problem import Problem, nearby
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.design.layout import INTERCEPT_ONLY
from glmkit.errors import ConvergenceError, one_of
from glmkit.families import Family, gaussian
from glmkit.families.likelihood import LikelihoodFamily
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
    estimates_shape: bool = False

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
        shapes = self.family.starting_shapes if self.estimates_shape else (math.inf,)
        if start is not None:
            known = shape is not None and _VANISHING < shape < math.inf
            yield np.where(free, start, restriction.values), shape if shape and known else shapes[0]
        tasks = [
            self.nearest_glm(part, free & mask, restriction.values * mask)
            for part, mask in enumerate(self.parts)
        ]
        yield from self.starts(tasks, shapes)

    def starts(self, tasks: list[Task], shapes: Sequence[float]) -> Iterator[tuple[Floats, float]]:
        """Give coefficients and shapes to climb from, given each part's `nearest_glm`."""
        steps = [fit_glm(t).coef if t.family.is_bounded else first_step(t) for t in tasks]
        for shape in shapes:
            yield np.sum(steps, axis=0), shape

    def nearest_glm(self, part: int, free: Mask, held: Floats) -> Task:
        """Give a generalized linear model whose coefficients are near to one part's.

        Unless a subclass knows better, the parts after the first start with a predictor of 0.
        """
        own = self.family
        if part:
            flat = self.source.map(lambda b: replace(b, y=0 * b.y, offsets=b.offsets[part:]))
            return Task(flat, gaussian(), free, held)
        glm = Family(own.name, own.link, own.variance, None, own.start, True, own.allows_zero)
        return Task(self.source, glm, free, held)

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
        inverse, blocks = point.invert(), list[Parameters]()
        if self.estimates_shape:
            error = math.sqrt(inverse.diagonal()[-1]) if likelihood.has_shape else math.nan
            shape = family.shape_name, family.shape, family.shape * error
            blocks.append(Parameters.shape(*shape, auxiliary=likelihood.has_shape))
        probes = [probe for probe in map(probe_of, ranks) if probe is not None]
        tied = 0 if restriction.directions is None else restriction.directions.shape[1]
        return Solution(
            family,
            parameters[: len(kept)],
            kept,
            int(kept.sum()) + tied,
            inverse,
            deviance=-2 * point.value,
            objective=-2 * (point.value + self._saturated),
            iterations=len(ascent.path) - 1,
            probe=np.sum(probes, axis=0) if probes else None,
            limit=limit,
            on_boundary=family.shape < _VANISHING,
            parameters=tuple(blocks),
        )

    @cached_property
    def _saturated(self) -> float:
        family = self.family

        def saturated(block: Block) -> float:
            rows, times = family.saturated(block.y, block.sizes), repeats(block, family)
            return float(rows.sum() if times is None else rows @ times)

        return self.source.sum(saturated)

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
        layout = INTERCEPT_ONLY
        for _ in self.parts[1:]:
            layout = layout.with_constant()

        def bare(block: Block) -> Block:
            return replace(block.bare(None), layout=layout, offsets=block.offsets)

        parts = tuple(np.eye(layout.width, dtype=bool))
        null = replace(self, source=self.source.map(bare, layout), parts=parts)
        return null.solve(Restriction.to(intercept | ~parts[0])).deviance


def _merit(ascent: Ascent, bonus: float = 0.0) -> tuple[bool, float]:
    """Order climbs. Among those that reach the same maximum, rounding leaves the first on top."""
    value = ascent.point.value + bonus
    return ascent.converged, round(value, 8) if math.isfinite(value) else -math.inf


def first_step(task: Task) -> Floats:
    """Take one step of iteratively reweighted least squares, from the starting means."""
    _, sums, rank = begin(task, None)
    return task.held + rank.inverse.solve(sums.score)
