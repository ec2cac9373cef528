"""The dummies of the absorbed factors in some rows: their rank, and their equations."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Integers, Mask
from glmkit.errors import LimitError
from glmkit.formula.limits import MAX_CELLS
from glmkit.models.absorbed.connections import Connections
from glmkit.models.absorbed.equations import NormalEquations
from glmkit.models.absorbed.factors import Factors, thinned
from glmkit.sources.source import Source

MAX_HIDDEN = 1024  # dependencies among three or more factors that no pair of them shows
_THREADED_ROWS = 2**15


class Identified(NamedTuple):
    """What the rows can tell of the effects."""

    rank: int
    shift: Floats  # effects that add up to zero in just the rows that can be estimated


@dataclass(frozen=True, eq=False)
class Dummies:
    """The matrix D, which is never formed."""

    source: Source
    factors: Factors
    threads: int = 1
    is_thin: bool = False  # whether rows are left out, and perhaps whole levels with them

    @cached_property
    def codes(self) -> tuple[Integers, ...]:
        """Each row's levels. One factor alone needs only sums."""
        return self.factors.codes(self.source) if len(self.factors) > 1 else ()

    @cached_property
    def thin(self) -> "Dummies":
        """The same, in rows that are `thinned`."""
        if not self.has_idle_rows:
            return self
        return Dummies(self.source.map(thinned), self.factors, self.threads, is_thin=True)

    @cached_property
    def has_idle_rows(self) -> bool:
        return bool(self.source.sum(lambda block: block.idle is not None))

    @cached_property
    def used(self) -> Mask:
        """The levels that have a row with a weight."""
        if not (self.is_thin or self.has_idle_rows):
            return np.ones(self.factors.levels, bool)
        return self.source.sum(lambda block: self.factors.counts(block.copies, block)) > 0

    @cached_property
    def used_codes(self) -> tuple[Integers, ...]:
        """The levels of the rows that have a weight."""
        some = self.codes and self.has_idle_rows
        return self.factors.codes(self.source, used=True) if some else self.codes

    @cached_property
    def connections(self) -> Connections:
        return Connections.between(self.factors, self.used, self.used_codes)

    def equations(self, weights: Floats, totals: Floats, weak: bool) -> NormalEquations:
        """Give D'WD, from each row's weight and each level's total."""
        threads = self.threads if len(weights) >= _THREADED_ROWS else 1
        weak = weak or self.connections.few_move
        return NormalEquations(self.connections, self.codes, weights, totals, threads, weak)

    @cached_property
    def identified(self) -> Identified:
        """The exact rank. What connected sets leave open is found from random effects' fits.

        The part of random effects that no row shows lies at random in the null space, so the
        rank of enough such parts is its dimension.
        """
        connections, rng = self.connections, np.random.default_rng(0)
        held, shift = connections.references(), connections.shift()
        rank, count = int(np.count_nonzero(~held)), 1
        if len(connections.needed) < 3:
            return Identified(rank, shift)
        codes, levels = self.used_codes, self.factors.levels
        totals = np.concatenate(list(map(_counted, codes, self.factors.sizes)))
        equations = NormalEquations(
            connections, codes, np.ones(len(codes[0])), totals, 1, held=held
        )
        while count <= MAX_HIDDEN and count * levels <= MAX_CELLS:
            parts = equations.unseen(rng.normal(size=(count, levels)) * ~held)
            hidden = int(np.count_nonzero(linalg.svdvals(parts[:, equations.rest]) > 1e-4))
            if hidden < count:
                return Identified(rank - hidden, shift + parts[0] if hidden else shift)
            count *= 4
        raise LimitError(
            f"At least {count // 4:,} of the absorbed levels are combinations of those of several "
            "other factors, which is too many to count the degrees of freedom. Absorb fewer "
            "factors, or coarser ones."
        )


def _counted(codes: Integers, size: int) -> Floats:
    return np.bincount(codes, minlength=size).astype(float)
