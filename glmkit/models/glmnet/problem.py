"""The elastic net as a problem: at a given penalty, or at the one that cross-validation chooses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.parameters import Parameters
from glmkit.core.problem import Problem, lacks
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.errors import DataError
from glmkit.families import Family, Working
from glmkit.linalg.inverse import Inverse
from glmkit.models.glmnet.folds import Folds, Validation, validate
from glmkit.models.glmnet.loss import Loss
from glmkit.models.glmnet.path import ElasticNet, Path, recentred
from glmkit.solvers.glm import GlmProblem
from glmkit.solvers.maximum import fit_glm
from glmkit.solvers.task import Task, refuse_overflow


class Choice(NamedTuple):
    """How the penalty is to be chosen."""

    folds: Folds
    one_se: bool
    among: Floats | None = None  # from the largest down; None for glmnet's path


@dataclass(frozen=True, eq=False)
class NetSolution(Solution):
    """`rank` counts the coefficients that are not 0, and `inverse` is empty."""

    path: Path | None = field(default=None, kw_only=True)
    validation: Validation | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class NetProblem(Problem):
    """A family on some rows, with the elastic net's penalty on some of the columns."""

    family: Family
    alpha: float
    penalty: float | Choice
    penalised: Mask
    intercept: bool
    standardize: bool

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> Solution:
        if restriction is not None:
            raise lacks("sub-models at the same penalty", "Fit the other formula with update().")
        with self.source.working(), np.errstate(all="ignore"):
            (net, start, centres), penalty = self._prepared, self.penalty
            path = validation = None
            if isinstance(penalty, Choice):
                folded = penalty.folds.applied(net.loss)
                path = replace(net, loss=folded).path(
                    start, self.counts.observations, penalty.among
                )
                validation = validate(folded, path.coefs)
                step = validation.simplest if penalty.one_se else validation.best
                penalty, start = float(path.penalties[step]), path.coefs[step, 0]
                path = self._in_users_units(path)
            coef, deviance, steps = net.fit(penalty, start)
            df = net.effective_df(penalty, coef)
        coef[0] -= coef @ centres
        rank, nan = int(np.count_nonzero(coef)), np.full(1, math.nan)
        return NetSolution(
            self.family,
            coef,
            net.kept,
            rank,
            Inverse(np.zeros((len(coef), 0))),
            deviance,
            objective=deviance,
            iterations=steps,
            parameters=(
                Parameters("penalty", np.array([penalty]), nan, df - rank),
                Parameters("alpha", np.array([self.alpha]), nan, 0),
            ),
            path=path,
            validation=validation,
        )

    def path(self) -> Path:
        """Fit all the rows along glmnet's path."""
        with self.source.working(), np.errstate(all="ignore"):
            net, start, _ = self._prepared
            return self._in_users_units(net.path(start, self.counts.observations))

    @property
    def spreads(self) -> Floats:
        """The standard deviation of each column."""
        return np.asarray(self._prepared[0].spreads[0])

    def loglik(self, solution: Solution) -> float:
        return self._unpenalised.loglik(solution)

    def residuals(self, solution: Solution, kind: str) -> Callable[[Block], Floats]:
        return self._unpenalised.residuals(solution, kind)

    def null_deviance(self, solution: Solution, intercept: bool) -> float:
        return self._unpenalised.null_deviance(solution, intercept)

    def scores(self, solution: Solution) -> Callable[[Block], Sequence[Floats]]:
        raise no_errors()

    def working(self, solution: Solution) -> Callable[[Block], Working]:
        raise no_errors()

    @property
    def has_leverage(self) -> bool:
        return False

    @property
    def _unpenalised(self) -> GlmProblem:
        return GlmProblem(self.source, self.family)

    @cached_property
    def _prepared(self) -> tuple[ElasticNet, Floats, Floats]:
        """The net, where it starts, and what has been taken from each column."""
        loss, width = Loss(self.source, self.family), len(self.penalised)
        if not loss.totals[0] > 0:
            self.require_rows()
        if not np.isfinite(loss.moments.squares).all():
            raise refuse_overflow()
        loss, centres = recentred(loss) if self.intercept else (loss, np.zeros(width))
        start, kept = self._start(loss)
        net = ElasticNet(loss, self.alpha, self.penalised, kept, self.intercept, self.standardize)
        return net, start, centres

    def _start(self, loss: Loss) -> tuple[Floats, Mask]:
        """Fit the columns that have no penalty, and find any of them that are aliased."""
        free = ~self.penalised | (self.penalty == 0)
        start, task = np.zeros(len(free)), Task(loss.source, self.family, free, np.zeros(len(free)))
        plain = not (self.family.is_bounded or free[self.intercept :].any())
        if plain and (not self.intercept or task.typical.is_mean):
            start[:1] = task.typical.predictor if self.intercept else 0.0
            return start, np.ones(len(free), bool)
        base = fit_glm(task)
        if base.limit is not None:
            raise DataError(
                "The response is constant, or the terms that have no penalty separate it, so an "
                "estimate would be infinite. Check the response, or penalise those terms."
            )
        return base.coef, base.kept | ~free

    def _in_users_units(self, path: Path) -> Path:
        """Keep the fit to all the rows, with the intercept for the columns as they were given."""
        coefs = path.coefs[:, :1].copy()
        coefs[:, 0, 0] -= coefs[:, 0] @ self._prepared[2]
        return path._replace(coefs=coefs)


def no_errors() -> Exception:
    return lacks(
        "standard errors, p-values or a likelihood-ratio test",
        "The penalty biases the estimates and chooses the terms, so the usual ones would be wrong. "
        "For inference, fit glm() to terms that were chosen beforehand or on other data.",
    )
