"""Evaluate expressions on rows of data. Nothing runs but the functions registered for formulas."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from glmkit.errors import FormulaError
from glmkit.formula import factors, indicators, restricted_splines, transforms, vectors  # noqa: F401
from glmkit.formula.aggregates import SUMMARIES
from glmkit.formula.arguments import BUILTINS, Argument, Function, matched
from glmkit.formula.nodes import (
    Call,
    Chain,
    Keyword,
    Node,
    Number,
    String,
    Unary,
    variable_name,
    variable_names,
)
from glmkit.formula.operators import days, infix, prefix
from glmkit.formula.refusals import unknown_function
from glmkit.formula.rowwise import numpy_function
from glmkit.formula.sample import Sample
from glmkit.formula.times import on_the_clock
from glmkit.formula.values import Value, Vector, numbers, text
from glmkit.immutable import immutable

# The modules imported above and not used are those that fill BUILTINS.

T = TypeVar("T")

_TRUE, _FALSE = Vector(np.array([True])), Vector(np.array([False]))
_PI, _INF, _NAN = (Vector(np.array([x])) for x in (np.pi, np.inf, np.nan))
_KEYWORDS: dict[str, Value] = {
    "TRUE": _TRUE,
    "FALSE": _FALSE,
    "Inf": _INF,
    "NA": Vector(np.array([False]), gaps=np.array([True])),
    "NA_character_": text([None]),
    **dict.fromkeys(["NaN", "NA_real_", "NA_integer_"], _NAN),
}
# These are ordinary names, which a column may take over.
KNOWN_NAMES: dict[str, Value] = {
    **dict.fromkeys(["T", "True"], _TRUE),
    **dict.fromkeys(["F", "False"], _FALSE),
    **dict.fromkeys(["pi", "np.pi"], _PI),
    "np.inf": _INF,
    "np.nan": _NAN,
    "np.e": Vector(np.array([math.e])),
}
_PACKAGES = (None, "base", "stats", "splines", "rms")


class Columns(Protocol):
    size: int

    @property
    def names(self) -> Sequence[str]: ...

    def column(self, name: str) -> Value: ...


@immutable
class Memory:
    """All that evaluation takes from outside the rows. Learning fills it, then it is fixed."""

    constants: dict[str, Value] = field(default_factory=dict)  # from the caller's variables
    statistics: dict[str, dict[str, Any]] = field(default_factory=dict)  # by expression, by name
    functions: dict[str, Callable[[Call, list[Argument]], Value]] = field(default_factory=dict)
    # By expression, those of its learnt levels that the fitted rows hold. No others are saved.
    fitted_levels: dict[str, tuple[str, ...]] = field(default_factory=dict)


class Evaluator:
    """Evaluates each expression once on one table, as a pure function of its rows.

    NumPy's warnings must be off: results that are not finite are diagnosed afterwards.
    """

    def __init__(self, table: Columns, memory: Memory) -> None:
        self.table = table
        self.memory = memory
        self.values: dict[str, Value] = {}
        self.columns: dict[str, None] = {}  # those read so far, in order
        self._settings: dict[str, Value] = {}

    def value(self, node: Node, per_row: bool = True) -> Value:
        """The value of `node`. Without `per_row` it is a setting, which cannot use a column."""
        known = self.values if per_row else self._settings
        value = known.get(node.text)
        if value is None:
            name = variable_name(node)
            if name is None and node.text in self.memory.constants:  # worked out before saving
                value = self.memory.constants[node.text]
            elif name is None:
                value = self._evaluate(node, per_row)
            else:
                value = self.variable(node, name) if per_row else self.constant(node, name)
            known[node.text] = value
        return value

    def variable(self, node: Node, name: str) -> Value:
        if name in self.memory.constants:
            return self.memory.constants[name]
        self.columns[name] = None
        return self.in_fitted_zone(node, self.table.column(name))

    def in_fitted_zone(self, node: Node, value: Value) -> Value:
        """New times are read by the clock of the fitted ones, whatever zone they come in."""
        if not isinstance(value, Vector):
            return value
        zone = self.memory.statistics.get(node.text, {}).get("zone")
        if not value.dates:  # a grid of typical values gives its dates as days
            return value if zone is None else Vector(numbers(value, ""), None, True, zone or None)
        if zone is None:  # files saved before zones were, whose fits used UTC
            return replace(value, zone=None)
        if not zone:
            return Vector(on_the_clock(value.values, value.zone), dates=True)
        return Vector(days(value, node.label, zone), dates=True, zone=zone)

    def constant(self, node: Node, name: str) -> Value:
        value = self.memory.constants.get(name, KNOWN_NAMES.get(name))
        if value is None:
            raise FormulaError(f"The model has no value for {node.label}.")
        return value

    def recall(self, node: Node, statistic: str, learn: Callable[[Sample], T]) -> T:
        known = self.memory.statistics.get(node.text, {})
        if statistic not in known:
            raise FormulaError(f"The model has not learnt the {statistic} of {node.label}.")
        return cast(T, known[statistic])

    def reads(self, node: Node) -> tuple[str, ...]:
        """The columns that an evaluated `node` needs of new rows."""
        names = dict.fromkeys(variable_names(node, skipping=SUMMARIES))
        constants = self.memory.constants
        return tuple(name for name in names if name in self.columns and name not in constants)

    def reads_rows(self, node: Node) -> bool:
        return bool(self.reads(node))

    def _evaluate(self, node: Node, per_row: bool) -> Value:
        match node:
            case Number(value):
                return Vector(np.array([value]))
            case String(value):
                return text([value])
            case Keyword(word) if word in _KEYWORDS:
                return _KEYWORDS[word]
            case Unary(operator, operand):
                return prefix(operator, Argument(self, operand, per_row))
            case Chain(operands, operators):
                return infix(node.label, operators, [Argument(self, x, per_row) for x in operands])
            case Call():
                arguments = self.arguments(node, per_row)
                if node.function in self.memory.functions:
                    return self.memory.functions[node.function](node, arguments)
                function = builtin_function(node, self.table)
                dots, named = matched(function, node, arguments)
                return function(*dots, **named)
        raise FormulaError(f"{node.text or 'An empty index'} has no value that a model can use.")

    def arguments(self, call: Call, per_row: bool = True) -> list[Argument]:
        pairs = zip(call.arguments, call.keywords, strict=True)
        return [Argument(self, node, per_row, keyword) for node, keyword in pairs]


def builtin_function(call: Call, table: Columns) -> Function:
    name = call.function.replace("numpy.", "np.", 1)
    function = BUILTINS.get(name) or numpy_function(name)
    if function is None or call.package not in _PACKAGES:
        raise unknown_function(call, BUILTINS, table.names)
    return function
