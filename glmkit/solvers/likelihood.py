"""The log-likelihood of a `LikelihoodFamily` on some rows, with its score and information."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.predictors import Predictors
from glmkit.design.block import Block
from glmkit.families.likelihood import Derivatives, LikelihoodFamily
from glmkit.linalg.inverse import Inverse
from glmkit.solvers.climbing import sum_in_pieces
from glmkit.solvers.information import AtOnce, ByBasis, ByTables, Distinct, Information, Tied
from glmkit.solvers.newton import Ascent, Point, maximise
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
    accurate: bool = True  # False when the columns are close to dependent

    @property
    def has_shape(self) -> bool:
        return math.isfinite(self.family.shape)

    @cached_property
    def predictors(self) -> Predictors:
        return Predictors.of(self.source.layout, self.parts, self.has_shape)

    @cached_property
    def information(self) -> Information:
        free = np.append(self.free, True) if self.has_shape else self.free
        layout, parts = self.source.layout, len(self.parts)
        if self.basis is None:
            tiny = self.source.is_small and not layout.groups and parts < 8
            return (AtOnce if tiny else ByTables)(self.predictors, parts, free, Distinct.of(layout))
        basis = np.pad(self.basis, (0, int(self.has_shape)))
        if self.has_shape:
            basis[-1, -1] = 1
        if self.accurate and not layout.absorbs:
            return Tied(
                self.predictors, parts, np.abs(basis).sum(axis=1) > 0, Distinct.of(layout), basis
            )
        return ByBasis(self.predictors, parts, free, basis)

    @cached_property
    def _by_part(self) -> Floats:
        """Coefficients x parts: 1 where a coefficient belongs to a part."""
        return np.array(self.parts, float).T

    def family_at(self, parameters: Floats) -> LikelihoodFamily:
        if not self.has_shape:
            return self.family
        return self.family.at(math.exp(min(max(parameters[-1], -300), 300)))

    def at(self, coef: Floats, shape: float) -> tuple["Likelihood", Floats]:
        """Give the likelihood with or without a shape, as this one needs, and its parameters."""
        is_finite = math.isfinite(shape)
        own = self if is_finite == self.has_shape else replace(self, family=self.family.at(shape))
        return own, np.append(coef, math.log(shape)) if is_finite else coef

    def split(self, parameters: Floats) -> tuple[Floats, float]:
        """Give the coefficients and the shape."""
        return parameters[: len(self.free)], self.family_at(parameters).shape

    def etas(self, parameters: Floats) -> Callable[[Block], list[Floats]]:
        """Make the function that gives a block's predictor for each part, valid in idle rows."""
        coef = self.source.layout.expand(parameters[: len(self.free), None] * self._by_part)
        family = self.family

        def predictors(block: Block) -> list[Floats]:
            etas = list(np.ascontiguousarray(block.times(coef).T))
            for eta, offset in zip(etas, block.offsets, strict=False):
                if offset is not None:
                    eta += offset
            if block.idle is not None:
                etas[0][block.idle] = family.safe_predictor
                for eta, link in zip(etas[1:], family.links[1:], strict=True):
                    eta[block.idle] = link.link(np.array([0.5]))
            return etas

        return predictors

    def rows(self, parameters: Floats) -> Callable[[Block], Derivatives]:
        """Make the function that gives a block's derivatives."""
        family, etas = self.family_at(parameters), self.etas(parameters)
        return lambda block: weighted(block, family, etas(block))

    def evaluate(self, parameters: Floats, known: Inverse | None = None) -> Point:
        """Take one pass over the rows: a quick one, if an inverse is `known` that will do."""
        rows, information = self.rows(parameters), self.information

        def sums(block: Block) -> tuple[Any, ...]:
            value, first, second = rows(block)
            scores = tuple(block.transposed(first[i]) for i in range(len(first)))
            return float(value.sum()), scores, None if known else information.sums(block, second)

        value, scores, curvatures = sum_in_pieces(self.source, sums)
        score = self.predictors.contract(scores)
        return Point(value, score, lambda: known or information.invert(curvatures, score))

    def refined(self, sampled: Ascent, share: float) -> Floats:
        """Go on from the maximum of a share of the rows, by two steps with their information."""
        inverse = sampled.point.invert()
        if inverse.extra is not None or not inverse.accurate:
            return sampled.parameters
        known = Inverse(inverse.root * math.sqrt(share))
        ascent = maximise(partial(self.evaluate, known=known), sampled.parameters, math.inf)
        if len(ascent.path) < 2:  # the first step lost ground
            return sampled.parameters
        return ascent.parameters + known.solve(ascent.point.score)

    def within(self, free: Mask) -> "Likelihood":
        """Give the same likelihood with fewer coefficients free."""
        if self.basis is None:
            return replace(self, free=free)
        tied = self.basis[:, self.basis[~self.free].any(axis=0)]
        own = self.basis[:, ~self.basis[~self.free].any(axis=0)]
        dense = Distinct.of(self.source.layout).places >= 0
        _, singular, axes = np.linalg.svd(own[self.free & ~free & dense])
        rest = own @ axes[np.count_nonzero(singular) :].T
        return replace(self, free=free, basis=np.hstack([rest * free[:, None], tied]))
