"""What the fit of any mixed model finds."""

from dataclasses import dataclass

from glmkit.core.solution import Solution
from glmkit.models.mixed.structure import FittedTerm
from glmkit.solvers.semidefinite import Variances


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedSolution(Solution):
    """The fixed effects, with the random terms' covariances and conditional modes."""

    terms: tuple[FittedTerm, ...]  # as in `Design.groupings`
    sigma: float = 1.0  # the residual standard deviation, if there is one
    variances: Variances | None = None  # where the search ended; a loaded model has no need of it
