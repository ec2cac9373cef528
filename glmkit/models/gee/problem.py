"""Generalized estimating equations (Liang and Zeger 1986), solved as Yan and Fine (2004) do.

From the fit under independence, estimates of the scale and correlation take turns with steps of
generalized least squares. The work is done in the coordinates in which that first fit's
information is the identity, so aliased, held and nearly dependent columns need no further care.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.core.problem import Problem
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.errors import ConvergenceError, DataError
from glmkit.families import Family
from glmkit.linalg.inverse import Inverse
from glmkit.models.gee.correlations import Correlation, NotACorrelation
from glmkit.models.gee.equations import Equations
from glmkit.solvers.glm import GlmProblem
from glmkit.sources.grouped import GroupedBlock, GroupedSource, whole_groups

MAX_ITERATIONS = 200
TOLERANCE = 1e-14  # of the last step's squared length, in standard errors


@dataclass(frozen=True, eq=False, kw_only=True)
class GeeSolution(Solution):
    """`inverse` is the model-based covariance at unit scale."""

    meat: Floats  # in the coordinates of the inverse's root
    scale: float
    alpha: Floats
    cic: float  # trace(information under independence x robust covariance)
    shrinkage: float  # what the estimates of alpha were multiplied by, to make them valid


@dataclass(frozen=True, eq=False)
class GeeProblem(Problem):
    """A family and a working correlation, on blocks whose groupings are the ids and the waves."""

    family: Family
    correlation: Correlation
    ids: int  # how many there are
    places: Integers | None  # of each wave's code in time, if the correlation needs the waves

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "clusters"}

    @cached_property
    def glm(self) -> GlmProblem:
        """The same rows, taken to be independent."""
        return GlmProblem(self.source, self.family)

    @cached_property
    def clusters(self) -> GroupedSource:
        """The rows of positive weight, by cluster and then by wave."""

        places = self.places

        def used(block: Block) -> Block:
            if places is not None:
                ids, waves = block.groupings
                waves = waves._replace(codes=places.take(waves.codes))
                block = replace(block, groupings=(ids, waves))
            return block.with_weight()

        wave = None if places is None else lambda block: block.groupings[1].codes
        rows, width = self.source.map(used), self.source.layout.width
        return whole_groups(rows, lambda block: block.groupings[0].codes, self.ids, wave, width)

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """The number of clusters, and of rows in the largest."""
        tiles = self.clusters.each(lambda tile: (len(tile.runs), tile.runs.sizes.max()))
        return sum(count for count, _ in tiles), int(max(size for _, size in tiles))

    def repeated_visits(self) -> list[tuple[int, int]]:
        """Find some ids and places in time that two rows share."""

        def first_repeat(tile: GroupedBlock) -> list[tuple[int, int]]:
            ids, waves = (grouping.codes for grouping in tile.groupings)
            repeats = np.flatnonzero((ids[1:] == ids[:-1]) & (waves[1:] == waves[:-1]))
            return [(ids[row], waves[row]) for row in repeats[:1]]

        return self.clusters.sum(first_repeat) if self.places is not None else []

    def equations(self, solution: Solution) -> Equations:
        """Give the equations about a solution, in the coordinates of its inverse's root."""
        root = solution.inverse.dense().root
        return Equations.about(solution.coef, root, self.clusters, self.family, self.correlation)

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> GeeSolution:
        first = self.glm.solve(restriction, start)
        if first.limit is not None:
            raise Separated(first)
        with self.source.working(), np.errstate(all="ignore"):
            return self._iterate(first, self.equations(first))

    def _iterate(self, first: Solution, equations: Equations) -> GeeSolution:
        change, step, length = equations.origin, equations.origin, math.inf
        is_exact, shrinkage, has_retried = first.pearson == 0, 1.0, False
        for iteration in range(1, MAX_ITERATIONS + 1):
            scale, products = equations.moments(change)
            if not math.isfinite(scale):
                step /= 2
                change -= step
                continue
            if iteration == 1:
                first_scale = scale
            scale = 0.0 if is_exact else scale
            alpha = self.correlation.estimate(products / (scale or math.nan), equations.counts[1])
            shrinkage, information, score = _scoring(equations, change, alpha, shrinkage)
            try:
                root = np.linalg.inv(np.linalg.cholesky(information)).T
            except np.linalg.LinAlgError:
                break
            score = score @ root if scale else 0 * score
            step, before, length = root @ score, length, float(score @ score)
            change += step
            stalled = before <= length < 1e-6 * scale  # at the rounding error of the residuals
            if length > TOLERANCE * scale and not stalled:
                continue
            if shrinkage < 1 and not has_retried:  # only the early estimates may have needed it
                shrinkage, has_retried = 1.0, True
                continue
            alpha = alpha * shrinkage + 0.0
            meat, deviance = equations.meat(change, alpha)
            meat = root.T @ meat @ root if scale else 0 * meat
            return GeeSolution(
                self.family,
                first.coef + equations.root @ change,
                first.kept,
                first.rank,
                Inverse(equations.root @ root, accurate=first.inverse.accurate),
                deviance,
                objective=math.nan,
                iterations=iteration,
                pearson=scale * equations.counts[0],
                probe=first.probe,
                meat=meat,
                scale=scale,
                alpha=alpha,
                shrinkage=shrinkage,
                cic=float(np.trace(root @ meat @ root.T) / first_scale),
            )
        if first.on_boundary or not math.isfinite(scale):
            raise ConvergenceError(
                f"The estimating equations lead to means that the {self.family.link.name} link "
                "does not allow. Use another link or, for risk ratios, family=poisson."
            )
        raise ConvergenceError(
            f"The estimating equations with corstr={self.correlation.name!r} did not settle in "
            f"{iteration} iterations. A simpler corstr is just as valid, as the errors are robust."
        )

    def residuals(self, solution: Solution, kind: str) -> Callable[[Block], Floats]:
        return self.glm.residuals(solution, kind)


def _scoring(
    equations: Equations, change: Floats, alpha: Floats, shrinkage: float
) -> tuple[float, Floats, Floats]:
    """Shrink alpha until it gives a correlation matrix. Give the factor, information and score.

    Chance often puts a single correlation below the least that the largest cluster allows. Near
    that bound the cluster would take all the weight, so such an estimate goes to 0.
    """
    while True:
        try:
            return shrinkage, *equations.scoring(change, alpha * shrinkage)
        except NotACorrelation:
            shrinkage *= 0.0 if len(alpha) == 1 and -1 < alpha[0] < 0 else 0.9


class Separated(DataError):
    """The equations have no finite root. It holds the fit under independence, which shows why."""

    def __init__(self, solution: Solution) -> None:
        super().__init__("Some coefficients are infinite, so the equations have no solution.")
        self.solution = solution
