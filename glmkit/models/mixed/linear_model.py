"""A fitted linear mixed model."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.summary import SummaryParts
from glmkit.design import Term
from glmkit.models.mixed.f_tests import columns_root, f_table
from glmkit.models.mixed.linear_problem import LinearProblem, LinearSolution
from glmkit.models.mixed.model import MixedModel
from glmkit.models.mixed.satterthwaite import Satterthwaite
from glmkit.models.mixed.summaries import MixedSummary
from glmkit.report import Coefficients, Report
from glmkit.report.grid import TextTable, labelled
from glmkit.report.parts import DIGITS
from glmkit.report.statistics import statistic_columns

_TESTS_HEADINGS = {
    True: (
        "Linear mixed model fit by REML. t-tests use Satterthwaite's method [",
        "lmerModLmerTest]",
    ),
    False: (
        "Linear mixed model fit by maximum likelihood . t-tests use Satterthwaite's",
        "  method [lmerModLmerTest]",
    ),
}


class LinearMixed(MixedModel):
    """Its t and F tests are Satterthwaite's. Likelihoods are compared and profiled by ML."""

    solution: LinearSolution

    kind = "lmer"
    default_anova = 3  # as in lmerTest
    default_residuals = "response"

    @property
    def problem(self) -> LinearProblem:
        problem = super().problem
        assert isinstance(problem, LinearProblem)
        return problem

    def model_based(self) -> Covariance:
        solution = self.solution
        return Covariance(solution.inverse, self.df_residual, contrast_df=solution.satterthwaite)

    def f_tests(self, kind: int, terms: Sequence[Term]) -> Report | None:
        return f_table(self, kind, terms, self.columns_root, self.solution.sigma**2)

    @cached_property
    def columns_root(self) -> Floats:
        """An R with R'R = X'X, which defines the hypotheses of types I and II."""
        if "columns_root" in self.recorded:
            return np.asarray(self.recorded["columns_root"])
        return columns_root(self.problem.source, self.solution.kept)

    @cached_property
    def by_likelihood(self) -> Self:
        """The same model, fitted by maximum likelihood."""
        if not self.solution.reml:
            return self
        problem = self.problem.by_likelihood
        return replace(self, solution=problem.solve(), rows=problem)

    def for_profile(self) -> Model:
        return self.by_likelihood

    @property
    def likelihood_basis(self) -> Hashable:
        return frozenset(self.names) if self.solution.reml else super().likelihood_basis

    def for_comparison(self, others: Sequence[Model]) -> Model:
        """REML criteria compare only between fits that have the same fixed effects."""
        if others and all(map(self._shares_criterion, others)):
            return self
        return self.by_likelihood

    def _shares_criterion(self, other: Model) -> bool:
        if not (isinstance(other, LinearMixed) and other.solution.reml):
            return False
        volumes = (model.problem.deviance.products.log_volume for model in (self, other))
        return set(self.names) == set(other.names) and math.isclose(*volumes, abs_tol=1e-8)

    def comparison_table(
        self, models: Sequence[Model], tests: Mapping[str, Floats], notes: Sequence[str]
    ) -> Report | None:
        note = "Likelihoods: maximum likelihood, to which any REML fit was refitted."
        if self.solution.reml:
            note = "Likelihoods: REML, as all the fits have the same fixed effects."
        return super().comparison_table(models, tests, [*notes, note])

    def heading(self) -> list[str]:
        method = "REML" if self.solution.reml else "maximum likelihood "
        return [f"Linear mixed model fit by {method} ['lmerModLmerTest']"]

    def summary(self, parts: SummaryParts) -> Report:
        summary = super().summary(parts)
        assert isinstance(summary, MixedSummary)
        if parts.covariance.label is not None:
            return summary
        heading = [*_TESTS_HEADINGS[self.solution.reml], *summary.overview.heading[1:]]
        return replace(summary, overview=replace(summary.overview, heading=heading))

    def summary_notes(self) -> Iterator[str]:
        yield from super().summary_notes()
        effects = sum(term.modes.size for term in self.solution.terms) + self.solution.rank
        if effects >= self.nobs and self.variance_parts[2] < 1e-5 * self.variance_parts[1]:
            yield (
                "Note: the residual variance is in effect zero, as the random effects can fit "
                "every row. Try the model without a slope, or without a term."
            )

    def criteria(self) -> dict[str, float]:
        if self.solution.reml:
            return {"REML criterion": self.solution.objective}
        return super().criteria()

    def coefficient_table(self, parts: SummaryParts) -> Coefficients:
        return CoefficientsWithDf(**vars(parts.coefficients), df=parts.df)

    def saved(self) -> dict[str, Any]:
        solution = self.solution
        return super().saved() | {
            "reml": solution.reml,
            "covariance_errors": solution.satterthwaite.errors,
            "columns_root": self.columns_root,
        }

    def restored(self, saved: Mapping[str, Any]) -> Self:
        model = super().restored(saved)
        rank, errors = model.solution.rank, np.array(saved["covariance_errors"], float)
        errors = errors.reshape(len(errors), rank, rank)
        df = Satterthwaite(model.solution.inverse.root, partial(np.asarray, errors))
        solution = LinearSolution(**vars(model.solution), reml=saved["reml"], satterthwaite=df)
        recorded = {**model.recorded, "columns_root": saved["columns_root"]}
        return replace(model, solution=solution, recorded=recorded)


@dataclass(frozen=True, eq=False, kw_only=True)
class CoefficientsWithDf(Coefficients):
    """lmerTest's table, which writes the degrees of freedom with the estimates' decimals."""

    df: Floats

    def columns(self) -> dict[str, Floats]:
        estimate, se, *tests = super().columns().items()
        return dict([estimate, se, *self._blanked(["df"], [self.df]).items(), *tests])

    def grid(self) -> TextTable:
        columns, aliased = self.columns(), np.asarray(self.aliased)
        *shared, test, p = columns
        written = statistic_columns(
            columns, DIGITS, estimates=shared, tests=[test], p=p, aliased=aliased
        )
        return labelled(self.names, written)
