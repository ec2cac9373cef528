"""Named blocks of the parameters that a model has beside its coefficients."""

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.links import LINKS, Link


@dataclass(frozen=True, eq=False)
class Parameters:
    """A block such as theta, the thresholds or the variance components.

    The covariance covers the coefficients and then each `auxiliary` block, on the scale of its
    `transform`. Every auxiliary parameter counts as a linear predictor that all rows share. The
    other blocks are nuisance parameters, which tests and predictions take as known.
    """

    name: str
    estimate: Floats
    se: Floats
    df: float  # what the block adds to the parameters that AIC counts
    labels: tuple[str, ...] = ()  # for a block of several
    transform: Link = LINKS["identity"]
    auxiliary: bool = False
    has_boundary: bool = False  # whether the model without it lies at the edge of its range

    @classmethod
    def shape(cls, name: str, estimate: float, se: float, auxiliary: bool) -> "Parameters":
        """Make the block of a shape such as theta, at whose infinity lies a simpler model."""
        values = np.array([estimate]), np.array([se])
        return cls(name, *values, 1, (), LINKS["log"], auxiliary, has_boundary=True)
