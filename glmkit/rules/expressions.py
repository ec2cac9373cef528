"""The parts of a parsed rule: values, and conditions on them.

There is no node for "not". Each condition knows its own opposite, so that a missing value,
which matches neither ``age < 5`` nor ``age >= 5``, does not match ``~(age < 5)`` either.
"""

import datetime
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.data.columns import Categories, Objects
from glmkit.data.dtypes import to_value
from glmkit.errors import DataError
from glmkit.formula.values import numbers
from glmkit.rules import operands
from glmkit.rules.operands import OPERAND_TYPES, Operand
from glmkit.rules.population import Origin, Population
from glmkit.rules.relations import OPPOSITE, compare

_FUNCTION_NAMES = ("abs", "sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "floor", "ceil")
FUNCTIONS = {name: getattr(np, name) for name in (*_FUNCTION_NAMES, "sin", "cos", "tan", "tanh")}
DATE_PARTS = ("year", "quarter", "month", "day", "dayofweek", "dayofyear", "hour", "days")
TEXT_TESTS: dict[str, Callable[[str, str], object]] = {
    "startswith": str.startswith,
    "endswith": str.endswith,
    "contains": lambda text, pattern: re.search(pattern, text),
}
_TIMES = (pd.DatetimeIndex, pd.TimedeltaIndex, datetime.date, datetime.timedelta)


@dataclass(frozen=True)
class Constant:
    """A number, boolean or text written in the rule."""

    value: Any

    def evaluate(self, population: Population) -> Any:
        return self.value

    def __str__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Reference:
    """A column or an external."""

    name: str
    source: Origin

    def evaluate(self, population: Population) -> Any:
        return population.value(self.name, self.source)

    def __str__(self) -> str:
        return repr(self.name)


@dataclass(frozen=True)
class Arithmetic:
    """A NumPy function of numbers, or a sum or difference of times."""

    function: np.ufunc
    arguments: "tuple[Expression, ...]"

    def evaluate(self, population: Population) -> Any:
        values = [operands.decode(operand_of(argument, population)) for argument in self.arguments]
        if self.function in (np.add, np.subtract) and all(isinstance(v, _TIMES) for v in values):
            return self._of_times(*values)
        return self.function(*map(operands.numbers, values, self.arguments))

    def _of_times(self, left: Any, right: Any) -> Any:
        if len(left) != len(right):
            left, right = (side[0] if len(side) == 1 else side for side in (left, right))
        try:
            return left + right if self.function is np.add else left - right
        except (TypeError, ValueError, OverflowError) as error:
            raise DataError(f"Cannot work out {self}: {error}") from None

    def __str__(self) -> str:
        return f"{self.function.__name__}({', '.join(map(str, self.arguments))})"


@dataclass(frozen=True)
class DatePart:
    """``date.dt.year`` and the like."""

    value: "Expression"
    part: str

    def evaluate(self, population: Population) -> Any:
        times = operands.decode(operand_of(self.value, population))
        if hasattr(times, self.part):
            return np.asarray(getattr(times, self.part))
        if operands.missing(times).all():
            return np.full(len(times), np.nan)
        raise DataError(
            f"{self.value} holds {operands.example(times)}, which have no .dt.{self.part}. "
            "Convert the column with pd.to_datetime or pd.to_timedelta."
        )

    def __str__(self) -> str:
        return f"{self.value}.dt.{self.part}"


@dataclass(frozen=True)
class Days:
    """``days(x)``: a date as days since 1970, or a duration in days, as formulas count them."""

    value: "Expression"

    def evaluate(self, population: Population) -> Floats:
        times = operands.decode(operand_of(self.value, population))
        if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
            return numbers(to_value(times, str(self.value)), str(self.value))
        return operands.numbers(times, self.value)

    def __str__(self) -> str:
        return f"days({self.value})"


@dataclass(frozen=True)
class Indicator:
    """A condition used as a number: 1, 0, or missing if it can be neither."""

    condition: "Condition"

    def evaluate(self, population: Population) -> Floats:
        fails = self.condition.opposite().matches(population)
        return np.where(self.condition.matches(population), 1.0, np.where(fails, 0.0, np.nan))

    def __str__(self) -> str:
        return "a condition"


@dataclass(frozen=True)
class Relation:
    """``left < right`` and the like."""

    left: "Expression"
    sign: str
    right: "Expression"

    def matches(self, population: Population) -> Mask:
        left, right = self.left, self.right
        return compare(
            left.evaluate(population), self.sign, right.evaluate(population), left, right
        )

    def opposite(self) -> "Condition":
        return replace(self, sign=OPPOSITE[self.sign])


@dataclass(frozen=True)
class Flag:
    """A value that is itself true or false."""

    value: "Expression"
    wanted: bool = True

    def matches(self, population: Population) -> Mask:
        flags = operands.decode(operand_of(self.value, population))
        if isinstance(flags, np.ndarray) and flags.dtype.kind == "b":
            return flags if self.wanted else ~flags
        others = flags[~(operands.missing(flags) | (flags == 0) | (flags == 1))]
        if len(others):
            raise DataError(
                f"{self.value} is used as true or false, but it holds {operands.example(others)}. "
                "Compare it with a value."
            )
        return np.asarray(flags == int(self.wanted))

    def opposite(self) -> "Condition":
        return replace(self, wanted=not self.wanted)


@dataclass(frozen=True)
class Missing:
    """``value.isna()``, or ``value.notna()``."""

    value: "Expression"
    wanted: bool = True

    def matches(self, population: Population) -> Mask:
        absent = operands.missing(operand_of(self.value, population))
        return absent if self.wanted else ~absent

    def opposite(self) -> "Condition":
        return replace(self, wanted=not self.wanted)


@dataclass(frozen=True)
class TextTest:
    """``value.str.startswith(pattern)`` and the like."""

    value: "Expression"
    test: str
    pattern: str
    wanted: bool = True

    def matches(self, population: Population) -> Mask:
        text = operand_of(self.value, population)
        if isinstance(text, Categories | Objects) and all(isinstance(t, str) for t in text.levels):
            found = (TEXT_TESTS[self.test](level, self.pattern) for level in text.levels)
            return operands.by_level(text, [bool(answer) == self.wanted for answer in found])
        if (absent := operands.missing(text)).all():
            return ~absent
        raise DataError(f".str.{self.test} needs text in every row of {self.value}.")

    def opposite(self) -> "Condition":
        return replace(self, wanted=not self.wanted)


@dataclass(frozen=True)
class Junction:
    """Conditions joined by "and" if `needs_all`, else by "or"."""

    needs_all: bool
    parts: "tuple[Condition, ...]"

    def matches(self, population: Population) -> Mask:
        join = operator.and_ if self.needs_all else operator.or_
        return reduce(join, (part.matches(population) for part in self.parts))

    def opposite(self) -> "Condition":
        return Junction(not self.needs_all, tuple(part.opposite() for part in self.parts))


@dataclass(frozen=True)
class CategoryOrCondition:
    """Text such as ``"<5"``: the category of that name if there is one, else a condition."""

    variable: Reference
    text: str
    condition: "Condition"

    def matches(self, population: Population) -> Mask:
        column = self.variable.evaluate(population)
        if isinstance(column, Categories) and self.text in column.levels:
            return compare(column, "==", self.text, self.variable, self.text)
        return self.condition.matches(population)


Expression: TypeAlias = Constant | Reference | Arithmetic | DatePart | Days | Indicator
Condition: TypeAlias = Relation | Flag | Missing | TextTest | Junction


def operand_of(value: Expression, population: Population) -> Operand:
    """Evaluate to a column, of one row if the value is the same for everyone."""
    result = value.evaluate(population)
    return result if isinstance(result, OPERAND_TYPES) else operands.single(result)
