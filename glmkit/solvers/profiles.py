"""Many points of a GLM's profile likelihoods at once, each a column of one matrix of coefficients.

As in Venzon and Moolgavkar (1988), a limit and the other coefficients are solved for together.
Every step uses the fit's own X'WX, so a pass needs only the scores.
"""

from functools import reduce

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.linalg.inverse import Inverse
from glmkit.solvers.task import Task
from glmkit.sources.source import add

_AT_ONCE = 128
_ITERATIONS = 30
_TOLERANCE = 1e-7  # of a likelihood-ratio statistic


class JointProfiles:
    """The profiles around a regular maximum. A point that does not settle quickly is NaN."""

    def __init__(self, task: Task, coef: Floats, inverse: Inverse, dispersion: float) -> None:
        self.task, self.coef, self.inverse, self.dispersion = task, coef, inverse, dispersion
        deviance, score = _deviances_and_scores(task, coef[:, None])
        self.least = deviance[0] - np.vdot(score, inverse.solve(score))

    def limits(self, columns: Integers, cutoff: float) -> Floats:
        """Start from Wald's limits."""
        errors = np.sqrt(self.dispersion * self.inverse.diagonal()[columns])
        wald = self.coef[columns, None] + np.outer(errors, [-cutoff, cutoff])
        return self._solved(columns.repeat(2), wald.ravel(), cutoff).reshape(-1, 2)

    def statistics(self, columns: Integers) -> Floats:
        """Start from where the covariance says that each sub-model lies."""
        return self._solved(columns, np.zeros(len(columns)), None)

    def _solved(self, columns: Integers, values: Floats, cutoff: float | None) -> Floats:
        batches = (slice(i, i + _AT_ONCE) for i in range(0, len(columns), _AT_ONCE))
        with self.task.source.working(), np.errstate(all="ignore"):
            return np.concatenate([self._batch(columns[b], values[b], cutoff) for b in batches])

    def _batch(self, columns: Integers, values: Floats, cutoff: float | None) -> Floats:
        """Hold coefficients at these values or, given a cutoff, move them until they reach it."""
        results, going = np.full(len(columns), np.nan), np.arange(len(columns))
        ridges = self.inverse.solve(1.0 * (np.arange(len(self.coef))[:, None] == columns))
        variances = ridges[columns, going]
        ridges /= variances  # how the others follow a change of 1 in the held coefficient
        coefs = self.coef[:, None] + ridges * (values - self.coef[columns])
        last = np.full(len(columns), np.inf)
        for iteration in range(_ITERATIONS):
            own = columns[going], np.arange(len(going))
            deviances, scores = _deviances_and_scores(self.task, coefs)
            steps = self.inverse.solve(scores)
            pull = steps[own].copy()
            steps -= ridges[:, going] * pull
            gains = np.abs(np.einsum("ij,ij->j", steps, scores))
            statistics = (deviances - gains - self.least).clip(0) / self.dispersion
            sizes = np.sqrt(gains / self.dispersion)
            if cutoff is not None:  # Newton's step for the root deviance, which is nearly linear
                roots = np.sqrt(statistics)
                shifts = (roots - cutoff) * roots * self.dispersion * variances[going] / pull
                steps += ridges[:, going] * shifts
                sizes += np.abs(shifts) / np.sqrt(self.dispersion * variances[going])
            coefs = coefs + steps

            rates = sizes / last if iteration else 1.0
            done = sizes**2 * np.minimum(rates, 1) <= _TOLERANCE * np.maximum(statistics / 100, 0.1)
            results[going[done]] = (statistics if cutoff is None else coefs[own])[done]
            left = ~done & (sizes < last)
            going, coefs, last = going[left], coefs[:, left], sizes[left]
            if not going.size:
                break
        return results


def _deviances_and_scores(task: Task, coefs: Floats) -> tuple[Floats, Floats]:
    """Give the deviance and the score for each column of coefficients; NaN if it is invalid."""
    family, layout, count = task.family, task.source.layout, coefs.shape[1]
    combination = layout.expand(coefs)

    def piece_sums(piece: Block) -> tuple[Floats, Combination]:
        etas = piece.times(combination)
        if piece.offset is not None:
            etas += piece.offset[:, None]
        if piece.idle is not None:
            etas[piece.idle] = family.safe_predictor
        y, means = piece.y.repeat(count), family.link.means(etas.ravel())
        halves = family.variance.deviance_terms(y, means)[1].reshape(etas.shape)
        scores = family.score(means, y, None).reshape(etas.shape)
        if piece.weights is not None:
            scores *= piece.weights[:, None]
        deviances = 2 * (piece.numbers[0] if piece.weights is None else piece.weights).dot(halves)
        if family.is_bounded:
            low, high = family.bounds
            deviances[((etas <= low) | (etas >= high)).any(axis=0)] = np.nan
        return deviances, _transposed(piece, scores)

    def block_sums(block: Block) -> tuple[Floats, Combination]:
        return reduce(add, map(piece_sums, block.pieces(3 * count)))

    deviances, sums = task.source.sum(block_sums)
    if layout.is_plain:
        return deviances, sums.numbers
    each = zip(sums.numbers.T, *(cells.T for cells in sums.cells), strict=True)
    return deviances, np.array([layout.contract(Combination(c[0], c[1:])) for c in each]).T


def _transposed(block: Block, values: Floats) -> Combination:
    """Give X'V for a matrix V."""
    rows, cells = len(block), []
    for group, codes, slope in zip(block.layout.groups, block.codes, block.slopes, strict=True):
        entries = np.ones(rows) if slope is None else slope
        members = sparse.csc_array((entries, codes, np.arange(rows + 1)), (group.cells, rows))
        cells.append(np.asarray(members @ values))
    return Combination(block.numbers.dot(values), tuple(cells))
