"""The covariance of the coefficients, in the forms that tests and intervals need."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Protocol

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask
from glmkit.core.predictors import Predictors, combined
from glmkit.design.block import Block
from glmkit.design.layout import Coding, Layout
from glmkit.errors import LimitError
from glmkit.linalg.inverse import Inverse

MAX_SQUARE = 10_000  # rows of a dense covariance matrix

Corner = tuple[tuple[float, sparse.csr_array], ...]


# A sandwich gives no error for an estimate with more than this share of its variance unmeasured.
_UNMEASURED_SHARE = 0.1


class ContrastDf(Protocol):
    """Degrees of freedom that depend on the contrast, as Satterthwaite's do."""

    def each(self, rows: Coding) -> Floats:
        """Give those of the t statistic of each row."""

    def joint(self, rows: Coding) -> float:
        """Give those of the denominator of the F statistic of all the rows."""


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance V of the parameters, with zeros where a coefficient is aliased.

    The model's own is `scale * inverse`. With R for `inverse.root`, a sandwich is R H' + H R'
    plus, for an absorbed factor, the sum of w A'A over `corner`. Neither needs a dense square.
    """

    inverse: Inverse
    df: float  # of the t distribution that goes with it; infinite for z
    scale: float = 1.0
    half: Floats | None = None  # H
    corner: Corner = ()
    label: str | None = None  # says how it was estimated; None for the model's own
    contrast_df: ContrastDf | None = None  # in place of `df`, wherever there is a contrast
    hotelling: bool = False  # whether a joint statistic is Hotelling's T^2, and not yet q F
    unmeasured: Inverse | None = None  # the part of `inverse` in which every score is zero
    notes: tuple[str, ...] = ()  # for any table that uses it

    def df_each(self, rows: Coding) -> Floats:
        """Give the degrees of freedom of the t statistic of each row of L."""
        if self.contrast_df is None:
            return np.full(rows.shape[0], float(self.df))
        return self.contrast_df.each(rows)

    def df_joint(self, rows: Coding) -> float:
        """Give the denominator's degrees of freedom of the F statistic for L."""
        return self.df if self.contrast_df is None else self.contrast_df.joint(rows)

    def joint_scale(self, rows: Coding) -> float:
        """Give the factor that turns the Wald statistic of q rows into q times an F."""
        if not self.hotelling or rows.shape[0] < 2:
            return 1.0
        df = self.df_joint(rows)
        return float(df / (df + rows.shape[0] - 1))

    def _is_unmeasured(self, variance: Callable[["Covariance"], Floats]) -> Mask:
        assert self.unmeasured is not None
        part, whole = (variance(Covariance(v, math.inf)) for v in (self.unmeasured, self.inverse))
        return part > _UNMEASURED_SHARE * whole

    @cached_property
    def factors(self) -> tuple[Floats, Floats, Corner]:
        """R, H and the corner, for any covariance."""
        root, levels = self.inverse.root, self.inverse.level_root
        if self.half is not None:
            return root, self.half, self.corner
        corner = () if levels is None else ((self.scale, levels),)
        return root, root * (self.scale / 2), corner

    def diagonal(self) -> Floats:
        """Give the variances."""
        if self.half is None:
            return self.scale * self.inverse.diagonal()
        return self.variances(diagonal_matrix(np.ones(len(self.half))))

    def variances(self, rows: Coding) -> Floats:
        """Give the diagonal of L V L'. L may leave out the last parameter, and may be sparse."""
        root, half, corner = self.factors
        width = rows.shape[1]
        result: Floats = 2 * np.einsum("ij,ij->i", rows @ root[:width], rows @ half[:width])
        for weight, part in corner:
            result += weight * (sparse.csr_array(rows) @ part[:, :width].T).power(2).sum(axis=1)
        if self.unmeasured is not None:
            result[self._is_unmeasured(lambda each: each.variances(rows))] = np.nan
        return result

    def between(self, rows: Coding) -> Floats:
        """Give L V L'."""
        root, half, corner = self.factors
        count, width = rows.shape
        if count > MAX_SQUARE:
            raise LimitError(
                f"This needs a covariance matrix of {count:,} rows, and the limit is "
                f"{MAX_SQUARE:,}. Use the standard errors, or a likelihood-ratio test."
            )
        result: Floats = (rows @ root[:width]) @ (rows @ half[:width]).T
        result = result + result.T
        for weight, part in corner:
            levels = sparse.csr_array(rows) @ part[:, :width].T
            result += weight * (levels @ levels.T).toarray()
        if self.unmeasured is not None:
            lost = self._is_unmeasured(lambda each: each.variances(rows))
            result[lost] = result[:, lost] = np.nan
        return result

    def matrix(self, columns: Integers) -> Floats:
        """Give the square part for some columns."""
        return self.between(selection(columns, len(self.inverse.root)))

    def wald(self, rows: Coding, gap: Floats) -> float:
        """Give the statistic for a joint test: q times an F on `df_joint`."""
        return self.distance(rows, gap) * self.joint_scale(rows)

    def distance(self, rows: Coding, gap: Floats) -> float:
        """Give gap' (L V L')^-1 gap, or NaN if L V L' is singular."""
        if not len(gap):
            return 0.0
        with np.errstate(all="ignore"):
            size = np.sqrt(self.variances(rows))
            if not (np.isfinite(gap).all() and (size > 0).all()):
                return math.nan
            if self.half is None and self.inverse.extra is None:  # a root keeps twice the digits
                root = rows @ self.inverse.root[: rows.shape[1]] * math.sqrt(self.scale)
                scores, _, rank, _ = np.linalg.lstsq(root / size[:, None], gap / size, rcond=1e-13)
                return float(scores @ scores) if rank == len(gap) else math.nan
            values, axes = np.linalg.eigh(self.between(rows) / np.outer(size, size))
            return (
                float(((gap / size) @ axes) ** 2 @ (1 / values)) if values[0] > 1e-12 else math.nan
            )

    def by_row(self, predictors: Predictors) -> Callable[[Block, Sequence[Floats]], Floats]:
        """Make the function that gives g'Vg, where g is a row's slopes times its predictors."""
        if len(predictors.masks) == 1:
            quadratic = self.quadratic(predictors.layout)
            return lambda block, slopes: slopes[0] ** 2 * quadratic(block)
        root, half = map(predictors.expand, self.factors[:2])
        corner = self.factors[2]
        absorbed = np.any([abs(part).sum(axis=0) > 0 for _, part in corner], axis=0)
        # The product of a row with these is one more than its level's column in each predictor.
        places = predictors.expand(absorbed * np.arange(1.0, len(self.inverse.root) + 1))

        def variance(block: Block, slopes: Sequence[Floats]) -> Floats:
            result = np.empty(len(block))
            for piece in block.pieces(2 * root[0].numbers.shape[1]):
                rows = slice(piece.start - block.start, piece.start - block.start + len(piece))
                own = [np.broadcast_to(slope, len(block))[rows] for slope in slopes]
                sides = combined(piece, own, root), combined(piece, own, half)
                result[rows] = 2 * np.einsum("ij,ij->i", *sides)
            if corner:
                result += _in_levels(corner, [block.times(each) for each in places], slopes)
            if self.unmeasured is not None:
                lost = self._is_unmeasured(lambda each: each.by_row(predictors)(block, slopes))
                result[lost] = np.nan
            return result

        return variance

    def quadratic(self, layout: Layout) -> Callable[[Block], Floats]:
        """Make the function that gives x'Vx for each row x of a block."""
        if self.half is None:
            unscaled, scale = self.inverse.quadratic(layout), self.scale
            return lambda block: scale * unscaled(block)
        width, rank = layout.width, self.half.shape[1]
        root = layout.expand(self.inverse.root[:width])
        half = layout.expand(self.half[:width])
        squares = (weight * part.power(2).sum(axis=0) for weight, part in self.corner)
        levels = layout.expand(np.sum([np.zeros(width), *squares], axis=0))

        def variance(block: Block) -> Floats:
            parts = (
                np.einsum("ij,ij->i", p.times(root), p.times(half)) for p in block.pieces(rank)
            )
            # A row is in one level, so only the corner's diagonal counts.
            result: Floats = 2 * np.concatenate(list(parts)) + block.times(levels)
            if self.unmeasured is not None:
                result[self._is_unmeasured(lambda each: each.quadratic(layout)(block))] = np.nan
            return result

        return variance


def _in_levels(corner: Corner, places: Sequence[Floats], slopes: Sequence[Floats]) -> Floats:
    """Give the corner's part of each row's variance. A row is in one level, in every predictor."""
    total = np.zeros(len(places[0]))
    for (one, slope), (other, by) in product(zip(places, slopes, strict=False), repeat=2):
        rows = np.flatnonzero(one * other)
        columns, first, back = np.unique(one[rows], return_index=True, return_inverse=True)
        a, b = columns.astype(np.intp) - 1, other[rows[first]].astype(np.intp) - 1
        entries = sum(weight * (part[:, a] * part[:, b]).sum(axis=0) for weight, part in corner)
        total[rows] += np.asarray(entries)[back] * np.broadcast_to(slope * by, len(total))[rows]
    return total


def diagonal_matrix(values: Floats) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(values))


def selection(columns: Integers, width: int) -> Coding:
    """Give the rows of the identity matrix that pick these columns."""
    count = len(columns)
    if count * width < 10_000:
        return (columns[:, None] == np.arange(width)).astype(float)
    return sparse.csr_array((np.ones(count), columns, np.arange(count + 1)), (count, width))
