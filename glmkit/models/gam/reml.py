"""The REML criterion for the smoothing parameters (Wood, 2011), about one set of coefficients.

One pass gives the deviance as a quadratic, and the drift of log|X'WX + S| as W follows the
coefficients. The search then needs no rows, and its gradient is exact where the pass was taken.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.linalg.gram import Gram
from glmkit.linalg.inverse import Inverse, eliminate
from glmkit.linalg.penalised import factorise
from glmkit.solvers.semidefinite import Variances
from glmkit.solvers.variances import minimise

_LONGEST_STEP = 6.0  # in the log of a smoothing parameter
_LEAP = 6.0  # in that log, to look for another valley
_NO_EDF = 1e-5
_LIMIT = 60.0  # of that log, either side of where it starts


class Expansion(NamedTuple):
    """What a pass over the rows finds at some coefficients."""

    coef: Floats
    deviance: float
    score: Floats
    gram: Gram
    drift: Floats  # the gradient of log|X'WX + S| in the coefficients
    dispersion_df: float | None  # -2 d(saturated loglik)/d(log dispersion); None if that is 1


@dataclass(frozen=True, eq=False)
class Penalties:
    """The diagonal of each penalty, scaled so that a smoothing parameter of 1 is moderate."""

    diagonals: Floats  # smoothing parameters x columns
    free: Mask

    @classmethod
    def balanced(cls, diagonals: Floats, free: Mask, gram: Gram) -> "Penalties":
        """Make each penalty match the information of its typical column."""
        information = np.abs(gram.diagonal())
        seen = [(own > 0) & (information > 0) for own in diagonals]
        sizes = [
            np.exp(np.log(information[some] / own[some]).mean()) if some.any() else 1.0
            for own, some in zip(diagonals, seen, strict=True)
        ]
        return cls(diagonals * np.reshape(sizes, (-1, 1)), free)

    @cached_property
    def penalised(self) -> Mask:
        return np.asarray(self.diagonals.any(axis=0))

    @cached_property
    def unpenalised_rank(self) -> int:
        return int(np.count_nonzero(self.free & ~self.penalised))


class Smoothed:
    """The penalised fit at some log smoothing parameters. `value` is -2 REML, less constants."""

    def __init__(self, at: Expansion, penalties: Penalties, logs: Floats) -> None:
        self.at, self.penalties, self.logs = at, penalties, logs
        self.value = math.inf
        self.parts = penalties.diagonals * np.exp(logs)[:, None]
        self.penalty = penalty = self.parts.sum(axis=0)
        reduced = eliminate(at.gram.plus(penalty), penalties.free)
        factors = factorise(reduced.matrix)
        if factors is None or np.abs(logs).max(initial=0) > _LIMIT:
            return
        self.inverse = Inverse(reduced.spread(factors.root), reduced.extra)
        self.log_ratio = factors.log_determinant - np.log(penalty[penalties.penalised]).sum()
        if reduced.extra is not None:
            self.log_ratio -= np.log(reduced.extra[reduced.levels]).sum()

        pull = at.score - penalty * at.coef
        step = self.inverse.solve(pull)
        self.coef, self.gain = at.coef + step, float(step @ pull)
        self.deviance = at.deviance - step @ (at.score + penalty * self.coef)
        # An exact fit leaves only rounding error, whose log must still be a number.
        self.objective = max(self.deviance, 1e-14 * at.deviance, 1e-280) + penalty @ self.coef**2
        self.dispersion, fit_term = 1.0, self.objective
        if at.dispersion_df is not None:
            df = max(at.dispersion_df - penalties.unpenalised_rank, 1e-8)
            self.dispersion, fit_term = self.objective / df, df * math.log(self.objective)
        self.value = float(fit_term + self.log_ratio + at.drift @ step)

    @cached_property
    def moves(self) -> Floats:
        """Smoothing parameters x coefficients: the derivatives of the coefficients."""
        return -self.inverse.solve((self.parts * self.coef).T).T

    @cached_property
    def shares(self) -> Floats:
        """Smoothing parameters x coefficients: each one's share of the penalty."""
        return self.parts / np.where(self.penalties.penalised, self.penalty, 1.0)

    @cached_property
    def slopes(self) -> tuple[Floats, Floats]:
        """The gradient and the Hessian of `value`."""
        parts, inverse, moves = self.parts, self.inverse, self.moves
        pulls, drift = parts * self.coef, inverse.solve(self.at.drift)
        shares = self.shares
        wiggles = pulls @ self.coef / self.dispersion
        gradient = wiggles + parts @ inverse.diagonal() - shares.sum(axis=1) - pulls @ drift
        half = (pulls / self.dispersion - parts * drift) @ moves.T
        hessian = np.diag(gradient) + half + half.T
        hessian += shares @ shares.T - squares_times(inverse, parts) @ parts.T
        if self.at.dispersion_df is not None:
            hessian -= np.outer(wiggles, wiggles) * (self.dispersion / self.objective)
        return gradient, hessian

    def derivatives(self) -> tuple[Floats, Floats]:
        """Give the gradient, and the Hessian made convex enough that no step is very long."""
        gradient, hessian = self.slopes
        sizes, axes = np.linalg.eigh(hessian)
        sizes = np.maximum(np.abs(sizes), np.abs(gradient @ axes) / _LONGEST_STEP + 1e-12)
        return gradient, (axes * sizes) @ axes.T

    def best(self, enough: float) -> "Smoothed":
        """Search from here for the smoothing parameters that minimise the criterion."""

        def evaluate(at: Variances) -> Smoothed:
            return self if at.free is self.logs else Smoothed(self.at, self.penalties, at.free)

        return (
            minimise(evaluate, Variances(self.logs, ()), enough).point if self.logs.size else self
        )

    def rounded(self) -> "Smoothed":
        """Round up the logs that are on their way to infinity, where rounding error steers them."""
        edf = self.shares.sum(axis=1) - self.parts @ self.inverse.diagonal()
        if not (spent := (edf < _NO_EDF) & (self.logs > 0)).any():
            return self
        fit = Smoothed(self.at, self.penalties, np.where(spent, np.ceil(self.logs), self.logs))
        return fit if fit.value < self.value + _NO_EDF else self

    def deeper(self) -> "Smoothed | None":
        """Look beyond a minimum for a clearly lower point, as skewed covariates can give."""
        leaps = _LEAP * np.eye(len(self.logs))
        tried = (Smoothed(self.at, self.penalties, self.logs + leap) for leap in (*leaps, *-leaps))
        return next((fit for fit in tried if fit.value < self.value - 1), None)


def squares_times(inverse: Inverse, rows: Floats) -> Floats:
    """Multiply some rows by the matrix of the squares of an inverse's entries."""
    root, extra = inverse.root, inverse.extra
    if extra is None:
        return np.asarray(rows @ (root @ root.T) ** 2)
    dense = [np.einsum("ij,ij->i", root @ ((root.T * row) @ root), root) for row in rows]
    return np.reshape(dense, rows.shape) + rows * extra * (2 * inverse.diagonal() - extra)
