"""Firth's bias-reduced fit: the likelihood times the Jeffreys prior, |X'WX| ** 0.5."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.errors import ConvergenceError, GlmkitError
from glmkit.families import Working
from glmkit.linalg.inverse import Inverse, invert
from glmkit.linalg.rank import Rank
from glmkit.solvers.glm import GlmProblem
from glmkit.solvers.irls import begin
from glmkit.solvers.maximum import probe_of
from glmkit.solvers.newton import Point, maximise, uphill_inverse
from glmkit.solvers.task import Task, take_sums, weights_of


@dataclass(frozen=True, eq=False)
class FirthProblem(GlmProblem):
    """As in logistf, a sub-model keeps the whole model's penalty, so that the two compare."""

    @cached_property
    def _whole(self) -> tuple[Task, Rank, Floats]:
        """The unrestricted task, its rank, and the first step of IRLS as a start."""
        everything = self.everything()
        task = Task(self.source, self.family, everything.free, everything.values)
        _, sums, rank = begin(task, None)
        return task, rank, rank.inverse.solve(sums.score)

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> Solution:
        restriction = restriction or self.everything()
        with self.source.working(), np.errstate(all="ignore"):
            task, rank, first = self._whole
            free, directions = restriction.free & rank.kept, restriction.directions
            starts = [first, np.zeros_like(first), *([] if start is None else [start])]
            starts = [np.where(free, coef, restriction.values) for coef in starts]
            start = min(starts, key=task.deviance)

            def evaluate(coef: Floats) -> Point:
                return self._evaluate(coef, free, directions)

            enough = 1e-16 if self.source.is_small else 1e-9
            ascent = maximise(evaluate, start, enough, self._longest, 2000)
            if not ascent.converged:
                raise ConvergenceError(
                    f"Firth's fit had not converged after {len(ascent.path) - 1} Newton steps with "
                    "halving. Check the predictors for extreme values, or try start=."
                )
            return Solution(
                self.family,
                ascent.parameters,
                free,
                int(free.sum()) + (0 if directions is None else directions.shape[1]),
                ascent.point.invert(),
                deviance=task.deviance(ascent.parameters),
                objective=-2 * ascent.point.value,
                iterations=len(ascent.path) - 1,
                probe=probe_of(rank),
            )

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        with self.source.working(), np.errstate(all="ignore"):
            point = self._evaluate(restricted.coef, free & self._whole[1].kept, None)
            return float(point.score @ point.invert().solve(point.score))

    def scores(self, solution: Solution) -> NoReturn:
        raise GlmkitError(
            "Firth's fit has no robust or clustered errors: where its penalty matters, the rows' "
            "scores are near 0, and a sandwich is far too small. Use its profile intervals, or "
            "fit by maximum likelihood."
        )

    def information(self, solution: Solution) -> Inverse:
        return self._fisher(solution.coef)[0] or solution.inverse

    def _longest(self, step: Floats) -> float:
        """Keep a typical predictor from moving by more than 5, as far out the surface is flat."""
        return 5 / (self._whole[0].typical_move(step) or 1)

    def _fisher(self, coef: Floats) -> tuple[Inverse | None, float]:
        """Give the inverse of the whole model's X'WX, and the penalised log-likelihood."""
        task, rank, _ = self._whole
        row_terms = task.scoring(coef, not rank.inverse.accurate)
        sums = take_sums(self.source, row_terms)
        assert sums.gram is not None
        if not math.isfinite(sums.deviance + sums.gram.matrix.trace()):
            return None, -math.inf
        inverse = invert(sums.gram, rank.kept, self.source, weights_of(row_terms))
        pivots = inverse.root[sums.gram.columns[rank.kept[sums.gram.columns]]].diagonal()
        penalty = -np.log(np.abs(pivots)).sum()
        if inverse.extra is not None:
            penalty -= np.log(inverse.extra[inverse.extra > 0]).sum() / 2
        return inverse, float(penalty - sums.deviance / 2)

    def _evaluate(self, coef: Floats, free: Mask, directions: Floats | None) -> Point:
        task, rank, _ = self._whole
        family = self.family
        source = self.source
        fisher, value = self._fisher(coef)
        if fisher is None:
            return Point(value, np.zeros_like(coef), lambda: rank.inverse)
        predictor = task.predictor(coef, not rank.inverse.accurate)
        quadratic = fisher.quadratic(source.layout)

        def row_terms(block: Block) -> Working:
            eta = predictor(block)
            deviance, weight, score = family.working(eta, block.y, block.weights)
            hat = weight * quadratic(block)
            score += 0.5 * hat * family.weight_drift(eta)
            if family.takes_proportions:  # the penalty acts as `hat` more trials
                weight = weight + hat * family.working(eta, block.y, None).weight
            return Working(deviance, weight, score)

        sums = take_sums(source, row_terms)

        def inverse() -> Inverse:
            assert sums.gram is not None
            if directions is None:
                return invert(sums.gram, free, source, weights_of(row_terms))
            moving = free | directions.any(axis=1)
            return _within(
                invert(sums.gram, moving, source, weights_of(row_terms)), free, directions
            )

        return Point(value, sums.score, inverse)


def _within(inverse: Inverse, free: Mask, directions: Floats) -> Inverse:
    """Restrict an inverse to steps in the free columns and the given directions."""
    moving = np.flatnonzero(free | directions.any(axis=1))
    basis = np.hstack([np.eye(len(free))[:, free], directions])
    information = basis[moving].T @ np.linalg.solve(inverse.matrix(moving), basis[moving])
    return Inverse(basis @ uphill_inverse(information).root)
