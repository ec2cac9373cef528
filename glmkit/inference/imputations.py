"""Rubin's (1987) rules: variances, degrees of freedom and joint tests over imputations."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.design.layout import Coding
from glmkit.linalg.inverse import Inverse


@dataclass(frozen=True, eq=False)
class Imputations:
    """The variance within and between the copies, and the degrees of freedom that follow."""

    within: Floats
    between: Floats  # with its factor 1 + 1/m
    count: int
    complete: Covariance  # of one copy
    df_residual: float

    def _parts(self, rows: Coding) -> tuple[Floats, Floats, float]:
        dense = sparse.csr_array(rows).toarray()
        dense = np.pad(dense, ((0, 0), (0, len(self.within) - dense.shape[1])))
        own = self.complete.df_joint(rows)
        df = own if math.isfinite(own) else self.df_residual
        return dense @ self.within @ dense.T, dense @ self.between @ dense.T, df

    def missing_share(self, rows: Coding) -> Floats:
        """Give the share of each contrast's variance that is due to the missing values."""
        dense = sparse.csr_array(rows).toarray()
        width = slice(dense.shape[1])
        within, between = (
            np.einsum("ij,ij->i", dense @ matrix[width, width], dense)
            for matrix in (self.within, self.between)
        )
        return np.asarray(np.divide(between, within + between, between * 0, where=within > 0))

    def each(self, rows: Coding) -> Floats:
        """Give Barnard and Rubin's (1999) degrees of freedom."""
        share, complete = self.missing_share(rows), self.complete.df_each(rows)
        complete = np.where(np.isfinite(complete), complete, self.df_residual)
        observed = (complete + 1) / (complete + 3) * complete * (1 - share)
        return np.asarray(1 / (share**2 / (self.count - 1) + 1 / observed))

    def increase(self, rows: Coding) -> float:
        """Give the average relative increase in variance of several contrasts."""
        within, between, _ = self._parts(rows)
        return float(np.trace(np.linalg.lstsq(within, between)[0])) / len(within)

    def joint(self, rows: Coding) -> float:
        """Give Reiter's (2007) degrees of freedom or, for few copies, those of Li et al. (1991)."""
        tested = rows.shape[0]
        if tested == 1:
            return float(self.each(rows)[0])
        r, t, complete = self.increase(rows), tested * (self.count - 1), self._parts(rows)[2]
        a, df = r * t / (t - 2 or 1), (complete + 1) / (complete + 3) * complete
        if t <= 4 or df <= 4 * (1 + a):
            large_sample = t * (1 + 1 / tested) * (1 + 1 / max(r, 1e-100)) ** 2 / 2
            return float(min(large_sample, df))
        one, two = df - 2 * (1 + a), df - 4 * (1 + a)
        series = one / ((1 + a) ** 2 * two) + 8 * one / ((1 + a) * two**2) + 4 / ((1 + a) * two)
        series += 4 / (two * one) + 16 * one / two**3 + 8 / two**2
        return float(4 + 1 / (1 / two + a**2 / (t - 4) * series))


class PooledCovariance(Covariance):
    """The total covariance, whose `contrast_df` are the imputations."""

    def wald(self, rows: Coding, gap: Floats) -> float:
        """Give D1, which takes the between variance to be a multiple of the within."""
        assert isinstance(self.contrast_df, Imputations)
        if len(gap) < 2:
            return super().wald(rows, gap)
        imputations = self.contrast_df
        within = Covariance(factored(imputations.within), math.inf)
        return within.wald(rows, gap) / (1 + imputations.increase(rows))


def factored(matrix: Floats) -> Inverse:
    """Give a covariance matrix as a root, which may be singular."""
    scale = np.sqrt(matrix.diagonal())
    safe = np.where(scale > 0, scale, 1.0)
    values, axes = np.linalg.eigh(matrix / np.outer(safe, safe))
    return Inverse(scale[:, None] * axes * np.sqrt(values.clip(0)))
