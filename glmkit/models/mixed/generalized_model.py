"""A fitted generalized linear mixed model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.models.mixed.generalized_problem import GeneralizedProblem, GeneralizedSolution
from glmkit.models.mixed.model import MixedModel
from glmkit.report import Report


class GeneralizedMixed(MixedModel):
    """Its tests and intervals are Wald's, from the full Hessian."""

    solution: GeneralizedSolution

    kind = "glmer"
    default_plots: ClassVar[tuple[str, ...]] = (
        "quantile_fitted",
        "quantile",
        "ranef",
        "calibration",
    )

    @property
    def problem(self) -> GeneralizedProblem:
        problem = super().problem
        assert isinstance(problem, GeneralizedProblem)
        return problem

    @property
    def approximation(self) -> str:
        """How the random effects were integrated out."""
        points = self.solution.points
        if points == 1:
            return "Laplace Approximation"
        return f"Adaptive Gauss-Hermite Quadrature, nAGQ = {points}"

    @property
    def _set_points(self) -> float:
        """The number of points, or infinity if there are so many that more change nothing."""
        points = self.solution.points
        return math.inf if self.problem.points is None and points > 1 else points

    def for_comparison(self, others: Sequence[Model]) -> Model:
        """Take the coarsest approximation among the fits, which all of them can use."""
        mixed = [model for model in (self, *others) if isinstance(model, GeneralizedMixed)]
        points = min(model._set_points for model in mixed)
        if points == self._set_points:
            return self
        problem = replace(self.problem, points=int(points))
        return replace(self, solution=problem.solve(), rows=problem)

    def comparison_table(
        self, models: Sequence[Model], tests: Mapping[str, Floats], notes: Sequence[str]
    ) -> Report | None:
        points = self._set_points
        used = "Adaptive Gauss-Hermite Quadrature" if math.isinf(points) else self.approximation
        return super().comparison_table(
            models, tests, [*notes, f"Mixed models' likelihoods: {used}."]
        )

    def heading(self) -> list[str]:
        first, rest = self.approximation.split(" ", 1)
        return [
            f"Generalized linear mixed model fit by maximum likelihood ({first}",
            f"  {rest}) [glmerMod]",
            f" Family: {self.family.name}  ( {self.family.link.name} )",
        ]

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.view == "zero" and self.family.link.exponent != 1:
            yield "Means are those of a group whose random effects are zero."
        elif self.view == "marginal":
            yield "Means are averaged over the random effects."
        if self.solution.unsettled > 1e-3:
            yield (
                "Note: the random effects are so large that the most quadrature points still "
                f"leave the log-likelihood uncertain by {self.solution.unsettled:.1g}."
            )

    def model_based_notes(self) -> Iterator[str]:
        """Name the remedies if counts are clearly overdispersed even given the random effects."""
        if not self.family.fixed_dispersion or self.solution.block("theta") or self.is_binary:
            return
        if self.is_overdispersed:
            remedy = "" if self.family.takes_proportions else "glmer_nb(), "
            yield (
                "Note: overdispersed even given the random effects (Pearson chi-squared / df = "
                f"{self.pearson / self.df_dispersion:.3g}), so these standard errors may be too "
                f"small. Try {remedy}a random intercept for each row, or cluster=."
            )

    def saved(self) -> dict[str, Any]:
        solution = self.solution
        return super().saved() | {"points": solution.points, "unsettled": solution.unsettled}

    def restored(self, saved: Mapping[str, Any]) -> Self:
        model, own = super().restored(saved), {k: saved[k] for k in ("points", "unsettled")}
        return replace(model, solution=GeneralizedSolution(**vars(model.solution), **own))


class NegativeBinomialMixed(GeneralizedMixed):
    """The coefficients' errors allow for theta's."""

    kind = "glmer_nb"

    def summary_notes(self) -> Iterator[str]:
        yield from super().summary_notes()
        if math.isinf(self.shown_parameters()[0].estimate):
            yield (
                "Note: the random effects account for all the overdispersion, so theta is "
                "infinite: this is the Poisson fit."
            )
