"""Where a beta regression starts, and the information from which its errors come."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.solution import Limit
from glmkit.design.block import Block
from glmkit.families import gaussian
from glmkit.linalg.inverse import Inverse
from glmkit.models.beta.family import BetaFamily
from glmkit.solvers.likelihood import Likelihood
from glmkit.solvers.likelihood_problem import LikelihoodProblem, first_step
from glmkit.solvers.likelihood_search import Climb, Start
from glmkit.solvers.task import Task

_EDGE = 1e-3  # a response nearer than this to 0 or 1 would rule the starting values


@dataclass(frozen=True, eq=False)
class BetaProblem(LikelihoodProblem):
    """A beta likelihood on some rows."""

    family: BetaFamily

    advice = (
        "There is none if the mean fits exactly all the rows that share a precision, as in a level "
        "with one row or one value. Pool such levels, or give the precision fewer terms."
    )

    def nearest_glm(self, part: int, free: Mask, held: Floats) -> Task:
        if part:
            return super().nearest_glm(part, free, held)
        link = self.family.link

        def linked(block: Block) -> Block:
            return replace(block, y=link.link(block.y.clip(_EDGE, 1 - _EDGE)))

        return Task(self.source.map(linked), gaussian(), free, held)

    def starts(self, tasks: list[Task], shapes: Sequence[float]) -> Iterator[Start]:
        """Least squares on the link's scale, and the precision that its residuals suggest."""
        mean, link = first_step(tasks[0]), self.family.link
        coef = self.source.layout.expand(mean)

        def moments(block: Block) -> tuple[Floats, Floats]:
            mu, weights = link.inverse(block.predictor(coef)), block.prior * block.copies
            return weights @ (mu * (1 - mu)), weights @ (block.y - mu) ** 2

        widest, seen = self.source.sum(moments)
        phi = np.array([np.clip(widest / seen - 1, 1, 1e12)])
        level = self.family.precision_link.link(phi)
        constant = tasks[1].source.map(lambda block: replace(block, y=block.y + level))
        yield mean + first_step(replace(tasks[1], source=constant)), shapes[0]

    def find_limit(self, climb: Climb) -> Limit | None:
        return None  # a density gains nothing as its mean goes to 0 or 1

    def covariance(self, likelihood: Likelihood, parameters: Floats, found: Inverse) -> Inverse:
        """Invert the expected information, as betareg does."""
        expected = replace(likelihood, family=replace(self.family, expected=True))
        return expected.evaluate(parameters).invert()
