"""A generalized linear model with absorbed factors, as a problem."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask
from glmkit.core.parameters import Parameters
from glmkit.core.problem import nearby
from glmkit.core.solution import Limit, Restriction, Solution
from glmkit.design.block import Block
from glmkit.errors import DataError, LimitError
from glmkit.families import Family
from glmkit.formula.limits import MAX_CELLS
from glmkit.models.absorbed.dummies import Dummies
from glmkit.models.absorbed.factors import Factors, SlopesAndEffects, thinned
from glmkit.models.absorbed.leverage import FullInverse, RowValues, dummy_variances, is_tractable
from glmkit.models.absorbed.scoring import Scoring, ScoringResult
from glmkit.models.absorbed.separation import (
    infinite_sides,
    separated_levels,
    without_moved,
    without_rows,
)
from glmkit.models.absorbed.solution import AbsorbedEffects, AbsorbedSolution, absorbed
from glmkit.models.absorbed.within import Within, equations_of
from glmkit.solvers.glm import GlmProblem
from glmkit.solvers.maximum import probe_of
from glmkit.solvers.separation import FAR, limit_signs
from glmkit.solvers.task import Task
from glmkit.sources.source import Source

_SIGNS_CHECKED = 10  # infinite slopes, since each takes a fit


@dataclass(frozen=True, eq=False)
class AbsorbedProblem(GlmProblem):
    """Every sub-model keeps the factors. The rows of separated levels have no weight here."""

    dummies: Dummies
    removed: SlopesAndEffects | None = None  # the way to infinity of those levels
    removed_rows: float = 0.0

    @classmethod
    def on(cls, source: Source, family: Family, factors: Factors, threads: int) -> Self:
        """Set the separated levels aside."""
        if (cells := factors.levels * (source.layout.width + 2)) > MAX_CELLS:
            raise LimitError(
                f"{factors.levels:,} absorbed levels and {source.layout.width:,} columns need "
                f"{cells:,} sums; the limit is {MAX_CELLS:,}. Move any large factor after the bar."
            )
        removed = separated_levels(source, factors, family)
        problem = cls(source, family, Dummies(source, factors, threads))
        if removed is not None:
            rest, rows = without_moved(source, factors, removed), problem.counts.observations
            problem = cls(rest, family, Dummies(rest, factors, threads), removed)
            problem = replace(problem, removed_rows=rows - problem.counts.observations)
        if removed is not None and not problem.counts.observations:
            raise DataError(
                "No rows are left: in every absorbed level the response is always at its limit, "
                "such as all 0 or all 1, so the levels alone fit it perfectly. Absorb a coarser "
                "factor."
            )
        problem.require_rows()
        return problem

    def maximise(self, task: Task, start: Floats | None) -> Solution:
        return self._fit(task, None)

    def maximise_near(self, task: Task, near: Solution) -> Solution:
        return self._fit(task, near if near.limit is None else None)

    def finite_part(self, task: Task, solution: Solution) -> Task:
        return task  # each fit finds the separated rows anew

    def refit(self, parent: Solution, restriction: Restriction) -> Solution:
        coef, within = nearby(parent, restriction), absorbed(parent).within
        if coef is None or within is None or parent.family != self.family:
            return self.solve(restriction)
        coef = np.where(restriction.free, coef, restriction.values)
        effects = absorbed(parent).effects
        values = effects.values - (coef - parent.coef) @ within.projections
        near = replace(absorbed(parent), coef=coef, effects=replace(effects, values=values))
        task = Task(self.source, self.family, restriction.free, restriction.values)
        return self.maximise_near(task, near)

    def _fit(self, task: Task, near: Solution | None) -> Solution:
        """Fit; while rows turn out to be separated, set them aside and fit the others."""
        dummies, factors = self.dummies.thin, self.dummies.factors
        raw = Within.raw(factors, task.source.layout)
        if dummies is not self.dummies:
            task = replace(task, source=task.source.map(thinned, keep=True))
        with task.source.working(), np.errstate(all="ignore"):
            if near is None:
                whole = Scoring(task, dummies, raw).maximise()
            else:
                near = absorbed(near)
                whole = Scoring(task, dummies, near.within or raw, near.weak).maximise(near.point)
            best, dummies, escapes = _without_separated(task, dummies, whole)
            solution = self._solution(task, whole, best, dummies)
            if not escapes:
                return solution
            effects = solution.effects
            return replace(
                solution,
                limit=self._limit(replace(task, free=whole.rank.kept), best, dummies, escapes),
                effects=replace(effects, escapes=(*effects.escapes, *escapes)),
            )

    def _limit(
        self, task: Task, rest: ScoringResult, dummies: Dummies, escapes: list[SlopesAndEffects]
    ) -> Limit:
        """A slope is infinite if the rows that are not separated leave it open.

        It has no sign if the same rows are separated without it, as it may then go either way.
        """
        null, probe, rows = rest.rank.null, probe_of(rest.rank), self._rows_beyond(dummies)
        sizes = np.where(rest.rank.sizes > 0, rest.rank.sizes, 1.0)
        signs, way = np.zeros(len(sizes)), np.zeros(len(sizes))
        for escape in reversed(escapes):  # the earlier ones prevail
            way = np.where(np.abs(escape.coef) * sizes < 1e-6, way, escape.coef)
        if null is not None:
            signs = limit_signs(null, sparse.csc_array((np.sign(way) / sizes)[:, None]), sizes)
        raw = Within.raw(dummies.factors, task.source.layout)
        for j in np.flatnonzero(np.abs(signs) == 1)[:_SIGNS_CHECKED]:
            without = replace(task, free=task.free & (np.arange(len(signs)) != j))
            found = Scoring(without, self.dummies.thin, raw, rest.weak).maximise()
            if self._rows_beyond(_without_separated(without, self.dummies.thin, found)[1]) == rows:
                signs[j] = np.nan
        direction = np.where(np.abs(signs) == 1, way, 0.0)
        rays = sparse.csc_array(direction[:, None])
        probe = np.zeros(len(signs)) if probe is None else probe
        return Limit(signs, direction, rays, probe, rest.rank.kept, rows)

    def _rows_beyond(self, rest: Dummies) -> float:
        """Count the observations that were set aside to leave these."""
        return self.counts.observations - replace(self, source=rest.source).counts.observations

    def _solution(
        self, task: Task, whole: ScoringResult, best: ScoringResult, dummies: Dummies
    ) -> AbsorbedSolution:
        coef, deviance, pearson = best.point.coef, best.deviance, best.pearson
        if not task.family.fixed_dispersion:
            # In an exact fit, a coefficient of pure rounding error would look highly significant.
            sizes = np.abs(coef) * whole.rank.sizes
            largest = max(sizes.max(initial=0), np.abs(best.point.effects).max())
            error = 10 * task.family.rounding(largest)
            if pearson <= whole.rank.weight * error**2:
                coef = np.where(task.free & (sizes < error), 0.0, coef)
                deviance = pearson = 0.0
        probe = probe_of(whole.rank)
        shift = SlopesAndEffects(np.zeros(len(coef)), dummies.identified.shift)
        for aliasing in (whole.aliasing, best.aliasing):
            shift = shift if aliasing is None else shift.plus(aliasing)
        escapes = () if self.removed is None else (self.removed._replace(coef=0 * coef),)
        rank, nothing = self.dummies.thin.identified.rank, np.zeros(0)
        effects = AbsorbedEffects(
            dummies.factors,
            best.point.effects,
            dummies.used,
            shift,
            dummies.connections.closest(),
            rank,
            dummies.identified.rank,
            tuple(self.dummies.thin.connections.counts),
            escapes,
        )
        return AbsorbedSolution(
            task.family,
            coef,
            whole.rank.kept,
            int(np.count_nonzero(whole.rank.kept)),
            best.inverse,
            deviance=deviance,
            objective=deviance,
            iterations=whole.iterations,
            pearson=pearson,
            probe=probe,
            parameters=(Parameters("absorbed effects", nothing, nothing, rank, ("",)),),
            effects=effects,
            within=best.within,
            weak=best.weak,
        )

    def predictor(self, solution: Solution, behind: bool = False) -> Callable[[Block], Floats]:
        solution, layout = absorbed(solution), self.source.layout
        effects, safe = solution.effects, solution.family.safe_predictor
        finite = solution.point.values(effects.factors, layout)
        sides = infinite_sides(effects.escapes, effects.factors, layout)

        def linear_predictor(block: Block) -> Floats:
            eta = finite(block) if block.offset is None else finite(block) + block.offset
            if block.idle is not None:
                eta[block.idle] = safe
            if solution.limit is None:
                return eta
            side = sides(block) * (block.copies > 0)
            return np.where(side != 0, side * FAR, eta)

        return linear_predictor

    def null_deviance(self, solution: Solution, intercept: bool) -> float:
        return super().null_deviance(solution, intercept=True)

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        task = Task(self.source, restricted.family, free, np.zeros(len(free)))
        within = Within.raw(self.dummies.factors, self.source.layout)
        with self.source.working(), np.errstate(all="ignore"):
            return Scoring(task, self.dummies, within).score_statistic(self.working(restricted))

    @property
    def has_leverage(self) -> bool:
        return is_tractable(self.dummies.connections)

    def information(self, solution: Solution) -> FullInverse:
        within, inverse = absorbed(solution).within, solution.inverse
        assert within is not None

        @cache
        def effect_variances() -> RowValues:
            with self.source.working(), np.errstate(all="ignore"):
                sums = within.sums(self.source, self.working(solution))
            return dummy_variances(equations_of(self.dummies, sums, False))

        return FullInverse(
            inverse.root, None, inverse.accurate, effect_variances=effect_variances, within=within
        )

    def times(self, solution: Solution, matrix: Floats) -> Callable[[Block], Floats]:
        within = absorbed(solution).within
        assert within is not None
        return within.times(matrix)

    def finite_rows(self, solution: Solution) -> Source:
        """Give the rows with no weight for those that the fit separates."""
        if solution.limit is None:
            return self.source
        predictor = self.predictor(solution)
        return without_rows(self.source, lambda block: np.abs(predictor(block)) == FAR)


def _without_separated(
    task: Task, dummies: Dummies, whole: ScoringResult
) -> tuple[ScoringResult, Dummies, list[SlopesAndEffects]]:
    """Give the maximum for the rows that stay finite, their dummies, and the ways to infinity."""
    best, rest, escapes = whole, replace(task, free=whole.rank.kept), []
    while best.escape is not None:
        escapes.append(best.escape)
        rest = replace(rest, source=without_moved(rest.source, dummies.factors, best.escape))
        dummies = replace(dummies, source=rest.source)
        best = _on_the_rest(rest, dummies, best)
    return best, dummies, escapes


def _on_the_rest(task: Task, dummies: Dummies, near: ScoringResult) -> ScoringResult:
    if not dummies.used.any():
        raise DataError(
            "The predictors and the absorbed factors separate the responses completely, so no "
            "estimate is finite. Use fewer terms, or absorb coarser factors."
        )
    raw = Within.raw(dummies.factors, task.source.layout)
    return Scoring(task, dummies, raw, near.weak).maximise()
