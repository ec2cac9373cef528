"""Cross-validation: dealing rows to folds, and choosing a penalty from the held-out deviances."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.block import Block
from glmkit.models.glmnet.loss import Loss
from glmkit.sources.source import Source

FOLDS = 10
MAX_OWN_FOLDS = 20  # groups; more than this are dealt to FOLDS folds
MAX_FOLDS = 200


class Validation(NamedTuple):
    """The mean held-out deviance at each penalty, and its standard error between folds."""

    mean: Floats
    se: Floats

    @property
    def best(self) -> int:
        """The step of the path with the least deviance."""
        return int(self.mean.argmin())

    @property
    def simplest(self) -> int:
        """The first step that is within one standard error of the best."""
        return int((self.mean <= (self.mean + self.se)[self.best]).argmax())


def validate(loss: Loss, coefs: Floats) -> Validation:
    """Score each fold's path on its own rows, and average the folds by their weight."""
    deviances, weights = loss.held_out(coefs), loss.totals[0] - loss.totals[1:]
    deviances, weights = deviances[weights > 0], weights[weights > 0]
    mean = np.average(deviances, axis=0, weights=weights)
    variance = np.average((deviances - mean) ** 2, axis=0, weights=weights) / (len(weights) - 1)
    return Validation(mean, np.sqrt(variance))


def deal(count: int, folds: int, rng: np.random.Generator) -> Integers:
    """Give each of some things a fold, from 1 up, so that the folds are equal in size."""
    return (rng.permutation(count) + rng.integers(folds)) % folds + 1


def by_row(source: Source, folds: int, seed: int) -> Source:
    """Deal the rows at random. The copies that a frequency stands for are dealt one by one."""

    def dealt(block: Block) -> Block:
        rng = np.random.default_rng([seed, block.start, len(block)])
        if block.frequency is None:
            return _with_folds(block, deal(len(block), folds, rng))
        copies = rng.multinomial(block.frequency.astype(np.int64), np.full(folds, 1 / folds))
        rows, fold = copies.nonzero()
        split, frequency = block.take(rows), copies[rows, fold].astype(float)
        split = replace(split, weights=split.prior * frequency, frequency=frequency)
        return _with_folds(split, fold + 1)

    return source.map(dealt, keep=True)


def by_group(source: Source, groups: Callable[[Block], Integers], folds: Integers) -> Source:
    """Give each row the fold of its group."""
    return source.map(lambda block: _with_folds(block, folds[groups(block)]), keep=True)


def _with_folds(block: Block, folds: Integers) -> Block:
    return replace(block, offsets=(*block.offsets, folds.astype(float)))
