"""Estimated marginal means on a reference grid, and the contrasts between them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.core.covariance import Covariance
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.solution import Solution
from glmkit.core.tails import criticals
from glmkit.design.layout import Coding
from glmkit.errors import LimitError
from glmkit.families import as_link
from glmkit.inference import adjustments
from glmkit.inference.grid import ReferenceGrid, matrix_of
from glmkit.inference.prediction import on_response_scale
from glmkit.inference.written_scale import Scale

MAX_PAIRS = 20_000
_ANYWHERE = -math.inf, math.inf


@dataclass(frozen=True, eq=False)
class Means:
    """Means on the scale on which their errors are symmetric. It holds no rows of data."""

    covariance: Covariance
    rows: sparse.csr_array  # their gradients
    constant: Floats  # their offsets if they are linear in `solution`, and otherwise themselves
    solution: Solution | None
    scale: Scale  # leads back to the response
    bounds: tuple[float, float] = _ANYWHERE

    @classmethod
    def on(cls, grid: ReferenceGrid, quantities: Quantities, covariance: Covariance) -> "Means":
        """Give each quantity's mean in each cell, the cells varying fastest.

        As in emmeans, what is linear on some scale is averaged there. Anything else is averaged
        as it is, over the whole grid.
        """
        first, solution = next(iter(quantities.values())), grid.model.solution
        scale = Scale.written(grid.model.design).under(first.scale)
        if len(quantities) == 1 and first.predictor is not None:
            rows, offset = grid.linear(first.predictor)
            return cls(covariance, rows, offset, solution, scale, first.bounds)
        values, gradients = zip(*(_averaged(grid, q) for q in quantities.values()), strict=True)
        linear = first.scale.link(np.concatenate(values))
        scaled = sparse.vstack(gradients, "csr") / first.scale.means(linear).slope[:, None]
        return cls(covariance, sparse.csr_array(scaled), linear, None, scale, first.bounds)

    def linked(self) -> "Means":
        """Give the same means, left on the scale of the link."""
        return replace(self, scale=Scale((), "identity", self.scale.subject), bounds=_ANYWHERE)

    def unlinked(self) -> "Means":
        """Give the same means, to be compared by their differences on the response's scale."""
        means = self.scale.link.means(self._combined(_identity(self.rows.shape[0]))[0])
        rows = sparse.csr_array(self.rows * means.slope[:, None])
        return replace(self.linked(), rows=rows, constant=means.mu, solution=None)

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

    def pairs(
        self, size: int, reverse: bool, method: str, level: float
    ) -> tuple[Integers, Integers, dict[str, Floats]]:
        """Compare the pairs within each run of `size` means. Gives their positions too."""
        families, tests = self.rows.shape[0] // size, size * (size - 1) // 2
        if families * tests > MAX_PAIRS:
            raise LimitError(
                f"{families * tests:,} pairs are past the limit of {MAX_PAIRS:,}. Choose levels "
                "with at=."
            )
        within = np.tril_indices(size, -1) if reverse else np.triu_indices(size, 1)
        first, second = ((size * np.arange(families)[:, None] + each).ravel() for each in within)
        identity = _identity(size * families)
        return (
            first,
            second,
            self.contrasts(identity[first] - identity[second], tests, method, level),
        )

    def contrasts(
        self, weights: sparse.csr_array, tests: int, method: str, level: float
    ) -> dict[str, Floats]:
        """Give contrasts, as ratios if the scale allows, adjusted within each run of `tests`."""
        rate = self.scale.log_ratio
        estimate, se, df = self._combined(sparse.csr_array(weights * (rate or 1.0)))
        statistic = estimate / se
        runs = statistic.reshape(-1, tests)
        p = map(adjustments.adjusted, runs, df.reshape(-1, tests), [method] * len(runs))
        counts = np.count_nonzero(~np.isnan(runs), axis=1).repeat(tests)
        cases = list(zip(df.tolist(), counts.tolist(), strict=True))
        reach = {
            case: adjustments.multiplier(level, case[0], method, case[1]) for case in set(cases)
        }
        link = as_link("identity" if rate is None else "log")
        found = on_response_scale(
            link, _ANYWHERE, estimate, se, np.array([reach[c] for c in cases])
        )
        return {
            "estimate": found.pop("fit"),
            "se": found.pop("se"),
            "df": df,
            **found,
            "statistic": statistic,
            "p": np.concatenate(list(p)),
        }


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
    return average @ quantity.value(etas, auxiliary), sparse.csr_array(gradient)
