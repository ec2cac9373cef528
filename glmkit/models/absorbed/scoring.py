"""Iteratively reweighted least squares, with the dummies partialled out at each step.

Each step starts from the last one's projections, and early steps solve only roughly (Correia,
Guimarães and Zylkin, 2020).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block
from glmkit.errors import ConvergenceError
from glmkit.families import Working
from glmkit.linalg.inverse import Inverse, by_cholesky, eliminate, invert
from glmkit.linalg.rank import Rank, find_rank
from glmkit.models.absorbed.dummies import Dummies
from glmkit.models.absorbed.equations import NormalEquations
from glmkit.models.absorbed.factors import SlopesAndEffects
from glmkit.models.absorbed.separation import MOVED
from glmkit.models.absorbed.within import (
    Regression,
    Within,
    WithinSums,
    equations_of,
    noted_terms,
    regress,
)
from glmkit.solvers.irls import from_means
from glmkit.solvers.maximum import probe_of
from glmkit.solvers.task import RowTerms, Task, refuse_overflow, weights_of

MAX_ITERATIONS = 100
_TOLERANCE = 1e-10  # of the deviance
_PROJECTION = 1e-7  # of a partialled column's length
_SLACK = 1e-2
_CANCELLATION = 1e6  # past this, sums of squares are taken again from the partialled columns
_NEAR = 1e-3  # the score of a row that may be on its way to infinity
_PATIENCE = 25  # iterations between searches for a way to infinity
_LONGEST_RISE = 1.0  # in the log of a mean, where the family can overshoot
_FISHER_STEPS = 3  # before Newton's, which is quicker near the maximum


class ScoringResult(NamedTuple):
    """Where the iterations ended."""

    point: SlopesAndEffects
    within: Within
    rank: Rank  # of the partialled columns
    aliasing: (
        SlopesAndEffects | None
    )  # is zero in the rows of the data, though it has aliased slopes
    inverse: Inverse
    deviance: float
    pearson: float
    iterations: int
    weak: bool
    escape: (
        SlopesAndEffects | None
    )  # a direction in which some rows fit ever better, and none worse


@dataclass(eq=False)
class Scoring:
    """One run of the iterations."""

    task: Task
    dummies: Dummies
    within: Within
    weak: bool = False
    strode: bool = False  # whether the steps ever looked like those on the way to infinity
    row_terms: RowTerms = field(init=False)  # of the latest pass
    sums: WithinSums = field(init=False)
    equations: NormalEquations = field(init=False)

    def maximise(self, start: SlopesAndEffects | None = None) -> ScoringResult:
        family = self.task.family
        point, deviance = self._begin(start)
        regression, rank = self._settle_rank()
        probe, projections = probe_of(rank), regression.within.projections
        aliasing = None if probe is None else SlopesAndEffects(probe, -probe @ projections)
        inverse, newton, exact, before = rank.inverse, False, True, math.inf
        for iteration in range(1, MAX_ITERATIONS + 1):
            step, fall = regression.step(inverse)
            if not exact and self._is_negligible(fall, deviance):
                regression, inverse = self._regress(rank, exact=True)
                step, fall = regression.step(inverse)
            pearson = max(regression.squares[-1] - fall, 0.0)
            done, escape = False, None
            if family.is_linear:
                done = iteration > 2 or (inverse.accurate and fall < _CANCELLATION * pearson)
                deviance = pearson + fall
            elif self._is_negligible(fall, deviance) and not newton:
                done, escape = self._ending(point, step)
            elif iteration % _PATIENCE == 0:  # steps can crawl once separated rows lose all weight
                escape = self._ending(point, step)[1]
                done = escape is not None
            if done:
                ending = max(deviance - fall, 0.0), pearson, iteration, self.weak, escape
                return ScoringResult(
                    point.plus(step), regression.within, rank, aliasing, inverse, *ending
                )
            # The covariance is from the expected information, so the last step is Fisher's.
            newton = family.canonical_ratio is None and iteration >= _FISHER_STEPS
            newton &= not self._is_negligible(fall, deviance)
            exact = family.is_linear or self._is_negligible(fall, deviance)
            self.within = regression.within
            # On the way to infinity each step gains 1/e of what the last did, so stride ahead.
            stride = 4.0 if 0.3 * before < fall < min(0.45 * before, 1e-3 * deviance) else 1.0
            before, self.strode = fall, self.strode or stride > 1
            if family.can_overshoot and deviance < math.inf:
                stride = min(1.0, _LONGEST_RISE / self._largest_rise(step))
            try:
                point, deviance = self._advance(point, step, stride, deviance, newton)
            except ConvergenceError:  # a stride may have left separated rows no weight at all
                if not self.strode or (escape := self._escape(point)) is None:
                    raise
                ending = deviance, pearson, iteration, self.weak, escape
                return ScoringResult(point, regression.within, rank, aliasing, inverse, *ending)
            regression, inverse = self._regress(rank, exact)
        raise self._failure(f"it was still moving after {MAX_ITERATIONS} iterations")

    def score_statistic(self, row_terms: RowTerms) -> float:
        """Give the fall in the deviance that one step promises, which is Rao's statistic."""
        regression, rank = self.regression_at(row_terms)
        return regression.step(rank.inverse)[1]

    def regression_at(self, row_terms: RowTerms) -> tuple[Regression, Rank]:
        """Partial the columns at these weights."""
        self._take_pass(row_terms)
        return self._settle_rank()

    def _begin(self, start: SlopesAndEffects | None) -> tuple[SlopesAndEffects, float]:
        """Take the first pass. From the family's starting means, there is no deviance to beat."""
        task = self.task
        if start is not None and self._take_pass(self._terms_at(start)):
            return start, self.sums.deviance
        if self._take_pass(from_means(task, None)) or self._take_pass(
            from_means(task, task.typical.predictor)
        ):
            return SlopesAndEffects(task.held, np.zeros(self.dummies.factors.levels)), math.inf
        raise refuse_overflow()

    def _take_pass(self, row_terms: RowTerms, ceiling: float = math.inf) -> bool:
        """Sum over the rows. Tells whether the means are valid and the deviance low enough."""
        sums = self.within.sums(self.task.source, row_terms)
        if not (math.isfinite(sums.deviance + sums.products.sum()) and sums.deviance <= ceiling):
            return False
        self.row_terms, self.sums = row_terms, sums
        self.equations = equations_of(self.dummies, sums, self.weak)
        return True

    def _terms_at(self, point: SlopesAndEffects, newton: bool = False) -> RowTerms:
        family = self.task.family
        linear = point.values(self.dummies.factors, self.task.source.layout)

        def row_terms(block: Block) -> Working:
            eta = linear(block)
            if block.offset is not None:
                eta += block.offset
            if block.idle is not None:
                eta[block.idle] = family.safe_predictor
            expected = family.working(eta, block.y, block.weights)
            if not newton:
                return expected
            observed = family.observed(eta, block.y, block.weights).weight
            return expected._replace(weight=np.maximum(observed, 0.01 * expected.weight))

        return row_terms

    def _largest_rise(self, step: SlopesAndEffects) -> float:
        moves = step.values(self.dummies.factors, self.task.source.layout)
        return self.task.source.sum(lambda block: float(moves(block).max(initial=1e-9)), max)

    def _project(self, free: Mask, tolerance: float, slack: float = 0.0) -> Regression:
        regression = regress(self.within, self.sums, self.equations, free, tolerance, slack)
        self.weak = self.equations.weak
        return regression

    def _settle_rank(self) -> tuple[Regression, Rank]:
        """Find the columns that the factors and the earlier columns explain."""
        free, raw = self.task.free, self.sums.products.diagonal()[:-1]
        if self.within.projections.any():
            raw = raw + self.within.projections**2 @ self.sums.totals[-1]
        regression = self._project(free, _PROJECTION)
        reduced = eliminate(regression.gram, free)._replace(squares=raw[free])
        if by_cholesky(reduced, _CANCELLATION) is None:
            for _ in range(2):  # to the last digits, which exact aliasing is judged by
                self.within = regression.within
                self._take_pass(self.row_terms)
                regression = self._project(free, 0.0)
        source = regression.within.source(self.task.source, self.row_terms)
        weigh = weights_of(noted_terms)
        weight = float(self.sums.totals[-1, self.dummies.factors.spans[0]].sum())
        return regression, find_rank(regression.gram, free, source, weigh, weight, raw)

    def _regress(self, rank: Rank, exact: bool) -> tuple[Regression, Inverse]:
        slack = 0.0 if exact else _SLACK
        regression = self._project(rank.kept, _PROJECTION, slack)
        source = regression.within.source(self.task.source, self.row_terms)
        return regression, invert(regression.gram, rank.kept, source, weights_of(noted_terms))

    def _is_negligible(self, fall: float, deviance: float) -> bool:
        return fall <= _TOLERANCE * (deviance + self.task.floor(deviance)) < math.inf

    def _advance(
        self,
        point: SlopesAndEffects,
        step: SlopesAndEffects,
        stride: float,
        deviance: float,
        newton: bool,
    ) -> tuple[SlopesAndEffects, float]:
        """Take the step, halved until the means are valid and the deviance does not rise."""
        ceiling = deviance + _TOLERANCE * (deviance + self.task.floor(deviance))
        for halvings in range(40):
            trial = point.plus(step, stride * 0.5**halvings)
            if self._take_pass(self._terms_at(trial, newton), ceiling):
                return trial, self.sums.deviance
            if math.isinf(deviance) and not halvings:  # retreat towards a constant, which is valid
                flat = np.zeros(len(point.effects))
                flat[self.dummies.factors.spans[0]] = self.task.typical.predictor
                point, step = (
                    point._replace(effects=flat),
                    step._replace(effects=step.effects - flat),
                )
        raise self._failure("no step kept every mean valid and lowered the deviance")

    def _ending(
        self, point: SlopesAndEffects, step: SlopesAndEffects
    ) -> tuple[bool, SlopesAndEffects | None]:
        """Tell whether every row has settled or is on its way to infinity, and give that way.

        The deviance cannot tell, since one small level or a separated row adds little to it.
        """
        family, factors, source = self.task.family, self.dummies.factors, self.task.source
        if family.link.exponent:  # the predictor has the response's units, and no infinite end
            return True, None
        moves = step.values(factors, source.layout)
        largest = source.sum(lambda b: float(np.abs(moves(b) * (b.copies > 0)).max(initial=0)), max)
        escape = self._escape(point.plus(step)) if largest > 0.02 or self.strode else None
        return escape is not None or largest < 1e-3, escape

    def _escape(self, point: SlopesAndEffects) -> SlopesAndEffects | None:
        """Find a direction that moves some rows towards their limits, and no other row at all.

        Near the supremum the point lies far along it, so it is the part of the point that a
        regression on the other rows leaves. A row that this moves the wrong way joins those.
        """
        task, factors = self.task, self.dummies.factors
        family, layout = task.family, task.source.layout
        fitted, point = self._terms_at(point), point._replace(coef=point.coef - task.held)
        tried: list[Callable[[Block], Floats]] = []

        def sides(block: Block) -> Floats:
            """The way that each row may go: none unless it is nearly at its limit."""
            near = np.abs(fitted(block).score) < _NEAR * block.prior * block.copies
            side = family.escape(block.y) * near
            for moves in tried:
                side *= side * moves(block) > -MOVED
            return side

        def less_fit(target: SlopesAndEffects, faint: float) -> SlopesAndEffects:
            """Take away a fit to the other rows, which is `faint`ly drawn to 0 in these."""
            linear = target.values(factors, layout)

            def row_terms(block: Block) -> Working:
                still = (sides(block) == 0) & (block.copies > 0)
                weight = np.where(still, 1.0, faint * (block.copies > 0))
                return Working(0.0, weight, still * linear(block))

            scoring = Scoring(task, self.dummies, Within.raw(factors, layout), self.weak)
            regression, rank = scoring.regression_at(row_terms)
            return target.plus(regression.step(rank.inverse)[0], -1.0)

        def counted(block: Block) -> Floats:
            outward = sides(block) * moves(block)
            return np.array([(outward > MOVED).sum(), (outward <= -MOVED).sum()])

        while task.source.sum(lambda block: bool(sides(block).any())):
            escape = less_fit(less_fit(point, 1e-7), 0.0)
            moves = escape.values(factors, layout)
            right, wrong = task.source.sum(counted)
            if not wrong:
                return escape if right else None
            tried.append(moves)
        return None

    def _failure(self, reason: str) -> ConvergenceError:
        family = self.task.family
        return ConvergenceError(
            f"No maximum was found for the {family.name} family with the {family.link.name} link "
            f"and absorbed factors: {reason}. If it lies where a mean reaches its limit, use "
            "another link, or write the factors as ordinary terms."
        )
