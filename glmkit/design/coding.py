"""R's coding rules: from a formula's terms and variables to named columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import scipy.sparse

from glmkit.arrays import Floats
from glmkit.design.smooth import Smooth
from glmkit.errors import LimitError
from glmkit.formula.contrasts import TREATMENT, Contrast, indicators
from glmkit.formula.formulas import Formula
from glmkit.formula.limits import MAX_COLUMNS, MAX_INTERACTION_COLUMNS


@dataclass(frozen=True)
class Variable:
    """One evaluated predictor, such as `x`, `ns(x, 3)` or `treat`."""

    name: str
    reads: tuple[str, ...]  # the data columns that it needs
    levels: tuple[str, ...] | None = None  # None if it is numeric
    suffixes: tuple[str, ...] = ("",)  # numeric: what follows the name in each column's name
    contrast: Contrast = TREATMENT

    @property
    def width(self) -> int:
        """The number of columns of a numeric variable."""
        return len(self.suffixes)

    @property
    def stem(self) -> str:
        """What starts the name of each column. Those of i() have whole names of their own."""
        return "" if self.name.startswith("i(") and "::" in self.suffixes[0] else self.name

    def coding(self, contrasted: bool) -> Floats | scipy.sparse.csr_array:
        """A factor's levels-by-columns matrix: its contrasts, or a column for every level."""
        count = len(self.levels or ())
        return self.contrast.coding(count) if contrasted else indicators(count)

    def column_suffixes(self, contrasted: bool) -> tuple[str, ...]:
        if self.levels is None:
            return self.suffixes
        return self.contrast.suffixes(self.levels) if contrasted else self.levels


@dataclass(frozen=True)
class Term:
    """A product of variables, of which the first varies fastest. The intercept has none."""

    label: str
    variables: tuple[int, ...]  # positions in Design.variables
    contrasted: tuple[bool, ...]  # for each factor: contrasts, or a column for every level
    columns: range  # positions in Design.names
    part: int  # which linear predictor it is in: 1 after the | of a two-part formula
    smooth: Smooth | None = None  # for s() and te()

    @cached_property
    def is_single(self) -> bool:
        """Whether it is one column, made of one variable."""
        return len(self.variables) == len(self.columns) == 1 and self.smooth is None

    @property
    def curve(self) -> Smooth | None:
        """The smooth, if its bases give the columns in place of a product of the variables."""
        return self.smooth if self.smooth is not None and self.smooth.bases else None


def lay_out(
    formula: Formula,
    variables: Sequence[Variable],
    prefixes: Sequence[str] = ("",),
    implied_intercept: bool = False,
) -> tuple[tuple[Term, ...], tuple[str, ...]]:
    """Apply R's coding rules: the terms with their columns, and the names of all the columns.

    An implied intercept gets no column, but factors are coded as if it had one.
    """
    position = {text: i for i, text in enumerate(formula.predictors)}
    terms: list[Term] = []
    names: list[str] = []
    for part, (prefix, side) in enumerate(zip(prefixes, cycle(formula.parts))):
        if side.intercept and not implied_intercept:
            terms.append(
                Term(f"{prefix}(Intercept)", (), (), range(len(names), len(names) + 1), part)
            )
            names.append(terms[-1].label)
        spanned = side.intercept or implied_intercept
        for term, label, contrasted in zip(side.terms, side.labels, side.has_margin, strict=True):
            if formula.repeats(term):
                continue
            indices = tuple([position[side.variables[i].text] for i in term])
            members = [variables[i] for i in indices]
            if not spanned and (factors := [k for k, v in enumerate(members) if v.levels]):
                # With no intercept, the first factor takes its place.
                contrasted = tuple(c and k != factors[0] for k, c in enumerate(contrasted))
                spanned = True
            start = len(names)
            names += _column_names(prefix, label, members, contrasted, start)
            terms.append(Term(prefix + label, indices, contrasted, range(start, len(names)), part))
    return tuple(terms), tuple(names)


def _column_names(
    prefix: str, label: str, members: list[Variable], contrasted: tuple[bool, ...], before: int
) -> list[str]:
    suffixes = [v.column_suffixes(c) for v, c in zip(members, contrasted, strict=True)]
    count = math.prod(map(len, suffixes))
    if len(members) > 1 and count > MAX_INTERACTION_COLUMNS:
        sizes = " × ".join(f"{len(each):,}" for each in suffixes)
        raise LimitError(
            f"The term {label} has {count:,} columns ({sizes}); the limit for an interaction is "
            f"{MAX_INTERACTION_COLUMNS:,}. Is one of its variables an ID?"
        )
    if before + count > MAX_COLUMNS:
        raise LimitError(
            f"With {label}, the model has {before + count:,} columns; the limit is {MAX_COLUMNS:,}."
        )
    names = [prefix + members[0].stem + suffix for suffix in suffixes[0]]
    for variable, each in zip(members[1:], suffixes[1:], strict=True):
        names = [f"{name}:{variable.stem}{suffix}" for suffix in each for name in names]
    return names
