"""Joining blocks end to end, and taking rows from them."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from glmkit.arrays import Integers
from glmkit.design.block import Block


def joined(blocks: Sequence[Block]) -> Block:
    """Give one block with the rows of several."""
    return _rowwise(end_to_end, blocks)


def end_to_end(arrays: Sequence[Any]) -> Any:
    """Join arrays along their last axis, which is that of the rows."""
    return np.ascontiguousarray(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1))


def some_rows(block: Block, rows: slice | Integers) -> Block:
    """Give some of a block's rows, with all their fields."""
    if isinstance(rows, slice):
        return _rowwise(lambda arrays: arrays[0][..., rows], [block])
    return _rowwise(lambda arrays: arrays[0].take(rows, axis=-1), [block])


def _rowwise(combine: Callable[[Sequence[Any]], Any], blocks: Sequence[Block]) -> Block:
    """Make a block by combining, field by field, the arrays of some blocks."""

    def combined(values: Sequence[Any]) -> Any:
        first = values[0]
        if isinstance(first, tuple):
            parts = map(combined, zip(*values, strict=True))
            return first._make(parts) if hasattr(first, "_make") else tuple(parts)
        if isinstance(first, dict):
            return {key: combined([each[key] for each in values]) for key in first}
        return combine(values) if isinstance(first, np.ndarray) else first

    names = (field.name for field in fields(Block))
    return Block(**{name: combined([getattr(block, name) for block in blocks]) for name in names})
