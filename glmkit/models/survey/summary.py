"""The printed summary of a survey fit."""

from collections.abc import Iterator
from dataclasses import dataclass

from glmkit.report.base import note_lines
from glmkit.report.grid import Element
from glmkit.report.numbers import format_number
from glmkit.report.parts import call_lines, deleted_lines
from glmkit.report.summaries import Summary


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SurveySummary(Summary):
    """The summary of a survey fit, as R's survey package prints it."""

    design: str
    family: str
    dispersion: float
    iterations: int

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        yield f"Survey design:\n{self.design}\n"
        yield from self.coefficients.blocks()
        dispersion = format_number(self.dispersion)
        yield f"\n(Dispersion parameter for {self.family} family taken to be {dispersion})"
        yield from deleted_lines(self.deleted)
        yield f"\nNumber of Fisher Scoring iterations: {self.iterations}\n"
        yield from note_lines(self.notes, after_blank=True)
