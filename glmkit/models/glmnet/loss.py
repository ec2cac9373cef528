"""The loss that the elastic net penalises, for all the rows and for each fold's training rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.families import Family
from glmkit.linalg.gram import assemble
from glmkit.models.glmnet.curvature import Curvature, GramCurvature, RowCurvature
from glmkit.sources.source import Source

_CACHED = 2**15  # fits x rows that are worked on at once


class Moments(NamedTuple):
    """The weighted means of each fit's columns and of their squares, and its curvature at W = 1."""

    means: Floats
    squares: Floats
    curvatures: list[Curvature]


@dataclass(frozen=True, eq=False)
class Loss:
    """Half the mean deviance. Fit 0 has all the rows, and fit k all but those of fold k."""

    source: Source
    family: Family
    folds: int = 0

    @property
    def fits(self) -> Integers:
        return np.arange(self.folds + 1)

    def weights(self, block: Block, fits: Integers) -> Floats:
        """Give fits x rows: the prior weights, or 0 where a row is held out."""
        weights = np.ones(len(block)) if block.weights is None else block.weights
        return (block.extras["fold"] != fits[:, None]) * weights if self.folds else weights[None]

    @cached_property
    def totals(self) -> Floats:
        """Each fit's total weight."""
        return self.source.sum(lambda block: self.weights(block, self.fits).sum(axis=1))

    def at(self, coef: Floats, fits: Integers) -> tuple[Floats, Floats]:
        """Give some fits' losses and gradients, from one pass. A loss is infinite if invalid."""
        layout, family = self.source.layout, self.family
        predictors = self._predictors(coef, fits)

        def deviance_and_score(block: Block) -> tuple[Floats, Floats, tuple[Combination, ...]]:
            (eta, weights), step = predictors(block), max(_CACHED // len(block), 1)
            halves, scores = np.empty(len(fits)), np.empty_like(eta)
            for some in (slice(i, i + step) for i in range(0, len(fits), step)):
                halves[some], scores[some] = _half_deviances(
                    family, eta[some], block.y, weights[some]
                )
            if block.codes:
                return halves, np.zeros(0), tuple(map(block.transposed, scores))
            return halves, np.dot(scores, block.numbers.T), ()

        halves, plain, coded = self.source.sum(deviance_and_score)
        if not layout.is_plain:
            sums = coded or [Combination(numbers, ()) for numbers in plain]
            plain = np.array([layout.contract(each) for each in sums])
        totals = self.totals[fits]
        return np.where(np.isfinite(halves), halves / totals, np.inf), plain / -totals[:, None]

    def curvatures(self, coef: Floats, fits: Integers) -> list[Curvature]:
        """Give some fits' second derivatives: as observed, or as expected where that is concave."""
        family, predictors = self.family, self._predictors(coef, fits)

        def information(block: Block) -> Floats:
            eta, weights = predictors(block)
            unit = family.weight(family.link.means(eta), None)
            if family.canonical_ratio is None:
                observed = np.array([family.observed(each, block.y, None).weight for each in eta])
                unit = np.where(observed > 0, observed, unit)
            return unit * weights

        return self._cross_products(information, fits)

    @cached_property
    def moments(self) -> Moments:
        """What standardises the columns."""
        source, fits = self.source, self.fits
        curvatures = self._cross_products(lambda block: self.weights(block, fits), fits)
        sums = source.sum(lambda block: tuple(map(block.transposed, self.weights(block, fits))))
        means = np.array([source.layout.contract(each) for each in sums]) / self.totals[:, None]
        return Moments(means, np.array([c.diagonal() for c in curvatures]), curvatures)

    def held_out(self, coefs: Floats) -> Floats:
        """Give folds x penalties: each fold's mean deviance, from penalties x fits x columns."""
        family, layout = self.family, self.source.layout
        paths = [layout.expand(coefs[:, fold].T) for fold in self.fits[1:]]

        def deviances(block: Block) -> Floats:
            halves = np.zeros((self.folds, len(coefs)))
            for i, path in enumerate(paths):
                rows = block.take(
                    np.flatnonzero((block.extras["fold"] == i + 1) & (block.copies > 0))
                )
                for piece in rows.pieces(4 * len(coefs)) if len(rows) else ():
                    weights = self.weights(piece, self.fits[:1])
                    halves[i] += _half_deviances(family, _etas(piece, path), piece.y, weights)[0]
            return 2 * halves

        means = self.source.sum(deviances) / (self.totals[0] - self.totals[1:, None])
        return np.where(np.isnan(means), np.inf, means)

    def _predictors(self, coef: Floats, fits: Integers) -> Callable[[Block], tuple[Floats, Floats]]:
        """Make the function that gives the linear predictors, valid if unused, and the weights."""
        combination, family = self.source.layout.expand(coef.T), self.family

        def predictors(block: Block) -> tuple[Floats, Floats]:
            eta, weights = _etas(block, combination), self.weights(block, fits)
            if self.folds or block.idle is not None:
                np.copyto(eta, family.safe_predictor, where=weights == 0)
            return eta, weights

        return predictors

    def _cross_products(self, weigh: Callable[[Block], Floats], fits: Integers) -> list[Curvature]:
        source, totals = self.source, self.totals[fits]
        if self._few_rows is not None:
            weights = source.sum(weigh, lambda a, b: np.hstack([a, b])) / totals[:, None]
            return [RowCurvature(self._few_rows, weight) for weight in weights]
        tables = source.sum(lambda block: tuple(map(block.tables, weigh(block) / totals[:, None])))
        return [GramCurvature(assemble(source.layout, each)) for each in tables]

    @cached_property
    def _few_rows(self) -> Floats | None:
        """Columns x rows of the model matrix, if that is much smaller than X'WX."""
        source, layout = self.source, self.source.layout
        dense = layout.width - (len(layout.groups[-1].columns) if layout.absorbs else 0)
        if dense < 200 or source.sum(len) * layout.width > dense**2:
            return None

        def columns(block: Block) -> Floats:
            return block.numbers if layout.is_plain else np.asarray(block.sparse().T.toarray())

        return np.ascontiguousarray(source.sum(columns, lambda a, b: np.hstack([a, b])))


def _etas(block: Block, coefs: Combination) -> Floats:
    eta = np.ascontiguousarray(block.times(coefs).T)
    return eta if block.offset is None else eta + block.offset


def _half_deviances(
    family: Family, eta: Floats, y: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Give half the deviance of each row of `eta`, and the scores."""
    means = family.link.means(eta.ravel())
    scores, halves = family.variance.deviance_terms(np.tile(y, len(eta)), means)
    if family.canonical_ratio != 1:
        scores *= means.slope / family.variance.value(means)
    totals = np.vecdot(halves.reshape(eta.shape), weights)
    if family.is_bounded:
        totals[[not family.allows(each) for each in eta]] = np.inf
    return totals, scores.reshape(eta.shape) * weights
