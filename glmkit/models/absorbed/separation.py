"""Rows that are fitted perfectly at infinity, and rows that are alone in their level."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.families import Family
from glmkit.models.absorbed.factors import Factors, SlopesAndEffects
from glmkit.sources.source import Source

MOVED = 1e-4  # by a direction of escape


def without_rows(source: Source, chosen: Callable[[Block], Mask]) -> Source:
    """Give some rows zero weight."""

    def change(block: Block) -> Block:
        weights = np.where(chosen(block), 0.0, 1.0 if block.weights is None else block.weights)
        return replace(block, weights=weights)

    return source.map(change, keep=True)


def without_moved(source: Source, factors: Factors, escape: SlopesAndEffects) -> Source:
    """Give zero weight to the rows that a direction sends to infinity."""
    moves = escape.values(factors, source.layout)
    return without_rows(source, lambda block: np.abs(moves(block)) > MOVED)


def separated_levels(source: Source, factors: Factors, family: Family) -> SlopesAndEffects | None:
    """Give the way to infinity of the levels whose responses are all 0, or all 1.

    Removing their rows can leave other levels so. Those found earlier move faster.
    """
    # The responses at which a row fits ever better as its predictor goes to infinity.
    limits = np.isfinite(family.mean_range) & np.isinf(family.ends)
    if not limits.any():
        return None
    direction = np.zeros(factors.levels)

    def counts(block: Block) -> Floats:
        """The rows of each level that are left, and the sum of their ways out."""
        left = block.copies > 0
        if direction.any():
            left &= factors.spread(direction, block) == 0
        return factors.totals(np.array([left, left * family.escape(block.y)]), block)

    while True:
        rows, ways = source.sum(counts)
        stuck = (rows > 0) & (np.abs(ways) == rows)
        # A row's levels that are stuck in one round all go its way, so they cannot cancel.
        direction = (len(factors) + 1) * direction + np.sign(ways) * stuck
        # With one limit, a level's other responses stay, and so no further level gets stuck.
        if not (stuck.any() and limits.all() and len(factors) > 1):
            return (
                SlopesAndEffects(np.zeros(source.layout.width), direction)
                if direction.any()
                else None
            )


def without_singletons(source: Source, factors: Factors) -> Source:
    """Give zero weight to each row that is alone in a level, until none is."""
    alone = np.zeros(factors.levels)

    def is_removed(block: Block) -> Mask:
        return factors.spread(alone, block) > 0

    def left(block: Block) -> Floats:
        return factors.counts(block.copies * ~is_removed(block), block)

    while (single := source.sum(left) == 1).any():
        alone = alone + single
    return without_rows(source, is_removed) if alone.any() else source


def infinite_sides(
    escapes: Sequence[SlopesAndEffects], factors: Factors, layout: Layout
) -> Callable[[Block], Floats]:
    """Make the function that gives +1 or -1 for rows at infinity, and 0 for the others."""
    directions = [escape.values(factors, layout) for escape in escapes]

    def sides(block: Block) -> Floats:
        found = np.zeros(len(block))
        for moves in reversed(directions):  # the earlier ones prevail
            moved = moves(block)
            found = np.where(np.abs(moved) > MOVED, np.sign(moved), found)
        return found

    return sides
