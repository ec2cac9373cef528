"""The evaluator that learns: it finds names and statistics as expressions ask for them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.data.copies import copied
from glmkit.data.dtypes import is_single, to_value
from glmkit.data.table import Table
from glmkit.design.scope import look_up
from glmkit.errors import DataError, FormulaError
from glmkit.formula.aggregates import SUMMARIES
from glmkit.formula.evaluate import KNOWN_NAMES, Evaluator, Memory
from glmkit.formula.nodes import Call, Name, Node, variable_names
from glmkit.formula.parser import parse
from glmkit.formula.refusals import check_frame_index, picks_rows
from glmkit.formula.sample import Part, Sample
from glmkit.formula.values import Factor, Matrix, Value, Vector, numbers

T = TypeVar("T")


class Partitions(Protocol):
    """Data held in pieces, which can only be summarised piece by piece."""

    @property
    def empty(self) -> Table:
        """A table with the same columns and dtypes, and no rows."""

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        """Summarise every partition, and merge the summaries in the partitions' order."""


class Learner(Evaluator):
    """Evaluates on `table`, filling `memory`.

    With `partitions`, the table is their empty one, and each statistic takes a pass over them.
    """

    table: Table

    def __init__(
        self,
        table: Table,
        memory: Memory,
        scope: Mapping[str, object],
        partitions: Partitions | None = None,
    ) -> None:
        super().__init__(table, memory)
        self.scope = scope
        self.partitions = partitions
        self.frequency: Node | None = None
        self.borrowed: dict[str, None] = {}  # the caller's variables that were used

    def in_data(self, name: str) -> bool:
        """Does the name mean a column? One with other case or spaces yields to a variable."""
        if self.table.has(name):
            return True
        if name in KNOWN_NAMES or name not in self.table:
            return False
        return look_up(self.scope, Name(name), name) is None

    def variable(self, node: Node, name: str) -> Value:
        if self.in_data(name):
            if name in self.memory.constants:
                raise _not_a_setting(node)
        elif name not in self.memory.constants:
            values = self._borrow(node, name)
            if self._is_column(values):
                self.table = self.table.with_column(name, self.table.aligned(values, name))
            else:
                self.memory.constants[name] = to_value(copied(values), name)
        return super().variable(node, name)

    def in_fitted_zone(self, node: Node, value: Value) -> Value:
        if isinstance(value, Vector) and value.dates:
            self.memory.statistics.setdefault(node.text, {})["zone"] = value.zone or ""
        if isinstance(value, Vector) and value.durations:
            self.memory.statistics.setdefault(node.text, {})["durations"] = True
        return value

    def constant(self, node: Node, name: str) -> Value:
        if self.in_data(name):
            if name not in KNOWN_NAMES:
                raise _not_a_setting(node)
        elif name not in self.memory.constants:
            self.memory.constants[name] = to_value(copied(self._borrow(node, name)), name)
        return super().constant(node, name)

    def _evaluate(self, node: Node, per_row: bool) -> Value:
        """Refuse R's ways to pick a variable's rows, or a frame's columns, with the true cause."""
        match node:
            case Call("[", (Name(owner), _, _)) | Call("[[", (Name(owner), _)):
                if not self.in_data(owner) and isinstance(d := self.scope.get(owner), pd.DataFrame):
                    check_frame_index(node, d)
            case Call("[", (_, index)) if per_row:
                if any(map(self.in_data, variable_names(node, skipping=SUMMARIES))):
                    raise picks_rows(node)
                chosen = self.value(index, per_row=False)
                is_test = isinstance(chosen, Vector) and chosen.logical
                if is_test or (self.table.blank and len(super()._evaluate(node, True)) > 1):
                    raise picks_rows(node)
        return super()._evaluate(node, per_row)

    def _borrow(self, node: Node, name: str) -> object:
        if (found := look_up(self.scope, node, name)) is not None:
            self.borrowed[name] = None
            return found
        known = KNOWN_NAMES.get(name)
        if not isinstance(known, Vector):
            raise self.table.absent(name)
        return known.values[0]

    def _is_column(self, values: object) -> bool:
        """Does the caller's variable have a value for each row?"""
        if self.partitions is not None or is_single(values) or not isinstance(values, Sized):
            return False
        return self.table.blank or len(values) == self.table.size

    def recall(self, node: Node, statistic: str, learn: Callable[[Sample], T]) -> T:
        if statistic not in self.memory.statistics.get(node.text, ()):
            found = learn(self._sample(node))
            self.memory.statistics.setdefault(node.text, {})[statistic] = found
        return super().recall(node, statistic, learn)

    def _sample(self, node: Node) -> Sample:
        value = self.value(node)
        if len(value) != self.table.size or self.partitions is None:
            whole = _part(self, node, self.frequency if len(value) == self.table.size else None)
            return Sample(node.label, lambda summarise, merge: summarise(whole))
        part = partial(_part, node=node, frequency=self.frequency)
        return Sample(
            node.label,
            lambda summarise, merge: self.reduce(lambda rows: summarise(part(rows)), merge),
        )

    def reduce(self, summarise: Callable[[Evaluator], T], merge: Callable[[T, T], T]) -> T:
        """Summarise all the rows, with what has been learnt so far."""
        if self.partitions is None:
            return summarise(self)
        return self.partitions.reduce(partial(_on_partition, summarise, self.memory), merge)


def _on_partition(summarise: Callable[[Evaluator], T], memory: Memory, table: Table) -> T:
    with np.errstate(all="ignore"):
        return summarise(Evaluator(table, memory))


def _part(evaluator: Evaluator, node: Node, frequency: Node | None) -> Part:
    value = evaluator.value(node)
    if frequency is None:
        return Part(node.label, value, None)
    counts = keyword_numbers("frequency", evaluator.value(frequency), len(value))
    check_keyword("frequency", counts[~np.isnan(counts)])
    return Part(node.label, value, counts)


def _not_a_setting(node: Node) -> FormulaError:
    return FormulaError(
        f"{node.label} is a column of the data, but is used where a fixed value is needed, "
        "such as a degree, knots or the right side of %in%. Write out the values, or put them "
        "in a variable with another name."
    )


def given_value(values: object, table: Table, name: str) -> Value:
    """A keyword given as an array, a Series or a single value."""
    return to_value(table.aligned(values, f"{name}="), name)


def full_length(name: str, value: Value, size: int) -> Vector | Factor:
    """A keyword's value for every row."""
    if isinstance(value, Matrix):
        if len(value.names) > 1:
            raise DataError(f"{name} has {len(value.names)} columns where one is needed.")
        value = Vector(value.values[0])
    if len(value) == size:
        return value
    if len(value) != 1:
        raise DataError(f"{name} has {len(value):,} values, but the data has {size:,} rows.")
    if isinstance(value, Factor):
        return Factor(value.codes.repeat(size), value.levels, value.sorting)
    gaps = None if value.gaps is None else value.gaps.repeat(size)
    return replace(value, values=value.values.repeat(size), gaps=gaps)


def keyword_numbers(name: str, value: Value, size: int) -> Floats:
    column = value.column if isinstance(value, Factor) else None
    return numbers(full_length(name, value, size), column or name)


def check_keyword(name: str, values: Floats) -> None:
    """Refuse weights, frequencies or exposures that are out of range. None is missing."""
    if name == "exposure":
        wrong = values <= 0
        rule = "positive. Leave out the rows that were never at risk"
    elif name == "frequency":
        wrong = (values < 0) | (values != np.floor(values)) | np.isinf(values)
        rule = "whole numbers, 0 or more. For other weights, use weights="
    else:
        wrong, rule = values < 0, "0 or more"
    if wrong.any():
        raise DataError(f"{name}= holds {values[wrong][0]:g}, but its values must be {rule}.")


def per_row(
    value: object,
    table: Table,
    scope: Mapping[str, object],
    name: str,
    functions: Mapping[str, Any] | None = None,
) -> Vector | Factor:
    """Evaluate a keyword given as an array, a Series or an R expression, for every row.

    `values.numbers` turns the result into floats, and `values.as_factor` into codes.
    """
    if isinstance(value, str):
        learner = Learner(table, Memory(functions=dict(functions or {})), scope)
        with np.errstate(all="ignore"):
            found = learner.value(expression(value, table))
    else:
        found = given_value(value, table, name)
    return full_length(name, found, len(found) if table.blank else table.size)


def expression(text: str, table: Table) -> Node:
    """A keyword given as text: the name of a column, even an awkward one, or an R expression."""
    return Name(text) if text in table else parse(text)


def names_in(texts: Iterable[str]) -> Iterator[str]:
    """Every name in some formulas or keywords that may be a column, the dot included."""
    for text in texts:
        yield text
        with suppress(FormulaError):  # a keyword may be an awkward name, and no expression
            yield from variable_names(parse(text))
