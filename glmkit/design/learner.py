"""The evaluator that learns: it finds names and statistics as expressions ask for them."""

from collections.abc import Callable, Mapping, Sized
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.data.dtypes import is_single, to_value
from glmkit.data.table import Table, copied
from glmkit.design.scope import look_up
from glmkit.errors import DataError, FormulaError
from glmkit.formula.evaluate import KNOWN_NAMES, Evaluator, Memory
from glmkit.formula.nodes import Name, Node
from glmkit.formula.parser import parse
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

    def variable(self, node: Node, name: str) -> Value:
        if name in self.table:
            if name in self.memory.constants:
                raise _not_a_setting(node)
        elif name not in self.memory.constants:
            values = self._borrow(node, name)
            if self._is_column(values):
                self.table = self.table.with_column(name, self.table.aligned(values, name))
            else:
                self.memory.constants[name] = to_value(copied(values), name)
        return super().variable(node, name)

    def constant(self, node: Node, name: str) -> Value:
        if name in self.table:
            if name not in KNOWN_NAMES:
                raise _not_a_setting(node)
        elif name not in self.memory.constants:
            self.memory.constants[name] = to_value(copied(self._borrow(node, name)), name)
        return super().constant(node, name)

    def _borrow(self, node: Node, name: str) -> object:
        if found := look_up(self.scope, node, name):
            self.borrowed[found[0]] = None
            return found[1]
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
    return Vector(
        value.values.repeat(size), None if value.gaps is None else value.gaps.repeat(size)
    )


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
