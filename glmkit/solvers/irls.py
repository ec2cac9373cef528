"""Iteratively reweighted least squares, along R's path.

R's printed digits depend on where it starts and stops, and on its covariance being one step
behind its coefficients. This loop does the same, and gives up at the first step that is invalid
or raises the deviance; `rescue` takes over from there.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, total
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.families import Working
from glmkit.immutable import immutable
from glmkit.linalg.compensated import SplitBlock
from glmkit.linalg.inverse import Inverse, invert
from glmkit.linalg.rank import Rank, find_rank, generic_weights
from glmkit.solvers.task import RowTerms, Sums, Task, refuse_overflow, take_sums, weights_of

TOLERANCE = 1e-8
MAX_ITERATIONS = 25
_STEADY = 4  # iterations


class Closing(NamedTuple):
    """What the last pass finds."""

    deviance: float
    pearson: float = math.nan
    escaping: int = 0  # rows that are still on their way to an infinite predictor
    near_boundary: int = 0  # rows that are still on their way to the edge of the valid means
    stranded: int = 0  # rows whose means overshot so far that the deviance no longer feels them


@immutable
class Run:
    """Where an attempt at the maximum ended."""

    rank: Rank
    coef: Floats | None  # the last valid ones, if there were any
    previous: Floats | None
    inverse: Inverse
    iterations: int
    closing: Closing | None = None  # None unless it converged
    on_boundary: bool = False
    is_rough: bool = False  # whether R's rule stopped a large fit, which must go further


def irls(
    task: Task,
    start: Floats | None = None,
    downhill: bool = True,
    gives_up: Callable[[Run], bool] | None = None,
) -> Run:
    """Fit from R's starting means, or from the given coefficients.

    Without `downhill` it goes on, as R does, after a step that raises the deviance. If the
    gains shrink only by a steady factor, as on the way to infinity, `gives_up` is asked once.
    """
    family, source = task.family, task.source
    if family.is_linear and source.is_large and start is None:
        start = task.held  # so that the first pass gives y'Wy
    coef, sums, rank = begin(task, start)
    inverse, precise = rank.inverse, not rank.inverse.accurate
    if family.is_linear:
        return _least_squares(task, task.held if coef is None else coef, sums, rank)

    expected, steady = math.inf, 0
    doubt = 2 if family.canonical_ratio is None else 1.1  # scoring foresees its gain less well
    for iteration in range(1, MAX_ITERATIONS + 1):
        step = inverse.solve(sums.score)
        previous, before = coef, sums.deviance
        coef = (task.held if previous is None else previous) + step
        last = expected  # the fall in the deviance that a step should give
        expected = math.inf if previous is None else float(step.dot(sums.score))
        steady = steady + 1 if 0.3 * last < expected < 0.45 * last else 0
        if gives_up is not None and steady >= _STEADY and expected < 0.1 * before:
            if gives_up(run := Run(rank, coef, previous, inverse, iteration)):
                return run
            gives_up = None
        enough = TOLERANCE * (abs(before) + task.floor(abs(before)))

        closing = None
        if expected < doubt * enough:  # this should be the last pass, which needs no X'WX
            closing = close(task, coef, previous, precise)
        if closing is None or not abs(closing.deviance - before) < enough:
            row_terms = task.scoring(coef, precise)
            sums = take_sums(source, row_terms, gram=not family.has_constant_weights)
        after = sums.deviance if closing is None else closing.deviance
        rose = previous is not None and after > before

        if abs(after - before) < enough and (previous is None or expected < 1e3 * enough):
            if previous is not None or sums.score @ inverse.solve(sums.score) < enough:
                closing = closing or close(task, coef, previous, precise)
                return Run(rank, coef, previous, inverse, iteration, closing)
        elif not math.isfinite(after + total(sums.score)) or (downhill and rose):
            return Run(rank, previous, None, inverse, iteration)
        if sums.gram is not None:
            inverse = invert(sums.gram, rank.kept, source, weights_of(row_terms))
    return Run(rank, coef, None, inverse, MAX_ITERATIONS)


def begin(task: Task, start: Floats | None) -> tuple[Floats | None, Sums, Rank]:
    """Take the first pass, and settle which columns are aliased."""
    warm = None
    if start is not None:
        start = np.where(task.free, start, task.held)
        warm = _first_pass(task, task.scoring(start))
        # Weights far from the data's can make columns look dependent that are not.
        if warm and warm[1].null is None and warm[1].inverse.accurate:
            return start, *warm
    cold = _first_pass(task, from_means(task, None))
    cold = cold or _first_pass(task, from_means(task, task.typical.predictor))
    if not cold:
        raise refuse_overflow()
    if warm and warm[1].null is cold[1].null and warm[1].inflation < 100 * cold[1].inflation:
        return start, *warm  # the columns are nearly dependent whatever the weights
    return None, *cold


def _first_pass(task: Task, row_terms: RowTerms) -> tuple[Sums, Rank] | None:
    sums = take_sums(task.source, row_terms)
    assert sums.gram is not None
    if not math.isfinite(sums.deviance + total(sums.score) + total(sums.gram.matrix.diagonal())):
        return None
    rank = find_rank(sums.gram, task.free, task.source, weights_of(row_terms), sums.weight)
    faint = task.free & (rank.sizes < 1e-140)
    if np.count_nonzero(faint):  # all zero, or did the squares underflow?
        probe = task.source.layout.expand(faint * generic_weights(len(faint)))
        if task.source.sum(lambda block: np.count_nonzero(block.times(probe) * block.copies)):
            return None
    return sums, rank


def from_means(task: Task, constant: float | None) -> RowTerms:
    """Make the function for the first step, from the family's starting means or from a constant."""
    family = task.family
    held = task.predictor(task.held) if np.count_nonzero(task.held) else None

    def row_terms(block: Block) -> Working:
        if constant is None:
            prior = 1.0 if block.weights is None else block.prior
            eta = np.asarray(family.link.link(family.start(block.y, prior)), float)
        else:
            eta = np.full(len(block), constant)
        if block.idle is not None:
            eta = np.where(block.prior > 0, eta, family.safe_predictor)
        deviance, weight, score = family.working(eta, block.y, block.weights)
        offset = block.offset if held is None else held(block)
        score += weight * (eta if offset is None else eta - offset)
        return Working(deviance, weight, score)

    return row_terms


def _least_squares(task: Task, coef: Floats, sums: Sums, rank: Rank) -> Run:
    """Solve once, then correct the rounding error from the residuals."""
    inverse = rank.inverse
    precise = task.source.is_small or not inverse.accurate
    step = inverse.solve(sums.score)
    coef, corrections = coef + step, 1 if inverse.accurate else 4
    left = sums.deviance - step @ sums.score
    if task.source.is_large and sums.deviance * rank.inflation < 1e4 * left:
        corrections = 0  # a dozen digits are right already
    for _ in range(corrections):
        if precise:
            sums = _compensated_sums(task, coef)
        else:
            sums = take_sums(task.source, task.scoring(coef), gram=False)
        step = inverse.solve(sums.score)
        coef = coef + step
    squares = max(sums.deviance - float(step @ sums.score), 0.0)
    if not math.isfinite(squares):
        raise refuse_overflow()
    iterations = 1 if squares < 0.1 * TOLERANCE else 2  # as R counts them
    return Run(rank, coef, None, inverse, iterations, Closing(squares, squares))


def _compensated_sums(task: Task, coef: Floats) -> Sums:
    """Give r'Wr and X'Wr for least squares, with the digits that cancellation would take."""
    layout = task.source.layout
    combination = layout.expand(coef)

    def residual_sums(block: Block) -> tuple[float, Combination]:
        split = SplitBlock(block)
        exact, correction = split.predictor(combination)
        gap = block.y - exact
        residual = gap - correction
        lost = (gap - residual) - correction  # in rounding the residual
        weights = 1.0 if block.weights is None else block.weights
        weighted = residual * weights
        return float(weighted.dot(residual)), split.transposed(weighted, lost * weights)

    squares, score = task.source.sum(residual_sums)
    return Sums(squares, layout.contract(score), None, math.nan)


def close(task: Task, coef: Floats, previous: Floats | None, precise: bool) -> Closing:
    """Take the last pass: the deviance, the dispersion, and whether the last step was settling."""
    family = task.family
    predictor = task.predictor(coef, precise)
    watch = family.is_bounded or family.allows_zero or not family.has_constant_weights
    step = task.source.layout.expand(coef - previous) if previous is not None and watch else None

    def closing_sums(block: Block) -> Closing:
        eta, y, weights = predictor(block), block.y, block.weights
        moved = None if step is None else block.times(step)
        if moved is not None and block.idle is not None:
            moved[block.idle] = 0
        if family.fixed_dispersion:
            deviance, pearson = family.deviance(eta, y, weights), math.nan
        else:
            now = family.working(eta, y, weights)
            weight = now.weight
            if moved is not None and not family.has_constant_weights:
                weight = family.working(eta - moved, y, weights).weight
            residual = np.divide(now.score, now.weight, np.zeros(len(y)), where=now.weight > 0)
            deviance, pearson = now.deviance, float((weight * residual).dot(residual))
        if moved is None:
            return Closing(deviance, pearson)
        escaping = _escaping(task, block, eta, moved)
        return Closing(
            deviance,
            pearson,
            escaping,
            _near_boundary(task, eta, moved),
            _stranded(task, y, eta, moved),
        )

    return task.source.sum(closing_sums)


def _escaping(task: Task, block: Block, eta: Floats, moved: Floats) -> int:
    """Count rows that the last step moved by half their working residual, towards infinity.

    With none, the step's own residuals prove that the data are not separated: they are
    orthogonal to the columns and have the signs that any separating direction must have.
    """
    rows = (np.abs(moved) > 1e-3).nonzero()[0]
    if not rows.size:
        return 0
    y, moved = block.y[rows], moved[rows]
    _, weight, score = task.family.working(eta[rows] - moved, y, None)
    side = task.family.escape(y)
    return int(np.count_nonzero(side * moved * weight > 0.5 * np.abs(score)))


def _near_boundary(task: Task, eta: Floats, moved: Floats) -> int:
    if not task.family.is_bounded:
        return 0
    low, high = task.family.bounds
    return int(np.count_nonzero(np.abs(moved) > 0.005 * np.minimum(eta - low, high - eta)))


def _stranded(task: Task, y: Floats, eta: Floats, moved: Floats) -> int:
    """An inverse Gaussian's deviance is level at large means, where R's rule sees convergence."""
    if not task.family.can_overshoot:
        return 0
    rows = (np.abs(moved) > 0.5).nonzero()[0]
    return int(np.count_nonzero((y[rows] > 0) & (np.exp(eta[rows]) > 1e3 * y[rows])))


def settled(task: Task, run: Run, coef: Floats, iterations: int, on_boundary: bool) -> Run:
    """Give the run that ends at a maximum found some other way."""
    precise = not run.rank.inverse.accurate
    row_terms = task.scoring(coef, precise)
    gram = take_sums(task.source, row_terms).gram
    assert gram is not None
    return replace(
        run,
        coef=coef,
        previous=None,
        inverse=invert(gram, run.rank.kept, task.source, weights_of(row_terms)),
        iterations=run.iterations + iterations,
        closing=close(task, coef, None, precise),
        on_boundary=on_boundary,
        is_rough=False,
    )
