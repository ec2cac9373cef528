"""The maximum likelihood fit of a cumulative link model, by Newton's method.

A row involves two thresholds whatever their number, so a pass costs about what `glm`'s does.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.predictors import Predictors
from glmkit.core.problem import Problem, nearby
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import ConvergenceError
from glmkit.linalg.gram import assemble
from glmkit.linalg.inverse import Inverse
from glmkit.linalg.rank import Rank
from glmkit.models.categorical.family import Interval, OrdinalFamily
from glmkit.models.categorical.ordinal_solution import OrdinalSolution, split
from glmkit.models.categorical.separation import MarginRows, find_limit
from glmkit.solvers.climbing import Squares, climb, counted, sum_in_pieces, thinned
from glmkit.solvers.maximum import probe_of
from glmkit.solvers.newton import Ascent, Point, uphill_inverse
from glmkit.sources.source import Source

_FEW_LEVELS = 16  # up to here, a product for each threshold is quicker than sums by level


class Directions(NamedTuple):
    """The ways in which the parameters may move. Centred columns keep their digits."""

    columns: Floats  # a constant and the slopes x directions
    thresholds: Floats  # thresholds x directions, with that constant in the linear predictor
    accurate: bool = True  # False when the columns are close to dependent

    @property
    def parameters(self) -> Floats:
        """The slopes and thresholds x directions."""
        return np.vstack([self.columns[1:], self.thresholds - self.columns[0]])


@dataclass(frozen=True, eq=False)
class OrdinalProblem(Problem):
    """The parameters are the slopes, and then the thresholds that `labels` names."""

    family: OrdinalFamily
    labels: tuple[str, ...]

    @cached_property
    def with_constant(self) -> Source:
        """The same rows, with a first column of ones: a slope is aliased if that explains it."""
        return self.source.map(_unchanged, _constant_first(self.source.layout))

    @cached_property
    def squares(self) -> Squares:
        return Squares.of(self.with_constant, counted)

    @cached_property
    def totals(self) -> Floats:
        """The weight of each level."""
        levels = len(self.labels) + 1
        sums = self.source.sum(lambda b: np.bincount(b.y.astype(np.intp), b.weights, levels))
        return np.asarray(sums, float)

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> Solution:
        return self._solve(restriction or self.everything(), start)

    def refit(self, parent: Solution, restriction: Restriction) -> Solution:
        free = np.append(restriction.free, np.ones(len(self.labels), bool))
        whole = Restriction(free, np.pad(restriction.values, (0, len(self.labels))))
        near = nearby(cast(OrdinalSolution, parent).whole, whole)
        return self._solve(restriction, near if restriction.directions is None else None)

    def _solve(self, restriction: Restriction, start: Floats | None) -> Solution:
        self.require_rows()
        with self.source.working(), np.errstate(all="ignore"):
            rank = self.squares.rank(np.append(True, restriction.free))
            directions = self._directions(rank, restriction.directions)
            for each in self._starts(rank.kept[1:], restriction.values, directions, start):
                ascent = self._climb(directions, each, 1e-9)
                if ascent.converged:
                    return self._solution(ascent, rank, restriction)
            # Heavy tails make the way to infinity slow, though there is little left to gain.
            if len(ascent.path) > 10 and ascent.point.value - ascent.path[-10][1] < 1e-4:
                solution = self._solution(ascent, rank, restriction)
                if solution.limit is not None:
                    return solution
        raise ConvergenceError(
            "No maximum was found for the ordinal model by Newton's method with step halving. "
            "Try fewer terms, or another link."
        )

    def _directions(self, rank: Rank, tied: Floats | None) -> Directions:
        columns, count = rank.inverse.root[:, 1:], len(self.labels)
        accurate = rank.inverse.accurate
        if tied is not None:
            tied = np.pad(tied, ((1, 0), (0, 0)))
            if (centred := self.squares.centred(tied, rank)) is not None:
                tied, accurate = centred, False
            columns = np.hstack([columns, tied])
        thresholds = np.eye(count, count + columns.shape[1])
        columns = np.hstack([np.zeros((len(columns), count)), columns])
        return Directions(columns, thresholds, accurate)

    def _starts(
        self, free: Mask, held: Floats, directions: Directions, given: Floats | None
    ) -> Iterator[Floats]:
        """Give parameters to climb from. Those that are `given` may lack their thresholds."""
        if given is not None:
            slopes, thresholds = np.where(free, given[: len(free)], held), given[len(free) :]
            yield (
                np.append(slopes, thresholds)
                if len(thresholds)
                else self._flat(free & False, slopes)
            )
        flat = self._flat(free, held)
        if (sample := thinned(self.source)) is not None:
            few = replace(self, source=sample)
            if few.totals.all() and (ascent := few._climb(directions, flat, 0.5)).converged:
                yield ascent.parameters
        yield flat

    def _flat(self, free: Mask, held: Floats) -> Floats:
        """Give the parameters at which every row's chances are nearest to the levels' shares."""
        coef = self.squares.flattened(np.append(True, free), np.append(0.0, held))
        shares = self.totals.cumsum()[:-1] / self.totals.sum()
        return np.append(coef[1:], self.family.link.link(shares) - coef[0])

    def _climb(self, directions: Directions, start: Floats, enough: float) -> Ascent:
        enough *= min(self.counts.weight / self.counts.observations, 1)
        # The linear predictor less the first threshold stands for all the cuts.
        first_cut = np.roll(np.arange(self.source.layout.width + 1), 1)[:, None]
        signs = np.where(first_cut == first_cut[0], -1.0, 1.0)

        def size(step: Floats) -> float:
            return math.sqrt(self.squares.mean_squares(step[first_cut] * signs)[0])

        return climb(partial(self.evaluate, directions), start, enough, size)

    def _family_at(self, parameters: Floats) -> OrdinalFamily:
        return replace(self.family, thresholds=tuple(parameters[self.source.layout.width :]))

    def _rows(self, parameters: Floats) -> Callable[[Block], Interval]:
        """Make the function that gives a block's derivatives, with its weights."""
        layout, family = self.source.layout, self._family_at(parameters)
        coef = layout.expand(parameters[: layout.width])

        def derivatives(block: Block) -> Interval:
            eta = block.predictor(coef)
            if block.idle is not None:  # at a threshold beside its level, a row has some chance
                levels = block.y[block.idle].astype(np.intp)
                eta[block.idle] = np.take(family.thresholds, levels, mode="clip")
            rows = family.interval(eta, block.y)
            return (
                rows
                if block.weights is None
                else Interval(*(each * block.weights for each in rows))
            )

        return derivatives

    def evaluate(self, directions: Directions, parameters: Floats) -> Point:
        """Take one pass over the rows."""
        layout, rows, levels = self.with_constant.layout, self._rows(parameters), len(self.totals)
        X, T, accurate = directions

        def by_level(block: Block, rows: Interval, *ends: Floats) -> tuple[Floats, Floats]:
            """Sum the derivatives by level, and the columns' products with each threshold's."""
            y = block.y.astype(np.int32)
            if levels > _FEW_LEVELS:
                lower, upper = (block.totals(end, y, levels, layout.expand(X)) for end in ends)
                return np.array([np.bincount(y, v, levels) for v in rows]), lower[1:] + upper[:-1]
            member = (y == np.arange(levels)[:, None]).astype(float)
            each = ends[0] * member[1:] + ends[1] * member[:-1]
            cross = [layout.contract(block.transposed(weight)) for weight in each]
            return np.dot(rows, member.T), np.dot(cross, X)

        def sums(block: Block) -> tuple[Any, ...]:
            own = rows(block)
            ends = own.lower_lower + own.lower_upper, own.upper_upper + own.lower_upper
            weight = -ends[0] - ends[1]
            if accurate:
                square: Any = block.tables(weight, signed=weight.min(initial=0) < 0)
            else:
                moves = block.times(layout.expand(X))
                square = np.dot(moves.T * weight, moves)
            return block.transposed(-own.lower - own.upper), square, *by_level(block, own, *ends)

        slopes, square, totals, cross = sum_in_pieces(self.source, sums)
        value, lower, upper, lower_lower, both, upper_upper = totals

        def invert() -> Inverse:
            # Threshold j is the upper end of level j, and the lower end of level j + 1.
            own = np.diag(upper_upper[:-1] + lower_lower[1:])
            own += np.diag(both[1:-1], 1) + np.diag(both[1:-1], -1)
            between = T.T @ cross
            among_slopes = X.T @ assemble(layout, square).matrix @ X if accurate else square
            small = uphill_inverse(among_slopes + between + between.T - T.T @ own @ T)
            return replace(small, root=directions.parameters @ small.root)

        return Point(
            float(value.sum()),
            np.append(layout.contract(slopes)[1:], upper[:-1] + lower[1:]),
            invert,
        )

    def _solution(self, ascent: Ascent, rank: Rank, restriction: Restriction) -> OrdinalSolution:
        parameters, inverse, count = ascent.parameters, ascent.point.invert(), len(self.labels)
        width, limit = self.source.layout.width, None
        kept = np.append(rank.kept[1:], np.ones(count, bool))
        first_cut = Inverse(
            np.vstack([-inverse.root[width], inverse.root[:width]]), None, inverse.accurate
        )
        if not self.squares.is_settled(first_cut, [np.ones(width + 1, bool)], self.counts.weight):
            limit = find_limit(self.source, self._margins(), self.family.link, parameters, kept)
        if limit is not None:
            finite = np.eye(len(kept))[:, limit.finite]
            within = Directions(np.pad(finite[:width], ((1, 0), (0, 0))), finite[width:])
            inverse = self.evaluate(within, parameters).invert()
        probe, deviance = probe_of(rank), -2 * ascent.point.value
        tied = 0 if restriction.directions is None else restriction.directions.shape[1]
        whole = Solution(
            self._family_at(parameters),
            parameters,
            kept,
            int(kept.sum()) + tied,
            inverse,
            deviance=deviance,
            objective=deviance,
            iterations=len(ascent.path) - 1,
            probe=None if probe is None else np.append(probe[1:], np.full(count, -probe[0])),
            limit=limit,
        )
        return split(whole, self.labels)

    def _margins(self) -> MarginRows:
        """Each threshold less the predictor, then the reverse, then none for the outer levels."""
        layout, count = self.source.layout, len(self.labels)
        above = np.column_stack([-np.ones(count), np.eye(count)])
        weights = np.vstack([above, -above, np.zeros(count + 1)])
        kinds = [[*range(count), 2 * count], [2 * count, *range(count, 2 * count)]]
        predictors = Predictors.of(layout, [np.ones(layout.width, bool)], count)
        return MarginRows(predictors, weights, np.array(kinds))

    def loglik(self, solution: Solution) -> float:
        return -solution.objective / 2

    null_deviance = Problem.deviance_without_slopes

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        with self.source.working(), np.errstate(all="ignore"):
            directions = self._directions(self.squares.rank(np.append(True, free)), None)
            point = self.evaluate(directions, cast(OrdinalSolution, restricted).whole.coef)
            return float(point.score @ point.invert().solve(point.score))

    def scores(self, solution: Solution) -> Callable[[Block], Sequence[Floats]]:
        rows, count = self._rows(cast(OrdinalSolution, solution).whole.coef), len(self.labels)

        def by_predictor(block: Block) -> list[Floats]:
            _, lower, upper, *_ = rows(block)
            own = (upper * (block.y == j) + lower * (block.y == j + 1) for j in range(count))
            return [-lower - upper, *own]

        return by_predictor


def _unchanged(block: Block) -> Block:
    return block


def _constant_first(layout: Layout) -> Layout:
    return replace(
        layout,
        width=layout.width + 1,
        rows=np.append(0, layout.rows),
        columns=np.append(0, layout.columns + 1),
        groups=tuple(replace(group, columns=group.columns + 1) for group in layout.groups),
    )
