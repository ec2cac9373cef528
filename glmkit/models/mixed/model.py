"""What linear and generalized mixed models share once they are fitted."""

from __future__ import annotations

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison, Model
from glmkit.core.quantity import Quantities
from glmkit.core.solution import Solution
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.design.rows import array_name
from glmkit.errors import one_of
from glmkit.models.generalized.model import Generalized
from glmkit.models.mixed import records
from glmkit.models.mixed.averaging import averaged_mean
from glmkit.models.mixed.clusters import check_clusters
from glmkit.models.mixed.comparing import has_random_terms_of, likelihood_table, tied_variances
from glmkit.models.mixed.components import VarianceComponents, singular_notes
from glmkit.models.mixed.explained import variance_parts
from glmkit.models.mixed.problem import MixedProblem
from glmkit.models.mixed.random_part import RandomPart, conditional_shift
from glmkit.models.mixed.solution import MixedSolution
from glmkit.models.mixed.summaries import MAX_CORRELATED, MixedSummary, MixedText, Overview
from glmkit.models.mixed.uncertainty import ConditionalErrors
from glmkit.options import RandomView
from glmkit.report import Coefficients, Report, Residuals
from glmkit.report.parts import wrapped
from glmkit.sources.source import MemorySource

if TYPE_CHECKING:
    from glmkit.plots.panels import Panels

VIEWS = get_args(RandomView)
_DATA_NAME = re.compile(r"""\w+\((?:"[^"]*"|'(?:\\.|[^'\\])*'), (\w+)[,)]""")  # in a call's text


@dataclass(frozen=True, eq=False)
class MixedModel(Generalized):
    """The solution's inverse is the covariance itself, and its objective is -2 log-likelihood.

    `view` says what predictions do with the random effects: one of `VIEWS`, or "new" for groups
    that are all unseen. The design of any view but the first needs no grouping columns.
    """

    solution: MixedSolution
    view: str = "conditional"
    kept_random: RandomPart | None = None  # when the design or the rows no longer give it
    kept_errors: ConditionalErrors | None = None

    comparison: ClassVar[Comparison] = Comparison.LIKELIHOOD
    default_interval: ClassVar[str] = "wald"
    default_plots: ClassVar[tuple[str, ...]] = ("residuals", "qq", "scale_location", "ranef")
    more_plots: ClassVar[tuple[str, ...]] = ("quantile_fitted", "ranef")
    saves_groups: ClassVar[bool] = True

    @property
    def problem(self) -> MixedProblem:
        problem = super().problem
        assert isinstance(problem, MixedProblem)
        return problem

    @cached_property
    def random(self) -> RandomPart:
        """The fitted random terms."""
        if self.kept_random is not None:
            return self.kept_random
        return RandomPart(self.design.groupings, self.problem.structure, self.solution.terms)

    @cached_property
    def errors(self) -> ConditionalErrors:
        """The errors of the conditional modes."""
        return self.kept_errors or ConditionalErrors.at(self.problem, self.solution)

    @property
    def parameter_count(self) -> float:
        return self.solution.df

    @property
    def df_residual(self) -> float:
        return self.nobs - self.solution.df

    # Its response

    def given(self, view: str) -> Self:
        """Give the same fit, to predict in another way."""
        if view == self.view:
            return self
        groupings = () if view == "zero" else [g.without_levels() for g in self.random.groupings]
        design = replace(self.design, groupings=tuple(groupings))
        return replace(self, design=design, view=view, kept_random=self.random)

    def for_prediction(self, random: str | None, draws: bool = False) -> Model:
        view = self.view if random is None else one_of("random", random, VIEWS)
        return self.given("new" if draws and view == "marginal" else view)

    def for_means(self) -> Model:
        return self.given("zero")

    def for_averages(self) -> Model:
        return self.given("zero" if self.family.link.exponent == 1 else "marginal")

    def etas(self, layout: Layout) -> Callable[[Block], list[Floats]]:
        """After eta come the variance to be averaged over, if there is any, and its slopes."""
        fixed, random, view = self.solution.predictor(layout), self.random, self.view

        def predictors(block: Block) -> list[Floats]:
            eta = fixed(block)
            if view == "zero":
                return [eta]
            if view != "conditional":
                return [eta, random.variance(block), *random.variance_slopes(block)]
            eta += conditional_shift(random.terms, block)
            unseen = any((membership.codes < 0).any() for membership in block.groupings)
            return [eta, random.variance(block, unseen_only=True)] if unseen else [eta]

        return predictors

    def response(self) -> Quantities:
        if self.view == "zero":
            return super().response()
        return {None: averaged_mean(self.family, None if self.view == "marginal" else 0)}

    def variance(
        self, layout: Layout, covariance: Covariance
    ) -> Callable[[Block, Sequence[Floats]], Floats]:
        if self.view in ("zero", "marginal"):
            return super().variance(layout, covariance)
        random, seen = self.random, self.view == "conditional"
        known = (
            self.errors.of_predictors(layout, covariance) if seen else covariance.quadratic(layout)
        )
        return lambda block, slopes: slopes[0] ** 2 * (known(block) + random.variance(block, seen))

    def for_simulation(self, random: str | None) -> Model:
        return self.for_prediction(random or "marginal", draws=True)

    def redrawn(self, source: MemorySource, rng: np.random.Generator, count: int) -> Floats | None:
        if self.view != "new":
            return None
        blocks = source.each(lambda block: block)
        return np.array([self.random.draw(blocks, rng) for _ in range(count)])

    def panels(self, source: MemorySource, rng: np.random.Generator) -> Panels:
        from glmkit.models.mixed.panels import MixedPanels

        return MixedPanels(self, source, rng)

    # Its inference

    @property
    def dispersion(self) -> float:
        return 1.0

    @property
    def response_dispersion(self) -> float:
        return self.solution.sigma**2

    @property
    def df_test(self) -> float:
        return math.inf

    @property
    def is_quadratic(self) -> bool:
        return False

    def scaled_objective(self, solution: Solution) -> float:
        return solution.objective

    def own_sandwich(self, kind: str, cluster: object) -> Covariance | None:
        """Rows are not independent, so the usual sandwich holds only for clusters of groups."""
        check_clusters(self.problem.source, self.random.groupings, kind, cluster)
        return None

    def may_contain(self, other: Model) -> bool:
        return super().may_contain(other) and has_random_terms_of(self.design, other.design)

    def added_boundaries(self, smaller: Model) -> float:
        return super().added_boundaries(smaller) - tied_variances(self.design, smaller.design)

    def comparison_table(
        self, models: Sequence[Model], tests: Mapping[str, Floats], notes: Sequence[str]
    ) -> Report | None:
        return likelihood_table(models, tests, notes)

    # Its record

    @statistic
    def variance_parts(self) -> list[float]:
        """Those of the fixed effects, the random effects and the residual."""
        dispersion = self.response_dispersion
        return variance_parts(self.problem.source, self.solution, self.random, dispersion)

    @statistic
    def scaled_quartiles(self) -> list[float]:
        return [value / self.solution.sigma for value in self.quartiles("pearson")]

    @property
    def components(self) -> VarianceComponents:
        """The table of variance components."""
        sigma = None if self.family.fixed_dispersion else self.solution.sigma
        return VarianceComponents(self.random.components, sigma)

    @abstractmethod
    def heading(self) -> list[str]:
        """Give the lines that open the summary, which say how the model was fitted."""

    def criteria(self) -> dict[str, float]:
        """Give the measures of fit that the summary shows."""
        return {
            "AIC": self.criterion(2),
            "BIC": self.criterion(math.log(self.nobs)),
            "logLik": self.loglik,
            "-2*log(L)": -2 * self.loglik,
            "df.resid": self.df_residual,
        }

    def coefficient_table(self, parts: SummaryParts) -> Coefficients:
        """Give the summary's table of fixed effects."""
        return parts.coefficients

    def glance(self) -> dict[str, float]:
        whole = {k: v for k, v in super().glance().items() if "null" not in k}
        return whole if self.family.fixed_dispersion else whole | {"sigma": self.solution.sigma}

    def summary(self, parts: SummaryParts) -> Report:
        parts.refuse_dispersion()
        regular, correlations = np.flatnonzero(self.solution.regular), None
        if 1 < len(regular) <= MAX_CORRELATED:
            matrix = parts.covariance.matrix(regular)
            with np.errstate(invalid="ignore"):
                se = np.sqrt(matrix.diagonal())
            correlations = [self.names[i] for i in regular], matrix / np.outer(se, se)
        return MixedSummary(
            **replace(parts, coefficients=self.coefficient_table(parts)).fields(),
            overview=self._overview(parts.call),
            residuals=None if parts.show_residuals is False else Residuals(self.scaled_quartiles),
            correlations=correlations,
        )

    def text(self, parts: TextParts) -> Report:
        notes = (*parts.notes, *self.summary_notes())
        return MixedText(
            **replace(parts, notes=notes).fields(), overview=self._overview(parts.call)
        )

    @statistic
    def keyword_lines(self) -> list[str]:
        """The weights, offset and subset, which a loaded design no longer has."""
        return [
            f"{name.capitalize():>7}: {'<values>' if node == array_name(name) else node.label}"
            for name, node in self.design.keywords.items()
        ]

    def _overview(self, call: str) -> Overview:
        data = _DATA_NAME.match(call)
        lines = {"Formula": wrapped(self.design.formula), "Data": data and data[1]}
        heading = [f"{name:>7}: {text}" for name, text in lines.items() if text]
        return Overview(
            [*self.heading(), *heading, *self.keyword_lines],
            self.criteria(),
            self.components,
            self.nobs,
            self.random.level_counts,
            self.missing,
        )

    def model_based_notes(self) -> Iterator[str]:
        return iter(())

    def summary_notes(self) -> Iterator[str]:
        return singular_notes(self.random)

    def saved(self) -> dict[str, Any]:
        return records.saved(self.random, self.errors) | {"sigma": self.solution.sigma}

    def restored(self, saved: Mapping[str, Any]) -> Self:
        random, errors = records.restored(saved, self.design)
        solution = MixedSolution(**vars(self.solution), terms=random.terms, sigma=saved["sigma"])
        return replace(self, solution=solution, kept_random=random, kept_errors=errors)

    def without_rows(self) -> Self:
        return replace(super().without_rows(), kept_random=self.random)
