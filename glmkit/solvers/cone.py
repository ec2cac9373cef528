"""The cone of directions along which no row fits worse: separation, as a linear programme."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.core.solution import NONZERO
from glmkit.design.block import Block
from glmkit.design.layout import Coding, Combination
from glmkit.linalg.rank import generic_weights
from glmkit.solvers.programmes import SparseCone, maximum_in_cone
from glmkit.sources.source import Source

_WHITEN = 200  # dimensions
_FEW = 8  # dimensions, in which every coefficient's least and greatest are worth finding


class Faces(NamedTuple):
    """Distinct constraints `rows @ d >= 0`, the tightest first."""

    rows: sparse.csr_array
    margins: Floats
    complete: bool  # whether no row was left out


@dataclass(eq=False)
class Cone:
    """The directions `basis @ d` that move each row only its own way.

    The programme starts from a few hundred rows and adds those that its answer violates,
    so its size does not grow with the data.
    """

    source: Source
    sides: Callable[[Block], Floats]  # +1 or -1 for rows that may go to that infinity; else 0
    basis: Coding  # sparse: coefficients x dimensions; moves no row that has no side
    sizes: Floats  # the root mean square of each column
    guess: Floats  # coefficients that nearly separate
    probe: Floats = field(init=False)
    faces: Faces = field(init=False)
    corners: sparse.csc_array | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.basis = relative(self.basis, self.sizes)
        dimensions = self.basis.shape[1]
        self.probe = self.basis @ generic_weights(dimensions)
        self.faces = self._tightest(self.guess, np.inf)
        rows = self.faces.rows
        if self.faces.complete and rows.shape[0] == dimensions:
            # As many faces as dimensions, as when a factor's levels have no events: no programme.
            self.corners = self._scaled(self.basis @ _inverse(rows))
        elif dimensions <= _WHITEN and not self._is_sparse:
            # Rounder coordinates, for columns such as dates that lie far from zero.
            square = np.vstack([rows.toarray(), 1e-11 * np.eye(dimensions)])
            change = np.linalg.inv(np.linalg.qr(square, mode="r")) * np.sqrt(rows.shape[0])
            self.basis = sparse.csc_array(self.basis @ change)
            self.faces = self._tightest(self.guess, np.inf)

    def interior(self) -> Floats | None:
        """Give a direction that moves every row that any direction moves; None if there is none."""
        if self.corners is not None:
            return np.asarray(self.corners.sum(axis=1), float).ravel()
        if self._is_sparse:
            inside = SparseCone(self.faces.rows).interior()
            moves = (self.faces.rows @ inside > NONZERO).any()
            return self._scaled((self.basis @ inside)[:, None]).toarray().ravel() if moves else None
        direction = np.zeros(len(self.sizes))
        pull, still = self._still(direction)
        everything = still
        while still:
            trial = direction + self._scaled(self._extreme(pull)).toarray().ravel()
            pull, remaining = self._still(trial)
            if remaining >= still:
                break
            direction, still = trial, remaining
        return direction if still < everything else None

    def rays(self, interior: Floats) -> sparse.csc_array:
        """Give the directions at which each coefficient is least and greatest."""
        if self.corners is not None:
            return self.corners
        found = [sparse.csc_array(interior[:, None])]
        if self._is_sparse:
            witnesses = SparseCone(self.faces.rows).witnesses(sparse.csr_array(self.basis))
            others = self._scaled(self.basis @ witnesses)
            return sparse.csc_array(sparse.hstack([found[0], others], format="csc"))
        average, count = self._still(np.zeros(len(self.sizes)))
        basis, few = sparse.csr_array(self.basis), self.basis.shape[1] <= _FEW
        signs = {1: interior > 0, -1: interior < 0}
        for j in np.flatnonzero(np.diff(basis.indptr)):
            for sign in (1, -1):
                if few or not signs[sign][j]:
                    ray = self._extreme(sign * basis[[j]].toarray()[0], average / count)
                    found.append(self._scaled(ray))
                    scaled = ray.toarray().ravel() * self.sizes
                    clear = np.abs(scaled) > 1e-6 * np.abs(scaled).max()
                    signs = {s: seen | (clear & (s * scaled > 0)) for s, seen in signs.items()}
        return sparse.csc_array(sparse.hstack(found, format="csc"))

    @property
    def _is_sparse(self) -> bool:
        """Whether all the faces are known, with few entries in many dimensions, as when the
        levels of factors are separated."""
        count, dimensions = self.faces.rows.shape
        few_entries = dimensions > _WHITEN or self.faces.rows.nnz <= 4 * count
        return bool(self.faces.complete and dimensions > 2 * _FEW and few_entries)

    def _scaled(self, rays: Coding) -> sparse.csc_array:
        """Shorten rays until the rounding error of a product with them is below NONZERO."""
        rays = sparse.csc_array(rays)
        return sparse.csc_array(rays / (1 + 1e-6 * (self.sizes @ abs(rays))))

    def _still(self, direction: Floats) -> tuple[Floats, int]:
        """Give the signed sum and the count of the rows that a direction does not move."""
        layout, sides = self.source.layout, self.sides
        combination, probe = layout.expand(direction), layout.expand(self.probe)

        def unmoved_rows(block: Block) -> tuple[Combination, int]:
            side = sides(block) * (np.abs(block.times(probe)) > NONZERO)
            side *= side * block.times(combination) <= NONZERO
            return block.transposed(side), int(np.count_nonzero(side))

        sums, count = self.source.sum(unmoved_rows)
        return self.basis.T @ layout.contract(sums), count

    def _extreme(self, objective: Floats, plane: Floats | None = None) -> sparse.csc_array:
        """Maximise over the cone, cut by a box or else by `plane @ d = 1`."""
        while True:
            rows = self.faces.rows
            direction = self.basis @ maximum_in_cone(objective, rows, plane)
            if not self.faces.complete:
                violated = self._tightest(direction, -NONZERO / 10)
                merged = _merge(self.faces, violated, None)
                if merged.rows.shape[0] > rows.shape[0]:
                    self.faces = merged
                    continue
            return sparse.csc_array(direction[:, None])

    def _tightest(self, direction: Floats, below: float) -> Faces:
        """Collect the distinct rows that a direction moves least."""
        layout, sides, basis = self.source.layout, self.sides, self.basis
        combination, probe = layout.expand(direction), layout.expand(self.probe)
        most = 4 * basis.shape[1] + (400 if below == np.inf else 20)
        if basis.shape[1] > _WHITEN and below == np.inf:
            most *= 10  # the rows of many levels are sparse

        def tightest_faces(block: Block) -> Faces:
            side = sides(block)
            key, margin = side * block.times(probe), side * block.times(combination)
            rows: Integers = np.flatnonzero((np.abs(key) > NONZERO) & (margin < below))
            rows, complete = _distinct(rows, key[rows], margin[rows], most)
            faces = sparse.csr_array(block.take(rows).sparse() @ basis)
            counts = np.diff(faces.indptr)
            largest = np.zeros(len(rows))
            np.maximum.at(largest, np.repeat(np.arange(len(rows)), counts), np.abs(faces.data))
            faces.data *= np.repeat(side[rows] / largest, counts)
            faces.data[np.abs(faces.data) < 1e-11] = 0
            faces.eliminate_zeros()
            return _thinned(Faces(faces, margin[rows], complete), most)

        return self.source.sum(tightest_faces, lambda a, b: _merge(a, b, most))


def relative(vectors: Coding, sizes: Floats) -> sparse.csc_array:
    """Scale each vector so that the most that any one column adds to a predictor is 1."""
    scaled = sparse.csc_array(vectors, dtype=float, copy=True)
    scaled.sum_duplicates()
    owners = np.repeat(np.arange(scaled.shape[1]), np.diff(scaled.indptr))
    largest = np.zeros(scaled.shape[1])
    np.maximum.at(largest, owners, np.abs(scaled.data) * sizes[scaled.indices])
    scaled.data /= np.where(largest > 0, largest, 1)[owners]
    return scaled


def _distinct(
    rows: Integers, keys: Floats, margins: Floats, most: int | None
) -> tuple[Integers, bool]:
    first = np.unique(keys.round(12), return_index=True)[1]
    chosen = first[np.argsort(margins[first])[:most]]
    return rows[chosen], len(chosen) == len(first)


def _thinned(faces: Faces, most: int | None) -> Faces:
    keys = faces.rows @ generic_weights(faces.rows.shape[1])
    rows, complete = _distinct(np.arange(len(keys)), keys, faces.margins, most)
    return Faces(faces.rows[rows], faces.margins[rows], complete and faces.complete)


def _merge(a: Faces, b: Faces, most: int | None) -> Faces:
    rows = sparse.csr_array(sparse.vstack([a.rows, b.rows], format="csr"))
    return _thinned(Faces(rows, np.append(a.margins, b.margins), a.complete and b.complete), most)


def _inverse(matrix: sparse.csr_array) -> sparse.csc_array:
    if matrix.nnz == matrix.shape[0]:  # a signed permutation
        return sparse.csc_array(matrix.T)
    from scipy.sparse.linalg import inv

    return sparse.csc_array(inv(sparse.csc_array(matrix)))
