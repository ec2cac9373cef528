"""Reports that set several fits together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.report.base import Report, note_lines
from glmkit.report.grid import Column, Element, labelled
from glmkit.report.numbers import format_number, format_numbers
from glmkit.report.parts import DIGITS, format_df
from glmkit.report.tables import Table


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SideBySide(Report):
    """Estimates with their standard errors in brackets, then statistics: a column for each fit."""

    titles: Sequence[str]
    estimates: "Sequence[pd.Series[float]]"
    errors: "Sequence[pd.Series[float]]"
    statistics: Mapping[str, Sequence[float]]
    notes: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.estimates for name in each.index))

    def blocks(self) -> Iterator[Element]:
        names, columns = self.names, []
        for i, title in enumerate(self.titles):
            pairs = zip(self.estimates[i].items(), self.errors[i], strict=True)
            own = {name: _with_error(estimate, error) for (name, estimate), error in pairs}
            cells = [own.get(name, "") for name in names]
            columns.append(
                Column(title, [*cells, *(_plain(v[i]) for v in self.statistics.values())])
            )
        yield labelled([*names, *self.statistics], columns)
        yield from note_lines(["Standard errors are in brackets.", *self.notes])

    def to_frame(self) -> pd.DataFrame:
        names, blank, columns = self.names, [np.nan] * len(self.statistics), {}
        for i, title in enumerate(self.titles):
            statistics = [values[i] for values in self.statistics.values()]
            columns[title, "estimate"] = [*self.estimates[i].reindex(names), *statistics]
            columns[title, "se"] = [*self.errors[i].reindex(names), *blank]
        return pd.DataFrame(columns, index=[*names, *self.statistics])


def _with_error(estimate: float, error: float) -> str:
    if np.isnan(estimate):
        return "NA"
    return f"{format_number(estimate, DIGITS)} ({format_number(error, DIGITS - 1)})"


def _plain(value: float) -> str:
    if np.isnan(value):
        return ""
    return format_df(value) if float(value).is_integer() else format_number(value, DIGITS + 1)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NegativeBinomialTests(Table):
    """Tests between negative binomial fits, as MASS prints them."""

    @classmethod
    def of(
        cls, formulas: Sequence[str], thetas: Sequence[float], residual_df: Sequence[float],
        loglik: Floats, df: Floats, statistic: Floats, p: Floats,
    ) -> Self:  # fmt: skip
        response = formulas[0].partition(" ~ ")[0]
        sides = [f.partition(" ~ ")[2] for f in formulas]
        tests = ["", *(f"{i} vs {i + 1}" for i in range(1, len(sides)))]
        columns = {
            "Model": sides, "theta": thetas, "Resid. df": residual_df, "2 x log-lik.": 2 * loglik,
            "Test": tests, "df": df, "LR stat.": statistic, "Pr(Chi)": p,
        }  # fmt: skip
        return cls(
            title=f"Likelihood ratio tests of Negative Binomial Models\n\nResponse: {response}",
            rows=[str(i + 1) for i in range(len(sides))],
            columns=columns,  # type: ignore[arg-type]
            headings={"2 x log-lik.": "   2 x log-lik.", "df": "   df"},
            formats={"df": format_numbers},
            missing="",
            text_right=True,
        )
