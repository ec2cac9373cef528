"""The factorisation of a penalised X'WX + S, alone or beside random effects."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from glmkit.arrays import Floats
from glmkit.linalg.elimination import GroupedCholesky


@dataclass(frozen=True, eq=False)
class Factorisation:
    """Of [[Z'WZ + Sigma^-1, Z'WX], [X'WZ, X'WX + S]], with the random effects eliminated first."""

    upper: Floats  # R, where R'R is what the random effects leave of X'WX + S
    root: Floats  # R^-1, so root @ root.T is the inverse's block for X
    random: GroupedCholesky | None
    shifts: Floats  # columns x effects: the conditional modes if each column of X were the response

    @property
    def log_determinant(self) -> float:
        """That of the whole matrix, with the random effects' rows and columns scaled by Lambda."""
        dense = 2 * float(np.log(self.upper.diagonal()).sum())
        return dense if self.random is None else dense + self.random.log_determinant

    def solve(self, dense: Floats, grouped: Floats | None = None) -> tuple[Floats, Floats]:
        """Give the coefficients and random effects for X'Wz and Z'Wz, or for k rows of each."""
        if self.random is None or grouped is None:
            coef = dense @ self.root @ self.root.T
            return coef, -coef @ self.shifts
        coef = (dense - grouped @ self.shifts.T) @ self.root @ self.root.T
        return coef, self.random.solve(grouped) - coef @ self.shifts


def factorise(
    matrix: Floats, random: GroupedCholesky | None = None, border: Floats | None = None
) -> Factorisation | None:
    """Factorise X'WX + S, beside any random effects and their `border` X'WZ.

    Gives None if the matrix is not positive definite.
    """
    shifts = np.empty((len(matrix), 0))
    if random is not None and border is not None:
        shifts = random.solve(border) if len(border) else border
        matrix = matrix - shifts @ border.T
    if not matrix.size:
        return Factorisation(matrix, matrix, random, shifts)
    upper, failed = lapack.dpotrf(matrix)
    if failed or not np.isfinite(upper.trace()):
        return None
    return Factorisation(upper, lapack.dtrtri(upper)[0], random, shifts)
