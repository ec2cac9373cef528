"""Cross-validation: dealing rows to folds, and choosing a penalty from the held-out deviances."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design import Grouping
from glmkit.design.block import Block
from glmkit.errors import DataError, GlmkitError
from glmkit.models.glmnet.loss import Loss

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


@dataclass(frozen=True, eq=False)
class Folds:
    """A way to deal the rows to folds, which are numbered from 1."""

    count: int
    seed: int = 0
    by_group: Integers | None = None  # the fold of each code of the block's only grouping

    @classmethod
    def of_rows(cls, count: object, rng: np.random.Generator) -> "Folds":
        """Deal single rows at random."""
        if not isinstance(count, int | np.integer) or not 2 <= count <= MAX_FOLDS:
            raise GlmkitError(
                f"folds must be a whole number from 2 to {MAX_FOLDS}, or each row's group; "
                f"got {count!r}."
            )
        return cls(int(count), int(rng.integers(2**62)))

    @classmethod
    def of_groups(cls, grouping: Grouping, rng: np.random.Generator) -> "Folds":
        """Keep each group whole."""
        groups = len(grouping.levels)
        if groups < 2:
            raise DataError(f"folds= has one group ({grouping.label}), and needs at least two.")
        count = groups if groups <= MAX_OWN_FOLDS else FOLDS
        folds = np.empty(groups, np.intp)
        folds[grouping.levels.order] = _deal(groups, count, rng)
        return cls(count, by_group=folds)

    def for_copies(self, originals: Integers) -> Integers:
        """Deal rows so that the copies of one stay together, as none may help to predict itself."""
        distinct, codes = np.unique(originals, return_inverse=True)
        rng = np.random.default_rng([self.seed, len(distinct)])
        return _deal(len(distinct), min(self.count, MAX_OWN_FOLDS), rng)[codes]

    def applied(self, loss: Loss) -> Loss:
        """Give the loss of all the rows, and of each fold's training rows."""
        folded = Loss(loss.source.map(self._dealt, keep=True), loss.family, self.count)
        if np.count_nonzero(folded.totals[1:] < folded.totals[0]) < 2:
            raise DataError(
                "There are too few rows of positive weight to cross-validate. Give a penalty=."
            )
        return folded

    def _dealt(self, block: Block) -> Block:
        rng = np.random.default_rng([self.seed, block.start, len(block)])
        if self.by_group is not None:
            folds = self.by_group[block.groupings[0].codes]
        elif block.frequency is None:
            folds = _deal(len(block), self.count, rng)
        else:  # the copies that a row stands for go their own ways
            shares = np.full(self.count, 1 / self.count)
            copies = rng.multinomial(block.frequency.astype(np.int64), shares)
            rows, columns = copies.nonzero()
            block, folds = block.take(rows), columns + 1
            frequency = copies[rows, columns].astype(float)
            block = replace(block, weights=block.prior * frequency, frequency=frequency)
        return replace(block, extras={"fold": folds.astype(float)})


def _deal(count: int, folds: int, rng: np.random.Generator) -> Integers:
    """Give each of some things a fold, so that the folds are equal in size."""
    return (rng.permutation(count) + rng.integers(folds)) % folds + 1
