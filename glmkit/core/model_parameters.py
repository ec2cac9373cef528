"""The part of the contract that names and counts a model's parameters."""

from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Mask
from glmkit.core.statistics import Statistics
from glmkit.design import Term


class ModelParameters(Statistics):
    """The coefficients, the terms that they belong to, and the degrees of freedom."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self.design.names

    @property
    def parametric_count(self) -> int:
        """The number of leading coefficients that mean something singly, as a basis's do not."""
        return len(self.names)

    @property
    def terms(self) -> Sequence[Term]:
        """The terms that tests take as a whole, with any intercept."""
        return self.design.terms

    def members(self, term: Term) -> Sequence[Term]:
        """Give the design's terms that one of `terms` stands for: one in each equation."""
        return (term,)

    def columns_of(self, *terms: Term) -> Mask:
        """Mark the coefficients of some of `terms`."""
        chosen = np.zeros(len(self.names), bool)
        for member in (member for term in terms for member in self.members(term)):
            chosen[member.columns.start : member.columns.stop] = True
        return chosen

    @property
    def parameter_count(self) -> float:
        """The number that AIC counts."""
        return self.solution.df

    @property
    def sample_size(self) -> float:
        """The number whose log BIC charges for each parameter."""
        return self.nobs

    @property
    def df_residual(self) -> float:
        return self.nobs - self.solution.df

    @property
    def df_null(self) -> float:
        return self.nobs - sum(not term.variables for term in self.design.terms)

    @property
    def separated(self) -> list[Term]:
        """The terms with an infinite coefficient, less the intercepts if there are others."""
        limit = self.solution.limit
        if limit is None:
            return []
        terms = [term for term in self.terms if (limit.signs[self.columns_of(term)] != 0).any()]
        return [term for term in terms if term.variables] or terms

    def criterion(self, penalty: float) -> float:
        """Give AIC for a penalty of 2, and BIC for log(sample_size)."""
        return penalty * self.parameter_count - 2 * self.loglik
