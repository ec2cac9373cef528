"""Firth's bias-reduced fit: the likelihood times the Jeffreys prior, |X'WX| ** 0.5."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Floats, Mask
from glmkit.core.solution import Solution
from glmkit.design.block import Block
from glmkit.errors import ConvergenceError, GlmkitError
from glmkit.families import Working
from glmkit.linalg.inverse import MAX_INFLATION, Inverse, invert
from glmkit.linalg.rank import Rank
from glmkit.solvers.glm import GlmProblem
from glmkit.solvers.irls import begin
from glmkit.solvers.maximum import probe_of
from glmkit.solvers.newton import Point, maximise
from glmkit.solvers.task import Task, take_sums, weights_of


@dataclass(frozen=True, eq=False)
class FirthProblem(GlmProblem):
    """As in logistf, a sub-model keeps the whole model's penalty, so that the two compare."""

    @cached_property
    def _whole(self) -> tuple[Task, Rank]:
        """The unrestricted task, and its rank."""
        everything = self.everything()
        task = Task(self.source, self.family, everything.free, everything.values)
        return task, begin(task, None)[2]

    def maximise(self, task: Task, start: Floats | None) -> Solution:
        with task.source.working(), np.errstate(all="ignore"):
            rank = self._whole[1]
            task = replace(task, free=task.free & self._padded(rank.kept, task, True))
            # The first step of IRLS lets the free columns make up for the held ones, so it is as
            # good a start for a calendar year as for a centred one.
            _, sums, own = begin(task, None)
            starts = [task.held + own.inverse.solve(sums.score), task.held]
            if start is not None:
                starts.append(np.where(task.free, start, task.held))

            def longest(step: Floats) -> float:
                """Keep a typical predictor from moving more than 5: far out the surface is flat."""
                return 5 / (task.typical_move(step) or 1)

            # The determinant, and so the penalty, loses digits to nearly dependent columns.
            inflation = rank.inflation
            noise = 1e-14 * max(min(inflation, MAX_INFLATION), math.sqrt(inflation))
            enough = max(1e-16 if task.source.is_small else 1e-13, noise**2)
            start = min(starts, key=task.deviance)
            ascent = maximise(partial(self._evaluate, task), start, enough, longest, 2000, noise)
            if not ascent.converged:
                raise ConvergenceError(
                    f"Firth's fit had not converged after {len(ascent.path) - 1} Newton steps with "
                    "halving. Check the predictors for extreme values, or try start=."
                )
            probe = probe_of(rank)
            return Solution(
                self.family,
                ascent.parameters,
                task.free,
                int(task.free.sum()),
                ascent.point.invert(),
                deviance=task.deviance(ascent.parameters),
                objective=-2 * ascent.point.value,
                iterations=len(ascent.path) - 1,
                probe=None if probe is None else self._padded(probe, task, 0.0),
            )

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        with self.source.working(), np.errstate(all="ignore"):
            task, rank = self._whole
            point = self._evaluate(replace(task, free=free & rank.kept), restricted.coef)
            return float(point.score @ point.invert().solve(point.score))

    def scores(self, solution: Solution) -> NoReturn:
        raise GlmkitError(
            "Firth's fit has no robust or clustered errors: where its penalty matters, the rows' "
            "scores are near 0, and a sandwich is far too small. Use its profile intervals, or "
            "fit by maximum likelihood."
        )

    def information(self, solution: Solution) -> Inverse:
        return self._fisher(self._whole[0], solution.coef)[0] or solution.inverse

    @staticmethod
    def _padded(values: NDArray[Any], task: Task, fill: float) -> NDArray[Any]:
        """Extend a vector over the columns that a linear restriction adds to the task."""
        return np.append(values, np.full(len(task.free) - len(values), fill, values.dtype))

    def _fisher(self, task: Task, coef: Floats) -> tuple[Inverse | None, float]:
        """Give the inverse of the whole model's X'WX, and the penalised log-likelihood."""
        rank = self._whole[1]
        kept = self._padded(rank.kept, task, False)
        row_terms = task.scoring(coef, not rank.inverse.accurate)
        sums = take_sums(task.source, row_terms)
        assert sums.gram is not None
        if not math.isfinite(sums.deviance + sums.gram.matrix.trace()):
            return None, -math.inf
        inverse = invert(sums.gram, kept, task.source, weights_of(row_terms))
        pivots = inverse.root[sums.gram.columns[kept[sums.gram.columns]]].diagonal()
        penalty = -np.log(np.abs(pivots)).sum()
        if inverse.extra is not None:
            penalty -= np.log(inverse.extra[inverse.extra > 0]).sum() / 2
        return inverse, float(penalty - sums.deviance / 2)

    def _evaluate(self, task: Task, coef: Floats) -> Point:
        rank, family, source = self._whole[1], self.family, task.source
        fisher, value = self._fisher(task, coef)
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
        assert sums.gram is not None
        inverse = partial(invert, sums.gram, task.free, source, weights_of(row_terms))
        return Point(value, sums.score, inverse)
