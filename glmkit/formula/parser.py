"""Read R's expression syntax, with R's precedence."""

import math
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, NoReturn

from glmkit.errors import FormulaError, LimitError
from glmkit.formula.limits import MAX_DEPTH, MAX_LENGTH
from glmkit.formula.nodes import (
    KEYWORDS,
    NAME_PATTERN,
    Call,
    Chain,
    Keyword,
    Name,
    Node,
    Number,
    String,
    Unary,
)

_TOKEN = re.compile(
    rf"""(?P<space>[\s\ufeff]+|\#[^\n]*)
    |(?P<number>0[xX][0-9a-fA-F]{{1,13}}L?|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<name>{NAME_PATTERN})
    |(?P<quoted>`(?:[^`\\]|\\.)+`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%[^%\s]*%|\*\*|::|<-|[<>=!]=|&&|\|\||\[\[|.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(
    r"\\(?:[uU]\{([0-9a-fA-F]{1,8})\}|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})"
    r"|U([0-9a-fA-F]{1,8})|(.))",
    re.DOTALL,
)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"} | {mark: mark for mark in "\\'\"` "}

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LEVELS = [("~",), ("|", "||"), ("&", "&&"), ("!",), COMPARISONS, ("+", "-"), ("*", "/"), ("%",)]
_LEVELS += [(":",), ("sign",), ("^",)]
_PRECEDENCE = {operator: rank for rank, level in enumerate(_LEVELS, 1) for operator in level}
_PREFIXES = {"~": "~", "!": "!", "+": "sign", "-": "sign"}
_CLOSING = {"(": ")", "[": "]", "[[": "]"}
_HINTS = {
    "=": "Compare with ==.",
    "<-": "To compare with a negative number, leave a space: x < -1.",
    "[": "Write a vector as c(1, 2, 3).",
    "and": "Write & for 'and'.",
    "or": "Write | for 'or'.",
    "/": "Write %/% for whole-number division.",
    "%": "Write %% for a remainder, and put backticks around a name such as `50%`.",
    "@": "Make a product of matrices a column of the data first.",
    "`": "The backtick is never closed.",
    **dict.fromkeys("\"'", "The quote is never closed."),
    **dict.fromkeys("\u201c\u201d\u2018\u2019", "Use straight quotes."),
    **dict.fromkeys("\u2212\u2013\u2014", "Type a plain minus sign."),
    **dict.fromkeys("\u223c\u02dc\uff5e", "Type a plain ~."),
}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def precedence(operator: str) -> int:
    """How tightly a binary operator binds; 0 for anything else."""
    if len(operator) > 1 and operator[0] == "%":
        return _PRECEDENCE["%"]
    return 0 if operator in ("!", "%", "sign") else _PRECEDENCE.get(operator, 0)


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    """Read one R expression.

    >>> parse("y~log( x+1 )+I(x**2)").text
    'y ~ log(x + 1) + I(x^2)'
    """
    if len(text) > MAX_LENGTH:
        raise LimitError(
            f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. "
            "Write . for all the other columns."
        )
    return _Parser(text).whole()


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text):
        if found.lastgroup != "space":
            yield _Token(str(found.lastgroup), "^" if found[0] == "**" else found[0], found.start())
            if found[0] in ("'", '"', "`"):  # never closed, so parsing will stop here
                break
    yield from [_Token("end", "", len(text.rstrip()))] * 2


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(
            f"The formula is nested more than {MAX_DEPTH} deep, which is the limit. "
            "Compute the inner part as a column of the data."
        )


def _shallow(node: Node) -> Node:
    _check_depth(node.depth)
    return node


class _Parser:
    """A precedence-climbing parser."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_tokens(text))
        self.position = 0
        self.depth = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def take(self) -> _Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, symbol: str) -> bool:
        found = self.next.text == symbol
        self.position += found
        return found

    def whole(self) -> Node:
        node = self.expression(0)
        if self.next.kind != "end":
            self.unexpected(self.next)
        return node

    def expression(self, floor: int) -> Node:
        """Read on while the operators bind more tightly than `floor`."""
        self.depth += 1
        _check_depth(self.depth)
        node = self.operand()
        while precedence(self.next.text) > floor:
            node = _shallow(self.chain(node))
        self.depth -= 1
        return node

    def chain(self, first: Node) -> Node:
        operator = self.take().text
        rank = precedence(operator)
        operators = [operator]
        operands = [first, self.expression(rank - 1 if operator == "^" else rank)]
        while rank != _PRECEDENCE["%"] and precedence(self.next.text) == rank:
            if operator in COMPARISONS:
                self.fail("Comparisons cannot be chained: write a < x & x < b.", self.next)
            operators.append(self.take().text)
            operands.append(self.expression(rank))
        return Chain(tuple(operands), tuple(operators))

    def operand(self) -> Node:
        token = self.take()
        if token.text in _PREFIXES:
            operand = self.expression(_PRECEDENCE[_PREFIXES[token.text]])
            return _shallow(Unary(token.text, operand))
        node = _shallow(self.atom(token))
        while self.next.text in ("$", "[", "[["):
            node = _shallow(self.index(node))
        return node

    def atom(self, token: _Token) -> Node:
        if token.text == "(":
            inner = self.expression(0)
            self.close(token)
            return Unary("(", inner)
        if token.kind == "number":
            return _number(token.text)
        if token.kind == "string":
            return String(self.unquoted(token))
        if token.text in KEYWORDS:
            return Keyword(token.text)
        package, name = None, self.name(token)
        if self.accept("::"):
            package, name = name, self.name(self.take())
        if self.next.text != "(":
            return Name(name) if package is None else self.unexpected(self.next)
        if name in ("$", "[", "[["):
            self.unexpected(token)
        return Call(name, *self.arguments(self.take()), package)

    def index(self, target: Node) -> Node:
        opening = self.take()
        if opening.text == "$":
            return Call("$", (target, String(self.name(self.take()))), (None, None))
        arguments, keywords = self.arguments(opening)
        return Call(opening.text, (target, *arguments), (None, *keywords))

    def arguments(self, opening: _Token) -> tuple[tuple[Node, ...], tuple[str | None, ...]]:
        arguments: list[Node] = []
        keywords: list[str | None] = []
        more = self.next.text != _CLOSING[opening.text]
        while more:
            keyword = None
            if self.tokens[self.position + 1].text == "=":
                token = self.take()
                keyword = self.unquoted(token) if token.kind == "string" else self.name(token)
                self.take()
            left_out = opening.text == "[" and self.next.text in (",", "]")
            arguments.append(Keyword("") if left_out else self.expression(0))
            keywords.append(keyword or None)
            more = self.accept(",")
        self.close(opening)
        return tuple(arguments), tuple(keywords)

    def close(self, opening: _Token) -> None:
        for _ in opening.text:
            if self.next.kind == "end":
                self.fail(f"This {opening.text} is never closed.", opening)
            if not self.accept(_CLOSING[opening.text]):
                self.unexpected(self.next)

    def name(self, token: _Token) -> str:
        if token.kind == "quoted":
            return self.unquoted(token)
        return token.text if token.kind == "name" else self.unexpected(token)

    def unquoted(self, token: _Token) -> str:
        def character(escape: re.Match[str]) -> str:
            if escape[5] in _ESCAPED:
                return _ESCAPED[escape[5]]
            point = int(escape[1] or escape[2] or escape[3] or escape[4] or "0", 16)
            if not 0 < point <= sys.maxunicode:
                self.fail(f"{escape[0]} is not an escape. Write \\\\ for a backslash.", token)
            return chr(point)

        return _ESCAPE.sub(character, token.text[1:-1])

    def unexpected(self, token: _Token) -> NoReturn:
        if token.kind == "end":
            self.fail("The formula ends too soon.", token)
        hint = _HINTS.get(token.text, "")
        if not hint and token.kind in ("name", "number"):
            hint = "Put an operator before it, or backticks around a name such as `body mass`."
        self.fail(f"Unexpected {token.text[:40]!r}. {hint}".rstrip(), token)

    def fail(self, message: str, token: _Token) -> NoReturn:
        before = self.text[: token.start].rpartition("\n")[2][-60:].replace("\t", " ")
        after = self.text[token.start :].partition("\n")[0][:30]
        raise FormulaError(f"{message}\n    {before}{after}\n    {' ' * len(before)}^")


def _number(text: str) -> Node:
    digits = text.removesuffix("L")
    value = float(int(digits, 16)) if digits[:2] in ("0x", "0X") else float(digits)
    if math.isinf(value):
        return Keyword("Inf")
    if digits.isdecimal() and 2**53 <= value < 2**128:  # an id, whose last digits count
        return Number(int(digits))
    return Number(value, integer=text.endswith("L") and value.is_integer())
