"""A generalized linear mixed model as a problem."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.parameters import Parameters
from glmkit.core.problem import nearby
from glmkit.core.solution import Restriction, Solution
from glmkit.design import Grouping
from glmkit.design.block import Block
from glmkit.errors import GlmkitError
from glmkit.linalg.inverse import Inverse
from glmkit.models.mixed.comparing import variance_blocks
from glmkit.models.mixed.conditional import Conditional
from glmkit.models.mixed.generalized_checks import check_information
from glmkit.models.mixed.generalized_search import Maximum, maximise
from glmkit.models.mixed.laplace import Laplace
from glmkit.models.mixed.marginal import MarginalLikelihood
from glmkit.models.mixed.problem import MixedProblem
from glmkit.models.mixed.profiles import ComponentLimits, component_limits
from glmkit.models.mixed.quadrature import Quadrature
from glmkit.models.mixed.solution import MixedSolution
from glmkit.models.mixed.whitening import Whitening
from glmkit.models.negative_binomial.problem import DistinctCounts
from glmkit.solvers.glm import GlmProblem
from glmkit.solvers.semidefinite import Variances
from glmkit.solvers.separation import without_separated
from glmkit.sources.grouped import GroupedSource, whole_groups
from glmkit.sources.source import MemorySource, Source

# Where the searches of a small problem start, as multiples of a row's noise. It can have one
# maximum on the boundary and another inside.
_STARTS = (0.4, 1.5, 0.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralizedSolution(MixedSolution):
    """With the approximation that was used."""

    points: int  # on each axis; 1 for Laplace's
    unsettled: float = 0.0  # what more points would change in the log-likelihood, if anything
    whitening: Whitening | None = None


@dataclass(frozen=True, eq=False)
class GeneralizedProblem(MixedProblem):
    """`points` is nAGQ, or None for as many as it takes."""

    groupings: tuple[Grouping, ...]
    conditional: Conditional
    points: int | None

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> GeneralizedSolution:
        return self._solve(restriction, start, None)

    def refit(self, parent: Solution, restriction: Restriction) -> Solution:
        assert isinstance(parent, MixedSolution)
        # A profile follows its parent's maximum. Without a term, the best may lie anywhere.
        follows = parent.variances if restriction.values.any() else None
        return self._solve(restriction, nearby(parent, restriction), follows)

    def loglik(self, solution: Solution) -> float:
        return -solution.objective / 2 if math.isfinite(self._constant) else self._constant

    def scores(self, solution: Solution) -> Callable[[Block], Sequence[Floats]]:
        """A group's rows add up to its exact score, in the variances as well."""
        assert isinstance(solution, GeneralizedSolution)
        assert solution.variances is not None
        if not isinstance(self.source, MemorySource):
            raise GlmkitError(
                "Clustered errors for glmer() need its rows in memory, and these are on Dask. "
                "Use the model's own errors, or geeglm()."
            )
        scores = self.likelihood_at(solution).scores(solution.variances)
        return lambda block: list(scores[:, block.start : block.start + len(block)])

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        """With the information of the working linear model, which is never negative."""
        assert isinstance(restricted, GeneralizedSolution)
        assert restricted.variances is not None
        with self.source.working(), np.errstate(all="ignore"):
            whitening = self._whitening(Restriction.to(free))
            if whitening.glm.limit is not None:
                raise GlmkitError("These data are separated. Use the likelihood-ratio test.")
            at = Variances(whitening.free(restricted.coef), restricted.variances.roots)
            likelihood = self._likelihood(whitening, restricted.points)
            gradient, information = likelihood(at).derivatives()
            own = slice(len(at.free))
            return float(gradient[own] @ np.linalg.solve(information[own, own], gradient[own])) / 2

    def component_limits(self, solution: MixedSolution, level: float) -> ComponentLimits:
        assert isinstance(solution, GeneralizedSolution)
        assert solution.variances is not None
        with self.source.working(), np.errstate(all="ignore"):
            likelihood = self.likelihood_at(solution)
            if self.points is None:
                likelihood.refine()  # an upper limit's wider effects need more points
            with_sigma = not solution.family.fixed_dispersion
            return component_limits(
                self.structure, likelihood, solution.variances, level, last_is_residual=with_sigma
            )

    def likelihood_at(self, solution: GeneralizedSolution) -> MarginalLikelihood:
        """Give the function whose maximum a solution is."""
        assert solution.whitening is not None
        return self._likelihood(solution.whitening, solution.points)

    @cached_property
    def _constant(self) -> float:
        return self.source.sum(self.conditional.constant)

    @cached_property
    def _tiles(self) -> GroupedSource:
        """The rows, with each level of the one grouping factor whole."""
        levels = self.structure.pattern.levels[0]
        sizes = self.source.sum(lambda b: np.bincount(b.groupings[0].codes, minlength=levels))
        ranks = np.empty(levels, np.int32)  # sums over groups are quickest in order of size
        ranks[np.argsort(sizes, kind="stable")] = np.arange(levels)
        return whole_groups(self.source, lambda b: ranks.take(b.groupings[0].codes), levels)

    def _solve(
        self, restriction: Restriction | None, start: Floats | None, near: Variances | None
    ) -> GeneralizedSolution:
        with self.source.working(), np.errstate(all="ignore"):
            whitening = self._whitening(restriction)
            likelihood = self._likelihood(whitening, self.points or 1)
            starts = self._starts(whitening)
            searches = len(starts) if self.source.is_small and near is None else 1
            if start is not None:
                hint = Variances(whitening.free(start), (near or starts[0]).roots)
                if near is not None or likelihood(hint).value < likelihood(starts[0]).value:
                    starts.insert(0, hint)
            if restriction is None and whitening.glm.limit is None:
                check_information(likelihood(starts[0]), likelihood, self.groupings)
            best = maximise(likelihood, starts, searches, settle=self.points is None)
            return self._solution(whitening, likelihood, best)

    def _whitening(self, restriction: Restriction | None) -> Whitening:
        return Whitening.find(GlmProblem(self.source, self.conditional.family), restriction)

    def _likelihood(self, whitening: Whitening, points: int) -> MarginalLikelihood:
        structure, conditional, limit = self.structure, self.conditional, whitening.glm.limit
        has_one_factor = len(structure.pattern.levels) == 1
        source: Source = self._tiles if has_one_factor else self.source
        if limit is not None:
            source = without_separated(source, limit.direction)
        tally = DistinctCounts(np.zeros(0), np.zeros(0))
        if conditional.has_shape:
            tally = source.sum(conditional.tally, DistinctCounts.merged)
        whiten, layout = whitening.change(source.layout, structure if has_one_factor else None)
        if not has_one_factor:
            as_one = whole_groups(source.map(whiten, layout), lambda b: np.zeros(len(b), int), 1)
            (block,) = as_one.each(lambda block: block)
            return Laplace(block, structure, conditional, tally)
        tiles = source.map(whiten, layout, keep=True)
        assert isinstance(tiles, GroupedSource)
        rows, noise = self.counts.observations, whitening.noise or 1.0
        return Quadrature(tiles, structure, conditional, tally, rows, noise, points)

    def _starts(self, whitening: Whitening) -> list[Variances]:
        free, shape = np.zeros(whitening.basis.shape[1]), []
        if self.conditional.has_shape:
            shape.append(np.sqrt([[whitening.dispersion / 2 if whitening.noise else 0.0]]))
        size = whitening.noise / math.sqrt(sum(self.structure.pattern.widths))
        return [
            Variances(free, (*self.structure.identity_roots(size * s), *shape)) for s in _STARTS
        ]

    def _solution(
        self, whitening: Whitening, likelihood: MarginalLikelihood, best: Maximum
    ) -> GeneralizedSolution:
        at, glm, basis, count = best.at, whitening.glm, whitening.basis, len(best.at.free)
        terms, root = self.structure.fitted(likelihood.random_part(at), best.modes), best.root
        errors = np.linalg.norm(root, axis=1)
        # Averages over the random effects take their errors from the search's own parameters.
        entries = at.vector[count:], errors[count:]
        parameters = [
            *variance_blocks(terms, [grouping.correlated for grouping in self.groupings]),
            Parameters(
                "search", *entries, 0, tuple(map(str, range(len(entries[0])))), auxiliary=True
            ),
        ]
        conditional = self.conditional
        if conditional.has_shape:
            conditional = conditional.at_shape(float(1 / at.vector[-1]))
            parameters.append(conditional.parameter(float(errors[-1])))
        constant = self._constant if math.isfinite(self._constant) else 0.0
        solution = GeneralizedSolution(
            conditional.family,
            glm.coef + basis @ at.free,
            glm.kept,
            glm.rank,
            Inverse(np.vstack([basis @ root[:count], root[count:]]), None, glm.inverse.accurate),
            deviance=math.nan,
            objective=best.value - 2 * constant,
            iterations=best.iterations,
            probe=glm.probe,
            limit=glm.limit,
            parameters=tuple(parameters),
            terms=terms,
            sigma=math.sqrt(conditional.dispersion),
            variances=at,
            points=likelihood.points,
            unsettled=best.unsettled,
            whitening=whitening,
        )
        residuals = self.residuals(solution, "deviance")
        deviance = self.source.sum(lambda block: float(block.copies @ residuals(block) ** 2))
        return replace(solution, deviance=deviance)
