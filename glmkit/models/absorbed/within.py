"""One weighted least-squares step, with the dummies partialled out (Frisch, Waugh and Lovell)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.families import Working
from glmkit.linalg.gram import Gram
from glmkit.linalg.inverse import Inverse
from glmkit.models.absorbed.dummies import Dummies
from glmkit.models.absorbed.equations import Goal, NormalEquations
from glmkit.models.absorbed.factors import Factors, SlopesAndEffects
from glmkit.solvers.task import RowTerms
from glmkit.sources.source import Source


class WithinSums(NamedTuple):
    """A pass over the rows. V is the columns, less a guess at their projections, and then z."""

    deviance: float
    products: Floats  # V'WV
    totals: Floats  # D'WV, and then the weight of each level
    weights: list[Floats]  # of the rows, if there are factors to cross


@dataclass(frozen=True, eq=False)
class Within:
    """X - D A: the columns less their projections on the dummies."""

    factors: Factors
    layout: Layout
    projections: Floats  # A': columns x levels

    @classmethod
    def raw(cls, factors: Factors, layout: Layout) -> "Within":
        return cls(factors, layout, np.zeros((layout.width, factors.levels)))

    def columns(self, block: Block, room: Floats | None = None) -> Floats:
        """Give columns x rows, in `room` if there is some."""
        layout = self.layout
        columns = np.empty((layout.width, len(block))) if room is None else room
        for column, row in zip(layout.columns, layout.rows, strict=True):
            columns[column] = block.numbers[row]
        for group, codes, slope in zip(layout.groups, block.codes, block.slopes, strict=True):
            coding, places = group.transposed, codes.astype(np.intp)
            dense = coding if isinstance(coding, np.ndarray) else coding.toarray()
            for column, cells in zip(group.columns, dense, strict=True):
                columns[column] = (
                    cells.take(places) if slope is None else cells.take(places) * slope
                )
        for span, rows in zip(self.factors.spans, block.groupings, strict=True):
            places = rows.codes.astype(np.intp)
            for values, effects in zip(columns, self.projections[:, span], strict=True):
                if effects.any():
                    values -= effects.take(places)
        return columns

    def times(self, matrix: Floats, layout: Layout | None = None) -> Callable[[Block], Floats]:
        """Make the function that multiplies by a matrix, in blocks of this layout or another."""
        rotated, projections = (layout or self.layout).expand(matrix), self.projections.T @ matrix
        return lambda block: block.times(rotated) - self.factors.spread(projections, block)

    def source(self, rows: Source, row_terms: RowTerms) -> Source:
        """Give the rows with these columns in place of their own, and `noted_terms` to read."""
        order = np.arange(self.layout.width)
        layout = Layout(len(order), len(order) + 1, (), order + 1, order)

        def partialled(block: Block) -> Block:
            numbers = np.empty((layout.height, len(block)))
            numbers[0] = 1.0
            self.columns(block, numbers[1:])
            _, weight, score = row_terms(block)  # which needs the block's own columns
            noted = {"weight": weight, "score": score}
            return replace(block, layout=layout, numbers=numbers, codes=(), slopes=(), extras=noted)

        return rows.map(partialled, layout)

    def sums(self, source: Source, row_terms: RowTerms) -> WithinSums:
        """Take a pass. The response z is the working residual."""
        factors, width = self.factors, self.layout.width

        def in_block(block: Block) -> WithinSums:
            deviance, weight, score = row_terms(block)
            columns, weighted = self.columns(block), np.empty((width + 2, len(block)))
            np.multiply(columns, weight, out=weighted[:width])
            weighted[width], weighted[-1] = score, weight
            products = np.empty((width + 1, width + 1))
            products[:, :width] = np.dot(weighted[:-1], columns.T)
            products[:width, width] = products[width, :width]
            products[width, width] = np.dot(score, score / np.maximum(weight, 1e-300))
            crossed = [np.asarray(weight, float)] if len(factors) > 1 else []
            return WithinSums(deviance, products, factors.totals(weighted, block), crossed)

        return source.sum(in_block)


@dataclass(frozen=True, eq=False)
class Regression:
    """The working residual's regression on the columns and the dummies."""

    within: Within
    gram: Gram  # of the partialled columns
    score: Floats  # their products with the residual
    effects: Floats  # the residual's own projection
    explained: float  # by that
    squares: Floats  # of the columns and the residual, before this pass's projections

    def step(self, inverse: Inverse) -> tuple[SlopesAndEffects, float]:
        """Give the regression's coefficients, and the fall in the deviance that they promise."""
        coef = inverse.solve(self.score)
        effects = self.effects - coef @ self.within.projections
        return SlopesAndEffects(coef, effects), self.explained + float(coef @ self.score)


def noted_terms(block: Block) -> Working:
    """Give the weights and scores of a partialled block."""
    return Working(0.0, block.extras["weight"], block.extras["score"])


def equations_of(dummies: Dummies, sums: WithinSums, weak: bool) -> NormalEquations:
    weights = np.concatenate(sums.weights) if sums.weights else np.zeros(0)
    return dummies.equations(weights, sums.totals[-1], weak)


def regress(
    within: Within,
    sums: WithinSums,
    equations: NormalEquations,
    free: Mask,
    tolerance: float,
    slack: float = 0,
) -> Regression:
    """Improve the projections of the free columns, and project the residual.

    With `slack`, both are only as exact as an early step needs.
    """
    chosen, squares = np.append(free, True), sums.products.diagonal()
    goals = [Goal(each, max(tolerance, slack / 10)) for each in squares[:-1][free]]
    sides = sums.totals[:-1]
    changes, residuals = np.zeros_like(sides), np.zeros_like(sides)
    goals.append(Goal(squares[-1], tolerance, slack))
    changes[chosen], residuals[chosen] = equations.solve(sides[chosen], goals)
    # With its last term, the error of this is of second order in that of the projections.
    explained = sides @ changes.T + changes @ residuals.T
    left = sums.products - (explained + explained.T) / 2
    return Regression(
        replace(within, projections=within.projections + changes[:-1]),
        Gram(left[:-1, :-1], np.arange(len(free))),
        left[-1, :-1],
        changes[-1],
        float(explained[-1, -1]),
        squares,
    )
