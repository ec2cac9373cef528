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

_CACHED = 2**15  # rows x fits that are worked on at once
_TAME = 100  # a linear predictor that no link turns into an overflow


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
        """Give rows x fits: the prior weights, or 0 where a row is held out."""
        if not self.folds:
            return (np.ones(len(block)) if block.weights is None else block.weights)[:, None]
        trains = 1.0 * (self.fits[:, None] != fits)
        weights: Floats = trains.take(block.extras["fold"].astype(np.intp), axis=0)
        return weights if block.weights is None else weights * block.weights[:, None]

    @cached_property
    def totals(self) -> Floats:
        """Each fit's total weight."""
        return np.asarray(self.source.sum(lambda block: self.weights(block, self.fits).sum(axis=0)))

    def at(self, coef: Floats, fits: Integers) -> tuple[Floats, Floats]:
        """Give some fits' losses and gradients, from one pass. A loss is infinite if invalid."""
        layout, step = self.source.layout, _CACHED // len(fits)
        combination = layout.expand(np.ascontiguousarray(coef.T))

        def deviance_and_score(block: Block) -> tuple[Floats, Combination]:
            halves, scores = np.zeros(len(fits)), np.empty((len(block), len(fits)))
            for rows in (slice(i, i + step) for i in range(0, len(block), step)):
                piece = block if len(block) <= step else block.take(rows)
                weights = self.weights(piece, fits)
                half, unit = self._row_terms(self._etas(piece, combination, weights), piece.y)
                halves += np.einsum("ij,ij->j", half, weights)
                np.multiply(unit, weights, out=scores[rows])
            return halves, block.transposed(scores)

        halves, sums = self.source.sum(deviance_and_score)
        totals = self.totals[fits]
        losses = np.where(np.isfinite(halves), halves / totals, np.inf)
        return losses, np.ascontiguousarray((layout.contract(sums) / -totals).T)

    def curvatures(self, coef: Floats, fits: Integers) -> list[Curvature]:
        """Give some fits' second derivatives: as observed, or as expected where that is concave."""
        family, combination = self.family, self.source.layout.expand(coef.T)

        def information(block: Block) -> Floats:
            weights = self.weights(block, fits)
            eta = self._etas(block, combination, weights).ravel()
            unit = family.weight(family.link.means(eta), None)
            if family.canonical_ratio is None:
                observed = family.observed(eta, block.y.repeat(len(fits)), None).weight
                unit = np.where(observed > 0, observed, unit)
            return unit.reshape(weights.shape) * weights

        return self._cross_products(information, fits)

    @property
    def curvature_cost(self) -> float:
        """Roughly how many passes one X'WX is worth."""
        layout = self.source.layout
        return 1.0 if self._few_rows is not None else 2 + layout.height / 30 + len(layout.groups)

    def first_curvatures(self, start: Floats) -> list[Curvature]:
        """Give every fit's curvature at one start. If all rows have one mean, it is known."""
        family, source, layout = self.family, self.source, self.source.layout
        if family.is_linear:
            return list(self.moments.curvatures)
        constant = np.isin(np.arange(layout.width), layout.columns[layout.rows == 0])
        has_offset = source.sum(lambda block: block.offset is not None)
        if has_offset or start[~constant].any():
            return self.curvatures(np.tile(start, (len(self.fits), 1)), self.fits)
        (weight,) = family.weight(family.link.means(np.array([start.sum()])), None)
        return [curvature.scaled(weight) for curvature in self.moments.curvatures]

    @cached_property
    def moments(self) -> Moments:
        """What standardises the columns."""
        source, fits = self.source, self.fits
        curvatures = self._cross_products(lambda block: self.weights(block, fits), fits)
        sums = source.sum(lambda block: block.transposed(self.weights(block, fits)))
        means = (source.layout.contract(sums) / self.totals).T
        return Moments(means, np.array([c.diagonal() for c in curvatures]), curvatures)

    def held_out(self, coefs: Floats) -> Floats:
        """Give folds x penalties: each fold's mean deviance, from penalties x fits x columns."""
        paths = [self.source.layout.expand(coefs[:, fold].T.copy()) for fold in self.fits[1:]]

        def deviances(block: Block) -> Floats:
            halves, used = np.zeros((self.folds, len(coefs))), block.copies > 0
            for i, path in enumerate(paths):
                rows = block.take(np.flatnonzero((block.extras["fold"] == i + 1) & used))
                for piece in rows.pieces(4 * len(coefs)) if len(rows) else ():
                    weights = self.weights(piece, self.fits[:1])
                    half, _ = self._row_terms(self._etas(piece, path, weights), piece.y)
                    halves[i] += weights[:, 0] @ half
            return 2 * halves

        means = self.source.sum(deviances) / (self.totals[0] - self.totals[1:, None])
        return np.where(np.isnan(means), np.inf, means)

    def _etas(self, block: Block, coefs: Combination, weights: Floats) -> Floats:
        """Give rows x fits: the linear predictors, kept valid where a row has no weight."""
        eta = block.times(coefs)
        if block.offset is not None:
            eta += block.offset[:, None]
        if self.family.is_bounded or not -_TAME < eta.min(initial=0) <= eta.max(initial=0) < _TAME:
            np.copyto(eta, self.family.safe_predictor, where=weights == 0)
        return eta

    def _row_terms(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Give rows x fits at unit weight: half the deviance, and the score."""
        family = self.family
        means = family.link.means(eta.ravel())
        scores, halves = family.variance.deviance_terms(y.repeat(eta.shape[1]), means)
        if family.canonical_ratio != 1:
            scores *= means.slope / family.variance.value(means)
        if family.is_bounded:
            low, high = family.bounds
            halves[((eta <= low) | (eta >= high)).ravel()] = np.inf
        return halves.reshape(eta.shape), scores.reshape(eta.shape)

    def _cross_products(self, weigh: Callable[[Block], Floats], fits: Integers) -> list[Curvature]:
        source, totals = self.source, self.totals[fits]

        def shares(block: Block) -> Floats:
            return np.ascontiguousarray((weigh(block) / totals).T)

        if self._few_rows is not None:
            weights = source.sum(shares, lambda a, b: np.hstack([a, b]))
            return [RowCurvature(self._few_rows, weight) for weight in weights]
        tables = source.sum(lambda block: tuple(map(block.tables, shares(block))))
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
