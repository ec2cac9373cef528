"""The marginal likelihood with one grouping factor, as a sum over tiles of whole groups."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import lapack

from glmkit.arrays import Floats, Integers
from glmkit.linalg.stacks import product, transpose
from glmkit.models.mixed.conditional import Conditional
from glmkit.models.mixed.hermite import Rule, hermite_rule
from glmkit.models.mixed.information import (
    conditional_root,
    laplace_information,
    louis_information,
    working_information,
)
from glmkit.models.mixed.marginal import Integral, MarginalLikelihood, RowScores, precision_squares
from glmkit.models.mixed.one_factor import Integrands, Mode
from glmkit.models.mixed.structure import RandomStructure
from glmkit.models.negative_binomial.problem import DistinctCounts
from glmkit.solvers.semidefinite import Variances
from glmkit.sources.grouped import GroupedBlock, GroupedSource
from glmkit.sources.source import add

T = TypeVar("T")


def by_covariance(factor: Floats, slopes: Floats) -> Floats:
    """Turn derivatives in a Cholesky factor, on the last two axes, into ones in its Sigma."""
    inverse = lapack.dtrtri(factor, lower=True)[0]
    lower = np.tri(len(factor)) - np.eye(len(factor)) / 2
    half = inverse.T @ (factor.T @ slopes * lower) @ inverse
    return np.asarray((half + half.swapaxes(-1, -2)) / 2)


class _TileModes(NamedTuple):
    levels: Integers
    effects: Floats  # b
    logs: Floats  # of the integrals


class Quadrature(MarginalLikelihood):
    """Adaptive Gauss-Hermite quadrature with `points` on each axis: Laplace's with one."""

    def __init__(
        self,
        tiles: GroupedSource,
        structure: RandomStructure,
        conditional: Conditional,
        tally: DistinctCounts,
        rows: float,
        noise: float,
        points: int,
    ) -> None:
        """`noise` is the standard deviation of a typical row's working residual."""
        super().__init__(structure, conditional, tally, rows)
        self.tiles, self.least, self.points = tiles, 1e-8 * noise, points
        self._effects = np.zeros((structure.pattern.widths[0], structure.pattern.levels[0]))
        self._logs = self._effects[0]

    def rule(self, points: int) -> Rule:
        """Give the nodes for this many points on each axis."""
        return hermite_rule(points, len(self._effects))

    def factor(self, at: Variances) -> Floats:
        """Give Lambda as the Cholesky factor, with which any rule is a smooth function of Sigma.

        It is never quite singular, so its derivatives give those in Sigma on the boundary too.
        """
        root = self.structure.factor_roots(self.random_part(at))[0]
        upper = np.linalg.qr(np.vstack([root.T, self.least * np.eye(len(root))])).R
        return np.asarray(upper.T * np.sign(upper.diagonal()))

    def on_tiles(
        self, at: Variances, function: Callable[[Integrands, Mode], T]
    ) -> Callable[[GroupedBlock], T | None]:
        """Make the function that finds a tile's modes, and then applies another."""
        factor, conditional, effects = self.factor(at), self.conditional_at(at), self._effects
        # The last modes of b are the best start, apart from where b can no longer vary.
        left, sizes, right = np.linalg.svd(factor)
        inverse = (right.T * (sizes > 1e3 * self.least) / sizes) @ left.T

        def at_modes(block: GroupedBlock) -> T | None:
            integrands = Integrands(
                block, conditional, at.free, factor, (block.numbers[len(at.free)] == 1).all()
            )
            mode = integrands.mode(np.dot(inverse, effects.take(levels_of(block), axis=1)))
            return None if mode is None else function(integrands, mode)

        return at_modes

    def integrate(self, at: Variances, conditional: Conditional, rough: bool) -> Integral | None:
        rule, informs = self.rule(self.points), rough and self._needs_information

        def integral(integrands: Integrands, mode: Mode) -> tuple[Integral, _TileModes]:
            block, factor = integrands.block, integrands.factor
            logs, gradient = integrands.integrate(mode, rule)
            found = Integral(
                float(logs.sum()),
                np.dot(integrands.x, gradient.rows),
                (gradient.factor.sum(axis=-1),),
                float(gradient.shape.sum()),
                working_information(integrands, mode) if informs else None,
                (_precision_squares(integrands, mode),) if rough else None,
                conditional.shape_information(mode.rows, block.weights)
                if conditional.has_shape
                else 0,
                float(mode.rows.weight.sum()),
            )
            return found, _TileModes(levels_of(block), np.dot(factor, mode.u), logs)

        tiles = self.tiles.each(self.on_tiles(at, integral))
        total, effects, logs = None, np.zeros_like(self._effects), np.zeros_like(self._logs)
        for tile in tiles:
            if tile is None:
                return None
            total = tile[0] if total is None else add(total, tile[0])
            effects[:, tile[1].levels], logs[tile[1].levels] = tile[1][1:]
        assert total is not None
        self._effects, self._logs = effects, logs
        return total._replace(covariances=[by_covariance(self.factor(at), total.covariances[0])])

    def modes(self) -> Floats:
        return self._effects.ravel()

    def row_scores(self, at: Variances) -> RowScores:
        rule, size = self.rule(self.points), len(self._effects)

        def scores(integrands: Integrands, mode: Mode) -> Floats:
            block, gradient = integrands.block, integrands.integrate(mode, rule)[1]
            slopes = by_covariance(integrands.factor, np.moveaxis(gradient.factor, -1, 0))
            own = np.vstack([slopes.reshape(-1, size**2).T, gradient.shape * np.ones(len(slopes))])
            shared = block.runs.spread(own / block.runs.sizes)
            shared[-1] += integrands.conditional.saturated_scores(block)
            return np.vstack([gradient.rows, shared])

        on_tile = self.on_tiles(at, scores)
        origins, parts = zip(*self.tiles.each(lambda b: (b.origin, on_tile(b))), strict=True)
        found = np.hstack(parts)[:, np.argsort(np.concatenate(origins))]
        return RowScores(found[0], [found[1:-1].reshape(size, size, -1)], found[-1])

    def coefficient_information(self, at: Variances) -> Floats | None:
        if self.points == 1:
            return self.tiles.sum(self.on_tiles(at, laplace_information))
        # The columns are whitened, so this is the share that the random effects leave. Where that
        # is tiny, it is lost in the error of Louis's difference.
        left = self._coef_informations[-1].diagonal() * self.conditional_at(at).dispersion
        if self.exact_points is None or left.min(initial=1) < 1e-3:
            return None
        rule, logs = self.rule(self.exact_points), self._logs

        def information(integrands: Integrands, mode: Mode) -> Floats:
            return louis_information(integrands, mode, rule, logs[levels_of(integrands.block)])

        return self.tiles.sum(self.on_tiles(at, information))


def levels_of(block: GroupedBlock) -> Integers:
    """Give the code of each of a tile's groups."""
    return block.groupings[0].codes[block.runs.starts]


def _precision_squares(integrands: Integrands, mode: Mode) -> Floats:
    explained = product(mode.gram, conditional_root(integrands, mode))
    return precision_squares(mode.gram - product(explained, transpose(explained)))
