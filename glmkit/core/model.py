"""A fitted model as numbers: what all inference starts from."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.predictors import Predictors
from glmkit.core.problem import Problem
from glmkit.core.solution import Solution
from glmkit.design import Design, Term
from glmkit.design.block import Block
from glmkit.design.layout import Combination, Layout
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.families.distributions import Counts, is_whole
from glmkit.families.likelihood import LikelihoodFamily
from glmkit.families.variances import PowerVariance
from glmkit.solvers.glm import GlmProblem

T = TypeVar("T")


def needs_rows() -> GlmkitError:
    return GlmkitError(
        "This needs the rows that the model was fitted to, and a loaded or published model holds "
        "none. Fit the model to its data again."
    )


class _remembered(Generic[T]):
    """A property that takes a pass over the rows, and is kept in `Model.known`."""

    def __init__(self, compute: Callable[["Model"], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, model: "Model | None", owner: type) -> T:
        if model is None:
            return cast(T, self)
        return model.recall(self.compute.__name__, lambda: self.compute(model))


@dataclass(frozen=True, eq=False)
class Model:
    """A design, the maximum of its likelihood and, unless it was loaded from a file, its rows.

    Statistics that take a pass over the rows are computed when they are first asked for.
    """

    design: Design
    solution: Solution
    rows: Problem | None
    missing: int = 0  # rows dropped for missing values
    known: dict[str, Any] = field(default_factory=dict)  # plain values, which are saved

    @property
    def problem(self) -> Problem:
        """The rows and their likelihood."""
        if self.rows is None:
            raise needs_rows()
        return self.rows

    def as_glm(self, purpose: str) -> GlmProblem:
        """Give the problem, for work that has a meaning only in generalized linear models."""
        if not isinstance(self.problem, GlmProblem):
            raise GlmkitError(
                f"{purpose} is for lm(), glm() and glm_nb() fits, not {self.family.name} ones."
            )
        return self.problem

    @property
    def family(self) -> Family:
        return self.solution.family

    @_remembered
    def nobs(self) -> int:
        return round(self.problem.counts.observations)

    @property
    def df_residual(self) -> int:
        shape = isinstance(self.family, LikelihoodFamily) and self.solution.extra is not None
        return self.nobs - self.solution.rank - shape

    @property
    def df_null(self) -> int:
        return self.nobs - sum(not term.variables for term in self.design.terms)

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

    def recall(self, name: str, compute: Callable[[], T]) -> T:
        """Give a plain statistic of the rows, computing it if it is not yet known."""
        if name not in self.known:
            self.known[name] = compute()
        value: T = self.known[name]
        return value

    def remember(self) -> None:
        """Compute all the statistics that are kept in `known`."""
        for name, attribute in vars(Model).items():
            if isinstance(attribute, _remembered) and (
                name != "largest_response" or self.design.parts > 1
            ):
                getattr(self, name)

    @_remembered
    def null_deviance(self) -> float:
        return float(self.problem.null_deviance(self.solution, self.design.intercept))

    @_remembered
    def loglik(self) -> float:
        return float(self.problem.loglik(self.solution))

    @_remembered
    def pearson(self) -> float:
        """Pearson's chi-squared at the final fit."""
        residuals = self.problem.residuals(self.solution, "pearson")
        return self.problem.source.sum(lambda block: float(block.copies @ residuals(block) ** 2))

    @_remembered
    def column_means(self) -> list[float]:
        """The mean of each column of the model matrix, without weights."""
        source = self.problem.source

        def of(block: Block) -> tuple[Combination, float]:
            return block.transposed(block.occurrences), float(block.occurrences.sum())

        sums, rows = source.sum(of)
        return [float(total / rows) for total in source.layout.contract(sums)]

    @_remembered
    def is_binary(self) -> bool:
        """Whether every response is a single yes or no, which leaves no room for overdispersion."""

        def grouped(block: Block) -> bool:
            several = block.trials is not None and bool((block.trials > 1).any())
            return several or bool(block.y.dot(1 - block.y))

        return self.family.takes_proportions and not self.problem.source.sum(grouped)

    @_remembered
    def is_rate(self) -> bool:
        """Whether counts were divided by their exposures, which were then given as weights."""
        counts = isinstance(
            self.family.distribution, Counts
        ) or self.family.variance == PowerVariance(1)
        weighted = counts and self.weighting is not None
        return weighted and bool(self.problem.source.sum(lambda block: not is_whole(block.y)))

    def refuse_rates(self, purpose: str) -> None:
        """For work that needs the counts themselves."""
        if self.is_rate:
            raise GlmkitError(
                f"{purpose} needs counts, and `{self.design.response_name}` holds weighted rates. "
                "Fit the counts with exposure=, which gives the same estimates."
            )

    @_remembered
    def has_varying_weights(self) -> bool:
        def extremes(block: Block) -> Floats:
            return np.array([block.prior.max(initial=0), -block.prior.min(initial=math.inf)])

        return bool(self.problem.source.sum(extremes, lambda a, b: np.maximum(a, b)).sum())

    @_remembered
    def largest_response(self) -> float:
        return self.problem.source.sum(lambda block: float(block.y.max(initial=0)), max)

    @_remembered
    def weighting(self) -> str | None:
        """The weights' expression: empty if trials came in cbind(), and None if all are 1."""
        if self.problem.source.sum(lambda block: block.trials is not None):
            return ""
        weights = self.design.keywords.get("weights")
        return None if weights is None else weights.text

    @property
    def parameters(self) -> int:
        """The number that AIC counts: coefficients, and a dispersion, theta or rho."""
        distribution = self.family.distribution
        scale = distribution is not None and not distribution.discrete
        return self.solution.rank + (scale or self.solution.extra is not None)

    def criterion(self, penalty: float) -> float:
        """AIC for a penalty of 2, and BIC for log(nobs)."""
        return penalty * self.parameters - 2 * self.loglik

    def etas(self, layout: Layout) -> Callable[[Block], list[Floats]]:
        """Make the function that gives a block's linear predictor for each part of the formula."""
        masks = self.design.part_columns if self.design.parts > 1 else [None]
        parts = [self.solution.predictor(layout, i, mask) for i, mask in enumerate(masks)]
        return lambda block: [part(block) for part in parts]

    def means(self, layout: Layout) -> Callable[[Block], Floats]:
        """Make the function that gives a block's expected responses."""
        etas, family = self.etas(layout), self.family
        return lambda block: family.mean(etas(block))

    def predictors(self, layout: Layout) -> Predictors:
        """Say how the parameters that the covariance covers enter a block's predictors."""
        shape = len(self.solution.inverse.root) > layout.width
        return Predictors.of(layout, self.design.part_columns, shape)

    def columns_of(self, *terms: Term) -> Mask:
        """Mark the columns of some terms."""
        chosen = np.zeros(len(self.design.names), bool)
        for term in terms:
            chosen[term.columns.start : term.columns.stop] = True
        return chosen
