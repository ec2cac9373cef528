"""Estimated marginal means on a reference grid, and the contrasts between them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.solution import Solution
from glmkit.core.tails import criticals
from glmkit.design.layout import Coding
from glmkit.families import Link, as_link
from glmkit.inference import adjustments, dunnett
from glmkit.inference.grid import ReferenceGrid, matrix_of
from glmkit.inference.prediction import on_response_scale
from glmkit.inference.written_scale import Scale

_ANYWHERE = -math.inf, math.inf


@dataclass(frozen=True, eq=False)
class EstimatedMeans:
    """Means on the scale on which their errors are symmetric. It holds no rows of data."""

    covariance: Covariance
    rows: sparse.csr_array  # their gradients
    constant: Floats  # their offsets if they are linear in `solution`, and otherwise themselves
    solution: Solution | None
    scale: Scale  # leads back to the response
    bounds: tuple[float, float] = _ANYWHERE
    origin: "EstimatedMeans | None" = None  # the means that `through` made these from

    @classmethod
    def on(
        cls, grid: ReferenceGrid, quantities: Quantities, covariance: Covariance
    ) -> "EstimatedMeans":
        """Give each quantity's mean in each cell, the cells varying fastest.

        As in emmeans, what is linear on some scale is averaged there. Anything else is averaged
        as it is, over the whole grid.
        """
        first, solution = next(iter(quantities.values())), grid.model.solution
        scale = Scale.written(grid.model.design).under(first.scale)
        if len(quantities) == 1 and first.predictor is not None:
            rows, offset = grid.linear(first.predictor)
            return cls(
                covariance,
                rows,
                np.where(grid.exists, offset, np.nan),
                solution,
                scale,
                first.bounds,
            )
        values, gradients = zip(*(_averaged(grid, q) for q in quantities.values()), strict=True)
        linear = first.scale.link(np.concatenate(values))
        scaled = sparse.vstack(gradients, "csr") / first.scale.means(linear).slope[:, None]
        return cls(covariance, sparse.csr_array(scaled), linear, None, scale, first.bounds)

    def linked(self) -> "EstimatedMeans":
        """Give the same means, left on the scale of the link."""
        return replace(self, scale=Scale.plain(self.scale.subject), bounds=_ANYWHERE)

    def through(self, link: Link, unit: float = 1.0) -> "EstimatedMeans":
        """Give the same means on another scale, by the delta method, in units of this size."""
        origin = self.origin or self
        means = origin.scale.link.means(origin._combined(_identity(origin.rows.shape[0]))[0])
        scale = Scale.plain(self.scale.subject, unit).under(link)
        linear = scale.link.link(means.mu)
        slopes = np.nan_to_num(means.slope / scale.link.means(linear).slope, posinf=0, neginf=0)
        rows = sparse.csr_array(origin.rows * slopes[:, None])
        return EstimatedMeans(self.covariance, rows, linear, None, scale, origin=origin)

    def _combined(self, weights: sparse.csr_array) -> tuple[Floats, Floats, Floats]:
        """Give combinations of the means, their errors and df. One may be finite if no mean is."""
        rows, values = sparse.csr_array(weights @ self.rows), weights @ self.constant
        if self.solution is not None:
            values += self.solution.combinations(rows)
        se = np.where(np.isfinite(values), np.sqrt(self.covariance.variances(rows)), np.nan)
        return values, se, self.covariance.df_each(rows)

    def table(self, level: float) -> dict[str, Floats]:
        """Give the means, with their intervals."""
        eta, se, df = self._combined(_identity(self.rows.shape[0]))
        found = on_response_scale(self.scale.link, self.bounds, eta, se, criticals(level, df))
        return {"estimate": found.pop("fit"), "se": found.pop("se"), "df": df, **found}

    def contrasts(
        self, weights: sparse.csr_array, tests: int, method: str, level: float
    ) -> dict[str, Floats]:
        """Give contrasts, as ratios if the scale allows, adjusted within each run of `tests`."""
        rate = self.scale.log_ratio
        estimate, se, df = self._combined(sparse.csr_array(weights * (rate or 1.0)))
        statistic = estimate / se
        if method == "dunnett":
            p, reach = self._with_control(weights, statistic, df, tests, level)
        else:
            runs = statistic.reshape(-1, tests)
            families = zip(runs, df.reshape(-1, tests), strict=True)
            p = np.concatenate([adjustments.adjusted(*each, method) for each in families])
            counts = np.count_nonzero(~np.isnan(runs), axis=1).repeat(tests)
            cases = list(zip(df.tolist(), counts.tolist(), strict=True))
            found = {(d, n): adjustments.multiplier(level, d, method, n) for d, n in set(cases)}
            reach = np.array([found[case] for case in cases])
        link = as_link("identity" if rate is None else "log")
        table = on_response_scale(link, _ANYWHERE, estimate, se, reach)
        first = {"estimate": table.pop("fit"), "se": table.pop("se"), "df": df}
        return first | table | {"statistic": statistic, "p": p}

    def _with_control(
        self, weights: sparse.csr_array, statistic: Floats, df: Floats, tests: int, level: float
    ) -> Floats:
        """Give Dunnett's p-values, and the multipliers of the intervals."""
        found, rows = np.full((2, len(df)), np.nan), sparse.csr_array(weights @ self.rows)
        for family in np.arange(len(df)).reshape(-1, tests):
            if (own := family[~np.isnan(statistic[family])]).size:
                factor = dunnett.loadings(self.covariance.between(rows[own]))
                reach = {each: dunnett.multiplier(level, factor, each) for each in set(df[own])}
                found[0, own] = [dunnett.tail(abs(statistic[i]), factor, df[i]) for i in own]
                found[1, own] = [reach[each] for each in df[own]]
        return found


def _identity(size: int) -> sparse.csr_array:
    return sparse.csr_array(sparse.eye_array(size))


def _averaged(grid: ReferenceGrid, quantity: Quantity) -> tuple[Floats, sparse.csr_array]:
    """Give a quantity's mean in each cell, and its gradient in the parameters."""
    model, (source, average) = grid.model, grid.points(grid.averaged)
    parts, auxiliary = model.design.part_columns, model.solution.auxiliary
    etas = [
        np.concatenate(each) for each in zip(*source.each(model.etas(source.layout)), strict=True)
    ]
    slopes = np.zeros((len(parts) + len(auxiliary), len(etas[0])))
    given = quantity.slopes(etas, auxiliary)
    slopes[: len(given)] = np.nan_to_num(given)
    matrix = matrix_of(source)
    pairs = zip(slopes, parts, strict=False)
    by_part: Coding = sum((average * slope) @ matrix * own for slope, own in pairs)
    shared = sparse.csr_array(average @ slopes[len(parts) :].T)
    gradient = sparse.hstack([sparse.csr_array(by_part), shared], format="csr")
    means = np.where(grid.exists, average @ quantity.value(etas, auxiliary), np.nan)
    return means, sparse.csr_array(gradient)
