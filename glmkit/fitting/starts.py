"""Other places to start from, for the few models whose deviance can have several minima."""

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.fitting.task import Task

_ROWS = 500  # with more, the deviance is close to its expectation, which has one minimum
_DRAWS = 400
_KEPT = 6


def may_be_local(task: Task, coef: Floats) -> bool:
    """Tell whether the rows are few, and enough of them curve the wrong way at this fit."""
    family = task.family
    if family.canonical_ratio is not None or not task.source.is_small:
        return False
    predictor = task.predictor(coef)

    def of(block: Block) -> bool:
        if len(block) > _ROWS:
            return False
        eta = predictor(block)
        expected = family.working(eta, block.y, block.weights).weight
        return bool((family.observed(eta, block.y, block.weights).weight < -0.05 * expected).any())

    return task.source.sum(of)


def scattered_starts(task: Task) -> list[Floats]:
    """Give the most promising of many fits to random parts of the data, as robust fitters do."""
    family, free = task.family, task.free
    columns = task.source.layout.expand(np.eye(len(free))[:, free])
    held, typical = task.predictor(task.held), task.typical.predictor

    def of(block: Block) -> list[Floats]:
        used = block.copies > 0
        X, offset, y = block.times(columns)[used], held(block)[used], block.y[used]
        target = family.link.link(family.start(y, block.prior[used]))
        target = np.where(np.isfinite(target), target, typical) - offset
        rng = np.random.default_rng(0)
        weights = np.exp(rng.normal(size=(_DRAWS, len(y))) * rng.uniform(0, 8, (_DRAWS, 1)))
        Q, R = np.linalg.qr(weights[..., None] * X)
        coefs = (np.linalg.pinv(R) @ (Q.mT @ (weights * target)[..., None]))[..., 0]
        etas = coefs @ X.T + offset
        half = family.variance.misfit(np.tile(y, _DRAWS), family.link.means(etas.ravel()))[1]
        deviances = half.reshape(etas.shape) @ (block.prior * block.copies)[used]
        low, high = family.bounds
        valid = (etas > low).all(axis=1) & (etas < high).all(axis=1) & np.isfinite(deviances)
        chosen: list[int] = []
        for i in np.flatnonzero(valid)[np.argsort(deviances[valid])]:
            # Similar starts would all end at one minimum.
            spread = 0.25 * np.abs(etas[i] - etas[i].mean()).mean()
            if all(np.abs(etas[i] - etas[j]).mean() > spread for j in chosen):
                chosen.append(i)
            if len(chosen) == _KEPT:
                break
        starts = np.tile(task.held, (len(chosen), 1))
        starts[:, free] = coefs[chosen]
        return list(starts)

    return task.source.sum(of) if free.any() else []
