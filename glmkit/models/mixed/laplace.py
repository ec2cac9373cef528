"""Laplace's approximation for several grouping factors, nested or crossed.

The modes b = Sigma a maximise the log-likelihood less a'Sigma a / 2, which needs no inverse of
Sigma. With C = (Z'WZ + Sigma^-1)^-1, the log-determinant changes by z'Cz with each row's weight,
and that is all that the exact gradient needs beyond one more solve.
"""

import math
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.linalg.elimination import GroupedCholesky, factorise_groups
from glmkit.linalg.grouped import GroupedGram, SelectedInverse
from glmkit.linalg.stacks import transpose
from glmkit.models.mixed.conditional import Conditional, RowDerivatives
from glmkit.models.mixed.marginal import Integral, MarginalLikelihood, RowScores, precision_squares
from glmkit.models.mixed.one_factor import MAX_CUTS, MAX_MODE_STEPS, SURE_GAIN
from glmkit.models.mixed.structure import RandomStructure
from glmkit.models.negative_binomial.problem import DistinctCounts
from glmkit.solvers.semidefinite import Variances


class _Trial(NamedTuple):
    """Some values of the random effects."""

    dual: Floats  # a
    effects: Floats  # b
    eta: Floats
    rows: RowDerivatives
    height: float  # of the log of the integrand


class _Curvature(NamedTuple):
    gram: GroupedGram
    cholesky: GroupedCholesky


class _Slopes(NamedTuple):
    predictor: Floats  # for each row
    levels: list[Floats]  # in each factor's Sigma by level, less the log-determinant's direct part
    shape: Floats  # for each row
    inverse: SelectedInverse


class Laplace(MarginalLikelihood):
    """All the rows are in one block, whose numbers are the whitened fixed effects' columns."""

    def __init__(
        self,
        block: Block,
        structure: RandomStructure,
        conditional: Conditional,
        tally: DistinctCounts,
    ) -> None:
        super().__init__(structure, conditional, tally, float(block.copies.sum()))
        self.block, self.placed, self.z = block, structure.rows(block), structure.effects(block)
        self._dual = self._effects = np.zeros(structure.pattern.size)
        self._curvature: _Curvature | None = None

    def modes(self) -> Floats:
        return self._effects

    def integrate(self, at: Variances, conditional: Conditional, rough: bool) -> Integral | None:
        block, pattern = self.block, self.structure.pattern
        found = self._mode(at, conditional, nearby=not rough)
        if found is None:
            return None
        mode, curvature = found
        if rough:  # the other evaluations are small steps from this one
            self._dual, self._effects, self._curvature = mode.dual, mode.effects, curvature
        cholesky, informs = curvature.cholesky, rough and self._needs_information
        slopes = self._slopes(mode, cholesky, conditional)
        determinants = slopes.inverse.slopes
        # Each level is taken to have its factor's mean precision.
        precisions = zip(determinants, pattern.levels, strict=True)
        return Integral(
            mode.height - cholesky.log_determinant / 2,
            np.dot(block.numbers, slopes.predictor),
            [own.sum(axis=-1) - d / 2 for own, d in zip(slopes.levels, determinants, strict=True)],
            float(slopes.shape.sum()),
            self._working_information(mode.rows.weight, cholesky) if informs else None,
            [precision_squares(total[..., None]) / levels for total, levels in precisions],
            conditional.shape_information(mode.rows, block.weights) if conditional.has_shape else 0,
            float(mode.rows.weight.sum()),
        )

    def row_scores(self, at: Variances) -> RowScores:
        conditional = self.conditional_at(at)
        found = self._mode(at, conditional, nearby=False)
        assert found is not None
        slopes, covariances = self._slopes(found[0], found[1].cholesky, conditional), []
        for factor, root in enumerate(self.structure.factor_roots(self.random_part(at))):
            codes, blocks = self.placed.codes[factor], slopes.inverse.blocks[factor]
            precision = np.linalg.pinv(root @ root.T, hermitian=True)
            explained = np.einsum("ij,jkl,km->iml", precision, blocks, precision)
            levels = slopes.levels[factor] - (precision[..., None] - explained) / 2
            covariances.append(levels[..., codes] / np.bincount(codes)[codes])
        shape = slopes.shape + conditional.saturated_scores(self.block)
        return RowScores(slopes.predictor, covariances, shape)

    def _slopes(self, mode: _Trial, cholesky: GroupedCholesky, conditional: Conditional) -> _Slopes:
        """Run the chain rule backwards, from the log-determinant through the weights and modes."""
        block, placed, z, rows = self.block, self.placed, self.z, mode.rows
        pattern, inverse = self.structure.pattern, cholesky.selected_inverse()
        by_weight = placed.quadratic(z, inverse) / -2
        by_eta = conditional.weight_slope(mode.eta, rows) * by_weight
        # The slope is only rounding error, but carrying it cancels the same error in the scores.
        slope = placed.totals(z, rows.score) - mode.dual
        by_score = placed.times(z, cholesky.solve(placed.totals(z, by_eta) + slope))
        by_eta -= rows.weight * by_score
        by_effects, levels = placed.totals(z, by_eta) + slope + mode.dual / 2, []
        for factor in range(len(z)):
            outer = pattern.view(by_effects, factor)[:, None] * pattern.view(mode.dual, factor)
            levels.append((outer + transpose(outer)) / 2)
        by_shape = np.zeros(1)
        if conditional.has_shape:
            change = conditional.shape_derivatives(rows, block.y, block.weights)
            by_shape = change.loglik + change.score * by_score + change.weight * by_weight
        return _Slopes(rows.score + by_eta, levels, by_shape, inverse)

    def _working_information(self, weight: Floats, cholesky: GroupedCholesky) -> Floats:
        x = self.block.numbers
        if not len(x):
            return np.zeros((0, 0))
        weighted = x * weight
        border = self.placed.totals(self.z, weighted)
        return np.asarray(np.dot(weighted, x.T) - np.dot(cholesky.solve(border), border.T))

    def _mode(
        self, at: Variances, conditional: Conditional, nearby: bool
    ) -> tuple[_Trial, _Curvature] | None:
        """Find the modes by Newton's method. A factorisation is kept while it gives fast steps."""
        block, placed, z, pattern = self.block, self.placed, self.z, self.structure.pattern
        roots = self.structure.factor_roots(self.random_part(at))
        fixed = np.dot(at.free, block.numbers) + block.offset

        def covary(dual: Floats) -> Floats:
            effects = np.empty(pattern.size)
            for factor, root in enumerate(roots):
                pattern.view(effects, factor)[:] = np.dot(root @ root.T, pattern.view(dual, factor))
            return effects

        def trial(dual: Floats, effects: Floats) -> _Trial:
            eta = placed.times(z, effects) + fixed
            rows = conditional.rows(eta, block.y, block.weights)
            return _Trial(dual, effects, eta, rows, float(rows.loglik.sum() - dual @ effects / 2))

        def factorised(weight: Floats) -> _Curvature | None:
            gram = placed.gram(z, weight)
            cholesky = factorise_groups(gram, roots)
            return None if cholesky is None else _Curvature(gram, cholesky)

        curvature, dual, last_height = self._curvature, self._dual, math.inf
        if not nearby:  # a Newton step from the last modes, which this Sigma may not allow
            *_, rows, height = trial(dual, self._effects)
            last_height = height - 0.1 * abs(height) if math.isfinite(height) else math.inf
            curvature = factorised(np.abs(rows.weight))
            if curvature is not None:
                right = curvature.gram.times(self._effects) + placed.totals(z, rows.score)
                dual = right - curvature.gram.times(curvature.cholesky.solve(right))
        best, last_gain, is_fresh = trial(dual, covary(dual)), math.inf, False
        if not (nearby or best.height >= last_height):
            still = trial(0 * dual, 0 * dual)
            if not best.height >= still.height:
                best, curvature = still, None
        if not math.isfinite(best.height):
            return None
        for _ in range(MAX_MODE_STEPS):
            if curvature is None:
                curvature = factorised(best.rows.weight) or factorised(np.abs(best.rows.weight))
                is_fresh = True
            if curvature is None:
                return None
            slope = placed.totals(z, best.rows.score) - best.dual
            step = curvature.cholesky.solve(slope)
            gain = float(slope @ step)
            if gain < 1e-19 * pattern.size or (last_gain < 1e-8 and gain > 0.3 * last_gain):
                final = factorised(best.rows.weight)
                return None if final is None else (best, final)
            if gain > 3e-3 * last_gain and not is_fresh:
                curvature, last_gain = None, math.inf
                continue
            step = slope - curvature.gram.times(step)
            least = best.height - 1e-11 * (1 + abs(best.height)) if gain > SURE_GAIN else -math.inf
            for _ in range(MAX_CUTS if conditional.family.is_bounded else 30):
                new = trial(best.dual + step, best.effects + covary(step))
                if new.height > least:
                    break
                step /= 3
            else:
                return None
            best, last_gain, is_fresh = new, gain, False
        return None
