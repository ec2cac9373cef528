"""The generalized linear model (Nelder and Wedderburn 1972), as R reports it."""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Comparison, Model
from glmkit.core.model_response import inverse_link
from glmkit.core.solution import Solution
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.core.tails import chi2_tail
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.families.distributions import Normal
from glmkit.formula.nodes import Call
from glmkit.inference.checks import informative_df
from glmkit.report import GlmSummary, GlmText, Report, Residuals
from glmkit.solvers.glm import GlmProblem
from glmkit.sources.source import MemorySource, add
from glmkit.sources.totals import IS_GROUPED, Total

_MANY_LEVELS = 10
_HANDFUL = 11  # trials for each level; the bias in a log odds ratio is then about a tenth


class Generalized(Model):
    """One linear predictor, whose inverse link is the mean."""

    kind = "glm"
    comparison: ClassVar[Comparison] = Comparison.DEVIANCE
    default_residuals: ClassVar[str] = "deviance"
    default_plots: ClassVar[tuple[str, ...]] = ("residuals", "qq", "scale_location", "leverage")

    @property
    def parameter_count(self) -> float:
        distribution = self.family.distribution
        return self.solution.df + (distribution is not None and not distribution.discrete)

    @property
    def df_residual(self) -> float:
        return self.nobs - self.solution.rank

    response = inverse_link

    def informative(self, layout: Layout) -> Callable[[Block], Floats]:
        limit = self.solution.limit
        # With a constant variance, a row at the link's limit still has an error to measure.
        if limit is None or math.isinf(self.family.variance.mean_range[0]):
            return super().informative(layout)
        return limit.unseparated(layout)

    @statistic
    def df_dispersion(self) -> float:
        """The residual df without the separated rows, whose residuals are 0 by construction."""
        return informative_df(self)

    @property
    def dispersion(self) -> float:
        """1, or R's estimate from the last iteration's weights."""
        if self.family.fixed_dispersion:
            return 1.0
        return self.solution.pearson / self.df_dispersion if self.df_dispersion > 0 else math.nan

    @property
    def df_test(self) -> float:
        return math.inf if self.family.fixed_dispersion else self.df_dispersion

    @property
    def is_quadratic(self) -> bool:
        return self.family.is_linear

    def scaled_objective(self, solution: Solution) -> float:
        if isinstance(self.family.distribution, Normal):  # R profiles the variance out
            return float(self.nobs * np.log(solution.deviance / self.nobs))
        return super().scaled_objective(solution)

    @property
    def likelihood_name(self) -> Hashable:
        family = self.family
        if family.fixed_dispersion:  # a shape of its own leaves a model comparable with these
            return "proportions" if family.takes_proportions else "counts", family.link
        return family.name, family.variance, family.link

    @statistic
    def deviance_quartiles(self) -> list[float]:
        return self.quartiles("deviance")

    def shown_residuals(self, kind: str, quartiles: list[float]) -> Residuals:
        """Give the quartiles or, as R does with up to five degrees of freedom, every residual."""
        if self.df_residual > 5 or self.rows is None:
            return Residuals(quartiles)
        residuals = self.residuals(kind)

        def every(rows: MemorySource) -> list[tuple[str, float]]:
            copies = rows.values(lambda block: block.occurrences).astype(int)
            series = rows.series(residuals).repeat(copies)
            return [(str(label), value) for label, value in series.items()]

        labels, values = zip(*self.problem.source.portions(every), strict=True)
        return Residuals(values, labels)

    def deviance_fields(self) -> dict[str, Any]:
        return {
            "null_deviance": self.null_deviance,
            "df_null": self.df_null,
            "deviance": self.solution.deviance,
            "df_residual": self.df_residual,
            "aic": self.criterion(2),
        }

    def summary_fields(self, parts: SummaryParts) -> dict[str, Any]:
        """Give the fields of a `GlmSummary`."""
        residuals = None
        if parts.show_residuals:
            residuals = self.shown_residuals("deviance", self.deviance_quartiles)
        return {
            **parts.fields(),
            **self.deviance_fields(),
            "family": self.family.name,
            "dispersion": parts.dispersion or self.dispersion,
            "iterations": self.solution.iterations,
            "residuals": residuals,
        }

    def summary_totals(self) -> list[Total[Any]]:
        """Give the sums over the responses that the summary needs."""
        problem = self.problem
        totals = problem.summary_totals(self.solution) if isinstance(problem, GlmProblem) else []
        return [*totals, IS_GROUPED] if self.family.fixed_dispersion else totals

    def gather_summary(self) -> None:
        family, design = self.family, self.design
        self.problem.source.expect(self.summary_totals())
        has_trials = "weights" in design.keywords or isinstance(design.parsed.response, Call)
        may_vary_more = self.assumes_dispersion and (family.takes_counts or has_trials)
        if may_vary_more and "pearson" not in vars(self):
            sums, _ = self._squares_and_variances(), self.pearson
            vars(self)["excess_variance"] = self._excess(sums())

    def summary(self, parts: SummaryParts) -> Report:
        return GlmSummary(**self.summary_fields(parts))

    def text(self, parts: TextParts) -> Report:
        return GlmText(**parts.fields(), **self.deviance_fields(), deleted=self.missing)

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        solution = self.solution
        if solution.pearson == 0 and self.df_residual > 0 and solution.limit is None:
            yield "Note: the fit is exact, so there is no error against which to test."
        if solution.on_boundary:
            yield (
                f"Note: the maximum is on the boundary of the means that the "
                f"{self.family.link.name} link allows, so Wald tests are unreliable. Use confint() "
                "and likelihood-ratio tests."
            )
        if self.comparison is Comparison.DEVIANCE and self.family.takes_proportions:
            yield from self.sparse_level_notes()

    def factor_sizes(self) -> dict[str, int]:
        """Give the number of levels of each term that has a free parameter for every level."""
        variables = self.design.variables
        return {
            term.label: len(term.columns) + 1
            for term in self.terms
            if term.variables and all(variables[v].levels for v in term.variables)
        }

    def sparse_level_notes(self) -> Iterator[str]:
        """With a parameter for every few trials, the others are biased however many there are."""
        label, levels = max(self.factor_sizes().items(), key=lambda item: item[1], default=("", 0))
        has_others = any(term.variables and term.label != label for term in self.terms)
        if levels >= _MANY_LEVELS and has_others and self.trials <= _HANDFUL * levels:
            yield (
                f"Note: {label} has only {self.trials / levels:.2g} observations for each of its "
                f"{levels:,} levels, which biases the other estimates away from zero. For matched "
                "sets, use clogit() with strata()."
            )

    @statistic
    def trials(self) -> float:
        """The total weight of the rows."""
        return float(self.problem.counts.weight)

    def separation_notes(self) -> Iterator[str]:
        yield self.separated_by(", ".join(term.label for term in self.separated))
        yield from self.reference_notes()
        yield (
            "      Likelihood-ratio tests and profile intervals still hold. "
            'For finite estimates use method="firth" in a binomial or Poisson glm().'
        )

    def _squares_and_variances(self) -> Callable[[], Floats]:
        """Ask for the sums behind `excess_variance`, which the next pass then takes."""
        family, source = self.family, self.problem.source
        etas, informative = self.etas(source.layout), self.informative(source.layout)

        def totals(block: Block) -> Floats:
            copies, means = informative(block), family.link.means(etas(block)[0])
            squares = np.where(copies > 0, (block.prior * (block.y - means.mu)) ** 2, 0.0)
            variances = np.where(copies > 0, block.prior * family.variance.value(means), 0.0)
            return np.append(copies.sum(), np.array([squares, variances, variances**2]) @ copies)

        return source.later(totals, add)

    @statistic
    def excess_variance(self) -> float:
        """The z value of the total squared residual against the total of the model's variances.

        Pearson's statistic divides each row by its own variance, so that one event in a row that
        expects 0.001 of them looks like overdispersion. This does not.
        """
        return self._excess(self._squares_and_variances()())

    def _excess(self, sums: Floats) -> float:
        rows, squares, variance, fourth = sums
        with np.errstate(all="ignore"):
            excess = squares * rows / self.df_dispersion - variance
            return float(excess / np.sqrt(variance + 2 * fourth))

    @property
    def assumes_dispersion(self) -> bool:
        """Whether nothing that it estimates could take up an excess of variance."""
        return self.family.fixed_dispersion and not self.shown_parameters()

    @property
    def is_overdispersed(self) -> bool:
        """Whether the residuals are clearly too large for a dispersion of 1."""
        df = self.df_dispersion
        clear = df > 0 and self.pearson > 1.5 * df and chi2_tail(self.pearson, df) < 1e-3
        return bool(clear and self.excess_variance > 2)

    @property
    def overdispersed_families(self) -> tuple[str, str]:
        """What to fit in place of a Poisson model, and of a binomial one."""
        return "quasipoisson or glm_nb()", "quasibinomial or glm_betabin()"

    def model_based_notes(self) -> Iterator[str]:
        """Name the remedies if a Poisson or grouped binomial fit is clearly overdispersed."""
        if not self.assumes_dispersion:
            return
        if self.is_binary:
            if self.models_risk:
                yield 'Note: Poisson errors are too large for 0/1 data. Use vcov="HC0" (Zou 2004).'
            return
        if self.is_overdispersed:
            df = self.df_dispersion
            counts, proportions = self.overdispersed_families
            remedies = proportions if self.family.takes_proportions else counts
            yield (
                f"Note: overdispersed (Pearson chi-squared / df = {self.pearson / df:.3g}), so "
                f'these standard errors are too small. Try family={remedies}, or vcov="HC3".'
            )
