"""What every report can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.habits import guide_methods
from glmkit.report import markup
from glmkit.report.grid import Element
from glmkit.report.journal import check_digits
from glmkit.report.notes import Note


@guide_methods
class Report(ABC):
    """A result that shows R's text, and converts to a data frame, Markdown, LaTeX or HTML.

    A subclass is a ``dataclass(frozen=True, repr=False, eq=False)`` of plain numbers, with
    `blocks` and `to_frame`. Nothing is formatted until it is shown.

    Examples
    --------
    >>> from glmkit.report import PlainTable
    >>> report = PlainTable(rows=["a|b"], columns={"ratio": [1.25]})
    >>> report
        ratio
    a|b  1.25
    >>> report.to_frame().loc["a|b", "ratio"].item()
    1.25
    """

    def __init_subclass__(cls) -> None:
        guide_methods(cls)

    @abstractmethod
    def blocks(self) -> Iterator[Element]:
        """The lines and tables of the report, in order."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The report's table as a new data frame, at full precision."""

    def to_markdown(self, digits: int | None = None) -> str:
        """The report as Markdown, with pipe tables."""
        return markup.to_markdown(self._with_digits(digits).blocks())

    def to_latex(self, digits: int | None = None) -> str:
        """The report as LaTeX, with ``tabular`` environments."""
        return markup.to_latex(self._with_digits(digits).blocks())

    def to_html(self, digits: int | None = None) -> str:
        """The report as an HTML fragment, with tables."""
        return markup.to_html(self._with_digits(digits).blocks())

    def _with_digits(self, digits: int | None) -> "Report":
        if digits is None:
            return self
        if not hasattr(self, "digits"):
            raise GlmkitError("A summary has R's own digits. Use table(digits=), or to_frame().")
        return replace(cast(Any, self), digits=check_digits(digits))  # type: ignore[no-any-return]

    def _repr_html_(self) -> str:
        return self.to_html()

    @cached_property
    def _text(self) -> str:
        return "\n".join(b.wrapped() if isinstance(b, Note) else str(b) for b in self.blocks())

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Report):
            return NotImplemented
        return self._text == other._text and self.to_frame().equals(other.to_frame())

    def __hash__(self) -> int:
        return hash(self._text)


class Printout(Report):
    """A report that keeps the look of R's console in a notebook."""

    def _repr_html_(self) -> str:
        return markup.preformatted(self._text)


def note_lines(notes: Iterable[str], *, after_blank: bool = False) -> list[str]:
    """Notes to follow R's text, parted from it by one blank line."""
    lines: list[str] = [Note(note) for note in notes]
    return lines if after_blank or not lines else ["", *lines]
