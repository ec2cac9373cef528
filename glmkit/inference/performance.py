"""How well predictions agree with what happened: discrimination and calibration."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design.block import Block
from glmkit.errors import DataError
from glmkit.families import as_link
from glmkit.families.links import Means
from glmkit.families.variances import BinomialVariance, Variance
from glmkit.solvers.newton import Point, maximise, uphill_inverse
from glmkit.sources.source import MemorySource


class Measure(NamedTuple):
    estimate: float
    se: float = math.nan
    bounds: tuple[float, float] = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Predicted:
    """What happened in each row, and what was expected."""

    y: Floats  # a proportion, an amount, or the code of an outcome's level
    mu: Floats  # rows, or rows x levels
    weights: Floats  # trials or prior weights, times frequencies
    exposure: Floats
    are_risks: bool
    variance: Variance
    levels: tuple[str, ...] = ()

    @classmethod
    def on(cls, model: Model, source: MemorySource, exposed: bool) -> "Predicted":
        """Predict for rows that have their responses."""
        etas, quantities = model.etas(source.layout), model.response()
        auxiliary = model.solution.auxiliary

        def columns(block: Block) -> list[Floats]:
            own, ones = etas(block), np.ones(len(block))
            mu = [each.value(own, auxiliary) for each in quantities.values()]
            exposure = np.exp(block.offset) if exposed and block.offset is not None else ones
            weights = ones if block.weights is None else block.weights
            return [
                block.y,
                mu[0] if None in quantities else np.column_stack(mu),
                weights,
                exposure,
            ]

        y, mu, weights, exposure = map(np.concatenate, zip(*source.each(columns), strict=True))
        levels = () if None in quantities else tuple(map(str, quantities))
        return cls(y, mu, weights, exposure, model.gives_risks, model.family.variance, levels)

    def weighted(self, weights: Floats) -> "Predicted":
        """Give the rows that have these weights, and a prediction."""
        kept = (weights > 0) & np.isfinite(self.mu).reshape(len(weights), -1).all(axis=1)
        if not kept.any():
            raise DataError("No row has both a response and a prediction.")
        rows = slice(None) if kept.all() else kept
        arrays = (each[rows] for each in (self.y, self.mu, weights, self.exposure))
        return Predicted(*arrays, self.are_risks, self.variance, self.levels)  # type: ignore[call-arg]

    def measures(self) -> dict[str, Measure]:
        with np.errstate(all="ignore"):
            if self.levels:
                return self._of_outcomes()
            return self._of_risks() if self.are_risks else self._of_amounts()

    def mean(self, values: Floats) -> Measure:
        """Give a weighted mean, with its error."""
        total = self.weights.sum()
        mean = float(self.weights @ values / total)
        spread = max(float(self.weights @ values**2 / total) - mean**2, 0.0)
        return Measure(
            mean, math.sqrt(spread / (total - 1)) if total > 1 else math.nan, (0, math.inf)
        )

    @cached_property
    def ranked(self) -> tuple[Floats, Floats]:
        """The events and the non-events at each distinct risk, from the lowest."""
        y, weights = self.y, self.weights
        if (weights == 1).all() and not y.dot(1 - y):
            # Sorting the bits, with the outcome in the last, is several times quicker than argsort.
            keys = np.sort(np.maximum(self.mu, 0).view(np.int64) & ~1 | y.astype(np.int64))
            risks, events, people = keys >> 1, (keys & 1).astype(float), weights
        else:
            order = np.argsort(self.mu)
            risks, events, people = (
                self.mu[order].view(np.int64) >> 1,
                (weights * y)[order],
                weights[order],
            )
        starts = np.flatnonzero(np.append(True, risks[1:] != risks[:-1]))
        if len(starts) < len(risks):
            events, people = np.add.reduceat(events, starts), np.add.reduceat(people, starts)
        return events, people - events

    def auc(self) -> Measure:
        """Give the area under the ROC curve, with the error of DeLong et al. (1988)."""
        events, others = self.ranked
        cases, controls = events.sum(), others.sum()
        beaten = (np.cumsum(others) - others / 2) / controls  # by a case at each risk
        beating = 1 - (np.cumsum(events) - events / 2) / cases
        area = float(events @ beaten / cases)
        variance = events @ (beaten - area) ** 2 / (cases * (cases - 1))
        variance += others @ (beating - area) ** 2 / (controls * (controls - 1))
        return Measure(area, float(np.sqrt(variance)), (0, 1))

    def _of_risks(self) -> dict[str, Measure]:
        y, mu = self.y, self.mu
        brier = self.mean(y * (1 - 2 * mu) + mu * mu)
        if y.dot(1 - y):  # a proportion's trials have their own squared errors
            fourth = self.weights @ (y * (1 - mu) ** 4 + (1 - y) * mu**4) / self.weights.sum()
            brier = brier._replace(
                se=math.sqrt((fourth - brier.estimate**2) / (self.weights.sum() - 1))
            )
        logit = special.logit(mu.clip(1e-15, 1 - 1e-15))
        return {
            "AUC": self.auc(),
            "Brier": brier,
            "calibration slope": self._recalibrated(logit, slope=True),
            "calibration intercept": self._recalibrated(logit, slope=False),
        }

    def _recalibrated(self, logit: Floats, slope: bool) -> Measure:
        """Regress the outcome on the predicted log odds, or with those as an offset (Cox 1958)."""
        y, weights, link = self.y, self.weights, as_link("logit")
        if (slope and np.ptp(logit) < 1e-9) or not 0 < weights @ y < weights.sum():
            return Measure(math.nan)

        def evaluate(coef: Floats) -> Point:
            means = link.means(coef[0] + (coef[1] * logit if slope else logit))
            residual, half = BinomialVariance().deviance_terms(y, means)
            residual *= weights
            curvature = means.slope * weights
            score, information = np.array([residual.sum()]), np.array([[curvature.sum()]])
            if slope:
                both = curvature @ logit
                score = np.append(score, residual @ logit)
                information = np.array(
                    [[information[0, 0], both], [both, (curvature * logit) @ logit]]
                )
            return Point(-float(weights @ half), score, lambda: uphill_inverse(information))

        ascent = maximise(evaluate, np.array([0.0, 1.0][: 1 + slope]), 1e-7, iterations=30)
        if not ascent.converged or ascent.point.value > -1e-6:  # the risks separate the outcomes
            return Measure(math.nan)
        return Measure(
            float(ascent.parameters[-1]), math.sqrt(ascent.point.invert().diagonal()[-1])
        )

    def lorenz(self) -> tuple[Floats, Floats]:
        """Give the shares of the exposure and of the response, from the lowest predicted rate up."""
        rates = (self.mu / self.exposure).astype(np.float32)  # so that rounding error splits no tie
        order = np.argsort(rates)
        ends = np.flatnonzero(np.append(np.diff(rates[order]) != 0, True))
        across, up = (
            np.cumsum((self.weights * each)[order])[ends] for each in (self.exposure, self.y)
        )
        return np.append(0, across / across[-1]), np.append(0, up / up[-1])

    def _of_amounts(self) -> dict[str, Measure]:
        y, mu, weights = self.y, self.mu, self.weights
        half = self.variance.deviance_terms(y, Means(mu, mu))[1].clip(0)
        deviance, found = 2 * float(weights @ half), dict[str, Measure]()
        found["deviance"], found["mean deviance"] = (
            Measure(deviance),
            Measure(deviance / weights.sum()),
        )
        found["RMSE"] = Measure(math.sqrt(self.mean((y - mu) ** 2).estimate))
        if y.min() >= 0:
            across, up = self.lorenz()
            found["Gini"] = Measure(1 - 2 * float(np.trapezoid(up, across)))
            expected = float(weights @ mu)
            ratio = float(weights @ y) / expected
            se = math.sqrt(weights @ (y - ratio * mu) ** 2) / expected
            found["actual / expected"] = Measure(ratio, se, (0, math.inf))
        return found

    def level(self, code: int) -> "Predicted":
        """Give one level of a categorical outcome against the rest."""
        y, mu = 1.0 * (self.y == code), np.ascontiguousarray(self.mu[:, code])
        return Predicted(y, mu, self.weights, self.exposure, True, self.variance)

    def _of_outcomes(self) -> dict[str, Measure]:
        happened = self.mu[np.arange(len(self.y)), self.y.astype(int)]
        return {
            "Brier": self.mean((self.mu**2).sum(axis=1) - 2 * happened + 1),
            "log loss": self.mean(-np.log(happened)),
            **{f"AUC of {name}": self.level(i).auc() for i, name in enumerate(self.levels)},
        }
