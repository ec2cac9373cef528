"""Plots for mixed models.

Shrinkage puts a trend into residuals from the conditional modes, even when the model is right.
So whatever here compares the data with their distribution averages over the random effects.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.models.mixed.averaging import normal_grid
from glmkit.plots import figures
from glmkit.plots.panels import Panels
from glmkit.plots.reductions import binned, normal_scores

if TYPE_CHECKING:
    from glmkit.models.mixed.model import MixedModel

_DRAWS = 100  # of the random effects, for the error of a bin's mean
_NAMED_LEVELS = 60
_MOST_LEVELS = 2000  # in a caterpillar; more are thinned evenly


@dataclass(frozen=True, eq=False)
class MixedPanels(Panels):
    """`residuals`, `qq`, `scale_location` and `deviance` are given the modes, as lme4's are."""

    model: "MixedModel"

    @property
    def least_squares(self) -> bool:
        return self.model.family.is_linear

    @cached_property
    def _population(self) -> tuple[Floats, Floats]:
        """Each observation's fixed predictor, and the standard deviation of its random part."""
        fixed = self.source.values(self.model.solution.predictor(self.source.layout))
        return fixed[self._rows], np.sqrt(self.source.values(self.model.random.variance))[
            self._rows
        ]

    def _cdf(self, y: Floats, rows: Integers | slice = slice(None)) -> Floats:
        family, dispersion = self.model.family, self.model.response_dispersion
        (eta, sd), sizes = (each[rows] for each in self._population), self._sizes[rows]
        if family.is_linear:
            return special.ndtr((y - eta) / np.sqrt(sd**2 + dispersion / sizes))
        inside = np.nextafter(family.bounds, family.safe_predictor)
        noise = np.sqrt(dispersion / family.weight(family.link.means(eta.clip(*inside)), sizes))
        # The grid has to be finer than the response's own spread, within reason.
        nodes, weights = normal_grid(min(np.nan_to_num(np.median(sd / noise)) + 1, 10))
        total = np.zeros(len(eta))
        for node, weight in zip(nodes[weights > 1e-9], weights[weights > 1e-9], strict=True):
            total += weight * family.cdf(y, [(eta + node * sd).clip(*inside)], sizes, dispersion)
        return total

    def _bins(self, count: int) -> tuple[Floats, Floats, Floats]:
        """The errors count that a group's rows move together."""
        model, family, fixed = self.model, self.model.family, self._population[0]
        mean = self.source.values(model.given("marginal").means(self.source.layout))[self._rows]
        weights = self.source.values(lambda block: block.prior)[self._rows]
        x, y, total, places = binned(mean, self._y, weights, count)
        blocks, means, noises = self.source.each(lambda block: block), [], []
        for _ in range(_DRAWS):
            eta = fixed + model.random.draw(blocks, self.rng)[self._rows]
            spread = model.response_dispersion * family.spread([eta], self._sizes) * self._sizes
            means.append(np.bincount(places, weights * family.mean([eta])))
            noises.append(np.bincount(places, weights * spread))
        return x, y, np.sqrt(np.var(means, axis=0) + np.mean(noises, axis=0)) / total

    def quantile_fitted(self, ax: Axes) -> None:
        figures.guide(ax)
        self._scatter(ax, self._population[0], self._quantile_residuals)
        figures.titles(
            ax, "Quantile residuals vs Fitted", "Fixed effects' predictor", "Quantile residuals"
        )

    def ranef(self, ax: Axes) -> None:
        """Each mode over its own standard deviation, which is less than the effect's."""
        random = self.model.random
        for component in random.components:
            modes = random.terms[component.term].modes[:, component.effects].T
            errors = self.model.errors.of_modes(component.term)[:, component.effects].T
            for name, row, mode, error in zip(
                component.names, component.root, modes, errors, strict=True
            ):
                variance = row @ row - error**2
                values = (mode / np.sqrt(variance))[variance > 1e-10 * (row @ row)]
                if values.size:
                    x, order = normal_scores(values, False)
                    label = f"{name} | {random.groupings[component.term].label}"
                    figures.series(ax, x, values[order], label)
        figures.guide(ax, 0.0, 1.0)
        figures.titles(ax, "Q-Q Random effects", "Normal quantiles", "Std. conditional modes")


def caterpillars(factors: Mapping[str, tuple[pd.DataFrame, pd.DataFrame]], given: Any) -> Any:
    """Draw each factor's effects and their intervals, with the levels in the first one's order."""
    effects = [(name, j) for name, (modes, _) in factors.items() for j in range(modes.shape[1])]
    most = max(len(modes) for modes, _ in factors.values())
    height = max(1.3 + 0.15 * most, 3) if most <= _NAMED_LEVELS else 5
    with figures.panels(given, len(effects), (4.4, height)) as axes:
        for ax, (name, j) in zip(axes, effects, strict=True):
            modes, reaches = factors[name]
            order = np.argsort(modes.iloc[:, 0 if len(modes) <= _NAMED_LEVELS else j].to_numpy())
            ranks = np.unique(np.linspace(0, len(order) - 1, _MOST_LEVELS).round().astype(int))
            mode, reach = (frame.to_numpy()[order[ranks], j] for frame in (modes, reaches))
            labels = list(modes.index[order]) if len(order) <= _NAMED_LEVELS else None
            figures.caterpillar(ax, ranks + 1, mode, reach, labels)
            across = name if labels else f"{name}, by rank"
            figures.titles(ax, str(modes.columns[j]), "Conditional mode", across)
    return axes[0].figure
