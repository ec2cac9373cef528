"""The Tweedie distributions with a power above 1, and the dispersion that is most likely."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.errors import ConvergenceError, GlmkitError, LimitError
from glmkit.families.distributions import (
    Distribution,
    GammaDistribution,
    InverseGaussian,
    log_factorial_excess,
)
from glmkit.families.tweedie_density import (
    likely_counts,
    log_unit_density,
    poisson_deviance,
    zolotarev,
)

_FEW = 512  # rows whose densities are taken one by one
_NEIGHBOURS = np.arange(-2, 4)  # of a grid, among which a row is shared by Lagrange's weights
_MAX_PIECES = 100_000


class Amounts(NamedTuple):
    """All that the likelihood needs of the positive responses, whatever the dispersion."""

    points: Floats  # log(y^(p - 2) / weight)
    counts: Floats
    log_total: float  # the sum of log y

    def saturated(self, power: float, log_dispersion: float) -> Floats:
        """Give the log-likelihood at means equal to the responses, and two derivatives."""
        densities = log_unit_density(power, self.points + log_dispersion)
        return np.asarray(densities @ self.counts - [self.log_total, 0, 0])

    def merged(self, other: "Amounts") -> "Amounts":
        points, places = np.unique(np.append(self.points, other.points), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts)).astype(float)
        return Amounts(points, counts, self.log_total + other.log_total)


class BestDispersion(NamedTuple):
    dispersion: float
    loglik: float
    information: float  # about the log of the dispersion


@dataclass(frozen=True)
class Tweedie(Distribution):
    """Weights divide the dispersion, and `scale` multiplies it.

    Below a power of 2 it is a Poisson number of gamma amounts, and so can be exactly 0.
    """

    power: float
    scale: float = 1.0

    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> Floats:
        logs = np.log(np.where(y > 0, y, 1.0))
        points = (self.power - 2) * logs + np.log(dispersion * self.scale / weights)
        return np.where(y > 0, log_unit_density(self.power, points)[0] - logs, 0.0)

    def saturated_total(
        self, y: Floats, weights: Floats, copies: Floats, dispersion: float
    ) -> float:
        amounts = self.summed(y, weights / (dispersion * self.scale), copies)
        return float(amounts.saturated(self.power, 0.0)[0])

    @staticmethod
    def merged(one: Amounts, other: Amounts) -> Amounts:
        return one.merged(other)

    def loglik(self, deviance: float, rows: float, weight: float, summed: Amounts) -> float:
        """Give the maximum over the dispersion. With many zeros, deviance / rows is far from it."""
        return self.best_dispersion(deviance, summed).loglik

    def best_dispersion(
        self, deviance: float, amounts: Amounts, start: float | None = None
    ) -> BestDispersion:
        """Maximise the likelihood at given means, with one pass over the rows."""
        if not (deviance > 0 and len(amounts.points)):
            return BestDispersion(0.0, math.inf if len(amounts.points) else 0.0, math.nan)

        def likelihood(log_dispersion: float) -> Floats:
            scaled = deviance / 2 * math.exp(-log_dispersion) * np.array([1, -1, 1])
            return np.asarray(amounts.saturated(self.power, log_dispersion) - scaled)

        at = math.log(start or deviance / amounts.counts.sum())  # the saddlepoint's estimate
        (value, slope, curvature), reach = likelihood(at), 1.0
        for _ in range(200):  # Newton's method, in steps that shrink if they go downhill
            step = slope / max(-curvature, abs(slope) / reach)
            if step * slope < 1e-9:
                return BestDispersion(math.exp(at + step), value + step * slope / 2, -curvature)
            if (trial := likelihood(at + step))[0] >= value:
                at, (value, slope, curvature) = at + step, trial
            else:
                reach = abs(step) / 4
        raise ConvergenceError(f"No dispersion maximises the likelihood at power {self.power:g}.")

    def summed(self, y: Floats, weights: Floats, copies: Floats) -> Amounts:
        """Many rows are shared among the points of a grid, on which log g is interpolated."""
        rows = np.flatnonzero(y)
        logs, copies = np.log(y[rows]), copies[rows]
        points = (self.power - 2) * logs - np.log(weights[rows])
        log_total = float(copies @ logs)
        if len(rows) <= _FEW:
            return Amounts(points, copies, log_total)
        step = math.sqrt(min(self.power - 1, 1)) / 48
        cells = np.floor(points / step)
        within, first = points / step - cells, cells.min()
        places = (cells - first).astype(int)
        moments = [np.bincount(places, copies)]
        for _ in _NEIGHBOURS[1:]:
            copies = copies * within
            moments.append(np.bincount(places, copies))
        shares = np.linalg.solve(np.vander(_NEIGHBOURS, increasing=True).T, np.array(moments))
        counts = np.zeros(shares.shape[1] + len(_NEIGHBOURS) - 1)
        for offset, share in enumerate(shares):
            counts[offset : offset + len(share)] += share
        used = np.flatnonzero(counts)
        return Amounts((first + _NEIGHBOURS[0] + used) * step, counts[used], log_total)

    def _rate_and_size(self, mu: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
        """Give the expected number of amounts, and their gamma scale; above 2, their analogues."""
        p = self.power
        return mu ** (2 - p) / (abs(2 - p) * dispersion), (p - 1) * dispersion * mu ** (p - 1)

    def cdf(self, y: Floats, mu: Floats, weights: Floats, dispersion: float) -> Floats:
        if self.power >= 2:
            return self._closed_form().cdf(y, mu, weights, dispersion * self.scale)
        rate, size = self._rate_and_size(mu, dispersion * self.scale / weights)
        shape, reached = (2 - self.power) / (self.power - 1), np.maximum(y, 0) / size
        total = np.exp(-rate)
        rows = np.flatnonzero((rate > 0) & (y > 0))
        for some in np.split(rows, range(_FEW, len(rows), _FEW)):
            counts, stride = likely_counts(rate[some], np.sqrt(rate[some]))
            mass = np.exp(
                -log_factorial_excess(counts) - poisson_deviance(counts, rate[some, None])
            )
            total[some] += stride * np.vecdot(
                mass, special.gammainc(shape * counts, reached[some, None])
            )
        return np.where(y < 0, 0.0, total.clip(max=1))

    def _closed_form(self) -> Distribution:
        if self.power not in (2, 3):
            raise GlmkitError(
                "This needs cumulative probabilities, which glmkit has for Tweedie powers up to 2 "
                f"and for 3, but not {self.power:g}. Use simulate(), or one of those powers."
            )
        return GammaDistribution() if self.power == 2 else InverseGaussian()

    def draw(
        self, rng: np.random.Generator, mu: Floats, weights: Floats, dispersion: float
    ) -> Floats:
        if self.power in (2, 3):
            return self._closed_form().draw(rng, mu, weights, dispersion * self.scale)
        rate, size = self._rate_and_size(mu, dispersion * self.scale / weights)
        if self.power > 2:
            return size * _tilted_stable(rng, (self.power - 2) / (self.power - 1), rate)
        return size * rng.gamma((2 - self.power) / (self.power - 1) * rng.poisson(rate))


def _tilted_stable(rng: np.random.Generator, index: float, rate: Floats) -> Floats:
    """Add up pieces, each drawn by Kanter's method and kept with a chance of 1/e or more."""
    needed = np.ceil(rate)
    if needed.max(initial=0) > _MAX_PIECES:
        raise LimitError(
            f"With so small a dispersion each draw takes {needed.max():.3g} steps, and the limit "
            f"is {_MAX_PIECES:,}. The response is all but normal: use tweedie(2) or tweedie(3)."
        )
    scale, total = index * (rate / needed) ** (1 / index), np.zeros(len(rate))
    while len(rows := np.flatnonzero(needed)):
        angle = math.pi * (1 - rng.random(len(rows)))
        height = (1 - index) * np.exp(zolotarev(index, angle, math.pi - angle))
        piece = scale[rows] * (height / rng.exponential(size=len(rows))) ** (1 / index - 1)
        kept = piece < rng.exponential(size=len(rows))
        total[rows[kept]] += piece[kept]
        needed[rows[kept]] -= 1
    return total
