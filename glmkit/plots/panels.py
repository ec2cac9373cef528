"""What each diagnostic plot shows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.core.model import Comparison, Model
from glmkit.errors import GlmkitError
from glmkit.inference.influence import leverage
from glmkit.plots import figures
from glmkit.plots.reductions import binned, lowess, normal_scores, spread_out
from glmkit.sources.source import MemorySource

_MOST_COPIES = 2_000_000  # frequencies are scaled down to about this many points


@dataclass(frozen=True, eq=False)
class Panels:
    """Each public method draws one plot. Arrays hold one value for each observation."""

    model: Model
    source: MemorySource
    rng: np.random.Generator

    @property
    def least_squares(self) -> bool:
        return self.model.comparison is Comparison.SQUARES

    @cached_property
    def _rows(self) -> Integers:
        copies = self.source.values(lambda block: block.copies)
        shrink = min(_MOST_COPIES / copies.sum(), 1) if copies.max() > 1 else 1
        return np.repeat(np.arange(len(copies)), np.ceil(copies * shrink).astype(int))

    @cached_property
    def _etas(self) -> list[Floats]:
        parts = zip(*self.source.each(self.model.etas(self.source.layout)), strict=True)
        return [np.concatenate(part)[self._rows] for part in parts]

    @cached_property
    def _mean(self) -> Floats:
        return self.model.mean.value(self._etas, self.model.solution.auxiliary)

    @cached_property
    def _y(self) -> Floats:
        return self.source.values(lambda block: block.y)[self._rows]

    @cached_property
    def _sizes(self) -> Floats:
        return self.source.values(lambda block: block.sizes)[self._rows]

    @cached_property
    def _hat(self) -> Floats:
        return self.source.values(leverage(self.model))[self._rows]

    @cached_property
    def _pearson(self) -> Floats:
        return self._residuals("pearson")

    def _residuals(self, kind: str) -> Floats:
        return self.source.values(self.model.residuals(kind))[self._rows]

    def _standard(self, residuals: Floats) -> Floats:
        hat = self._hat if self.model.problem.has_leverage else 0.0
        return np.asarray(residuals / np.sqrt(self.model.response_dispersion * (1 - hat)))

    @property
    def _rank(self) -> float:
        """The sum of the hat values."""
        return self.model.nobs - self.model.df_residual

    @property
    def _cooks(self) -> Floats:
        hat = self._hat
        return self._standard(self._pearson) ** 2 * hat / ((1 - hat) * self._rank)

    @property
    def _across(self) -> tuple[Floats, str]:
        if self.least_squares or self.model.design.parts > 1:
            return self._mean, "Fitted values"
        return self._etas[0], "Linear predictor"

    @property
    def _kind(self) -> str:
        return "" if self.least_squares else "Pearson "

    def _name_extremes(
        self, ax: Axes, x: Floats, y: Floats, size: Floats, places: Integers
    ) -> None:
        most = np.argpartition(-size, min(3, len(size) - 1))[:3]
        rows, first = np.unique(self._rows[places[most]], return_index=True)
        figures.name_points(ax, x[most[first]], y[most[first]], list(self.source.index[rows]))

    def _scatter(self, ax: Axes, x: Floats, y: Floats, size: Floats | None = None) -> None:
        """Draw the finite points with a smoother, and name the three most extreme."""
        known = np.flatnonzero(np.isfinite(x + y))
        if not known.size:
            return
        x, y = x[known], y[known]
        figures.cloud(ax, x, y)
        figures.curve(ax, *lowess(x, y, self.least_squares))
        self._name_extremes(ax, x, y, np.abs(y) if size is None else size[known], known)

    def _quantile_plot(self, ax: Axes, values: Floats, half: bool, estimated: bool) -> None:
        known = np.flatnonzero(np.isfinite(values))
        if not known.size:
            return
        x, order = normal_scores(values[known], half)
        y = values[known[order]]
        figures.cloud(ax, x, y)
        quartiles = special.ndtri([0.625, 0.875] if half else [0.25, 0.75])
        low, high = np.interp(quartiles, x, y) if estimated else quartiles
        figures.guide(ax, low, (high - low) / (quartiles[1] - quartiles[0]), quartiles[0])
        self._name_extremes(ax, x, y, np.abs(y), known[order])

    def residuals(self, ax: Axes) -> None:
        x, label = self._across
        figures.guide(ax)
        self._scatter(ax, x, self._pearson)
        figures.titles(ax, "Residuals vs Fitted", label, f"{self._kind}residuals".capitalize())

    def qq(self, ax: Axes) -> None:
        values = self._standard(self._residuals("deviance"))
        half = not self.least_squares
        self._quantile_plot(ax, np.abs(values) if half else values, half, True)
        label = "|Std. deviance residuals|" if half else "Std. residuals"
        figures.titles(
            ax, "Q-Q Residuals", f"{'Half-normal' if half else 'Normal'} quantiles", label
        )

    def scale_location(self, ax: Axes) -> None:
        x, label = self._across
        self._scatter(ax, x, np.sqrt(np.abs(self._standard(self._pearson))))
        figures.titles(ax, "Scale-Location", label, f"√|Std. {self._kind}residuals|")

    def leverage(self, ax: Axes) -> None:
        figures.guide(ax)
        ax.update_datalim([(0, 0)])
        self._scatter(ax, self._hat, self._standard(self._pearson), self._cooks)
        figures.cook_contours(ax, self._rank)
        figures.titles(ax, "Residuals vs Leverage", "Leverage", f"Std. {self._kind}residuals")

    def deviance(self, ax: Axes) -> None:
        figures.guide(ax)
        self._scatter(ax, self._etas[0], self._residuals("deviance"))
        figures.titles(ax, "Deviance residuals", "Linear predictor", "Deviance residuals")

    def cooks(self, ax: Axes) -> None:
        distances = np.nan_to_num(self._cooks, posinf=0)
        places = np.arange(len(distances))
        figures.spikes(ax, distances)
        self._name_extremes(ax, places.astype(float), distances, distances, places)
        figures.titles(ax, "Cook's distance", "Observation", "Cook's distance")

    def _cdf(self, y: Floats, rows: Integers | slice = slice(None)) -> Floats:
        """Give some observations' chances of a response no larger than y."""
        etas, dispersion = [eta[rows] for eta in self._etas], self.model.response_dispersion
        return self.model.family.cdf(y, etas, self._sizes[rows], dispersion)

    @cached_property
    def _quantile_residuals(self) -> Floats:
        """Dunn and Smyth's residuals, which are normal under the model even for small counts."""
        self.model.require_distribution("This plot")
        family, y = self.model.family, self._y
        chance = self._cdf(y)
        if family.known_distribution.discrete:
            below = self._cdf(y - 1 / (self._sizes if family.takes_proportions else 1))
            chance = below + self.rng.random(len(y)) * (chance - below)
        elif family.variance.mean_range[0] == 0:  # an amount may have a mass at 0
            chance = np.where(y == 0, self.rng.random(len(y)) * chance, chance)
        return special.ndtri(chance.clip(1e-16, 1 - 1e-16))

    def quantile(self, ax: Axes) -> None:
        self._quantile_plot(ax, self._quantile_residuals, False, False)
        figures.titles(
            ax, "Randomised quantile residuals", "Normal quantiles", "Quantile residuals"
        )

    def rootogram(self, ax: Axes) -> None:
        family = self.model.family
        self.model.require_distribution("A rootogram")
        if not family.known_distribution.discrete:
            raise GlmkitError(f"A rootogram is for counts, not the {family.name} family.")
        trials = self._sizes if family.takes_proportions else np.ones(len(self._y))
        weights = np.ones(len(trials)) if family.takes_proportions else self._sizes
        counts = np.rint(self._y * trials)
        low, high = np.quantile(counts, [0.001, 0.999], method="nearest")
        low = 0 if low < high / 4 else low
        width = np.ceil((high - low + 1) / np.clip(len(counts) // 3, 12, 40))
        edges = np.arange(low - 1, high + width, width)
        some = spread_out(self._mean * trials, 10_000)
        share = weights[some] / weights[some].sum()
        below = [share @ self._cdf(edge / trials[some], some) for edge in edges]
        observed = np.histogram(counts, edges + 0.5, weights=weights)[0]
        figures.hanging_bars(ax, edges, observed, np.diff(below).clip(0) * weights.sum())
        figures.titles(ax, "Rootogram", str(self.model.design.response_name), "√frequency")

    def _bins(self, count: int) -> tuple[Floats, Floats, Floats]:
        """Give each bin's mean prediction and mean response, and the model's error of that."""
        family, mean = self.model.family, self._mean
        weights = self.source.values(lambda block: block.prior)[self._rows]
        spread = family.spread(self._etas, self._sizes) * self._sizes
        variance = self.model.response_dispersion * spread / weights
        x, y, total, places = binned(mean, self._y, weights, count)
        return x, y, np.sqrt(np.bincount(places, weights**2 * variance)) / total

    def binned(self, ax: Axes) -> None:
        x, y, error = self._bins(int(np.clip(np.sqrt(len(self._rows)), 3, 80)))
        figures.with_envelope(ax, x, y - x, 2 * error)
        figures.guide(ax)
        figures.titles(ax, "Binned residuals, with ±2 SE", "Fitted mean", "Mean residual")

    def calibration(self, ax: Axes) -> None:
        x, y, error = self._bins(
            min(len(self._rows) // 5 + 1, 10) if len(self._rows) < 5000 else 20
        )
        figures.with_bars(ax, x, y, 2 * error)
        figures.guide(ax, x.mean(), 1.0, x.mean())
        figures.titles(ax, "Calibration, with ±2 SE", "Fitted mean", "Observed mean")
