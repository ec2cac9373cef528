"""Other places to start from, for the few models whose deviance can have several minima."""

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.families import Family
from glmkit.solvers.task import Task

_ROWS = 500  # with more, the deviance is close to its expectation, which has one minimum
_DRAWS = 1000
_KEPT = 8


def may_be_local(task: Task, coef: Floats) -> bool:
    """Tell whether the rows are few, and enough of them curve the wrong way at this fit."""
    family = task.family
    if family.canonical_ratio is not None or not task.source.is_small:
        return False
    predictor = task.predictor(coef)
    has_pole = family.link.exponent == -1 and family.mean_range[0] < 0  # a minimum on each side

    def is_not_concave(block: Block) -> bool:
        if len(block) > _ROWS:
            return False
        eta = predictor(block)
        expected = family.working(eta, block.y, block.weights).weight
        observed = family.observed(eta, block.y, block.weights).weight
        return has_pole or bool((observed < -0.05 * expected).any())

    return task.source.sum(is_not_concave)


def scattered_starts(task: Task, valid: Floats) -> list[Floats]:
    """Give the most promising of many fits to random parts of the data, as robust fitters do."""
    family = task.family
    free = task.free
    low, high = task.family.bounds
    columns = task.source.layout.expand(np.eye(len(free))[:, free])
    held, typical = task.predictor(task.held), task.typical.predictor

    def promising_starts(block: Block) -> list[Floats]:
        rows = block.take(np.flatnonzero(block.copies))
        X, offset, rng = rows.times(columns), held(rows), np.random.default_rng(0)
        shape, inside = (_DRAWS, len(rows)), X @ valid[free] + offset
        observed = family.link.link(family.start(rows.y, rows.prior))
        starts = []
        for blur in (0.0, 1.0, 3.0):  # fit the responses, and then ever less like them
            noise = blur * rng.normal(size=shape)
            centre = np.where(np.isfinite(observed), observed, typical)
            target = centre * np.exp(noise) if family.link.exponent else centre + 2 * noise
            weights = np.exp(rng.normal(size=shape) * rng.uniform(0, 8, (_DRAWS, 1)))
            coefs = (
                np.linalg.pinv(weights[..., None] * X) @ (weights * (target - offset))[..., None]
            )
            steps = coefs[..., 0] - valid[free]
            moves = steps @ X.T
            room = np.where(moves < 0, low - inside, high - inside) / moves
            shares = np.fmin(0.98 * np.abs(room).min(axis=1, keepdims=True), 1)  # stay valid
            for i in _promising(family, rows, inside + shares * moves):
                starts.append(valid.copy())
                starts[-1][free] += shares[i] * steps[i]
        return starts

    return task.source.sum(promising_starts) if free.any() else []


def _promising(family: Family, rows: Block, etas: Floats) -> list[int]:
    """Choose valid predictors of low deviance that differ, as similar ones share a minimum."""
    half = family.variance.deviance_terms(
        np.tile(rows.y, len(etas)), family.link.means(etas.ravel())
    )[1]
    deviances = half.reshape(etas.shape) @ (rows.prior * rows.copies)
    low, high = family.bounds
    valid = (etas > low).all(axis=1) & (etas < high).all(axis=1) & np.isfinite(deviances)
    chosen: list[int] = []
    for i in np.flatnonzero(valid)[np.argsort(deviances[valid])]:
        spread = 0.5 * np.abs(etas[i] - etas[i].mean()).mean()
        if (np.abs(etas[i] - etas[chosen]).mean(axis=1) > spread).all():
            chosen.append(i)
        if len(chosen) == _KEPT:
            break
    return chosen
