"""A fitted model as numbers: what all inference starts from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design import Design, Term
from glmkit.design.block import Block
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.fitting.problem import Problem
from glmkit.fitting.solution import Restriction, Solution


@dataclass(frozen=True, eq=False)
class Model:
    """A design, the maximum of its likelihood and, unless it was loaded from a file, its rows.

    Statistics that take a pass over the rows are computed when they are first asked for.
    """

    design: Design
    solution: Solution
    rows: Problem | None
    missing: int = 0  # rows dropped for missing values

    @property
    def problem(self) -> Problem:
        """The rows and their likelihood."""
        if self.rows is None:
            raise GlmkitError(
                "This needs the rows that the model was fitted to, and a loaded or published "
                "model holds none. Fit the model to its data again."
            )
        return self.rows

    @property
    def family(self) -> Family:
        return self.solution.family

    @cached_property
    def nobs(self) -> int:
        return round(self.problem.counts.observations)

    @property
    def df_residual(self) -> int:
        return self.nobs - self.solution.rank

    @property
    def df_null(self) -> int:
        return self.nobs - self.design.intercept

    @cached_property
    def dispersion(self) -> float:
        """1, or R's estimate from the last iteration's weights."""
        if self.family.fixed_dispersion:
            return 1.0
        return self.solution.pearson / self.df_residual if self.df_residual > 0 else math.nan

    @property
    def df_test(self) -> float:
        """The degrees of freedom of Wald tests: infinite for z tests."""
        return math.inf if self.family.fixed_dispersion else self.df_residual

    @cached_property
    def null_deviance(self) -> float:
        return self.problem.null_deviance(self.solution, self.design.intercept)

    @cached_property
    def loglik(self) -> float:
        return self.problem.loglik(self.solution)

    @cached_property
    def pearson(self) -> float:
        """Pearson's chi-squared at the final fit."""
        residuals = self.problem.residuals(self.solution, "pearson")
        return self.problem.source.sum(lambda block: float(block.copies @ residuals(block) ** 2))

    @cached_property
    def is_binary(self) -> bool:
        """Whether every response is a single yes or no, which leaves no room for overdispersion."""

        def grouped(block: Block) -> bool:
            several = block.trials is not None and bool((block.trials > 1).any())
            return several or bool(block.y.dot(1 - block.y))

        return self.family.takes_proportions and not self.problem.source.sum(grouped)

    @cached_property
    def has_varying_weights(self) -> bool:
        def extremes(block: Block) -> Floats:
            return np.array([block.prior.max(initial=0), -block.prior.min(initial=math.inf)])

        return bool(self.problem.source.sum(extremes, lambda a, b: np.maximum(a, b)).sum())

    @property
    def parameters(self) -> int:
        """The number that AIC counts: coefficients, and a dispersion, theta or rho."""
        law = self.family.distribution
        scale = law is not None and not law.discrete
        return self.solution.rank + (scale or self.solution.extra is not None)

    def criterion(self, penalty: float) -> float:
        """AIC for a penalty of 2, and BIC for log(nobs)."""
        return penalty * self.parameters - 2 * self.loglik

    def linear_predictor(self) -> Callable[[Block], Floats]:
        """Make the function that gives the linear predictor of the fit's own rows."""
        return self.solution.predictor(self.problem.source.layout)

    def columns_of(self, *terms: Term) -> Mask:
        """Mark the columns of some terms."""
        chosen = np.zeros(len(self.design.names), bool)
        for term in terms:
            chosen[term.columns.start : term.columns.stop] = True
        return chosen

    def submodel(self, restriction: Restriction) -> "Model":
        """Fit a restriction of this model to the same blocks."""
        solution = self.problem.refit(self.solution, restriction)
        return Model(self.design, solution, self.problem, self.missing)
