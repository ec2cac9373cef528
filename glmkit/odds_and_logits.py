"""Between probabilities, odds and logits. A Series or a frame keeps its labels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats
from glmkit.errors import DataError


def _convert(
    name: str, function: Callable[[Floats], Floats], given: Any, low: float, high: float
) -> Any:
    labelled = isinstance(given, pd.Series | pd.DataFrame)
    try:
        values = given.to_numpy(float, na_value=np.nan) if labelled else np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name}() needs numbers: {error}.") from None
    if (outside := (values < low) | (values > high)).any():
        rule = (
            "from 0 to 1. Divide a percentage by 100"
            if high == 1
            else "of 0 or more. For log odds use expit()"
        )
        raise DataError(f"{name}() got {values[outside][0]:g}, but needs values {rule}.")
    with np.errstate(all="ignore"):
        result = function(values)
    if isinstance(given, pd.Series):
        return pd.Series(result, given.index, name=given.name)
    if isinstance(given, pd.DataFrame):
        return pd.DataFrame(result, given.index, given.columns)
    return result if values.ndim else float(result)


def odds(p: Any) -> Any:
    """Give the odds of a probability, p / (1 - p).

    Parameters
    ----------
    p : float, array or Series

    Examples
    --------
    >>> odds(0.75), odds(1)
    (3.0, inf)
    """
    return _convert("odds", lambda p: p / (1 - p), p, 0, 1)


def probability(odds: Any) -> Any:
    """Give the probability that has these odds, odds / (1 + odds).

    Parameters
    ----------
    odds : float, array or Series

    Examples
    --------
    >>> probability([0, 3, float("inf")]).tolist()
    [0.0, 0.75, 1.0]
    """
    return _convert(
        "probability", lambda o: np.where(np.isinf(o), 1.0, o / (1 + o)), odds, 0, math.inf
    )


def logit(p: Any) -> Any:
    """Give the log odds of a probability.

    Parameters
    ----------
    p : float, array or Series

    Examples
    --------
    >>> logit(0.5)
    0.0
    """
    return _convert("logit", special.logit, p, 0, 1)


def expit(x: Any) -> Any:
    """Give the probability that has these log odds.

    Parameters
    ----------
    x : float, array or Series

    Examples
    --------
    >>> round(expit(1.1), 3)
    0.75
    """
    return _convert("expit", special.expit, x, -math.inf, math.inf)
