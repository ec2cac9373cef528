"""The printed forms of a GEE fit, as geepack lays them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.report import Coefficients, FitText, Parameter
from glmkit.report.base import note_lines
from glmkit.report.grid import Element, TextColumn, TextTable, labelled, named_vector
from glmkit.report.numbers import format_numbers
from glmkit.report.parts import DIGITS, call_lines, deleted_lines, format_df, with_na
from glmkit.report.statistics import LEGEND
from glmkit.report.summaries import Summary


class SquaredWald(Coefficients):
    """geepack's table, in which the statistic is the square of t."""

    def columns(self) -> dict[str, Floats]:
        numbers = self.estimate, self.se, np.square(self.statistic), self.p
        return self._blanked(("Estimate", "Std.err", "Wald", "Pr(>|W|)"), numbers)


def _parameter_table(parameters: Sequence[Parameter]) -> TextTable:
    estimates = format_numbers([each.estimate for each in parameters], DIGITS)
    errors = format_numbers([each.se or 0.0 for each in parameters], DIGITS)
    columns = [TextColumn("Estimate", estimates), TextColumn("Std.err", errors)]
    return labelled([each.name for each in parameters], columns)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GeeSummary(Summary):
    """The summary of a GEE fit."""

    corstr: str
    scale: Parameter
    alpha: Sequence[Parameter]
    clusters: int
    largest: int

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        yield f" Coefficients:{self.coefficients.singularities}"
        yield self.coefficients.grid()
        if self.coefficients.starred:
            yield LEGEND
        yield f"\nCorrelation structure = {self.corstr} \nEstimated Scale Parameters:\n"
        yield _parameter_table([self.scale])
        if self.alpha:
            yield "  Link = identity \n\nEstimated Correlation Parameters:"
            yield _parameter_table(self.alpha)
        yield f"Number of clusters:   {self.clusters}  Maximum cluster size: {self.largest} "
        yield from deleted_lines(self.deleted)
        yield from note_lines(self.notes)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GeeText(FitText):
    """A GEE fit in short."""

    df_null: float
    df_residual: float
    corstr: str
    scale: float
    alpha: dict[str, float]
    clusters: int
    largest: int

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        yield "Coefficients:"
        aliased = np.asarray(self.aliased)
        cells = with_na(format_numbers(np.where(aliased, 0, self.estimate)), aliased)
        yield named_vector(self.names, cells)
        yield (
            f"\nDegrees of Freedom: {format_df(self.df_null)} Total (i.e. Null);  "
            f"{format_df(self.df_residual)} Residual\n"
        )
        yield "Scale Link:                   identity"
        yield f"Estimated Scale Parameters:  [1] {format_numbers([self.scale])[0]}\n"
        if self.alpha:
            yield f"Correlation:  Structure = {self.corstr}    Link = identity "
            yield "Estimated Correlation Parameters:"
            yield named_vector(list(self.alpha), format_numbers(list(self.alpha.values())))
            yield ""
        else:
            yield f"Correlation:  Structure = {self.corstr}  "
        yield f"Number of clusters:   {self.clusters}   Maximum cluster size: {self.largest} \n"
        yield from note_lines(self.notes, after_blank=True)
