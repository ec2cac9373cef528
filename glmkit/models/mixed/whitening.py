"""The fixed effects as the search sees them, and the marginal likelihood in their terms.

A fit starts with the generalized linear model that has no random effects. That finds the aliased
columns and the separated rows, which random effects cannot change. Its covariance then whitens
the other columns, so that no step depends on a column's scale or origin.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.models.mixed.structure import RandomStructure
from glmkit.solvers.glm import GlmProblem


@dataclass(frozen=True, eq=False)
class Whitening:
    """The coefficients are glm.coef + basis @ free, for the search's free parameters."""

    glm: Solution
    basis: Floats
    dispersion: float  # the GLM's, if the family has one
    noise: float  # the standard deviation of a typical row's working residual; 0 if none is left

    @classmethod
    def find(cls, problem: GlmProblem, restriction: Restriction | None) -> "Whitening":
        """Fit the model without its random effects."""
        glm, counts = problem.solve(restriction), problem.counts
        basis, extra, family = glm.inverse.root, glm.inverse.extra, glm.family
        if extra is not None:
            basis = np.hstack([basis, np.diag(np.sqrt(extra))[:, extra > 0]])
        dispersion = 1.0 if family.fixed_dispersion else glm.deviance / counts.weight
        working = problem.working(glm)
        weight = problem.source.sum(lambda block: float(working(block).weight.sum()))
        noise = math.sqrt(dispersion * counts.observations / weight) if weight else 0.0
        # Rare events are noisy, but on a scale with no units their effects are no larger for it.
        return cls(glm, basis, dispersion, noise if family.link.exponent else min(noise, 2.0))

    def free(self, coef: Floats) -> Floats:
        """Give the free parameters that come nearest to some coefficients."""
        scale = np.linalg.norm(self.basis, axis=1)
        used = scale > 0
        gap = (coef - self.glm.coef)[used] / scale[used]
        return np.asarray(np.linalg.lstsq(self.basis[used] / scale[used, None], gap)[0])

    def change(
        self, layout: Layout, structure: RandomStructure | None
    ) -> tuple[Callable[[Block], Block], Layout]:
        """Make the change that leaves a block its whitened columns, and the GLM as an offset.

        With a `structure`, the columns of its first factor's effects follow.
        """
        origin, basis = layout.expand(self.glm.coef), layout.expand(self.basis)
        count, safe = self.basis.shape[1], self.glm.family.safe_predictor
        height = count + (0 if structure is None else structure.pattern.widths[0])
        plain = Layout(height, height, (), np.arange(height), np.arange(height))

        def whiten(block: Block) -> Block:
            numbers, offset = np.empty((height, len(block))), block.predictor(origin)
            numbers[:count] = block.times(basis).T
            if block.idle is not None:  # these rows stay at a valid mean
                numbers[:count, block.idle], offset[block.idle] = 0.0, safe
                idle = (g._replace(effects=g.effects * (block.copies > 0)) for g in block.groupings)
                block = replace(block, groupings=tuple(idle))
            if structure is not None:
                numbers[count:] = structure.effects(block)[0]
            return replace(
                block, layout=plain, numbers=numbers, codes=(), slopes=(), offsets=(offset,)
            )

        return whiten, plain
