"""Functions that learn nothing: maths, tests and conversions."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import scipy.special

from glmkit.arrays import Floats
from glmkit.formula.arguments import BUILTINS, Argument, Function, builtin, flag
from glmkit.formula.levels import conformed
from glmkit.formula.operators import days, exactly, from_exact
from glmkit.formula.times import on_the_clock
from glmkit.formula.values import (
    Factor,
    Matrix,
    Value,
    Vector,
    as_factor,
    check_lengths,
    labelled,
    logical,
    missing,
    numeric,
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
