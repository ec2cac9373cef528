"""Where to start the search for a two-part model's maximum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.families import binomial
from glmkit.families.distributions import Counts
from glmkit.linalg.inverse import Inverse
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

    def starts_near(self, solution: Solution, restriction: Restriction) -> list[Start]:
        """Where the zero part is steep, its coefficients keep in proportion to a held one."""
        starts, zero = super().starts_near(solution, restriction), self.parts[1]
        held = zero & solution.kept & ~restriction.free
        if not starts or held.sum() != 1 or not self.needs_search(solution):
            return starts
        value, old = restriction.values[held][0], solution.coef[held][0]
        if value * old <= 0 or value == old:
            return starts
        steep = [zero]
        if solution.limit is not None and solution.limit.signs[held].any():
            steep.append(zero & (solution.limit.signs != 0))
        scaled = (
            np.where(each, value / old, 1) * solution.coef for each in np.unique(steep, axis=0)
        )
        return [*starts, *((coef, starts[0][1]) for coef in scaled)]

    def needs_search(self, solution: Solution) -> bool:
        return self._has_rivals(solution.inverse if solution.limit is None else None)

    def may_be_local(self, climb: Climb) -> bool:
        return self._has_rivals(climb.ascent.point.invert())

    def _has_rivals(self, inverse: Inverse | None) -> bool:
        if self.family.hurdle:
            return self.has_several_maxima
        return self.counts.observations <= THOROUGH or self._is_vague(inverse)

    def _is_vague(self, inverse: Inverse | None) -> bool:
        """Tell whether the data say little of the extra zeros, so that a few rows can decide."""
        if self.source.layout.absorbs or self.squares.count > _SEARCHED:
            return False
        return inverse is None or self.squares.variance(inverse, self.parts[1]) > _VAGUE

    def further_starts(
        self, likelihood: Likelihood, held: Floats, best: Climb | None
    ) -> Iterator[Start]:
        free, own = likelihood.free & self.parts[1], held * self.parts[1]
        inverse = None if best is None else best.ascent.point.invert()
        if self.family.hurdle or not free.any() or not self._is_vague(inverse):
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
