"""A linear mixed model as a problem. Once the cross-products are taken, no fit needs the rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.parameters import Parameters
from glmkit.core.solution import Restriction, Solution
from glmkit.design import Grouping
from glmkit.design.block import Block
from glmkit.errors import DataError
from glmkit.families import as_family
from glmkit.linalg.inverse import Inverse
from glmkit.models.mixed.comparing import variance_blocks
from glmkit.models.mixed.cross_products import CrossProducts
from glmkit.models.mixed.deviance import Deviance, DevianceAt
from glmkit.models.mixed.identification import (
    check_counts,
    check_information,
    check_overlap,
    flat_direction,
)
from glmkit.models.mixed.linear_search import by_moments, descend, independent_effects, search
from glmkit.models.mixed.problem import MixedProblem
from glmkit.models.mixed.profiles import ComponentLimits, component_limits
from glmkit.models.mixed.satterthwaite import Satterthwaite, covariance_errors
from glmkit.models.mixed.solution import MixedSolution
from glmkit.models.mixed.structure import RandomStructure
from glmkit.solvers.semidefinite import Variances
from glmkit.solvers.variances import Minimum
from glmkit.sources.source import Source


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearSolution(MixedSolution):
    """With the criterion that was used, and the degrees of freedom that follow from it."""

    reml: bool
    satterthwaite: Satterthwaite


@dataclass(frozen=True, eq=False)
class LinearProblem(MixedProblem):
    """The rows of `lmer`, and its criterion. Sub-models are always fitted by maximum likelihood."""

    groupings: Sequence[Grouping]
    deviance: Deviance

    @classmethod
    def on(cls, source: Source, groupings: Sequence[Grouping], reml: bool) -> Self:
        """Take the cross-products of the rows."""

        def sizes(block: Block) -> tuple[float, float]:
            if block.weights is None:
                return len(block), 0.0
            copies = block.copies
            return copies.sum(), float(copies @ np.log(np.where(copies > 0, block.prior, 1)))

        with source.working(), np.errstate(all="ignore"):
            observations, log_weights = map(float, source.sum(sizes))
            if not observations:
                raise DataError("Every row has zero weight, so there is nothing to fit.")
            structure = RandomStructure.learn(groupings, source)
            products = CrossProducts.take(source, structure)
        deviance = Deviance(structure, products, observations, log_weights, reml)
        check_counts(deviance, groupings, source)
        return cls(source, structure, groupings, deviance)

    @cached_property
    def by_likelihood(self) -> "LinearProblem":
        """The same rows, with maximum likelihood as the criterion."""
        if not self.deviance.reml:
            return self
        return replace(self, deviance=replace(self.deviance, reml=False))

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> LinearSolution:
        with self.deviance.working():
            return self._solution(search(self._near_minimum(restriction)))

    def _near_minimum(self, restriction: Restriction | None) -> DevianceAt:
        """A point holds several large arrays, so none is kept once it has been left."""
        if restriction is not None:
            return by_moments(independent_effects(self._restricted(restriction)))
        near = by_moments(self._first_point())
        if flat_direction(near.derivatives()[1]) is not None:
            check_information(self._first_point(), self.groupings)
        return near

    def _first_point(self) -> DevianceAt:
        point = independent_effects(self.deviance)
        check_overlap(point, self.groupings)
        return point

    def refit(self, parent: Solution, restriction: Restriction) -> LinearSolution:
        if not restriction.values.any():  # dropping a term can move the variances far
            return self.solve(restriction)
        with self.deviance.working():
            found = descend(self._restricted(restriction)(_variances(parent)))
        return self._solution(found) if found.converged else self.solve(restriction)

    def _restricted(self, restriction: Restriction | None) -> Deviance:
        if restriction is None:
            return self.deviance
        products = self.deviance.products.restricted(restriction, self.source)
        return replace(self.deviance, products=products, reml=False)

    def _solution(self, found: Minimum[DevianceAt]) -> LinearSolution:
        point, products = found.point, found.point.deviance.products
        sigma = math.sqrt(point.variance)
        root, terms = sigma * point.coef_root, self.structure.fitted(found.at, point.modes, sigma)
        blocks = variance_blocks(terms, [grouping.correlated for grouping in self.groupings])
        return LinearSolution(
            as_family("gaussian"),
            point.coef,
            products.rank.kept,
            products.basis.shape[1],
            Inverse(root, accurate=products.rank.inverse.accurate),
            deviance=point.value,
            objective=point.value,
            iterations=found.iterations,
            probe=products.probe,
            parameters=(*blocks, Parameters("sigma", np.array([sigma]), np.array([np.nan]), 1)),
            terms=terms,
            sigma=sigma,
            variances=found.at,
            reml=point.deviance.reml,
            satterthwaite=Satterthwaite(root, partial(covariance_errors, point.deviance, found.at)),
        )

    def loglik(self, solution: Solution) -> float:
        return -solution.objective / 2

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        assert isinstance(restricted, MixedSolution)
        freed = self._restricted(Restriction.to(free))(_variances(restricted))
        return self.deviance.observations * (1 - freed.variance / restricted.sigma**2)

    def scores(self, solution: Solution) -> Callable[[Block], Sequence[Floats]]:
        """V^-1 (y - X b) is W times the conditional residuals, to be summed over whole groups."""
        assert isinstance(solution, MixedSolution)
        residuals, variance = self.residuals(solution, "response"), solution.sigma**2
        return lambda block: [residuals(block) * block.prior * block.occurrences / variance]

    def component_limits(self, solution: Solution, level: float) -> ComponentLimits:
        """Profile the likelihood, as lme4 does for a REML fit too."""
        with self.deviance.working():
            problem = self.by_likelihood
            best = problem.deviance(_variances(solution if problem is self else problem.solve()))
            start = Variances(np.log([best.variance]), best.at.roots)
            return component_limits(self.structure, problem.deviance, start, level, log_variance=0)


def _variances(solution: Solution) -> Variances:
    assert isinstance(solution, MixedSolution)
    assert solution.variances is not None
    return solution.variances
