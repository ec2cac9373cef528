"""The report of `table` and `subgroups`: effects under headings, ready for a journal."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from glmkit.report import Report, journal
from glmkit.report.base import note_lines
from glmkit.report.grid import Element, TextColumn, TextTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INDENT = "\N{NO-BREAK SPACE}" * 2  # which survives in HTML, Markdown and LaTeX


class TabledEffect(NamedTuple):
    estimate: float
    lower: float = math.nan
    upper: float = math.nan
    p: float = math.nan


@dataclass(frozen=True)
class Row:
    """A level of a variable or, with no `level`, a variable that has one coefficient."""

    variable: str
    level: str
    effect: TabledEffect | None  # None for a reference level
    counts: Mapping[str, float] = field(default_factory=dict)
    crude: TabledEffect | None = None


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class EffectTable(Report):
    """Effects with their intervals, as `Fit.table` and `Fit.subgroups` give them."""

    rows: Sequence[Row]
    heading: str  # what the effects are
    null: float  # 1 for ratios
    has_crude: bool = False
    title: str = ""
    tests: Mapping[str, float] = field(default_factory=dict)  # a p-value for each variable
    notes: Sequence[str] = ()
    digits: int = 2

    @cached_property
    def _lines(self) -> list[Row | str]:
        """The rows, with a heading before the levels of each variable."""
        lines: list[Row | str] = []
        for variable, group in groupby(self.rows, lambda row: row.variable):
            rows = list(group)
            lines += [variable, *rows] if rows[0].level else rows
        return lines

    @property
    def _counted(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.counts))

    def _effect(self, row: Row, crude: bool = False) -> TabledEffect:
        if row.effect is None:
            return TabledEffect(self.null)
        return (row.crude or TabledEffect(math.nan)) if crude else row.effect

    def _column(self, heading: str, cell: Callable[[Row], str]) -> TextColumn:
        return TextColumn(
            heading, ["" if isinstance(each, str) else cell(each) for each in self._lines]
        )

    def _count_column(self, name: str) -> TextColumn:
        return self._column(name, lambda row: journal.count(row.counts.get(name, math.nan)))

    def _effect_columns(self, heading: str, crude: bool) -> Iterator[TextColumn]:
        def interval(row: Row) -> str:
            if row.effect is None:
                return f"{self.null:g} (reference)"
            effect = row.crude if crude else row.effect
            return "" if effect is None else journal.with_interval(*effect[:3], self.digits)

        yield self._column(heading, interval)
        p = self._column("p", lambda row: journal.p_value(self._effect(row, crude).p))
        if any(p.cells):
            yield p

    def _columns(self, crude: bool) -> Iterator[TextColumn]:
        yield from map(self._count_column, self._counted)
        if crude:
            lower = self.heading[0].lower() + self.heading[1:]
            yield from self._effect_columns(f"Crude {lower}", crude=True)
            yield from self._effect_columns(f"Adjusted {lower}", crude=False)
        else:
            yield from self._effect_columns(self.heading, crude=False)
        if self.tests:
            headings = (each if isinstance(each, str) else "" for each in self._lines)
            cells = [journal.p_value(self.tests.get(each, math.nan)) for each in headings]
            yield TextColumn("p for interaction", cells)

    def blocks(self) -> Iterator[Element]:
        labels = [
            each if isinstance(each, str) else INDENT + each.level if each.level else each.variable
            for each in self._lines
        ]
        if self.title:
            yield self.title
        yield TextTable(
            [TextColumn("", labels, left=True), *self._columns(self.has_crude)], gap="  "
        )
        yield from note_lines(self.notes)

    def to_frame(self) -> pd.DataFrame:
        columns = {k: [row.counts.get(k, math.nan) for row in self.rows] for k in self._counted}
        for prefix in ("crude ", "") if self.has_crude else ("",):
            effects = [self._effect(row, crude=bool(prefix)) for row in self.rows]
            columns |= {
                prefix + k: [getattr(each, k) for each in effects] for k in TabledEffect._fields
            }
        if self.tests:
            columns["interaction p"] = [self.tests.get(row.variable, math.nan) for row in self.rows]
        keys = [[row.variable for row in self.rows], [row.level for row in self.rows]]
        return pd.DataFrame(columns, pd.MultiIndex.from_arrays(keys, names=["variable", "level"]))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a forest plot with the numbers, headings and reference rows.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        Axes

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("low ~ smoke + factor(race)", datasets.load("birthwt"), family="binomial")
        >>> fit.table().plot().get_xscale()
        'log'
        """
        from glmkit.plots.forest import Line, forest

        columns, lines = list(self._columns(crude=False)), []
        for i, row in enumerate(self._lines):
            cells = [column.cells[i] for column in columns]
            if isinstance(row, str):
                lines.append(Line(row, cells=cells, is_heading=True))
                continue
            line = Line(row.level or row.variable, *self._effect(row)[:3], cells=cells)
            is_level, is_reference = bool(row.level), row.effect is None
            lines.append(
                line._replace(is_heading=not is_level, is_reference=is_reference, indented=is_level)
            )
        return forest(lines, self.heading, ax, self.null, [column.heading for column in columns])
