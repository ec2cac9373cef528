"""Satterthwaite's degrees of freedom, as Kuznetsova, Brockhoff and Christensen (2017) set out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.layout import Coding
from glmkit.models.mixed.deviance import Deviance, DevianceAt
from glmkit.solvers.semidefinite import Variances
from glmkit.solvers.variances import neighbours


def covariance_errors(deviance: Deviance, at: Variances) -> Floats:
    """Give k x p x p: the independent ways in which the coefficients' covariance is uncertain.

    Each is the change for one standard error of the variance parameters, relative to the root of
    the covariance. It comes from the exact gradient beside the minimum, and needs no refit.
    """
    with deviance.working():
        best = deviance(at)
        hessian, pairs, _ = neighbours(deviance, at, best, 10 * best.noise)
    upper = best.whole.upper[:-1, :-1]

    def relative(point: DevianceAt) -> Floats:
        root = upper @ point.whole.root[:-1, :-1]
        return np.asarray(root @ root.T * (point.variance / best.variance))

    changes = np.reshape([relative(b) - relative(a) for a, b in pairs], (len(pairs), *upper.shape))
    scale = np.sqrt(abs(hessian.diagonal())).clip(1e-150)
    values, axes = np.linalg.eigh(hessian / np.outer(scale, scale))
    known = values > 1e-8
    errors = axes[:, known] * np.sqrt(2 / values[known]) / scale[:, None]
    of_sigma = np.eye(len(upper)) * math.sqrt(2 / deviance.df)
    return np.concatenate([np.tensordot(errors.T, changes, 1), of_sigma[None]])


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """The degrees of freedom of any contrast of the coefficients."""

    root: Floats  # of their covariance, up to a factor
    find_errors: Callable[[], Floats]

    @cached_property
    def errors(self) -> Floats:
        """The `covariance_errors`. They wait until asked for, as standard errors need none."""
        return self.find_errors()

    def each(self, rows: Coding) -> Floats:
        """Give those of the t statistic of each row: 2 v^2 / var(v), for its variance v."""
        return self._of_whitened(rows @ self.root)

    def joint(self, rows: Coding) -> float:
        """Give those of the F statistic, by matching its mean (Fai and Cornelius 1996)."""
        _, sizes, axes = np.linalg.svd(rows @ self.root, full_matrices=False)
        each = self._of_whitened(axes[sizes > 0])
        if not each.size:
            return math.nan
        if np.ptp(each) < 1e-6 * each[0]:
            return float(each.mean())
        if each.min() <= 2:  # the statistic has no mean
            return 2.0
        return float(2 + len(each) / (1 / (each - 2)).sum())

    def _of_whitened(self, rows: Floats) -> Floats:
        with np.errstate(all="ignore"):
            units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
            changes = [np.einsum("ij,ij->i", units @ error, units) for error in self.errors]
            return np.asarray(2 / np.square(changes).sum(axis=0))
