"""A user's log-likelihood on the contract, for the shared intervals, tests and summary."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.model import Model
from glmkit.core.problem import Problem, lacks, nearby
from glmkit.core.solution import Restriction, Solution
from glmkit.core.summary import SummaryParts
from glmkit.design import design_from_names
from glmkit.errors import ConvergenceError, GlmkitError
from glmkit.families import as_family
from glmkit.likelihood.surface import Surface
from glmkit.linalg.inverse import Inverse
from glmkit.report import LikelihoodSummary, Report
from glmkit.solvers.newton import Ascent, exact_inverse
from glmkit.solvers.rescue import NoValidMeans
from glmkit.sources.source import Source


class _NoRows(Source):
    """The user's function holds its own data."""

    is_small = True

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise lacks("rows of data", "Fit a formula instead.")

    sum = map = series = frame = quantiles = portions = has_column = _refuse


@dataclass(frozen=True, eq=False)
class UserProblem(Problem):
    surface: Surface
    best: Solution

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> Solution:
        """Maximise from the better of the estimates and their quadratic correction."""
        if restriction is None:
            return self.best
        basis = np.eye(len(restriction.free))[:, restriction.free]
        if restriction.directions is not None:
            basis = np.hstack([basis, restriction.directions])
        guesses = [self.best.coef, nearby(self.best, restriction)]
        starts = [restriction.values + basis @ (basis.T @ g) for g in guesses if g is not None]
        start = max(starts, key=lambda at: np.nan_to_num(self.surface.value(at), nan=-math.inf))
        ascent = self.surface.climb(start, basis)
        if not math.isfinite(ascent.point.value):
            raise NoValidMeans("The parameters are out of range under the hypothesis.")
        if not ascent.converged:
            raise ConvergenceError("The log-likelihood has no maximum under the hypothesis.")
        return solution_at(ascent, self.best.inverse)

    def loglik(self, solution: Solution) -> float:
        return -solution.objective / 2

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        score, information = self.surface.derivatives(restricted.coef, self.loglik(restricted))
        if (inverse := exact_inverse(information())) is None:
            raise GlmkitError(
                "The information is not positive under the hypothesis, so there is no score test. "
                'Give mle() the expected information, or use kind="lrt".'
            )
        return float(score @ inverse.solve(score))


def solution_at(ascent: Ascent, inverse: Inverse) -> Solution:
    count, objective = len(ascent.parameters), -2 * ascent.point.value
    kept, steps = np.ones(count, bool), len(ascent.path) - 1
    family = as_family("gaussian")
    return Solution(family, ascent.parameters, kept, count, inverse, objective, objective, steps)


class UserLikelihood(Model):
    """Parameters with no formula behind them."""

    rows: UserProblem

    @classmethod
    def at(cls, surface: Surface, solution: Solution) -> "UserLikelihood":
        columns = [f"p{i}" for i in range(len(surface.names))]
        design = design_from_names("~ 0 + " + " + ".join(columns), columns)
        return cls(design, solution, UserProblem(_NoRows(), surface, solution))

    @property
    def names(self) -> tuple[str, ...]:
        return self.rows.surface.names

    @property
    def description(self) -> str:
        return self.rows.surface.loglik.name

    @property
    def df_residual(self) -> float:
        return math.nan

    def summary(self, parts: SummaryParts) -> Report:
        return LikelihoodSummary(
            **parts.fields(),
            loglik=self.loglik,
            df=self.parameter_count,
            aic=self.criterion(2),
            iterations=self.solution.iterations,
            method="Fisher scoring" if self.rows.surface.information else "Newton-Raphson",
        )
