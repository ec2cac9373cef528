"""Separation: rows that the model fits perfectly as some coefficients go to infinity."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask
from glmkit.core.solution import NONZERO, Limit
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.families import Working
from glmkit.linalg.rank import find_rank
from glmkit.solvers.cone import Cone, relative
from glmkit.solvers.irls import Run
from glmkit.solvers.task import Task, take_sums, weights_of
from glmkit.sources.source import Source

FAR = 1e70


def suspect_cone(task: Task, run: Run) -> Cone | None:
    """Give the cone in which any separating direction must lie; None if it is just the origin.

    Near the supremum a separated row is close to its limit or still moving there, so a
    separating direction leaves all the other rows still.
    """
    family, source = task.family, task.source
    if run.coef is None or not any(map(np.isinf, family.ends)):
        return None
    now = task.predictor(run.coef)
    before = now if run.previous is None else task.predictor(run.previous)
    low, high = family.mean_range
    sides = _sides(task, run.coef)

    def row_terms(block: Block) -> Working:
        eta, side = now(block), sides(block)
        mu = family.link.means(eta).mu
        close = np.minimum(mu - low, high - mu) < 0.05
        suspect = (side != 0) & (close | (side * (eta - before(block)) > 1e-3))
        others = ((block.copies > 0) & ~suspect).astype(float)
        return Working(float(np.count_nonzero(suspect)), others, others)

    sums = take_sums(source, row_terms)
    assert sums.gram is not None
    if not sums.deviance:
        return None
    null = find_rank(sums.gram, run.rank.kept, source, weights_of(row_terms), sums.weight).null
    return None if null is None else Cone(source, sides, null, run.rank.sizes, run.coef)


def _sides(task: Task, coef: Floats) -> Callable[[Block], Floats]:
    """Make the function that gives the way, if any, that each row may go to infinity."""
    family, predictor = task.family, task.predictor(coef)
    low, high = family.mean_range
    # With a link that is narrower than the family, such as the Gaussian's log, responses on
    # both sides of the link's limit can pull their common mean down to it.
    narrow = family.mean_range != family.variance.mean_range and not family.is_bounded
    near = 1e-7 * family.link.means(np.array([task.typical.predictor])).mu[0] if narrow else 0

    def sides(block: Block) -> Floats:
        y = block.y
        if narrow:
            mu = family.link.means(predictor(block)).mu
            y = np.where(mu - low < near, low, np.where(high - mu < near, high, y))
        return family.escape(y) * (block.copies > 0)

    return sides


def without_separated(source: Source, direction: Floats) -> Source:
    """Give zero weight to the rows that a separating direction moves."""
    combination = source.layout.expand(direction)

    def change(block: Block) -> Block:
        still = np.abs(block.times(combination)) <= NONZERO
        weights = np.where(still, 1.0 if block.weights is None else block.weights, 0.0)
        return replace(block, weights=weights)

    return source.map(change, keep=True)


def at_infinity(eta: Floats, block: Block, direction: Combination) -> Floats:
    """Move the predictors of separated rows to FAR, where every link gives its limit."""
    moved = block.times(direction) * (block.copies > 0)
    return np.where(np.abs(moved) > NONZERO, np.copysign(FAR, moved), eta)


def describe_limit(task: Task, cone: Cone, direction: Floats, rest: Run) -> Limit:
    """Say where each coefficient goes, given the fit to the rows that are not separated."""
    null, sizes = rest.rank.null, cone.sizes
    assert null is not None
    if cone.source is not task.source or null.shape != cone.basis.shape:
        sides = _sides(task, cone.guess)
        cone = Cone(task.source, sides, null, sizes, cone.guess)
        interior = cone.interior()
        direction = direction if interior is None else interior
    rays = cone.rays(direction)
    moved = task.source.layout.expand(direction)
    rows = task.source.sum(lambda block: block.copies @ (np.abs(block.times(moved)) > NONZERO))
    signs = limit_signs(null, rays, sizes)
    return Limit(signs, direction, rays, cone.probe, rest.rank.kept, float(rows))


def limit_signs(null: sparse.csc_array, rays: sparse.csc_array, sizes: Floats) -> Floats:
    """Give 0 for the coefficients that the other rows fix, and else the way that the rays go."""
    null, rays = relative(null, sizes), relative(rays, sizes)
    count = len(sizes)

    def any_of(vectors: sparse.csc_array, chosen: Mask) -> Mask:
        return np.bincount(vectors.indices[chosen], minlength=count) > 0

    def entries(vectors: sparse.csc_array) -> Floats:
        return np.asarray(vectors.data * sizes[vectors.indices])

    up, down = any_of(rays, entries(rays) > 1e-9), any_of(rays, entries(rays) < -1e-9)
    signs = np.where(up == down, np.nan, np.where(up, 1.0, -1.0))
    return np.where(any_of(null, np.abs(entries(null)) > 1e-9), signs, 0.0)
