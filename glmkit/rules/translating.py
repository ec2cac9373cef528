"""A fitted model's terms as rules, for `LinearModel.from_fit`."""

import itertools
import keyword
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit.core.model import Model
from glmkit.design import Design, Term, Variable, as_table
from glmkit.design.design import OFFSET_KEYWORDS
from glmkit.design.rows import array_name
from glmkit.errors import FormulaError, GlmkitError
from glmkit.families import Link
from glmkit.formula import bases, factors
from glmkit.formula.arguments import BUILTINS, flag, matched
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.nodes import Call, Chain, Node, Unary, variable_name
from glmkit.formula.operators import days
from glmkit.formula.sample import Sample
from glmkit.formula.transforms import standardizing
from glmkit.formula.values import LOGICAL_LEVELS, Factor, Vector, numbers
from glmkit.inference.typical_values import row_columns
from glmkit.rules.effects import Computed, FitKeyword, Rules
from glmkit.rules.expressions import FUNCTIONS
from glmkit.rules.parsing import parse_effect
from glmkit.rules.predictor import Predictor

MAX_CASES = 10_000  # for one term

_SAME = ("+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=", "&", "|")
_OPERATORS = {sign: sign for sign in _SAME} | {"^": "**", "**": "**", "%%": "%", "%/%": "//"}
_KEEP_LEVELS = ("factor", "as.factor", "ordered", "as.ordered", "relevel", "C")


class _Inexpressible(Exception):
    """The expression has no counterpart among the rules."""


class Translation(NamedTuple):
    intercept: float  # on the scale of the link
    predictors: list[Predictor]


def expressible_link(model: Model, links: Collection[Link]) -> Link:
    """Give the link, if the model predicts by nothing but that link of a sum of its terms."""
    design, mean = model.design, model.response().get(None)
    if design.parts > 1 or mean is None or mean.predictor != 0:
        lack = "this model's prediction is no function of one sum of terms"
    elif model.has_implicit_intercept or (model.saves_groups and design.groupings):
        lack = "this model also has an effect for each of its groups"
    elif mean.scale not in links:
        lack = f"not the {model.family.link.name} link"
    else:
        return mean.scale
    raise GlmkitError(
        f"Rules can express one-part models with the identity, log or logit link; {lack}. "
        "Use its predict()."
    )


def translate(model: Model, multiplies: bool) -> Translation:
    """Give a predictor for each term and offset. Their effects are exponentials if `multiplies`."""
    design, writer = model.design, _Writer(model.design, multiplies)
    intercept, predictors, label = 0.0, [], ""
    try:
        for term in design.terms:
            label = term.label
            if term.smooth is not None:
                raise _Inexpressible
            own = model.solution.estimates[term.columns.start : term.columns.stop]
            if not np.isfinite(own).all() or (
                multiplies and not term.variables and abs(own[0]) > 200
            ):
                raise GlmkitError(
                    f"The term {label} cannot be expressed as rules: its estimate is aliased, "
                    "infinite or too large to exponentiate. Drop it, or centre the predictors."
                )
            if term.variables:
                predictors.append(writer.predictor(term, own))
            else:
                intercept = float(own[0])
        for node in design.parsed.parts[0].offsets:
            label = node.label
            predictors.append(writer.offset(node))
        for name in OFFSET_KEYWORDS:
            if (given := design.keywords.get(name)) is not None:
                label = f"{name}={given.label}"
                predictors.append(writer.keyword(name, given))
    except (_Inexpressible, FormulaError):
        raise GlmkitError(
            f"The term {label} cannot be expressed as rules. They can hold columns, factors, "
            "cut(), scale(), arithmetic and comparisons: write a polynomial as x + I(x^2), or "
            "use predict()."
        ) from None
    return Translation(intercept, predictors)


@dataclass(frozen=True, eq=False)
class _Writer:
    design: Design
    multiplies: bool

    @property
    def _evaluator(self) -> Evaluator:
        return Evaluator(as_table(None), self.design.memory)

    def _named(self, nodes: list[Node]) -> Predictor:
        """A predictor about one column carries its name."""
        columns = row_columns(self.design, nodes)
        return Predictor(columns[0] if len(columns) == 1 else None)

    def offset(self, node: Node) -> Predictor:
        text = self._number(node)
        return self._named([node]).apply(f"exp({text})" if self.multiplies else text)

    def keyword(self, name: str, node: Node) -> Predictor:
        """The effect of `offset=` or `exposure=`. Only a log link takes an exposure."""
        form = "exp({})" if self.multiplies and name == "offset" else "{}"
        if node == array_name(name):
            predictor, text = Predictor(name, external=True), form.format(f"@{name}")
        else:
            predictor, text = self._named([node]), form.format(self._number(node))
        fitted = Computed(text, parse_effect(text, None))
        predictor.apply(text).rules = Rules(None, default=FitKeyword(name, form, fitted))
        return predictor

    def predictor(self, term: Term, coef: np.ndarray) -> Predictor:
        """Give a case for each cell of the term's factors. Any other row predicts NaN."""
        every = list(self.design.parsed.predictors.values())
        nodes = [every[v] for v in term.variables]
        variables = [self.design.variables[v] for v in term.variables]
        slope, conditions, coding = "", [], sparse.csr_array(np.ones((1, 1)))
        for node, variable, contrasted in zip(nodes, variables, term.contrasted, strict=True):
            if variable.levels is None:
                slope += f" * {self._number(node)}"
            else:
                conditions.append(self._conditions(node, variable))
                coding = sparse.csr_array(sparse.kron(variable.coding(contrasted), coding))
            if variable.width > 1 or math.prod(map(len, conditions)) > MAX_CASES:
                raise _Inexpressible

        def effect(value: float) -> float | str:
            if not slope:
                return math.exp(value) if self.multiplies else value
            return f"exp({value!r}{slope})" if self.multiplies else f"{value!r}{slope}"

        effects = [effect(float(value)) for value in coding @ coef]
        if not conditions:
            return self._named(nodes).apply(str(effects[0]))
        # The first variable varies fastest.
        cells = [" & ".join(cell[::-1]) for cell in itertools.product(*conditions[::-1])]
        predictor = self._named(nodes) if len(conditions) == 1 else Predictor()
        subject = f"{_name(predictor.property_name or '')} "
        if not all(cell.startswith(subject) and " & " not in cell for cell in cells):
            predictor, subject = Predictor(), ""
        for cell, value in zip(cells, effects, strict=True):
            predictor.when(cell.removeprefix(subject), value)
        return predictor.otherwise("nan")

    def _conditions(self, node: Node, variable: Variable) -> list[str]:
        levels = variable.levels or ()
        while isinstance(node, Call) and self._is(node, *_KEEP_LEVELS, "I"):
            relabels = len(node.arguments) > 1 and node.function in ("factor", "ordered")
            if node.keywords[0] not in (None, "x") or (
                relabels and node.keywords[1:] not in ((None,), ("levels",))
            ):
                raise _Inexpressible
            node = node.arguments[0]
        if isinstance(node, Call) and self._is(node, "cut"):
            return self._intervals(node, levels)
        name = variable_name(node)
        text = self._number(node) if name is None else _name(name)
        if set(levels) <= set(LOGICAL_LEVELS):
            if name is not None:
                return [f"{text} == {level.title()}" for level in levels]
            return [text if level == "TRUE" else f"~{text}" for level in levels]
        if name is None:
            raise _Inexpressible
        return [f"{text} == {level!r}" for level in levels]

    def _intervals(self, call: Call, levels: tuple[str, ...]) -> list[str]:
        evaluator = self._evaluator
        _, given = matched(factors.cut, call, evaluator.arguments(call))
        edges = factors.cut_points(given["x"], given["breaks"])
        x = self._number(given["x"].node)
        right = flag(given.get("right"), default=True)
        ends = flag(given.get("include_lowest"))
        evaluator.values[given["x"].node.text] = Vector(edges)
        made, found = evaluator.value(call), {}
        if not isinstance(made, Factor) or len(made.levels) != len(edges) - 1:
            raise _Inexpressible
        for i, label in enumerate(made.levels):
            above = ">" if right and not (ends and i == 0) else ">="
            below = "<=" if right or (ends and i == len(edges) - 2) else "<"
            found[label] = (
                f"{x} {above} {_constant(edges[i])} & {x} {below} {_constant(edges[i + 1])}"
            )
        if not found.keys() >= set(levels):
            raise _Inexpressible
        return [found[level] for level in levels]

    def _is(self, call: Call, *functions: str) -> bool:
        return call.function in functions and call.function not in self.design.memory.functions

    def _learnt(self, node: Node) -> dict[str, Any]:
        return self.design.memory.statistics.get(node.text, {})

    def _zone(self, node: Node) -> str | None:
        """The time zone of the dates that `node` reads: "" if they have none, None if no dates."""
        zones = (self._learnt(part).get("zone") for part in node.walk())
        return next((zone for zone in zones if zone is not None), None)

    def _number(self, node: Node, zone: str | None = None) -> str:
        """Write one value for each row in the rules' syntax, bracketed if it needs to be.

        `zone` is that of the dates which the value meets, as `_zone` gives it.
        """
        if not row_columns(self.design, [node]):
            return self._fixed(node, zone)
        if (name := variable_name(node)) is not None:
            is_time = self._learnt(node).keys() & {"zone", "durations"}
            return f"days({_name(name)})" if is_time else _name(name)
        zone = self._zone(node)
        match node:
            case Unary("(", operand):
                return self._number(operand)
            case Unary("-" | "+" | "!" as sign, operand):
                return f"({sign.replace('!', '~')}{self._number(operand)})"
            case Chain((left, Call("c", choices)), ("%in%",)):
                listed = ", ".join(self._fixed(choice, zone) for choice in choices)
                return f"({self._number(left)} in [{listed}])"
            case Chain((first, *_), operators) if set(operators) <= _OPERATORS.keys():
                text = self._number(first, zone)
                for operator, operand in node.steps:
                    text = f"({text} {_OPERATORS[operator]} {self._number(operand, zone)})"
                return text
            case Call(_, (only,)) if self._is(node, "I", "offset"):
                return self._number(only)
            case Call(_, (only,)) if (
                self._is(node, "as.numeric", "as.double") and self._zone(only) is not None
            ):
                return self._number(only)
            case Call(function, (only,)) if function.removeprefix("np.") in FUNCTIONS and self._is(
                node, function
            ):
                return f"{function.removeprefix('np.')}({self._number(only)})"
            case Call() if self._is(node, "scale", "center", "standardize"):
                return self._scaled(node)
        raise _Inexpressible

    def _fixed(self, node: Node, zone: str | None) -> str:
        with np.errstate(all="ignore"):
            value = self._evaluator.value(node)
        if len(value) != 1:
            raise _Inexpressible
        if zone is not None:
            return _constant(days(value, node.label, zone or None)[0])
        if isinstance(value, Vector) and value.long:
            return f"({value.values[0]})"
        return (
            repr(value.levels[value.codes[0]])
            if isinstance(value, Factor)
            else _constant(numbers(value, "")[0])
        )

    def _scaled(self, call: Call) -> str:
        _, given = matched(BUILTINS[call.function], call, self._evaluator.arguments(call))
        if call.function == "center":
            centre, divisor = given["x"].learnt("centre", Sample.mean), 1.0
        else:
            centre, divisor = (bases.scaling if call.function == "scale" else standardizing)(
                **given
            )
        return f"(({self._number(given['x'].node)} - {_constant(centre)}) / {_constant(divisor)})"


def _constant(value: float) -> str:
    text = repr(float(value)).removesuffix(".0").replace("inf", "np.inf")
    return f"({text})" if value < 0 else text


def _name(column: str) -> str:
    if "`" in column:
        raise _Inexpressible
    plain = column.isidentifier() and not (
        keyword.iskeyword(column) or column.startswith("_") or column in ("nan", "np")
    )
    return column if plain else f"`{column}`"
