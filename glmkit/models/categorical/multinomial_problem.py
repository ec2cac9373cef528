"""Where a multinomial fit starts, and how it can be separated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from glmkit.core.solution import Limit
from glmkit.models.categorical.family import MultinomialFamily
from glmkit.models.categorical.separation import MarginRows, find_limit
from glmkit.solvers.likelihood_problem import LikelihoodProblem
from glmkit.solvers.likelihood_search import Climb, Start
from glmkit.solvers.task import Task


@dataclass(frozen=True, eq=False)
class MultinomialProblem(LikelihoodProblem):
    """Its log-likelihood is concave, so one start will do: equal chances for all the levels."""

    family: MultinomialFamily

    def starts(self, tasks: list[Task], shapes: Sequence[float]) -> Iterator[Start]:
        parts = [self.squares.flattened(task.free, task.held, i) for i, task in enumerate(tasks)]
        yield np.sum(parts, axis=0), shapes[0]

    def find_limit(self, climb: Climb) -> Limit | None:
        levels = self.family.levels
        logits = np.eye(levels)[:, self.family.equations]
        pairs = product(range(levels), range(1, levels))
        weights = np.array([logits[own] - logits[(own + gap) % levels] for own, gap in pairs])
        kinds = np.arange(len(weights)).reshape(levels, -1).T
        likelihood, parameters = climb.likelihood, climb.ascent.parameters
        margins = MarginRows(likelihood.predictors, weights, kinds)
        return find_limit(self.source, margins, self.family.link, parameters, likelihood.free)
