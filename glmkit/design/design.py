"""A design is what a formula has learnt from data. It turns any rows into a frame of values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, cycle, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers, Mask
from glmkit.data.table import Table, as_table
from glmkit.design.coding import Term, Variable, lay_out
from glmkit.design.groupings import Grouping, check_new_groups, find_members, given_arrays
from glmkit.design.groups import Members
from glmkit.design.learner import check_keyword, keyword_numbers, names_in, per_row
from glmkit.design.rows import Selection, array_name, as_test, select
from glmkit.design.scope import NO_SCOPE
from glmkit.design.unseen import Unseen, known_codes, known_groups, replace_unseen
from glmkit.errors import DataError
from glmkit.formula.evaluate import Evaluator, Memory
from glmkit.formula.formulas import Formula, effects_formula
from glmkit.formula.nodes import Node
from glmkit.formula.roles import GroupTerm
from glmkit.formula.values import Matrix, Value, Vector, numbers
from glmkit.immutable import immutable

__all__ = ["Design", "Frame", "Term", "Variable", "lay_out"]

OFFSET_KEYWORDS = ("offset", "exposure")


class GroupingColumns(NamedTuple):
    """One grouping in a frame."""

    codes: Integers  # into Grouping.levels, valid if kept; -1 for an unseen level
    values: tuple[NDArray[Any], ...]  # of Grouping.variables
    found: Members  # the rows' own groups, by which an unseen level can be named


@immutable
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
    groupings: tuple[GroupingColumns, ...] = ()
    extras: Mapping[str, Floats] = field(default_factory=dict)  # of Syntax.numbers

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
    prefixes: tuple[str, ...] = ("",)  # for each linear predictor, what starts its names
    response_levels: tuple[str, ...] | None = None
    keywords: dict[str, Node] = field(default_factory=dict)  # weights=, offset= and so on
    memory: Memory = field(default_factory=Memory)
    columns: tuple[str, ...] = ()  # the columns of Frame.table that learning read
    borrowed: tuple[str, ...] = ()  # the caller's variables that it read
    groupings: tuple[Grouping, ...] = ()  # the formula's, and then those of keywords
    implied_intercept: bool = False  # factors have contrasts, but the intercept has no column
    repeated: bool = False  # the parts are equations for the response's levels, and share offsets

    @property
    def formula(self) -> str:
        """The formula as R prints it, with `.` written out."""
        return self.parsed.text

    @property
    def response_name(self) -> str | None:
        return None if self.parsed.response is None else self.parsed.response.label

    @property
    def intercept(self) -> bool:
        return self.parsed.parts[0].intercept and not self.implied_intercept

    @property
    def parts(self) -> int:
        """The number of linear predictors."""
        return len(self.prefixes)

    @cached_property
    def part_columns(self) -> tuple[Mask, ...]:
        """For each part of the formula, its columns."""
        owners = np.repeat([t.part for t in self.terms], [len(t.columns) for t in self.terms] or 0)
        return tuple(owners == part for part in range(self.parts))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The names in the formula and its keywords that may be columns."""
        nodes = [*self.keywords.values(), *(key for g in self.groupings for key in g.term.keys)]
        return tuple(dict.fromkeys(names_in([self.formula, *(node.text for node in nodes)])))

    @property
    def grouping_nodes(self) -> list[Node]:
        """What new rows must give for the formula's groupings: their factors and effects."""
        terms = [grouping.term for grouping in self.groupings if grouping.sampled is None]
        return [n for t in terms for n in (*t.keys, *effects_formula(t).predictors.values())]

    def without_groupings(self) -> "Design":
        """The design for population predictions, whose rows need no grouping columns."""
        return replace(self, groupings=()) if self.groupings else self

    def encode(
        self,
        data: object,
        *,
        response: bool = False,
        scope: Mapping[str, object] = NO_SCOPE,
        unseen: Unseen = "error",
        **given: object,
    ) -> Frame:
        """Evaluate new rows with what was learnt. Incomplete rows are left out of `Frame.rows`.

        With `response`, the response, weights, frequency, subset and keywords such as `id=` are
        evaluated too. Keywords such as `exposure=` replace the design's own, and must be given if
        those were arrays. `unseen` says what a factor's new level is: an error, a missing value
        or the reference level.
        """
        texts = (text for text in given.values() if isinstance(text, str))
        table = as_table(data, chain(self.reads, names_in(texts)))
        evaluator = Evaluator(table, self.memory)
        keywords = {
            k: node for k, node in self.keywords.items() if response or k in OFFSET_KEYWORDS
        }
        terms = [g.term for g in self.groupings if response or g.sampled is None]
        arrays = given_arrays({t.role: given.pop(t.role, None) for t in terms}, table)
        grouped = {t.role: t.keys[-1] for t in terms if t.keys and t.keys[-1] not in arrays}
        for keyword, values in given.items():
            if values is not None:
                keywords[keyword] = array_name(keyword)
                value = per_row(values, table, scope, keyword, self.memory.functions)
                evaluator.values[keywords[keyword].text] = value
        for keyword, node in (keywords | grouped).items():
            if node.text not in evaluator.values and node == array_name(keyword):
                raise DataError(
                    f"The model's {keyword} was given as an array, so new rows need their own. "
                    f"Pass {keyword}= here, or fit with {keyword}= naming a column."
                )
        if terms and not response:
            check_new_groups(evaluator, table, terms)
        with np.errstate(all="ignore"):
            if unseen != "error":
                replace_unseen(evaluator, self.parsed, self.variables, unseen)
            found = find_members(evaluator, table, terms, arrays)
            members = list(zip(terms, found, strict=True))
            selection = select_rows(evaluator, table.size, self.parsed, keywords, response, members)
            frame = self.frame(evaluator, table, keywords, selection, response, found)
        if response or not terms:
            return frame
        pairs = zip(self.groupings, frame.groupings, strict=False)
        known = (
            r._replace(codes=known_groups(g, r.codes, r.found, selection.keep, unseen))
            for g, r in pairs
        )
        return replace(frame, groupings=tuple(known))

    def frame(
        self,
        evaluator: Evaluator,
        table: Table,
        keywords: Mapping[str, Node],
        selection: Selection,
        response: bool,
        members: Sequence[Members] = (),
    ) -> Frame:
        """Gather the values that `evaluator` found while the rows were selected."""
        size, keep = table.size, selection.keep
        _check_distinct(table, evaluator.columns, self)
        groupings = tuple(
            GroupingColumns(
                found.codes_in(grouping.levels),
                _values(evaluator, effects_formula(grouping.term), grouping.variables, keep),
                found,
            )
            for grouping, found in zip(self.groupings, members, strict=False)
        )
        outcome = None
        if response and self.parsed.response is not None:
            outcome = self._response(evaluator.value(self.parsed.response), keep)
        arrays = {
            keyword: keyword_numbers(keyword, evaluator.value(node), size)
            for keyword, node in keywords.items()
            if keyword not in ("subset", "offset")
        }
        for keyword in arrays.keys() & {"weights", "exposure"}:
            check_keyword(keyword, arrays[keyword] if keep is None else arrays[keyword][keep])
        return Frame(
            size=size,
            rows=None if keep is None else np.flatnonzero(keep),
            missing=selection.missing,
            table=table,
            values=_values(evaluator, self.parsed, self.variables, keep),
            response=outcome,
            response_levels=self.response_levels,
            offsets=self._offsets(evaluator, keywords, arrays.pop("exposure", None), size),
            weights=arrays.pop("weights", None),
            frequency=arrays.pop("frequency", None),
            groupings=groupings,
            extras=arrays,
        )

    def _offsets(
        self, evaluator: Evaluator, keywords: Mapping[str, Node], exposure: Floats | None, size: int
    ) -> tuple[Floats | None, ...]:
        """Each part's total. Keywords belong to the first part, or to every repeated equation."""
        if not (self.parsed.offsets or "offset" in keywords) and exposure is None:
            return (None,) * self.parts
        totals = []
        for part, side in enumerate(islice(cycle(self.parsed.parts), self.parts)):
            takes_keywords = part == 0 or self.repeated
            named = [(node.label, node) for node in side.offsets]
            if takes_keywords and "offset" in keywords:
                named.append(("offset", keywords["offset"]))
            found = []
            for name, node in named:
                value = evaluator.value(node)
                if self.repeated and isinstance(value, Matrix) and len(value.names) == self.parts:
                    value = Vector(value.values[part])
                found.append(keyword_numbers(name, value, size))
            if takes_keywords and exposure is not None:
                found.append(np.log(exposure))
            totals.append(sum(found[1:], found[0]) if found else None)
        return tuple(totals)

    def _response(self, value: Value, keep: Mask | None) -> Floats:
        name = str(self.response_name)
        if self.response_levels is not None:
            return known_codes(value, name, self.response_levels, keep).astype(np.float64)
        found = numbers(value, name)
        return found[0] if found.ndim == 2 and len(found) == 1 else found


def select_rows(
    evaluator: Evaluator,
    size: int,
    formula: Formula,
    keywords: Mapping[str, Node],
    response: bool,
    members: Sequence[tuple[GroupTerm, Members]] = (),
) -> Selection:
    """The rows to fit, or without `response`, the rows that can be predicted."""
    used = [*formula.predictors.values(), *formula.offsets]
    ungrouped = {}
    for term, found in members:
        used += effects_formula(term).predictors.values()
        if found.codes.min(initial=0) < 0:
            ungrouped[term.label] = found.codes < 0
    if not response:
        return select(evaluator, size, used, (), keywords, ungrouped)
    if formula.response is not None:
        used.insert(0, formula.response)
    if "subset" in keywords:
        keywords = {**keywords, "subset": as_test(evaluator, keywords["subset"], size)}
    return select(evaluator, size, used, formula.removed, keywords, ungrouped)


def _values(
    evaluator: Evaluator, formula: Formula, variables: Sequence[Variable], keep: Mask | None
) -> tuple[NDArray[Any], ...]:
    pairs = zip(formula.predictors.values(), variables, strict=True)
    return tuple([_encoded(evaluator.value(node), variable, keep) for node, variable in pairs])


def _encoded(value: Value, variable: Variable, keep: Mask | None) -> NDArray[Any]:
    if variable.levels is not None:
        return known_codes(value, variable.name, variable.levels, keep)
    found = numbers(value, variable.name)
    width = 1 if found.ndim == 1 else len(found)
    if width != variable.width:
        raise DataError(
            f"{variable.name} has {width} columns here, but {variable.width} in the fit."
        )
    return found[0] if found.ndim == 2 and width == 1 else found


def _check_distinct(table: Table, read: Iterable[str], design: Design) -> None:
    """If a model has both `x` and `X`, rows that lack one must not give the other for it."""
    for name in read:
        if not table.has(name) and table.find(name) in design.reads:
            raise table.absent(name)
