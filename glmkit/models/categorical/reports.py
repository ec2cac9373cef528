"""What MASS and nnet print for ordinal and multinomial fits, with p-values added."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.report import Coefficients, FitText, PlainTable, Summary
from glmkit.report.base import note_lines
from glmkit.report.grid import Element, TextColumn, TextTable, labelled, named_vector
from glmkit.report.numbers import Numbers, format_number, format_numbers, round_decimals
from glmkit.report.parts import DIGITS, deleted_lines, with_na
from glmkit.report.results import p_values

_HEADINGS = ("Value", "Std. Error", "t value")


def _cells(values: Numbers, aliased: object, digits: int = 7) -> list[str]:
    missing = np.asarray(aliased, bool)
    return with_na(format_numbers(np.where(missing, 0, values), digits), missing)


def _ending(deviance: float, aic: float, deleted: int, notes: Sequence[str]) -> Iterator[str]:
    yield f"\nResidual Deviance: {format_number(deviance, min_decimals=2)} "
    yield f"AIC: {format_number(aic, min_decimals=2)} "
    yield from (line.strip() for line in deleted_lines(deleted))
    yield from note_lines(notes)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class OrdinalText(FitText):
    """An ordinal fit in short."""

    thresholds: Mapping[str, float]
    deviance: float
    aic: float
    deleted: int = 0

    def blocks(self) -> Iterator[Element]:
        yield from ("Call:", self.call, "", "Coefficients:" if self.names else "No coefficients")
        if self.names:
            yield named_vector(self.names, _cells(self.estimate, self.aliased))
        yield "\nIntercepts:"
        yield named_vector(list(self.thresholds), format_numbers(list(self.thresholds.values())))
        yield from _ending(self.deviance, self.aic, self.deleted, self.notes)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class OrdinalSummary(Summary):
    """The summary of an ordinal fit. `to_frame` gives the slopes and then the thresholds."""

    thresholds: Coefficients
    deviance: float
    aic: float

    def blocks(self) -> Iterator[Element]:
        slopes, count = self.coefficients, len(self.coefficients.names)
        yield from ("Call:", self.call, "")
        yield f"Coefficients:{slopes.singularities}" if count else "No coefficients"
        *numbers, p = self.to_frame().to_numpy().T
        if count:
            columns = [
                TextColumn(heading, _cells(values[:count], slopes.aliased, DIGITS))
                for heading, values in zip(_HEADINGS, numbers, strict=True)
            ]
            yield labelled(slopes.names, [*columns, TextColumn("p value", p_values(p[:count]))])
        # MASS writes the thresholds' numbers in the one format that would suit the slopes' too.
        cells = np.reshape(format_numbers(round_decimals(np.ravel(numbers), DIGITS)), (3, -1))
        pairs = zip(_HEADINGS, cells[:, count:].tolist(), strict=True)
        yield "\nIntercepts:"
        yield labelled(self.thresholds.names, [TextColumn(*pair, left=True) for pair in pairs])
        yield from _ending(self.deviance, self.aic, self.deleted, self.notes)

    def to_frame(self) -> pd.DataFrame:
        tables = (table.to_frame() for table in (self.coefficients, self.thresholds) if table.names)
        return pd.concat(tables)


def _by_level(levels: Sequence[str], names: Sequence[str], columns: list[list[str]]) -> TextTable:
    """Lay out a row for each equation, given the cells of each term's column."""
    terms = (name.removeprefix(f"{levels[0]}:") for name in names)
    return labelled(levels, [TextColumn(*pair) for pair in zip(terms, columns, strict=False)])


def _matrix(
    levels: Sequence[str], names: Sequence[str], values: Numbers, aliased: object
) -> TextTable:
    columns = (np.reshape(np.asarray(each), (len(levels), -1)).T for each in (values, aliased))
    return _by_level(levels, names, list(map(_cells, *columns)))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MultinomialText(FitText):
    """A multinomial fit in short. `levels` name its equations."""

    levels: Sequence[str]
    deviance: float
    aic: float
    deleted: int = 0

    def blocks(self) -> Iterator[Element]:
        yield from ("Call:", self.call, "", "Coefficients:")
        yield _matrix(self.levels, self.names, self.estimate, self.aliased)
        yield from _ending(self.deviance, self.aic, self.deleted, self.notes)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MultinomialSummary(Summary):
    """The summary of a multinomial fit. `levels` name its equations."""

    levels: Sequence[str]
    deviance: float
    aic: float

    def blocks(self) -> Iterator[Element]:
        table, levels = self.coefficients, self.levels
        yield from ("Call:", self.call, "", f"Coefficients:{table.singularities}")
        yield _matrix(levels, table.names, table.estimate, table.aliased)
        yield "\nStd. Errors:"
        yield _matrix(levels, table.names, table.se, table.aliased)
        yield from _ending(self.deviance, self.aic, self.deleted, ())
        yield f"\nPr(>|{table.test}|):"
        p = np.reshape(table.p, (len(levels), -1)).T
        yield _by_level(levels, table.names, list(map(p_values, p)))
        yield from note_lines(self.notes)


def likelihood_ratio_table(
    description: str,
    formulas: Sequence[str],
    residual_df: Sequence[float],
    tests: Mapping[str, Floats],
    notes: Sequence[str],
) -> PlainTable:
    """Lay out the tests between nested fits."""
    response, rows = formulas[0].partition(" ~ ")[0], range(1, len(formulas) + 1)
    return PlainTable(
        title=f"Likelihood ratio tests of {description}\n\nResponse: {response}",
        rows=[str(i) for i in rows],
        columns={
            "Model": [formula.partition(" ~ ")[2] for formula in formulas],
            "Resid. df": residual_df,
            "Resid. Dev": -2 * tests["LogLik"],
            "Test": ["", *(f"{i - 1} vs {i}" for i in rows[1:])],
            "Df": tests["Df"],
            "LR stat.": tests["Chisq"],
            "Pr(Chi)": tests["Pr(>Chisq)"],
        },
        headings={"Df": "   Df"},
        missing="",
        text_right=True,
        notes=notes,
    )
