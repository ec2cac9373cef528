"""The generalized additive model: its degrees of freedom, its tests and its record."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import selection
from glmkit.core.model import Comparison, Model
from glmkit.core.statistics import needs_rows, statistic
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.core.tails import f_tail, two_sided
from glmkit.design import Term
from glmkit.design.block import Block
from glmkit.errors import GlmkitError
from glmkit.models.gam import significance
from glmkit.models.gam.fitting import MAX_THETA, theta_of
from glmkit.models.gam.problem import GamSolution
from glmkit.models.gam.reports import GamAnova, GamSummary, GamText, TermTests
from glmkit.models.gam.sample import PartialData, pattern_left, take_sample
from glmkit.models.gam.saturated import saturated_loglik
from glmkit.models.generalized.fractional import FractionalBinomial
from glmkit.models.generalized.model import Generalized
from glmkit.report import Coefficients, Report

_NEARLY_ALL = 0.9  # of a basis; a smooth that uses more may be held back by k
_SOME_PATTERN, _CLEAR_PATTERN = 1.0, 3.5  # z values


class Additive(Generalized):
    """Errors are those of the posterior, given the smoothing parameters, as in mgcv."""

    kind = "gam"
    comparison: ClassVar[Comparison] = Comparison.WALD
    why_wald = "would choose a new smoothness for each sub-model"
    default_interval = "wald"

    @cached_property
    def smooths(self) -> list[Term]:
        return [term for term in self.design.terms if term.smooth is not None]

    @property
    def parametric_count(self) -> int:
        return self.smooths[0].columns.start if self.smooths else len(self.names)

    @property
    def _fitted(self) -> GamSolution:
        if not isinstance(self.solution, GamSolution):
            raise needs_rows()
        return self.solution

    # Degrees of freedom

    @statistic
    def term_dfs(self) -> list[list[float]]:
        """For each smooth: its effective df, and the larger df that its test refers to."""
        fit = self._fitted
        each = significance.effective_df(fit.inverse, fit.chosen.penalty, fit.kept)
        return [[float(df[term.columns].sum()) for df in each] for term in self.smooths]

    @property
    def total_edf(self) -> float:
        return self.solution.df - (self.solution.block("theta") is not None)

    @statistic
    def smoothness_df(self) -> float:
        """What the choice of smoothness adds to the effective df: at most what tests add."""
        fit = self._fitted
        added = significance.df_for_smoothness(fit.chosen, fit.final.inverse, fit.final.at.gram)
        return min(added, sum(test - own for own, test in self.term_dfs))

    @property
    def parameter_count(self) -> float:
        return super().parameter_count + self.smoothness_df

    @property
    def df_residual(self) -> float:
        return self.nobs - self.total_edf

    @property
    def has_distribution(self) -> bool:
        return True

    @property
    def is_quadratic(self) -> bool:
        return False

    # Tests

    @statistic
    def smooth_tests(self) -> list[list[float]]:
        """For each smooth: its statistic on the chi-squared scale, reference df and p-value."""
        pairs = zip(self.smooths, self.term_dfs, strict=True)
        with np.errstate(all="ignore"):
            return [list(self._test(term, rank)) for term, (_, rank) in pairs]

    def _test(self, term: Term, rank: float) -> significance.SmoothTest:
        fit, df = self._fitted, self.df_test
        penalty, free = fit.chosen.penalty, fit.chosen.penalties.free
        own = self.columns_of(term) & free
        is_variance = bool((penalty[term.columns] > 0).all())
        needed = np.flatnonzero(free if is_variance else own)
        if len(needed) > significance.MAX_TESTED_COLUMNS or not self.dispersion > 0:
            return significance.SmoothTest(math.nan, rank, math.nan)
        gram = fit.final.at.gram.times(1.0 * (np.arange(len(free))[:, None] == needed))[needed]
        coef = fit.chosen.coef[needed] / math.sqrt(self.dispersion)
        if not is_variance:
            return significance.curve_test(coef, fit.inverse.matrix(needed), gram, rank, df)
        random = self.columns_of(*(t for t in self.smooths if t.curve is None)) & (penalty > 0)
        return significance.variance_test(
            coef, np.flatnonzero(own[needed]), random[needed], gram, penalty[needed], df
        )

    def coefficient_tests(self) -> tuple[Floats, Floats] | None:
        """A single function of a basis has no meaning, so it gets no test."""
        covariance = self.covariance()
        with np.errstate(all="ignore"):
            size = self.solution.estimates / np.sqrt(covariance.diagonal())
        size[self.parametric_count :] = size[~self.solution.regular] = np.nan
        return size, two_sided(size, covariance.df)

    def penalty_variances(self) -> Floats:
        return np.asarray(self._fitted.chosen.penalty * self.dispersion)

    def for_comparison(self, others: Sequence[Model]) -> Model:
        if not others:
            return self
        kind = _ByLikelihood if self.solution.block("theta") else _ByDeviance
        return kind(self.design, self.solution, self.rows, self.missing, self.recorded)

    def smooth_table(self) -> TermTests:
        known = math.isinf(self.df_test)
        pairs = zip(self.term_dfs, self.smooth_tests, strict=True)
        values = [
            [edf, df, size / (1 if known else df or 1), p] for (edf, _), (size, df, p) in pairs
        ]
        headings = ("edf", "Ref.df", "Chi.sq" if known else "F", "p-value")
        return TermTests([term.label for term in self.smooths], headings, np.array(values))

    def term_tests(self) -> Report:
        """Test each term given all the others: the parametric ones by Wald's test."""
        solution, covariance, values = self.solution, self.covariance(), []
        terms = [term for term in self.design.terms if term.variables and term.smooth is None]
        for term in terms:
            held = np.flatnonzero(self.columns_of(term) & solution.kept)
            size = covariance.wald(selection(held, len(self.names)), solution.estimates[held])
            df = len(held) or math.nan
            shown = size if math.isinf(self.df_test) else size / df
            values.append([len(held), shown, float(f_tail(size / df, df, self.df_test))])
        smooths = self.smooth_table()
        headings = ("df", *smooths.headings[2:])
        return GamAnova(
            **self._heading(),
            smooths=smooths,
            parametric=TermTests([term.label for term in terms], headings, np.array(values)),
            notes=[*self.notes(), *self.model_based_notes()],
        )

    # Its record

    @statistic
    def reml(self) -> float:
        """Minus the log of the restricted likelihood, with the constants that mgcv includes."""
        chosen, family, source = self._fitted.chosen, self.family, self.problem.source
        scale, rank = chosen.dispersion, chosen.penalties.unpenalised_rank
        with np.errstate(all="ignore"):
            if family.fixed_dispersion:
                saturated = self.loglik + self.solution.deviance / 2
            else:
                saturated = source.sum(lambda block: saturated_loglik(family, block, scale))
        volume = sum(term.smooth.log_volume for term in self.smooths if term.smooth)
        constants = rank * math.log(2 * math.pi * scale) + volume
        return float((chosen.objective / scale + chosen.log_ratio - constants) / 2 - saturated)

    @statistic
    def adj_r_squared(self) -> float:
        source = self.problem.source
        residuals = self.residuals("response")

        def moments(block: Block) -> Floats:
            root = np.sqrt(block.prior)
            columns = np.array(
                [np.ones(len(block)), root, root * (block.y - centre), root * residuals(block)]
            )
            return np.asarray((columns * block.copies) @ columns.T)

        weight, total = source.sum(lambda b: ((b.prior @ b.copies), (b.prior * b.copies) @ b.y))
        centre = total / weight
        with np.errstate(all="ignore"):
            sums = source.sum(moments)
            spread, left = (sums.diagonal() - sums[0] ** 2 / self.nobs)[2:]
            return float(1 - left / spread * (self.nobs - 1) / self.df_residual)

    @cached_property
    def _sample(self) -> PartialData:
        return take_sample(self)

    @statistic
    def basis_notes(self) -> list[str]:
        """Say which smooths have too small a basis, from the pattern left in the residuals."""
        notes = []
        for term, (edf, _) in zip(self.smooths, self.term_dfs, strict=True):
            if term.curve is None or not self.dispersion > 0:
                continue
            columns = len(term.columns)
            needed = _SOME_PATTERN if edf > _NEARLY_ALL * columns else _CLEAR_PATTERN
            if pattern_left(self._sample.of_curve(term), columns) > needed:
                notes.append(
                    f"Note: k may be too small for {term.label}: it uses {edf:.1f} of {columns} "
                    "df, and neighbouring rows have like residuals. Double k, and compare the fits."
                )
        return notes

    @property
    def overdispersed_families(self) -> tuple[str, str]:
        return 'quasipoisson or family="nb"', "quasibinomial"

    def separation_notes(self) -> Iterator[str]:
        *what, _ = super().separation_notes()
        yield from what
        yield "      The other estimates are those of the other rows."

    def summary_notes(self) -> Iterator[str]:
        yield from self.basis_notes
        if self.solution.block("theta") and theta_of(self.family) > MAX_THETA / 1e4:
            yield "Note: the counts are not overdispersed, so this is all but the Poisson fit."
        if len(self.names) > significance.MAX_TESTED_COLUMNS:
            yield (
                f"Note: with more than {significance.MAX_TESTED_COLUMNS:,} coefficients, random "
                "effects and cyclic smooths are not tested. Compare fits by AIC."
            )

    def _heading(self) -> dict[str, Any]:
        family, theta = self.family, theta_of(self.family)
        name = family.name if math.isinf(theta) else f"Negative Binomial({round(theta, 3):g})"
        return {"family": name, "link": family.link.name, "formula": self.design.formula}

    def summary(self, parts: SummaryParts) -> Report:
        if parts.dispersion is not None:
            raise GlmkitError("A gam's smoothness rests on its dispersion, so none can be given.")
        every, own = parts.coefficients, slice(self.parametric_count)
        columns = (every.estimate, every.se, every.statistic, every.p)
        estimate, se, size, p = (np.asarray(column)[own] for column in columns)
        aliased, notes = np.asarray(every.aliased)[own], list(parts.notes)
        if parts.covariance.label is not None:
            notes.append("Note: the tests of the smooths use the model's own covariance.")
        return GamSummary(
            **self._heading(),
            smooths=self.smooth_table(),
            coefficients=Coefficients(every.names[own], estimate, se, size, p, every.test, aliased),
            adj_r_squared=self.adj_r_squared,
            deviance_explained=1 - self.solution.deviance / (self.null_deviance or math.nan),
            reml=self.reml,
            scale=self.dispersion,
            nobs=self.nobs,
            deleted=parts.deleted,
            notes=notes,
        )

    def text(self, parts: TextParts) -> Report:
        labels, edf = [term.label for term in self.smooths], [df for df, _ in self.term_dfs]
        return GamText(
            **self._heading(),
            smooths=TermTests(labels, ["edf"], np.array(edf)),
            total=self.total_edf,
            reml=self.reml,
            notes=parts.notes,
        )

    def own_plots(self) -> dict[str, Callable[[Any], None]]:
        def draw(term: Term, edf: float, ax: Any) -> None:
            from glmkit.models.gam import plots

            has_points = self.rows is not None and term.curve is not None
            plots.draw(
                ax, self, term, edf, self._sample.of_curve(term).values if has_points else None
            )

        pairs = zip(self.smooths, self.term_dfs, strict=True)
        return {term.label: partial(draw, term, edf) for term, (edf, _) in pairs}


class FractionalAdditive(Additive, FractionalBinomial):
    """With no trials to fix the dispersion, the smoothness is that of the quasibinomial."""

    kind = "fractional binomial gam"


class _ByDeviance(Additive):
    """A fit beside others, with the larger df that allow for the choice of smoothness."""

    comparison = Comparison.DEVIANCE

    @property
    def df_residual(self) -> float:
        for_tests = sum(test - own for own, test in self.term_dfs)
        return super().df_residual - self.smoothness_df - for_tests

    @property
    def df_dispersion(self) -> float:
        return super().df_residual


class _ByLikelihood(Additive):
    """A fit beside others, each with a theta of its own."""

    comparison = Comparison.LIKELIHOOD
