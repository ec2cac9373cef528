"""The largest eigenvalues of a symmetric matrix, by Lanczos's method.

On a few hundred rows, the set-up of SciPy's `eigsh` would take a fifth of a whole fit.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from glmkit.arrays import Floats


def largest_eigenvalues(
    times: Callable[[Floats], Floats], size: int, count: int
) -> tuple[Floats, Floats]:
    """Give the eigenvalues that are largest in size, and their vectors, from products alone."""
    most = min(size, 4 * count + 100)
    basis, diagonal, beside = np.empty((most, size)), np.empty(most), np.empty(most)
    vector = np.sin(np.arange(size) ** 2 + 1.0)  # with no pattern
    length = np.sqrt(vector.dot(vector))
    for steps in range(1, most + 1):
        known = basis[:steps]
        vector = times(np.divide(vector, length, out=known[-1]))
        shares = known.dot(vector)
        vector -= shares.dot(known)
        vector -= known.dot(vector).dot(known)  # Gram-Schmidt is accurate when it is done twice
        length = np.sqrt(vector.dot(vector)) or 1e-300
        diagonal[steps - 1], beside[steps - 1] = shares[-1], length
        if steps == most or (steps > 2 * count and steps % 4 == 0):
            values, axes, _ = lapack.dstev(diagonal[:steps], beside[: steps - 1])
            largest = np.argsort(np.abs(values))[-count:]
            if length * np.abs(axes[-1, largest]).max() < 1e-9 * abs(values[largest[0]]):
                break
    return values[largest], known.T @ axes[:, largest]
