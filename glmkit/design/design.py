"""A design is what a formula has learnt from data. It turns any rows into a frame of values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers, Mask
from glmkit.data.table import Table, as_table
from glmkit.design.learner import check_keyword, keyword_numbers, per_row
from glmkit.design.rows import Selection, array_name, positions_as_subset, select
from glmkit.design.scope import NO_SCOPE
from glmkit.errors import DataError, LimitError
from glmkit.formula.contrasts import TREATMENT, Contrast, indicators
from glmkit.formula.evaluate import Evaluator, Memory
from glmkit.formula.formulas import Formula
from glmkit.formula.labels import listing
from glmkit.formula.levels import conformed
from glmkit.formula.limits import MAX_COLUMNS, MAX_INTERACTION_COLUMNS
from glmkit.formula.nodes import Node
from glmkit.formula.values import Value, Vector, as_factor, missing, numbers

PART_PREFIXES = ("count_", "zero_")
OFFSET_KEYWORDS = ("offset", "exposure")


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
    part: int  # 1 for the terms after the | of a two-part formula


@dataclass(frozen=True, eq=False)
class Frame:
    """Evaluated rows. Arrays have the data's full length and may be views of the user's columns."""

    size: int
    rows: Integers | None  # the positions kept; None is all
    missing: int  # rows dropped for missing values, each counted as often as its frequency
    table: Table  # the data, and any columns taken from the caller's variables
    values: tuple[NDArray[Any], ...]  # floats (size,) or (width, size); or codes, valid if kept
    response: NDArray[Any] | None  # floats (size,) or (k, size); a factor's codes
    response_levels: tuple[str, ...] | None
    offsets: tuple[Floats | None, ...]  # one for each part
    weights: Floats | None
    frequency: Floats | None

    @property
    def index(self) -> "pd.Index[Any]":
        return self.table.index

    @property
    def kept(self) -> int:
        """The number of rows kept."""
        return self.size if self.rows is None else len(self.rows)


@dataclass(frozen=True, eq=False)
class Design:
    """The levels, knots and column names that a formula learnt. It holds no rows."""

    parsed: Formula
    variables: tuple[Variable, ...]
    terms: tuple[Term, ...]
    names: tuple[str, ...]
    parts: int = 1
    response_levels: tuple[str, ...] | None = None
    keywords: dict[str, Node] = field(default_factory=dict)  # weights=, offset= and so on
    memory: Memory = field(default_factory=Memory)
    columns: tuple[str, ...] = ()  # the columns of Frame.table that learning read
    borrowed: tuple[str, ...] = ()  # the caller's variables that it read

    @property
    def formula(self) -> str:
        """The formula as R prints it, with `.` written out."""
        return self.parsed.text

    @property
    def response_name(self) -> str | None:
        return None if self.parsed.response is None else self.parsed.response.label

    @property
    def intercept(self) -> bool:
        return self.parsed.parts[0].intercept

    @cached_property
    def part_columns(self) -> tuple[Mask, ...]:
        """For each part of the formula, its columns."""
        first = sum(len(term.columns) for term in self.terms if term.part == 0)
        later = np.arange(len(self.names)) >= first
        return (~later, later)[: self.parts]

    def encode(
        self,
        data: object,
        *,
        response: bool = False,
        scope: Mapping[str, object] = NO_SCOPE,
        **given: object,
    ) -> Frame:
        """Evaluate new rows with what was learnt. Incomplete rows are left out of `Frame.rows`.

        With `response`, the response, weights, frequency and subset are evaluated too. Keywords
        such as `exposure=` replace the design's own, and must be given if those were arrays.
        """
        table = as_table(data)
        evaluator = Evaluator(table, self.memory)
        keywords = {
            k: node for k, node in self.keywords.items() if response or k in OFFSET_KEYWORDS
        }
        for keyword, values in given.items():
            if values is not None:
                keywords[keyword] = array_name(keyword)
                value = per_row(values, table, scope, keyword, self.memory.functions)
                evaluator.values[keywords[keyword].text] = value
        for keyword, node in keywords.items():
            if node.text not in evaluator.values and node == array_name(keyword):
                raise DataError(
                    f"The model's {keyword} was given as an array, so new rows need their own. "
                    f"Pass {keyword}= here, or fit with {keyword}= naming a column."
                )
        with np.errstate(all="ignore"):
            selection = select_rows(evaluator, table.size, self.parsed, keywords, response)
            return self.frame(evaluator, table, keywords, selection, response)

    def frame(
        self,
        evaluator: Evaluator,
        table: Table,
        keywords: Mapping[str, Node],
        selection: Selection,
        response: bool,
    ) -> Frame:
        """Gather the values that `evaluator` found while the rows were selected."""
        size, keep = table.size, selection.keep
        values = tuple(
            _encoded(evaluator.value(node), variable, keep)
            for node, variable in zip(self.parsed.predictors.values(), self.variables, strict=True)
        )
        outcome = None
        if response and self.parsed.response is not None:
            outcome = self._response(evaluator.value(self.parsed.response), keep)
        arrays = {
            keyword: keyword_numbers(keyword, evaluator.value(node), size)
            for keyword, node in keywords.items()
            if keyword != "subset"
        }
        for keyword in arrays.keys() & {"weights", "exposure"}:
            check_keyword(keyword, arrays[keyword] if keep is None else arrays[keyword][keep])
        offsets = [
            [keyword_numbers(node.label, evaluator.value(node), size) for node in part.offsets]
            for part in (self.parsed.parts * self.parts)[: self.parts]
        ]
        offsets[0] += [arrays["offset"]] if "offset" in arrays else []
        offsets[0] += [np.log(arrays["exposure"])] if "exposure" in arrays else []
        return Frame(
            size=size,
            rows=None if keep is None else np.flatnonzero(keep),
            missing=selection.missing,
            table=table,
            values=values,
            response=outcome,
            response_levels=self.response_levels,
            offsets=tuple(sum(found[1:], found[0]) if found else None for found in offsets),
            weights=arrays.get("weights"),
            frequency=arrays.get("frequency"),
        )

    def _response(self, value: Value, keep: Mask | None) -> Floats:
        name = str(self.response_name)
        if self.response_levels is not None:
            return _codes(value, name, self.response_levels, keep).astype(np.float64)
        found = numbers(value, name)
        return found[0] if found.ndim == 2 and len(found) == 1 else found

    def to_json(self) -> dict[str, Any]:
        """What is needed to encode new rows, as plain JSON. It holds no rows and no code."""
        from glmkit.design.saving import to_json

        return to_json(self)

    @classmethod
    def from_json(
        cls, saved: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]] | None = None
    ) -> "Design":
        """Rebuild a design. The user's own functions are not saved, so they are given again."""
        from glmkit.design.saving import from_json

        return from_json(saved, functions)


def select_rows(
    evaluator: Evaluator, size: int, formula: Formula, keywords: Mapping[str, Node], response: bool
) -> Selection:
    """The rows to fit, or without `response`, the rows that can be predicted."""
    used = [*formula.predictors.values(), *(n for part in formula.parts for n in part.offsets)]
    if not response:
        return select(evaluator, size, used, (), keywords)
    if formula.response is not None:
        used.insert(0, formula.response)
    subset = keywords.get("subset")
    if subset is not None and subset != array_name("subset"):
        value = evaluator.value(subset)
        if isinstance(value, Vector) and not value.logical and not evaluator.reads_rows(subset):
            evaluator.values[array_name("subset").text] = positions_as_subset(value, size)
            keywords = {**keywords, "subset": array_name("subset")}
    return select(evaluator, size, used, formula.removed, keywords)


def _encoded(value: Value, variable: Variable, keep: Mask | None) -> NDArray[Any]:
    if variable.levels is not None:
        return _codes(value, variable.name, variable.levels, keep)
    found = numbers(value, variable.name)
    width = 1 if found.ndim == 1 else len(found)
    if width != variable.width:
        raise DataError(
            f"{variable.name} has {width} columns here, but {variable.width} in the fit."
        )
    return found.reshape(-1) if width == 1 else found


def _codes(value: Value, name: str, levels: tuple[str, ...], keep: Mask | None) -> Integers:
    factor = conformed(as_factor(value), levels)
    if len(factor.levels) > len(levels):
        unseen = factor.codes >= len(levels)
        unseen &= ~missing(factor) if keep is None else keep
        if unseen.any():
            labels = [factor.levels[code] for code in np.unique(factor.codes[unseen])]
            raise DataError(
                f"{name} has the level {listing(labels, 3)}, which the model has not seen. "
                f"It knows {listing(levels, 10)}."
            )
    return factor.codes


def lay_out(
    formula: Formula, variables: Sequence[Variable], parts: int
) -> tuple[tuple[Term, ...], tuple[str, ...]]:
    """Apply R's coding rules: the terms with their columns, and the names of all the columns."""
    position = {text: i for i, text in enumerate(formula.predictors)}
    terms: list[Term] = []
    names: list[str] = []
    for part, side in enumerate((formula.parts * parts)[:parts]):
        prefix = PART_PREFIXES[part] if parts > 1 else ""
        if side.intercept:
            terms.append(
                Term(f"{prefix}(Intercept)", (), (), range(len(names), len(names) + 1), part)
            )
            names.append(terms[-1].label)
        spanned = side.intercept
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
    names = [prefix + members[0].name + suffix for suffix in suffixes[0]]
    for variable, each in zip(members[1:], suffixes[1:], strict=True):
        names = [f"{name}:{variable.name}{suffix}" for suffix in each for name in names]
    return names
