"""The generalized linear model as a problem."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.problem import Problem
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.design.layout import INTERCEPT_ONLY
from glmkit.errors import one_of
from glmkit.families import Family, Working
from glmkit.linalg.rank import find_rank
from glmkit.solvers.extreme_models import common_mean, saturated, whole_trials
from glmkit.solvers.maximum import fit_glm
from glmkit.solvers.profiles import JointProfiles
from glmkit.solvers.resamples import MAX_PRODUCTS, JointResamples
from glmkit.solvers.rescue import NoValidMeans
from glmkit.solvers.separation import FAR, at_infinity, without_separated
from glmkit.solvers.task import RowTerms, Task, take_sums, weights_of
from glmkit.sources.source import MemorySource, Source
from glmkit.sources.totals import SAMPLE_SIZE, Total

RESIDUALS = ("deviance", "pearson", "working", "response")


@dataclass(frozen=True, eq=False)
class GlmProblem(Problem):
    """A family on some rows. `lm` is the Gaussian family."""

    family: Family

    can_reweight = True

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> Solution:
        restriction = restriction or self.everything()
        free = restriction.free
        held = restriction.values
        directions = restriction.directions
        if directions is None:
            return self.maximise(Task(self.source, self.family, free, held), start)
        count = directions.shape[1]
        combination = self.source.layout.expand(directions)
        source = extended(self.source, count, lambda block: block.times(combination).T)
        free = np.append(free, np.ones(count, bool))
        held = np.append(held, np.zeros(count))
        return self.maximise(Task(source, self.family, free, held), None).folded(directions)

    def maximise(self, task: Task, start: Floats | None) -> Solution:
        """Fit one task. Models that estimate more than coefficients replace this step."""
        return fit_glm(task, start)

    def maximise_near(self, task: Task, near: Solution) -> Solution:
        """Fit the coefficients of one task, from a solution in the same columns."""
        return fit_glm(task, near.coef)

    def finite_part(self, task: Task, solution: Solution) -> Task:
        """Give the task without the columns and rows that a fit found aliased or separated."""
        if solution.limit is None:
            return replace(task, free=solution.kept)
        source = without_separated(task.source, solution.limit.direction)
        return replace(task, source=source, free=solution.limit.finite)

    def joint_profiles(self, solution: Solution, dispersion: float) -> JointProfiles | None:
        if not self._is_plain(solution):
            return None
        task = Task(self.source, solution.family, solution.kept, solution.coef)
        return JointProfiles(task, solution.coef, solution.inverse, dispersion)

    def joint_resamples(self, solution: Solution) -> JointResamples | None:
        source, root = self.source, solution.inverse.root
        if not (self._is_plain(solution) and isinstance(source, MemorySource)):
            return None
        is_wide = source.size * solution.rank**2 > 2 * MAX_PRODUCTS
        if is_wide or self.family.is_bounded or solution.inverse.extra is not None:
            return None
        return JointResamples(
            self.family,
            solution.coef,
            root,
            columns=source.values(self.times(solution, root)),
            eta=source.values(self.predictor(solution)),
            y=source.values(lambda block: block.y),
            prior=source.values(lambda block: block.prior),
        )

    def _is_plain(self, solution: Solution) -> bool:
        """Tell whether the fit is a regular minimum of this deviance, as a subclass's is not."""
        is_regular = solution.limit is None and not solution.on_boundary
        return type(self) is GlmProblem and is_regular and solution.inverse.accurate

    def summary_totals(self, solution: Solution) -> list[Total[Any]]:
        """Give the totals behind the counts, the null deviance and the log-likelihood."""
        family = solution.family
        totals: list[Total[Any]] = [SAMPLE_SIZE, common_mean(family)]
        if family.distribution is not None and type(self).loglik is GlmProblem.loglik:
            totals.append(saturated(family.distribution, family.takes_proportions))
        return totals

    def null_deviance(self, solution: Solution, intercept: bool) -> float:
        family = solution.family
        if intercept and not family.clips_deviance:
            deviance = self.source.total(common_mean(family)).null_deviance
            if deviance is not None:
                return deviance
        source = self.source.map(lambda block: block.bare(block.offset), INTERCEPT_ONLY)
        try:
            return fit_glm(Task(source, family, np.array([intercept]), np.zeros(1))).deviance
        except NoValidMeans:
            return math.inf

    def loglik(self, solution: Solution) -> float:
        family, distribution = solution.family, solution.family.distribution
        if distribution is None:
            return math.nan
        summed = self.source.total(saturated(distribution, family.takes_proportions))
        if family.takes_proportions and math.isnan(summed):
            return self._rounded_loglik(solution)
        return distribution.loglik(solution.deviance, *self.counts, summed)

    def _rounded_loglik(self, solution: Solution) -> float:
        """As in R, trials and events are rounded, and weights beside cbind() repeat a row."""
        family, predictor = solution.family, self.predictor(solution)

        def block_loglik(block: Block) -> float:
            (y, trials), repeats = whole_trials(block), block.repeats
            deviance = family.deviance(predictor(block), y, repeats * trials)
            best = family.known_distribution.saturated(y, trials, 1.0)
            return float(repeats @ best) - deviance / 2

        return self.source.sum(block_loglik)

    def predictor(self, solution: Solution, behind: bool = False) -> Callable[[Block], Floats]:
        """Make the function that gives a block's linear predictor for sums over the fit's rows.

        It is infinite in separated rows and merely valid in rows of zero weight.
        """
        coef = solution.previous if behind and solution.previous is not None else solution.coef
        task = Task(self.source, solution.family, solution.kept, coef)
        finite = task.predictor(coef, not solution.inverse.accurate)
        limit = solution.limit
        direction = None if limit is None else self.source.layout.expand(limit.direction)

        def linear_predictor(block: Block) -> Floats:
            eta = np.asarray(finite(block), float)
            return eta if direction is None else at_infinity(eta, block, direction)

        return linear_predictor

    def working(self, solution: Solution) -> RowTerms:
        """Make the function that gives each row's working weight and score, frequencies included.

        The weights are those that the covariance used, so hat values add up to the rank.
        Separated and idle rows get zeros.
        """
        family = solution.family
        now, before = self.predictor(solution), self.predictor(solution, behind=True)
        stale = solution.previous is not None and not family.has_constant_weights

        def row_terms(block: Block) -> Working:
            eta = now(block)
            means = family.link.means(eta)
            weight = family.weight(
                family.link.means(before(block)) if stale else means, block.weights
            )
            score = (block.y - means.mu) / means.slope  # the working residual
            score *= weight
            if solution.limit is not None:
                weight, score = (np.where(np.abs(eta) < FAR, v, 0.0) for v in (weight, score))
            return Working(0.0, weight, score)

        return row_terms

    def scores(self, solution: Solution) -> Callable[[Block], Sequence[Floats]]:
        row_terms = self.working(solution)
        return lambda block: [row_terms(block).score]

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        row_terms = self.working(restricted)
        with self.source.working(), np.errstate(all="ignore"):
            sums = take_sums(self.source, row_terms)
            assert sums.gram is not None
            inverse = find_rank(
                sums.gram, free, self.source, weights_of(row_terms), sums.weight
            ).inverse
            return float(sums.score @ inverse.solve(sums.score))

    def residuals(self, solution: Solution, kind: str) -> Callable[[Block], Floats]:
        kind = one_of("type", kind, RESIDUALS)
        family, fitted = solution.family, self.predictor(solution)
        anywhere = solution.predictor(self.source.layout)

        def row_residuals(block: Block) -> Floats:
            eta = fitted(block)
            if block.idle is not None and kind in ("working", "response"):
                eta[block.idle] = anywhere(block)[block.idle]
            means = family.link.means(eta)
            residual, half = family.variance.deviance_terms(block.y, means)
            if kind == "working":
                return residual / means.slope
            if solution.limit is not None:
                residual[(np.abs(eta) == FAR) & (np.abs(residual) < 1e-30)] = 0
            if kind == "deviance":
                return np.asarray(np.sign(residual) * np.sqrt(2 * half.clip(0) * block.prior))
            if kind == "pearson":
                return residual * np.sqrt(block.prior / family.variance.value(means))
            return residual

        return row_residuals


def extended(source: Source, count: int, columns: Callable[[Block], Floats]) -> Source:
    """Give the source with `count` more columns at the end, computed from each block."""
    layout = source.layout.extended(count)
    return source.map(lambda block: block.extended(layout, columns(block)), layout)
