"""A large fit in two passes, for rows that are dear to read.

A pass gives the score and its derivative exactly, but only at one point. A sample tells how they
change from there: this is the difference estimator (Särndal, Swensson and Wretman 1992, section
6.3). The maximum that it predicts is off by the cube of the start's error, where Newton's step is
off by the square. The next pass shows how good the prediction was.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block, Tables
from glmkit.linalg.gram import Gram, assemble
from glmkit.linalg.inverse import Inverse, by_cholesky, eliminate
from glmkit.linalg.rank import Rank
from glmkit.solvers.irls import Closing, Run
from glmkit.solvers.passes import Need, Pass, take_pass
from glmkit.solvers.pilot import Pilot
from glmkit.solvers.task import Task
from glmkit.sources.source import add

_MAX_PASSES = 4
_MAX_STEPS = 5  # on the sample, after each pass
_SETTLED = 0.005  # a move whose square is negligible
_FURTHEST = 0.03  # the longest move over which errors are extrapolated
_MARGIN = 5  # on an error that is itself estimated


class _Sums(NamedTuple):
    """The sums over all the rows at some coefficients, found or predicted."""

    coef: Floats
    score: Floats
    expected: Gram
    observed: Gram
    pearson: float


class _Maximum(NamedTuple):
    """Where some sums put the maximum."""

    sums: _Sums
    coef: Floats
    inverse: Inverse  # of the expected information
    errors: Floats  # of the free coefficients


def extrapolated(task: Task, pilot: Pilot, tolerance: float) -> Run | tuple[Pass, int]:
    """Go to the maximum. If the sample is a poor guide, give the last pass and the count so far."""
    coef, predicted, last_move = pilot.coef, None, math.inf
    for count in range(1, _MAX_PASSES + 1):
        found, sums = _take_sums(task, coef)
        if (newton := _newton_step(task, sums)) is None:
            break
        move = _move(task, found, newton.coef - coef)
        if move < 1.9 * tolerance:  # the errors change by half as much at most
            return _run(task, found, newton, coef, count)
        if move > last_move / 3 or (best := _predict(task, pilot, found, newton)) is None:
            break
        if predicted is not None and move < _FURTHEST:
            # What the last prediction missed by shrinks with the move: for the estimates, nearly
            # with its square.
            share = move / last_move
            errors = np.abs(predicted.errors / newton.errors - 1).max() * share
            estimates = np.abs((newton.coef - coef)[task.free] / newton.errors).max() * share**1.5
            lag = _move(task, found, best.coef - best.sums.coef) / 2
            if _MARGIN * max(errors, estimates) + lag < tolerance:
                return _run(task, found, best, best.coef, count)
        coef, predicted, last_move = best.coef, best, move
    return found, count


def _take_sums(task: Task, coef: Floats) -> tuple[Pass, _Sums]:
    """Take a pass that also finds the observed information, where that is not the expected."""
    family, predictor = task.family, task.predictor(coef)

    def observed_tables(block: Block) -> Tables:
        weight = family.observed(predictor(block), block.y, block.weights).weight
        return block.tables(weight, signed=True)

    tables = task.source.later(observed_tables, add) if family.canonical_ratio is None else None
    found = take_pass(task, coef, Need.EVERYTHING, precise=False)
    assert found.gram is not None
    observed = found.gram if tables is None else assemble(task.source.layout, tables())
    return found, _Sums(coef, found.score, found.gram, observed, found.pearson)


def _newton_step(task: Task, sums: _Sums) -> _Maximum | None:
    """Give None if a mean is invalid, or an information is not safely positive definite."""

    def inverted(gram: Gram) -> Inverse | None:
        is_positive = (gram.diagonal()[task.free] > 1e-200).all()
        return by_cholesky(eliminate(gram, task.free)) if is_positive else None

    if not np.isfinite(sums.score).all() or (inverse := inverted(sums.expected)) is None:
        return None
    observed = inverse if task.family.canonical_ratio is not None else inverted(sums.observed)
    dispersion = 1.0 if task.family.fixed_dispersion else sums.pearson / task.rows
    if observed is None or not dispersion > 0:
        return None
    errors = np.sqrt(inverse.diagonal()[task.free] * dispersion)
    return _Maximum(sums, sums.coef + observed.solve(sums.score), inverse, errors)


def _predict(task: Task, pilot: Pilot, found: Pass, newton: _Maximum) -> _Maximum | None:
    """Take further steps on sums that the sample predicts; None if they do not settle."""
    whole, every, sample = newton.sums, pilot.every, replace(task, source=pilot.sample)
    before = _take_sums(sample, whole.coef)[1]
    shares = every * before.expected.diagonal()[task.free] / whole.expected.diagonal()[task.free]
    if not ((shares > 1 / 3) & (shares < 3)).all():  # some level is too rare for the sample
        return None
    unsampled = _combined(whole.observed, before.observed, -every)
    other_expected = _combined(whole.expected, before.expected, -every)
    coef = newton.coef
    for _ in range(_MAX_STEPS):
        now = _take_sums(sample, coef)[1]
        sums = _Sums(
            coef,
            whole.score + every * (now.score - before.score) - unsampled.times(coef - whole.coef),
            _combined(other_expected, now.expected, every),
            _combined(unsampled, now.observed, every),
            whole.pearson + every * (now.pearson - before.pearson),
        )
        best = _newton_step(task, sums)
        if best is None or _move(task, found, best.coef - coef) < _SETTLED:
            return best
        coef = best.coef
    return None


def _combined(gram: Gram, other: Gram, factor: float) -> Gram:
    """Give gram + factor * other."""
    absorbed, more = gram.absorbed, other.absorbed
    if absorbed is not None and more is not None:
        absorbed = absorbed._replace(
            diagonal=absorbed.diagonal + factor * more.diagonal,
            cross=absorbed.cross + factor * more.cross,
        )
    return Gram(gram.matrix + factor * other.matrix, gram.columns, absorbed)


def _move(task: Task, found: Pass, step: Floats) -> float:
    """Bound the relative change that a step makes in any row's weight."""
    assert found.extent is not None
    return found.extent.largest_change(task.source.layout.expand(step))


def _run(task: Task, found: Pass, best: _Maximum, previous: Floats, passes: int) -> Run:
    sizes = np.sqrt(best.sums.expected.diagonal() / found.weight)
    rank = Rank(task.free, best.inverse, None, sizes, found.weight)
    deviance = found.deviance - float((best.coef - found.coef) @ found.score)
    return Run(
        rank, best.coef, previous, best.inverse, passes, Closing(deviance, best.sums.pearson)
    )
