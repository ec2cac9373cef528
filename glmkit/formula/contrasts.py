"""Contrasts: how the levels of a factor become columns."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import scipy.sparse

from glmkit.arrays import Floats
from glmkit.errors import DataError, LimitError
from glmkit.formula.labels import listing
from glmkit.formula.limits import MAX_DENSE_LEVELS, MAX_POLYNOMIAL_LEVELS

ContrastWeights: TypeAlias = Floats | scipy.sparse.csr_array

_SPARSE_FROM = 65  # levels
_KINDS = ("treatment", "sum", "helmert", "poly", "SAS")
# R's names, their short forms in C(), and patsy's.
CONTRAST_NAMES = {
    name: kind for kind in _KINDS for name in (kind, f"contr.{kind}", kind.capitalize())
} | {"polynomial": "poly"}


@dataclass(frozen=True)
class Contrast:
    """A named kind of contrasts, or the kind "matrix" with one row for each level."""

    kind: str
    base: int | str = 0  # treatment contrasts: the reference level, or its position
    matrix: tuple[tuple[float, ...], ...] = ()
    names: tuple[str, ...] = ()  # of the matrix's columns
    count: int | None = None  # keep only the first few columns

    @classmethod
    def from_matrix(cls, matrix: Floats, names: tuple[str, ...]) -> "Contrast":
        if not (matrix.size and np.isfinite(matrix).all()):
            raise DataError("A contrast matrix needs at least one column, of finite numbers.")
        return cls("matrix", matrix=tuple(map(tuple, matrix.tolist())), names=names)

    def completed(self) -> "Contrast":
        """Fill a matrix up to one column fewer than its levels, orthogonally, as R's C() does."""
        given = np.array(self.matrix)
        levels, width = given.shape
        if width >= levels - 1:
            return replace(self, count=levels - 1)
        _check_levels("C()", "completed", levels, MAX_DENSE_LEVELS)
        known = np.column_stack([np.ones(levels), given])
        if np.linalg.matrix_rank(known) <= width:
            raise DataError("The contrast matrix is singular: a column repeats the others.")
        full = np.column_stack([given, np.linalg.qr(known, mode="complete").Q[:, width + 1 :]])
        numbered = self.names == numbering(width)
        names = numbering(levels - 1) if numbered else self.names + ("",) * (levels - 1 - width)
        return Contrast.from_matrix(full, names)

    def checked(self, factor: str, levels: tuple[str, ...]) -> "Contrast":
        """These contrasts for a factor with these levels, or an error if they cannot code it."""
        if self.kind == "matrix" and len(self.matrix) != len(levels):
            raise DataError(
                f"The contrast matrix for {factor} has {len(self.matrix)} rows, "
                f"but {len(levels)} levels are in use: {listing(levels)}."
            )
        if self.kind in ("helmert", "poly"):
            most = MAX_POLYNOMIAL_LEVELS if self.kind == "poly" else MAX_DENSE_LEVELS
            _check_levels(factor, self.kind, len(levels), most)
        if self.kind == "SAS":
            return replace(self, kind="treatment", base=len(levels) - 1)
        if isinstance(self.base, str) and self.base in levels:
            return replace(self, base=levels.index(self.base))
        if isinstance(self.base, str) or not 0 <= self.base < len(levels):
            base = repr(self.base) if isinstance(self.base, str) else f"number {self.base + 1}"
            raise DataError(f"{factor} has no level {base}. Its levels are {listing(levels)}.")
        return self

    def suffixes(self, levels: tuple[str, ...]) -> tuple[str, ...]:
        """What follows the factor's name in the name of each column."""
        if self.kind == "treatment":
            names = levels[: int(self.base)] + levels[int(self.base) + 1 :]
        elif self.kind == "poly":
            names = (".L", ".Q", ".C", *(f"^{k}" for k in range(4, len(levels))))[: len(levels) - 1]
        else:
            names = self.names or numbering(len(levels) - 1)
        return names[: self.count]

    def coding(self, levels: int) -> ContrastWeights:
        """The levels-by-columns matrix, sparse if it is large and mostly zero."""
        if self.kind == "matrix":
            matrix: ContrastWeights = np.array(self.matrix)
        elif self.kind == "treatment":
            matrix = indicators(levels, without=int(self.base))
        elif self.kind == "sum" and levels >= _SPARSE_FROM:
            last = scipy.sparse.csr_array(np.full((1, levels - 1), -1.0))
            matrix = scipy.sparse.vstack([scipy.sparse.eye_array(levels - 1, format="csr"), last])
        else:
            matrix = _standard(self.kind, levels)
        return matrix if self.count is None else matrix[:, : self.count]


TREATMENT = Contrast("treatment")
POLYNOMIAL = Contrast("poly")


def numbering(count: int) -> tuple[str, ...]:
    """R's names for columns that have none."""
    return tuple(map(str, range(1, count + 1)))


def indicators(levels: int, without: int | None = None) -> ContrastWeights:
    """A column for each level, except the one at position `without`."""
    if levels < _SPARSE_FROM:
        return _small_indicators(levels, without)
    rows = np.arange(levels) if without is None else np.delete(np.arange(levels), without)
    entries = (np.ones(len(rows)), (rows, np.arange(len(rows))))
    return scipy.sparse.csr_array(entries, shape=(levels, len(rows)))


@lru_cache(maxsize=256)
def _small_indicators(levels: int, without: int | None) -> Floats:
    matrix = np.eye(levels) if without is None else np.delete(np.eye(levels), without, axis=1)
    matrix.flags.writeable = False
    return matrix


@lru_cache(maxsize=16)
def _standard(kind: str, levels: int) -> Floats:
    from formulaic.transforms.contrasts import HelmertContrasts, PolyContrasts, SumContrasts

    maker = {"sum": SumContrasts, "helmert": HelmertContrasts, "poly": PolyContrasts}[kind]()
    matrix = np.array(maker.get_coding_matrix(list(range(levels))), dtype=np.float64)
    matrix.flags.writeable = False
    return matrix


def _check_levels(factor: str, kind: str, levels: int, most: int) -> None:
    if levels > most:
        raise LimitError(
            f"{factor} has {levels:,} levels; the limit for {kind} contrasts is {most:,}. "
            'Use contrasts="treatment" for it, or a number in its place.'
        )
