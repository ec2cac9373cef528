"""The covariance of the coefficients, in the forms that tests and intervals need."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.fitting.inverse import Inverse
from glmkit.inference.model import Model
from glmkit.inference.tails import two_sided


@dataclass(frozen=True, eq=False, kw_only=True)
class Covariance(ABC):
    """A covariance V of `Solution.coef`, with zeros where a coefficient is aliased."""

    df: float  # of the t distribution that goes with it; infinite for z
    label: str | None = None  # says how it was estimated; None for the model's own

    @abstractmethod
    def diagonal(self) -> Floats:
        """Give the variances."""

    @abstractmethod
    def matrix(self, columns: Integers) -> Floats:
        """Give the square part for some columns."""

    @abstractmethod
    def times(self, vectors: Floats) -> Floats:
        """Give V @ vectors."""

    @abstractmethod
    def quadratic(self, layout: Layout) -> Callable[[Block], Floats]:
        """Make the function that gives x'Vx for each row x of a block."""


@dataclass(frozen=True, eq=False)
class ModelBased(Covariance):
    """The inverse information, times the dispersion."""

    inverse: Inverse
    dispersion: float

    @classmethod
    def of(cls, model: Model, dispersion: float | None = None) -> "ModelBased":
        """Give a model's own. As in R, a dispersion that is given counts as known."""
        if dispersion is None:
            return cls(model.solution.inverse, model.dispersion, df=model.df_test)
        return cls(model.solution.inverse, dispersion, df=math.inf)

    def diagonal(self) -> Floats:
        return self.dispersion * self.inverse.diagonal()

    def matrix(self, columns: Integers) -> Floats:
        return self.dispersion * self.inverse.matrix(columns)

    def times(self, vectors: Floats) -> Floats:
        return self.dispersion * self.inverse.solve(vectors)

    def quadratic(self, layout: Layout) -> Callable[[Block], Floats]:
        unscaled, dispersion = self.inverse.quadratic(layout), self.dispersion
        return lambda block: dispersion * unscaled(block)


class WaldTable(NamedTuple):
    """Each coefficient against zero. NaN where a coefficient is aliased or infinite."""

    estimate: Floats
    se: Floats
    statistic: Floats
    p: Floats


def standard_errors(model: Model, covariance: Covariance) -> Floats:
    """Give the standard errors, with NaN for aliased and infinite coefficients."""
    variances = covariance.diagonal()
    return np.sqrt(np.where(model.solution.regular & (variances >= 0), variances, np.nan))


def wald_table(model: Model, covariance: Covariance) -> WaldTable:
    """Test each coefficient against zero."""
    estimate, se = model.solution.estimates, standard_errors(model, covariance)
    with np.errstate(all="ignore"):
        statistic = estimate / se
    return WaldTable(estimate, se, statistic, two_sided(statistic, covariance.df))
