"""A few thousand of a fit's rows: enough for a rug, and to see whether a basis is too small."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design import Term
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.levels import conformed
from glmkit.formula.values import as_factor, numbers
from glmkit.sources.source import MemorySource

ROWS = 5000


class PartialData(NamedTuple):
    """The design's variables, with factors as codes, and the Pearson residuals."""

    values: Floats  # variables x rows
    residuals: Floats

    def of_curve(self, term: Term) -> "PartialData":
        """Keep a smooth's covariates, in the rows where it applies."""
        assert term.curve is not None
        values, level = self.values[list(term.variables)], term.curve.level
        rows = slice(None) if level is None else values[-1] == level
        return PartialData(values[: len(term.curve.ranges), rows], self.residuals[rows])


def take_sample(model: Model) -> PartialData:
    """Draw the same rows every time."""
    design, residuals = model.design, model.residuals("pearson")
    needed = {v for term in design.terms if term.curve for v in term.variables}
    share = ROWS / model.problem.source.sum(len)

    def sample(rows: MemorySource) -> Floats:
        copies, evaluator = rows.values(lambda b: b.copies), Evaluator(rows.table, design.memory)
        chosen = np.flatnonzero((np.random.default_rng(0).random(len(copies)) < share) * copies)
        places = chosen if rows.rows is None else rows.rows[chosen]
        found = np.zeros((len(design.variables) + 1, len(chosen)))
        for i, node in enumerate(design.parsed.predictors.values()):
            if i in needed:
                with np.errstate(all="ignore"):
                    value, levels = evaluator.value(node), design.variables[i].levels
                column = conformed(as_factor(value), levels).codes if levels else numbers(value, "")
                found[i] = column.ravel()[places]
        found[-1] = rows.values(residuals)[chosen]
        return found

    found = model.problem.source.portions(sample, lambda a, b: np.hstack([a, b]))
    return PartialData(found[:-1], found[-1])


def pattern_left(sample: PartialData, columns: int) -> float:
    """Give a z value for the correlation between the residuals of neighbouring rows.

    It is the idea of mgcv's k-index: where a curve is too stiff, neighbours miss it alike. They
    are taken two at a time, and also on a scale a little finer than the basis can follow.
    """
    points, residuals = sample.values.T, sample.residuals
    if len(points) < 20 or not residuals.std() > 0:
        return 0.0
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-300)
    points += 1e-9 * np.random.default_rng(0).random(points.shape)  # ties have no order
    count = min(max(len(points) // (2 * columns + 2), 2), 50)
    neighbours = np.asarray(KDTree(points).query(points, count + 1)[1])[:, 1:]
    centred = residuals - residuals.mean()
    products = centred[:, None] * centred[neighbours]
    # Most pairs are there twice.
    return max(float(p.sum() / math.sqrt(2 * np.vdot(p, p))) for p in (products[:, :2], products))
