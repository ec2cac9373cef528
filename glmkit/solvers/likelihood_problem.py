"""Any `LikelihoodFamily` as a problem, solved by Newton's method."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import ClassVar, cast

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.parameters import Parameters
from glmkit.core.problem import Problem, nearby
from glmkit.core.solution import Limit, Restriction, Solution
from glmkit.design.block import Block
from glmkit.design.layout import INTERCEPT_ONLY
from glmkit.errors import ConvergenceError, one_of
from glmkit.families import Family, gaussian
from glmkit.families.likelihood import LikelihoodFamily
from glmkit.linalg.inverse import Inverse
from glmkit.linalg.rank import Rank
from glmkit.solvers import climbing
from glmkit.solvers.climbing import Squares, counted, thinned
from glmkit.solvers.irls import begin
from glmkit.solvers.likelihood import Likelihood, repeats
from glmkit.solvers.likelihood_limits import find_limit
from glmkit.solvers.likelihood_search import EXACT, Climb, Start, best_of, highest
from glmkit.solvers.maximum import fit_glm, probe_of
from glmkit.solvers.task import Task

THOROUGH = 3000  # observations; up to here, the likelihood often has several maxima
_VANISHING = 1e-6  # a shape below this is on its way to 0
_ENDLESS = 1e10  # a shape at which the score says whether infinity is a maximum


@dataclass(frozen=True, eq=False)
class LikelihoodProblem(Problem):
    """`family` has an infinite shape. If `estimates_shape`, every solve finds its own."""

    family: LikelihoodFamily
    parts: tuple[Mask, ...]
    estimates_shape: bool = False

    can_reweight = True

    advice: ClassVar[str] = "Try fewer terms, another link, or start=."  # if no maximum is found

    def solve(
        self, restriction: Restriction | None = None, start: Floats | None = None
    ) -> Solution:
        given = [] if start is None else [(start, self._shapes[0])]
        return self._solve(restriction or self.everything(), given)

    def refit(self, parent: Solution, restriction: Restriction) -> Solution:
        return self._solve(restriction, self.starts_near(parent, restriction))

    def follow(
        self, near: Sequence[Solution], restriction: Restriction, search: bool = False
    ) -> Solution:
        given = [start for fit in near for start in self.starts_near(fit, restriction)]
        return self._solve(restriction, given, search, describe=False)

    @property
    def has_several_maxima(self) -> bool:
        return self.estimates_shape and self.counts.observations <= THOROUGH

    def starts_near(self, solution: Solution, restriction: Restriction) -> list[Start]:
        """Start from another fit. A shape that has vanished cannot return, so try another too."""
        coef, shape = nearby(solution, restriction), cast(LikelihoodFamily, solution.family).shape
        if coef is None and not self.has_several_maxima:
            return []
        shapes = [shape] if shape > _VANISHING else [shape, min(self._shapes)]
        return [(solution.coef if coef is None else coef, each) for each in shapes]

    def _solve(
        self,
        restriction: Restriction,
        given: list[Start],
        search: bool = True,
        describe: bool = True,
    ) -> Solution:
        self.require_rows()
        with self.source.working(), np.errstate(all="ignore"):
            likelihood, ranks = self.restricted(restriction)
            starts = self._starts(restriction, likelihood, given)
            climbs = (self.climb(likelihood, start) for start in starts)
            best = next((climb for climb in climbs if climb.ascent.converged), None)
            if best is None or (search and self.may_be_local(best)):
                further = self.further_starts(likelihood, restriction.values, best)
                best = highest(partial(self.climb, likelihood), best, chain(starts, further))
            if best is None:
                raise ConvergenceError(
                    f"No maximum was found for the {self.family.name} model by Newton's method "
                    f"with step halving, from any start. {self.advice}"
                )
            best = self._with_or_without_shape(likelihood, best)
            return self._solution(best, ranks, restriction, describe)

    def _with_or_without_shape(self, likelihood: Likelihood, found: Climb) -> Climb:
        """Weigh a large shape against the simpler model that lies at its infinity."""
        coef, shape = found.end
        if not self.estimates_shape or shape < 1e3:
            return found
        other = math.inf
        if math.isinf(shape):
            nearly = replace(likelihood, family=self.family.at(_ENDLESS))
            if nearly.evaluate(np.append(coef, math.log(_ENDLESS))).score[-1] >= 0:
                return found
            other = max(self._shapes)
        return best_of([found, self.climb(likelihood, (coef, other))]) or found

    def may_be_local(self, climb: Climb) -> bool:
        """Tell whether it is worth looking for a higher maximum than this one."""
        return self.has_several_maxima

    def further_starts(
        self, likelihood: Likelihood, held: Floats, best: Climb | None
    ) -> Iterator[Start]:
        """Give more places to look, beside `starts`, if the best so far `may_be_local`."""
        if best is not None and best.likelihood.has_shape:
            yield best.end[0], math.inf

    @cached_property
    def squares(self) -> Squares:
        """X'X of the rows that have a weight."""
        return Squares.of(self.source, counted)

    @cached_property
    def _part_squares(self) -> list[Squares]:
        """X'X of the rows that say anything about each part."""
        family, source = self.family, self.source

        def informing(part: int) -> Squares:
            if source.sum(lambda block: not family.informs(part, block.y).all()):
                return Squares.of(source, partial(_informs, family, part))
            return self.squares

        return [informing(part) for part in range(len(self.parts))]

    def restricted(self, restriction: Restriction) -> tuple[Likelihood, list[Rank]]:
        """Give the likelihood of the free coefficients that are not aliased."""
        pairs = zip(self._part_squares, self.parts, strict=True)
        ranks, basis = [squares.rank(restriction.free & part) for squares, part in pairs], None
        kept = np.any([rank.kept for rank in ranks], axis=0)
        accurate = all(rank.inverse.accurate for rank in ranks)
        tied = [] if restriction.directions is None else [restriction.directions]
        for squares, part, rank in zip(self._part_squares, self.parts, ranks, strict=True):
            if tied and (own := squares.centred(tied[0] * part[:, None], rank)) is not None:
                tied, accurate = [np.where(part[:, None], own, tied[0])], False
        if tied or not accurate:
            basis = np.hstack([*(rank.inverse.root for rank in ranks), *tied])
        return Likelihood(self.source, self.family, self.parts, kept, basis, accurate), ranks

    @property
    def _shapes(self) -> tuple[float, ...]:
        return self.family.starting_shapes if self.estimates_shape else (math.inf,)

    def _starts(
        self, restriction: Restriction, likelihood: Likelihood, given: list[Start]
    ) -> Iterator[Start]:
        """Give coefficients and shapes to climb from, the most promising first."""
        free, held = likelihood.free, restriction.values
        given = [(np.where(free, coef, held), shape) for coef, shape in given]
        yield from sorted(given, key=partial(_depth, likelihood)) if len(given) > 1 else given
        if (sample := thinned(self.source)) is not None:
            few, part = replace(self, source=sample), replace(likelihood, source=sample)
            climb = few.climb(part, next(few._starts(restriction, part, [])), 0.5)
            if climb.ascent.converged:
                whole = replace(climb.likelihood, source=self.source)
                yield whole.split(whole.refined(climb.ascent, sample.size / self.source.size))
        tasks = [self.nearest_glm(i, free & part, held * part) for i, part in enumerate(self.parts)]
        yield from self.starts(tasks, self._shapes)

    def starts(self, tasks: list[Task], shapes: Sequence[float]) -> Iterator[Start]:
        """Give coefficients and shapes to climb from, given each part's `nearest_glm`."""
        steps = [fit_glm(t).coef if t.family.is_bounded else first_step(t) for t in tasks]
        for shape in shapes:
            yield np.sum(steps, axis=0), shape

    def nearest_glm(self, part: int, free: Mask, held: Floats) -> Task:
        """Give a generalized linear model whose coefficients are near to one part's.

        Unless a subclass knows better, the parts after the first start with a predictor of 0.
        """
        own = self.family
        if part:
            flat = self.source.map(lambda b: replace(b, y=0 * b.y, offsets=b.offsets[part:]))
            return Task(flat, gaussian(), free, held)
        glm = Family(own.name, own.link, own.variance, None, own.start, True, own.allows_zero)
        return Task(self.source, glm, free, held)

    def climb(self, likelihood: Likelihood, start: Start, enough: float = EXACT) -> Climb:
        """Go up from one start. A shape that starts at infinity stays there."""
        likelihood, parameters = likelihood.at(*start)
        enough *= min(self.counts.weight / self.counts.observations, 1)
        # With the identity link, a step's length has the parameter's own units.
        measured = [link.exponent != 1 for link in self.family.links]
        by_part, width = np.array(self.parts, float)[measured].T, len(likelihood.free)

        def size(step: Floats) -> float:
            squares = self.squares.mean_squares(step[:width, None] * by_part).max(initial=0)
            return max(math.sqrt(squares), 1.5 * float(np.abs(step[width:]).sum()))

        return Climb(likelihood, climbing.climb(likelihood.evaluate, parameters, enough, size))

    def find_limit(self, climb: Climb) -> Limit | None:
        """Describe the supremum, if the climb is on its way to one at infinity."""
        parameters, value = climb.ascent.path[-1]
        return find_limit(climb.likelihood, parameters, value, self.squares.sizes)

    def covariance(self, likelihood: Likelihood, parameters: Floats, found: Inverse) -> Inverse:
        """Give the covariance at the maximum, where `found` inverts the observed information."""
        return found

    def _solution(
        self, climb: Climb, ranks: list[Rank], restriction: Restriction, describe: bool
    ) -> Solution:
        likelihood, ascent = climb
        parameters, point, kept = ascent.parameters, ascent.point, likelihood.free
        family, inverse = likelihood.family_at(parameters), point.invert()
        is_settled = self.squares.is_settled(inverse, self.parts, self.counts.weight)
        limit = self.find_limit(climb) if describe and not is_settled else None
        if limit is not None:
            likelihood = likelihood.within(limit.finite)
            inverse = likelihood.evaluate(parameters).invert()
        inverse = self.covariance(likelihood, parameters, inverse)
        blocks = []
        if self.estimates_shape:
            error = math.sqrt(inverse.diagonal()[-1]) if likelihood.has_shape else math.nan
            shape = family.shape_name, family.shape, family.shape * error
            blocks.append(Parameters.shape(*shape, auxiliary=likelihood.has_shape))
        probes = [probe for probe in map(probe_of, ranks) if probe is not None]
        tied = 0 if restriction.directions is None else restriction.directions.shape[1]
        return Solution(
            family,
            parameters[: len(kept)],
            kept,
            int(kept.sum()) + tied,
            inverse,
            deviance=-2 * point.value,
            objective=-2 * (point.value + self._saturated),
            iterations=len(ascent.path) - 1,
            probe=np.sum(probes, axis=0) if probes else None,
            limit=limit,
            on_boundary=family.shape < _VANISHING or not (describe or is_settled),
            parameters=tuple(blocks),
        )

    @cached_property
    def _saturated(self) -> float:
        family = self.family

        def saturated(block: Block) -> float:
            rows, times = family.saturated(block.y, block.sizes), repeats(block, family)
            return float(rows.sum() if times is None else rows @ times)

        return self.source.sum(saturated)

    def _at(self, solution: Solution) -> tuple[Likelihood, Floats]:
        family = solution.family
        assert isinstance(family, LikelihoodFamily)
        likelihood = Likelihood(self.source, family, self.parts, solution.kept)
        return likelihood.at(solution.coef, family.shape)

    def loglik(self, solution: Solution) -> float:
        return -solution.objective / 2

    def score_statistic(self, restricted: Solution, free: Mask) -> float:
        with self.source.working(), np.errstate(all="ignore"):
            likelihood, parameters = self._at(restricted)
            freed = self.restricted(Restriction.to(free))[0]
            point = replace(freed, family=likelihood.family).evaluate(parameters)
            return float(point.score @ point.invert().solve(point.score))

    def scores(self, solution: Solution) -> Callable[[Block], Sequence[Floats]]:
        likelihood, parameters = self._at(solution)
        rows = likelihood.rows(parameters)
        return lambda block: [score for _, score in sorted(rows(block).first.items())]

    def residuals(self, solution: Solution, kind: str) -> Callable[[Block], Floats]:
        kind = one_of("type", kind, ("pearson", "deviance", "response"))
        likelihood, parameters = self._at(solution)
        family = likelihood.family
        finite = likelihood.etas(parameters)
        layout = self.source.layout
        limits = [solution.predictor(layout, i, part) for i, part in enumerate(self.parts)]

        def residuals(block: Block) -> Floats:
            etas = [predictor(block) for predictor in limits]
            residual = block.y - family.mean(etas)
            if kind == "response":
                return residual
            if kind == "pearson":
                size = residual / np.sqrt(family.spread(etas, block.sizes))
                size *= np.sqrt(block.prior / block.sizes)
            else:
                value = family.derivatives(finite(block), block.y, block.sizes).value
                times = repeats(block, family)
                value *= 1 if times is None else times / block.copies
                size = np.sign(residual) * np.sqrt(-2 * value.clip(max=0))
            return np.where((residual == 0) | (block.copies == 0), 0.0, size)

        return residuals

    def null_deviance(self, solution: Solution, intercept: bool) -> float:
        layout = INTERCEPT_ONLY
        for _ in self.parts[1:]:
            layout = layout.with_constant()

        def bare(block: Block) -> Block:
            return replace(block.bare(None), layout=layout, offsets=block.offsets)

        parts = tuple(np.eye(layout.width, dtype=bool))
        null = replace(self, source=self.source.map(bare, layout), parts=parts)
        return null.solve(Restriction.to(intercept | ~parts[0])).deviance


def _depth(likelihood: Likelihood, start: Start) -> float:
    """Give minus the log-likelihood, or infinity where there is none."""
    likelihood, parameters = likelihood.at(*start)
    value = likelihood.evaluate(parameters).value
    return -value if math.isfinite(value) else math.inf


def _informs(family: LikelihoodFamily, part: int, block: Block) -> Mask:
    return counted(block) & family.informs(part, block.y)


def first_step(task: Task) -> Floats:
    """Take one step of iteratively reweighted least squares, from the starting means."""
    _, sums, rank = begin(task, None)
    return task.held + rank.inverse.solve(sums.score)
