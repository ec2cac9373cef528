"""The passes of a large fit, each of which computes no more than its step needs."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block, Tables
from glmkit.design.layout import Combination
from glmkit.families import Family
from glmkit.linalg.gram import Gram, assemble
from glmkit.solvers.task import Task
from glmkit.sources.source import add


class Need(Enum):
    """What a pass finds."""

    SCORE = auto()
    ROUGH_GRAM = auto()  # X'WX too, in single precision
    GRAM = auto()
    EVERYTHING = auto()  # all that a fit needs to end there


class Extent(NamedTuple):
    """The range of the stored columns, and of the rows' sensitivity to their predictors."""

    lowest: Floats
    highest: Floats
    slopes: Floats  # the largest size of each group's slope
    sensitivity: float

    def merged(self, other: "Extent") -> "Extent":
        """Give the extent of both sets of rows."""
        return Extent(
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
            np.maximum(self.slopes, other.slopes),
            max(self.sensitivity, other.sensitivity),
        )

    def largest_change(self, step: Combination) -> float:
        """Bound the relative change that a step makes in any row's weight."""
        ends = step.numbers * np.array([self.lowest, self.highest])
        low, high = ends.min(axis=0).sum(), ends.max(axis=0).sum()
        for cells, slope in zip(step.cells, self.slopes, strict=True):
            reach = cells if np.isnan(slope) else np.abs(cells).max() * np.array([-slope, slope])
            low, high = low + reach.min(), high + reach.max()
        return float(max(-low, high) * self.sensitivity)


@dataclass(frozen=True)
class Pass:
    """The sums of one pass. Those that it did not need are None or NaN."""

    coef: Floats
    score: Floats  # NaN if a mean is invalid
    gram: Gram | None
    weight: float
    deviance: float
    pearson: float
    extent: Extent | None

    def change(self, task: Task, coef: Floats, enough: float) -> float:
        """Give the most that any row's weight differs by at other coefficients.

        A bound is given instead if it is below `enough`, which spares a pass. A small change also
        proves that the data are not separated, since a step moves a separated row by about 1.
        """
        step, predictor = task.source.layout.expand(coef - self.coef), task.predictor(coef)
        if self.extent and (bound := self.extent.largest_change(step)) < enough:
            return bound
        varies = np.ndim(_sensitivity(task.family, np.ones(1)))

        def largest_change(block: Block) -> float:
            eta = predictor(block) if varies else np.ones(1)
            moved = np.abs(block.times(step)) * _sensitivity(task.family, eta)
            return float(moved.max(initial=0, where=block.idle is None or block.copies > 0))

        return task.source.sum(largest_change, max)


class _BlockSums(NamedTuple):
    score: Combination
    tables: Tables | None
    deviance: float = math.nan
    pearson: float = math.nan


def take_pass(task: Task, coef: Floats, need: Need, precise: bool, gram: bool = True) -> Pass:
    """Go through the rows at these coefficients. Without `gram`, X'WX is known already."""
    family, layout, predictor = task.family, task.source.layout, task.predictor(coef, precise)
    gram = gram and need is not Need.SCORE
    needs_extent = not task.source.is_in_memory  # or else a pass costs no more than finding it

    def block_sums(block: Block) -> tuple[_BlockSums, Extent | None]:
        eta, y, weights = predictor(block), block.y, block.weights
        deviance, pearson, extent = math.nan, math.nan, None
        if need is Need.EVERYTHING:
            deviance, weight, score = family.working(eta, y, weights)
            extent = _extent(block, _sensitivity(family, eta)) if needs_extent else None
            if not family.fixed_dispersion:
                pearson = float(score.dot(np.divide(score, weight, 0 * y, where=weight > 0)))
        else:
            means = family.link.means(eta)
            score = family.score(means, y, weights) if family.allows(eta) else y * math.nan
            weight = family.weight(means, weights) if gram else y
        tables = block.tables(weight, single=need is Need.ROUGH_GRAM) if gram else None
        return _BlockSums(block.transposed(score), tables, deviance, pearson), extent

    def merge(
        a: tuple[_BlockSums, Extent | None], b: tuple[_BlockSums, Extent | None]
    ) -> tuple[_BlockSums, Extent | None]:
        return add(a[0], b[0]), a[1] and b[1] and a[1].merged(b[1])

    sums, extent = task.source.sum(block_sums, merge)
    score, tables = layout.contract(sums.score), sums.tables
    if need is Need.EVERYTHING and not math.isfinite(sums.deviance):
        score = score * math.nan
    weight = math.nan if tables is None else tables.numbers[0, 0]
    matrix = None if tables is None else assemble(layout, tables)
    return Pass(coef, score, matrix, weight, sums.deviance, sums.pearson, extent)


def _sensitivity(family: Family, eta: Floats) -> Floats | float:
    """Give the relative change in a row's weight, or in its variance, for each unit of eta."""
    exponent = family.link.exponent
    if exponent:
        return np.asarray(np.maximum(np.abs(family.weight_drift(eta)), 1 / np.abs(eta)))
    if family.canonical_ratio is not None or (exponent == 0 and not family.is_bounded):
        return 1.0 if family.fixed_dispersion else 2.0
    return np.asarray(np.maximum(np.abs(family.weight_drift(eta)), 1))


def typical_largest(task: Task, step: Floats, mean_square: float) -> float:
    """Guess, without a pass, the most that a step changes a weight by.

    `mean_square` is that of the change in the predictor. A rare level can move far more.
    """
    layout = task.source.layout
    cells = zip(layout.groups, layout.expand(step).cells, strict=True)
    levels = sum(np.abs(own - own.mean()).max() for group, own in cells if not group.slope)
    unit = abs(task.typical.predictor) if task.family.link.exponent else 1.0
    return float(max(4.5 * math.sqrt(mean_square), levels) / unit)


def _extent(block: Block, sensitivities: Floats | float) -> Extent:
    slopes = [math.nan if x is None else np.abs(x).max(initial=0) for x in block.slopes]
    lowest = block.numbers.min(axis=1, initial=math.inf)
    highest = block.numbers.max(axis=1, initial=-math.inf)
    return Extent(lowest, highest, np.array(slopes), float(np.max(sensitivities, initial=0)))
