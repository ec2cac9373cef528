"""The parts that the summaries of all models share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.report.grid import Element, TextColumn, TextTable, labelled, named_vector
from glmkit.report.numbers import Numbers, format_numbers, zap_small
from glmkit.report.statistics import LEGEND, has_stars, statistic_columns
from glmkit.report.tables import frozen

DIGITS = 4
QUARTILES = ("Min", "1Q", "Median", "3Q", "Max")


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Estimates with their Wald tests: one entry for each coefficient, aliased or not.

    `test` is "t" or "z". Rows marked in `aliased` print as NA; any other NaN prints as NaN.
    """

    names: Sequence[str]
    estimate: Numbers
    se: Numbers
    statistic: Numbers
    p: Numbers
    test: str = "z"
    aliased: Sequence[bool] | Mask | None = None

    def columns(self) -> dict[str, Floats]:
        """The numbers under R's headings."""
        headings = ("Estimate", "Std. Error", f"{self.test} value", f"Pr(>|{self.test}|)")
        return self._blanked(headings, (self.estimate, self.se, self.statistic, self.p))

    def __post_init__(self) -> None:
        aliased = np.zeros(len(self.names)) if self.aliased is None else self.aliased
        object.__setattr__(self, "aliased", frozen(aliased, bool))
        object.__setattr__(self, "names", tuple(self.names))
        for name in ("estimate", "se", "statistic", "p"):
            object.__setattr__(self, name, frozen(getattr(self, name), float))

    def _blanked(self, headings: Sequence[str], columns: Sequence[Numbers]) -> dict[str, Floats]:
        return {
            heading: np.where(np.asarray(self.aliased), np.nan, column)
            for heading, column in zip(headings, columns, strict=True)
        }

    @property
    def starred(self) -> bool:
        """Whether the table has stars, and so needs their legend."""
        return has_stars(list(self.columns().values())[-1])

    @property
    def singularities(self) -> str:
        """The remark that follows the table's title if any coefficient is aliased."""
        count = np.count_nonzero(np.asarray(self.aliased))
        return f" ({count} not defined because of singularities)" if count else ""

    def grid(self) -> TextTable:
        """The table alone."""
        columns = self.columns()
        estimate, se, statistic, p = columns
        aliased = np.asarray(self.aliased)
        written = statistic_columns(
            columns, DIGITS, estimates=[estimate, se], tests=[statistic], p=p, aliased=aliased
        )
        return labelled(self.names, written)

    def blocks(self) -> Iterator[Element]:
        """The table with its title and legend."""
        if not self.names:
            yield "No Coefficients"
            return
        yield f"Coefficients:{self.singularities}"
        yield self.grid()
        if self.starred:
            yield LEGEND

    def to_frame(self, prefix: str = "") -> pd.DataFrame:
        """The table at full precision."""
        return pd.DataFrame(self.columns(), index=[prefix + name for name in self.names])


@dataclass(frozen=True, eq=False, kw_only=True)
class ProfileCoefficients(Coefficients):
    """Estimates with profile limits and likelihood-ratio tests, as logistf prints them.

    `statistic` holds the chi-squared values.
    """

    lower: Numbers
    upper: Numbers
    level: float = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "lower", frozen(self.lower, float))
        object.__setattr__(self, "upper", frozen(self.upper, float))

    def columns(self) -> dict[str, Floats]:
        limits = (f"lower {self.level:g}", f"upper {self.level:g}")
        numbers = (self.estimate, self.se, self.lower, self.upper, self.statistic, self.p)
        return self._blanked(("coef", "se(coef)", *limits, "Chisq", "p"), numbers)

    @property
    def starred(self) -> bool:
        return False

    def grid(self) -> TextTable:
        columns = [
            TextColumn(heading, with_na(format_numbers(values), np.asarray(self.aliased)))
            for heading, values in self.columns().items()
        ]
        return labelled(self.names, columns)


@dataclass(frozen=True, eq=False)
class Residuals:
    """The residuals that a summary shows: five quantiles, or all of them with their `labels`."""

    values: Numbers
    labels: Sequence[str] | None = None

    @classmethod
    def of(cls, residuals: Floats, labels: Sequence[Any] | pd.Index, df_residual: float) -> Self:
        """Choose as R does: every residual if there are at most five degrees of freedom."""
        if df_residual > 5:
            return cls(np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1]).tolist())
        return cls(residuals.tolist(), [str(label) for label in labels])

    def grid(self, *, zap: bool, gap: int = 1) -> TextTable:
        """The values under their labels, with rounding noise hidden if `zap`."""
        values = zap_small(self.values, DIGITS + 1) if zap else self.values
        labels = QUARTILES if self.labels is None else self.labels
        return named_vector(labels, format_numbers(values, DIGITS), gap)


def with_na(cells: list[str], missing: Mask) -> list[str]:
    """The cells, with NA in the missing places."""
    return ["NA" if gone else cell for cell, gone in zip(cells, missing, strict=True)]


def call_lines(call: str) -> list[str]:
    """R's opening of a summary."""
    return ["", "Call:", call, ""]


def wrapped(formula: str) -> str:
    """A formula as R writes it in a heading: past 60 characters, it breaks at the next chance."""
    lines, chances = [""], r"""(?:"(?:\\.|[^"])*"|`[^`]*`|.)*?(?: [-+*~|] |, |$)"""
    for piece in filter(None, re.findall(chances, formula)):
        if len(lines[-1]) > 60:
            lines.append("    ")
        lines[-1] += piece
    return "\n".join(lines)


def deleted_lines(count: int) -> list[str]:
    """R's line about the rows dropped for missing values, if there were any."""
    noun = "observation" if count == 1 else "observations"
    return [f"  ({count} {noun} deleted due to missingness)"] if count else []


def format_df(df: float) -> str:
    """Degrees of freedom: whole numbers never go into scientific notation."""
    return str(int(df)) if float(df).is_integer() else format_numbers([df])[0]
