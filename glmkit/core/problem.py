"""A likelihood on some rows: what tests, profiles and residuals need, whatever the model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.errors import DataError, GlmkitError
from glmkit.families import Working
from glmkit.linalg.inverse import Inverse
from glmkit.sources.source import MemorySource, Source
from glmkit.sources.totals import SAMPLE_SIZE, SampleSize

_WARM_START = 300  # held coefficients; for more, the guess costs more than it saves


def lacks(what: str, fix: str) -> GlmkitError:
    """Make the refusal of a method that has no meaning for some kind of model."""
    return GlmkitError(f"This needs {what}, which this kind of model does not have. {fix}")


class Profiles(Protocol):
    """Points of many coefficients' profiles. One that needs a refit of its own is NaN."""

    def limits(self, columns: Integers, cutoff: float) -> Floats:
        """Give columns x 2: where each signed root deviance is minus and plus the cutoff."""

    def statistics(self, columns: Integers) -> Floats:
        """Give the likelihood-ratio statistic for each coefficient's being zero."""


@dataclass(frozen=True, eq=False)
class Problem(ABC):
    """Rows and a model for them. Sub-models are restrictions of it, on the same blocks.

    Only `solve` is required. A method that needs one of the others refuses a model without it.
    """

    source: Source

    # Whether all its other fields hold for any sample of the rows, as in a bootstrap.
    can_reweight: ClassVar[bool] = False
    # Whether its columns are residuals from others, so that each row's depend on all the rows.
    is_partialled: ClassVar[bool] = False

    @abstractmethod
    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> Solution:
        """Find the maximum. `start` is a hint: a bad one does no harm."""

    def loglik(self, solution: Solution) -> float:
        """Give the log-likelihood, or NaN if there is none."""
        return math.nan

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        """Give Rao's statistic, at unit dispersion, for freeing these columns."""
        raise lacks("a score statistic", "Use a Wald or likelihood-ratio test.")

    def residuals(self, solution: Solution, kind: str) -> Callable[[Block], Floats]:
        """Make the function that gives a block's residuals, each for one copy of its row."""
        raise lacks("residuals", "Compare predict() with the response.")

    def null_deviance(self, solution: Solution, intercept: bool) -> float:
        """Give the deviance with the offset and any intercept alone, or NaN if there is none."""
        return math.nan

    def deviance_without_slopes(self, solution: Solution, intercept: bool) -> float:
        """Serve as `null_deviance` where thresholds or strata take the intercept's place."""
        return self.solve(Restriction.to(np.zeros(len(solution.coef), bool))).deviance

    def scores(self, solution: Solution) -> Callable[[Block], Sequence[Floats]]:
        """Make the function that gives each row's score in each of the model's `Predictors`."""
        raise lacks("a score for each row, as robust errors do", "Use the model's own errors.")

    def working(self, solution: Solution) -> Callable[[Block], Working]:
        """Make the function that gives each row's working weight and score, for its leverage."""
        raise lacks("each row's leverage", "It is for lm(), glm() and glm_nb() fits.")

    @property
    def has_leverage(self) -> bool:
        """Whether `working` is given."""
        return type(self).working is not Problem.working

    @property
    def has_several_maxima(self) -> bool:
        """Whether a sub-model's best maximum often lies far from its parent's."""
        return False

    def needs_search(self, solution: Solution) -> bool:
        """Tell whether the data say so little that other maxima may rival this one."""
        return self.has_several_maxima

    def information(self, solution: Solution) -> Inverse:
        """Give the inverse of the unpenalised information, for hat values and sandwiches."""
        return solution.inverse

    def information_without(
        self, rows: Callable[[MemorySource], Mask], columns: list[str]
    ) -> Floats:
        """Give X'WX without some rows, which these `columns` pick, if it `is_partialled`."""
        raise NotImplementedError

    def times(self, solution: Solution, matrix: Floats) -> Callable[[Block], Floats]:
        """Make the function that gives X M, for the columns X that `information` is of."""
        combination = self.source.layout.expand(matrix)
        return lambda block: block.times(combination)

    def profiled_at(self, solution: Solution) -> "Problem":
        """Give the problem whose profile gives confidence intervals."""
        return self

    def joint_profiles(self, solution: Solution, dispersion: float) -> Profiles | None:
        """Give a quicker way to many points of the profiles than a refit for each, if any."""
        return None

    def joint_resamples(self, solution: Solution) -> Callable[[Floats], Floats] | None:
        """Give a quicker way from samples x row frequencies to their coefficients, if any.

        It gives NaN for a sample that needs a fit of its own.
        """
        return None

    def refit(self, parent: Solution, restriction: Restriction) -> Solution:
        """Fit a sub-model, starting from where the parent's covariance says that it lies."""
        return self.solve(restriction, nearby(parent, restriction))

    def follow(
        self, near: Sequence[Solution], restriction: Restriction, search: bool = False
    ) -> Solution:
        """Refit for a profile, which wants only the objective and a start for the next fit.

        It may stop at a maximum by one of the fits `near`, unless it is to `search` like `refit`.
        """
        return self.refit(near[0], restriction)

    @property
    def counts(self) -> SampleSize:
        """The number of observations and their total weight."""
        return self.source.total(SAMPLE_SIZE)

    def require_rows(self) -> None:
        """Refuse rows that all have no weight."""
        if not self.counts.observations:
            raise DataError(
                "Every row has zero weight or no trials, so there is nothing to fit. "
                "Check weights= and the response."
            )

    def everything(self) -> Restriction:
        """Give the restriction that holds nothing."""
        return Restriction.to(np.ones(self.source.layout.width, bool))


def nearby(parent: Solution, restriction: Restriction) -> Floats | None:
    """Guess a sub-model's coefficients by taking the parent's log-likelihood to be quadratic."""
    held = np.flatnonzero(parent.kept & ~restriction.free)
    irregular = parent.limit is not None or parent.on_boundary or not parent.inverse.accurate
    if irregular or len(held) > _WARM_START or restriction.directions is not None:
        return None
    gap = np.zeros(len(parent.inverse.root))
    change = (restriction.values - parent.coef)[held]
    gap[held] = np.linalg.lstsq(*_balanced(parent.inverse.matrix(held), change), rcond=None)[0]
    gap[held] /= np.sqrt(parent.inverse.diagonal()[held]).clip(1e-150)
    return parent.coef + parent.inverse.solve(gap)[: len(parent.coef)]


def _balanced(matrix: Floats, vector: Floats) -> tuple[Floats, Floats]:
    scale = np.sqrt(matrix.diagonal()).clip(1e-150)
    return matrix / np.outer(scale, scale), vector / scale
