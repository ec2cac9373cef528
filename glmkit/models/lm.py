"""`lm`: least squares."""

import math

import numpy as np

from glmkit.core.covariance import Covariance, selection
from glmkit.core.tails import f_tail
from glmkit.families import as_family
from glmkit.fit import Fit
from glmkit.inference.nested import effects
from glmkit.methods.summarising import SummaryChoices
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.report import FitText, FTest, LmSummary, Report
from glmkit.solvers.glm import GlmProblem

_MOST_TESTED = 1000  # coefficients in a summary's robust F test, which needs their dense square


class LinearFit(Fit):
    """A linear model, as `lm` returns.

    Examples
    --------
    >>> fit = lm("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
    >>> round(fit.r_squared, 3), round(fit.sigma, 3)
    (0.691, 1.162)
    """

    _KIND = "lm"
    _RESIDUALS = "response"
    _LEAST_SQUARES = True

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return math.sqrt(self.dispersion)

    @property
    def r_squared(self) -> float:
        """The share of the null deviance that the model explains."""
        if self.df_null == self.df_residual:
            return 0.0
        return max(1 - self.deviance / self.null_deviance, 0.0) if self.null_deviance else math.nan

    @property
    def adj_r_squared(self) -> float:
        """R-squared, adjusted for the number of coefficients."""
        if self.df_null == self.df_residual:
            return 0.0
        return 1 - (1 - self.r_squared) * self.df_null / (self.df_residual or math.nan)

    def _f_test(self, covariance: Covariance | None = None) -> FTest | None:
        df, model = self.df_null - self.df_residual, self._model
        if df <= 0:
            return None
        with np.errstate(all="ignore"):
            statistic = np.maximum(self.null_deviance - self.deviance, 0) / df / self.dispersion
        if covariance is not None and covariance.label is not None:
            held = np.flatnonzero(model.solution.kept & model.columns_of(*effects(model)))
            statistic = math.nan
            if df <= _MOST_TESTED:
                statistic = (
                    covariance.wald(selection(held, len(self._names)), model.solution.coef[held])
                    / df
                )
        return FTest(
            statistic, df, self.df_residual, float(f_tail(statistic, df, self.df_residual))
        )

    def _first_statistics(self) -> dict[str, float]:
        test = self._f_test() or FTest(math.nan, math.nan, math.nan, math.nan)
        shares = {"r.squared": self.r_squared, "adj.r.squared": self.adj_r_squared}
        return shares | {
            "sigma": self.sigma,
            "statistic": test.statistic,
            "p.value": test.p,
            "df": test.df_model,
        }

    def _summary(self, choices: SummaryChoices) -> Report:
        shown = choices.show_residuals is not False
        return LmSummary(
            **self._summary_fields(choices),
            residuals=self._residual_summary("pearson") if shown else None,
            weighted=shown and self._model.has_varying_weights,
            sigma=self.sigma,
            df_residual=self.df_residual,
            r_squared=self.r_squared,
            adj_r_squared=self.adj_r_squared,
            f_test=self._f_test(choices.covariance),
        )

    def _text(self) -> Report:
        return FitText(**self._text_fields())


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
        lm, formula, data, family, weights=weights, frequency=frequency, offset=offset,
        subset=subset, contrasts=contrasts, functions=functions, progress=progress, threads=threads,
    )  # fmt: skip
    return LinearFit(setup.solved(GlmProblem(setup.source, family)), setup.call)
