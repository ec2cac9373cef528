"""R's term algebra: from the right side of a formula to its terms, in R's order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, TypeAlias

from glmkit.errors import FormulaError, LimitError
from glmkit.formula.limits import MAX_EXPANSION, MAX_ORDER, MAX_TERMS
from glmkit.formula.nodes import Call, Chain, Keyword, Name, Node, Number, String, Unary

_Term: TypeAlias = frozenset[int]
_Terms: TypeAlias = dict[_Term, None]  # a set that keeps its order


@dataclass(frozen=True)
class Terms:
    """One side of a formula, multiplied out."""

    variables: tuple[Node, ...]  # all that are mentioned, in order of first appearance
    terms: tuple[tuple[int, ...], ...]  # positions in `variables`; main effects come first
    offsets: tuple[Node, ...]
    intercept: bool
    grouped: tuple[Node, ...] = ()  # random terms, strata() and smooths: not among `terms`

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(":".join(self.variables[i].label for i in term) for term in self.terms)

    @cached_property
    def has_margin(self) -> tuple[tuple[bool, ...], ...]:
        """For each variable of each term: does an earlier term contain the rest of the term?

        If so, a factor is coded by contrasts. If not, it needs a column for every level.
        """
        earlier: set[_Term] = {frozenset()}
        holding: defaultdict[int, set[int]] = defaultdict(set)

        def contained(rest: _Term) -> bool:
            if rest in earlier:
                return True
            rarest, *others = sorted((holding[i] for i in rest), key=len)
            return bool(rarest.intersection(*others) if others else rarest)

        found = []
        for position, term in enumerate(self.terms):
            whole = frozenset(term)
            found.append(tuple(contained(whole - {i}) for i in term))
            earlier.add(whole)
            for i in term:
                holding[i].add(position)
        return tuple(found)


def expand(side: Node, response: Node | None = None) -> Terms:
    """Multiply out the right side of a formula.

    >>> from glmkit.formula.parser import parse
    >>> expand(parse("a * b + a / x - b")).labels
    ('a', 'a:b', 'a:x')
    """
    algebra = _Algebra()
    if response is not None:
        algebra.variable(response)
    terms = algebra.terms(side, adding=True)
    variables = tuple(algebra.variables)
    offsets = {i for term in terms for i in term if is_offset(variables[i])}
    grouped = {i for term in terms for i in term if grouping_role(variables[i])}
    for term in terms:
        if len(term) > 1 and (inside := term & grouped):
            node = variables[min(inside)]
            fix = "For slopes that differ by group, write (x | g) or x:factor(g)."
            if grouping_role(node) == "smooth":
                fix = "For curves that differ by group, write g + s(x, by = g); or use te(x, z)."
            raise FormulaError(
                f"{node.text} cannot be part of an interaction. Add it with +. {fix}"
            )
    apart = offsets | grouped
    kept = sorted((tuple(sorted(term)) for term in terms if apart.isdisjoint(term)), key=len)
    return Terms(
        variables,
        tuple(kept),
        tuple(variables[i] for i in sorted(offsets)),
        algebra.intercept,
        tuple(variables[i] for i in sorted(grouped)),
    )


def grouping_role(node: Node) -> str | None:
    """The role of a term that groups the rows or is a smooth, or None for any other."""
    match node:
        case Unary("(", Chain(_, ("|" | "||", *_))):
            return "random"
        case Call("strata"):
            return "strata"
        case Call("s" | "te"):
            return "smooth"
    return None


def is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "offset"


class _Algebra:
    def __init__(self) -> None:
        self.variables: list[Node] = []
        self.positions: dict[str, int] = {}
        self.intercept = True
        self.work = 0

    def variable(self, node: Node) -> _Terms:
        position = self.positions.setdefault(node.text, len(self.variables))
        if position == len(self.variables):
            self.variables.append(node)
        return {frozenset([position]): None}

    def terms(self, node: Node, adding: bool) -> _Terms:
        """The terms of `node`. `adding` is false under a minus sign, where 1 means no intercept."""
        match node:
            case Number(0 | 1) | Keyword("TRUE" | "FALSE"):
                self.intercept = adding == (node.label in ("1", "TRUE"))
                return {}
            case Keyword("NULL"):
                return {}
            case Number() | Keyword():
                raise FormulaError(
                    f"{node.text} cannot be a term. Arithmetic goes inside I(), as in I(2 * x), "
                    "and backticks around a column name such as `2020`."
                )
            case String(name):
                raise FormulaError(f"{node.text} is text, not a column: write {Name(name).text}.")
            case Unary("(" | "+", operand) if not grouping_role(node):
                return self.terms(operand, adding)
            case Unary("-", operand):
                return self.remove({}, operand, adding)
            case Chain((base, power), ("^",)):
                return self.power(node, base, power, adding)
            case Chain(_, ("+" | "-" | "*" | "/" | ":" | "%in%", *_)):
                return self.chain(node, adding)
            case Chain(_, ("|" | "||", *_)):
                raise FormulaError(
                    f"The bar in {node.text} has no meaning here. A random effect needs brackets, "
                    "as in (1 | g). For 'or', write I(a | b)."
                )
            case Chain(_, ("~", *_)) | Unary("~"):
                raise FormulaError("A formula has one ~ only.")
        return self.variable(node)

    def chain(self, node: Chain, adding: bool) -> _Terms:
        if node.operators[0] in "*/:":
            # R drops x from 1/x, 1*x and x:1 without a word.
            leading = node.operands if node.operators[0] == ":" else node.operands[:1]
            if any(isinstance(operand, Number) for operand in leading):
                _not_arithmetic(node)
        left = self.terms(node.operands[0], adding)
        for operator, operand in node.steps:
            if operator == "-":
                left = self.remove(left, operand, adding)
                continue
            if operator != "+" and isinstance(operand, Number) and operand.value not in (0, 1):
                _not_arithmetic(node)
            right = self.terms(operand, adding)
            if operator == "+":
                left |= right
            elif operator == ":":
                left = self.product(left, right)
            elif operator == "%in%":
                left = self.product(left, [_union(right)])
            elif left and operator == "*":
                left |= right | self.product(left, right)
            elif left:
                left |= self.product([_union(left)], right)
            _check_count(left)
        return left

    def remove(self, left: _Terms, operand: Node, adding: bool) -> _Terms:
        removed = self.terms(operand, not adding)
        if is_offset(operand) and not removed.keys() <= left.keys():
            raise FormulaError(
                f"There is no {operand.text} to remove. To subtract an offset, write offset(-x)."
            )
        if grouping_role(operand) and not removed.keys() <= left.keys():
            raise FormulaError(f"There is no {operand.text} to remove. Write it as in the formula.")
        for term in removed:
            left.pop(term, None)
        return left

    def power(self, node: Node, base: Node, power: Node, adding: bool) -> _Terms:
        whole = isinstance(power, Number) and power.value >= 1 and power.value.is_integer()
        if not (whole and isinstance(power, Number) and isinstance(base, Unary)):
            _not_arithmetic(node)
        result = terms = self.terms(base, adding)
        for _ in range(min(int(power.value) - 1, len(terms))):
            result = self.product(terms, result)
        return result

    def product(self, left: Iterable[_Term], right: Iterable[_Term]) -> _Terms:
        others = list(right)
        size = sum(map(len, others))
        result: _Terms = {}
        for term in left:
            self.work += size + len(term) * len(others)
            if self.work > MAX_EXPANSION:
                raise LimitError(
                    "Multiplying out the formula's terms is past the limit of "
                    f"{MAX_EXPANSION:,} steps. Use a lower power, or fewer variables."
                )
            result |= dict.fromkeys([term | other for other in others])
            _check_count(result)
        if max(map(len, result), default=0) > MAX_ORDER:
            raise LimitError(f"An interaction has more than {MAX_ORDER} variables, the limit.")
        return result


def _union(terms: _Terms) -> _Term:
    return frozenset[int]().union(*terms)


def _check_count(terms: _Terms) -> None:
    if len(terms) > MAX_TERMS:
        raise LimitError(
            f"The formula has more than {MAX_TERMS:,} terms, which is the limit. "
            "Use a lower power, or fewer variables."
        )


def _not_arithmetic(node: Node) -> NoReturn:
    raise FormulaError(
        f"In a formula, {node.text} combines terms and does no arithmetic. Write I({node.text})."
    )
