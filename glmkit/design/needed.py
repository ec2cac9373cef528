"""The part of a design's memory that prediction needs. The rest may identify people."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from glmkit.data.table import as_table
from glmkit.formula.aggregates import SUMMARIES
from glmkit.formula.evaluate import Evaluator, Memory
from glmkit.formula.nodes import Call, Node, String, variable_name, variable_names
from glmkit.formula.values import Factor, Value, Vector

_COUNT_LEVELS = ("factor", "droplevels", "ordered", "as.ordered", "relevel")  # given more arguments
_SCORE_LEVELS = ("as.numeric", "as.double", "as.integer")


def needed_memory(memory: Memory, roots: Sequence[Node]) -> Memory:
    """What these expressions need in order to be evaluated on new rows."""
    constants = dict(item for root in roots for item in _constants(memory, root))
    for name in (name for root in roots for name in variable_names(root, skipping=SUMMARIES)):
        if name in memory.constants:  # if only an element is needed, it is still no column
            constants.setdefault(name, Vector(np.zeros(0)))
    nodes = [node for root in roots for node in _evaluated(root, constants)]
    calls = [node for node in nodes if isinstance(node, Call) and node.text not in constants]
    named = {node.value for node in nodes if isinstance(node, String)}
    named.update(*(value.levels for value in constants.values() if isinstance(value, Factor)))
    counted = {a.text for c in calls if c.function in _COUNT_LEVELS for a in _beside_others(c)}
    scored = {a.text for c in calls if c.function in _SCORE_LEVELS for a in c.arguments}

    statistics: dict[str, dict[str, Any]] = {}
    for text in (node.text for node in nodes if node.text in memory.statistics):
        learnt = statistics[text] = dict(memory.statistics[text])
        if text in memory.fitted_levels:
            shown = named.union(memory.fitted_levels[text])
            for key in ("levels",) if text in scored else ("levels", "categories"):
                if learnt.get(key):
                    learnt[key] = _only(learnt[key], shown, keep_places=text in counted)
    called = {call.function for call in calls}
    return Memory(constants, statistics, {k: f for k, f in memory.functions.items() if k in called})


def _constants(memory: Memory, node: Node) -> Iterator[tuple[str, Value]]:
    """The caller's values, with `pay[1]` or `f(pay)` worked out so that `pay` is not needed."""
    if (name := variable_name(node)) is not None:
        if name in memory.constants:
            yield name, memory.constants[name]
    elif isinstance(node, Call) and node.function in SUMMARIES - memory.functions.keys():
        for setting in node.arguments[1:]:
            yield from _constants(memory, setting)
    elif _is_worked_out(memory, node):
        with np.errstate(all="ignore"):
            yield node.text, Evaluator(as_table(None), memory).value(node)
    else:
        for child in node.children:
            yield from _constants(memory, child)


def _is_worked_out(memory: Memory, node: Node) -> bool:
    if not (isinstance(node, Call) and (node.function == "[" or node.function in memory.functions)):
        return False
    names = set(variable_names(node, skipping=SUMMARIES))
    return bool(names) and names <= memory.constants.keys()


def _evaluated(node: Node, constants: dict[str, Value]) -> Iterator[Node]:
    yield node
    for child in () if node.text in constants else node.children:
        yield from _evaluated(child, constants)


def _beside_others(call: Call) -> tuple[Node, ...]:
    return call.arguments if len(call.arguments) > 1 else ()


def _only(levels: Sequence[str], shown: set[str], keep_places: bool) -> list[str]:
    if keep_places:
        return [x if x in shown else f"(not saved: {i})" for i, x in enumerate(levels, 1)]
    return [level for level in levels if level in shown]
