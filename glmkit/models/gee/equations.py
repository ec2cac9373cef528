"""The estimating equations for the mean, the scale and the correlation, as sums over clusters."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.families import Family
from glmkit.families.links import Means
from glmkit.inference.few_clusters import ClusterRows
from glmkit.models.gee.correlations import Correlation, Visits
from glmkit.sources.grouped import GroupedSource


class _Standardised(NamedTuple):
    """A tile's residuals and the slopes of its means, both over the root of the variance."""

    residuals: Floats
    slopes: Floats
    means: Means


def _standardised(family: Family, tile: Visits, change: Floats) -> _Standardised:
    eta = np.dot(change, tile.numbers)
    eta += tile.offset
    means = family.link.means(eta if family.allows(eta) else eta * np.nan)
    precision = 1 / np.sqrt(family.variance.value(means))
    return _Standardised((tile.y - means.mu) * precision, means.slope * precision, means)


def _whitened(correlation: Correlation, tile: Visits, rows: _Standardised, alpha: Floats) -> Floats:
    """Give [X e] x rows, scaled so that ordinary least squares is the scoring step."""
    stacked = np.empty((len(tile.numbers) + 1, len(tile)))
    np.multiply(tile.numbers, rows.slopes, out=stacked[:-1])
    stacked[-1] = rows.residuals
    if tile.weights is not None:
        stacked *= np.sqrt(tile.weights)
    return correlation.whiten(tile, stacked, alpha)


@dataclass(frozen=True, eq=False)
class Equations:
    """The equations in terms of a `change`, at which the coefficients are start + root @ change."""

    tiles: GroupedSource
    family: Family
    correlation: Correlation
    root: Floats

    @classmethod
    def about(
        cls,
        start: Floats,
        root: Floats,
        clusters: GroupedSource,
        family: Family,
        correlation: Correlation,
    ) -> "Equations":
        layout = clusters.layout
        columns, coef = layout.expand(root), layout.expand(start)

        def dense(tile: Block) -> Visits:
            numbers = np.ascontiguousarray(tile.times(columns).T)
            return Visits.like(tile, numbers=numbers, offsets=(tile.predictor(coef),))

        # The dummies of a large factor would take far more room than its codes.
        tiles = clusters.map(dense, keep=root.shape[1] <= layout.height + 32)
        return cls(tiles, family, correlation, root)

    @property
    def origin(self) -> Floats:
        """No change."""
        return np.zeros(self.root.shape[1])

    @cached_property
    def counts(self) -> tuple[float, Floats]:
        """The total weight of the rows, and of the pairs in each of the correlation's classes."""
        correlation = self.correlation

        def weights(tile: Visits) -> tuple[float, Floats]:
            return float(tile.prior.sum()), correlation.products(tile, tile.prior)

        return self.tiles.sum(weights)

    def moments(self, change: Floats) -> tuple[float, Floats]:
        """Give the scale, which is NaN if a mean is invalid, and the residuals' `products`."""
        family, correlation = self.family, self.correlation

        def squares_and_products(tile: Visits) -> tuple[float, Floats]:
            residuals = _standardised(family, tile, change).residuals
            weighted = residuals if tile.weights is None else residuals * tile.weights
            return np.dot(weighted, residuals), correlation.products(tile, weighted)

        squares, products = self.tiles.sum(squares_and_products)
        return float(squares / self.counts[0]), products

    def scoring(self, change: Floats, alpha: Floats) -> tuple[Floats, Floats]:
        """Give the information and the score of the mean, at unit scale."""
        family, correlation = self.family, self.correlation

        def cross_products(tile: Visits) -> Floats:
            rows = _whitened(correlation, tile, _standardised(family, tile, change), alpha)
            return np.asarray(np.dot(rows, rows.T))

        products = self.tiles.sum(cross_products)
        return products[:-1, :-1], products[-1, :-1]

    def meat(self, change: Floats, alpha: Floats) -> tuple[Floats, float]:
        """Give the sum of squares of the clusters' scores, and the deviance."""
        family, correlation = self.family, self.correlation

        def squares(tile: Visits) -> tuple[Floats, float]:
            standardised = _standardised(family, tile, change)
            rows = _whitened(correlation, tile, standardised, alpha)
            scores = tile.runs.sum(rows[:-1] * rows[-1])
            half = family.variance.deviance_terms(tile.y, standardised.means)[1]
            return np.dot(scores, scores.T), 2 * float(np.dot(half, tile.prior))

        return self.tiles.sum(squares)

    def cluster_rows(self, alpha: Floats) -> ClusterRows:
        """Give the whitened rows at the origin, for CR2 and CR3."""
        family, correlation, change = self.family, self.correlation, self.origin

        def reduced(tile: Visits) -> ClusterRows:
            rows = _whitened(correlation, tile, _standardised(family, tile, change), alpha)
            return ClusterRows([tile.groupings[0].codes], [rows.T]).reduced()

        return self.tiles.sum(reduced, ClusterRows.joined)

    def nuisance_errors(self, scale: float, alpha: Floats) -> Floats:
        """Give the errors of the scale and of alpha, from the sandwich of all three equations."""
        family, correlation, change = self.family, self.correlation, self.origin

        def stacked(tile: Visits) -> tuple[Floats, Floats]:
            standardised = residuals, slopes, means = _standardised(family, tile, change)
            rows = _whitened(correlation, tile, standardised, alpha)
            drift = means.slope * family.variance.log_slope(means) / 2
            derivatives = tile.numbers * (-slopes - residuals * drift)
            unit = tile.prior / np.sqrt(scale)
            of_alpha = correlation.equations(tile, alpha, unit * residuals, unit * derivatives)
            of_scale = tile.runs.sum(tile.prior * (residuals**2 - scale))
            functions = np.vstack([tile.runs.sum(rows[:-1] * rows[-1]), of_scale, of_alpha[0]])
            changes = np.vstack([np.dot(derivatives, 2 * tile.prior * residuals), of_alpha[1]])
            return np.dot(functions, functions.T), changes

        meat, changes = self.tiles.sum(stacked)
        (weight, pairs), width = self.counts, len(change)
        _, slope, parameter = correlation.by_class(alpha)
        own = np.bincount(parameter, slope**2 * pairs, len(alpha))
        bread = np.diag(np.concatenate([np.zeros(width), [weight], np.where(own > 0, own, 1)]))
        bread[:width, :width] = self.scoring(change, alpha)[0]
        bread[width:, :width] = -changes
        products = self.moments(change)[1] / scale**2
        bread[width + 1 :, width] = np.bincount(parameter, slope * products, len(alpha))
        influence = np.linalg.inv(bread)[width:]
        errors = np.sqrt(np.einsum("ij,ij->i", influence @ meat, influence))
        return np.where(np.isnan(np.append(scale, alpha)), np.nan, errors)
