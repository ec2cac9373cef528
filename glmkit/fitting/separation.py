"""Separation: rows that the model fits perfectly as some coefficients go to infinity."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.families import Working
from glmkit.fitting.cone import Cone, sides
from glmkit.fitting.irls import Run
from glmkit.fitting.rank import find_rank
from glmkit.fitting.solution import NONZERO, Limit, limit_of
from glmkit.fitting.source import Source
from glmkit.fitting.task import Task, take_sums, weights_of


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

    def rule(block: Block) -> Working:
        eta, side = now(block), sides(family, block)
        mu = family.link.means(eta).mu
        close = np.where(block.y <= low, mu - low, high - mu) < 0.05
        suspect = (side != 0) & (close | (side * (eta - before(block)) > 1e-3))
        others = ((block.copies > 0) & ~suspect).astype(float)
        return Working(float(np.count_nonzero(suspect)), others, others)

    sums = take_sums(source, rule)
    assert sums.gram is not None
    if not sums.deviance:
        return None
    null = find_rank(sums.gram, run.rank.kept, source, weights_of(rule), sums.weight).null
    return None if null is None else Cone(source, family, null, run.rank.sizes, run.coef)


def without_separated(source: Source, direction: Floats) -> Source:
    """Give zero weight to the rows that a separating direction moves."""
    combination = source.layout.expand(direction)

    def change(block: Block) -> Block:
        still = np.abs(block.times(combination)) <= NONZERO
        return replace(block, weights=still * (1.0 if block.weights is None else block.weights))

    return source.map(change, keep=True)


def describe_limit(task: Task, cone: Cone, direction: Floats, rest: Run) -> Limit:
    """Say where each coefficient goes, given the fit to the rows that are not separated."""
    null, sizes = rest.rank.null, cone.sizes
    assert null is not None
    if cone.source is not task.source or null.shape != cone.basis.shape:
        cone = Cone(task.source, task.family, null, sizes, cone.guess)
        interior = cone.interior()
        direction = direction if interior is None else interior
    rays = cone.rays(direction)

    def relative(vectors: sparse.csc_array) -> sparse.csc_array:
        scaled = vectors * sizes[:, None]
        largest = abs(scaled).max(axis=0).toarray().ravel()
        return sparse.csc_array(scaled / np.where(largest > 0, largest, 1))

    diverges = abs(relative(null)).max(axis=1).toarray().ravel() > 1e-9
    each = sparse.eye_array(len(sizes), format="csr")
    signs = np.where(diverges, np.sign(limit_of(each, relative(rays), 1e-9)), 0.0)
    moved = task.source.layout.expand(direction)
    rows = task.source.sum(lambda block: block.copies @ (np.abs(block.times(moved)) > NONZERO))
    return Limit(signs, direction, rays, cone.probe, rest.rank.kept, float(rows))
