"""The arguments that a formula's functions receive, and R's matching of them to parameters."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import FormulaError
from glmkit.formula.levels import conformed
from glmkit.formula.nodes import Call, Node
from glmkit.formula.sample import Sample
from glmkit.formula.values import Factor, Value, as_factor, labels_of, numbers

T = TypeVar("T")


class Environment(Protocol):
    def value(self, node: Node, per_row: bool = True) -> Value: ...

    def recall(self, node: Node, statistic: str, learn: Callable[[Sample], T]) -> T: ...

    def reads_rows(self, node: Node) -> bool: ...


@dataclass(frozen=True)
class Argument:
    """An expression that is evaluated when it is asked for, like a promise in R."""

    environment: Environment
    node: Node
    per_row: bool
    keyword: str | None = None

    @property
    def label(self) -> str:
        return self.node.label

    def value(self) -> Value:
        return self.environment.value(self.node, self.per_row)

    def numbers(self) -> Floats:
        return numbers(self.value(), self.label)

    def column(self) -> Floats:
        """The numbers, which must be a single column."""
        x = self.numbers()
        if x.ndim > 1 and len(x) > 1:
            raise FormulaError(f"{self.label} has {len(x)} columns where one is needed.")
        return x.reshape(-1)

    def learnt(self, statistic: str, learn: Callable[[Sample], T]) -> T:
        """A statistic of this expression, found once in the fitted data. It must be plain JSON."""
        return self.environment.recall(self.node, statistic, learn)

    def factor(self, *, tidy: bool = False) -> Factor:
        """The value as a factor whose first levels are those in use in the fitted data."""
        return conformed(as_factor(self.value()), self.levels(tidy=tidy))

    def levels(self, *, tidy: bool = False) -> Sequence[str]:
        return self.learnt("levels", lambda sample: sample.levels().in_use(tidy))

    def ranks(self, *, ordered: bool = False) -> tuple[Floats, Sequence[str]] | None:
        """Codes from 1 and their levels, if this was a factor in the fitted data."""
        value = self.value()
        declared = isinstance(value, Factor) and value.sorting != "text"
        wanted = declared and isinstance(value, Factor) and (value.ordered or not ordered)
        levels = self.learnt(
            "order" if ordered else "categories",
            lambda sample: sample.levels().labels if wanted else None,
        )
        if levels is None:
            return None
        codes = conformed(as_factor(value), levels).codes
        return np.where((codes < 0) | (codes >= len(levels)), np.nan, codes + 1.0), levels

    # Settings, such as a degree or knots, which cannot vary from row to row.

    @property
    def fixed(self) -> "Argument":
        return replace(self, per_row=False)

    def constants(self) -> Floats:
        values = self.fixed.numbers().reshape(-1)
        if np.isnan(values).any():
            raise self.wrong("numbers with none missing")
        return values

    def number(self) -> float:
        values = self.constants()
        if len(values) != 1 or not np.isfinite(values[0]):
            raise self.wrong("a single finite number")
        return float(values[0])

    def whole(self, least: int) -> int:
        value = self.number()
        if not value.is_integer() or value < least:
            raise self.wrong(f"a whole number, {least} or more")
        return int(value)

    def strings(self) -> list[str]:
        return [label for label in labels_of(self.fixed.value()) if label is not None]

    def string(self) -> str:
        labels = self.strings()
        if len(labels) != 1:
            raise self.wrong("a single value")
        return labels[0]

    def wrong(self, wanted: str) -> FormulaError:
        given = self.label if self.keyword is None else f"{self.keyword} = {self.label}"
        return FormulaError(f"In the formula, {given} must be {wanted}.")


def flag(argument: Argument | None, default: bool = False) -> bool:
    return default if argument is None else bool(argument.number())


Function: TypeAlias = Callable[..., Value]
F = TypeVar("F", bound=Function)

BUILTINS: dict[str, Function] = {}


def builtin(*names: str) -> Callable[[F], F]:
    """Let formulas call a function by these names. Its parameters are R's, with _ for a dot."""

    def register(function: F) -> F:
        BUILTINS.update(dict.fromkeys(names, function))
        return function

    return register


@dataclass(frozen=True)
class _Parameters:
    positional: tuple[str, ...]
    named: tuple[str, ...]
    required: frozenset[str]
    dots: bool


@cache
def _parameters(function: Function) -> _Parameters:
    found = inspect.signature(function).parameters.values()
    named = [p for p in found if p.kind != p.VAR_POSITIONAL]
    return _Parameters(
        positional=tuple(p.name for p in named if p.kind != p.KEYWORD_ONLY),
        named=tuple(p.name for p in named),
        required=frozenset(p.name for p in named if p.default is p.empty),
        dots=len(named) < len(found),
    )


def matched(
    function: Function, call: Call, arguments: Sequence[Argument]
) -> tuple[list[Argument], dict[str, Any]]:
    """Match as R does: by name, by the start of a name, then by position."""
    parameters = _parameters(function)
    named: dict[str, Argument] = {}
    rest = []
    for argument in arguments:
        name = argument.keyword and _parameter(parameters, call, argument.keyword)
        if not name:
            rest.append(argument)
        elif named.setdefault(name, argument) is not argument:
            raise FormulaError(f"{call.label} gives {argument.keyword} twice.")
    for name in parameters.positional:
        if rest and name not in named:
            named[name] = rest.pop(0)
    # NULL asks for the default, except in factor(exclude = NULL), whose default is NA.
    named = {k: given for k, given in named.items() if given.node.text != "NULL" or k == "exclude"}
    if rest and not parameters.dots:
        raise FormulaError(f"{call.label} has too many arguments.")
    if not parameters.required <= named.keys() or (parameters.dots and not rest):
        raise FormulaError(f"{call.label} needs more arguments.")
    return rest, named


def _parameter(parameters: _Parameters, call: Call, keyword: str) -> str | None:
    name = keyword.replace(".", "_").lower()
    if name in parameters.named:
        return name
    if parameters.dots and (call.function in ("c", "cbind") or name == "x"):
        return None
    starts = [parameter for parameter in parameters.named if parameter.startswith(name)]
    if len(starts) == 1:
        return starts[0]
    known = ", ".join(parameters.named).replace("_", ".") or "no named arguments"
    raise FormulaError(f"{call.function}() has no argument {keyword!r}. It takes {known}.")
