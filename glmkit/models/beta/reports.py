"""What betareg prints for a fit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.report import FitText, Residuals, Summary
from glmkit.report.base import note_lines
from glmkit.report.grid import Element, named_vector
from glmkit.report.numbers import format_c, format_numbers, round_decimals
from glmkit.report.parts import DIGITS, QUARTILES, call_lines, deleted_lines, format_df, with_na
from glmkit.report.statistics import LEGEND


def _parts(
    links: Sequence[str], split: int, names: Sequence[str]
) -> Iterator[tuple[str, slice, list[str]]]:
    """Give the title, the coefficients and their short names for the mean and the precision."""
    titles = "Coefficients (mean model", "Phi coefficients (precision model"
    for title, link, own in zip(titles, links, (slice(split), slice(split, None)), strict=True):
        if names[own]:
            yield f"{title} with {link} link):", own, [n.removeprefix("(phi)_") for n in names[own]]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BetaText(FitText):
    """A beta regression in short. The first `split` coefficients are the mean's."""

    links: Sequence[str]
    split: int

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        for title, own, names in _parts(self.links, self.split, self.names):
            missing = np.asarray(self.aliased)[own]
            cells = format_numbers(np.where(missing, 0, self.estimate[own]), DIGITS)
            yield from (title, named_vector(names, with_na(cells, missing), gap=2), "")
        yield from note_lines(self.notes, after_blank=True)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BetaSummary(Summary):
    """The summary of a beta regression. The first `split` coefficients are the mean's."""

    links: Sequence[str]
    split: int
    residuals: Residuals | None
    loglik: float
    df: float
    pseudo_r_squared: float
    iterations: int

    def blocks(self) -> Iterator[Element]:
        every = self.coefficients
        yield from call_lines(self.call)[:-1]
        if self.residuals is not None:
            quartiles = format_numbers(round_decimals(self.residuals.values, DIGITS))
            yield from ("\nQuantile residuals:", named_vector(QUARTILES, quartiles))
        for title, own, names in _parts(self.links, self.split, every.names):
            fields = ("estimate", "se", "statistic", "p", "aliased")
            chosen: dict[str, Any] = {name: getattr(every, name)[own] for name in fields}
            table = replace(every, names=names, **chosen)
            yield from (f"\n{title}{table.singularities}", table.grid())
        if every.starred:
            yield LEGEND + " "
        yield "\nType of estimator: ML (maximum likelihood)"
        yield f"Log-likelihood: {format_c(self.loglik, DIGITS)} on {format_df(self.df)} Df"
        if not math.isnan(self.pseudo_r_squared):
            yield f"Pseudo R-squared: {format_c(self.pseudo_r_squared, DIGITS)}"
        yield f"Number of iterations: {self.iterations} (Newton-Raphson) "
        yield from deleted_lines(self.deleted)
        yield from note_lines(self.notes)
