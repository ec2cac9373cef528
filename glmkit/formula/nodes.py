"""The tree of an R expression, and its printing as R deparses it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from glmkit.formula.labels import number_label

KEYWORDS = frozenset(
    ["TRUE", "FALSE", "NULL", "Inf", "NaN", "NA", "NA_real_", "NA_integer_", "NA_character_"]
)
# \w leaves out combining accents and the vowel signs of South Asian scripts.
NAME_PATTERN = r"(?:[^\W\d]|\.(?![0-9]))[\w.\u0300-\u036f\u0900-\u0eff]*"

_RESERVED = KEYWORDS | {"if", "else", "repeat", "while", "function", "for", "in", "next", "break"}
_PLAIN_NAME = re.compile(f"(?!_){NAME_PATTERN}")
_UNSPACED = frozenset(["/", "^", ":", "%%", "%/%"])
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"})


class Node:
    """An expression. Brackets are nodes too, so printing never has to add any."""

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    @cached_property
    def text(self) -> str:
        """R's printing, exact enough to be parsed back to the same tree."""
        return self._print(lambda node: node.text)

    @cached_property
    def label(self) -> str:
        """R's printing in the names of terms and columns: 15 digits, and `1` for `1L`."""
        return self._print(lambda node: node.label)

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    def walk(self) -> Iterator[Node]:
        """This node and all those inside it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def map(self, change: Callable[[Node], Node]) -> Node:
        """A copy with `change` applied to each child."""
        return self

    def _print(self, show: Callable[[Node], str]) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class Name(Node):
    name: str

    def _print(self, show: Callable[[Node], str]) -> str:
        return quote_name(self.name)


@dataclass(frozen=True)
class Number(Node):
    value: float  # an int, if a double would round it
    integer: bool = False

    @cached_property
    def label(self) -> str:
        if isinstance(self.value, int):
            return str(self.value)
        return f"{self.value:.0f}" if self.integer else number_label(self.value)

    def _print(self, show: Callable[[Node], str]) -> str:
        if self.integer:
            return self.label + "L"
        exact = isinstance(self.value, int) or float(self.label) == self.value
        return self.label if exact else repr(self.value)


@dataclass(frozen=True)
class String(Node):
    value: str

    def _print(self, show: Callable[[Node], str]) -> str:
        return _quote(self.value, '"')


@dataclass(frozen=True)
class Keyword(Node):
    """One of `KEYWORDS`, or the empty word for the index left out of `m[, 1]`."""

    word: str

    def _print(self, show: Callable[[Node], str]) -> str:
        return self.word


@dataclass(frozen=True)
class Unary(Node):
    """A prefix operator, or round brackets if the operator is `(`."""

    operator: str
    operand: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    def map(self, change: Callable[[Node], Node]) -> Node:
        return Unary(self.operator, change(self.operand))

    def _print(self, show: Callable[[Node], str]) -> str:
        return self.operator + show(self.operand) + (")" if self.operator == "(" else "")


@dataclass(frozen=True)
class Chain(Node):
    """Operands joined from left to right. It is flat, so that a long sum is not a deep tree."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands

    @property
    def steps(self) -> Iterator[tuple[str, Node]]:
        """Each operator, with the operand that follows it."""
        return zip(self.operators, self.operands[1:], strict=True)

    def map(self, change: Callable[[Node], Node]) -> Node:
        return Chain(tuple(map(change, self.operands)), self.operators)

    def _print(self, show: Callable[[Node], str]) -> str:
        rest = ((op if op in _UNSPACED else f" {op} ") + show(node) for op, node in self.steps)
        return show(self.operands[0]) + "".join(rest)


@dataclass(frozen=True)
class Call(Node):
    """A call. Indexing is a call of `[`, `[[` or `$`, whose first argument is what is indexed."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[str | None, ...]
    package: str | None = None

    @property
    def children(self) -> tuple[Node, ...]:
        return self.arguments

    def map(self, change: Callable[[Node], Node]) -> Node:
        return replace(self, arguments=tuple(map(change, self.arguments)))

    def _print(self, show: Callable[[Node], str]) -> str:
        shown = [
            show(node) if keyword is None else f"{quote_name(keyword)} = {show(node)}"
            for keyword, node in zip(self.keywords, self.arguments, strict=True)
        ]
        match self.function, self.arguments:
            case "$", (_, String(column)):
                return f"{shown[0]}${quote_name(column)}"
            case ("[" | "[[") as bracket, _:
                return f"{shown[0]}{bracket}{', '.join(shown[1:])}{']' * len(bracket)}"
        package = "" if self.package is None else f"{quote_name(self.package)}::"
        return f"{package}{quote_name(self.function)}({', '.join(shown)})"


def quote_name(name: str) -> str:
    """`name` as it is typed in a formula: in backticks unless it is a plain R name."""
    return name if _PLAIN_NAME.fullmatch(name) and name not in _RESERVED else _quote(name, "`")


def _quote(text: str, mark: str) -> str:
    return mark + text.translate(_ESCAPES).replace(mark, "\\" + mark) + mark


def variable_name(node: Node) -> str | None:
    """The name under which `x`, `Q("x")` or `d$x` is looked up; None for other expressions."""
    if isinstance(node, Name):
        return node.name
    match node:
        case Call("Q", (String(name),)):
            return name
        case Call("$" | "[[" | "[", (Name(), String())):
            return node.text
    return None


def variable_names(node: Node, skipping: frozenset[str] = frozenset()) -> Iterator[str]:
    """The names that `node` uses, outside calls of the functions in `skipping`."""
    if (name := variable_name(node)) is not None:
        yield name
    elif not (isinstance(node, Call) and node.function in skipping):
        for child in node.children:
            yield from variable_names(child, skipping)
