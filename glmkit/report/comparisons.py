"""Reports that set several fits together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.report import journal
from glmkit.report.base import Report, note_lines
from glmkit.report.grid import Element, TextColumn, labelled
from glmkit.report.numbers import format_number, format_numbers
from glmkit.report.parts import DIGITS, format_df
from glmkit.report.tables import PlainTable


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SideBySide(Report):
    """Estimates with their errors or intervals, then statistics: a column for each fit."""

    titles: Sequence[str]
    tables: Sequence[pd.DataFrame]  # estimate, then se or lower and upper, then any p

    statistics: Mapping[str, Sequence[float]]
    notes: Sequence[str] = ()
    digits: int | None = None  # decimals; the default is four significant digits

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.tables for name in each.index))

    def blocks(self) -> Iterator[Element]:
        names, columns = self.names, []
        for i, (title, table) in enumerate(zip(self.titles, self.tables, strict=True)):
            own = {name: self._cell(row) for name, row in table.iterrows()}
            cells = [own.get(name, "") for name in names]
            columns.append(
                TextColumn(
                    title, [*cells, *(_statistic(k, v[i]) for k, v in self.statistics.items())]
                )
            )
        yield labelled([*names, *self.statistics], columns)
        yield from note_lines(self.notes)

    def _cell(self, row: "pd.Series[float]") -> str:
        estimate, stars = row["estimate"], journal.stars(row.get("p", 1.0))
        if np.isnan(estimate):
            return "NA"
        if "lower" in row:
            digits = 2 if self.digits is None else self.digits
            return journal.with_interval(estimate, row["lower"], row["upper"], digits) + stars
        if self.digits is None:
            shown = format_number(estimate, DIGITS), format_number(row["se"], DIGITS - 1)
        else:
            shown = journal.plain(estimate, self.digits), journal.plain(row["se"], self.digits)
        return shown[0] + stars + ("" if np.isnan(row["se"]) else f" ({shown[1]})")

    def to_frame(self) -> pd.DataFrame:
        names, columns = self.names, {}
        for i, (title, table) in enumerate(zip(self.titles, self.tables, strict=True)):
            for name, values in table.reindex(names).items():
                below = [v[i] if name == "estimate" else np.nan for v in self.statistics.values()]
                columns[title, name] = [*values, *below]
        return pd.DataFrame(columns, index=[*names, *self.statistics])


def _statistic(name: str, value: float) -> str:
    if np.isnan(value):
        return ""
    if name == "Akaike weight":
        return f"{value:.3f}"
    return format_df(value) if float(value).is_integer() else _fixed(value)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NegativeBinomialTests(PlainTable):
    """Tests between negative binomial fits, as MASS prints them."""

    @classmethod
    def of(
        cls,
        formulas: Sequence[str],
        thetas: Sequence[float],
        residual_df: Sequence[float],
        loglik: Floats,
        df: Floats,
        statistic: Floats,
        p: Floats,
    ) -> Self:
        response = formulas[0].partition(" ~ ")[0]
        sides = [f.partition(" ~ ")[2] for f in formulas]
        tests = ["", *(f"{i} vs {i + 1}" for i in range(1, len(sides)))]
        columns = {
            "Model": sides,
            "theta": thetas,
            "Resid. df": residual_df,
            "2 x log-lik.": 2 * loglik,
            "Test": tests,
            "df": df,
            "LR stat.": statistic,
            "Pr(Chi)": p,
        }
        return cls(
            title=f"Likelihood ratio tests of Negative Binomial Models\n\nResponse: {response}",
            rows=[str(i + 1) for i in range(len(sides))],
            columns=columns,  # type: ignore[arg-type]
            headings={"2 x log-lik.": "   2 x log-lik.", "df": "   df"},
            formats={"df": format_numbers},
            missing="",
            text_right=True,
        )


def _fixed(value: float) -> str:
    return f"{value:.3f}" if 1e-2 < abs(value) < 1 else format_number(value, DIGITS + 1)
