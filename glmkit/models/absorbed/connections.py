"""Which levels the rows connect. An effect is identified only within its connected set.

For two factors that settles the rank of the dummies (Abowd, Creecy and Kramarz, 2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from glmkit.arrays import Floats, Integers, Mask
from glmkit.models.absorbed.factors import Factors

_MANY_LEVELS = 100  # with fewer, conjugate gradients are quick however few rows move
_GLANCE = 8  # rows for each level, which usually connect nearly all the levels


class Components(NamedTuple):
    """The connected set of each level of two factors; -1 for a level with no rows."""

    sets: int
    earlier: Integers
    later: Integers
    stayers: float = 0.0  # the share of rows that repeat their level's usual pair, roughly


@dataclass(frozen=True, eq=False)
class Connections:
    """The connected sets of every pair of factors."""

    factors: Factors
    used: Mask  # the levels that have rows
    pairs: dict[tuple[int, int], Components]

    @classmethod
    def between(cls, factors: Factors, used: Mask, codes: Sequence[Integers]) -> "Connections":
        own = [used[span] for span in factors.spans]
        pairs = {
            (i, j): components(codes[i], codes[j], own[i], own[j])
            for i, j in combinations(range(len(factors)), 2)
        }
        return cls(factors, used, pairs)

    @cached_property
    def counts(self) -> list[int]:
        """The number of levels in use in each factor."""
        return [int(self.used[span].sum()) for span in self.factors.spans]

    @cached_property
    def needed(self) -> list[int]:
        """The factors, largest first, less any that another implies, as firm:year does firm."""
        kept: list[int] = []
        for j in sorted(range(len(self.factors)), key=lambda j: -self.counts[j]):
            if all(self.sets(j, i)[0] < self.counts[j] for i in kept):
                kept.append(j)
        return kept

    @cached_property
    def few_move(self) -> bool:
        """Whether most rows stay with one of many levels, as workers do with their firms."""
        largest, *others = self.needed
        many = (j for j in others if self.counts[j] >= _MANY_LEVELS)
        return any(self.pairs[min(largest, j), max(largest, j)].stayers > 0.6 for j in many)

    def sets(self, factor: int, other: int) -> tuple[int, Integers]:
        """Give the number of sets that another factor connects this one's levels in, and each's."""
        found = self.pairs[min(factor, other), max(factor, other)]
        return found.sets, found.earlier if factor < other else found.later

    def references(self) -> Mask:
        """Mark levels whose dummies the others explain. With two factors, that is all of them."""
        marked = ~self.used
        for j, span in enumerate(self.factors.spans):
            if j not in self.needed:
                marked[span] = True
                continue
            larger = [self.sets(j, i) for i in self.needed[: self.needed.index(j)]]
            larger.sort(key=lambda found: -found[0])
            if larger:
                marked[span][_spanning(larger[0][1], larger[:2][-1][1])] = True
        return marked

    def closest(self) -> dict[tuple[int, int], Components]:
        """For each later factor, its pair with the earlier one that leaves the most sets."""
        chosen = (
            max(((i, j) for i in range(j)), key=lambda pair: self.pairs[pair].sets)
            for j in range(1, len(self.factors))
        )
        return {pair: self.pairs[pair] for pair in chosen}

    def shift(self) -> Floats:
        """Give effects that add up to zero in any row whose levels are connected, and no other."""
        rng, spans = np.random.default_rng(0), self.factors.spans
        effects = np.zeros(self.factors.levels)
        for (i, j), found in self.pairs.items():
            amounts = np.append(rng.uniform(1, 2, found.sets), 0.0)
            effects[spans[i]] += amounts[found.earlier]
            effects[spans[j]] -= amounts[found.later]
        return effects


def components(a: Integers, b: Integers, used_a: Mask, used_b: Mask) -> Components:
    """Find the connected sets, as a graph on the levels of the smaller factor alone."""
    if len(used_a) < len(used_b):
        found = components(b, a, used_b, used_a)
        return Components(found.sets, found.later, found.earlier, found.stayers)
    anchors = np.zeros(len(used_a), np.int32)
    anchors[a] = b  # any one of the levels that each level of `a` meets
    step = max(len(a) // (_GLANCE * len(used_b)), 1)
    homes = anchors[a[::step]]
    sets = _connected(homes, b[::step], len(used_b))
    stayers = np.count_nonzero(homes == b[::step]) * step - np.count_nonzero(used_a)
    if step > 1 and sets.any():
        ends, others = sets[anchors][a], sets[b]
        apart = np.flatnonzero(ends != others)
        sets = _connected(ends[apart], others[apart], int(sets.max()) + 1)[sets]
    distinct, ranks = np.unique(sets[used_b], return_inverse=True)
    sets = np.full(len(used_b), -1, np.int32)
    sets[used_b] = ranks
    share = stayers / max(len(a), 1)
    return Components(len(distinct), np.where(used_a, sets[anchors], -1), sets, share)


def _connected(starts: Integers, ends: Integers, nodes: int) -> Integers:
    moves = starts != ends
    graph = sparse.coo_array((np.ones(moves.sum()), (starts[moves], ends[moves])), (nodes, nodes))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def _spanning(one: Integers, other: Integers) -> Integers:
    """Choose as many levels as there are independent shifts within two partitions of them.

    Each level is an edge between its two sets, and the choice is a spanning forest.
    """
    levels = np.flatnonzero(one >= 0)
    count, nodes = int(one.max()) + 1, int(one.max() + other.max()) + 2
    edges = one[levels].astype(np.int64) * nodes + other[levels]
    levels = levels[np.unique(edges, return_index=True)[1]]
    ends = one[levels].astype(np.int32), (count + other[levels]).astype(np.int32)
    forest = csgraph.minimum_spanning_tree(sparse.csr_array((levels + 1.0, ends), (nodes, nodes)))
    return np.asarray(forest.data, np.intp) - 1
