"""Whole formulas: the response, the parts, the dot, and R's update()."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from glmkit.errors import FormulaError, LimitError
from glmkit.formula.limits import MAX_TERMS
from glmkit.formula.nodes import Call, Chain, Name, Node, Number, Unary, variable_names
from glmkit.formula.parser import parse, precedence
from glmkit.formula.terms import Terms, expand, is_offset

_DOT = Name(".")
_ONE = Number(1.0)


@dataclass(frozen=True)
class Formula:
    """A response, if there is one, and the right side cut at each `|`."""

    response: Node | None
    sides: tuple[Node, ...]

    @cached_property
    def text(self) -> str:
        right = " | ".join(side.text for side in self.sides)
        return f"~{right}" if self.response is None else f"{self.response.text} ~ {right}"

    @cached_property
    def has_dot(self) -> bool:
        return any(node == _DOT for side in self.sides for node in side.walk())

    @cached_property
    def parts(self) -> tuple[Terms, ...]:
        return tuple(expand(side, self.response) for side in self.sides)

    @cached_property
    def predictors(self) -> dict[str, Node]:
        """The variables that some term uses, by their text, in order of appearance."""
        return {
            part.variables[i].text: part.variables[i]
            for part in self.parts
            for i in sorted({i for term in part.terms for i in term if not self.repeats(term)})
        }

    @cached_property
    def removed(self) -> tuple[Node, ...]:
        """Variables that are mentioned but not used. As in R, their missing values drop rows."""
        return tuple(
            node
            for part in self.parts
            for node in part.variables[self.response is not None :]
            if node.text not in self.predictors and not is_offset(node)
        )

    def repeats(self, term: tuple[int, ...]) -> bool:
        """Is this term just the response? R leaves it out."""
        return self.response is not None and term == (0,)


@lru_cache(maxsize=32)
def with_dot(formula: Formula, columns: tuple[str, ...]) -> Formula:
    """Write out `.` as the columns that the response does not use."""
    taken = set() if formula.response is None else set(variable_names(formula.response))
    others = [Name(column) for column in columns if column not in taken]
    if len(others) > MAX_TERMS:
        raise LimitError(f"The . stands for {len(others):,} terms; the limit is {MAX_TERMS:,}.")
    if _DOT in others:
        raise FormulaError("A column is named '.', which a formula cannot use. Rename it.")
    dot = _joined(others, "+") if others else _ONE
    return Formula(formula.response, tuple(_substitute(side, dot, False) for side in formula.sides))


def read_formula(text: str, parts: int | None = None) -> Formula:
    """Read a formula. `parts` is 1, 2 for a model with a zero part, or None for either."""
    if not isinstance(text, str):
        raise FormulaError(
            f'The formula must be text such as "y ~ x", not {type(text).__name__}. '
            "It comes before the data."
        )
    return _read_formula(text, parts)


@lru_cache(maxsize=256)
def _read_formula(text: str, parts: int | None) -> Formula:
    response: Node | None
    match parse(text):
        case Chain((response, right), ("~",)):
            pass
        case Unary("~", right):
            response = None
        case _:
            raise FormulaError(f'A formula has exactly one ~, as in "y ~ x": got {text[:80]!r}.')
    if parts != 1 and isinstance(right, Chain) and set(right.operators) == {"|"}:
        if len(right.operands) > 2:
            raise FormulaError("A formula has two parts at most: y ~ count terms | zero terms.")
        return Formula(response, right.operands)
    return Formula(response, (right,))


def update_formula(old: str, change: str) -> str:
    """Change a formula as R's `update` does: `.` stands for what was there.

    A change with no `|` alters only the first part of a two-part formula. Unlike R's, it can
    remove an offset.

    >>> update_formula("y ~ a * b", ". ~ . - a:b + x")
    'y ~ a + b + x'
    >>> update_formula("y ~ a | b", "log(.) ~ . | . + z")
    'log(y) ~ a | b + z'
    """
    before, after = read_formula(old), read_formula(change)
    response = after.response or before.response
    if before.response is not None and after.response is not None:
        response = _substitute(after.response, before.response, True)
    count = max(len(before.sides), len(after.sides))
    sides = [
        _simplified(expand(_substitute(new, previous, True), response))
        for previous, new in zip((before.sides * 2)[:count], (*after.sides, _DOT), strict=False)
    ]
    return Formula(response, tuple(sides)).text


def formula_terms(formula: str, part: int = 0) -> dict[str, frozenset[str]]:
    """The label of each term, with the labels of its variables. No data is needed.

    >>> {label: sorted(names) for label, names in formula_terms("~ a / log(x)").items()}
    {'a': ['a'], 'a:log(x)': ['a', 'log(x)']}
    """
    parts = read_formula(formula).parts
    terms = parts[min(part, len(parts) - 1)]
    return {
        label: frozenset(terms.variables[i].label for i in term)
        for label, term in zip(terms.labels, terms.terms, strict=True)
    }


def _joined(nodes: Sequence[Node], operator: str) -> Node:
    return nodes[0] if len(nodes) == 1 else Chain(tuple(nodes), (operator,) * (len(nodes) - 1))


def _bracketed(node: Node, operator: str) -> Node:
    """`node`, in brackets if it would not hold together as an operand of `operator`."""
    if isinstance(node, Chain):
        loose = precedence(node.operators[0]) <= precedence(operator)
    else:
        loose = isinstance(node, Unary) and node.operator != "("
    return Unary("(", node) if loose else node


def _substitute(node: Node, dot: Node, in_calls: bool, inside: bool = False) -> Node:
    """Put `dot` in place of each `.` in `node`. `inside` is true within a call."""
    if node == _DOT:
        return dot
    if isinstance(node, Call) and not in_calls:
        return node

    def replaced(child: Node) -> Node:
        if child != _DOT or isinstance(node, Call):
            return _substitute(child, dot, in_calls, inside or isinstance(node, Call))
        if isinstance(node, Unary):
            return dot if node.operator == "(" else _bracketed(dot, "^")
        operator = node.operators[0] if isinstance(node, Chain) else "^"
        # As terms, a single variable may be raised to a power only in brackets.
        return Unary("(", dot) if operator == "^" and not inside else _bracketed(dot, operator)

    match node, dot:
        case Chain((Name("."), *rest), ("+", *_)), Chain(operands, ("+" | "-", *_)):
            return Chain((*operands, *map(replaced, rest)), dot.operators + node.operators)
    return node.map(replaced)


def _simplified(terms: Terms) -> Node:
    pieces = [
        _joined([_bracketed(terms.variables[i], ":") for i in term], ":") for term in terms.terms
    ]
    side = _joined([*pieces, *terms.offsets] or [_ONE], "+")
    return side if terms.intercept else Chain((side, _ONE), ("-",))
