"""Statistics of an expression over all the rows, from small summaries of each partition.

Data in memory is one partition. Every statistic counts a row as often as its frequency says.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError
from glmkit.formula.levels import Levels
from glmkit.formula.values import Value, Vector, as_factor, numbers

T = TypeVar("T")

_BINS = 1024  # each pass narrows a quantile down to one of this many intervals


@dataclass(frozen=True)
class Part:
    """The value of an expression on one partition."""

    name: str
    value: Value
    frequency: Floats | None

    @cached_property
    def present(self) -> tuple[Floats, Floats | None]:
        """The numbers of the rows that count, missing ones included, and their frequencies."""
        x = numbers(self.value, self.name)
        if x.ndim > 1 and len(x) > 1:
            raise DataError(f"{self.name} has {len(x)} columns where one is needed.")
        if self.frequency is None:
            return x.reshape(-1), None
        counted = self.frequency > 0
        return x.reshape(-1)[counted], self.frequency[counted]

    @cached_property
    def observed(self) -> tuple[Floats, Floats | None]:
        """As `present`, without the missing values."""
        x, frequency = self.present
        if np.isfinite(x.sum()):
            return x, frequency
        if np.isinf(x).any():
            raise DataError(
                f"{self.name} holds {x[np.isinf(x)][0]}, so no centre, knot or other statistic "
                "can be taken from it. Correct those rows, or set them to NaN."
            )
        known = ~np.isnan(x)
        return x[known], None if frequency is None else frequency[known]

    @cached_property
    def ranked(self) -> tuple[Floats, Floats]:
        """The sorted values between -inf and inf, and how many rows are at or below each."""
        x, frequency = self.observed
        if frequency is None:
            x, counts = np.sort(x), np.arange(len(x) + 1.0)
        else:
            order = np.argsort(x)
            x, counts = x[order], np.append(0.0, np.cumsum(frequency[order]))
        return np.concatenate([[-np.inf], x, [np.inf]]), counts


@dataclass(frozen=True)
class Sample:
    """An expression over all partitions. `reduce(summarise, merge)` is one pass through them."""

    name: str
    reduce: Callable[[Callable[[Part], Any], Callable[[Any, Any], Any]], Any]

    @classmethod
    def of_counts(cls, name: str, values: Floats, counts: Floats) -> "Sample":
        part = Part(name, Vector(values), counts)
        return cls(name, lambda summarise, merge: summarise(part))

    def tally(self) -> tuple[Floats, Floats]:
        """The distinct values in order, and the number of rows at each."""

        def tallied(x: Floats, counts: Floats | None) -> tuple[Floats, Floats]:
            distinct, places = np.unique(x, return_inverse=True)
            return distinct, np.bincount(places, counts).astype(np.float64)

        found: tuple[Floats, Floats] = self.reduce(
            lambda part: tallied(*part.observed),
            lambda a, b: tallied(np.append(a[0], b[0]), np.append(a[1], b[1])),
        )
        if not len(found[0]):
            raise self._empty()
        return found

    def levels(self) -> Levels:
        def summarise(part: Part) -> Levels:
            rows = None if part.frequency is None else part.frequency > 0
            return Levels.of(as_factor(part.value), rows)

        levels: Levels = self.reduce(summarise, Levels.merge)
        return levels

    def has_missing(self) -> bool:
        return bool(self.reduce(lambda part: np.isnan(part.present[0]).any(), operator.or_))

    def sums(self, terms: Callable[[Floats], list[Floats]]) -> list[float]:
        """The number of observed values, then the sum of each array in `terms(values)`."""

        def summarise(part: Part) -> Floats:
            x, frequency = part.observed
            if frequency is None:
                return np.array([len(x), *(term.sum() for term in terms(x))])
            return np.array([frequency.sum(), *((term * frequency).sum() for term in terms(x))])

        totals: list[float] = self.reduce(summarise, operator.add).tolist()
        if not totals[0]:
            raise self._empty()
        if not np.isfinite(totals).all():
            raise DataError(f"The values of {self.name} are too large to sum. Rescale them.")
        return totals

    def mean(self) -> float:
        count, total = self.sums(lambda x: [x])
        # A second pass makes the mean of equal values exact.
        return total / count + self.sums(lambda x: [x - total / count])[1] / count

    def spread(self, centre: float, lost: int = 1) -> float:
        """The root mean square distance from `centre`, with `lost` degrees of freedom."""
        count, squares = self.sums(lambda x: [(x - centre) ** 2])
        return float(np.sqrt(squares / max(count - lost, 1)))

    def range(self) -> list[float]:
        def summarise(part: Part) -> Floats:
            x = part.observed[0]
            return np.array([x.min(initial=np.inf), -x.max(initial=-np.inf)])

        low, negated_high = self.reduce(summarise, np.minimum).tolist()
        if low == np.inf:
            raise self._empty()
        return [low, -negated_high]

    def quantiles(self, probabilities: Floats, within: list[float] | None = None) -> list[float]:
        """R's default quantiles, exactly, of all the values or of those `within` a range."""
        low, high = within or self.range()
        (before, through), _, _ = self._locate(np.array([np.nextafter(low, -np.inf), high]))
        if through == before:
            raise DataError(f"{self.name} has no values between {low:g} and {high:g}.")
        ranks = 1 + (through - before - 1) * probabilities
        floor = np.floor(ranks)
        wanted = before + np.concatenate([floor, np.ceil(ranks)])
        below, above = np.split(self._order_statistics(wanted, low, high), 2)
        share = ranks - floor
        between = np.where(below == above, below, (1 - share) * below + share * above)
        return [float(value) for value in between]

    def _order_statistics(self, ranks: Floats, low: float, high: float) -> Floats:
        lows, highs = np.full(len(ranks), low), np.full(len(ranks), high)
        each, share = np.arange(len(ranks)), np.linspace(0, 1, _BINS + 1)
        while (lows < highs).any():
            edges = np.outer(lows, 1 - share) + np.outer(highs, share)
            edges = np.maximum.accumulate(np.clip(edges, lows[:, None], highs[:, None]), axis=1)
            counts, at_or_below, above = self._locate(edges)
            first = (counts >= ranks[:, None]).argmax(axis=1)
            highs = at_or_below[each, first]
            lows = np.where(first == 0, highs, above[each, first - 1])
        return highs

    def _locate(self, edges: Floats) -> tuple[Floats, Floats, Floats]:
        """For each edge: the rows at or below it, and the nearest value on either side."""

        def summarise(part: Part) -> tuple[Floats, Floats, Floats]:
            x, counts = part.ranked
            last = np.searchsorted(x[:-1], edges, side="right") - 1
            return counts[last], x[last], x[last + 1]

        found: tuple[Floats, Floats, Floats] = self.reduce(
            summarise, lambda a, b: (a[0] + b[0], np.maximum(a[1], b[1]), np.minimum(a[2], b[2]))
        )
        return found

    def _empty(self) -> DataError:
        return DataError(f"There are no complete rows: {self.name} has no values.")
