"""A sample of the rows that neither sorting nor a cycle in the data can bias."""

from functools import lru_cache

import numpy as np

from glmkit.arrays import Integers
from glmkit.design.block import Block


@lru_cache(maxsize=8)
def sampled_rows(rows: int, every: int) -> Integers:
    """Give one position from each run of `every` rows, at random but with a fixed seed."""
    starts = np.arange(0, rows, every)
    chosen = starts + np.random.default_rng(0).integers(0, every, len(starts))
    return np.asarray(np.minimum(chosen, rows - 1))


def thinned(every: int, block: Block) -> Block:
    """Give a block's sampled rows."""
    return block.take(sampled_rows(len(block), every))
