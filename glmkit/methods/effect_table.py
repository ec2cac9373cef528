"""The report of `table` and `subgroups`: effects under headings, ready for a journal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
    effects: Mapping[str, TabledEffect]  # by the column's name in the frame: "" or "crude"
    counts: Mapping[str, float] = field(default_factory=dict)
    is_reference: bool = False


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class EffectTable(Report):
    """Effects with their intervals, as `Fit.table` and `Fit.subgroups` give them."""

    rows: Sequence[Row]
    headings: Mapping[str, str]  # of each column of effects
    null: float  # 1 for ratios
    axis: str  # what the effects are, for a plot
    title: str = ""
    tests: Mapping[str, float] = field(default_factory=dict)  # a p-value for each variable
    notes: Sequence[str] = ()
    digits: int = 2

    @property
    def _counted(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.counts))

    def _header(self) -> list[str]:
        effects = (each for heading in self.headings.values() for each in (heading, "p"))
        return [*self._counted, *effects, *(["p for interaction"] if self.tests else [])]

    def _lines(self) -> Iterator[tuple[str, Row | None, list[str]]]:
        """Give each printed line's label, its row unless it is a heading, and its cells."""
        last, counted, width = None, self._counted, len(self._header())
        for row in self.rows:
            if row.level and row.variable != last:
                test = (
                    [journal.p_value(self.tests[row.variable])]
                    if row.variable in self.tests
                    else []
                )
                yield row.variable, None, [*[""] * (width - len(test)), *test]
            last = row.variable
            cells = [journal.count(row.counts.get(name, math.nan)) for name in counted]
            for name in self.headings:
                if row.is_reference:
                    cells += [f"{self.null:g} (reference)", ""]
                else:
                    effect = row.effects.get(name, TabledEffect(math.nan))
                    cells += [
                        journal.with_interval(*effect[:3], self.digits),
                        journal.p_value(effect.p),
                    ]
            yield row.level or row.variable, row, [*cells, *[""] * (width - len(cells))]

    def blocks(self) -> Iterator[Element]:
        lines = list(self._lines())
        labels = [INDENT + label if row and row.level else label for label, row, _ in lines]
        columns = [
            TextColumn(heading, [cells[i] for _, _, cells in lines])
            for i, heading in enumerate(self._header())
        ]
        if self.title:
            yield self.title
        yield TextTable([TextColumn("", labels, left=True), *columns], gap="  ")
        yield from note_lines(self.notes)

    def to_frame(self) -> pd.DataFrame:
        records = []
        for row in self.rows:
            record = dict(row.counts)
            for name in self.headings:
                effect = row.effects.get(
                    name, TabledEffect(self.null if row.is_reference else math.nan)
                )
                record |= {f"{name} {k}".strip(): v for k, v in effect._asdict().items()}
            if self.tests:
                record["interaction p"] = self.tests.get(row.variable, math.nan)
            records.append(record)
        keys = [[row.variable for row in self.rows], [row.level for row in self.rows]]
        frame = pd.DataFrame(records, pd.MultiIndex.from_arrays(keys, names=["variable", "level"]))
        return frame[[*self._counted, *(name for name in frame if name not in self._counted)]]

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

        header, lines = self._header(), []
        crude = range(len(self._counted), len(self._counted) + 2 * len(self.headings) - 2)
        shown = [i for i in range(len(header)) if i not in crude]
        for label, row, every in self._lines():
            cells = [every[i] for i in shown]
            if row is None:
                lines.append(Line(label, cells=cells, is_heading=True))
                continue
            effect = row.effects.get("", TabledEffect(self.null if row.is_reference else math.nan))
            indented = bool(row.level)
            lines.append(Line(label, *effect[:3], cells, not indented, row.is_reference, indented))
        return forest(lines, self.axis, ax, self.null, [header[i] for i in shown])
