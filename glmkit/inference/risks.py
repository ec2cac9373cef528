"""How well predicted risks agree with events: discrimination and calibration."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.solvers.newton import Point, maximise, uphill_inverse
from glmkit.sources.source import LARGE_ROWS

_BANDS = 2**14


class Measure(NamedTuple):
    """A measure, with its error if the observations are independent."""

    estimate: float
    se: float = math.nan
    bounds: tuple[float, float] = (-math.inf, math.inf)
    # How far a unit of weight at each response and prediction moves it, for any other error.
    influence: Callable[[Floats, Floats], Floats] | None = None


@dataclass(frozen=True, eq=False)
class Ranked:
    """The events and the non-events at each distinct risk, from the lowest."""

    risks: Floats
    events: Floats
    others: Floats

    @classmethod
    def of(cls, y: Floats, mu: Floats, weights: Floats) -> Self:
        keys, happened = _without_last_bit(mu), y == 1
        if weights.min() == weights.max() == 1 and (happened | (y == 0)).all():
            # Sorting the bits, with the outcome in the last, is several times quicker than argsort.
            keys |= happened
            keys.sort()
            events = (keys.astype(np.int8) & 1).astype(float)
            others = 1 - events
            keys &= ~1
        else:
            order = np.argsort(keys)
            keys, events, others = keys[order], (weights * y)[order], (weights * (1 - y))[order]
        if (is_new := keys[1:] != keys[:-1]).all():
            return cls(keys.view(float), events, others)
        starts = np.flatnonzero(np.append(True, is_new))
        events, others = np.add.reduceat(events, starts), np.add.reduceat(others, starts)
        return cls(keys[starts].view(float), events, others)

    @cached_property
    def _banded(self) -> "Ranked":
        """Very many risks, in bands so narrow that a smooth measure can hardly tell."""
        if len(self.risks) <= LARGE_ROWS:
            return self
        low, high = _log_odds(self.risks[[0, -1]])
        edges = special.expit(np.linspace(low, high, _BANDS))
        starts = np.unique(np.append(0, np.searchsorted(self.risks[:-1], edges)))
        people = self.events + self.others
        events, size = np.add.reduceat(self.events, starts), np.add.reduceat(people, starts)
        people *= self.risks
        return Ranked(np.add.reduceat(people, starts) / size, events, size - events)

    def auc(self) -> Measure:
        """Give the area under the ROC curve, with the error of DeLong et al. (1988)."""
        cases, controls = self.events.sum(), self.others.sum()
        # The placement of a case at each risk among the controls, and of a control among the cases.
        of_case, of_control = _share_below(self.others), _share_below(self.events)
        area = float(self.events @ of_case / cases)
        of_case -= area
        of_control -= 1 - area
        variance = _sum_of_squares(self.events, of_case) / (cases * (cases - 1))
        variance += _sum_of_squares(self.others, of_control) / (controls * (controls - 1))

        def influence(y: Floats, mu: Floats) -> Floats:
            place = np.searchsorted(self.risks, _without_last_bit(mu).view(float))
            return np.asarray(y * of_case[place] / cases - (1 - y) * of_control[place] / controls)

        return Measure(area, float(np.sqrt(variance)), (0, 1), influence)

    def brier(self) -> Measure:
        """Give the mean squared error of the risks."""
        bands = self._banded
        size = bands.events.sum() + bands.others.sum()
        squares = _sum_of_squares(self.events, 1 - self.risks)
        score = float((squares + _sum_of_squares(self.others, self.risks)) / size)
        spread = _sum_of_squares(bands.events, (1 - bands.risks) ** 2 - score)
        spread += _sum_of_squares(bands.others, bands.risks**2 - score)

        def influence(y: Floats, mu: Floats) -> Floats:
            return np.asarray((y * (1 - 2 * mu) + mu**2 - score) / size)

        return Measure(score, float(np.sqrt(spread / (size * (size - 1)))), (0, 1), influence)

    def calibration(self, slope: bool) -> Measure:
        """Regress the outcome on the predicted log odds, or with those as an offset (Cox 1958)."""
        bands, free = self._banded, slice(1 + slope)
        events, people = bands.events, bands.events + bands.others
        predicted = _log_odds(bands.risks)
        if (slope and np.ptp(predicted) < 1e-9) or not 0 < events.sum() < people.sum():
            return Measure(math.nan)
        columns = np.vander(predicted, 2, increasing=True).T[free].copy()

        def evaluate(change: Floats) -> Point:
            eta = predicted + change @ columns
            risks = special.expit(eta)
            loglik = events @ eta - people @ (eta.clip(0) + np.log1p(np.exp(-np.abs(eta))))
            information = (columns * (people * risks * (1 - risks))) @ columns.T
            score = columns @ (events - people * risks)
            return Point(float(loglik), score, lambda: uphill_inverse(information))

        ascent = maximise(evaluate, np.zeros(len(columns)), 1e-9, iterations=30)
        if not ascent.converged or (slope and self._separates()):
            return Measure(math.nan)
        change, inverse = ascent.parameters, ascent.point.invert()

        def influence(y: Floats, mu: Floats) -> Floats:
            own = np.vander(_log_odds(mu), 2, increasing=True)
            residuals = y - special.expit(own[:, 1] + own[:, free] @ change)
            return np.asarray(own[:, free] @ inverse.solve(np.eye(len(change))[-1]) * residuals)

        se = math.sqrt(inverse.diagonal()[-1])
        return Measure(float(change[-1]) + slope, se, influence=influence)

    def _separates(self) -> bool:
        """Tell whether one risk parts the events from the others, so that no slope is finite."""
        events, others = np.flatnonzero(self._banded.events), np.flatnonzero(self._banded.others)
        return bool(events[0] >= others[-1] or others[0] >= events[-1])


def _without_last_bit(risks: Floats) -> Integers:
    """Give integers that sort as the risks do, with a bit to spare."""
    keys = np.maximum(risks, 0.0).view(np.int64)
    keys &= 2**63 - 2  # the first bit is the sign of a zero
    return keys


def _log_odds(risks: Floats) -> Floats:
    return np.asarray(special.logit(risks.clip(1e-15, 1 - 1e-15)))


def _share_below(counts: Floats) -> Floats:
    """Give the share of the total that comes before each, counting half of its own."""
    total = np.cumsum(counts)
    whole = total[-1]
    total += total
    total -= counts
    total *= 0.5 / whole
    return total


def _sum_of_squares(weights: Floats, values: Floats) -> np.float64:
    return np.float64(np.einsum("i,i,i", weights, values, values))
