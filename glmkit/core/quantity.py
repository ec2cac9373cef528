"""What a model predicts: any function of its linear predictors, with its derivatives."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.links import LINKS, Link
from glmkit.immutable import immutable

# Both take the rows' linear predictors, and the auxiliary parameters on their working scale.
QuantityValue: TypeAlias = Callable[[Sequence[Floats], Floats], Floats]
QuantityGradient: TypeAlias = Callable[[Sequence[Floats], Floats], list[Floats]]

_STEP = 1e-5


@immutable
class Quantity:
    """A mean, a probability or the like, for each row.

    Intervals are symmetric on its `scale`. If it is linear there, `predictor` says in which one.
    """

    value: QuantityValue
    scale: Link = LINKS["identity"]
    gradient: QuantityGradient | None = None  # the default is numerical
    predictor: int | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)  # of the values that `scale` can undo

    @classmethod
    def through(
        cls, link: Link, predictor: int = 0, bounds: tuple[float, float] = (-math.inf, math.inf)
    ) -> "Quantity":
        """Make the inverse link of one linear predictor."""

        def value(etas: Sequence[Floats], auxiliary: Floats) -> Floats:
            return np.asarray(link.inverse(etas[predictor]), float)

        def gradient(etas: Sequence[Floats], auxiliary: Floats) -> list[Floats]:
            slope = link.means(etas[predictor]).slope
            return [*(np.zeros(len(slope)) for _ in range(predictor)), slope]

        return cls(value, link, gradient, predictor, bounds)

    def slopes(self, etas: Sequence[Floats], auxiliary: Floats) -> list[Floats]:
        """Differentiate in each predictor, then each auxiliary. Trailing zeros may be left out."""
        if self.gradient is not None:
            return self.gradient(etas, auxiliary)

        def moved(step: Floats) -> Floats:
            shifted = [eta + each for eta, each in zip(etas, step, strict=False)]
            return self.value(shifted, auxiliary + step[len(etas) :])

        steps = _STEP * np.eye(len(etas) + len(auxiliary))
        return [(moved(step) - moved(-step)) / (2 * _STEP) for step in steps]


# By outcome level or count; a single quantity has the key None.
Quantities: TypeAlias = dict[str | int | None, Quantity]
