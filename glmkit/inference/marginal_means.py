"""Estimated marginal means on a reference grid, and the contrasts between them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.tails import critical
from glmkit.errors import LimitError
from glmkit.families import Link, as_link
from glmkit.families.likelihood import TwoPartFamily
from glmkit.formula.nodes import Call, Chain, Number
from glmkit.inference import adjustments
from glmkit.inference.grid import ReferenceGrid
from glmkit.inference.prediction import on_response_scale

MAX_PAIRS = 20_000


@dataclass(frozen=True, eq=False)
class Means:
    """Means on the scale on which they are linear in the parameters. It holds no rows of data."""

    model: Model
    covariance: Covariance
    rows: sparse.csr_array  # their gradients
    offset: Floats
    link: Link  # leads back to the response's scale
    linearised: Floats | None = None  # the means of a two-part model, which are not linear

    @classmethod
    def on(cls, model: Model, grid: ReferenceGrid, covariance: Covariance) -> "Means":
        light, family = replace(model, rows=None), model.family
        if not isinstance(family, TwoPartFamily):
            return cls(light, covariance, grid.rows, grid.offsets[0], _scale(model))
        parts = [sparse.csr_array(grid.rows * part) for part in model.design.part_columns]
        etas = [
            model.solution.combinations(p) + o for p, o in zip(parts, grid.offsets, strict=True)
        ]
        mean = family.mean(etas)
        slopes = [slope[:, None] / mean[:, None] for slope in family.mean_slopes(etas)]
        rows = sparse.hstack(
            [parts[0] * slopes[0] + parts[1] * slopes[1], *map(sparse.csr_array, slopes[2:])]
        )
        return cls(light, covariance, sparse.csr_array(rows), 0 * mean, family.link, np.log(mean))

    def _linear(self, weights: sparse.csr_array) -> tuple[Floats, Floats]:
        """Give combinations of the means, and their errors. One may be finite where no mean is."""
        rows = sparse.csr_array(weights @ self.rows)
        if self.linearised is None:
            values = self.model.solution.combinations(rows) + weights @ self.offset
        else:
            values = weights @ self.linearised
        return values, np.where(
            np.isfinite(values), np.sqrt(self.covariance.variances(rows)), np.nan
        )

    def table(self, link: Link, level: float) -> dict[str, Floats]:
        """Give the means through a link's inverse, with their intervals."""
        eta, se = self._linear(sparse.csr_array(sparse.eye_array(self.rows.shape[0])))
        bounds = (
            self.model.family.bounds if link is self.model.family.link else (-math.inf, math.inf)
        )
        found = on_response_scale(link, bounds, eta, se, critical(level, self.covariance.df))
        return {"estimate": found.pop("fit"), **found}

    def pairs(
        self, size: int, reverse: bool, method: str, level: float, ratios: bool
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
        identity = sparse.csr_array(sparse.eye_array(size * families))
        df = self.covariance.df
        estimate, se = self._linear(identity[first] - identity[second])
        statistic = estimate / se
        runs = statistic.reshape(families, tests)
        p = [adjustments.adjusted(run, df, method) for run in runs]
        counts = np.count_nonzero(~np.isnan(runs), axis=1)
        reach = {count: adjustments.multiplier(level, df, method, count) for count in set(counts)}
        multiplier = np.repeat([reach[count] for count in counts], tests)
        link = as_link("log" if ratios else "identity")
        found = on_response_scale(link, (-math.inf, math.inf), estimate, se, multiplier)
        return (
            first,
            second,
            {"estimate": found.pop("fit"), **found, "statistic": statistic, "p": np.concatenate(p)},
        )


_UNDO = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10), "sqrt": 0.0}


@dataclass(frozen=True)
class _Undo:
    """The inverse of a log to some base, or of a root, of the response plus a shift."""

    rate: float  # the log of the base; 0 for the root
    shift: float

    def inverse(self, eta: Floats) -> Floats:
        return (np.exp(self.rate * eta) if self.rate else np.maximum(eta, 0) ** 2) - self.shift

    def derivative(self, eta: Floats) -> Floats:
        return self.rate * np.exp(self.rate * eta) if self.rate else 2 * np.maximum(eta, 0)

    def link(self, mu: Floats) -> Floats:
        return np.log(mu + self.shift) / self.rate if self.rate else np.sqrt(mu + self.shift)


def _scale(model: Model) -> Link:
    """Give the link or, as emmeans does, the log or root in which the response is written."""
    match model.design.parsed.response:
        case Call(function, (inner,)) if model.family.link.name == "identity":
            name = function.removeprefix("np.")
        case _:
            return model.family.link
    if name not in _UNDO:
        return model.family.link
    shift = float(name == "log1p")
    match inner:
        case Chain((_, Number(value)) | (Number(value), _), ("+",)):
            shift += value
    undo = _Undo(_UNDO[name], shift)
    label = f"{name.removesuffix('1p')}(mu + {shift:g})" if shift else name
    return Link(label, undo.link, undo.inverse, undo.derivative)
