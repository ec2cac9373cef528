"""Predictions beside what happened, and the measures of their agreement."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.core.model import Model
from glmkit.design.block import Block
from glmkit.errors import DataError
from glmkit.families.links import Means
from glmkit.families.variances import Variance
from glmkit.inference.risks import Measure, Ranked
from glmkit.sources.source import Source
from glmkit.sources.threads import single_threaded_blas

_POSITIVE = 0.0, math.inf


class SurveyErrors(NamedTuple):
    """The variance of a total, given each cluster's part, and its degrees of freedom."""

    variance: Callable[[Floats], float]
    df: float


@dataclass(frozen=True, eq=False)
class Predicted:
    """What happened in each row, and what was expected."""

    y: Floats  # a proportion, an amount, or the code of an outcome's level
    mu: Floats  # rows, or rows x levels
    weights: Floats  # trials or prior weights, times frequencies
    frequency: Floats
    exposure: Floats
    are_risks: bool
    variance: Variance
    levels: tuple[str, ...] = ()
    clusters: Integers | None = None  # of each row, if those are the independent units
    design: SurveyErrors | None = None  # if a survey drew them

    @classmethod
    def on(cls, model: Model, source: Source, exposed: bool) -> Self:
        """Predict for rows that have their responses."""
        etas, quantities = model.etas(source.layout), model.quantities("response")
        auxiliary = model.solution.auxiliary

        def columns(block: Block) -> list[tuple[Floats | None, ...]]:
            own = etas(block)
            each = [quantity.value(own, auxiliary) for quantity in quantities.values()]
            mu = each[0] if None in quantities else np.column_stack(each)
            exposure = np.exp(block.offset) if exposed and block.offset is not None else None
            return [(block.y, mu, block.weights, block.frequency, exposure)]

        tiles = source.sum(columns, operator.add)
        ones = np.broadcast_to(1.0, source.size)
        y, mu, weights, frequency, exposure = (
            ones if parts[0] is None else np.concatenate(parts)
            for parts in zip(*tiles, strict=True)
        )
        levels = () if None in quantities else tuple(map(str, quantities))
        risks, variance = model.gives_risks, model.family.variance
        return cls(y, mu, weights, frequency, exposure, risks, variance, levels)

    def usable(self) -> Self:
        """Give the rows that have weight and a prediction."""
        if self.weights.min(initial=1) > 0 and len(self.y) and math.isfinite(self.mu.sum()):
            return self
        has_prediction = np.isfinite(self.mu if self.levels else self.mu[:, None]).all(axis=1)
        if not (kept := has_prediction & (self.weights > 0)).any():
            raise DataError("No row has both a response and a prediction.")
        return replace(
            self,
            y=self.y[kept],
            mu=self.mu[kept],
            weights=self.weights[kept],
            frequency=self.frequency[kept],
            exposure=self.exposure[kept],
            clusters=None if self.clusters is None else self.clusters[kept],
        )

    def level(self, code: int) -> Self:
        """Give one level of a categorical outcome against the rest."""
        return replace(self, y=1.0 * (self.y == code), mu=self.mu[:, code], levels=())

    @cached_property
    def ranked(self) -> Ranked:
        return Ranked.of(self.y, self.mu, self.weights)

    @cached_property
    def df(self) -> float:
        """The degrees of freedom of the errors."""
        if self.design is not None:
            return self.design.df
        return math.inf if self.clusters is None else len(np.unique(self.clusters)) - 1.0

    def measures(self) -> dict[str, Measure]:
        with np.errstate(all="ignore"), single_threaded_blas():
            if self.levels:
                return self._of_outcomes()
            return self._of_risks() if self.are_risks else self._of_amounts()

    def _clustered(self, measure: Measure) -> Measure:
        """Give a measure the error that allows for any clusters, by linearisation."""
        if self.clusters is None or measure.influence is None:
            return measure
        totals = np.bincount(self.clusters, self.weights * measure.influence(self.y, self.mu))
        if self.design is not None:
            return measure._replace(se=math.sqrt(self.design.variance(np.asarray(totals, float))))
        variance = totals @ totals * (1 + 1 / self.df) if self.df else math.nan
        return measure._replace(se=math.sqrt(variance))

    def _of_risks(self) -> dict[str, Measure]:
        found = {
            "AUC": self.ranked.auc(),
            "Brier": self.ranked.brier(),
            "calibration slope": self.ranked.calibration(slope=True),
            "calibration intercept": self.ranked.calibration(slope=False),
        }
        return {name: self._clustered(measure) for name, measure in found.items()}

    def _of_amounts(self) -> dict[str, Measure]:
        y, mu, weights = self.y, self.mu, self.weights
        deviance = 2 * float(weights @ self.variance.deviance_terms(y, Means(mu, mu))[1].clip(0))
        found = {
            "deviance": Measure(deviance),
            "mean deviance": Measure(deviance / weights.sum()),
            "RMSE": Measure(math.sqrt(weights @ (y - mu) ** 2 / weights.sum())),
        }
        if y.min() < 0:
            return found
        across, up = self._lorenz()
        ratio = float(weights @ y / (expected := weights @ mu))
        influence = (y - ratio * mu) / expected
        se = math.sqrt((weights * influence) ** 2 @ (1 / self.frequency))
        balance = Measure(ratio, se, _POSITIVE, lambda y, mu: influence)
        return found | {
            "Gini": Measure(1 - 2 * float(np.trapezoid(up, across))),
            "actual / expected": self._clustered(balance),
        }

    def _lorenz(self) -> tuple[Floats, Floats]:
        """Give the shares of the exposure and of the response, from the lowest predicted rate."""
        # In single precision rounding error splits no tie, and the row's number fits beside it.
        rates = (self.mu / self.exposure).astype(np.float32)
        if rates.min() > 0:
            keys = np.sort(rates.view(np.int32).astype(np.int64) << 32 | np.arange(len(rates)))
            order = keys & 0xFFFFFFFF
        else:
            order = np.argsort(rates)
        ends = np.flatnonzero(np.append(np.diff(rates[order]) != 0, True))
        across = np.cumsum((self.weights * self.exposure)[order])[ends]
        up = np.cumsum((self.weights * self.y)[order])[ends]
        return np.append(0, across / across[-1]), np.append(0, up / up[-1])

    def _of_outcomes(self) -> dict[str, Measure]:
        happened = self.mu[np.arange(len(self.y)), self.y.astype(int)]
        found = {
            "Brier": self._mean_loss((self.mu**2).sum(axis=1) - 2 * happened + 1),
            "log loss": self._mean_loss(-np.log(happened)),
        }
        for code, name in enumerate(self.levels):
            one = self.level(code)
            found[f"AUC of {name}"] = one._clustered(one.ranked.auc())
        return found

    def _mean_loss(self, losses: Floats) -> Measure:
        size = self.weights.sum()
        mean = float(self.weights @ losses / size)
        se = float(np.sqrt(self.weights @ (losses - mean) ** 2 / (size * (size - 1))))
        return self._clustered(Measure(mean, se, _POSITIVE, lambda y, mu: (losses - mean) / size))
