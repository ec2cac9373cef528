"""Reports that are one table between a heading and notes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit.arrays import Floats
from glmkit.report.base import Report, note_lines
from glmkit.report.grid import Element, TextColumn, labelled, visible
from glmkit.report.numbers import Numbers, format_numbers, zap_small
from glmkit.report.statistics import LEGEND, has_stars, statistic_columns

Format: TypeAlias = Callable[[Floats], list[str]]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class AnovaTable(Report):
    """A table of tests, printed as R prints an ``anova`` object.

    Parameters
    ----------
    heading : sequence of str
        The lines above the table; ``""`` is a blank line.
    rows : sequence of str
        The row labels.
    columns : mapping of str to numbers
        NaN is left blank. As in R, a column's name sets its digits, and a last column named
        ``Pr(...)`` holds p-values and earns stars.
    notes : sequence of str
        Lines to follow the table.
    digits : int
        Significant digits.

    Examples
    --------
    >>> AnovaTable(
    ...     heading=["Response: y"],
    ...     rows=["dose", "Residuals"],
    ...     columns={"Df": [1, 8], "F value": [2.5, np.nan], "Pr(>F)": [0.1525, np.nan]},
    ... )
    Response: y
              Df F value Pr(>F)
    dose       1     2.5 0.1525
    Residuals  8
    """

    heading: Sequence[str] = ()
    rows: Sequence[str]
    columns: Mapping[str, Numbers]
    notes: Sequence[str] = ()
    digits: int = 5

    def __post_init__(self) -> None:
        columns = {name: frozen(values, float) for name, values in self.columns.items()}
        object.__setattr__(self, "columns", columns)
        object.__setattr__(self, "rows", tuple(self.rows))

    def blocks(self) -> Iterator[Element]:
        *_, last = names = list(self.columns)
        p = last if last.startswith(("Pr(", "P(")) else None
        tests = [name for name in names if name[1:7] == " value" or name in ("F", "Cp", "Chisq")]
        exact = [p, *tests, *(name for name in names if name.endswith("Df"))]
        columns = {
            name: np.asarray(values) if name in exact else zap_small(values, self.digits)
            for name, values in self.columns.items()
        }
        yield from self.heading
        yield labelled(self.rows, statistic_columns(columns, self.digits, tests=tests, p=p, nan=""))
        if p and has_stars(columns[p]):
            yield LEGEND
        yield from note_lines(self.notes)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(dict(self.columns), index=list(self.rows), copy=True)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PlainTable(Report):
    """A plain table, each column with its own digits, as R prints a matrix or a data frame.

    Parameters
    ----------
    title : str
        The text above the table.
    rows : sequence of str, optional
        The row labels.
    columns : mapping of str to numbers or text
        Text is aligned on the left, and NaN is printed as `missing`.
    notes : sequence of str
        Lines to follow the table.
    digits : int
        Significant digits, for the columns that are not in `formats`.
    writes : callable
        What writes those columns, from their numbers and `digits`.
    formats : mapping of str to callable
        For a column, the function that writes its numbers, such as `format_p_values`.
    headings : mapping of str to str
        For a column, the heading to print in place of its name.
    groups : sequence of str, optional
        For each row, the title of the section in which it is printed.
    missing : str
        The text for NaN.
    text_right : bool
        Whether text too is aligned on the right, as in an R data frame.

    Examples
    --------
    >>> PlainTable(title="Odds ratios", rows=["smoke"], columns={"ratio": [2.02194]}, digits=3)
    Odds ratios
          ratio
    smoke  2.02
    """

    title: str = ""
    rows: Sequence[str] | None = None
    columns: Mapping[str, Sequence[Any] | NDArray[Any]]
    notes: Sequence[str] = ()
    digits: int = 7
    writes: Callable[[Floats, int], list[str]] = format_numbers
    formats: Mapping[str, Format] = field(default_factory=dict)
    headings: Mapping[str, str] = field(default_factory=dict)
    groups: Sequence[str] | None = None
    missing: str = "NA"
    text_right: bool = False

    def __post_init__(self) -> None:
        columns = {name: frozen(values) for name, values in self.columns.items()}
        object.__setattr__(self, "columns", columns)
        object.__setattr__(self, "rows", None if self.rows is None else tuple(self.rows))

    def blocks(self) -> Iterator[Element]:
        columns = [self._column(name) for name in self.columns]
        count = len(columns[0].cells) if columns else 0
        rows = [""] * count if self.rows is None else self.rows
        if self.title:
            yield self.title
        if self.groups is None:
            yield labelled(rows, columns)
        else:
            yield from _sections(self.groups, rows, columns)
        yield from note_lines(self.notes)

    def _column(self, name: str) -> TextColumn:
        heading, values = self.headings.get(name, name), np.asarray(self.columns[name])
        if values.dtype.kind not in "iuf":
            return TextColumn(heading, [str(value) for value in values], left=not self.text_right)
        if values.dtype.kind != "f" and name not in self.formats:
            return TextColumn(heading, [str(value) for value in values])
        known = ~np.isnan(values)
        write = self.formats.get(name, lambda numbers: self.writes(numbers, self.digits))
        cells = np.full(len(values), self.missing, dtype=object)
        cells[known] = write(values[known])
        return TextColumn(heading, list(cells))

    def to_frame(self) -> pd.DataFrame:
        index = None if self.rows is None else list(self.rows)
        return pd.DataFrame(dict(self.columns), index=index, copy=True)


def _sections(
    groups: Sequence[str], rows: Sequence[str], columns: list[TextColumn]
) -> Iterator[Element]:
    members: dict[str, list[int]] = {}
    for i, group in enumerate(groups):
        members.setdefault(group, []).append(i)
    for number, (group, chosen) in enumerate(members.items()):
        yield ("\n" if number else "") + visible(group)
        part = [TextColumn(c.heading, [c.cells[i] for i in chosen], c.left) for c in columns]
        yield labelled([rows[i] for i in chosen], part)


def frozen(values: Sequence[Any] | NDArray[Any], dtype: type | None = None) -> NDArray[Any]:
    """A read-only copy, so that a report says the same whenever it is shown."""
    array: NDArray[Any] = np.array(values, dtype=dtype)
    array.flags.writeable = False
    return array
