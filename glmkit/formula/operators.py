"""R's operators, with R's logic for missing values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit.arrays import Floats, Mask
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.formula.arguments import Argument
from glmkit.formula.labels import collation_key, listing
from glmkit.formula.levels import conformed, positions
from glmkit.formula.limits import MAX_SEQUENCE
from glmkit.formula.times import from_the_clock, read_dates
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
    if operator == "-" and _is_long(operand.value()):
        return from_exact(-exactly(operand))
    return numeric(-x if operator == "-" else x, operand.value())


def infix(expression: str, operators: tuple[str, ...], operands: list[Argument]) -> Value:
    """Evaluate operands that are joined by operators of one precedence."""
    first = operators[0]
    if first == "%in%":
        return _among(*operands)
    if first == ":" and len(operands) == 2:
        start, stop = operands[0].number(), operands[1].number()
        return sequence(start, stop, 1 if stop >= start else -1)
    if first == "%*%":
        raise FormulaError(
            f"{expression}: a formula does not multiply matrices. Make the product a column "
            "first, as with data['new'] = X @ b."
        )
    values = [operand.value() for operand in operands]
    check_lengths(expression, *values)
    if first in _COMPARISONS:
        return _compare(first, *operands)
    if first in _ARITHMETIC:
        return _arithmetic(operators, operands)
    if set(operators) in ({"&"}, {"|"}):
        return _connect(first == "|", [operand.column() for operand in operands])
    hint = " Write & or | to compare row by row." if first[0] in "&|" else ""
    raise FormulaError(f"{expression} uses an operator that a formula cannot.{hint}")


def _arithmetic(operators: tuple[str, ...], operands: list[Argument]) -> Value:
    values = [operand.value() for operand in operands]
    first, zone = operators[0], _zone(*values)
    divides_whole = first[0] == "%" and bool(operands[1].numbers().all())
    exact = (first in "+-" or divides_whole) and any(map(_is_long, values))
    if exact:
        result, *rest = map(exactly, operands)
    else:
        result, *rest = (days(x.value(), x.label, zone) if zone else x.numbers() for x in operands)
    for operator, other in zip(operators, rest, strict=True):
        result = _ARITHMETIC[operator](result, other)
    if exact:
        return from_exact(result)
    if first in "+-" and [_is_dates(value) for value in values].count(True) == 1:
        return Vector(result.reshape(-1), dates=True, zone=zone)
    return numeric(result, *values)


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


def days(value: Value, name: str, zone: str | None = None) -> Floats:
    """Dates, or text that holds dates, as days since 1970. Those with no zone are in `zone`."""
    if isinstance(value, Factor):
        return np.append(read_dates(value.levels, name, zone), np.nan)[value.codes]
    if isinstance(value, Vector) and value.dates and value.zone is None:
        return from_the_clock(value.values, zone)
    return numbers(value, name)


def _zone(*values: Value) -> str | None:
    return next((v.zone for v in values if isinstance(v, Vector) and v.zone), None)


def _is_long(value: Value) -> bool:
    return isinstance(value, Vector) and value.long


def exactly(operand: Argument) -> NDArray[Any]:
    """Python's numbers, in which long integers lose no digits."""
    value, x = operand.value(), operand.column()
    if isinstance(value, Vector) and value.long:
        return np.where(np.isnan(x), np.nan, value.values.astype(object))
    return np.array([int(n) if n.is_integer() else n for n in x.tolist()], object)


def from_exact(exact: NDArray[Any]) -> Vector:
    """Python's numbers as integers if they all are, and otherwise as floats."""
    gaps = np.isnan(exact.astype(np.float64))
    whole = np.where(gaps, 0, exact)
    if not all(isinstance(n, int) for n in whole):
        return Vector(exact.astype(np.float64))
    fits = all(-(2**63) <= n < 2**63 for n in whole)
    return Vector(whole.astype(np.int64) if fits else whole, gaps if gaps.any() else None)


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
    gaps = np.isnan(x) | np.isnan(y)
    a, b = left.value(), right.value()
    if isinstance(a, Vector) and isinstance(b, Vector) and (a.long or b.long):
        both_whole = "f" not in (a.values.dtype.kind, b.values.dtype.kind)
        x, y = (a.values, b.values) if both_whole else (exactly(left), exactly(right))
    return logical(_COMPARISONS[operator](x, y), gaps)


def _comparable(ordering: bool, left: Argument, right: Argument) -> tuple[Floats, Floats]:
    """Numbers that compare as the two operands do."""
    a, b = left.value(), right.value()
    if zone := _zone(a, b):
        return days(a, left.label, zone), days(b, right.label, zone)
    if not (isinstance(a, Factor) or isinstance(b, Factor)):
        if ordering and (ranks := _by_rank(left, right)):
            return ranks
        return _as_precise(a, b, left.label), _as_precise(b, a, right.label)
    if _is_dates(a) or _is_dates(b):
        return days(a, left.label), days(b, right.label)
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
        zone = _zone(value, wanted)
        return Vector(np.isin(days(value, x.label, zone), days(wanted, choices.label, zone)))
    if isinstance(value, Factor) or isinstance(wanted, Factor):
        if not missing(wanted).all():
            _check_comparison(value, wanted, x.label, ordering=False)
        factor = as_factor(value)
        found = np.array([*positions(factor.levels, choices.strings()), -1]) >= 0
        found[-1] = missing(wanted).any()
        return Vector(found[factor.codes])
    if _is_long(value) or _is_long(wanted):
        found = pd.Index(exactly(x)).isin(exactly(choices.fixed))
        return Vector(np.where(missing(value), missing(wanted).any(), found))
    targets = choices.fixed.column()
    if value.values.dtype == np.float32:
        targets = targets.astype(np.float32).astype(np.float64)
    return Vector(np.isin(x.column(), targets) | (missing(value) & missing(wanted).any()))
