"""The model matrix, written out in full."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.design import Design, Frame
from glmkit.design.learning import learn
from glmkit.design.scope import caller_scope
from glmkit.design.tiles import term_columns
from glmkit.errors import LimitError
from glmkit.formula.limits import MAX_CELLS
from glmkit.habits import guided


@guided
def model_matrix(
    formula: str,
    data: object = None,
    *,
    contrasts: object = None,
    subset: object = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> pd.DataFrame:
    """The columns that a formula makes, with R's names and in R's order.

    Parameters
    ----------
    formula : str
        An R formula. The response is optional; if given, its missing values drop rows too.
    data : DataFrame, dict or table, optional
        Names that are not among its columns are taken from the caller's variables.
    contrasts : str or dict, optional
        "treatment", "sum", "helmert" or "poly" for all factors, or a dict from a
        factor to one of these or to a matrix.
    subset : str or array of bool, optional
        The rows to use, such as ``"age > 50"``.
    functions : dict, optional
        Functions of your own that the formula may call.

    Returns
    -------
    DataFrame
        One row for each complete row of the data, under the same index.

    Examples
    --------
    >>> model_matrix("~ dose * arm", {"dose": [1, 2, 4], "arm": ["a", "b", "b"]})
       (Intercept)  dose  armb  dose:armb
    0          1.0   1.0   0.0        0.0
    1          1.0   2.0   1.0        2.0
    2          1.0   4.0   1.0        4.0
    """
    design, frame = learn(
        formula,
        data,
        contrasts=contrasts,
        subset=subset,
        functions=functions,
        scope=caller_scope(),
        need_response=False,
    )
    index = frame.index if frame.rows is None else frame.index[frame.rows]
    return pd.DataFrame(dense_matrix(design, frame), index, list(design.names), copy=False)


def dense_matrix(design: Design, frame: Frame) -> Floats:
    """The kept rows by the design's columns."""
    size = frame.kept
    if size * len(design.names) > MAX_CELLS:
        raise LimitError(
            f"A matrix of {size:,} rows and {len(design.names):,} columns is past the limit of "
            f"{MAX_CELLS:,} numbers. Use fewer rows; fitting a model does not need the matrix."
        )
    rows = slice(None) if frame.rows is None else frame.rows
    matrix = np.empty((len(design.names), size))
    with np.errstate(all="ignore"):
        for term in design.terms:
            matrix[term.columns.start : term.columns.stop] = term_columns(design, term, frame, rows)
    matrix += 0.0  # a negative number times a dummy's 0 would print as -0.0
    return matrix.T
