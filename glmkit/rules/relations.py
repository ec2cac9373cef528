"""Comparisons of a column with a value or another column. A missing value matches none."""

import datetime
import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Mask
from glmkit.data.columns import Categories, Objects, Times
from glmkit.errors import DataError, warn
from glmkit.formula.labels import level_key, listing, tidied
from glmkit.rules.arrow_text import arrow_text_equals
from glmkit.rules.operands import (
    OPERAND_TYPES,
    Operand,
    by_level,
    decode,
    example,
    missing,
    single,
)

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_LEVELS_SHOWN = 20


def compare(left: Any, sign: str, right: Any, left_name: object, right_name: object) -> Mask:
    """Which rows satisfy the comparison. Each side is an `Operand` or one value."""
    two_columns = isinstance(right, OPERAND_TYPES)
    if not isinstance(left, OPERAND_TYPES):
        if two_columns:
            return compare(right, MIRRORED[sign], left, right_name, left_name)
        left = single(left)
    try:
        if two_columns:
            return _with_column(left, sign, right, left_name, right_name)
        return _with_value(left, sign, right, left_name)
    except DataError:
        raise
    except (TypeError, ValueError, OverflowError):
        absent = missing(left) | missing(right) if two_columns else missing(left)
        if absent.all():  # With no values, the dtype is an accident of how the frame was made.
            return ~absent
        other = f"{right_name}, which holds {example(right)}" if two_columns else repr(right)
        advice = "Convert the column, or compare like with like."
        if isinstance(left, Objects) and sign != "==" and isinstance(right, Number):
            advice += f""" To match the text itself, quote it: '== "{sign}{right}"'."""
        raise DataError(
            f"{left_name} holds {example(left)}, so it cannot be compared by {sign} with {other}. "
            + advice
        ) from None


def _with_value(column: Operand, sign: str, value: Any, name: object) -> Mask:
    if value is None:
        return np.zeros(1, dtype=bool)
    if isinstance(column, np.ndarray):
        return _numbers_with_value(column, sign, value)
    if isinstance(value, str):
        value = tidied(value)
    if isinstance(column, Categories):
        return _categories_with_value(column, sign, value, name)
    if isinstance(column, Objects):
        return _objects_with_value(column, sign, value)
    return _times_with_value(column, sign, value)


def _numbers_with_value(column: "np.ndarray[Any, Any]", sign: str, value: Any) -> Mask:
    if isinstance(value, str):
        value = _read_number(value)
    if not isinstance(value, int | float | Number):
        raise TypeError
    if value is True and sign == "==" and column.dtype.kind == "b":
        return column
    matches: Mask = OPERATORS[sign](column, value)
    if sign == "!=" and column.dtype.kind == "f":
        matches &= ~np.isnan(column)
    return matches


def _times_with_value(column: Times, sign: str, value: Any) -> Mask:
    if isinstance(column, pd.DatetimeIndex) and isinstance(value, str | datetime.date):
        value = pd.Timestamp(value)
        if value.tz is None:
            value = value.tz_localize(column.tz)
    elif isinstance(column, pd.TimedeltaIndex) and isinstance(value, str):
        value = pd.Timedelta(value)
    column[:0] < value  # noqa: B015 (refuses a value of another kind, which == lets pass)
    return np.asarray(OPERATORS[sign](column, value) & column.notna())


def _categories_with_value(column: Categories, sign: str, value: Any, name: object) -> Mask:
    levels = column.levels
    by_rank = sign not in ("==", "!=")
    if by_rank and not column.ordered:
        if any(isinstance(level, str) for level in levels):
            raise DataError(
                f"The categories of {name} have no order, so {sign} {value!r} has no meaning. "
                "Use .isin([...]), or make the column an ordered Categorical."
            )
        return _with_value(decode(column), sign, value, name)
    found = [levels.index(value)] if value in levels else _positions(levels, value)
    if found:
        matches: Mask = OPERATORS[sign](column.codes, found[0])
        return matches & (column.codes >= 0) if sign in ("!=", "<", "<=") else matches
    if by_rank and all(isinstance(level, Number) for level in levels) and levels == sorted(levels):
        return _with_value(decode(column), sign, value, name)
    unknown, shown = f"{value!r} is not a category of {name}", listing(levels, _LEVELS_SHOWN)
    if by_rank:
        raise DataError(f"{unknown}, so it has no place in their order. Use one of: {shown}.")
    warn(f"{unknown}, so no row equals it. The categories are: {shown}.")
    return column.codes >= 0 if sign == "!=" else np.zeros(1, dtype=bool)


def _objects_with_value(column: Objects, sign: str, value: Any) -> Mask:
    is_text = isinstance(value, str)
    if sign == "==" and is_text and (quick := arrow_text_equals(column.array, value)) is not None:
        return quick
    levels = column.levels
    if is_text and isinstance(column.array.dtype, pd.PeriodDtype):
        value = pd.Period(value, column.array.freq)
    if sign not in ("==", "!="):
        return by_level(column, [bool(OPERATORS[sign](level, value)) for level in levels])
    if levels and not is_text and all(isinstance(level, str) for level in levels):
        raise TypeError
    matches = [sign == "!="] * len(levels)
    for position in _positions(levels, value):
        matches[position] = sign == "=="
    return by_level(column, matches)


def _positions(levels: list[Any], value: Any) -> list[int]:
    """The levels that equal the value or, if it is text, that it spells."""
    return [
        position for position, level in enumerate(levels) if level == value or _spells(value, level)
    ]


def _spells(value: Any, level: Any) -> bool:
    if not isinstance(value, str | datetime.date):
        return False
    text = str(value)
    if isinstance(level, str):
        return isinstance(value, str) and level_key(level) == level_key(text)
    try:
        if isinstance(level, Number | np.bool_):
            return bool(_read_number(text) == level)
        if isinstance(level, datetime.datetime):
            return pd.Timestamp(text, tz=level.tzinfo) == level
    except ValueError:
        return False
    return str(level) == text


def _read_number(text: str) -> float:
    if text in ("True", "False"):
        return text == "True"
    if text.lstrip("+-").isdecimal():
        return int(text)
    if np.isnan(number := float(text)):
        raise ValueError
    return number


def _with_column(left: Any, sign: str, right: Any, left_name: object, right_name: object) -> Mask:
    present = ~(missing(left) | missing(right))
    ranked = [side for side in (left, right) if isinstance(side, Categories) and side.ordered]
    if sign not in ("==", "!=") and len(ranked) == 2 and left.levels == right.levels:
        return np.asarray(OPERATORS[sign](left.codes, right.codes) & present)
    for side in (left, right):
        if sign not in ("==", "!=") and isinstance(side, Categories) and not _sorts_by_value(side):
            raise DataError(
                f"To compare {left_name} {sign} {right_name}, make both ordered Categoricals "
                "with the same categories."
            )
    left, right = decode(left), decode(right)
    if len(left) != len(right):  # One side was worked out from single values.
        left, right = (
            side.repeat(len(present)) if len(side) == 1 else side for side in (left, right)
        )
    left, right = left[present], right[present]
    if left.dtype != object or right.dtype != object:
        left[:1] < right[:1]  # noqa: B015 (refuses columns of two kinds, which == lets pass)
    matches = np.zeros(len(present), dtype=bool)
    matches[present] = OPERATORS[sign](left, right)
    return matches


def _sorts_by_value(column: Categories) -> bool:
    if any(isinstance(level, str) for level in column.levels):
        return False
    return not column.ordered or column.levels == sorted(column.levels)
