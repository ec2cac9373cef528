"""A model's parameters, as the linear predictors that they form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block
from glmkit.design.layout import Combination, Layout


@dataclass(frozen=True, eq=False)
class Predictors:
    """One predictor for each part of the formula and, if there is a shape, one for its log.

    The log of the shape is the last parameter, and its column is the column of ones.
    """

    layout: Layout
    masks: tuple[Mask, ...]

    @classmethod
    def of(cls, layout: Layout, parts: Sequence[Mask], shape: bool) -> "Predictors":
        if not shape:
            return cls(layout, tuple(parts))
        masks = (
            *(np.append(part, False) for part in parts),
            np.arange(layout.width + 1) == layout.width,
        )
        return cls(layout.with_constant(), masks)

    def expand(self, parameters: Floats) -> list[Combination]:
        """Split a vector of parameters, or a matrix of them, among the predictors."""
        if len(self.masks) == 1:
            return [self.layout.expand(parameters)]
        return [self.layout.expand((parameters.T * mask).T) for mask in self.masks]

    def contract(self, sums: Sequence[Combination]) -> Floats:
        """Gather X'v, given `Block.transposed` for each predictor or for the first few."""
        pairs = zip(sums, self.masks, strict=False)
        return np.asarray(sum(self.layout.contract(each) * mask for each, mask in pairs))


def combined(block: Block, slopes: Sequence[Floats], roots: Sequence[Combination]) -> Floats:
    """Give rows x k: the chain rule, from slopes in each predictor to k directions."""
    result = block.times(roots[0])
    result *= slopes[0][:, None]
    for slope, root in zip(slopes[1:], roots[1:], strict=False):
        result += block.times(root) * slope[:, None]
    return result
