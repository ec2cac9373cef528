"""R's operators, with R's logic for missing values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.formula.arguments import Argument
from glmkit.formula.labels import collation_key, listing
from glmkit.formula.levels import conformed, positions
from glmkit.formula.limits import MAX_SEQUENCE
from glmkit.formula.untidy import check_spelling
from glmkit.formula.values import (
    Factor,
    Value,
    Vector,
    as_factor,
    check_lengths,
    logical,
    missing,
    numbers,
    numeric,
)

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": lambda x, y: x ** (y[0] if y.shape == (1,) else y),  # NumPy is quick at x ** 2.0
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def prefix(operator: str, operand: Argument) -> Value:
    if operator == "(":
        return operand.value()
    if operator == "~":
        raise FormulaError(f"A formula has one ~ only. For 'not', write !{operand.label}.")
    x = operand.numbers()
    if operator == "!":
        return logical(x == 0, np.isnan(x))
    return numeric(-x if operator == "-" else x, operand.value())


def infix(expression: str, operators: tuple[str, ...], operands: list[Argument]) -> Value:
    """Evaluate operands that are joined by operators of one precedence."""
    first = operators[0]
    if first == "%in%":
        return _among(*operands)
    if first == ":" and len(operands) == 2:
        start, stop = operands[0].number(), operands[1].number()
        return sequence(start, stop, 1 if stop >= start else -1)
    values = [operand.value() for operand in operands]
    check_lengths(expression, *values)
    if first in _COMPARISONS:
        return _compare(first, *operands)
    if first in _ARITHMETIC:
        result = operands[0].numbers()
        for operator, operand in zip(operators, operands[1:], strict=True):
            result = _ARITHMETIC[operator](result, operand.numbers())
        if first in "+-" and [_is_dates(value) for value in values].count(True) == 1:
            return Vector(result.reshape(-1), dates=True)
        return numeric(result, *values)
    if set(operators) in ({"&"}, {"|"}):
        return _connect(first == "|", [operand.column() for operand in operands])
    hint = " Write & or | to compare row by row." if first[0] in "&|" else ""
    raise FormulaError(f"{expression} uses an operator that a formula cannot.{hint}")


def sequence(start: float, stop: float, step: float) -> Vector:
    steps = (stop - start) / step if step else -1
    if steps < 0:
        raise FormulaError(f"Steps of {step:g} do not lead from {start:g} to {stop:g}.")
    check_sequence(steps + 1)
    values = start + step * np.arange(int(steps + 1e-10) + 1.0)
    return Vector(np.minimum(values, stop) if step > 0 else np.maximum(values, stop))


def check_sequence(length: float) -> None:
    if length > MAX_SEQUENCE:
        raise LimitError(f"A sequence of {length:.3g} values is past the limit, {MAX_SEQUENCE:,}.")


def days(dates: Factor, name: str) -> Floats:
    """Dates written as 2020-01-31, as days since 1970."""
    found = []
    for label in dates.levels:
        try:
            if label[4:5] != "-":
                raise ValueError(label)
            found.append(np.datetime64(label[:19], "s").astype(float) / 86_400)
        except ValueError:
            raise DataError(
                f"{name} holds {label!r}, which is not a date written as 2020-01-31. "
                "Convert other forms with pd.to_datetime(..., format=...)."
            ) from None
    return np.array([*found, np.nan])[dates.codes]


def _is_dates(value: Value) -> bool:
    return isinstance(value, Vector) and value.dates


def _connect(decisive: bool, operands: list[Floats]) -> Vector:
    """| is settled by any TRUE and & by any FALSE, even if other operands are missing."""
    settled: Mask = np.zeros(1, bool)
    unknown: Mask = np.zeros(1, bool)
    for x in operands:
        gaps = np.isnan(x)
        settled = settled | (~gaps & ((x != 0) == decisive))
        unknown = unknown | gaps
    return logical(settled == decisive, unknown & ~settled)


def _compare(operator: str, left: Argument, right: Argument) -> Vector:
    x, y = _comparable(operator not in ("==", "!="), left, right)
    if x.ndim > 1 or y.ndim > 1:
        x, y = left.column(), right.column()
    return logical(_COMPARISONS[operator](x, y), np.isnan(x) | np.isnan(y))


def _comparable(ordering: bool, left: Argument, right: Argument) -> tuple[Floats, Floats]:
    """Numbers that compare as the two operands do."""
    a, b = left.value(), right.value()
    if not (isinstance(a, Factor) or isinstance(b, Factor)):
        if ordering and (ranks := _by_rank(left, right)):
            return ranks
        return _as_precise(a, b, left.label), _as_precise(b, a, right.label)
    if _is_dates(a) or _is_dates(b):
        return _as_days(left), _as_days(right)
    if ordering and (ranks := _by_rank(left, right)):
        return ranks
    if missing(a).all() or missing(b).all():
        return np.full(len(a), np.nan), np.full(len(b), np.nan)
    for one, other, name in ((a, b, left.label), (b, a, right.label)):
        _check_comparison(one, other, name, ordering)
    first = as_factor(a)
    second = conformed(as_factor(b), first.levels)
    levels = second.levels
    order = np.arange(len(levels) + 1.0)
    if ordering:
        order[sorted(range(len(levels)), key=lambda i: collation_key(levels[i]))] = order[
            :-1
        ].copy()
    order[-1] = np.nan
    return order[first.codes], order[second.codes]


def _as_precise(value: Value, other: Value, name: str) -> Floats:
    """A constant is rounded like the float32 column that it meets, so that x == 0.1 can hold."""
    x = numbers(value, name)
    if len(value) == 1 and isinstance(other, Vector) and other.values.dtype == np.float32:
        return x.astype(np.float32).astype(np.float64)
    return x


def _as_days(operand: Argument) -> Floats:
    value = operand.value()
    return days(value, operand.label) if isinstance(value, Factor) else operand.numbers()


def _by_rank(left: Argument, right: Argument) -> tuple[Floats, Floats] | None:
    """If an operand is an ordered factor, both as positions among its levels."""
    for one, other in ((left, right), (right, left)):
        if one.environment.reads_rows(one.node) and (found := one.ranks(ordered=True)):
            ranks, levels = found
            codes = conformed(as_factor(other.value()), levels).codes
            if (codes >= len(levels)).any():
                raise DataError(f"{other.label} is not a level of {one.label}: {listing(levels)}.")
            others = np.where(codes < 0, np.nan, codes + 1.0)
            return (ranks, others) if one is left else (others, ranks)
    return None


def _check_comparison(value: Value, other: Value, name: str, ordering: bool) -> None:
    if not isinstance(value, Factor):
        return
    if ordering and value.sorting != "text":
        raise DataError(f"The levels of {name} have no order. Write ordered({name}), or use %in%.")
    if not isinstance(other, Factor):
        if ordering or value.column is not None:
            numbers(value, name)  # raises: R would compare "10" with 9 as text
    elif value.column is not None and other.column is None:
        check_spelling(value.column, value.levels, other.levels)


def _among(x: Argument, choices: Argument) -> Vector:
    value, wanted = x.value(), choices.fixed.value()
    if _is_dates(value):
        return Vector(np.isin(x.column(), _as_days(choices.fixed)))
    if isinstance(value, Factor) or isinstance(wanted, Factor):
        if not missing(wanted).all():
            _check_comparison(value, wanted, x.label, ordering=False)
        factor = as_factor(value)
        found = np.array([*positions(factor.levels, choices.strings()), -1]) >= 0
        found[-1] = missing(wanted).any()
        return Vector(found[factor.codes])
    targets = choices.fixed.column()
    if value.values.dtype == np.float32:
        targets = targets.astype(np.float32).astype(np.float64)
    return Vector(np.isin(x.column(), targets) | (missing(value) & missing(wanted).any()))
