"""Fisher scoring for many reweightings of a GLM's rows at once, as a bootstrap needs.

The columns are first made orthonormal in the fit's own weights. Every sample's information is then
near the identity, and all of them come from one product with the columns' pairwise products.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.families import Family

MAX_PRODUCTS = 10_000_000  # rows times pairs of columns
_ITERATIONS = 12  # one that needs more may be separated, and gets a fit of its own


@dataclass(frozen=True, eq=False)
class JointResamples:
    """A fit's rows, with what is the same in all their samples."""

    family: Family
    coef: Floats
    root: Floats  # of the inverse information
    columns: Floats  # the model matrix times that
    eta: Floats
    y: Floats
    prior: Floats

    @cached_property
    def _pairs(self) -> tuple[Floats, Integers]:
        """Each distinct product of two columns, and which of them each cell of X'WX is."""
        size = self.columns.shape[1]
        first, second = np.triu_indices(size)
        places = np.zeros((size, size), np.intp)
        places[first, second] = places[second, first] = np.arange(len(first))
        return self.columns[:, first] * self.columns[:, second], places

    def __call__(self, frequencies: Floats) -> Floats:
        """Give samples x coefficients: NaN for a sample that is short of rank or did not settle."""
        moves = np.zeros((len(frequencies), self.root.shape[1]))
        settled, active = np.zeros(len(moves), bool), np.arange(len(moves))
        for iteration in range(_ITERATIONS):
            score, information = self._sums(moves[active], frequencies[active])
            sound = np.isfinite(information.sum(axis=(1, 2)) + score.sum(axis=1))
            sound[sound] = np.linalg.det(information[sound]) > 1e-6
            if not (active := active[sound]).size:
                break
            step = np.linalg.solve(information[sound], score[sound, :, None])[..., 0]
            if iteration == 0:  # the first step is about a standard error, in any units
                enough = 1e-7 * np.abs(step).max(axis=1).min()
            moves[active] += step
            settled[active] = np.abs(step).max(axis=1) <= enough
            if not (active := active[~settled[active]]).size:
                break
        return np.where(settled[:, None], self.coef + moves @ self.root.T, np.nan)

    def _sums(self, moves: Floats, frequencies: Floats) -> tuple[Floats, Floats]:
        eta = moves @ self.columns.T + self.eta
        means = self.family.link.means(eta.ravel())
        weight = self.family.weight(means, (frequencies * self.prior).ravel()).reshape(eta.shape)
        residual = (self.y - means.mu.reshape(eta.shape)).ravel() / means.slope
        products, places = self._pairs
        return (weight * residual.reshape(eta.shape)) @ self.columns, (weight @ products)[:, places]
