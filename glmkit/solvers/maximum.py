"""The maximum likelihood fit of a generalized linear model, wherever the maximum lies."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.solution import Limit, Solution
from glmkit.design.block import Block
from glmkit.errors import ConvergenceError
from glmkit.linalg.rank import Rank, generic_weights
from glmkit.solvers.cone import Cone
from glmkit.solvers.irls import MAX_ITERATIONS, Run, irls
from glmkit.solvers.large import large_irls
from glmkit.solvers.rescue import rescue
from glmkit.solvers.separation import (
    FAR,
    at_infinity,
    describe_limit,
    suspect_cone,
    without_separated,
)
from glmkit.solvers.starts import may_be_local
from glmkit.solvers.task import Task
from glmkit.sources.threads import quietly


def fit_glm(task: Task, start: Floats | None = None) -> Solution:
    """Fit; while rows turn out to be separated, set them aside and fit the others."""
    with task.source.working():
        return quietly(partial(_fit, task), start)


def _fit(task: Task, start: Floats | None) -> Solution:
    attempt = _attempt(task, start)
    whole = attempt.run.rank
    rest = task
    found = None
    iterations = attempt.run.iterations
    while attempt.doubtful and (way := attempt.way or _way_out(rest, attempt.run)):
        narrower = replace(task, source=without_separated(rest.source, way[1]), free=whole.kept)
        further = _attempt(narrower, None)
        if further.run.rank.kept.sum() >= attempt.run.rank.kept.sum():
            # The direction moved rows by no more than rounding error.
            attempt = _attempt(rest, None, patient=True) if attempt.way else attempt
            break
        rest, found, attempt = narrower, way, further
    run, converged = attempt.run, attempt.converged
    if not converged:
        raise ConvergenceError(_what_was_tried(task, run))
    if run.is_rough:
        polished, converged = rescue(rest, run, search=False)
        run = polished if converged else run
    limit = None if found is None else describe_limit(task, *found, run)
    return _solution(task, whole, run, limit, iterations)


class _Attempt(NamedTuple):
    run: Run
    converged: bool
    doubtful: bool  # whether separation has yet to be ruled out
    way: tuple[Cone, Floats] | None = None  # to infinity, if the run was stopped on finding one


def _way_out(task: Task, run: Run) -> tuple[Cone, Floats] | None:
    cone = suspect_cone(task, run)
    direction = None if cone is None else cone.interior()
    return None if cone is None or direction is None else (cone, direction)


def _attempt(task: Task, start: Floats | None, patient: bool = False) -> _Attempt:
    way = None

    def is_separated(run: Run) -> bool:
        nonlocal way
        way = _way_out(task, run)
        return way is not None

    # Where a link is narrower than its family, only the end of a run shows which rows escape.
    early = not patient and task.family.mean_range == task.family.variance.mean_range
    scoring = large_irls if task.source.is_large and not task.family.is_linear else irls
    run = scoring(task, start, gives_up=is_separated if early else None)
    if way is not None:
        return _Attempt(run, False, True, way)
    if run.closing is not None and run.closing.stranded:
        run = replace(run, coef=None, closing=None)
    closing = run.closing
    search = start is None  # a sub-model or a profile follows the maximum that it starts from
    if closing is not None and run.coef is not None and not closing.near_boundary:
        faded = run.rank.inverse.accurate and not run.inverse.accurate
        if not (search and may_be_local(task, run.coef)):
            return _Attempt(run, True, bool(closing.escaping) or faded)
    rescued, converged = rescue(task, run, search)
    assert rescued.closing is not None
    best = rescued.closing.deviance * (1 + 1e-7)
    if closing is not None and (
        not converged or (not rescued.on_boundary and closing.deviance <= best)
    ):
        return _Attempt(run, True, True)  # R's answer was right, so keep R's digits
    return _Attempt(rescued, converged, True)


def _solution(task: Task, whole: Rank, run: Run, limit: Limit | None, iterations: int) -> Solution:
    assert run.coef is not None
    assert run.closing is not None
    family, coef = task.family, run.coef
    objective, pearson = run.closing.deviance, run.closing.pearson
    deviance = objective
    if not family.fixed_dispersion:
        if limit is not None or family.clips_deviance:
            deviance, beyond = _by_row(task, coef, limit)
            objective, pearson = objective + beyond, pearson + beyond
        # In an exact fit, a coefficient of pure rounding error would look highly significant.
        sizes = np.abs(coef) * whole.sizes
        # Iterations stop a little short of rounding error, once the deviance no longer falls.
        error = family.rounding(sizes.max(initial=0)) * (1 if family.is_linear else 1e5)
        if pearson <= whole.weight * error**2:
            coef = np.where(task.free & (sizes < 10 * error), 0.0, coef)
            deviance = objective = pearson = 0.0
    return Solution(
        family,
        coef,
        whole.kept,
        int(np.count_nonzero(whole.kept)),
        run.inverse,
        deviance=max(deviance, 0.0),
        objective=objective,
        iterations=iterations,
        pearson=pearson,
        previous=run.previous,
        probe=probe_of(whole),
        limit=limit,
        on_boundary=run.on_boundary,
    )


def _by_row(task: Task, coef: Floats, limit: Limit | None) -> tuple[float, float]:
    """Give the deviance with no row's below 0, and the part of it from rows at infinity.

    That part is 0 unless the variance is constant, and so it adds to Pearson's statistic too.
    """
    family, predictor = task.family, task.predictor(coef)
    direction = task.source.layout.expand(0 * coef if limit is None else limit.direction)

    def deviances(block: Block) -> tuple[float, float]:
        eta = at_infinity(predictor(block), block, direction)
        half = family.variance.deviance_terms(block.y, family.link.means(eta))[1]
        deviance = 2 * np.maximum(half, 0) * block.prior * block.copies
        return float(deviance.sum()), float(deviance[np.abs(eta) == FAR].sum())

    return task.source.sum(deviances)


def probe_of(rank: Rank) -> Floats | None:
    """Give a direction that the data cannot see and that any row they cannot estimate does."""
    return None if rank.null is None else rank.null @ generic_weights(rank.null.shape[1])


def _what_was_tried(task: Task, run: Run) -> str:
    family = task.family
    return (
        f"No maximum was found for the {family.name} family with the {family.link.name} link. "
        f"Fisher scoring from R's starting values (up to {MAX_ITERATIONS} iterations), Newton's "
        "method with step halving from there and from a flat start, and a search for separation "
        f"were tried, {run.iterations} iterations in all. Check the response for outliers, or "
        "try start= or another link."
    )
