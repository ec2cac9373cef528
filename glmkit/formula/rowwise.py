"""Functions that learn nothing: maths, tests, conversions, and the making of vectors."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import scipy.special

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError
from glmkit.formula.arguments import BUILTINS, Argument, Function, builtin, flag
from glmkit.formula.contrasts import numbering
from glmkit.formula.levels import conformed
from glmkit.formula.nodes import Keyword, Name
from glmkit.formula.operators import check_sequence, days, exactly, from_exact, sequence
from glmkit.formula.times import on_the_clock
from glmkit.formula.values import (
    Factor,
    Matrix,
    Value,
    Vector,
    as_factor,
    check_lengths,
    labelled,
    labels_of,
    logical,
    missing,
    numeric,
    taken,
    text,
)

_NUMPY = "abs sqrt exp expm1 log2 log10 log1p sin cos tan sinh cosh tanh floor trunc sign"
_MATHS: dict[str, Callable[[Floats], Any]] = {
    **{name: getattr(np, name) for name in _NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    "ceiling": np.ceil,
    "sinpi": lambda x: scipy.special.sindg(180 * x),
    "cospi": lambda x: scipy.special.cosdg(180 * x),
    "gamma": scipy.special.gamma,
    "lgamma": scipy.special.gammaln,
    "digamma": scipy.special.digamma,
    "factorial": lambda x: scipy.special.gamma(x + 1),
    "lfactorial": lambda x: scipy.special.gammaln(x + 1),
    "plogis": scipy.special.expit,
    "qlogis": scipy.special.logit,
    "pnorm": scipy.special.ndtr,
    "qnorm": scipy.special.ndtri,
}


def _elementwise(function: Callable[..., Any], *arguments: Argument) -> Value:
    values = [argument.value() for argument in arguments]
    check_lengths(", ".join(argument.label for argument in arguments), *values)
    inputs = [argument.numbers() for argument in arguments]
    result = function(*inputs)
    if result.dtype == bool:
        return logical(result, reduce(np.logical_or, map(np.isnan, inputs)))
    return numeric(result.astype(np.float64, copy=False), *values)


@cache
def _of_numbers(function: Callable[..., Any], count: int = 1) -> Function:
    if count == 1:
        return lambda x: _elementwise(function, x)
    return lambda x, y: _elementwise(function, x, y)


BUILTINS.update({name: _of_numbers(function) for name, function in _MATHS.items()})


def numpy_function(name: str) -> Function | None:
    """`np.log` and the like: any NumPy ufunc from one or two floats to one value."""
    package, _, attribute = name.partition(".")
    ufunc = vars(np).get(attribute) if package in ("np", "numpy") else None
    if not isinstance(ufunc, np.ufunc) or ufunc.signature is not None:
        return None
    takes_floats = {"d->d", "d->?", "dd->d", "dd->?"}.intersection(ufunc.types)
    return _of_numbers(ufunc, ufunc.nin) if takes_floats else None


@builtin("I", "offset")
def identity(x: Argument) -> Value:
    return x.value()


@builtin("log")
def log(x: Argument, base: Argument | None = None) -> Value:
    if base is None:
        return _elementwise(np.log, x)
    value = base.number()
    exact = {2.0: np.log2, 10.0: np.log10}.get(value)
    return _elementwise(exact or (lambda v: np.log(v) / np.log(value)), x)


@builtin("atan2")
def atan2(y: Argument, x: Argument) -> Value:
    return _elementwise(np.arctan2, y, x)


def _rounded(x: Floats, digits: float | Floats) -> Floats:
    """The nearer of the two candidates as doubles, so that 0.15 rounds down as it does in R."""
    up = np.power(10.0, np.maximum(digits, 0))
    down = np.power(10.0, np.maximum(-digits, 0))
    scaled = x * up / down
    low, high = np.floor(scaled) * down / up, np.ceil(scaled) * down / up
    lower = (x - low < high - x) | ((x - low == high - x) & (np.floor(scaled) % 2 == 0))
    return np.where(np.abs(scaled) < 1e15, np.where(lower, low, high), x)


@builtin("round", "np.round")
def round_(x: Argument, digits: Argument | None = None) -> Value:
    places = 0 if digits is None else digits.whole(-308)
    return _elementwise(lambda v: _rounded(v, float(places)), x)


@builtin("signif")
def signif(x: Argument, digits: Argument | None = None) -> Value:
    kept = 6 if digits is None else digits.whole(1)
    return _elementwise(lambda v: _rounded(v, kept - 1 - np.floor(np.log10(np.abs(v)))), x)


@builtin("pmin")
def pmin(*values: Argument, na_rm: Argument | None = None) -> Value:
    return _elementwise(lambda *x: reduce(np.fmin if flag(na_rm) else np.minimum, x), *values)


@builtin("pmax")
def pmax(*values: Argument, na_rm: Argument | None = None) -> Value:
    return _elementwise(lambda *x: reduce(np.fmax if flag(na_rm) else np.maximum, x), *values)


@builtin("np.clip")
def clip(a: Argument, a_min: Argument, a_max: Argument) -> Value:
    return _elementwise(np.clip, a, a_min, a_max)


@builtin("xor")
def xor(x: Argument, y: Argument) -> Value:
    return _elementwise(np.logical_xor, x, y)


@builtin("is.na", "np.isnan")
def is_na(x: Argument) -> Value:
    return Vector(missing(x.value()))


@builtin("is.finite", "np.isfinite")
def is_finite(x: Argument) -> Value:
    return Vector(np.isfinite(x.column()))


@builtin("ifelse", "np.where")
def ifelse(test: Argument, yes: Argument, no: Argument) -> Value:
    """Unlike R's, it keeps the labels of a factor rather than its codes."""
    a, b = yes.value(), no.value()
    check_lengths(f"ifelse({test.label}, ...)", test.value(), a, b)
    condition = test.column()
    chosen, unknown = condition != 0, np.isnan(condition)
    if isinstance(a, Factor) or isinstance(b, Factor):
        for branch, value, other in ((yes, a, b), (no, b, a)):
            raw = isinstance(value, Factor) and value.column is not None
            if raw and not (isinstance(other, Factor) or missing(other).all()):
                branch.numbers()  # raises: the other branch shows that numbers are meant
        first = as_factor(a)
        second = conformed(as_factor(b), first.levels)
        codes = np.where(unknown, -1, np.where(chosen, first.codes, second.codes))
        columns = [value.column for value in (a, b) if isinstance(value, Factor) and value.column]
        return Factor(codes, second.levels, "text", column=columns[0] if columns else None)
    result = np.where(unknown, np.nan, np.where(chosen, yes.column(), no.column()))
    if any(isinstance(value, Vector) and value.long for value in (a, b)):
        return from_exact(np.where(unknown, np.nan, np.where(chosen, exactly(yes), exactly(no))))
    if all(isinstance(value, Vector) and value.logical for value in (a, b)):
        return logical(result == 1, np.isnan(result))
    return Vector(result)


@builtin("as.numeric", "as.double")
def as_numeric(x: Argument) -> Vector:
    if ranks := x.ranks():
        return Vector(ranks[0])
    value = x.value()
    if isinstance(value, Factor):
        return Vector(np.array([*map(_parsed, value.levels), np.nan])[value.codes])
    return Vector(x.column())


def _parsed(label: str) -> float:
    try:
        return float(label)
    except ValueError:
        return np.nan


@builtin("as.vector")
def as_vector(x: Argument) -> Value:
    return Vector(x.column()) if isinstance(x.value(), Matrix) else x.value()


@builtin("as.integer")
def as_integer(x: Argument) -> Value:
    return Vector(np.trunc(as_numeric(x).values))


@builtin("as.logical")
def as_logical(x: Argument) -> Value:
    return _elementwise(lambda v: v != 0, x)


@builtin("as.Date")
def as_date(x: Argument) -> Value:
    value = x.value()
    zone = value.zone if isinstance(value, Vector) else None
    return Vector(np.floor(on_the_clock(days(value, x.label), zone).reshape(-1)), dates=True)


def _of_text(change: Callable[[str], str]) -> Function:
    def apply(x: Argument) -> Value:
        factor = as_factor(x.value())
        return labelled(factor.codes, [change(level) for level in factor.levels], "text")

    return apply


_TEXT = {"as.character": str, "tolower": str.lower, "toupper": str.upper, "trimws": str.strip}
BUILTINS.update({name: _of_text(change) for name, change in _TEXT.items()})  # type: ignore[arg-type]


@builtin("c")
def combine(*items: Argument) -> Value:
    values = [item.fixed.value() for item in items]
    if any(isinstance(value, Factor) for value in values):
        return text([label for value in values for label in labels_of(value)])
    joined = np.concatenate([item.fixed.numbers().reshape(-1) for item in items])
    check_sequence(len(joined))
    if all(isinstance(value, Vector) and value.logical for value in values):
        return logical(joined == 1, np.isnan(joined))
    if any(isinstance(value, Vector) and value.long for value in values):
        return from_exact(np.concatenate([exactly(item.fixed) for item in items]))
    if isinstance(first := values[0], Vector) and first.dates:
        moments = [days(value, "c()", first.zone) for value in values]
        return Vector(np.concatenate(moments), dates=True, zone=first.zone)
    return Vector(joined)


@builtin("seq")
def seq(
    from_: Argument, to: Argument, by: Argument | None = None, length_out: Argument | None = None
) -> Value:
    start, stop = from_.number(), to.number()
    if length_out is None:
        return sequence(start, stop, by.number() if by else 1 if stop >= start else -1)
    if by is not None:
        raise FormulaError("seq() takes by or length.out, not both.")
    check_sequence(length_out.whole(1))
    return Vector(np.linspace(start, stop, length_out.whole(1)))


@builtin("cbind")
def cbind(*columns: Argument) -> Value:
    values = [column.value() for column in columns]
    widths = [len(value.names) if isinstance(value, Matrix) else 1 for value in values]
    blocks = [np.atleast_2d(column.numbers()) for column in columns]
    check_lengths("cbind()", *(Vector(block[0]) for block in blocks))
    size = next((len(value) for value in values if len(value) != 1), 1)
    names: list[str] = []
    for column, value in zip(columns, values, strict=True):
        bare = column.node.name if isinstance(column.node, Name) else ""
        names += value.names if isinstance(value, Matrix) else [column.keyword or bare]
    stacked = [np.broadcast_to(b, (width, size)) for b, width in zip(blocks, widths, strict=True)]
    return Matrix(np.concatenate(stacked), tuple(names) if any(names) else numbering(len(names)))


@builtin("matrix")
def matrix(
    data: Argument,
    nrow: Argument | None = None,
    ncol: Argument | None = None,
    byrow: Argument | None = None,
) -> Value:
    values = data.constants()
    rows = nrow.whole(1) if nrow else len(values) // (ncol.whole(1) if ncol else 1)
    columns = ncol.whole(1) if ncol else len(values) // max(rows, 1)
    if not rows or rows * columns != len(values):
        raise FormulaError(f"The {len(values)} values of {data.label} do not fill that matrix.")
    filled = values.reshape(rows, columns).T if flag(byrow) else values.reshape(columns, rows)
    return Matrix(filled, numbering(columns))


@builtin("[")
def index(x: Argument, i: Argument, j: Argument | None = None) -> Value:
    """Columns of a matrix, `m[, 1]`, or elements of a constant, `knots[2]`."""
    if j is None:
        value = x.fixed.value()
        if isinstance(value, Matrix):
            value = Vector(x.fixed.column())
        return taken(value, np.array(_picked(i, len(value))))
    value = x.value()
    if isinstance(value, Vector):  # scale(x) is a one-column matrix in R
        value = Matrix(x.column()[None], ("",))
    if i.node != Keyword("") or not isinstance(value, Matrix):
        raise FormulaError(f"Only whole columns of a matrix can be picked, as in {x.label}[, 1].")
    picked = _picked(j, len(value.names))
    if len(picked) == 1:
        return Vector(value.values[picked[0]])
    return Matrix(value.values[picked], tuple(value.names[k] for k in picked))


def _picked(positions: Argument, size: int) -> list[int]:
    return picked(positions.constants(), size, positions.label)


def picked(positions: Floats, size: int, name: str) -> list[int]:
    """R's positions, which count from 1 or are all negative to leave out, as Python's."""
    whole = len(positions) and (positions == np.floor(positions)).all()
    if whole and (np.abs(positions) <= size).all():
        chosen = np.abs(positions).astype(int) - 1
        if (positions > 0).all():
            return [int(i) for i in chosen]
        if (positions < 0).all() and len(rest := np.delete(np.arange(size), chosen)):
            return [int(i) for i in rest]
    raise DataError(f"{name} must be positions from 1 to {size}, or negative ones to leave out.")
