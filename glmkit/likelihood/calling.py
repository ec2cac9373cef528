"""Calling a user's function of the parameters, however it takes them and gives its result."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.formula.labels import listing

LogLikelihoodFunction = Callable[..., Any]


class NamedVector(np.ndarray):
    """A vector that names index too: p[0], p["mu"] and p.mu."""

    names: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[self.names.index(key) if isinstance(key, str) else key]

    def __getattr__(self, name: str) -> Any:
        if name not in self.names:
            raise AttributeError(name)
        return self[name]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def _arguments(function: LogLikelihoodFunction) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def _needed(function: LogLikelihoodFunction) -> list[str]:
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [a.name for a in _arguments(function) if a.default is a.empty and a.kind not in starred]


def read_start(loglik: LogLikelihoodFunction, start: Any) -> tuple[tuple[str, ...], Floats]:
    """Give the parameters' names and first values."""
    named = isinstance(start, Mapping | pd.Series)
    try:
        values = np.atleast_1d(np.array([v for _, v in start.items()] if named else start, float))
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise GlmkitError(
            f'start needs one finite number for each parameter, as in {{"rate": 1.0}}; got '
            f"{start!r}."
        )
    own = _needed(loglik)
    if not named and len(own) != len(values):
        own = [f"theta{i}" for i in range(len(values))]
    return tuple(map(str, start.keys() if named else own)), values


class UserFunction:
    """A function of one vector, which gives NaN outside the parameters' range.

    What the function does at the start shows what is normal for it. An error there is the user's
    to see. Later, an error or a new invalid operation means that a step has left the range:
    `math.log` raises, and pandas would leave the NaN out of a sum.
    """

    def __init__(
        self, function: LogLikelihoodFunction, names: tuple[str, ...], start: Floats
    ) -> None:
        self.function, self.names = function, names
        self.name = getattr(function, "__name__", "loglik")
        arguments, needed = _arguments(function), _needed(function)
        kinds = {argument.kind for argument in arguments}
        takes_all = (
            set(names) <= {a.name for a in arguments} or inspect.Parameter.VAR_KEYWORD in kinds
        )
        if takes_all and set(needed) <= set(names):
            self.way = "names"
        elif inspect.Parameter.VAR_POSITIONAL in kinds and not needed:
            self.way = "positions"
        elif len(needed) > 1 or (needed and needed[0] in names and len(names) > 1):
            raise GlmkitError(
                f"The function takes {listing(needed)}, but start names {listing(names)}."
            )
        else:
            self.way = "vector"
        try:
            self.invalid_is_normal = self._call(start)[1]
        except (IndexError, TypeError):
            if len(names) > 1 or self.way != "names":
                raise
            self.way = "vector"  # a single parameter that is read as p[0]
            self.invalid_is_normal = self._call(start)[1]

    def _call(self, at: Floats) -> tuple[Any, bool]:
        invalid: list[object] = []
        with np.errstate(all="ignore", invalid="call", call=lambda kind, _: invalid.append(kind)):
            if self.way == "names":
                result = self.function(**dict(zip(self.names, at, strict=True)))
            elif self.way == "positions":
                result = self.function(*at)
            else:
                vector = at.copy().view(NamedVector)
                vector.names = self.names
                result = self.function(vector)
        return result, bool(invalid)

    def __call__(self, at: Floats, shape: tuple[int, ...] = ()) -> Floats:
        """Give an array of this shape or, with none, of any."""
        try:
            result, invalid = self._call(at)
        except (ArithmeticError, ValueError):
            return np.full(shape, np.nan)
        if invalid and not self.invalid_is_normal:
            return np.full(shape, np.nan)
        names = list(self.names)
        if shape and isinstance(result, Mapping):
            result = [result.get(name) for name in names]
        elif (
            shape
            and isinstance(result, pd.Series | pd.DataFrame)
            and set(result.index) == set(names)
        ):
            result = (
                result.loc[names] if result.ndim == 1 else pd.DataFrame(result).loc[names, names]
            )
        values = np.asarray(result)
        if values.dtype.kind not in "iuf" or (shape and values.size != math.prod(shape)):
            wanted = f"numbers of shape {shape}" if shape else "a number"
            raise GlmkitError(f"{self.name}() must return {wanted}; it returned {result!r}.")
        return values.astype(float).reshape(shape or values.shape)
