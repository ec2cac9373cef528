"""The one table printer: cells of text, laid out as R lays out a matrix."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

_CONTROLS = {code: f"\\{code:03o}" for code in (*range(32), 127)}
_CONTROLS |= {code: f"\\u{code:04x}" for code in (*range(128, 160), 0x2028, 0x2029)}
_CONTROLS |= {7 + i: f"\\{letter}" for i, letter in enumerate("abtnvfr")}


@dataclass(frozen=True)
class TextColumn:
    """A heading and its cells, aligned on the right unless `left`."""

    heading: str
    cells: Sequence[str]
    left: bool = False


@dataclass(frozen=True)
class TextTable:
    """Columns side by side. In plain text `gap` parts them and `end` closes each line."""

    columns: Sequence[TextColumn]
    gap: str = " "
    end: str = ""

    def __str__(self) -> str:
        rows = zip(*map(_aligned, self.columns), strict=True)
        return "\n".join(self.gap.join(row) + self.end for row in rows)


# A report is a run of blocks: lines of text, and tables.
Element: TypeAlias = str | TextTable


def labelled(rows: Sequence[str], columns: Sequence[TextColumn]) -> TextTable:
    """A table with row labels, as R prints a matrix."""
    return TextTable([TextColumn("", rows, left=True), *columns])


def named_vector(names: Sequence[str], cells: Sequence[str], gap: int = 1) -> TextTable:
    """Names above values, in columns of one width, as R prints a named vector."""
    width = max((display_width(visible(text)) for text in (*names, *cells)), default=0)
    columns = [
        TextColumn(name, [cell.rjust(width)]) for name, cell in zip(names, cells, strict=True)
    ]
    return TextTable(columns, gap=" " * gap, end=" " * gap)


def visible(text: str) -> str:
    """Spell out line breaks and other control characters, which would break a table's rows."""
    return text if text.isprintable() else text.translate(_CONTROLS)


def display_width(text: str) -> int:
    """The terminal cells that the text fills: two for a CJK character, none for an accent."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def _aligned(column: TextColumn) -> list[str]:
    cells = [visible(cell) for cell in (column.heading, *column.cells)]
    widths = [display_width(cell) for cell in cells]
    widest = max(widths)
    if column.left:
        return [cell + " " * (widest - width) for cell, width in zip(cells, widths, strict=True)]
    return [" " * (widest - width) + cell for cell, width in zip(cells, widths, strict=True)]
