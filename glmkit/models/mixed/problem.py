"""What the problems of all mixed models share: given the random effects, each is a GLM."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from glmkit.arrays import Floats
from glmkit.core.problem import Problem
from glmkit.core.solution import Solution
from glmkit.design.block import Block
from glmkit.models.mixed.profiles import ComponentLimits
from glmkit.models.mixed.random_part import conditional_shift
from glmkit.models.mixed.solution import MixedSolution
from glmkit.models.mixed.structure import RandomStructure
from glmkit.solvers.glm import GlmProblem

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class MixedProblem(Problem):
    """Rows with random terms."""

    structure: RandomStructure

    @abstractmethod
    def component_limits(self, solution: MixedSolution, level: float) -> ComponentLimits:
        """Give profile intervals for the standard deviations and correlations."""

    def residuals(self, solution: Solution, kind: str) -> Callable[[Block], Floats]:
        return _given_modes(solution, self._glm(solution).residuals(solution, kind))

    def precisions(self, solution: MixedSolution) -> Callable[[Block], Floats]:
        """Make the function that gives each row's information about its linear predictor."""
        working = _given_modes(solution, self._glm(solution).working(solution))
        variance = solution.sigma**2
        return lambda block: working(block).weight / variance

    def _glm(self, solution: Solution) -> GlmProblem:
        return GlmProblem(self.source, solution.family)


def _given_modes(solution: Solution, function: Callable[[Block], T]) -> Callable[[Block], T]:
    """Make a GLM's function see the conditional modes as part of the offset."""
    assert isinstance(solution, MixedSolution)
    terms = solution.terms

    def shifted(block: Block) -> T:
        shift = conditional_shift(terms, block)
        offset = shift if block.offset is None else shift + block.offset
        return function(replace(block, offsets=(offset,)))

    return shifted
