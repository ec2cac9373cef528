"""Sums over the rows that depend on no coefficient, and so are taken once for all sub-models."""

import math
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block

T = TypeVar("T")


@dataclass(frozen=True)
class Total(Generic[T]):
    """A function of a block and some arguments, and how two of its values merge."""

    function: Callable[..., T]
    merge: Callable[[T, T], T] = operator.add
    arguments: tuple[Hashable, ...] = ()

    def of_block(self, block: Block) -> T:
        return self.function(block, *self.arguments)


class SampleSize(NamedTuple):
    """The size of the data, with frequencies counted."""

    observations: float  # with a positive weight
    weight: float

    def merged(self, other: "SampleSize") -> "SampleSize":
        return SampleSize(self.observations + other.observations, self.weight + other.weight)


def _sample_size(block: Block) -> SampleSize:
    if block.weights is None:
        return SampleSize(len(block), len(block))
    return SampleSize(float(block.copies.sum()), float(block.weights.sum()))


def _is_grouped(block: Block) -> bool:
    if block.trials is not None and (block.trials > 1).any():
        return True
    others = block.y * (1 - block.y)
    return bool(np.count_nonzero(others if block.weights is None else others * block.copies))


def _weight_range(block: Block) -> Floats:
    prior = block.prior
    return np.array([-prior.min(initial=math.inf), prior.max(initial=0)])


SAMPLE_SIZE = Total(_sample_size, SampleSize.merged)
IS_GROUPED = Total(_is_grouped, operator.or_)  # whether any response is other than a single 0 or 1
WEIGHT_RANGE: Total[Floats] = Total(_weight_range, np.maximum)  # minus the least, and the greatest
