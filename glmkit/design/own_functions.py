"""The user's own functions in formulas, and the check that they work row by row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Integers
from glmkit.data.dtypes import to_value
from glmkit.errors import FormulaError, GlmkitError
from glmkit.formula.aggregates import SUMMARIES
from glmkit.formula.arguments import Argument
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.nodes import Call, Node
from glmkit.formula.values import Factor, Matrix, Value, labels_of, missing, numbers, taken

_SPREAD = 24  # rows, evenly spaced, on which a function is tried again


@dataclass(frozen=True)
class OwnFunction:
    """One of the user's functions. It is given NumPy arrays of its own, or single values."""

    function: Callable[..., Any]

    def __call__(self, call: Call, arguments: list[Argument]) -> Value:
        given = [_plain(argument) for argument in arguments]
        pairs = list(zip(call.keywords, given, strict=True))
        try:
            result = self.function(
                *(value for keyword, value in pairs if keyword is None),
                **{keyword: value for keyword, value in pairs if keyword is not None},
            )
        except Exception as error:
            raise FormulaError(f"{call.label} failed with {error!r}.") from error
        if result is None:
            raise FormulaError(f"{call.label} returned nothing. It must return a column.")
        return to_value(result, call.label)


def own_functions(functions: Mapping[str, Callable[..., Any]] | None) -> dict[str, OwnFunction]:
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise GlmkitError('functions= takes a dict of functions, such as {"f": f}.')
    return {name: OwnFunction(function) for name, function in functions.items()}


def _plain(argument: Argument) -> object:
    value = argument.value()
    if isinstance(value, Matrix):
        return value.values.T.copy()
    array: Any
    if isinstance(value, Factor):
        array = np.array([*value.levels, None], object)[value.codes]
    elif value.logical and value.gaps is None:
        array = value.values.copy()
    else:
        array = numbers(value, argument.label).copy()
    if len(array) != 1 or argument.environment.reads_rows(argument.node):
        return array
    single = array.tolist()[0]
    return int(single) if isinstance(single, float) and single.is_integer() else single


def check_row_by_row(evaluator: Evaluator, node: Node) -> None:
    """Refuse a function in `node` whose result for a row depends on the other rows.

    It is called again on a few rows, as `predict` would call it: in another order, and singly.
    """
    if isinstance(node, Call) and node.function in SUMMARIES - evaluator.memory.functions.keys():
        return  # learnt once, and never evaluated on new rows
    for child in node.children:
        check_row_by_row(evaluator, child)
    if not (isinstance(node, Call) and node.function in evaluator.memory.functions):
        return
    inputs = {a.text: evaluator.value(a) for a in node.arguments if evaluator.reads_rows(a)}
    size = evaluator.table.size
    if size < 2 or not inputs or any(len(value) != size for value in inputs.values()):
        return
    whole = evaluator.value(node)
    if len(whole) != size:
        raise _looks_across_rows(node)
    telling = np.unique(np.concatenate([_telling_rows(v) for v in (whole, *inputs.values())]))
    spread = np.linspace(0, size - 1, min(size, _SPREAD)).astype(int)
    for rows in (np.union1d(telling, spread)[::-1], spread[1::2], *telling[:, None]):
        again = Evaluator(evaluator.table, evaluator.memory)
        again.columns = evaluator.columns
        again.values = {text: taken(value, rows) for text, value in inputs.items()}
        try:
            found = again.value(node)
        except GlmkitError:
            continue  # predict would fail on such rows too, and not be wrong
        if not _agree(found, whole, rows):
            raise _looks_across_rows(node)


def _telling_rows(value: Value) -> Integers:
    """The ends, the extremes and a gap: where lags, trimming and filling in would show."""
    gaps = missing(value)
    keys = value.codes if isinstance(value, Factor) else np.atleast_2d(numbers(value, ""))[0]
    low, high = np.where(gaps, np.inf, keys).argmin(), np.where(gaps, -np.inf, keys).argmax()
    return np.array([0, len(value) - 1, low, high, gaps.argmax()])


def _agree(found: Value, whole: Value, rows: Integers) -> bool:
    expected = taken(whole, rows)
    if isinstance(found, Factor) or isinstance(expected, Factor):
        return labels_of(found) == labels_of(expected)
    a, b = numbers(found, "").ravel(), numbers(expected, "").ravel()
    # Vectorised arithmetic can round differently on arrays of other lengths.
    rounding = 1e-5 if expected.values.dtype == np.float32 else 1e-10
    scale = np.abs(np.nan_to_num(numbers(whole, ""), posinf=0, neginf=0)).mean()
    return a.shape == b.shape and np.allclose(a, b, rounding, rounding * scale, equal_nan=True)


def _looks_across_rows(call: Call) -> FormulaError:
    return FormulaError(
        f"{call.label} gives a row a value that depends on the other rows, or on chance, so "
        f"predictions would be wrong. Pass it what it needs of them, as in {call.function}(x, "
        "mean(x)), or compute it as a column of the data first."
    )
