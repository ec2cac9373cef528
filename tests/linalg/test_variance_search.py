"""The search, on objectives whose minimum is known."""

from typing import NamedTuple

import numpy as np
import pytest

from glmkit.solvers.semidefinite import Variances, gradient_vector
from glmkit.solvers.variances import minimise


class Distance(NamedTuple):
    """The squared distance from a symmetric matrix, with a crude stand-in for its Hessian."""

    at: Variances
    target: np.ndarray

    @property
    def gap(self):
        return self.at.roots[0] @ self.at.roots[0].T - self.target

    @property
    def value(self):
        return (self.gap**2).sum() + (self.at.free[0] - 3) ** 2

    def derivatives(self):
        gradient = gradient_vector(2 * (self.at.free - 3), [2 * self.gap])
        return gradient, 5 * np.eye(len(gradient))


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("values", [(3, 2, 1), (3, 1, -2), (2, -1, -1), (-1, -2, -3), (2,), (-2,)])
def test_finds_the_nearest_covariance_matrix_with_its_exact_rank(values, start):
    size = len(values)
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    target = axes * values @ axes.T
    found = minimise(
        lambda at: Distance(at, target), Variances(np.zeros(1), (start * np.eye(size),))
    )
    root = found.at.roots[0]
    assert found.converged
    assert found.at.free == pytest.approx([3], abs=1e-4)
    np.testing.assert_allclose(root @ root.T, axes * np.clip(values, 0, None) @ axes.T, atol=1e-4)
    assert root.any(axis=0).sum() == sum(value > 0 for value in values)
