"""The log-likelihood of a mixture family on some rows, with its score and information."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.predictors import Predictors, combined
from glmkit.design.block import Block
from glmkit.families.likelihood import Derivatives, LikelihoodFamily
from glmkit.linalg.gram import assemble
from glmkit.linalg.inverse import Inverse
from glmkit.solvers.newton import Point, uphill_inverse
from glmkit.sources.source import Source


def repeats(block: Block, family: LikelihoodFamily) -> Floats | None:
    """Give the number that multiplies each row's log-likelihood."""
    return block.repeats if family.takes_proportions else block.weights


def weighted(block: Block, family: LikelihoodFamily, etas: list[Floats]) -> Derivatives:
    """Give each row's derivatives, with its weight and frequency."""
    rows, times = family.derivatives(etas, block.y, block.sizes), repeats(block, family)
    if times is not None:
        for values in (rows.value, *rows.first.values(), *rows.second.values()):
            values *= times
    return rows


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The parameters are the coefficients and, if the family's shape is finite, its log."""

    source: Source
    family: LikelihoodFamily
    parts: tuple[Mask, ...]
    free: Mask  # of the coefficients
    basis: Floats | None = None  # coefficients x directions; if given, in place of `free`

    @property
    def has_shape(self) -> bool:
        return math.isfinite(self.family.shape)

    @cached_property
    def predictors(self) -> Predictors:
        return Predictors.of(self.source.layout, self.parts, self.has_shape)

    def family_at(self, parameters: Floats) -> LikelihoodFamily:
        if not self.has_shape:
            return self.family
        return self.family.at(math.exp(min(max(parameters[-1], -300), 300)))

    def etas(self, parameters: Floats) -> Callable[[Block], list[Floats]]:
        """Make the function that gives a block's predictor for each part, valid in idle rows."""
        combinations = self.predictors.expand(parameters)[: len(self.parts)]
        safe = self.family.safe_predictor

        def of(block: Block) -> list[Floats]:
            etas = [block.predictor(each, part) for part, each in enumerate(combinations)]
            for eta in etas if block.idle is not None else ():
                eta[block.idle] = safe
            return etas

        return of

    def rows(self, parameters: Floats) -> Callable[[Block], Derivatives]:
        """Make the function that gives a block's derivatives."""
        family, etas = self.family_at(parameters), self.etas(parameters)
        return lambda block: weighted(block, family, etas(block))

    def evaluate(self, parameters: Floats) -> Point:
        """Take one pass over the rows."""
        rows, predictors = self.rows(parameters), self.predictors
        curvature, finish = self._by_tables() if self.basis is None else self._by_basis()

        def of(block: Block) -> tuple[Any, ...]:
            value, first, second = rows(block)
            scores = tuple(block.transposed(first[i]) for i in range(len(first)))
            return float(value.sum()), scores, curvature(block, second)

        value, scores, sums = self.source.sum(of)
        return Point(value, predictors.contract(scores), lambda: finish(sums))

    def within(self, free: Mask) -> "Likelihood":
        """Give the same likelihood with fewer coefficients free."""
        if self.basis is None:
            return replace(self, free=free)
        tied = self.basis[:, self.basis[~self.free].any(axis=0)]
        own = self.basis[:, ~self.basis[~self.free].any(axis=0)]
        _, singular, axes = np.linalg.svd(own[self.free & ~free])
        rest = own @ axes[np.count_nonzero(singular) :].T
        return replace(self, free=free, basis=np.hstack([rest * free[:, None], tied]))

    def _by_tables(self) -> tuple[Callable[..., Any], Callable[[Any], Inverse]]:
        """Sum X'WX for each pair of predictors, with factors as codes."""
        layout = self.predictors.layout
        masks = self.predictors.masks
        parts = len(self.parts)
        free = np.append(self.free, True) if self.has_shape else self.free
        pairs = [(i, j) for j in range(len(masks)) for i in range(j + 1)]

        def curvature(block: Block, second: dict[tuple[int, int], Floats]) -> tuple[Any, ...]:
            def of(i: int, j: int) -> Any:
                if (i, j) not in second:
                    return None
                weight = second[i, j]
                return block.tables(weight, signed=True) if j < parts else block.transposed(weight)

            return tuple(of(*pair) for pair in pairs)

        def finish(sums: tuple[Any, ...]) -> Inverse:
            hessian = np.zeros((layout.width, layout.width))
            for (i, j), each in zip(pairs, sums, strict=True):
                if each is not None:
                    whole = assemble(layout, each).matrix if j < parts else layout.contract(each)
                    part = whole[masks[i]][:, masks[j]] if j < parts else whole[masks[i], None]
                    hessian[np.ix_(masks[i], masks[j])] = part
                    hessian[np.ix_(masks[j], masks[i])] = part.T
            small = uphill_inverse(-hessian[free][:, free])
            root = np.zeros((layout.width, small.root.shape[1]))
            root[free] = small.root
            return replace(small, root=root)

        return curvature, finish

    def _by_basis(self) -> tuple[Callable[..., Any], Callable[[Any], Inverse]]:
        """Sum the information in given directions: tied coefficients, or rounder coordinates."""
        assert self.basis is not None
        basis = np.pad(self.basis, (0, int(self.has_shape)))
        if self.has_shape:
            basis[-1, -1] = 1
        roots, count = self.predictors.expand(basis), basis.shape[1]

        def curvature(block: Block, second: dict[tuple[int, int], Floats]) -> Floats:
            total, none = np.zeros((count, count)), np.zeros(len(block))
            for i, root in enumerate(roots):
                row = [second.get((min(i, j), max(i, j)), none) for j in range(len(roots))]
                total += np.dot(block.times(root).T, combined(block, row, roots))
            return total

        def finish(hessian: Floats) -> Inverse:
            small = uphill_inverse(-hessian)
            return replace(small, root=basis @ small.root)

        return curvature, finish
