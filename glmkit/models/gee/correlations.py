"""Working correlations: how each is estimated from residuals, and how it is taken out of rows.

The estimates are Prentice's (1988), as in geepack: least squares of the products of two residuals
on their correlation, over all the pairs of rows in a cluster.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import ClassVar

import numpy as np
from scipy import fft

from glmkit.arrays import Floats, Integers
from glmkit.sources.grouped import GroupedBlock


@dataclass(frozen=True, eq=False, kw_only=True)
class Visits(GroupedBlock):
    """A tile of whole clusters, each in order of wave. `numbers` is a dense model matrix."""

    @property
    def waves(self) -> Integers:
        return self.groupings[1].codes

    @cached_property
    def gaps(self) -> Integers:
        """The number of waves since the cluster's previous row; 0 in its first."""
        gaps = np.diff(self.waves, prepend=0)
        gaps[self.runs.starts] = 0
        return gaps

    @cached_property
    def patterns(self) -> list[tuple[Integers, Integers, Integers]]:
        """For each size of cluster: the rows, the distinct sets of waves, and each one's set."""
        found: list[tuple[Integers, Integers, Integers]] = []
        for rows in self.runs.by_size():
            waves = self.waves[rows].astype(np.int64)
            _, first, which = np.unique((1 << waves).sum(axis=1), True, True)
            found.append((rows, waves[first], which))
        return found

    def pairs(self) -> Iterator[tuple[Integers, Integers]]:
        """Give the rows that are 1, 2, ... apart in one cluster."""
        ends, rows = self.runs.spread(self.runs.starts + self.runs.sizes), np.arange(len(self))
        for apart in range(1, self.runs.sizes.max(initial=0)):
            rows = rows[rows + apart < ends[rows]]
            yield rows, rows + apart


class NotACorrelation(ArithmeticError):
    """The estimates make a matrix that is not positive definite."""


@dataclass(frozen=True)
class Correlation(ABC):
    """Pairs of rows fall into classes, such as lags, that each have one correlation.

    A parameter that no pair of rows bears on is NaN, and is never used.
    """

    waves: int  # how many there are

    name: ClassVar[str]
    needs_waves: ClassVar[bool] = True
    uses_lags: ClassVar[bool] = False

    def labels(self) -> tuple[str, ...]:
        """Name the parameters."""
        return ("alpha",)

    @abstractmethod
    def products(self, tile: Visits, values: Floats) -> Floats:
        """Add up the products of the values over the pairs in each class."""

    def estimate(self, products: Floats, counts: Floats) -> Floats:
        """Give the parameters, from the `products` of standardised residuals and of weights."""
        return products / counts

    def by_class(self, alpha: Floats) -> tuple[Floats, Floats, Integers]:
        """Give each class's correlation, its derivative, and the parameter that it depends on."""
        return np.nan_to_num(alpha), np.ones(len(alpha)), np.arange(len(alpha))

    @abstractmethod
    def whiten(self, tile: Visits, values: Floats, alpha: Floats) -> Floats:
        """Multiply each cluster's values by a root of the inverse correlation, in place."""

    @abstractmethod
    def equations(
        self, tile: Visits, alpha: Floats, residuals: Floats, slopes: Floats
    ) -> tuple[Floats, Floats]:
        """Give each cluster's estimating functions, and the slopes of their sum.

        `residuals` are weighted and standardised, and `slopes` has their derivatives in rows.
        """


class Independence(Correlation):
    name, needs_waves = "independence", False

    def labels(self) -> tuple[str, ...]:
        return ()

    def products(self, tile: Visits, values: Floats) -> Floats:
        return np.zeros(0)

    def whiten(self, tile: Visits, values: Floats, alpha: Floats) -> Floats:
        return values

    def equations(
        self, tile: Visits, alpha: Floats, residuals: Floats, slopes: Floats
    ) -> tuple[Floats, Floats]:
        return np.zeros((0, len(tile.runs))), np.zeros((0, len(slopes)))


class Exchangeable(Correlation):
    """One correlation for all pairs. Everything follows from the clusters' sums."""

    name, needs_waves = "exchangeable", False

    def products(self, tile: Visits, values: Floats) -> Floats:
        if tile.runs.common_size == 1:  # exactly 0, where rounding would leave a trace
            return np.zeros(1)
        totals = tile.runs.sum(values)
        return np.array([(np.dot(totals, totals) - np.dot(values, values)) / 2])

    def whiten(self, tile: Visits, values: Floats, alpha: Floats) -> Floats:
        runs, rho = tile.runs, float(np.nan_to_num(alpha[0]))
        of_mean = 1 + (runs.sizes - 1) * rho  # the eigenvalues are this and 1 - rho
        if rho >= 1 or (of_mean <= 0).any():
            raise NotACorrelation
        values -= runs.spread(runs.sum(values) * ((1 - np.sqrt((1 - rho) / of_mean)) / runs.sizes))
        values /= np.sqrt(1 - rho)
        return values

    def equations(
        self, tile: Visits, alpha: Floats, residuals: Floats, slopes: Floats
    ) -> tuple[Floats, Floats]:
        runs, both = tile.runs, np.array([residuals, tile.prior])
        others = runs.spread(runs.sum(both)) - both
        products, counts = runs.sum(both * others) / 2
        return (products - alpha * counts)[None], np.dot(slopes, others[0])[None]


class _ByWave(Correlation):
    """A pair's class depends on its two waves."""

    @property
    @abstractmethod
    def classes(self) -> int:
        """The number of classes."""

    @abstractmethod
    def class_of(self, earlier: Integers, later: Integers) -> Integers:
        """Give the class of pairs of waves."""

    def products(self, tile: Visits, values: Floats) -> Floats:
        total = np.zeros(self.classes)
        for i, j in tile.pairs():
            classes = self.class_of(tile.waves[i], tile.waves[j])
            total += np.bincount(classes, values[i] * values[j], self.classes)
        return total

    def equations(
        self, tile: Visits, alpha: Floats, residuals: Floats, slopes: Floats
    ) -> tuple[Floats, Floats]:
        rho, derivative, parameter = self.by_class(alpha)
        cluster, weights = tile.runs.spread(np.arange(len(tile.runs))), tile.prior
        functions = np.zeros((len(alpha), len(tile.runs)))
        changes = np.zeros((len(alpha), len(slopes)))
        for i, j in tile.pairs():
            classes = self.class_of(tile.waves[i], tile.waves[j])
            own, factor = parameter[classes], derivative[classes]
            excess = residuals[i] * residuals[j] - weights[i] * weights[j] * rho[classes]
            np.add.at(functions, (own, cluster[i]), factor * excess)
            for k, slope in enumerate(slopes):
                change = slope[i] * residuals[j] + slope[j] * residuals[i]
                changes[:, k] += np.bincount(own, factor * change, len(alpha))
        return functions, changes


class Autoregressive(_ByWave):
    """Rows that are d waves apart have the correlation alpha ** d. The classes are the lags."""

    name, uses_lags = "ar1", True

    @property
    def classes(self) -> int:
        return self.waves - 1

    def class_of(self, earlier: Integers, later: Integers) -> Integers:
        return later - earlier - 1

    def products(self, tile: Visits, values: Floats) -> Floats:
        runs, length = tile.runs, fft.next_fast_len(2 * self.waves)
        if 8 * len(runs) * length > np.dot(runs.sizes, runs.sizes):
            return super().products(tile, values)
        # Long series have too many pairs, so take their autocovariances from the periodogram.
        series = np.zeros((len(runs), length))
        series[runs.spread(np.arange(len(runs))), tile.waves] = values
        power = (np.abs(fft.rfft(series)) ** 2).sum(axis=0)
        return np.asarray(fft.irfft(power, length)[1 : self.waves])

    def estimate(self, products: Floats, counts: Floats) -> Floats:
        seen = np.flatnonzero(counts > 1e-12 * counts.max(initial=0))
        if not seen.size:
            return np.full(1, np.nan)
        lags, products, counts = seen + 1, products[seen], counts[seen]
        nearest = products[0] / counts[0]
        rho = np.sign(nearest) * min(abs(nearest), 0.99) ** (1 / lags[0])
        for _ in range(200):  # Gauss-Newton
            slope = lags * rho ** (lags - 1)
            step = slope @ (products - counts * rho**lags) / (counts @ slope**2)
            rho, before = min(max(rho + step, -1.0), 1.0), rho
            if not abs(rho - before) > 1e-11:
                break
        return np.array([rho])

    def by_class(self, alpha: Floats) -> tuple[Floats, Floats, Integers]:
        lags, rho = np.arange(1, self.waves), np.nan_to_num(alpha[0])
        return rho**lags, lags * rho ** (lags - 1), np.zeros_like(lags)

    def whiten(self, tile: Visits, values: Floats, alpha: Floats) -> Floats:
        if abs(alpha[0]) >= 1:
            raise NotACorrelation
        by_gap = np.append(0.0, self.by_class(alpha)[0])
        values[:, 1:] -= by_gap.take(tile.gaps[1:]) * values[:, :-1]
        values *= (1 / np.sqrt(1 - by_gap**2)).take(tile.gaps)
        return values


class Unstructured(_ByWave):
    """Each pair of waves has a correlation of its own."""

    name = "unstructured"

    @property
    def classes(self) -> int:
        return self.waves * (self.waves - 1) // 2

    def labels(self) -> tuple[str, ...]:
        return tuple(f"alpha.{a}:{b}" for a, b in combinations(range(1, self.waves + 1), 2))

    def class_of(self, earlier: Integers, later: Integers) -> Integers:
        return earlier * (2 * self.waves - earlier - 3) // 2 + later - 1

    def whiten(self, tile: Visits, values: Floats, alpha: Floats) -> Floats:
        matrix = np.eye(self.waves)
        matrix.T[np.triu_indices(self.waves, 1)] = np.nan_to_num(alpha)  # Cholesky reads this half
        for rows, sets, which in tile.patterns:
            try:
                roots = np.linalg.inv(np.linalg.cholesky(matrix[sets[:, :, None], sets[:, None]]))
            except np.linalg.LinAlgError:
                raise NotACorrelation from None
            own = values[:, rows]
            if len(sets) == 1:
                values[:, rows] = np.dot(own.reshape(-1, sets.size), roots[0].T).reshape(own.shape)
            else:
                values[:, rows] = (roots[which] @ own.transpose(1, 2, 0)).transpose(2, 0, 1)
        return values


CORRELATIONS = {
    kind.name: kind for kind in (Independence, Exchangeable, Autoregressive, Unstructured)
}
