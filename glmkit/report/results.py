"""Reports of single tests and of estimates with intervals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.report.base import Printout, Report, note_lines
from glmkit.report.grid import Element, named_vector, visible
from glmkit.report.journal import check_digits, fixed_if_mixed
from glmkit.report.numbers import format_fixed, format_number, format_numbers, format_p_values
from glmkit.report.tables import AnovaTable, PlainTable


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class HypothesisTest(AnovaTable):
    """A test of linear hypotheses, as car prints it, with its `statistic`, `df` and `p`."""

    statistic: float
    df: int
    p: float


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SingleTest(Printout):
    """A test as R prints one, with its `statistic`, `df` and `p`.

    Each of the `estimates` is also an attribute, as ``test.dispersion`` or ``test.expected``.
    """

    title: str
    data: str
    name: str  # of the statistic
    statistic: float
    df: Sequence[float] = ()
    p: float
    alternative: str
    estimates: Mapping[str, float]
    notes: Sequence[str] = ()
    more: Mapping[str, float] = field(default_factory=dict)  # in the frame, and not printed

    def __getattr__(self, name: str) -> float:
        numbers = {**self.__dict__.get("estimates", {}), **self.__dict__.get("more", {})}
        if name not in numbers:
            raise AttributeError(name)
        return float(numbers[name])

    def blocks(self) -> Iterator[Element]:
        p = format_p_values([self.p], 4)[0]
        df = f"df = {' and '.join(map(str, self.df))}, " if self.df else ""
        yield f"\n\t{self.title}\n\ndata:  {visible(self.data)}"
        yield (
            f"{self.name} = {format_number(self.statistic, 5)}, {df}"
            f"p-value {p if p.startswith('<') else f'= {p}'}"
        )
        yield f"alternative hypothesis: {self.alternative}\nsample estimates:"
        yield named_vector(list(self.estimates), format_numbers(list(self.estimates.values())))
        yield ""
        yield from note_lines(self.notes, after_blank=True)

    def to_frame(self) -> pd.DataFrame:
        df = {"df": self.df[0]} if self.df else {}
        row = {"statistic": self.statistic, **df, "p": self.p, **self.estimates, **self.more}
        return pd.DataFrame([row], index=[self.title])


def p_values(values: Floats) -> list[str]:
    """Write each p-value with three digits of its own."""
    return [format_p_values([value], 3)[0] for value in values]


def four_decimals(values: Floats) -> list[str]:
    """Write p-values as emmeans does."""
    return [
        "<0.0001" if v < 1e-4 else cell
        for v, cell in zip(values, format_fixed(values, 4), strict=True)
    ]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Estimates(PlainTable):
    """A table whose frame is indexed by `keys`, and leaves out the `decoration` columns."""

    keys: Mapping[str, Sequence[Any]]
    decoration: Sequence[str] = ()

    def _with_digits(self, digits: int | None) -> Report:
        if digits is None:
            return self
        own = ("estimate", "se", "lower", "upper")  # whose digits otherwise follow from the errors
        formats = {name: each for name, each in self.formats.items() if name not in own}
        return replace(self, formats=formats, writes=fixed_if_mixed, digits=check_digits(digits))

    def to_frame(self) -> pd.DataFrame:
        columns = {
            name: np.array(v) for name, v in self.columns.items() if name not in self.decoration
        }
        index = pd.MultiIndex.from_arrays(
            [list(v) for v in self.keys.values()], names=list(self.keys)
        )
        return pd.DataFrame(columns, index if index.nlevels > 1 else index.get_level_values(0))
