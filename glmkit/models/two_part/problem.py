"""Where to start the search for a two-part model's maximum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block
from glmkit.families import binomial
from glmkit.models.two_part.family import TwoPartFamily
from glmkit.solvers.irls import begin
from glmkit.solvers.likelihood_problem import LikelihoodProblem, first_step
from glmkit.solvers.task import Task


@dataclass(frozen=True, eq=False)
class TwoPartProblem(LikelihoodProblem):
    """A zero-inflated or hurdle model's likelihood on some rows."""

    family: TwoPartFamily

    @property
    def has_several_maxima(self) -> bool:
        return not self.family.hurdle

    def nearest_glm(self, part: int, free: Mask, held: Floats) -> Task:
        if part == 0:
            return super().nearest_glm(part, free, held)
        hurdle = self.family.hurdle

        def zeros(block: Block) -> Block:
            y = (block.y > 0) == hurdle
            return replace(block, y=y.astype(float), offsets=block.offsets[1:])

        return Task(self.source.map(zeros), binomial(self.family.zero_link), free, held)

    def starts(self, tasks: list[Task], shapes: Sequence[float]) -> Iterator[tuple[Floats, float]]:
        counts, zeros = tasks
        count, zero = map(first_step, tasks)
        yield count + zero, shapes[0]
        if not self.family.hurdle:  # the zeros may all be the count part's, or have no pattern
            rare = zeros.source.map(lambda block: replace(block, y=0.02 + 0.1 * block.y))
            yield _few_steps(counts) + _few_steps(replace(zeros, source=rare)), shapes[0]
            yield _few_steps(counts) + _few_steps(zeros), shapes[-1]
            yield count + zeros.held, shapes[-1]
        elif self.estimates_shape:
            yield count + zero, shapes[-1]


def _few_steps(task: Task) -> Floats:
    """Go most of the way to the maximum, and stop short of infinity if it lies there."""
    coef = first_step(task)
    for _ in range(3):
        start, sums, rank = begin(task, coef)
        if start is None:
            break
        coef = start + rank.inverse.solve(sums.score)
    return coef
