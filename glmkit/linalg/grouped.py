"""Z'WZ for random effects: how it is held, and how rows make it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.linalg.pattern import Pattern
from glmkit.linalg.stacks import product


@dataclass(frozen=True, eq=False)
class GroupedGram:
    """Z'WZ. The products of all the chain's effects are kept for each level of its first factor."""

    pattern: Pattern
    nested: Floats  # chain's effects x chain's effects x levels
    linked: Floats  # chain's effects x links
    crossed: Floats  # crossed effects x crossed effects

    @classmethod
    def zeros(cls, pattern: Pattern) -> "GroupedGram":
        """Give the matrix of no rows."""
        first = pattern.chain[0]
        width = sum(pattern.widths[stage.factor] for stage in pattern.chain)
        size = pattern.size - pattern.tail.start
        return cls(
            pattern,
            np.zeros((width, width, pattern.levels[first.factor])),
            np.zeros((width, len(first.links or ()))),
            np.zeros((size, size)),
        )

    def __add__(self, other: "GroupedGram") -> "GroupedGram":
        nested, linked = self.nested + other.nested, self.linked + other.linked
        return GroupedGram(self.pattern, nested, linked, self.crossed + other.crossed)

    def times(self, vectors: Floats) -> Floats:
        """Multiply a vector of all the effects, or k x effects."""
        if vectors.ndim == 1:
            return np.asarray(self.times(vectors[None])[0])
        pattern, links = self.pattern, self.pattern.chain[0].links
        spread = pattern.view(vectors, pattern.chain[-1].factor)
        for stage in reversed(pattern.chain):
            if stage.parents is not None:
                own = pattern.view(vectors, stage.factor)
                spread = np.concatenate([own, stage.parents.spread(spread)], axis=1)

        sums = product(spread, self.nested)
        if len(pattern.levels) == 1:
            return sums.reshape(vectors.shape)
        result = np.empty(vectors.shape)
        if links is not None:
            tail = vectors[:, pattern.tail]
            sums += links.times(self.linked, tail)
            result[:, pattern.tail] = tail @ self.crossed + links.transposed(self.linked, spread)
        for stage in pattern.chain:
            width = pattern.widths[stage.factor]
            pattern.view(result, stage.factor)[:] = sums[:, :width]
            if stage.parents is not None:
                sums = stage.parents.totals(sums[:, width:])
        return result


@dataclass(frozen=True, eq=False)
class SelectedInverse:
    """The entries of (Z'WZ + Sigma^-1)^-1 that lie on the pattern of Z'WZ, and what they imply."""

    pattern: Pattern
    nested: Floats  # laid out as in GroupedGram: among a first-factor level and those it nests in
    linked: Floats
    crossed: Floats
    blocks: tuple[Floats, ...]  # for each factor, effects x effects x levels
    slopes: tuple[Floats, ...]  # for each factor, the log-determinant's derivative in its Sigma


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Some of the rows that a pattern was found from.

    Their `effects` are given to each method: for each factor, an array of effects x rows.
    """

    pattern: Pattern
    codes: Sequence[Integers]  # for each factor

    def times(self, effects: Sequence[Floats], vector: Floats) -> Floats:
        """Give Z b."""
        result = np.zeros(len(self.codes[0]))
        for factor, (codes, columns) in enumerate(zip(self.codes, effects, strict=True)):
            for values, column in zip(self.pattern.view(vector, factor), columns, strict=True):
                result += values.take(codes) * column
        return result

    def totals(
        self, effects: Sequence[Floats], values: Floats, onto: Floats | None = None
    ) -> Floats:
        """Give Z'v for one value a row, or for k x rows, added `onto` earlier totals."""
        sums = np.zeros((*values.shape[:-1], self.pattern.size)) if onto is None else onto
        for own_sums, own in zip(np.atleast_2d(sums), np.atleast_2d(values), strict=True):
            for factor, (codes, columns) in enumerate(zip(self.codes, effects, strict=True)):
                for target, column in zip(
                    self.pattern.view(own_sums, factor), columns, strict=True
                ):
                    np.add.at(target, codes, own * column)
        return sums

    def gram(
        self, effects: Sequence[Floats], weights: Floats | None, onto: GroupedGram | None = None
    ) -> GroupedGram:
        """Give Z'WZ, added `onto` that of earlier rows. A weight may be negative."""
        gram = GroupedGram.zeros(self.pattern) if onto is None else onto
        nested, crossed = self._split(effects)
        weighted = nested if weights is None else [column * weights for column in nested]
        for i, j in combinations_with_replacement(range(len(nested)), 2):
            np.add.at(gram.nested[i, j], self._levels, weighted[i] * nested[j])
            gram.nested[j, i] = gram.nested[i, j]
        for j, column in enumerate(crossed):
            for i, other in enumerate(weighted):
                np.add.at(gram.linked[i], self._links[j], other * column)
            own = column if weights is None else column * weights
            for i, other in enumerate(crossed):
                np.add.at(gram.crossed.reshape(-1), self._cells(i, j), other * own)
        return gram

    def quadratic(self, effects: Sequence[Floats], inverse: SelectedInverse) -> Floats:
        """Give z'Cz for each row z of Z, where C is the inverse."""
        nested, crossed = self._split(effects)
        result = np.zeros(len(self._levels))
        for i, j in combinations_with_replacement(range(len(nested)), 2):
            entries = inverse.nested[i, j] * (1 if i == j else 2)
            result += entries.take(self._levels) * nested[i] * nested[j]
        for j, column in enumerate(crossed):
            for i, other in enumerate(nested):
                result += 2 * inverse.linked[i].take(self._links[j]) * other * column
            for i, other in enumerate(crossed):
                result += inverse.crossed.take(self._cells(i, j)) * other * column
        return result

    def _split(self, effects: Sequence[Floats]) -> tuple[list[Floats], list[Floats]]:
        nested = [column for stage in self.pattern.chain for column in effects[stage.factor]]
        return nested, [column for factor in self.pattern.crossed for column in effects[factor]]

    @property
    def _levels(self) -> Integers:
        return self.codes[self.pattern.chain[0].factor]

    @cached_property
    def _columns(self) -> Integers:
        return self.pattern.crossed_columns(self.codes)

    @cached_property
    def _links(self) -> list[Integers]:
        links = self.pattern.chain[0].links
        assert links is not None
        first = self._levels.astype(np.int64) * links.shape[1]
        return [links.find(first + columns) for columns in self._columns]

    def _cells(self, i: int, j: int) -> Integers:
        size = self.pattern.size - self.pattern.tail.start
        return np.asarray(self._columns[i] * size + self._columns[j])
