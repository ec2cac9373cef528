"""The absorbed factors, and linear predictors that have a value for each of their levels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.sources.source import Source


@dataclass(frozen=True)
class Factors:
    """How many levels each factor has. One array holds a value for all the levels, in turn."""

    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def levels(self) -> int:
        return sum(self.sizes)

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Where each factor's levels are."""
        return tuple(slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0)))

    def spread(self, effects: Floats, block: Block) -> Floats:
        """Give D a: for each row, the sum of its levels' effects."""
        pairs = zip(self.spans, block.groupings, strict=True)
        first, *others = (effects[span].take(rows.codes, axis=0) for span, rows in pairs)
        for other in others:
            first += other
        return first

    def totals(self, columns: Floats, block: Block) -> Floats:
        """Give D'v for each of some columns: columns x levels."""
        totals = np.empty((len(columns), self.levels))
        starts = np.arange(len(block) + 1, dtype=np.int32)
        for size, span, rows in zip(self.sizes, self.spans, block.groupings, strict=True):
            dummies = sparse.csc_array((block.numbers[0], rows.codes, starts), (size, len(block)))
            for total, column in zip(totals, columns, strict=True):
                total[span] = dummies @ column
        return totals

    def counts(self, copies: Floats, block: Block) -> Floats:
        """Give D'v for one column."""
        return np.asarray(self.totals(copies[None], block)[0])

    def codes(self, source: Source, used: bool = False) -> tuple[Integers, ...]:
        """Gather each factor's codes, in all the rows or in those with a weight."""

        def block_codes(block: Block) -> list[list[Integers]]:
            rows = block.copies > 0 if used and block.idle is not None else slice(None)
            return [[membership.codes[rows] for membership in block.groupings]]

        return tuple(map(np.concatenate, zip(*source.sum(block_codes), strict=True)))


def thinned(block: Block) -> Block:
    """Leave out the rows of no weight, if they are many, as where most levels have no event."""
    if block.idle is None or not len(block) / 4 < len(block.idle) < len(block):
        return block
    return block.take(np.flatnonzero(block.copies))


class SlopesAndEffects(NamedTuple):
    """X b + D a, for slopes b and the levels' effects a."""

    coef: Floats
    effects: Floats

    def plus(self, step: "SlopesAndEffects", share: float = 1.0) -> "SlopesAndEffects":
        return SlopesAndEffects(self.coef + share * step.coef, self.effects + share * step.effects)

    def values(self, factors: Factors, layout: Layout) -> Callable[[Block], Floats]:
        """Make the function that gives it for a block's rows, without their offset."""
        slopes = layout.expand(self.coef) if self.coef.any() else None

        def in_rows(block: Block) -> Floats:
            values = factors.spread(self.effects, block)
            if slopes is not None:
                values += block.times(slopes)
            return values

        return in_rows
