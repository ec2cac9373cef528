"""What a fit finds, and the restrictions under which a sub-model is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from glmkit.arrays import Floats, Integers, Mask, all_true
from glmkit.core.parameters import Parameters
from glmkit.design.block import Block
from glmkit.design.layout import Coding, Layout
from glmkit.families import Family
from glmkit.immutable import immutable
from glmkit.linalg.inverse import Inverse

# Probes and rays are scaled so that a product with a row is about 1 unless it should be 0.
NONZERO = 1e-8


@immutable
class Restriction:
    """Coefficients held at given values, apart from some directions in which they may move."""

    free: Mask
    values: Floats  # 0 where free
    directions: Floats | None = None  # coefficients x directions; 0 where free

    @classmethod
    def to(cls, free: Mask) -> "Restriction":
        """Keep these columns, and drop the others."""
        return cls(free, np.zeros(len(free)))

    @classmethod
    def linear(cls, free: Mask, matrix: Floats, values: Floats) -> "Restriction":
        """Keep these columns, and require matrix @ coef = values (independent rows)."""
        involved = free & matrix.any(axis=0)
        part = matrix[:, involved]
        held = np.zeros(len(free))
        held[involved] = np.linalg.lstsq(part, values, rcond=None)[0]
        within = linalg.svd(part)[2][len(part) :].T
        directions = np.zeros((len(free), within.shape[1]))
        directions[involved] = within
        return cls(free & ~involved, held, directions if within.size else None)


class Limit(NamedTuple):
    """Where the coefficients go when the likelihood has its supremum at infinity."""

    signs: Floats  # for each coefficient: 0 if finite, +1 or -1, or NaN if the data leave it open
    direction: Floats  # has a non-zero product with just the separated rows of the data
    rays: sparse.csc_array  # columns are the extreme ways to go to infinity
    probe: Floats  # has a non-zero product with any row whose predictor is not finite
    finite: Mask  # the columns that were fitted to the other rows
    rows: float  # the number of separated observations

    def unseparated(self, layout: Layout) -> Callable[[Block], Floats]:
        """Make the function that counts each row's observations, or 0 if it is separated."""
        direction = layout.expand(self.direction)
        return lambda block: block.copies * (np.abs(block.times(direction)) <= NONZERO)


@dataclass(frozen=True, eq=False)
class Solution:
    """The maximum of a likelihood. It holds no rows."""

    family: Family
    coef: Floats  # all finite: 0 where aliased, and only the finite part under separation
    kept: Mask  # free, and not aliased
    rank: int
    inverse: Inverse  # the covariance at unit dispersion
    deviance: float
    objective: float  # what the fit minimises: its differences are likelihood-ratio statistics
    iterations: int
    pearson: float = np.nan  # R's statistic for the dispersion, if the family estimates one
    previous: Floats | None = None  # where `inverse` was taken; R's is one step behind `coef`
    probe: Floats | None = None  # has a non-zero product with any row that is not estimable
    limit: Limit | None = None
    on_boundary: bool = False
    parameters: tuple[Parameters, ...] = ()

    @property
    def df(self) -> float:
        """The number of estimated parameters, apart from a dispersion."""
        return self.rank + sum(block.df for block in self.parameters)

    @property
    def auxiliary(self) -> Floats:
        """The parameters that follow the coefficients in the covariance, on its scale."""
        blocks = [b.transform.link(b.estimate) for b in self.parameters if b.auxiliary]
        return np.concatenate(blocks, dtype=float) if blocks else np.zeros(0)

    def block(self, name: str) -> Parameters | None:
        """Find a block of parameters."""
        return next((block for block in self.parameters if block.name == name), None)

    @property
    def estimates(self) -> Floats:
        """The coefficients as users see them: NaN if aliased, and infinite if separated."""
        values = self.coef.copy() if all_true(self.kept) else np.where(self.kept, self.coef, np.nan)
        if self.limit is not None:
            diverges = self.limit.signs != 0
            values[diverges] = self.limit.signs[diverges] * np.inf
        return values

    @property
    def regular(self) -> Mask:
        """The coefficients that have a standard error."""
        return self.kept if self.limit is None else self.kept & (self.limit.signs == 0)

    def predictor(
        self, layout: Layout, part: int = 0, columns: Mask | None = None
    ) -> Callable[[Block], Floats]:
        """Make the function that gives any rows' linear predictor, over some columns or all.

        It is infinite where separation sends it there, and NaN where the data do not fix it.
        """
        share = 1.0 if columns is None else columns
        coef = layout.expand(self.coef if columns is None else self.coef * columns)
        limit = self.limit
        unseen = None if self.probe is None else layout.expand(self.probe * share)
        moving = None if limit is None else layout.expand(limit.probe * share)

        def predict(block: Block) -> Floats:
            eta = block.predictor(coef, part)
            if limit is not None and moving is not None:
                rows = np.flatnonzero(np.abs(block.times(moving)) > NONZERO)
                if rows.size:
                    eta[rows] = limit_of(block.take(rows).sparse() * share, limit.rays)
            if unseen is not None:
                eta[np.abs(block.times(unseen)) > 10 * NONZERO] = np.nan
            return eta

        return predict

    def combinations(self, rows: Coding) -> Floats:
        """Give L b for a dense or sparse L, with infinities and NaN as `predictor` has them."""
        values: Floats = rows @ self.coef
        if self.limit is not None:
            moving = np.flatnonzero(np.abs(rows @ self.limit.probe) > NONZERO)
            values[moving] = limit_of(rows[moving], self.limit.rays)
        if self.probe is not None:
            values[np.abs(rows @ self.probe) > 10 * NONZERO] = np.nan
        return values

    def folded(self, directions: Floats) -> "Solution":
        """Turn a fit with extra columns X @ directions into one in X's own coefficients."""
        width = len(directions)

        def fold(values: Floats) -> Floats:
            return values[:width] + directions @ values[width:]

        extra = None if self.inverse.extra is None else self.inverse.extra[:width]
        limit = self.limit
        if limit is not None:
            rays = sparse.csc_array(fold(limit.rays.toarray()))
            limit = Limit(
                limit.signs[:width],
                fold(limit.direction),
                rays,
                fold(limit.probe),
                limit.finite[:width],
                limit.rows,
            )
        return replace(
            self,
            coef=fold(self.coef),
            kept=self.kept[:width],
            inverse=Inverse(fold(self.inverse.root), extra),
            previous=None,
            probe=None if self.probe is None else fold(self.probe),
            limit=limit,
        )


def limit_of(rows: Coding, rays: sparse.csc_array) -> Floats:
    """Give +inf or -inf for each row that all the rays move one way, and NaN for the others."""
    moves = sparse.coo_array(sparse.csr_array(rows) @ rays)

    def any_of(chosen: Mask) -> Integers:
        return np.bincount(moves.row[chosen], minlength=moves.shape[0]).astype(bool)

    up, down = any_of(moves.data > NONZERO), any_of(moves.data < -NONZERO)
    return np.where(up == down, np.nan, np.where(up, np.inf, -np.inf))
