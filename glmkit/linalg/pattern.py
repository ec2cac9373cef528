"""Where Z'WZ is not zero, for random effects in nested and crossed factors.

The factor with the most levels comes first, then each factor that the one before it nests in.
Along this chain, elimination fills in nothing. The other factors are crossed, and make one dense
block. The pattern depends on the rows' levels alone, so it outlasts any change of weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.errors import LimitError
from glmkit.linalg.links import Links
from glmkit.linalg.stacks import sums_by

MAX_CROSSED = 12_000  # effects in the dense block, each copy of which then takes 1.2 GB


class Nesting(NamedTuple):
    """The parent of each child."""

    codes: Integers
    size: int  # the number of parents

    def totals(self, values: Floats) -> Floats:
        """Add up the children's values, which are on the last axis, for each parent."""
        return sums_by(self.codes, self.size, values)

    def spread(self, values: Floats) -> Floats:
        """Give each child its parent's values."""
        return values.take(self.codes, axis=-1)


class Stage(NamedTuple):
    """A factor of the chain."""

    factor: int
    links: Links | None  # to the crossed effects, if there are any
    parents: Nesting | None  # of its levels in the next stage's
    parent_links: Nesting | None  # of its links in the next stage's


@dataclass(frozen=True, eq=False)
class Pattern:
    """The factors, and the order in which they are eliminated.

    A vector of all the effects holds the chain's factors and then the crossed ones, each as
    effects x levels.
    """

    levels: tuple[int, ...]  # for each factor
    widths: tuple[int, ...]  # its effects in one level
    chain: tuple[Stage, ...]
    crossed: tuple[int, ...]

    @classmethod
    def find(
        cls, codes: Sequence[Integers], levels: Sequence[int], widths: Sequence[int]
    ) -> "Pattern":
        """Find the pattern from each factor's codes. A repeated row changes nothing."""
        first, *others = sorted(range(len(levels)), key=lambda f: (-levels[f], -widths[f]))
        nested, parents, crossed = [first], [], []
        for factor in others:
            parent = np.zeros(levels[nested[-1]], np.intp)
            parent[codes[nested[-1]]] = codes[factor]
            if np.array_equal(parent.take(codes[nested[-1]]), codes[factor]):
                nested.append(factor)
                parents.append(Nesting(parent, levels[factor]))
            else:
                crossed.append(factor)

        size = sum(levels[f] * widths[f] for f in crossed)
        if size > MAX_CROSSED:
            raise LimitError(
                f"The crossed grouping factors have {size:,} random effects beside those of the "
                f"largest factor and of the factors that it nests in; the limit is "
                f"{MAX_CROSSED:,}. Drop a crossed term or its slopes, or merge its rare levels."
            )
        links = None
        if crossed:
            columns = _crossed_columns(codes, levels, widths, crossed)
            cells = codes[first].astype(np.int64) * size + columns
            links = Links.among(cells.ravel(), (levels[first], size))
        chain = []
        for factor, nesting in zip(nested, parents, strict=False):
            if links is None:
                chain.append(Stage(factor, None, nesting, None))
                continue
            cells = nesting.codes[links.levels] * size + links.columns
            merged = Links.among(cells, (nesting.size, size))
            chain.append(Stage(factor, links, nesting, Nesting(merged.find(cells), len(merged))))
            links = merged
        chain.append(Stage(nested[-1], links, None, None))
        return cls(tuple(levels), tuple(widths), tuple(chain), tuple(crossed))

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each factor lies in a vector of all the effects."""
        spans, start = {}, 0
        for factor in (*(stage.factor for stage in self.chain), *self.crossed):
            spans[factor] = slice(start, start + self.widths[factor] * self.levels[factor])
            start = spans[factor].stop
        return spans

    @cached_property
    def size(self) -> int:
        """The number of effects."""
        return sum(count * width for count, width in zip(self.levels, self.widths, strict=True))

    @cached_property
    def tail(self) -> slice:
        """Where the crossed factors lie."""
        return slice(self.spans[self.chain[-1].factor].stop, self.size)

    def span_in_tail(self, factor: int) -> slice:
        """Give where a crossed factor lies among the crossed factors."""
        span = self.spans[factor]
        return slice(span.start - self.tail.start, span.stop - self.tail.start)

    def view(self, vectors: Floats, factor: int) -> Floats:
        """Give a factor's part of one vector or several, as (...) x effects x levels."""
        shape = (*vectors.shape[:-1], self.widths[factor], self.levels[factor])
        return vectors[..., self.spans[factor]].reshape(shape)

    def crossed_columns(self, codes: Sequence[Integers]) -> Integers:
        """Give crossed effects x rows: where each of a row's crossed effects lies in the tail."""
        return _crossed_columns(codes, self.levels, self.widths, self.crossed)


def _crossed_columns(
    codes: Sequence[Integers], levels: Sequence[int], widths: Sequence[int], crossed: Sequence[int]
) -> Integers:
    columns, start = [], 0
    for factor in crossed:
        for _ in range(widths[factor]):
            columns.append(codes[factor].astype(np.intp) + start)
            start += levels[factor]
    return np.array(columns, np.intp)
