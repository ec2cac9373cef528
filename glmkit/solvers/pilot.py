"""A fit to a sample of the rows, from which a large fit starts."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.linalg.inverse import Inverse
from glmkit.linalg.rank import find_rank
from glmkit.solvers.irls import from_means
from glmkit.solvers.passes import typical_largest
from glmkit.solvers.task import Task, take_sums, weights_of
from glmkit.sources.source import Source

_MOST_ROWS = 2_000_000
_ROWS_PER_COLUMN = 20
_ROWS_TO_PREDICT = 600  # for each column
_ITERATIONS = 10


class Pilot(NamedTuple):
    """Rough estimates, with the inverse of X'WX and the weight scaled up to all the rows."""

    coef: Floats
    inverse: Inverse
    weight: float
    inflation: float
    error: float  # about the most that a row's weight is off by
    sample: Source
    every: int  # the rows that each of the sample's stands for


def sample_of(source: Source) -> tuple[Source, int] | None:
    """Give a sample and the number of rows that each stands for; None if it would save little."""
    per_column = source.size // source.layout.width
    # Where passes are dear, a larger sample is worth its cost: it has to predict their sums.
    every = 16 if source.is_in_memory else min(max(per_column // _ROWS_TO_PREDICT, 3), 8)
    every = min(max(every, source.size // _MOST_ROWS), per_column // _ROWS_PER_COLUMN)
    return (source.sample(every), every) if every >= 3 else None


def pilot_fit(task: Task) -> Pilot | None:
    """Fit a sample until the steps are lost in its own noise; None if that does not go smoothly.

    A level can be rare or have no events in the sample alone, so levels are shrunk a little.
    """
    if (sampled := sample_of(task.source)) is None:
        return None
    source, every = sampled
    task = replace(task, source=source)
    ridge = np.zeros(len(task.free))
    for group in source.layout.groups:
        ridge[group.columns] = not (group.slope or task.family.link.exponent)

    coef, row_terms, before = task.held, from_means(task, None), math.inf
    for iteration in range(_ITERATIONS):
        sums = take_sums(source, row_terms)
        assert sums.gram is not None
        if not math.isfinite(sums.deviance + sums.score.sum() + sums.gram.matrix.trace()):
            return None
        gram, score = sums.gram.plus(ridge), sums.score - ridge * (coef - task.held)
        rank = find_rank(gram, task.free, source, weights_of(row_terms), sums.weight)
        step = rank.inverse.solve(score)
        coef, gain = coef + step, float(step @ score)
        dispersion = 1.0 if task.family.fixed_dispersion else abs(sums.deviance) / source.size
        if iteration and gain < _enough(task, dispersion, sums.weight):
            root, extra = rank.inverse.root / math.sqrt(every), rank.inverse.extra
            inverse = Inverse(root, None if extra is None else extra / every, rank.inverse.accurate)
            noise = rank.inverse.root @ np.random.default_rng(0).normal(size=root.shape[1])
            noise += 0.0 if extra is None else np.sqrt(extra) * np.resize([2, -2], len(extra))
            error = typical_largest(task, noise, rank.kept.sum() / sums.weight)
            error *= math.sqrt(dispersion)
            return Pilot(coef, inverse, every * sums.weight, rank.inflation, error, source, every)
        if gain > before:
            return None
        row_terms, before = task.scoring(coef), gain if iteration else math.inf
    return None


def _enough(task: Task, dispersion: float, weight: float) -> float:
    """Give the gain below which a step leaves an error smaller than that of sampling."""
    count = int(task.free.sum())
    if task.family.link.exponent:
        return count * dispersion
    # A step of this mean square in the predictor leaves an error of about that square.
    return max(count * dispersion, 0.25 * math.sqrt(count * dispersion * weight))
