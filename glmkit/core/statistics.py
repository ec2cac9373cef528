"""The statistics of a model's rows. A saved file holds each of them, in place of the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, overload

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.problem import Problem
from glmkit.core.solution import Solution
from glmkit.design import Design
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.families.distributions import is_whole
from glmkit.sources.totals import IS_GROUPED, WEIGHT_RANGE

T = TypeVar("T")


def needs_rows() -> GlmkitError:
    return GlmkitError(
        "This needs the rows that the model was fitted to, and a loaded or published model holds "
        "none. Fit the model to its data again."
    )


class statistic(Generic[T]):
    """A property that takes a pass over the rows when first read, and that a saved file holds.

    Its value is made of numbers, text and lists, and tells of no single row.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    @overload
    def __get__(self, model: None, owner: type) -> "statistic[T]": ...
    @overload
    def __get__(self, model: "Statistics", owner: type) -> T: ...
    def __get__(self, model: "Statistics | None", owner: type) -> "T | statistic[T]":
        if model is None:
            return self
        value: T = model.recorded[self.name] if self.name in model.recorded else self.compute(model)
        vars(model)[self.name] = value
        return value

    @classmethod
    def names(cls, owner: type) -> set[str]:
        """Give the statistics that a kind of model has."""
        return {name for name in dir(owner) if isinstance(getattr(owner, name, None), cls)}


class Statistics(ABC):
    """Those that every model has."""

    design: Design
    solution: Solution
    rows: Problem | None
    recorded: Mapping[str, Any]

    @abstractmethod
    def residuals(self, kind: str) -> Callable[[Block], Floats]: ...

    @property
    def problem(self) -> Problem:
        """The rows and their likelihood."""
        if self.rows is None:
            raise needs_rows()
        return self.rows

    @property
    def family(self) -> Family:
        return self.solution.family

    @statistic
    def nobs(self) -> int:
        return round(self.problem.counts.observations)

    @statistic
    def null_deviance(self) -> float:
        return float(self.problem.null_deviance(self.solution, self.design.intercept))

    @statistic
    def loglik(self) -> float:
        return float(self.problem.loglik(self.solution))

    @statistic
    def pearson(self) -> float:
        """Pearson's chi-squared at the final fit."""
        residuals = self.residuals("pearson")
        return self.problem.source.sum(lambda block: float(block.copies @ residuals(block) ** 2))

    def quartiles(self, kind: str) -> list[float]:
        """Give the five numbers that a summary shows of some residuals."""
        found = self.problem.source.quantiles(self.residuals(kind), np.linspace(0, 1, 5))
        return list(map(float, found))

    @statistic
    def column_means(self) -> list[float]:
        """The mean of each column of the model matrix, without weights."""
        source = self.problem.source

        def totals(block: Block) -> tuple[Combination, float]:
            return block.transposed(block.occurrences), float(block.occurrences.sum())

        sums, rows = source.sum(totals)
        return [float(total / rows) for total in source.layout.contract(sums)]

    @statistic
    def is_binary(self) -> bool:
        """Whether every response is a single yes or no, which leaves no room for overdispersion."""
        events = self.family.takes_proportions or self.family.takes_counts
        return events and not self.problem.source.total(IS_GROUPED)

    @property
    def models_risk(self) -> bool:
        """Whether a model for counts has 0/1 data and no time at risk, so its means are risks."""
        return self.family.takes_counts and not self.has_offset and self.is_binary

    @property
    def has_offset(self) -> bool:
        keywords = self.design.keywords.keys() & {"offset", "exposure"}
        return bool(keywords or self.design.parsed.parts[0].offsets)

    @statistic
    def is_rate(self) -> bool:
        """Whether counts were divided by their exposures, which were then given as weights."""
        weighted = self.family.takes_counts and self.weighting is not None
        return weighted and bool(self.problem.source.sum(lambda block: not is_whole(block.y)))

    @statistic
    def has_varying_weights(self) -> bool:
        return bool(self.problem.source.total(WEIGHT_RANGE).sum())

    @statistic
    def weighting(self) -> str | None:
        """The weights' expression: empty if trials came in cbind(), and None if all are 1."""
        if self.problem.source.sum(lambda block: block.trials is not None):
            return ""
        weights = self.design.keywords.get("weights")
        return None if weights is None else weights.text
