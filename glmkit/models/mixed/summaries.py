"""A mixed model's summary and short text, as lme4 prints them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.models.mixed.components import VarianceComponents
from glmkit.report.base import note_lines
from glmkit.report.fits import FitText
from glmkit.report.grid import Element, TextColumn, labelled, named_vector
from glmkit.report.numbers import format_fixed, format_number, format_numbers, round_decimals
from glmkit.report.parts import DIGITS, Residuals, deleted_lines, with_na
from glmkit.report.statistics import LEGEND
from glmkit.report.summaries import Summary

MAX_CORRELATED = 12  # coefficients whose correlations are shown


@dataclass(frozen=True, eq=False)
class Overview:
    """What both texts say before they come to the fixed effects."""

    heading: Sequence[str]
    criteria: Mapping[str, float]  # one is given a line of its own, and several make a table
    components: VarianceComponents
    nobs: int
    levels: Mapping[str, int]
    deleted: int

    def criteria_block(self, decimals: int) -> Element:
        """Give the measures of fit."""
        names, values = list(self.criteria), round_decimals(list(self.criteria.values()), decimals)
        if len(names) == 1:
            return f"{names[0]} at convergence: {format_number(values[0])}"
        return named_vector(names, [*format_numbers(values[:-1]), f"{values[-1]:.0f}"])

    def random_blocks(self, variances: bool) -> Iterator[Element]:
        """Give the variance components and the sizes of the sample."""
        yield "Random effects:"
        yield self.components.grid(DIGITS, variances)
        groups = "; ".join(f"{name}, {count}" for name, count in self.levels.items())
        yield f"Number of obs: {self.nobs}, groups:  {groups}"
        yield from deleted_lines(self.deleted)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MixedSummary(Summary):
    """`correlations` are those of the named coefficients, if they are to be shown."""

    overview: Overview
    residuals: Residuals | None
    correlations: tuple[Sequence[str], Floats] | None

    def blocks(self) -> Iterator[Element]:
        yield from (*self.overview.heading, "", self.overview.criteria_block(1), "")
        if self.residuals is not None:
            yield from ("Scaled residuals: ", self.residuals.grid(zap=True), "")
        yield from self.overview.random_blocks(variances=True)
        if not self.coefficients.names:
            yield "No fixed effect coefficients"
        else:
            yield from ("", f"Fixed effects:{self.coefficients.singularities}")
            yield self.coefficients.grid()
            if self.coefficients.starred:
                yield LEGEND
        if self.correlations is not None:
            yield from ("", "Correlation of Fixed Effects:", _lower_triangle(*self.correlations))
        yield from note_lines(self.notes)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MixedText(FitText):
    """A mixed model in short."""

    overview: Overview

    def blocks(self) -> Iterator[Element]:
        yield from (*self.overview.heading, self.overview.criteria_block(4))
        yield from self.overview.random_blocks(variances=False)
        if self.names:
            aliased = np.asarray(self.aliased)
            cells = format_numbers(np.where(aliased, 0, self.estimate), DIGITS)
            yield from ("Fixed Effects:", named_vector(self.names, with_na(cells, aliased), gap=2))
        else:
            yield "No fixed effect coefficients"
        yield from note_lines(self.notes)


def _lower_triangle(names: Sequence[str], matrix: Floats) -> Element:
    cells = [[cell.strip().rjust(6) for cell in format_fixed(column, 3)] for column in matrix]
    columns = [
        TextColumn(abbreviated(name, 6), [*[""] * j, *cells[j][j + 1 :]], left=True)
        for j, name in enumerate(names[:-1])
    ]
    return labelled([abbreviated(name, 11) for name in names[1:]], columns)


def abbreviated(name: str, length: int) -> str:
    """Shorten a name from its end, by the rule in R's manual: vowels, small letters, the rest.

    >>> abbreviated("TreatmentTreated", 6), abbreviated("(Intercept)", 6)
    ('TrtmnT', '(Intr)')
    """
    if name == "(Intercept)" and length < len(name):
        return "(Intr)"
    if len(name) <= length:
        return name
    words = [list(word) for word in name.split()]
    for expendable in ("aeiou".__contains__, str.islower, str.isprintable):
        for word in reversed(words):
            for i in range(len(word) - 1, 0, -1):
                if sum(map(len, words)) > length and expendable(word[i]):
                    del word[i]
    return "".join(letter for word in words for letter in word)
