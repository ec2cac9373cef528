"""Where to start the search for a two-part model's maximum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.families import binomial
from glmkit.families.distributions import Counts
from glmkit.models.two_part.edges import edge_starts, inward_of
from glmkit.models.two_part.family import TwoPartFamily
from glmkit.solvers.irls import begin
from glmkit.solvers.likelihood import Likelihood
from glmkit.solvers.likelihood_problem import THOROUGH, LikelihoodProblem, first_step
from glmkit.solvers.likelihood_search import Climb, Start
from glmkit.solvers.task import Task

_VAGUE = 0.1  # the mean variance of the zero part's linear predictor
_SEARCHED = 20_000  # rows


@dataclass(frozen=True, eq=False)
class TwoPartProblem(LikelihoodProblem):
    """A zero-inflated or hurdle model's likelihood on some rows."""

    family: TwoPartFamily

    @property
    def has_several_maxima(self) -> bool:
        return not self.family.hurdle or super().has_several_maxima

    def nearest_glm(self, part: int, free: Mask, held: Floats) -> Task:
        if part == 0:
            return super().nearest_glm(part, free, held)
        hurdle = self.family.hurdle

        def zeros(block: Block) -> Block:
            y = (block.y > 0) == hurdle
            return replace(block, y=y.astype(float), offsets=block.offsets[1:])

        return Task(self.source.map(zeros), binomial(self.family.zero_link), free, held)

    def starts(self, tasks: list[Task], shapes: Sequence[float]) -> Iterator[Start]:
        counts, zeros = tasks
        count, zero = map(first_step, tasks)
        yield count + zero, shapes[0]
        if not self.family.hurdle:  # the zeros may all be the count part's, or have no pattern
            rare = zeros.source.map(lambda block: replace(block, y=0.02 + 0.1 * block.y))
            fitted = _few_steps(counts)
            yield fitted + first_step(replace(zeros, source=rare)), shapes[0]
            yield count + zeros.held, shapes[-1]
        elif self.estimates_shape:
            yield count + zero, shapes[-1]

    def start_near(self, solution: Solution, restriction: Restriction) -> Start | None:
        """If a coefficient of a step in the zero part is held, the step becomes a ramp."""
        start = super().start_near(solution, restriction)
        zero, limit = self.parts[1], solution.limit
        if start is None or limit is None:
            return start
        held = zero & ~restriction.free & (limit.signs != 0)
        ratios = restriction.values[held] / solution.coef[held]
        if len(ratios) != 1 or not 0 < ratios[0] < np.inf:
            return start
        return np.where(zero & (limit.signs != 0), ratios[0], 1) * solution.coef, start[1]

    def may_be_local(self, climb: Climb) -> bool:
        if self.family.hurdle:
            return super().may_be_local(climb)
        return self.counts.observations <= THOROUGH or self._is_vague(climb)

    def _is_vague(self, climb: Climb | None) -> bool:
        """Tell whether the data say little of the extra zeros, so that a few rows can decide."""
        if self.source.layout.absorbs or self.squares.count > _SEARCHED:
            return False
        if climb is None:
            return True
        return self.squares.variance(climb.ascent.point.invert(), self.parts[1]) > _VAGUE

    def further_starts(
        self, likelihood: Likelihood, held: Floats, best: Climb | None
    ) -> Iterator[Start]:
        free, own = likelihood.free & self.parts[1], held * self.parts[1]
        if self.family.hurdle or not free.any() or not self._is_vague(best):
            return
        if best is None:
            task = self.nearest_glm(0, likelihood.free & self.parts[0], held * self.parts[0])
            count, shape = _few_steps(task), self._shapes[0]
        else:
            count, shape = best.end[0] * self.parts[0], best.end[1]
        unit = np.eye(len(free))[:, free]
        columns = self.source.layout.expand(np.column_stack([own, unit]))
        counts = self.source.layout.expand(count)

        def rows(block: Block) -> list[Floats]:
            block = block.take(np.flatnonzero(block.copies))
            mean = np.exp(block.predictor(counts).clip(-5, 5))
            gain = -Counts(max(shape, 0.1)).log_mass(np.zeros(1), mean) * block.prior * block.copies
            return [np.column_stack([block.y, gain, block.times(columns)])]

        table = np.vstack(self.source.sum(rows))
        positive, zeros = table[table[:, 0] > 0], table[table[:, 0] == 0]
        none = count + own + 30 * unit @ inward_of(positive[:, 2:])
        counts_only = likelihood.within(likelihood.free & ~free)
        plain = self.climb(counts_only, (none, self._shapes[0]), 0.05)
        is_plain = plain.ascent.converged and not own.any()
        lead = best.height - plain.height if best is not None and is_plain else 0.0
        for zero in edge_starts(positive[:, 2:], zeros[:, 2:], zeros[:, 1], lead):
            yield count + own + unit @ zero, self._shapes[0]


def _few_steps(task: Task) -> Floats:
    """Go most of the way to the maximum, and stop short of infinity if it lies there."""
    coef = first_step(task)
    for _ in range(3):
        start, sums, rank = begin(task, coef)
        if start is None:
            break
        coef = start + rank.inverse.solve(sums.score)
    return coef
