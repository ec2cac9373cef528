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


def identity_plus(root: Floats, a: Floats) -> Floats:
    """Give I + R'A R for each level, where R is the same in all."""
    cells = len(root) ** 2
    kronecker = (root[:, None, :, None] * root[:, None]).reshape(cells, cells)
    result: Floats = np.dot(kronecker.T, a.reshape(cells, -1))
    result[:: len(root) + 1] += 1
    return result.reshape(a.shape)


def cholesky_solve(matrix: Floats, right: Floats) -> tuple[Floats, float] | None:
    """With L L' = matrix, give L^-1 right for each level, and the summed log-determinants.

    Gives None unless every matrix is positive definite. Both arguments are overwritten.
    """
    size = len(matrix)
    log_determinant = 0.0
    for j in range(size):
        pivot = matrix[j, j]
        if not pivot.min() > 0:
            return None
        log_determinant += float(np.log(pivot).sum())
        root = np.sqrt(pivot)
        right[j] /= root
        if j + 1 < size:
            column = matrix[j + 1 :, j, None] / root
            matrix[j + 1 :, j + 1 :] -= column * column[:, 0]
            right[j + 1 :] -= column * right[j]
    return right, log_determinant


def sums_by(codes: Integers, count: int, values: Floats) -> Floats:
    """Add up the last axis within each of `count` codes."""
    sums = np.zeros((*values.shape[:-1], count))
    for total, row in zip(sums.reshape(-1, count), values.reshape(-1, len(codes)), strict=True):
        np.add.at(total, codes, row)
    return sums
