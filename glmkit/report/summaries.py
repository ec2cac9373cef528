"""The summaries of fitted models, as R prints them.

Each holds plain numbers. `deleted` counts the rows dropped for missing values, and `notes` are
lines to follow R's text.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.report.base import Printout, note_lines
from glmkit.report.grid import Element
from glmkit.report.numbers import (
    format_c,
    format_number,
    format_numbers,
    format_p_values,
    format_rounded,
    round_decimals,
)
from glmkit.report.parts import (
    DIGITS,
    Coefficients,
    Residuals,
    call_lines,
    deleted_lines,
    format_df,
)
from glmkit.report.statistics import LEGEND


@dataclass(frozen=True)
class FTest:
    """The test of a linear model against its null model."""

    statistic: float
    df_model: float
    df_residual: float
    p: float


@dataclass(frozen=True)
class Parameter:
    """A parameter beside the coefficients, such as theta or rho."""

    name: str
    estimate: float
    se: float = math.nan
    title: str | None = None  # what a summary calls it, if not its name


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Summary(Printout):
    """What every summary has. `to_frame` gives the table of coefficients."""

    call: str
    coefficients: Coefficients
    deleted: int = 0
    notes: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        return self.coefficients.to_frame()


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LmSummary(Summary):
    """The summary of a linear model.

    `weighted` says that the weights vary. Without `f_test`, as for an intercept alone, the
    R-squared line is left out too; without `residuals`, their block.
    """

    residuals: Residuals | None
    weighted: bool = False
    sigma: float
    df_residual: float
    r_squared: float
    adj_r_squared: float
    f_test: FTest | None

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        yield from self._residual_blocks()
        yield from self.coefficients.blocks()
        yield (
            f"\nResidual standard error: {format_rounded(self.sigma, DIGITS)} "
            f"on {format_df(self.df_residual)} degrees of freedom"
        )
        yield from deleted_lines(self.deleted)
        if test := self.f_test:
            yield (
                f"Multiple R-squared:  {format_c(self.r_squared, DIGITS)},"
                f"\tAdjusted R-squared:  {format_c(self.adj_r_squared, DIGITS)} "
            )
            yield (
                f"F-statistic: {format_c(test.statistic, DIGITS)} "
                f"on {format_number(test.df_model)} and {format_number(test.df_residual)} DF,  "
                f"p-value: {format_p_values([test.p], DIGITS)[0]}"
            )
        yield ""
        yield from note_lines(self.notes, after_blank=True)

    def _residual_blocks(self) -> Iterator[Element]:
        if self.residuals is None:
            return
        yield "Weighted Residuals:" if self.weighted else "Residuals:"
        if self.df_residual > 0:
            yield self.residuals.grid(zap=self.residuals.labels is None)
        else:
            rank = np.count_nonzero(~np.asarray(self.coefficients.aliased))
            yield f"ALL {rank} residuals are 0: no residual degrees of freedom!"
        yield ""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GlmSummary(Summary):
    """The summary of a generalized linear model.

    The deviance `residuals` are shown if given. An `aic` of None or NaN prints as NA.
    """

    family: str
    dispersion: float
    null_deviance: float
    df_null: float
    deviance: float
    df_residual: float
    aic: float | None
    iterations: int
    residuals: Residuals | None = None

    def blocks(self) -> Iterator[Element]:
        yield from self._fit_blocks()
        yield from note_lines(self.notes, after_blank=True)

    def _fit_blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        yield from self._residual_blocks()
        yield from self.coefficients.blocks()
        dispersion = format_number(self.dispersion)
        yield f"\n(Dispersion parameter for {self.family} family taken to be {dispersion})\n"
        deviances = format_numbers([self.null_deviance, self.deviance], DIGITS + 1)
        dfs = [format_df(self.df_null), format_df(self.df_residual)]
        for model, deviance, df in zip(("Null", "Residual"), deviances, dfs, strict=True):
            df = df.rjust(max(map(len, dfs)))
            yield f"{model:>8} deviance: {deviance}  on {df}  degrees of freedom"
        yield from deleted_lines(self.deleted)
        yield f"AIC: {format_number(known(self.aic), DIGITS + 1)}"
        yield f"\nNumber of Fisher Scoring iterations: {self.iterations}\n"

    def _residual_blocks(self) -> Iterator[Element]:
        if self.residuals is None:
            return
        yield "Deviance Residuals: "
        if self.df_residual > 0:
            yield self.residuals.grid(zap=True, gap=2)
        else:
            count = len(self.residuals.values)
            yield "[1]".rjust(len(f"[{count}]")) + "  0" * count
        yield ""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NegativeBinomialSummary(GlmSummary):
    """The summary of a negative binomial model, as MASS prints it. `theta` may be infinite."""

    theta: float
    theta_se: float
    loglik: float

    def blocks(self) -> Iterator[Element]:
        yield from self._fit_blocks()
        decimals = _decimals_for(self.theta_se)
        yield ""
        yield f"              Theta:  {_with_decimals(self.theta, decimals)} "
        yield f"          Std. Err.:  {_with_decimals(self.theta_se, decimals)} "
        twice = format_number(round_decimals([2 * self.loglik], 3)[0], min_decimals=decimals)
        yield f"\n 2 x log-likelihood:  {twice} "
        yield from note_lines(self.notes)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LikelihoodSummary(Summary):
    """The summary of any other fit by maximum likelihood, in the style of the rest.

    `description` lines come before the coefficients. The further `parameters`, then the
    `details` lines, come after them. `df` counts the estimated parameters.
    """

    description: Sequence[str] = ()
    parameters: Sequence[Parameter] = ()
    details: Sequence[str] = ()
    loglik: float
    loglik_label: str = "Log-likelihood"
    df: float
    aic: float | None = None
    iterations: int | None = None
    method: str = "Newton-Raphson"

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        if self.description:
            yield from (*self.description, "")
        yield from self.coefficients.blocks()
        yield ""
        if self.parameters or self.details:
            yield from (*map(_parameter_line, self.parameters), *self.details, "")
        yield f"{self.loglik_label}: {format_number(self.loglik, DIGITS + 1)} on {self.df} Df"
        yield from deleted_lines(self.deleted)
        if known(self.aic) is not None:
            yield f"AIC: {format_number(self.aic, DIGITS + 1)}"
        if self.iterations is not None:
            yield f"\nNumber of {self.method} iterations: {self.iterations}"
        yield ""
        yield from note_lines(self.notes, after_blank=True)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TwoPartSummary(Printout):
    """The summary of a zero-inflated model or, if `hurdle`, a hurdle model, as pscl prints it.

    `dist` is "poisson" or "negbin"; with the latter, `count` ends in a row for ``Log(theta)``.
    `residuals` are the quantiles of the Pearson residuals.
    """

    call: str
    hurdle: bool
    dist: str
    link: str = "logit"
    residuals: Residuals | None
    count: Coefficients
    zero: Coefficients
    theta: float | None = None
    loglik: float
    df: float
    iterations: int
    method: str = "Newton-Raphson"
    deleted: int = 0
    notes: tuple[str, ...] = ()

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        if self.residuals is not None:
            yield from ("Pearson residuals:", self.residuals.grid(zap=False), "")
        count_title, zero_title = part_titles(self.hurdle, self.dist, self.link)
        yield from (count_title + self.count.singularities, self.count.grid())
        if not self.hurdle:
            yield ""
        yield from (zero_title + self.zero.singularities, self.zero.grid())
        if self.count.starred or self.zero.starred:
            yield LEGEND + " "
        yield ""
        if self.theta is not None:
            theta = round_decimals([self.theta], DIGITS)[0]
            yield (
                f"Theta: count = {format_number(theta, 15)}"
                if self.hurdle
                else f"Theta = {format_number(theta)} "
            )
        yield f"Number of iterations in {self.method} optimization: {self.iterations} "
        yield f"Log-likelihood: {format_c(self.loglik, DIGITS)} on {self.df} Df"
        yield from deleted_lines(self.deleted)
        yield from note_lines(self.notes)

    def to_frame(self) -> pd.DataFrame:
        return pd.concat([self.count.to_frame("count_"), self.zero.to_frame("zero_")])


def part_titles(hurdle: bool, dist: str, link: str) -> tuple[str, str]:
    """pscl's titles for the count part and the zero part."""
    count, zero = (f"truncated {dist}", "Zero hurdle") if hurdle else (dist, "Zero-inflation")
    return (
        f"Count model coefficients ({count} with log link):",
        f"{zero} model coefficients (binomial with {link} link):",
    )


def known(value: float | None) -> float | None:
    """None in place of NaN, for a statistic that R reports as NA."""
    return None if value is None or math.isnan(value) else value


def _decimals_for(se: float) -> int:
    """The decimals that give a standard error three significant digits."""
    return min(max(2 - math.floor(math.log10(se)), 0), 20) if 0 < se < math.inf else 3


def _with_decimals(value: float, decimals: int) -> str:
    return format_number(round_decimals([value], decimals)[0], min_decimals=decimals)


def _parameter_line(parameter: Parameter) -> str:
    line = f"{parameter.title or parameter.name}: {format_number(parameter.estimate, DIGITS)}"
    se = known(parameter.se)
    return line if se is None else f"{line}  (Std. Err.: {format_number(se, DIGITS)})"
