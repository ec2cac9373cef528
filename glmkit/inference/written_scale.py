"""Undoing the transformation in which a response is written, such as log(y + 1/2)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.design import Design, as_table, numbers
from glmkit.families import Link, as_link, power
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.nodes import Call, Chain, Node, Unary
from glmkit.inference.typical_values import row_columns

_LOG, _LOGIT = as_link("log"), as_link("logit")
_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class _Affine:
    factor: float
    shift: float = 0.0


_Step = _Affine | Link


@dataclass(frozen=True)
class Scale:
    """The functions that lead from a response to a linear predictor, the outermost first."""

    steps: tuple[_Step, ...]
    name: str
    subject: str  # what they are applied to

    @classmethod
    def written(cls, design: Design) -> "Scale":
        """Read the response. As in emmeans, a log, root or power is undone, with any shift."""
        response = design.parsed.response
        assert response is not None
        steps, inner = _peeled(design, response)
        if not any(isinstance(step, Link) for step in steps):
            return cls((), "identity", response.label)
        name = response.label.replace(inner.label, "mu").removesuffix("(mu)").removeprefix("np.")
        return cls(tuple(steps), name, inner.label)

    @classmethod
    def plain(cls, subject: str, unit: float = 1.0) -> "Scale":
        """Make the scale of values that have only been multiplied by a unit."""
        return cls(() if unit == 1 else (_Affine(1 / unit),), "identity", subject)

    def under(self, link: Link) -> "Scale":
        """Add a model's link."""
        if link.name == "identity":
            return self
        name = f"{link.name}({self.name})" if self.name != "identity" else link.name
        return Scale((link, *self.steps), name, self.subject)

    @property
    def link(self) -> Link:
        """All the steps as one function."""
        if len(self.steps) == 1 and isinstance(self.steps[0], Link):
            return self.steps[0]
        if not self.steps:
            return as_link("identity")
        return Link(self.name, self._forward, partial(self._back, 0), partial(self._back, 1))

    @property
    def log_ratio(self) -> float | None:
        """What turns a difference on this scale into a log ratio, of means or else of odds."""
        links = [i for i, step in enumerate(self.steps) if isinstance(step, Link)]
        if not links or self.steps[links[0]] not in (_LOG, _LOGIT):
            return None
        outer, inner = self.steps[: links[0]], self.steps[links[0] + 1 :]
        rate = 1 / math.prod(step.factor for step in outer if isinstance(step, _Affine))
        for step in inner:  # the log of a power is a multiple of the log
            if self.of_odds or not (isinstance(step, Link) and step.exponent):
                return None
            rate /= step.exponent
        return rate

    @property
    def of_odds(self) -> bool:
        return _LOGIT in self.steps

    def _forward(self, values: Floats) -> Floats:
        for step in reversed(self.steps):
            linear = isinstance(step, _Affine)
            values = step.factor * values + step.shift if linear else step.link(values)  # type: ignore[union-attr]
        return values

    def _back(self, order: int, values: Floats) -> Floats:
        """Give the inverse, or for an order of 1 its derivative."""
        slope = np.ones_like(values)
        for step in self.steps:
            if isinstance(step, _Affine):
                values, slope = (values - step.shift) / step.factor, slope / step.factor
            else:
                inside = np.maximum(values, 0) if step.exponent else values
                values, slope = step.inverse(inside), slope * step.derivative(inside)
        return slope if order else values


def _peeled(design: Design, node: Node, inside: bool = False) -> tuple[list[_Step], Node]:
    """Give the steps round an expression, and what they are applied to.

    `inside` a log or a root, a multiple is the user's own unit and stays.
    """
    found = _outermost(design, node, inside)
    if found is None:
        return [], node
    steps, operand = found
    inside = inside or any(isinstance(step, Link) for step in steps)
    more, inner = _peeled(design, operand, inside)
    return [*steps, *more], inner


def _outermost(design: Design, node: Node, inside: bool) -> tuple[list[_Step], Node] | None:
    varying = [i for i, child in enumerate(node.children) if row_columns(design, [child])]
    if len(varying) != 1 or not isinstance(node, Call | Chain | Unary):
        return None
    operand = node.children[varying[0]]
    if isinstance(node, Unary):
        signs = {"(": [], "+": [], "-": [_Affine(-1.0)]}
        return (list(signs[node.operator]), operand) if node.operator in signs else None
    name = node.function.removeprefix("np.") if isinstance(node, Call) else ""
    if isinstance(node, Call) and name not in (*_BASES, "sqrt", "qlogis", "logit", "I"):
        return None
    evaluator = Evaluator(as_table({}), design.memory)
    constants = [
        math.nan if child is operand else float(numbers(evaluator.value(child), child.label)[0])
        for child in node.children
    ]
    steps = (
        _arithmetic(node.operators, constants, varying[0], inside)
        if isinstance(node, Chain)
        else _function(name, constants[1:])
    )
    return None if steps is None else (steps, operand)


def _function(name: str, settings: Sequence[float]) -> list[_Step] | None:
    if name in _BASES:
        base = settings[0] if settings else _BASES[name]
        before = [] if base == math.e else [_Affine(1 / math.log(base))]
        return [*before, _LOG, *([_Affine(1.0, 1.0)] if name == "log1p" else [])]
    plain: dict[str, list[_Step]] = {"I": [], "sqrt": [as_link("sqrt")]}
    return None if settings else plain.get(name, [_LOGIT])


def _arithmetic(
    operators: Sequence[str], constants: Sequence[float], place: int, inside: bool
) -> list[_Step] | None:
    signs = [1, *(-1 if operator in "-/" else 1 for operator in operators)]
    others = [(signs[i], value) for i, value in enumerate(constants) if i != place]
    if set(operators) <= {"+", "-"}:
        return [_Affine(signs[place], sum(sign * value for sign, value in others))]
    if set(operators) <= {"*", "/"} and not inside and all(value for _, value in others):
        multiple = _Affine(math.prod(value**sign for sign, value in others))
        return [multiple] if signs[place] > 0 else [multiple, power(-1)]
    if tuple(operators) == ("^",) and place == 0 and constants[1] not in (0, 1):
        return [power(constants[1])]
    return None
