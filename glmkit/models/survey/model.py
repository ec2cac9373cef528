"""A model for a finite population, with errors by linearisation (Binder 1983)."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison
from glmkit.core.solution import Solution
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts
from glmkit.design.block import Block
from glmkit.errors import GlmkitError, LimitError
from glmkit.inference.sandwich import MAX_CLUSTER_CELLS, ONE_ROW, flagged, within_groups
from glmkit.inference.unmeasured import without_scores
from glmkit.models.generalized.model import Generalized
from glmkit.models.survey.sample import Sampling, strata_of
from glmkit.report import Report
from glmkit.report.base import note_lines
from glmkit.report.grid import Element
from glmkit.report.numbers import format_number
from glmkit.report.parts import call_lines, deleted_lines
from glmkit.report.summaries import Summary
from glmkit.solvers.glm import GlmProblem

_ONLY_THE_DESIGN = (
    "A survey fit's errors follow from its design alone. To change them, fit again with another "
    "cluster=, strata= or fpc=."
)


def sampling_weights(block: Block) -> Floats:
    """Give the rows' weights, apart from any trials."""
    return block.prior if block.trials is None else block.repeats


@dataclass(frozen=True, eq=False)
class SurveyProblem(GlmProblem):
    """Rows whose weights have a mean of 1, and what the whole sample says of their strata."""

    sampled: Floats  # clusters in each stratum, with those that have no row here
    multipliers: Floats  # of each stratum's sum of squares

    def loglik(self, solution: Solution) -> float:
        return math.nan

    def residuals(self, solution: Solution, kind: str) -> Callable[[Block], Floats]:
        weighted = super().residuals(solution, kind)
        if kind != "pearson":
            return weighted
        # A sampling weight says nothing of its row's variance.
        return lambda block: weighted(block) / np.sqrt(sampling_weights(block).clip(1e-300))

    def meats(self, solution: Solution, sampling: Sampling, root: Floats) -> tuple[Floats, Floats]:
        """Give the design-based variance of the total score, and the clusters' plain squares.

        Both are in the coordinates of `root`. A cluster with no row here has a score of zero.
        """
        clusters, stratified, rank = sampling.clusters, sampling.strata is not None, root.shape[1]
        count = sampling.count if clusters is None else len(clusters)
        if count * rank > MAX_CLUSTER_CELLS:
            raise LimitError(
                f"{count:,} clusters or strata times {rank:,} coefficients is past the limit of "
                f"{MAX_CLUSTER_CELLS:,}. If each row is its own cluster, leave out cluster=."
            )
        working, columns = self.working(solution), self.source.layout.expand(root)
        multipliers = self.multipliers

        def of_rows(block: Block) -> tuple[Floats, Floats]:
            score, strata = working(block).score, strata_of(block, stratified)
            squares = np.zeros((2, rank, rank))
            for piece in block.pieces(rank):
                rows = slice(piece.start - block.start, piece.start - block.start + len(piece))
                squares += _squares(
                    piece.times(columns) * score[rows, None], multipliers[strata[rows]]
                )
            return squares, block.totals(score, strata, count, columns)

        def of_clusters(block: Block) -> Floats:
            return block.totals(working(block).score, block.groupings[-1].codes, count, columns)

        if clusters is None:
            squares, totals = self.source.sum(of_rows)
        else:
            scores, strata = self.source.sum(of_clusters), sampling.stratum_of_clusters()
            squares, totals = (
                _squares(scores, multipliers[strata]),
                np.zeros((sampling.count, rank)),
            )
            np.add.at(totals, strata, scores)
        # A stratum's only cluster is compared with the overall mean, which is zero.
        centring = np.where(self.sampled > 1, multipliers / self.sampled, 0.0)
        return squares[0] - np.dot(totals.T * centring, totals), squares[1]


def _squares(scores: Floats, multipliers: Floats) -> Floats:
    return np.array([np.dot(scores.T * multipliers, scores), np.dot(scores.T, scores)])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SurveySummary(Summary):
    """The summary of a survey fit, as R's survey package prints it."""

    design: str
    family: str
    dispersion: float
    iterations: int

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        yield f"Survey design:\n{self.design}\n"
        yield from self.coefficients.blocks()
        dispersion = format_number(self.dispersion)
        yield f"\n(Dispersion parameter for {self.family} family taken to be {dispersion})"
        yield from deleted_lines(self.deleted)
        yield f"\nNumber of Fisher Scoring iterations: {self.iterations}\n"
        yield from note_lines(self.notes, after_blank=True)


class Surveyed(Generalized):
    """Its groupings are the strata and the clusters, if it has them."""

    kind = "survey"
    comparison = Comparison.WALD
    default_interval = "wald"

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
