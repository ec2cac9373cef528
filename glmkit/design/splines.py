"""The bases of smooths, and their penalties (Wood, Generalized Additive Models, 2017, chapter 5).

Every basis is turned so that its penalty is diagonal and, as in mgcv, its functions run from the
most wiggly to those with no penalty. The last is the constant.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from glmkit.arrays import Floats, Integers
from glmkit.design.lanczos import largest_eigenvalues

EXACT_KNOTS = 2000  # as in mgcv, a thin plate uses every distinct point up to this many
_KNOTS_EACH = 10  # for each function, in a thin plate with fewer knots than points
_CELLS = 4096  # of the table that finds a value's interval


@dataclass(frozen=True, eq=False)
class Cubic:
    """Cubic splines of one variable, which go on as straight lines or, if cyclic, start again."""

    knots: Floats
    values: Floats  # knots x functions
    bends: Floats  # the second derivatives there
    cyclic: bool = False

    def __call__(self, points: Floats) -> Floats:
        """Give functions x rows, from 1 x rows."""
        (piece, offset), (*lower, highest) = self._located(points[0]), self._polynomials
        values: Floats = highest.take(piece, axis=1, mode="clip")
        room = np.empty_like(values)
        for table in reversed(lower):
            values *= offset
            values += table.take(piece, axis=1, out=room, mode="clip")
        return values

    def totals(self, points: Floats, weights: Floats) -> Floats:
        """Give the weighted sum of each function, from the sums of powers in each piece."""
        (piece, offset), sums = self._located(points[0]), np.zeros(self.values.shape[1])
        for table in self._polynomials:
            sums += table @ np.bincount(piece, weights, table.shape[1])
            weights = weights * offset
        return sums

    def turned(self, matrix: Floats) -> "Cubic":
        """Give combinations of the functions."""
        return replace(self, values=self.values @ matrix, bends=self.bends @ matrix)

    @cached_property
    def _polynomials(self) -> Floats:
        """Degrees x functions x pieces: before the first knot, and from each knot on."""
        values, bends, widths = self.values.T, self.bends.T, np.diff(self.knots)
        chords, left, right = np.diff(values) / widths, bends[:, :-1], bends[:, 1:]
        pieces = np.zeros((4, len(values), len(self.knots) + 1))
        pieces[0, :, 1:] = values
        pieces[1, :, 1:-1] = chords - widths * (2 * left + right) / 6
        pieces[1, :, -1] = chords[:, -1] + widths[-1] * (left[:, -1] + 2 * right[:, -1]) / 6
        pieces[2:, :, 1:-1] = left / 2, (right - left) / (6 * widths)
        pieces[:2, :, 0] = pieces[:2, :, 1]
        return pieces

    def _located(self, x: Floats) -> tuple[Integers, Floats]:
        """Give each value's piece, and how far it is from where that is measured."""
        first, last = self.knots[[0, -1]]
        if self.cyclic:
            x = np.where((x >= first) & (x <= last), x, first + (x - first) % (last - first))
        piece = self._pieces(x)
        return piece, x - np.append(first, self.knots).take(piece)

    def _pieces(self, x: Floats) -> Integers:
        """Count the knots at or below each value. A table spares most rows the search."""
        knots = self.knots
        if len(x) < _CELLS:
            return knots.searchsorted(x, "right")
        cells = (x - knots[0]) * (_CELLS / (knots[-1] - knots[0])) + 1
        piece: Integers = self._table.take(cells.clip(0, _CELLS + 1).astype(np.intp))
        unsure = np.flatnonzero(piece < 0)
        piece[unsure] = knots.searchsorted(x[unsure], "right")
        return piece

    @cached_property
    def _table(self) -> Integers:
        """The piece of each even cell, or -1 for cells that hold a knot or are outside them."""
        edges = np.linspace(self.knots[0], self.knots[-1], _CELLS + 1)
        pieces = self.knots.searchsorted(edges, "right")
        return np.concatenate([[-1], np.where(np.diff(pieces), -1, pieces[:-1]), [-1]])


@dataclass(frozen=True, eq=False)
class ThinPlate:
    """Thin-plate splines of two variables: radial functions about knots, plus a plane."""

    knots: Floats  # knots x variables
    radial: Floats  # knots x functions
    plane: Floats  # (1 + variables) x functions, about the knots' mean

    def __call__(self, points: Floats) -> Floats:
        """Give functions x rows, from variables x rows."""
        codes, distinct = distinct_points(points)
        values = self.plane[0] + (distinct - self.knots.mean(axis=0)) @ self.plane[1:]
        step = max(2**16 // len(self.knots), 32)
        for rows in (slice(i, i + step) for i in range(0, len(distinct), step)):
            values[rows] += np.dot(_radial(distinct[rows], self.knots), self.radial)
        return np.asarray(values.T.take(codes, axis=1))


Basis: TypeAlias = Cubic | ThinPlate


class Penalised(NamedTuple):
    """A basis, and the diagonal of its penalty."""

    basis: Basis
    penalty: Floats


def distinct_points(points: Floats) -> tuple[Integers, Floats]:
    """Give each row's code, and the distinct points x variables, from variables x rows."""
    codes = pd.factorize(points[0])[0]
    for values in points[1:]:
        codes = pd.factorize(codes * len(codes) + pd.factorize(values)[0])[0]
    rows = np.empty(codes.max(initial=-1) + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, points.T[rows]


def cubic_regression(knots: Floats, cyclic: bool) -> Penalised:
    """The natural or cyclic cubic spline, by its values at the knots: mgcv's "cr" and "cc"."""
    count, widths = len(knots) - cyclic, np.diff(knots)[:, None]
    values = np.eye(count)[np.arange(len(knots)) % count]
    # The slope is continuous, which ties the second derivatives to the values.
    left, right = values[:-1], values[1:]
    kinks = (left - right).T @ ((right - left) / widths)
    overlaps = left.T @ (widths * (2 * left + right)) + right.T @ (widths * (left + 2 * right))
    inner = slice(None) if cyclic else slice(1, -1)
    bends = np.zeros((count, count))
    factor = np.linalg.cholesky(overlaps[inner, inner] / 6)
    root = np.linalg.solve(factor, kinks[inner])
    bends[inner] = np.linalg.solve(factor.T, root)
    basis = Cubic(knots, values, values @ bends, cyclic)
    return _diagonal(basis, root, 1 if cyclic else 2)


def p_spline(low: float, high: float, count: int) -> Penalised:
    """Even cubic B-splines, with second differences penalised (Eilers and Marx, 1996): "ps"."""
    margin = (high - low) / 1000
    knots = np.linspace(low - margin, high + margin, count - 2)
    differences = np.diff(np.eye(count), 2, axis=0)
    # At a knot, the three B-splines that are not 0 are 1/6, 4/6 and 1/6.
    values = np.eye(count)[1:-1] + differences / 6
    basis = Cubic(knots, values, differences / (knots[1] - knots[0]) ** 2)
    return _diagonal(basis, differences, 2)


def thin_line(x: Floats, count: int) -> Penalised:
    """The thin-plate regression spline of one variable, from its sorted distinct values: "tp"."""
    if len(x) > max(EXACT_KNOTS, 2 * count):
        x = x[np.linspace(0, len(x) - 1, max(EXACT_KNOTS, 2 * count)).astype(np.intp)]
    spread = x.std()
    z = (x - x.mean()) / spread
    # For sorted values, |z - z_j|^3 is a polynomial on either side, so running sums give E v.
    powers = np.array([np.ones(len(z)), z, z * z, z * z * z])
    factors = powers[::-1] * np.array([[1.0], [-3], [3], [-1]])

    def kernel_times(vector: Floats) -> Floats:
        running = (powers * vector).cumsum(axis=1)
        return np.asarray(2 * np.einsum("ij,ij->j", factors, running) - running[:, -1] @ factors)

    radial, values, penalty = _truncated(kernel_times, powers[1::-1].T, count)
    # These are cubic splines, with 6 |z - z_j| for second derivatives. Few knots are enough.
    chosen, bends = _spread_out(x, _KNOTS_EACH * count), np.zeros(values.shape)
    bends[1:, :-2] = 12 / spread**2 * (np.diff(z)[:, None] * radial.cumsum(axis=0)[:-1]).cumsum(0)
    return Penalised(Cubic(x[chosen], values[chosen], bends[chosen]), penalty)


def thin_plate(points: Floats, count: int) -> Penalised:
    """The thin-plate regression spline of two variables, from distinct points in no pattern."""
    knots, few = points[: max(EXACT_KNOTS, 2 * count)], _KNOTS_EACH * count
    kernel, plane = _radial(knots, knots), np.roll(np.diag([1, *1 / knots.std(axis=0)]), -1, axis=1)
    size = np.abs(kernel[0]).max()
    flat = np.column_stack([np.ones(len(knots)), knots - knots.mean(axis=0)]) @ plane
    radial, values, penalty = _truncated(lambda vector: kernel @ vector / size, flat, count)
    if len(points) > len(knots) > 2 * few:
        return Penalised(_on_fewer_knots(knots, values, few), penalty)
    radial = np.hstack([radial / size, np.zeros_like(flat)])
    return Penalised(ThinPlate(knots, radial, plane @ np.eye(count)[-3:]), penalty)


def _truncated(
    kernel_times: Callable[[Floats], Floats], flat: Floats, count: int
) -> tuple[Floats, Floats, Floats]:
    """Keep the kernel's largest eigenvalues, which best approximate the whole spline (Wood, 2003).

    Gives the radial weights, every function's values at the knots, and the penalty.
    """
    size, free = flat.shape
    sizes, vectors = largest_eigenvalues(kernel_times, size, count)
    # The radial weights must be orthogonal to the plane, whose own bending costs nothing.
    allowed = np.linalg.svd(flat.T @ vectors)[2][free:].T
    bending, axes = np.linalg.eigh(allowed.T @ (sizes[:, None] * allowed))
    turn = allowed @ axes
    scale = np.sqrt(sizes**2 @ turn**2 / size)  # the root mean square of each function
    turn /= scale
    penalty = np.append(np.abs(bending) / scale**2, np.zeros(free))
    return vectors @ turn, np.hstack([(vectors * sizes) @ turn, flat]), penalty


def _on_fewer_knots(points: Floats, values: Floats, count: int) -> ThinPlate:
    """Fit functions' values by least squares, with each knot the furthest from those before it."""
    chosen, distances = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        distances = np.minimum(distances, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(distances.argmax()))
    knots = points[chosen]
    flat = np.column_stack([np.ones(len(points)), points - knots.mean(axis=0)])
    allowed = np.linalg.qr(flat[chosen], mode="complete").Q[:, flat.shape[1] :]
    columns = np.hstack([flat, _radial(points, knots) @ allowed])
    sizes = np.linalg.norm(columns, axis=0)
    coef = np.linalg.lstsq(columns / sizes, values, rcond=None)[0] / sizes[:, None]
    return ThinPlate(knots, allowed @ coef[flat.shape[1] :], coef[: flat.shape[1]])


def by_values(penalised: Penalised, low: float, high: float) -> Penalised:
    """Take evenly spaced values as the coefficients, so that a tensor's margins are alike."""
    basis, penalty = penalised
    assert isinstance(basis, Cubic)
    values = basis(np.linspace(low, high, len(penalty))[None])
    inverse = np.asarray(np.linalg.pinv(values.T), float)
    root = np.sqrt(penalty)[:, None] * inverse
    return _diagonal(basis.turned(inverse), root, int((penalty == 0).sum()))


def _diagonal(basis: Cubic, root: Floats, free: int) -> Penalised:
    """Rotate a basis whose functions add up to 1. `free` of them are not penalised.

    The penalty is root'root. Uneven knots can leave the product too few digits for its small end.
    """
    count = root.shape[1]
    others = np.linalg.qr(np.ones((count, 1)), mode="complete").Q[:, 1:]
    _, sizes, axes = np.linalg.svd(root @ others)
    sizes = np.append((sizes[: count - free] / sizes[0]) ** 2, np.zeros(free))
    turn = np.column_stack([others @ axes.T * count**0.5, np.ones(count)])
    return Penalised(basis.turned(turn), sizes)


def _radial(points: Floats, knots: Floats) -> Floats:
    """The thin plate's function of distance, r^2 log r, up to a factor."""
    squares: Floats = cdist(points, knots, "sqeuclidean")
    return squares * np.log(squares + 1e-300)


def _spread_out(x: Floats, count: int) -> Integers:
    """Choose among sorted values, evenly by rank and evenly by value, with none all but equal."""
    chosen = np.arange(len(x))
    if len(x) > 3 * count:
        by_value = x.searchsorted(np.linspace(x[0], x[-1], count)[1:-1])
        by_rank = np.rint(np.linspace(0, len(x) - 1, count)).astype(np.intp)
        chosen = np.unique(np.concatenate([by_rank, by_value, by_value - 1]))
    return np.asarray(chosen[np.append(True, np.diff(x[chosen]) > 1e-9 * (x[-1] - x[0]))])
