"""Weighted rows, and the variance that the design gives to their total score."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.core.solution import Solution
from glmkit.design.block import Block
from glmkit.errors import LimitError
from glmkit.inference.cluster_sandwich import MAX_CLUSTER_CELLS
from glmkit.models.survey.sample import Sampling, strata_of
from glmkit.solvers.glm import GlmProblem


def sampling_weights(block: Block) -> Floats:
    """Give the rows' weights, apart from any trials."""
    return block.prior if block.trials is None else block.repeats


@dataclass(frozen=True, eq=False)
class SurveyProblem(GlmProblem):
    """Rows whose weights have a mean of 1, and what the whole sample says of their strata."""

    sampled: Floats  # clusters in each stratum, with those that have no row here
    multipliers: Floats  # of each stratum's sum of squares

    def loglik(self, solution: Solution) -> float:
        return math.nan

    def residuals(self, solution: Solution, kind: str) -> Callable[[Block], Floats]:
        weighted = super().residuals(solution, kind)
        if kind != "pearson":
            return weighted
        # A sampling weight says nothing of its row's variance.
        return lambda block: weighted(block) / np.sqrt(sampling_weights(block).clip(1e-300))

    def meats(self, solution: Solution, sampling: Sampling, root: Floats) -> tuple[Floats, Floats]:
        """Give the design-based variance of the total score, and the clusters' plain squares.

        Both are in the coordinates of `root`. A cluster with no row here has a score of zero.
        """
        clusters, stratified, rank = sampling.clusters, sampling.strata is not None, root.shape[1]
        count = sampling.count if clusters is None else len(clusters)
        if count * rank > MAX_CLUSTER_CELLS:
            raise LimitError(
                f"{count:,} clusters or strata times {rank:,} coefficients is past the limit of "
                f"{MAX_CLUSTER_CELLS:,}. If each row is its own cluster, leave out cluster=."
            )
        working, columns = self.working(solution), self.source.layout.expand(root)
        multipliers = self.multipliers

        def row_squares(block: Block) -> tuple[Floats, Floats]:
            score, strata = working(block).score, strata_of(block, stratified)
            squares = np.zeros((2, rank, rank))
            for piece in block.pieces(rank):
                rows = slice(piece.start - block.start, piece.start - block.start + len(piece))
                squares += _squares(
                    piece.times(columns) * score[rows, None], multipliers[strata[rows]]
                )
            return squares, block.totals(score, strata, count, columns)

        def cluster_totals(block: Block) -> Floats:
            return block.totals(working(block).score, block.groupings[-1].codes, count, columns)

        if clusters is None:
            return self._centred(*self.source.sum(row_squares))
        return self.variance(self.source.sum(cluster_totals), sampling.stratum_of_clusters())

    def variance(self, scores: Floats, strata: Integers) -> tuple[Floats, Floats]:
        """Give the variance of the total of the clusters' scores, and their plain squares."""
        totals = np.zeros((len(self.sampled), scores.shape[1]))
        np.add.at(totals, strata, scores)
        return self._centred(_squares(scores, self.multipliers[strata]), totals)

    def _centred(self, squares: Floats, totals: Floats) -> tuple[Floats, Floats]:
        # A stratum's only cluster is compared with the overall mean, which is zero.
        centring = np.where(self.sampled > 1, self.multipliers / self.sampled, 0.0)
        return squares[0] - np.dot(totals.T * centring, totals), squares[1]


def _squares(scores: Floats, multipliers: Floats) -> Floats:
    return np.array([np.dot(scores.T * multipliers, scores), np.dot(scores.T, scores)])
