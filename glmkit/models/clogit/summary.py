"""The printed forms of a conditional logistic regression, as R's survival package lays them out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.tails import chi2_tail, critical, f_tail
from glmkit.report import Coefficients
from glmkit.report.base import note_lines
from glmkit.report.grid import Element, TextColumn, TextTable, labelled
from glmkit.report.numbers import format_number, format_numbers, format_p_values, round_decimals
from glmkit.report.parts import DIGITS, deleted_lines, with_na
from glmkit.report.statistics import LEGEND, statistic_columns
from glmkit.report.summaries import Summary


class OddsCoefficients(Coefficients):
    """A table with the odds ratios beside the coefficients."""

    def columns(self) -> dict[str, Floats]:
        with np.errstate(over="ignore"):
            numbers = self.estimate, np.exp(self.estimate), self.se, self.statistic, self.p
        headings = "coef", "exp(coef)", "se(coef)", self.test, f"Pr(>|{self.test}|)"
        return self._blanked(headings, numbers)

    def written(self) -> list[TextColumn]:
        columns, aliased = self.columns(), np.asarray(self.aliased)
        *estimates, z, p = columns
        return statistic_columns(
            columns, DIGITS, estimates=estimates, tests=[z], p=p, aliased=aliased
        )

    def grid(self) -> TextTable:
        return labelled(self.names, self.written())

    def without_stars(self) -> TextTable:
        *columns, p = self.written()[:5]
        return labelled(self.names, [*columns, TextColumn("p", p.cells)])

    def limits(self, df: float) -> TextTable:
        """The odds ratios, their inverses and their Wald limits."""
        estimate, reach = np.asarray(self.estimate), critical(0.95, df) * np.asarray(self.se)
        logs = {"exp(coef)": estimate, "exp(-coef)": -estimate}
        logs |= {"lower .95": estimate - reach, "upper .95": estimate + reach}
        with np.errstate(over="ignore"):
            cells = {name: format_numbers(np.exp(values), DIGITS) for name, values in logs.items()}
        aliased = np.asarray(self.aliased)
        return labelled(self.names, [TextColumn(k, with_na(v, aliased)) for k, v in cells.items()])


def _rounded(value: float, decimals: int) -> str:
    return format_number(round_decimals([value], decimals)[0])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ConditionalText(Summary):
    """A conditional logistic regression in short."""

    coefficients: OddsCoefficients
    nobs: int
    events: int
    df: int
    likelihood_ratio: float

    def blocks(self) -> Iterator[Element]:
        yield f"Call:\n{self.call}\n"
        yield self.coefficients.without_stars()
        p = format_p_values([float(chi2_tail(self.likelihood_ratio, self.df))], DIGITS)[0]
        statistic = _rounded(self.likelihood_ratio, 2)
        yield f"\nLikelihood ratio test={statistic}  on {self.df} df, p={p}"
        yield f"n= {self.nobs}, number of events= {self.events} "
        yield from (f" {line}" for line in deleted_lines(self.deleted))
        yield from note_lines(self.notes)

    def to_frame(self) -> pd.DataFrame:
        return self.coefficients.to_frame()


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ConditionalSummary(ConditionalText):
    """The summary of a conditional logistic regression."""

    concordance: tuple[float, float]  # with its standard error
    wald: float
    score: float
    df_test: float  # of robust errors; infinite for the model's own

    def blocks(self) -> Iterator[Element]:
        yield f"Call:\n{self.call}\n"
        yield f"  n= {self.nobs}, number of events= {self.events} "
        yield from (f" {line}" for line in deleted_lines(self.deleted))
        yield ""
        yield self.coefficients.grid()
        if self.coefficients.starred:
            yield LEGEND
        yield from ("", self.coefficients.limits(self.df_test), "")
        share, se = (_rounded(value, 3) for value in self.concordance)
        yield f"Concordance= {share}  (se = {se} )"
        tests: Mapping[str, float] = {
            "Likelihood ratio test": self.likelihood_ratio,
            "Wald test": round(self.wald, 2),
            "Score (logrank) test": self.score,
        }
        tails = {name: chi2_tail(statistic, self.df) for name, statistic in tests.items()}
        if is_robust := math.isfinite(self.df_test):
            tails["Wald test"] = f_tail(self.wald / (self.df or math.nan), self.df, self.df_test)
        for name, statistic in tests.items():
            p = format_p_values([float(tails[name])], 1)[0]
            yield f"{name:<21}= {_rounded(statistic, 2)}  on {self.df} df,   p={p}"
        if is_robust:
            yield f"  (Only the Wald test is robust. Its p is from F on {self.df_test:g} df.)"
        yield ""
        yield from note_lines(self.notes, after_blank=True)
