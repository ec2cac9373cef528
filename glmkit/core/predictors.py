"""A model's parameters, as the linear predictors that they form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block
from glmkit.design.layout import Combination, Layout


@dataclass(frozen=True, eq=False)
class Predictors:
    """One predictor for each part of the formula, and one for each auxiliary parameter.

    The auxiliary parameters come last, and the column of each is the column of ones.
    """

    layout: Layout
    masks: tuple[Mask, ...]

    @classmethod
    def of(cls, layout: Layout, parts: Sequence[Mask], auxiliary: int) -> "Predictors":
        masks = [np.append(part, np.zeros(int(auxiliary), bool)) for part in parts]
        positions = np.arange(layout.width + auxiliary)
        for _ in range(auxiliary):
            masks.append(positions == layout.width)
            layout = layout.with_constant()
        return cls(layout, tuple(masks))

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
