"""Whole formulas: the response, the parts, the dot, and R's update()."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from glmkit.errors import FormulaError, LimitError
from glmkit.formula.limits import MAX_TERMS
from glmkit.formula.nodes import Call, Chain, Name, Node, Number, Unary, variable_names
from glmkit.formula.parser import parse, precedence
from glmkit.formula.roles import GroupTerm, absorbed_terms, check_roles, group_terms, with_colons
from glmkit.formula.smooths import SmoothTerm, smooth_term
from glmkit.formula.terms import Terms, expand, grouping_role, is_offset

_DOT = Name(".")
_ONE = Number(1.0)


@dataclass(frozen=True)
class Formula:
    """A response, if there is one, and the right side cut at each `|`."""

    response: Node | None
    sides: tuple[Node, ...]
    absorbed: Node | None = None  # what follows the bar, where that is not a second part

    @cached_property
    def text(self) -> str:
        right = " | ".join(side.text for side in (*self.sides, self.absorbed) if side is not None)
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
        parametric = {
            part.variables[i].text: part.variables[i]
            for part in self.parts
            for i in sorted({i for term in part.terms for i in term if not self.repeats(term)})
        }
        return parametric | {node.text: node for term in self.smooths for node in term.variables}

    @cached_property
    def smooths(self) -> tuple[SmoothTerm, ...]:
        """The s() and te() terms, in the order written."""
        nodes = (node for part in self.parts for node in part.grouped)
        return tuple(
            smooth_term(n) for n in nodes if isinstance(n, Call) and grouping_role(n) == "smooth"
        )

    @cached_property
    def group_terms(self) -> tuple[GroupTerm, ...]:
        """The random terms and strata in the order written, and then the absorbed factors."""
        nodes = [n for part in self.parts for n in part.grouped if grouping_role(n) != "smooth"]
        found = [term for node in nodes for term in group_terms(node)]
        if strata := [key for term in found if term.role == "strata" for key in term.keys]:
            found = [term for term in found if term.role != "strata"]
            found.append(GroupTerm("strata", tuple(dict.fromkeys(strata))))
        if self.absorbed is not None:
            found += absorbed_terms(self.absorbed)
        return tuple(dict.fromkeys(found))

    @cached_property
    def removed(self) -> tuple[Node, ...]:
        """Variables that are mentioned but not used. As in R, their missing values drop rows."""
        nodes = [n for part in self.parts for n in part.variables[self.response is not None :]]
        if self.absorbed is not None:
            nodes += expand(self.absorbed).variables
        keys = {key.text for term in self.group_terms for key in term.keys}
        return tuple(
            node
            for node in nodes
            if not (node.text in self.predictors or node.text in keys)
            and not (is_offset(node) or grouping_role(node))
        )

    @cached_property
    def offsets(self) -> tuple[Node, ...]:
        """The offset() terms of all the parts."""
        return tuple(node for part in self.parts for node in part.offsets)

    def repeats(self, term: tuple[int, ...]) -> bool:
        """Is this term just the response? R leaves it out."""
        return self.response is not None and term == (0,)


@lru_cache(maxsize=64)
def effects_formula(term: GroupTerm) -> Formula:
    """What stands before the bar of a random term, as a formula. Other groupings have `~ 0`."""
    return Formula(None, (term.effects or Number(0.0),))


@lru_cache(maxsize=32)
def with_dot(formula: Formula, columns: tuple[str, ...]) -> Formula:
    """Write out `.` as the columns that neither the response nor a grouping factor uses."""
    taken = set() if formula.response is None else set(variable_names(formula.response))
    nodes = (node for side in formula.sides for node in _grouped(side))
    terms = Formula(None, tuple(nodes), formula.absorbed).group_terms
    taken |= {key.name for term in terms for key in term.keys if isinstance(key, Name)}
    others = [Name(column) for column in columns if column not in taken]
    if len(others) > MAX_TERMS:
        raise LimitError(f"The . stands for {len(others):,} terms; the limit is {MAX_TERMS:,}.")
    if _DOT in others:
        raise FormulaError("A column is named '.', which a formula cannot use. Rename it.")
    dot = _joined(others, "+") if others else _ONE
    sides = tuple(_substitute(side, dot, False) for side in formula.sides)
    return Formula(formula.response, sides, formula.absorbed)


def _grouped(node: Node) -> Iterator[Node]:
    """The random terms and strata of a side that cannot be multiplied out yet."""
    if grouping_role(node):
        yield node
    elif not isinstance(node, Call):
        for child in node.children:
            yield from _grouped(child)


def read_formula(text: str, parts: int | None = None, roles: Collection[str] = ()) -> Formula:
    """Read a formula for a model with one or two `parts`, and groupings in these `roles`.

    Without `parts`, any formula is read, and what follows a bar is taken for a second part.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f'The formula must be text such as "y ~ x", not {type(text).__name__}. '
            "It comes before the data."
        )
    return _read_formula(text, parts, tuple(roles))


@lru_cache(maxsize=256)
def _read_formula(text: str, parts: int | None, roles: tuple[str, ...]) -> Formula:
    response: Node | None
    match parse(text):
        case Chain((response, right), ("~",)):
            pass
        case Unary("~", right):
            response = None
        case _:
            raise FormulaError(f'A formula has exactly one ~, as in "y ~ x": got {text[:80]!r}.')
    sides: tuple[Node, ...] = (right,)
    if isinstance(right, Chain) and set(right.operators) == {"|"}:
        sides = right.operands
    if len(sides) > 2:
        raise FormulaError(
            "A formula has one | at most, outside brackets. Join absorbed factors with +, "
            "and put brackets around each random effect."
        )
    formula = Formula(response, sides)
    if parts == 1 and len(sides) == 2:
        check_roles([("absorbed", sides[1])], roles)
        formula = Formula(response, sides[:1], with_colons(sides[1]))
    if parts is not None:
        grouped = [node for side in formula.sides for node in _grouped(side)]
        check_roles([(str(grouping_role(node)), node) for node in grouped], roles)
    return formula


def update_formula(old: str, change: str, parts: int = 2) -> str:
    """Change a formula as R's `update` does: `.` stands for what was there.

    A change with no `|` alters only the first part of a two-part formula. Unlike R's, it can
    remove an offset. In a model with one of `parts`, what follows the bar are absorbed factors.

    >>> update_formula("y ~ a * b", ". ~ . - a:b + x")
    'y ~ a + b + x'
    >>> update_formula("y ~ a | b", "log(.) ~ . | . + z")
    'log(y) ~ a | b + z'
    >>> update_formula("y ~ a + (1 | g)", ". ~ . * b")
    'y ~ a + b + a:b + (1 | g)'
    """
    before, after = read_formula(old), read_formula(change)
    response = after.response or before.response
    if before.response is not None and after.response is not None:
        response = _substitute(after.response, before.response, True)
    olds, news = [*before.sides, before.sides[0] if parts > 1 else _ONE], [*after.sides, _DOT]
    if parts == 1:
        news[1] = with_colons(news[1])
    count = max(len(before.sides), len(after.sides))
    sides = [_updated(*pair, response) for pair in zip(olds[:count], news, strict=False)]
    if parts == 1 and sides[1:] == [_ONE]:
        sides.pop()
    return Formula(response, tuple(sides)).text


def _updated(old: Node, new: Node, response: Node | None) -> Node:
    """One side. Random terms and strata stay out of the dot, so that `.^2` leaves them alone."""
    terms = expand(old)
    if terms.grouped and _DOT in new.walk():
        old = _simplified(replace(terms, grouped=()))
        if not (isinstance(new, Chain) and new.operators[0] in ("+", "-")):
            new = Chain((new,), ())
        new = Chain((*terms.grouped, *new.operands), ("+",) * len(terms.grouped) + new.operators)
    return _simplified(expand(_substitute(new, old, True), response))


def formula_terms(formula: str, part: int = 0) -> dict[str, frozenset[str]]:
    """The label of each fixed term, with the labels of its variables. No data is needed.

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
    fixed = [*pieces, *terms.offsets] or [_ONE]
    side = _joined([*fixed, *terms.grouped], "+")
    return side if terms.intercept else Chain((side, _ONE), ("-",))
