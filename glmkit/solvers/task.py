"""One generalized linear model to fit, and the sums over rows that every route to it uses."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block, Tables
from glmkit.design.layout import Combination
from glmkit.errors import DataError
from glmkit.families import Family, Working
from glmkit.immutable import immutable
from glmkit.linalg.compensated import SplitBlock
from glmkit.linalg.gram import Gram, assemble
from glmkit.linalg.inverse import Weigh
from glmkit.sources.source import Source
from glmkit.sources.totals import SAMPLE_SIZE

RowTerms = Callable[[Block], Working]


class Sums(NamedTuple):
    """A pass over the rows: the deviance, X'(score) and, if it was asked for, X'WX."""

    deviance: float
    score: Floats
    gram: Gram | None
    weight: float


class Typical(NamedTuple):
    """The scale of a response."""

    predictor: float  # a valid one, near the link of the mean
    deviance: float  # at that predictor
    weight: float
    is_mean: bool  # whether the predictor is just the link of the mean
    noise: float  # the deviance that rounding error alone gives an exact fit


def take_sums(source: Source, row_terms: RowTerms, gram: bool = True, signed: bool = False) -> Sums:
    """Add up what a function gives for each row."""

    def block_sums(block: Block) -> tuple[float, Combination, Tables | None]:
        deviance, weight, score = row_terms(block)
        if not gram:
            return deviance, block.transposed(score), None
        if weight.dtype != float:
            weight = weight.astype(float)
        ones = weight.size and weight[0] == 1 and (weight == 1).all()
        return deviance, block.transposed(score), block.tables(None if ones else weight, signed)

    deviance, score, tables = source.sum(block_sums)
    layout = source.layout
    if tables is None:
        return Sums(deviance, layout.contract(score), None, math.nan)
    return Sums(deviance, layout.contract(score), assemble(layout, tables), tables.numbers[0, 0])


def weights_of(row_terms: RowTerms) -> Weigh:
    """Keep only the weights of a function."""
    return lambda block: np.asarray(row_terms(block).weight, float)


@immutable
class Task:
    """Rows, a family, and the coefficients that are free."""

    source: Source
    family: Family
    free: Mask
    held: Floats  # the values of the others; 0 where free

    def predictor(self, coef: Floats, precise: bool = False) -> Callable[[Block], Floats]:
        """Make the function that gives a block's linear predictor, kept valid in idle rows.

        Nearly dependent columns cancel in X b, so `precise` compensates for the rounding error.
        """
        combination, family = self.source.layout.expand(coef), self.family

        def linear_predictor(block: Block) -> Floats:
            if precise:
                eta = np.add(*SplitBlock(block).predictor(combination))
            else:
                eta = block.predictor(combination)
            if block.idle is not None:
                eta[block.idle] = family.safe_predictor
            return np.asarray(eta)

        return linear_predictor

    def scoring(self, coef: Floats, precise: bool = False) -> RowTerms:
        """Make the function for a Fisher scoring step from these coefficients."""
        predictor, family = self.predictor(coef, precise), self.family
        return lambda block: family.working(predictor(block), block.y, block.weights)

    def deviance(self, coef: Floats) -> float:
        """Give the deviance, or infinity if the coefficients are invalid."""
        predictor, family = self.predictor(coef), self.family
        total = self.source.sum(lambda b: family.deviance(predictor(b), b.y, b.weights))
        return total if math.isfinite(total) else math.inf

    @cached_property
    def rows(self) -> float:
        """The number of observations, and at least 1."""
        return max(self.source.total(SAMPLE_SIZE).observations, 1.0)

    def typical_move(self, step: Floats) -> float:
        """Give the root mean square of the change that a step makes to the linear predictor."""
        combination = self.source.layout.expand(step)
        squares = self.source.sum(lambda block: block.copies @ block.times(combination) ** 2)
        return math.sqrt(squares / self.rows)

    @cached_property
    def typical(self) -> Typical:
        """The response's scale, for starting points and tolerances that follow its units."""
        family = self.family

        def totals(block: Block) -> Floats:
            weights = np.ones(len(block)) if block.weights is None else block.weights
            return np.array([weights.sum(), weights @ block.y, weights @ np.abs(block.y)])

        weight, *sums = self.source.sum(totals)
        low, high = family.mean_range
        means = [total / weight for total in sums if weight]
        valid = [m for m in means if low < m < high and (m or family.link.exponent == 1)]
        predictor = float(family.link.link(np.array(valid))[0]) if valid else family.safe_predictor

        def flat(block: Block) -> tuple[float, float]:
            rows = family.working(np.full(len(block), predictor), block.y, block.weights)
            return rows.deviance, float(rows.weight.sum())

        deviance, information = self.source.sum(flat)
        noise = information * family.rounding(predictor) ** 2
        is_mean = bool(valid) and valid[0] == means[0]
        return Typical(predictor, deviance, float(weight), is_mean, noise)

    def floor(self, deviance: float) -> float:
        """Give what to add to a deviance when judging its change.

        R adds 0.1, and so stops at once when the response's units make every deviance tiny.
        """
        if deviance > 1e-2:
            return 0.1
        typical = self.typical
        return min(0.1, 10 * max(typical.deviance, 0)) + 1e12 * typical.noise or 0.1


def refuse_overflow() -> DataError:
    """Make the error for sums that no float can hold."""
    return DataError(
        "The squares of the model's values are too large or too small to hold. Rescale the "
        "response, the weights or the extreme column, as in I(x / 1e100), so that their sizes "
        "lie between 1e-100 and 1e100."
    )
