"""The random terms of a formula, as the factorisation and the search see them.

Terms on the same grouping factor make one factor of the `Pattern`. Each term's columns are
whitened, so that no step of a fit depends on their scale or origin.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from glmkit.arrays import Floats, Integers
from glmkit.design import Grouping
from glmkit.design.block import Block
from glmkit.errors import DataError
from glmkit.linalg.grouped import GroupedRows
from glmkit.linalg.inverse import MAX_INFLATION
from glmkit.linalg.pattern import Pattern
from glmkit.linalg.rank import TOLERANCE
from glmkit.solvers.semidefinite import Variances
from glmkit.solvers.task import refuse_overflow
from glmkit.sources.source import MemorySource, Source


class FittedTerm(NamedTuple):
    """The estimates for a random term, in the units of the user's columns and predictor."""

    root: Floats  # Sigma = root @ root.T; on the boundary, some columns are exactly zero
    modes: Floats  # levels x effects


class PlacedTerm(NamedTuple):
    """Where a random term lies in its factor."""

    factor: int
    effects: slice  # among the factor's
    whitener: Floats  # T: the columns are Z T, so the user's effects are T b
    components: tuple[slice, ...]  # the runs of its effects that may be correlated


@dataclass(frozen=True, eq=False)
class RandomStructure:
    """The random terms. The search has one covariance matrix for each component of each term."""

    terms: tuple[PlacedTerm, ...]  # as in `Design.groupings`
    pattern: Pattern

    @classmethod
    def learn(cls, groupings: Sequence[Grouping], source: Source) -> "RandomStructure":
        """Whiten the columns, find how the factors nest, and refuse what no model could fit."""
        keys = list(dict.fromkeys(grouping.term.keys for grouping in groupings))
        terms, widths = [], [0] * len(keys)
        firsts: dict[int, int] = {}  # each factor's first term
        for index, grouping in enumerate(groupings):
            if len(grouping.levels) < 2:
                raise DataError(
                    f"The grouping factor {grouping.label} has only one level in the rows used, "
                    "and a variance between levels needs at least two. Drop its random term."
                )
            factor, count = keys.index(grouping.term.keys), len(grouping.names)
            runs = [(0, count)] if grouping.correlated else [(i, i + 1) for i in range(count)]
            effects = slice(widths[factor], widths[factor] + count)
            whitener = _whitener(grouping, index, source)
            terms.append(PlacedTerm(factor, effects, whitener, tuple(slice(*run) for run in runs)))
            widths[factor] += count
            firsts.setdefault(factor, index)
        levels = [len(groupings[index].levels) for index in firsts.values()]
        codes = _combinations(source, list(firsts.values()))
        return cls(tuple(terms), Pattern.find(list(codes), levels, widths))

    def rows(self, block: Block) -> GroupedRows:
        """Place a block's rows in the pattern."""
        codes = {t.factor: own.codes for t, own in zip(self.terms, block.groupings, strict=True)}
        return GroupedRows(self.pattern, [each.astype(np.intp) for each in codes.values()])

    def effects(self, block: Block) -> list[Floats]:
        """Give each factor's whitened columns, as effects x rows."""
        parts: list[list[Floats]] = [[] for _ in self.pattern.levels]
        for term, own in zip(self.terms, block.groupings, strict=True):
            is_white = term.whitener.shape == (1, 1) and term.whitener[0, 0] == 1
            parts[term.factor].append(own.effects if is_white else term.whitener.T @ own.effects)
        return [part[0] if len(part) == 1 else np.vstack(part) for part in parts]

    @cached_property
    def components(self) -> list[tuple[int, slice]]:
        """For each matrix of the search, its factor and its place among that factor's effects."""
        return [
            (term.factor, slice(term.effects.start + run.start, term.effects.start + run.stop))
            for term in self.terms
            for run in term.components
        ]

    def identity_roots(self, scale: float = 1.0) -> tuple[Floats, ...]:
        """Give the roots for independent effects that all have this standard deviation."""
        return tuple(scale * np.eye(span.stop - span.start) for _, span in self.components)

    def factor_roots(self, at: Variances) -> list[Floats]:
        """Give each factor's block-diagonal Lambda."""
        roots = [np.zeros((width, width)) for width in self.pattern.widths]
        for (factor, span), root in zip(self.components, at.roots, strict=True):
            roots[factor][span, span] = root
        return roots

    def by_component(self, matrices: Sequence[Floats]) -> list[Floats]:
        """Cut each factor's square matrix down to the blocks that the search has."""
        return [matrices[factor][span, span] for factor, span in self.components]

    def term_roots(self, at: Variances, sigma: float = 1.0) -> list[Floats]:
        """Give a root of each term's covariance, in the user's units."""
        roots = self.factor_roots(at)
        return [sigma * t.whitener @ roots[t.factor][t.effects, t.effects] for t in self.terms]

    def fitted(self, at: Variances, modes: Floats, sigma: float = 1.0) -> tuple[FittedTerm, ...]:
        """Turn the search's parameters and the vector of all the modes into the user's units."""
        return tuple(
            FittedTerm(root, (t.whitener @ self.pattern.view(modes, t.factor)[t.effects]).T)
            for t, root in zip(self.terms, self.term_roots(at, sigma), strict=True)
        )


def _whitener(grouping: Grouping, index: int, source: Source) -> Floats:
    """Give T such that a term's columns Z T have mean square 1 and, if correlated, no overlap."""
    if grouping.names == ("(Intercept)",):
        return np.eye(1)

    def weighted(block: Block) -> Floats:
        effects = block.groupings[index].effects
        return effects if block.weights is None else effects * np.sqrt(block.copies)

    def moments(block: Block) -> tuple[Floats, float]:
        effects = weighted(block)
        count = len(block) if block.weights is None else float(block.copies.sum())
        return np.dot(effects, effects.T), count

    def triangle(*parts: Floats) -> Floats:
        return np.asarray(np.linalg.qr(np.vstack([np.zeros(square.shape), *parts]), mode="r"))

    square, count = source.sum(moments)
    if not np.isfinite(square).all():
        raise refuse_overflow()
    lengths = np.sqrt(square.diagonal())
    upper, failed = lapack.dpotrf(square) if grouping.correlated else (np.diag(lengths), False)
    if failed or (upper.diagonal() ** 2 * MAX_INFLATION < lengths**2).any():
        upper = source.sum(lambda block: triangle(weighted(block).T), triangle)
    for name, left, length in zip(grouping.names, upper.diagonal(), lengths, strict=True):
        if not abs(left) > TOLERANCE * length:
            cause = "is a combination of the columns before it" if length else "is always zero"
            raise DataError(
                f"In the random term for {grouping.label}, the column {name} {cause}, so the "
                "data cannot tell its variance. Take it out of the term."
            )
    return np.asarray(lapack.dtrtri(upper / np.sqrt(count))[0])


def _combinations(source: Source, indices: Sequence[int]) -> Integers:
    """Give factors x rows: each combination of levels that occurs, at least once."""
    if len(indices) == 1:  # one factor's pattern is the same whatever the rows
        return np.empty((1, 0), np.intp)

    def every_row(rows: MemorySource) -> Integers:
        return np.hstack(rows.each(lambda block: [block.groupings[i].codes for i in indices]))

    def distinct(a: Integers, b: Integers) -> Integers:
        return np.asarray(pd.DataFrame(np.hstack([a, b]).T).drop_duplicates()).T

    return np.asarray(source.portions(every_row, distinct))
