"""What a penalised fit prints."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glmkit.report import FitText, PlainTable
from glmkit.report.base import note_lines
from glmkit.report.grid import Element, TextColumn, labelled
from glmkit.report.numbers import format_number, format_numbers
from glmkit.report.parts import DIGITS, call_lines, deleted_lines

MAX_SHOWN = 50  # coefficients


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NetSummary(FitText):
    """The penalty, how it was chosen, and the estimates. As in glmnet, a dot is an exact zero."""

    description: str
    deviance_explained: float
    nobs: int
    validation: PlainTable | None = None
    deleted: int = 0

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        yield self.description + "\n"
        if self.validation is not None:
            yield from self.validation.blocks()
            yield ""
        estimate = np.asarray(self.estimate)
        nonzero = np.flatnonzero(np.abs(estimate) > 0)
        shown = np.arange(len(estimate)) if len(estimate) <= MAX_SHOWN else nonzero
        left_out = max(len(shown) - MAX_SHOWN, 0)
        shown = shown[: len(shown) - left_out]
        cells = np.where(estimate[shown] == 0, ".", "NA").astype(object)
        cells[np.isin(shown, nonzero)] = format_numbers(
            estimate[np.intersect1d(shown, nonzero)], DIGITS
        )
        yield f"Coefficients: {len(nonzero):,} of {len(estimate):,} are not zero"
        yield labelled(
            [self.names[i] for i in shown.tolist()], [TextColumn("Estimate", cells.tolist())]
        )
        if left_out:
            yield f"... and {left_out:,} more: see coef."
        explained = format_number(round(100 * self.deviance_explained, 8) + 0.0, DIGITS)
        yield f"\nDeviance explained: {explained}%, in {self.nobs:,} observations"
        yield from deleted_lines(self.deleted)
        yield from note_lines(self.notes)
