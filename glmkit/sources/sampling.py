"""A sample of the rows that neither sorting nor a cycle in the data can bias."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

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


def joined(blocks: Sequence[Block]) -> Block:
    """Put blocks end to end, without their groupings."""

    def end_to_end(name: str) -> Any:
        return _concatenated([getattr(block, name) for block in blocks])

    names = ("numbers", "codes", "slopes", "offsets", "y", "weights", "frequency", "trials")
    return replace(blocks[0], groupings=(), extras={}, **{name: end_to_end(name) for name in names})


def _concatenated(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(map(_concatenated, zip(*parts, strict=True)))
    return None if parts[0] is None else np.ascontiguousarray(np.concatenate(parts, axis=-1))
