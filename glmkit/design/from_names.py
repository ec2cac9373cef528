"""A design with no data, read from the names of a published model's coefficients."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from glmkit.data.dtypes import to_value
from glmkit.design.coding import Variable, lay_out
from glmkit.design.design import Design
from glmkit.design.own_functions import own_functions
from glmkit.errors import FormulaError
from glmkit.formula.contrasts import TREATMENT
from glmkit.formula.evaluate import KNOWN_NAMES, Evaluator, Memory
from glmkit.formula.formulas import read_formula
from glmkit.formula.labels import listing
from glmkit.formula.nodes import Node, variable_name, variable_names
from glmkit.formula.sample import Part, Sample
from glmkit.formula.values import LOGICAL_LEVELS, Factor, Matrix, Value, Vector, labels_of

T = TypeVar("T")


def design_from_names(
    formula: str,
    names: Iterable[str],
    *,
    levels: Mapping[str, Sequence[object]] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Design:
    """The design whose columns have these names. `Design.names` gives their order.

    No name shows a factor's reference level, so `levels` lists each factor's, reference first.
    Were it guessed, any slip in new data would pass for it.

    >>> names = ["sexM", "age", "(Intercept)"]
    >>> design_from_names("~ age + sex", names, levels={"sex": ["F", "M"]}).names
    ('(Intercept)', 'age', 'sexM')
    """
    parsed, names = read_formula(formula, 1), list(map(str, names))
    if parsed.has_dot:
        raise FormulaError("The . stands for the data's columns, and there is no data here.")
    declared = {str(key): _labels(str(key), values) for key, values in (levels or {}).items()}
    memory = Memory(functions=dict(own_functions(functions)))
    reader = _Reader(_NoRows(declared), memory)
    with np.errstate(all="ignore"):
        variables = tuple(_variable(node, reader, names) for node in parsed.predictors.values())
        for offset in parsed.parts[0].offsets:
            reader.read(offset)
    design = Design(parsed, variables, *lay_out(parsed, variables), memory=memory)
    if sorted(design.names) != sorted(names):
        extra = [name for name in names if name not in design.names]
        lacking = [name for name in design.names if name not in names]
        raise FormulaError(
            f"The coefficients do not match {parsed.text}."
            + (f" There is none for {listing(lacking)}." if lacking else "")
            + (f" The formula makes no column {listing(extra)}." if extra else "")
        )
    return replace(design, columns=tuple(reader.columns))


def _labels(name: str, values: Sequence[object]) -> tuple[str, ...]:
    labels = tuple(label for label in labels_of(to_value(values, name)) if label is not None)
    if len(set(labels)) < max(len(labels), 2):
        raise FormulaError(f"levels= needs two or more distinct levels for {name!r}.")
    return labels


class _NoRows:
    """Any column, with no rows: a factor if its levels were given, and otherwise numbers."""

    size, names = 0, ()

    def __init__(self, levels: dict[str, tuple[str, ...]]) -> None:
        self.levels = levels

    def column(self, name: str) -> Value:
        if name in self.levels:
            return Factor(np.zeros(0, int), self.levels[name])
        return Vector(np.zeros(0))


class _Reader(Evaluator):
    """Takes levels as they were given, and refuses whatever else would be learnt from rows."""

    def __init__(self, table: _NoRows, memory: Memory) -> None:
        super().__init__(table, memory)
        self.reading = ""  # the variable at hand, for messages

    def read(self, node: Node) -> Value:
        self.reading = node.label
        return self.value(node)

    def variable(self, node: Node, name: str) -> Value:
        if name in KNOWN_NAMES:
            self.memory.constants[name] = KNOWN_NAMES[name]
        return super().variable(node, name)

    def recall(self, node: Node, statistic: str, learn: Callable[[Sample], T]) -> T:
        value = self.value(node)
        if statistic == "levels" and not isinstance(value, Factor):
            raise _needs_levels(next(variable_names(node), node.label), [])
        if statistic not in ("levels", "categories", "order"):
            raise FormulaError(
                f"{self.reading} needs the {statistic.partition(' ')[0]} of {node.label} in the "
                "original data. Write the numbers out, as in I((age - 50) / 10) or "
                "ns(age, knots = c(40, 60), Boundary.knots = c(20, 80))."
            )
        if isinstance(value, Factor):
            value = replace(value, codes=np.arange(len(value.levels)))
        part = Part(node.label, value, None)
        found = learn(Sample(node.label, lambda summarise, merge: summarise(part)))
        self.memory.statistics.setdefault(node.text, {})[statistic] = found
        return found


def _variable(node: Node, reader: _Reader, names: list[str]) -> Variable:
    label = node.label
    pieces = dict.fromkeys(piece for name in names for piece in (name, *name.split(":")))
    suffixes = [piece.removeprefix(label) for piece in pieces if piece.startswith(label)]
    value = reader.read(node)
    reads = reader.reads(node)
    if isinstance(value, Factor):
        levels = reader.recall(node, "levels", lambda sample: sample.levels().in_use())
        contrast = value.contrast or TREATMENT
        return Variable(label, reads, levels, contrast=contrast.checked(label, levels))
    if isinstance(value, Matrix):
        return Variable(label, reads, None, value.names if len(value.names) > 1 else ("",))
    if value.logical or ("TRUE" in suffixes and "" not in suffixes):
        return Variable(label, reads, LOGICAL_LEVELS)
    if suffixes and "" not in suffixes and (name := variable_name(node)):
        raise _needs_levels(name, [suffix for suffix in suffixes if ":" not in suffix])
    return Variable(label, reads)


def _needs_levels(name: str, seen: list[str]) -> FormulaError:
    return FormulaError(
        f"{name} is a factor, and the coefficients do not show its reference level. "
        f"List its levels, the reference first: levels={{{name!r}: {['...', *seen]}}}."
    )
