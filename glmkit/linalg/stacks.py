"""Stacks of small matrices, one for each level of a factor.

The levels are on the last axis, so each operation runs along them, however small the matrices.
"""

import numpy as np

from glmkit.arrays import Floats, Integers


def product(a: Floats, b: Floats, out: Floats | None = None) -> Floats:
    """Give A B for each level."""
    result: Floats = np.einsum("ijl,jkl->ikl", a, b, out=out)
    return result


def transpose(a: Floats) -> Floats:
    """Give A' for each level."""
    return a.swapaxes(0, 1)


def total_square(a: Floats) -> Floats:
    """Give the sum of A'A over the levels."""
    result: Floats = np.einsum("kil,kjl->ij", a, a)
    return result


def cholesky_solve(matrix: Floats, *right: Floats) -> tuple[Floats, float] | None:
    """With L L' = matrix, give L^-1 [right ...] for each level, and the summed log-determinants.

    Gives None unless every matrix is positive definite.
    """
    size = len(matrix)
    rows = np.concatenate([matrix, *right], axis=1)
    log_determinant = 0.0
    for j in range(size):
        pivot = rows[j, j]
        if not pivot.min() > 0:
            return None
        log_determinant += float(np.log(pivot).sum())
        rows[j, j + 1 :] /= np.sqrt(pivot)
        if j + 1 < size:
            rows[j + 1 :, j + 1 :] -= rows[j, j + 1 : size, None] * rows[j, j + 1 :]
    return rows[:, size:], log_determinant


def sums_by(codes: Integers, count: int, values: Floats) -> Floats:
    """Add up the last axis within each of `count` codes."""
    sums = np.zeros((*values.shape[:-1], count))
    for total, row in zip(sums.reshape(-1, count), values.reshape(-1, len(codes)), strict=True):
        np.add.at(total, codes, row)
    return sums
