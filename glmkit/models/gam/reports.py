"""What a gam prints, laid out as mgcv does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from glmkit.arrays import Floats
from glmkit.report.base import Printout, note_lines
from glmkit.report.grid import Element, TextTable, labelled
from glmkit.report.numbers import format_c, format_number, format_numbers, round_decimals
from glmkit.report.parts import DIGITS, Coefficients, deleted_lines, wrapped
from glmkit.report.statistics import LEGEND, has_stars, statistic_columns
from glmkit.report.tables import frozen


@dataclass(frozen=True, eq=False)
class TermTests:
    """A table whose last two columns are a statistic and its p-value."""

    rows: Sequence[str]
    headings: Sequence[str]
    values: Floats  # rows x headings

    def __post_init__(self) -> None:
        values = frozen(self.values, float).reshape(len(self.rows), len(self.headings))
        object.__setattr__(self, "values", values)

    def grid(self, stars: bool) -> TextTable:
        columns = dict(zip(self.headings, self.values.T, strict=True))
        *dfs, statistic, p = self.headings
        shared = dfs[: 1 if stars else 2] if len(dfs) > 1 else []
        written = statistic_columns(
            columns, DIGITS, estimates=shared, tests=[statistic], p=p, nan="NA"
        )
        return labelled(self.rows, written if stars else written[: len(columns)])

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, list(self.rows), list(self.headings), copy=True)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class _GamReport(Printout):
    family: str
    link: str
    formula: str
    smooths: TermTests
    notes: Sequence[str] = ()

    def _heading(self) -> str:
        family = f"\nFamily: {self.family} \nLink function: {self.link} \n"
        return f"{family}\nFormula:\n{wrapped(self.formula)}"

    def _smooth_blocks(self, stars: bool) -> Iterator[Element]:
        if self.smooths.rows:
            yield "\nApproximate significance of smooth terms:"
            yield self.smooths.grid(stars)
            if stars and has_stars(self.smooths.values[:, -1]):
                yield LEGEND


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GamSummary(_GamReport):
    """`to_frame` gives the parametric coefficients, and `smooths.to_frame` the smooths' tests."""

    coefficients: Coefficients
    adj_r_squared: float
    deviance_explained: float
    reml: float
    scale: float
    nobs: int
    deleted: int = 0

    def blocks(self) -> Iterator[Element]:
        yield self._heading()
        if self.coefficients.names:
            yield f"\nParametric coefficients:{self.coefficients.singularities}"
            yield self.coefficients.grid()
            if self.coefficients.starred:
                yield LEGEND
        yield from self._smooth_blocks(stars=True)
        yield (
            f"\nR-sq.(adj) =  {_c(self.adj_r_squared, 3):>5}   "
            f"Deviance explained = {_c(100 * self.deviance_explained, 3):>4}%"
        )
        yield (
            f"-REML = {_c(self.reml, 5):>6}  Scale est. = {_c(self.scale, 5):<8}  n = {self.nobs}"
        )
        yield from deleted_lines(self.deleted)
        yield from note_lines(self.notes)

    def to_frame(self) -> pd.DataFrame:
        return self.coefficients.to_frame()


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GamAnova(_GamReport):
    """A test of each term, given all the others."""

    parametric: TermTests

    def blocks(self) -> Iterator[Element]:
        yield self._heading()
        if self.parametric.rows:
            yield "\nParametric Terms:"
            yield self.parametric.grid(stars=False)
        yield from self._smooth_blocks(stars=False)
        yield from note_lines(self.notes)

    def to_frame(self) -> pd.DataFrame:
        parametric = self.parametric.to_frame().rename(columns={"df": "Ref.df"})
        parametric.insert(0, "edf", parametric["Ref.df"])
        return pd.concat([parametric, self.smooths.to_frame()])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GamText(_GamReport):
    """A fit in short. `smooths` needs only its first column, the edf."""

    total: float
    reml: float

    def blocks(self) -> Iterator[Element]:
        yield self._heading()
        total = format_number(float(round_decimals([self.total], 2)[0]))
        if self.smooths.rows:
            edf = format_numbers(round_decimals(self.smooths.values[:, 0], 4), 3)
            lines = [" ".join(edf[i : i + 7]) for i in range(0, len(edf), 7)]
            yield "\nEstimated degrees of freedom:\n" + "\n".join(lines) + f"  total = {total} "
        else:
            yield f"Total model degrees of freedom {total} "
        yield f"\nREML score: {format_number(self.reml)}"
        yield from note_lines(self.notes)

    def to_frame(self) -> pd.DataFrame:
        return self.smooths.to_frame()


def _c(value: float, digits: int) -> str:
    return format_c(value, digits).strip()
