"""A model for a finite population, with errors by linearisation (Binder 1983)."""

import math
import operator
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts
from glmkit.design.block import Block
from glmkit.errors import GlmkitError
from glmkit.inference.cluster_sandwich import within_groups
from glmkit.inference.sandwich import ONE_ROW, flagged
from glmkit.inference.unmeasured import without_scores
from glmkit.models.generalized.model import Generalized
from glmkit.models.survey.problem import SurveyProblem, sampling_weights
from glmkit.models.survey.sample import Sampling, strata_of
from glmkit.models.survey.summary import SurveySummary
from glmkit.report import Report

_ONLY_THE_DESIGN = (
    "A survey fit's errors follow from its design alone. To change them, fit again with another "
    "cluster=, strata= or fpc=."
)


class Surveyed(Generalized):
    """Its groupings are the strata and the clusters, if it has them."""

    kind = "survey"
    has_sampling_weights = True
    comparison = Comparison.WALD
    default_interval = "wald"
    default_plots = ("residuals", "scale_location", "leverage")  # the weights distort a Q-Q plot

    @statistic
    def occupied(self) -> list[int]:
        """The numbers of clusters and of strata that have a row in the fit."""
        units = Sampling.of(self.design).units(self.problem.source)
        return [int(units.sum()), int(np.count_nonzero(units))]

    @statistic
    def description(self) -> str:
        clusters, strata = self.occupied
        units = "rows" if Sampling.of(self.design).clusters is None else "clusters"
        within = f" in {strata:,} strata" if strata > 1 else ""
        how = "without" if "fpc" in self.design.keywords else "with"
        return f"{clusters:,} {units}{within}, sampled {how} replacement"

    @property
    def df_residual(self) -> float:
        """The design's: clusters less strata, less the coefficients after the first."""
        clusters, strata = self.occupied
        return clusters - strata + 1 - self.solution.rank

    @property
    def df_test(self) -> float:
        return self.df_residual if self.df_residual > 0 else math.nan

    @statistic
    def residual_variance(self) -> float:
        """The population's variance of the Pearson residuals."""
        residuals = self.residuals("pearson")

        def moments(block: Block) -> Floats:
            weights, values = sampling_weights(block), np.nan_to_num(residuals(block))
            return np.array([weights.sum(), weights @ values, weights @ values**2])

        weight, total, squares = self.problem.source.sum(moments)
        correction = self.nobs / (self.nobs - 1 or math.nan)
        return float((squares / weight - (total / weight) ** 2) * correction)

    @property
    def dispersion(self) -> float:
        return self.residual_variance

    @property
    def is_quadratic(self) -> bool:
        return False

    @property
    def likelihood_name(self) -> Hashable:
        return self.kind, self.family.variance, self.family.link, self.description

    def people(self, block: Block) -> Floats:
        return block.prior

    @statistic
    def design_covariance(self) -> Covariance:
        problem, sampling = self.problem, Sampling.of(self.design)
        assert isinstance(problem, SurveyProblem)
        inverse = self.solution.inverse.dense()
        with problem.source.working(), np.errstate(all="ignore"):
            meat, plain = problem.meats(self.solution, sampling, inverse.root)
            label = f"design-based, with tests on {max(self.df_residual, 0):,} df"
            found = Covariance(inverse, self.df_test, half=inverse.root @ meat / 2, label=label)
            if sampling.clusters is None:
                return flagged(found, without_scores(self, inverse, plain, None), ONE_ROW)
            return within_groups(self, found, plain, -1)

    def covariance(self) -> Covariance:
        return self.design_covariance

    def design_variance(self) -> Callable[[Floats], float]:
        problem, sampling = self.problem, Sampling.of(self.design)
        assert isinstance(problem, SurveyProblem)
        if sampling.clusters is None:
            stratified = sampling.strata is not None
            each = problem.source.sum(lambda block: [strata_of(block, stratified)], operator.add)
            strata = np.concatenate(each)
        else:
            strata = sampling.stratum_of_clusters()

        def variance(parts: Floats) -> float:
            parts = np.pad(parts, (0, len(strata) - len(parts)))
            return max(problem.variance(parts[:, None], strata)[0].item(), 0.0)

        return variance

    def model_based(self) -> Covariance:
        raise GlmkitError(_ONLY_THE_DESIGN)

    def own_sandwich(self, kind: str, cluster: object) -> Covariance:
        raise GlmkitError(_ONLY_THE_DESIGN)

    @property
    def title(self) -> str:
        return f"survey {super().title}"

    def summary(self, parts: SummaryParts) -> Report:
        return SurveySummary(
            **parts.fields(),
            design=self.description,
            family=self.family.name,
            dispersion=self.dispersion,
            iterations=self.solution.iterations,
        )

    def separation_notes(self) -> Iterator[str]:
        *found, _ = super().separation_notes()
        yield from found
        yield "      Those have no errors or tests. Pool the levels that have only one outcome."

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.df_residual <= 0:
            yield (
                f"Note: {self.description} leave no degrees of freedom for "
                f"{self.solution.rank} coefficients, so there are no tests or intervals."
            )

    def model_based_notes(self) -> Iterator[str]:
        return iter(())

    def check_resampling(self) -> None:
        raise GlmkitError(
            "A bootstrap of the rows would ignore the sampling design. Use the fit's own errors, "
            "which estimate() and margins() carry to other quantities."
        )
