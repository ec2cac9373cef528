"""Names for the array types used throughout, and reductions that are quick on short arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]


# On a short array, NumPy takes several times longer to set up sum(), max() or all() than to run
# these, and a small fit has dozens of them.

_ONES = np.ones(8192)  # too few for BLAS to use threads


def total(values: NDArray[Any]) -> float:
    """Give the sum of all the values."""
    if values.ndim == 1 and len(values) <= len(_ONES):
        return float(values.dot(_ONES[: len(values)]))
    return float(values.sum())


def row_squares(matrix: Floats) -> Floats:
    """Give the sum of squares of each row."""
    if 0 < matrix.size <= len(_ONES):
        return np.asarray((matrix * matrix).dot(_ONES[: matrix.shape[1]]))
    return np.asarray(np.einsum("ij,ij->i", matrix, matrix))


def largest(values: NDArray[Any]) -> Any:
    """Give the maximum of a vector, which is NaN if any value is."""
    return values[values.argmax()]


def smallest(values: NDArray[Any]) -> Any:
    """Give the minimum of a vector, which is NaN if any value is."""
    return values[values.argmin()]


def all_true(mask: Mask) -> bool:
    """Tell whether a vector has no false value."""
    return len(mask) == 0 or bool(mask[mask.argmin()])
