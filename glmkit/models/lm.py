"""`lm`: least squares."""

import math
from collections.abc import Iterator

import numpy as np

from glmkit.core.covariance import Covariance, selection
from glmkit.core.model import Comparison
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.core.tails import f_tail
from glmkit.families import as_family
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.inference.nested import effects
from glmkit.models.absorbed.model import ABSORBING, Absorbed, AbsorbedFit, absorbed_problem
from glmkit.models.absorbed.problem import AbsorbedProblem
from glmkit.models.generalized.model import Generalized
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.report import FitText, FTest, LmSummary, Report
from glmkit.report.numbers import format_c
from glmkit.report.parts import DIGITS
from glmkit.solvers.glm import GlmProblem
from glmkit.sources.totals import WEIGHT_RANGE

_MOST_TESTED = 1000  # coefficients in a summary's robust F test, which needs their dense square


class Linear(Generalized):
    """The Gaussian model with the identity link, whose t and F tests are exact."""

    kind = "lm"
    comparison = Comparison.SQUARES
    default_interval = "wald"
    default_residuals = "response"

    @property
    def r_squared(self) -> float:
        if self.df_null == self.df_residual:
            return 0.0
        return (
            max(1 - self.solution.deviance / self.null_deviance, 0.0)
            if self.null_deviance
            else math.nan
        )

    @property
    def adj_r_squared(self) -> float:
        if self.df_null == self.df_residual:
            return 0.0
        return 1 - (1 - self.r_squared) * self.df_null / (self.df_residual or math.nan)

    def f_test(self, covariance: Covariance) -> FTest | None:
        """Test all the terms together, if there are any."""
        df, solution = self.df_null - self.df_residual, self.solution
        if df <= 0:
            return None
        if covariance.label is None:
            with np.errstate(all="ignore"):
                ratio = np.maximum(self.null_deviance - solution.deviance, 0) / df / self.dispersion
            return FTest(ratio, df, self.df_residual, float(f_tail(ratio, df, self.df_residual)))
        return self.wald_test(covariance, df)

    def wald_test(self, covariance: Covariance, df: float) -> FTest:
        """Test the `df` coefficients of all the terms with any covariance."""
        solution = self.solution
        if df > _MOST_TESTED:
            return FTest(math.nan, df, covariance.df, math.nan)
        held = np.flatnonzero(solution.kept & self.columns_of(*effects(self)))
        rows = selection(held, len(self.names))
        ratio, df_error = covariance.wald(rows, solution.coef[held]) / df, covariance.df_joint(rows)
        return FTest(ratio, df, df_error, float(f_tail(ratio, df, df_error)))

    def glance(self) -> dict[str, float]:
        test = self.f_test(self.covariance()) or FTest(math.nan, math.nan, math.nan, math.nan)
        shared = {k: v for k, v in super().glance().items() if "null" not in k}
        return {
            "r.squared": self.r_squared,
            "adj.r.squared": self.adj_r_squared,
            "sigma": math.sqrt(self.dispersion),
            "statistic": test.statistic,
            "p.value": test.p,
            "df": test.df_model,
            **shared,
        }

    @statistic
    def pearson_quartiles(self) -> list[float]:
        return self.quartiles("pearson")

    def gather_summary(self) -> None:
        self.problem.source.expect([*self.summary_totals(), WEIGHT_RANGE])
        _ = self.pearson_quartiles  # first, as that pass can take the others too

    def summary(self, parts: SummaryParts) -> Report:
        shown = parts.show_residuals is not False
        return LmSummary(
            **parts.fields(),
            residuals=self.shown_residuals("pearson", self.pearson_quartiles) if shown else None,
            weighted=shown and self.has_varying_weights,
            sigma=math.sqrt(self.dispersion),
            df_residual=self.df_residual,
            r_squared=self.r_squared,
            adj_r_squared=self.adj_r_squared,
            f_test=self.f_test(parts.covariance),
        )

    def text(self, parts: TextParts) -> Report:
        return FitText(**parts.fields())


class LinearFit(Fit, model=Linear):
    """A linear model, as `lm` returns.

    Examples
    --------
    >>> fit = lm("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
    >>> round(fit.r_squared, 3), round(fit.sigma, 3)
    (0.691, 1.162)
    """

    _model: Linear

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return math.sqrt(self.dispersion)

    @property
    def r_squared(self) -> float:
        """The share of the null deviance that the model explains."""
        return self._model.r_squared

    @property
    def adj_r_squared(self) -> float:
        """R-squared, adjusted for the number of coefficients."""
        return self._model.adj_r_squared


class AbsorbedLinear(Absorbed, Linear):
    """Its F test is of the slopes, given the absorbed factors."""

    kind = "absorbed lm"

    @statistic
    def within_r_squared(self) -> float:
        solution, kept = self.solution, self.solution.kept
        scores = np.linalg.solve(solution.inverse.root[kept], solution.coef[kept])
        explained = float(scores @ scores)
        return explained / (explained + solution.deviance or math.nan)

    def f_test(self, covariance: Covariance) -> FTest | None:
        return self.wald_test(covariance, self.solution.rank) if self.solution.rank else None

    def glance(self) -> dict[str, float]:
        return super().glance() | {"within.r.squared": self.within_r_squared}

    def summary_notes(self) -> Iterator[str]:
        yield from super().summary_notes()
        if self.solution.rank:
            within = format_c(self.within_r_squared, DIGITS).strip()
            yield f"Within R-squared: {within}. The F-statistic tests the slopes alone."


class AbsorbedLinearFit(AbsorbedFit, LinearFit, model=AbsorbedLinear):
    """A linear model with absorbed factors."""

    _model: AbsorbedLinear

    @property
    def within_r_squared(self) -> float:
        """The share that the slopes explain of what the absorbed factors leave."""
        return self._model.within_r_squared


@guided
def lm(
    formula: str,
    data: object = None,
    *,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> LinearFit:
    """Fit a linear model by least squares.

    Parameters
    ----------
    formula, data, weights, frequency, offset, subset, contrasts, functions, progress, threads
        As in `glm`.

    Returns
    -------
    LinearFit

    Examples
    --------
    >>> lm("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 3, 6]}).coef.round(2).to_dict()
    {'(Intercept)': 1.0, 'x': 1.1}
    """
    family = as_family("gaussian")
    setup = set_up(
        lm,
        formula,
        data,
        family,
        weights=weights,
        frequency=frequency,
        offset=offset,
        subset=subset,
        contrasts=contrasts,
        functions=functions,
        progress=progress,
        threads=threads,
        syntax=ABSORBING,
    )
    if setup.design.groupings:
        problem = absorbed_problem(AbsorbedProblem, setup, family)
        return AbsorbedLinearFit(setup.solve(AbsorbedLinear, problem), setup.call)
    return LinearFit(setup.solve(Linear, GlmProblem(setup.source, family)), setup.call)
