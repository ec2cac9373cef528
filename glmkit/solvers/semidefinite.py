"""Covariance matrices as parameters, and Newton steps that keep them positive semi-definite."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.linalg import lapack

from glmkit.arrays import Floats, Integers, Mask


@cache
def triangle(size: int) -> tuple[Integers, Integers]:
    """Give the rows and columns of a lower triangle, in the order that vectors hold them."""
    rows, columns = np.tril_indices(size)
    return rows, columns


@cache
def unit_matrices(size: int) -> Floats:
    """Give the derivative of a symmetric matrix in each entry of its lower triangle."""
    rows, columns = triangle(size)
    units = np.zeros((len(rows), size, size))
    units[range(len(rows)), rows, columns] = units[range(len(rows)), columns, rows] = 1
    return units


def gradient_vector(free: Floats, slopes: Sequence[Floats]) -> Floats:
    """Lay out a gradient as `Variances.vector` is, from the derivative in each matrix."""
    parts = (unit_matrices(len(slope)).reshape(-1, slope.size) @ slope.ravel() for slope in slopes)
    return np.concatenate([free, *parts])


@dataclass(frozen=True, eq=False)
class Variances:
    """Unconstrained parameters, and covariance matrices. A singular one's root has zero columns."""

    free: Floats
    roots: tuple[Floats, ...]  # square, with Sigma = root @ root.T

    @cached_property
    def vector(self) -> Floats:
        """The free parameters, then the lower triangle of each Sigma."""
        entries = ((root @ root.T)[triangle(len(root))] for root in self.roots)
        return np.concatenate([self.free, *entries])

    @property
    def is_singular(self) -> bool:
        return not all(root.any(axis=0).all() for root in self.roots)

    def spans(self) -> Iterator[tuple[Floats, slice]]:
        """Give each root, and where its Sigma lies in the vector."""
        start = len(self.free)
        for root in self.roots:
            stop = start + len(root) * (len(root) + 1) // 2
            yield root, slice(start, stop)
            start = stop

    def shifted(self, step: Floats) -> "Variances | None":
        """Add a step to the vector. Gives None unless every Sigma is then positive definite."""
        vector, roots = self.vector + step, []
        for root, span in self.spans():
            matrix = np.zeros(root.shape)
            matrix[triangle(len(root))] = vector[span]
            lower, failed = lapack.dpotrf(matrix, lower=True)
            if failed:
                return None
            roots.append(lower)
        return Variances(vector[: len(self.free)], tuple(roots))


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates around a point, in which the boundary is a set of simple lower bounds.

    Each Sigma is U L D L' U', with U its eigenvectors at the point, D diagonal, and L unit lower
    triangular. The coordinates are the changes in D and, below the diagonal, L times the first D.
    """

    origin: Variances
    axes: tuple[tuple[Floats, Floats], ...]  # for each Sigma, its eigenvalues and U
    jacobian: Floats  # of `Variances.vector` in the coordinates
    bending: Floats  # what the coordinates' own curvature adds to the Hessian
    lowest: Floats  # for each coordinate
    room: Floats  # the eigenvalue that each coordinate changes or turns; infinite if it is free

    @classmethod
    def at(cls, origin: Variances, gradient: Floats) -> "Chart":
        """Make the chart. The gradient chooses among the axes that have no variance."""
        size, axes = len(gradient), []
        jacobian, bending = np.eye(size), np.zeros((size, size))
        lowest, room = np.full(size, -np.inf), np.full(size, np.inf)
        for root, span in origin.spans():
            (rows, columns), units = triangle(len(root)), unit_matrices(len(root))
            slope = np.einsum("k,kij->ij", gradient[span] / np.where(rows == columns, 1, 2), units)
            values, vectors = _principal_axes(root, slope)
            axes.append((values, vectors))
            jacobian[span, span] = (vectors @ units @ vectors.T)[:, rows, columns].T
            lowest[span] = np.where(rows == columns, -values[columns], -np.inf)
            room[span] = values[columns]
            # At a minimum the slope is positive semi-definite. Elsewhere its size damps the turn.
            sizes, turns = np.linalg.eigh(vectors.T @ slope @ vectors)
            stiffness = (turns * abs(sizes)) @ turns.T
            turning = (rows > columns) & (values[columns] > 0)
            weight = np.divide(2, values[columns], out=np.zeros(len(rows)), where=turning)
            together = (columns[:, None] == columns) & turning[:, None]
            bending[span, span] = stiffness[rows[:, None], rows] * together * weight
        return cls(origin, tuple(axes), jacobian, bending, lowest, room)

    @property
    def on_face(self) -> Mask:
        """The coordinates that change no matrix's rank."""
        return self.room > 0

    def curvature(self, hessian: Floats) -> Floats:
        """Turn a Hessian in `Variances.vector` into one in the coordinates."""
        return np.asarray(self.jacobian.T @ hessian @ self.jacobian + self.bending)

    def move(self, step: Floats) -> Variances:
        """Give the parameters at these coordinates."""
        origin, roots = self.origin, []
        for (root, span), (values, vectors) in zip(origin.spans(), self.axes, strict=True):
            change = np.zeros(root.shape)
            change[triangle(len(root))] = step[span]
            lower = np.divide(change, values, out=np.zeros(root.shape), where=values > 0)
            np.fill_diagonal(lower, 1)
            roots.append(vectors @ lower * np.sqrt((values + change.diagonal()).clip(0)))
        return Variances(origin.free + step[: len(origin.free)], tuple(roots))


def _principal_axes(root: Floats, slope: Floats) -> tuple[Floats, Floats]:
    """Sigma's eigenvalues, largest first, and eigenvectors that diagonalise the slope where 0."""
    vectors, singular, _ = np.linalg.svd(root)
    rank = np.count_nonzero(root.any(axis=0))
    singular[rank:] = 0
    if len(root) - rank > 1:
        null = vectors[:, rank:]
        vectors[:, rank:] = null @ np.linalg.eigh(null.T @ slope @ null)[1]
    return singular**2, vectors


def newton_step(
    at: Variances, gradient: Floats, hessian: Floats
) -> tuple[Callable[[float], Variances], float]:
    """Give the function that takes a share of Newton's step, and the fall that it promises."""
    if not at.is_singular:
        straight = -_solve(_convex(hessian), gradient)
        whole = at.shifted(straight)
        if whole is not None:
            return (
                lambda share: whole if share == 1 else at.shifted(share * straight) or at,
                -float(gradient @ straight),
            )
    chart = Chart.at(at, gradient)
    slope = gradient @ chart.jacobian
    moving = chart.on_face | ((chart.lowest == 0) & (slope < 0))
    curvature, step = _convex(chart.curvature(hessian)[moving][:, moving]), np.zeros(len(slope))
    step[moving] = _bounded_step(slope[moving], curvature, chart.lowest[moving])
    return lambda share: chart.move(share * step), -float(slope @ step)


def _bounded_step(gradient: Floats, hessian: Floats, lowest: Floats) -> Floats:
    """Minimise a quadratic above lower bounds, by Lawson and Hanson's active sets."""
    step, free = np.zeros(len(gradient)), np.ones(len(gradient), bool)
    for _ in range(4 * len(gradient) + 1):
        change = np.zeros(len(step))
        change[free] = -_solve(hessian[free][:, free], (gradient + hessian @ step)[free])
        blocked = np.flatnonzero(step + change < lowest)
        if blocked.size:
            shares = (lowest - step)[blocked] / change[blocked]
            first = blocked[shares.argmin()]
            step += shares.min() * change
            step[first], free[first] = lowest[first], False
            continue
        step += change
        pull = np.where(free, 0, gradient + hessian @ step)
        if not (pull < -1e-9 * np.sqrt(hessian.diagonal())).any():
            break
        free[pull.argmin()] = True
    return step


def _solve(hessian: Floats, gradient: Floats) -> Floats:
    return np.asarray(lapack.dposv(hessian, gradient)[1]) if gradient.size else gradient


def _convex(hessian: Floats) -> Floats:
    """Flip negative curvature, and put a floor under any direction that the data leave flat."""
    if not hessian.size:
        return hessian
    upper, failed = lapack.dpotrf(hessian)
    if not failed and (upper.diagonal() ** 2 > 1e-11 * hessian.diagonal()).all():
        return hessian
    scale = np.sqrt(abs(hessian.diagonal())).clip(1e-15)
    values, vectors = np.linalg.eigh(hessian / np.outer(scale, scale))
    vectors *= scale[:, None]
    return np.asarray(vectors * abs(values).clip(1e-11) @ vectors.T)
