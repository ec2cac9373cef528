"""The errors and warnings that glmkit raises, and the checks of keywords that many calls share."""

import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class GlmkitError(ValueError):
    """Base of every error that glmkit raises. The message names the cause and the fix.

    Examples
    --------
    >>> from glmkit import GlmkitError, lm
    >>> try:
    ...     lm("y ~ dose", {"y": [1, 2, 4]})
    ... except GlmkitError as error:
    ...     print(type(error).__name__)
    FormulaError
    """


class FormulaError(GlmkitError):
    """A formula or expression cannot be read, or uses a name that does not exist.

    Examples
    --------
    >>> from glmkit import lm
    >>> lm("y ~ dos", {"y": [1, 2], "dose": [0, 1]})
    Traceback (most recent call last):
    glmkit.errors.FormulaError: The data has no column 'dos'. Did you mean dose?
    """


class DataError(GlmkitError):
    """A column holds values that the model cannot use.

    Examples
    --------
    >>> from glmkit import lm
    >>> lm("y ~ x", {"y": [1, 2], "x": ["1,5", "2,5"]})
    Traceback (most recent call last):
    glmkit.errors.DataError: Column 'x' holds numbers as text...
    """


class LimitError(GlmkitError):
    """The request is past one of the documented limits.

    Examples
    --------
    >>> from glmkit import lm
    >>> lm("y ~ .^20", {"y": [1]} | {f"x{i}": [1] for i in range(60)})
    Traceback (most recent call last):
    glmkit.errors.LimitError: ...
    """


class ConvergenceError(GlmkitError):
    """No maximum of the likelihood was found.

    Examples
    --------
    >>> from glmkit import mle
    >>> mle(lambda a: a, 0)
    Traceback (most recent call last):
    glmkit.errors.ConvergenceError: No maximum was found...
    """


class GlmkitWarning(UserWarning):
    """A result was given, but something about it can change a conclusion.

    Examples
    --------
    >>> import warnings
    >>> from glmkit import GlmkitWarning, glm
    >>> with warnings.catch_warnings(action="error", category=GlmkitWarning):
    ...     glm("y ~ x", {"x": [0, 0, 1, 1], "y": [0, 1, 1, 1]}, family="binomial")
    Traceback (most recent call last):
    glmkit.errors.GlmkitWarning: The data are separated by x...
    """


_silenced: ContextVar[bool] = ContextVar("silenced", default=False)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silence `warn` in this thread alone, for work that counts what it would warn of."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)


def warn(message: str) -> None:
    """Issue a `GlmkitWarning` from the user's own line."""
    if _silenced.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("glmkit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GlmkitWarning, stacklevel=level)


def one_of(keyword: str, value: object, choices: Collection[T]) -> T:
    """Give the choice that a keyword's value names, whatever its case, or refuse the value."""
    for choice in choices:
        if isinstance(value, str | int) and str(choice).lower() == str(value).lower():
            return choice
    raise GlmkitError(f"{keyword}= must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def whole_number(keyword: str, value: Any, least: int, most: int | None = None) -> int:
    """Give a keyword's value as an int, or refuse it."""
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if is_whole and least <= value and (most is None or value <= most):
        return int(value)
    allowed = f", {least} or more" if most is None else f" from {least} to {most:,}"
    raise GlmkitError(f"{keyword} must be a whole number{allowed}; got {value!r}.")


def random_generator(rng: Any) -> np.random.Generator:
    """Read the `rng` keyword."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise GlmkitError(f"rng must be a NumPy Generator or a seed; got {rng!r}.") from None
