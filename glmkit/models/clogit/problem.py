"""Maximising the conditional likelihood, wherever its maximum lies."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.core.problem import Problem
from glmkit.core.solution import NONZERO, Limit, Restriction, Solution
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import ConvergenceError
from glmkit.families import Family, Working
from glmkit.linalg.inverse import Inverse
from glmkit.linalg.rank import Rank, find_rank
from glmkit.models.clogit.concordance import concordance, concordance_sums
from glmkit.models.clogit.likelihood import Strata, tally
from glmkit.solvers.glm import extended
from glmkit.solvers.maximum import fit_glm, probe_of
from glmkit.solvers.task import Task, refuse_overflow, take_sums, weights_of
from glmkit.sources.grouped import GroupedBlock, GroupedSource, whole_groups

MAX_ITERATIONS = 100
TOLERANCE = 1e-13  # of the last step's squared length, in standard errors
_FADED = 1e-9  # information this small, beside the columns' own squares, hints at separation


class StrataCounts(NamedTuple):
    """What the strata hold."""

    strata: int
    people: int
    cases: int
    uninformative: int  # strata with only cases or only controls
    uninformative_people: int


class _Maximum(NamedTuple):
    """Where Newton's method ended."""

    coef: Floats
    loglik: float
    inverse: Inverse
    iterations: int
    has_faded: bool


@dataclass(frozen=True, eq=False)
class ConditionalProblem(Problem):
    """Binomial rows whose one grouping is the strata."""

    family: Family
    count: int  # of strata
    label: str

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if name not in ("grouped", "strata")}

    @cached_property
    def grouped(self) -> GroupedSource:
        """The rows, by stratum."""
        width = max(self.source.layout.width, 1)
        return whole_groups(self.source, lambda b: b.groupings[0].codes, self.count, width=width)

    @cached_property
    def census(self) -> StrataCounts:
        def counts(tile: GroupedBlock) -> Floats:
            cases, sizes = tally(tile)
            alike = (sizes > 0) & ((cases == 0) | (cases == sizes))
            return np.array(
                [each.sum() for each in (sizes > 0, sizes, cases, alike, alike * sizes)]
            )

        return StrataCounts(*map(int, self.grouped.sum(counts)))

    @cached_property
    def strata(self) -> GroupedSource:
        """The rows by stratum, less their stratum's first. Uninformative ones have no weight.

        What is constant in a stratum is then exactly 0, and large values no longer cancel.
        """
        layout = self.source.layout
        width = layout.width
        dense = Layout(width, width + 1, (), np.arange(1, width + 1), np.arange(width))
        columns = layout.expand(np.eye(width))

        def differenced(tile: GroupedBlock) -> GroupedBlock:
            numbers = np.ones((width + 1, len(tile)))
            numbers[1:] = tile.times(columns).T if tile.codes else tile.numbers[layout.rows]
            tile = replace(tile, layout=dense, numbers=numbers, codes=(), slopes=(), frequency=None)
            return _relative(_informative(tile), _first_weighted(tile))

        return self.grouped.map(differenced, dense, keep=width <= layout.height + 32)

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> Solution:
        restriction = restriction or self.everything()
        free, held, directions = restriction.free, restriction.values, restriction.directions
        with self.source.working(), np.errstate(all="ignore"):
            if directions is None:
                return self._maximise(self.strata, free, held, start)
            count, along = directions.shape[1], self.strata.layout.expand(directions)
            strata = extended(self.strata, count, lambda block: block.times(along).T)
            assert isinstance(strata, GroupedSource)
            free, held = np.append(free, np.ones(count, bool)), np.append(held, np.zeros(count))
            return self._maximise(strata, free, held, None).folded(directions)

    def _maximise(
        self, strata: GroupedSource, free: Mask, held: Floats, start: Floats | None
    ) -> Solution:
        rank = _rank(strata, free)
        found = _newton(strata, rank, held, start)
        iterations = found.iterations
        limit = self._limit(strata, rank.kept, found.coef) if found.has_faded else None
        if limit is not None:
            strata = _undecided(strata, limit)
            rest = _rank(strata, limit.finite)
            found = _newton(strata, rest, held, None)
            signs = np.where(rest.kept | (limit.signs != 0) | ~rank.kept, limit.signs, np.nan)
            limit = limit._replace(signs=signs, finite=rest.kept)
        deviance = max(-2 * found.loglik, 0.0)
        return Solution(
            self.family,
            found.coef,
            rank.kept,
            int(rank.kept.sum()),
            found.inverse,
            deviance,
            objective=deviance,
            iterations=iterations,
            probe=probe_of(rank),
            limit=limit,
        )

    def _limit(self, strata: GroupedSource, kept: Mask, coef: Floats) -> Limit | None:
        """Find any way to infinity, from coefficients that are far along it.

        Such a way takes no case below its stratum's least likely case, and no control above. So
        it separates an ordinary logistic regression of the differences from that row.
        """
        combination = strata.layout.expand(coef)

        def from_least_likely_case(tile: GroupedBlock) -> GroupedBlock:
            eta = np.where(_cases(tile), tile.predictor(combination), np.inf)
            least = np.lexsort((eta, tile.groupings[0].codes))[tile.runs.starts]
            return replace(_relative(tile, least), offsets=(None,))

        rows = strata.map(from_least_likely_case)
        return fit_glm(Task(rows, self.family, kept, np.zeros(len(kept)))).limit

    def loglik(self, solution: Solution) -> float:
        return -solution.objective / 2

    null_deviance = Problem.deviance_without_slopes

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        strata = _undecided(self.strata, restricted.limit)
        with self.source.working(), np.errstate(all="ignore"):
            root = _rank(strata, free).inverse.root
            _, score, information = _likelihood(strata, restricted.coef, root)(
                np.zeros(root.shape[1])
            )
        return float(score @ np.linalg.lstsq(information, score, rcond=None)[0])

    def concordance(self, solution: Solution) -> tuple[float, float]:
        """Give the share of case-control pairs that the fit puts in order, and its error."""
        limit, layout = solution.limit, self.strata.layout
        coef = layout.expand(solution.coef + (0 if limit is None else 1e4 * limit.direction))
        return concordance(
            self.strata.sum(lambda tile: concordance_sums(tile, tile.predictor(coef)))
        )

    def scores_of_strata(self, solution: Solution) -> tuple[Integers, Floats]:
        """Give the informative strata's codes, and their scores along the inverse's root."""
        strata = _undecided(self.strata, solution.limit)
        tiles = _whitened(strata, solution.coef, solution.inverse.root)

        def scores(tile: Strata) -> tuple[Integers, Floats]:
            residuals = tile.prior * (tile.y - tile.chances(np.zeros(len(tile.numbers))))
            informative = tile.runs.sum(tile.prior) > 0
            totals = tile.runs.sum(tile.numbers * residuals)
            return tile.runs.levels[informative], totals.T[informative]

        codes, totals = zip(*tiles.each(scores), strict=True)
        return np.concatenate(codes), np.concatenate(totals)

    def by_row(self, solution: Solution, function: Callable[[Block, Floats], Floats]) -> Any:
        """Give a function of each row and its chance of being a case, given its stratum."""
        none = np.zeros((len(solution.coef), 0))
        tiles = _whitened(_undecided(self.strata, solution.limit), solution.coef, none)
        return tiles.series(lambda tile: function(tile, tile.chances(np.zeros(0))))


def _cases(tile: Block) -> Mask:
    return tile.y * tile.prior > 0


def _first_weighted(tile: GroupedBlock) -> Integers:
    """Give the first row of each stratum that has any weight."""
    if tile.idle is None:
        return tile.runs.starts
    rows = np.where(tile.prior > 0, np.arange(len(tile)), len(tile) - 1)
    return np.minimum.reduceat(rows, tile.runs.starts)


def _relative(tile: GroupedBlock, rows: Integers) -> GroupedBlock:
    """Subtract one row of each stratum from all its rows."""
    numbers = tile.numbers - tile.runs.spread(tile.numbers[:, rows])
    numbers[np.abs(numbers) < 1e-14 * np.abs(tile.numbers)] = 0  # as of poly() or a spline
    numbers[0] = 1
    offset = None if tile.offset is None else tile.offset - tile.runs.spread(tile.offset[rows])
    return replace(tile, numbers=numbers, offsets=(offset,))


def _informative(tile: GroupedBlock) -> GroupedBlock:
    """Take the weight from strata that have only cases or only controls."""
    cases, sizes = tally(tile)
    mixed = (cases > 0) & (cases < sizes)
    return tile if mixed.all() else replace(tile, weights=tile.prior * tile.runs.spread(mixed))


def _undecided(strata: GroupedSource, limit: Limit | None) -> GroupedSource:
    """Take the weight from the rows that are surely cases, or surely controls, at the limit."""
    if limit is None:
        return strata
    direction = strata.layout.expand(limit.direction)

    def without_separated(tile: GroupedBlock) -> GroupedBlock:
        moved = tile.times(direction)
        border = np.minimum.reduceat(np.where(_cases(tile), moved, np.inf), tile.runs.starts)
        tied = np.abs(moved - tile.runs.spread(border)) <= NONZERO
        tile = _informative(replace(tile, weights=tile.prior * tied))
        return _relative(tile, _first_weighted(tile))

    return strata.map(without_separated)


def _rank(strata: GroupedSource, free: Mask) -> Rank:
    """Find the columns that vary within strata, apart from those before them."""

    def unit_weights(block: Block) -> Working:
        return Working(0.0, block.prior, block.y)

    sums = take_sums(strata, unit_weights)
    assert sums.gram is not None
    if not math.isfinite(sums.gram.matrix.trace()):
        raise refuse_overflow()
    return find_rank(sums.gram, free, strata, weights_of(unit_weights), sums.weight)


def _whitened(strata: GroupedSource, start: Floats, root: Floats) -> GroupedSource:
    """Give the tiles with the columns X @ root, and with X @ start in their offset."""

    def whiten(tile: GroupedBlock) -> Strata:
        x, offset = tile.numbers[1:], tile.offset
        if start.any():
            offset = np.dot(start, x) + (0 if offset is None else offset)
        return Strata.like(tile, numbers=np.dot(root.T, x), offsets=(offset,))

    return strata.map(whiten, keep=root.shape[1] <= 64)


def _likelihood(
    strata: GroupedSource, start: Floats, root: Floats
) -> Callable[[Floats], tuple[float, Floats, Floats]]:
    """Make the function that gives the likelihood and its derivatives at start + root @ change."""
    tiles = _whitened(strata, start, root)
    return lambda change: tiles.sum(lambda tile: tile.sums(change))


def _newton(strata: GroupedSource, rank: Rank, held: Floats, start: Floats | None) -> _Maximum:
    """Climb the concave likelihood by Newton's method, with step halving."""
    root = rank.inverse.root
    at = _likelihood(strata, held, root)
    change: Floats = np.zeros(root.shape[1])
    loglik, score, information = at(change)
    if start is not None and rank.inverse.accurate:
        guess = np.asarray(np.linalg.solve(root[rank.kept], start[rank.kept]), float)
        if (there := at(guess))[0] > loglik:
            change, (loglik, score, information) = guess, there
    for iteration in range(1, MAX_ITERATIONS + 1):
        values, axes = np.linalg.eigh(information)
        inverse = axes / np.sqrt(np.maximum(values, 1e-15))
        step = inverse @ (score @ inverse)
        if step @ score < TOLERANCE:
            covariance = Inverse(root @ inverse, accurate=rank.inverse.accurate)
            has_faded = bool((values < _FADED).any())
            return _Maximum(held + root @ (change + step), loglik, covariance, iteration, has_faded)
        for _ in range(80):
            if (there := at(change + step))[0] >= loglik - 1e-12 * (1 - loglik):
                break
            step /= 2
        change, (loglik, score, information) = change + step, there
    raise ConvergenceError(
        f"The conditional likelihood had no maximum after {MAX_ITERATIONS} steps of Newton's "
        "method. Check the columns and any offset for extreme values."
    )
