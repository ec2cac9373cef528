"""Sandwich covariances of the slopes, from the scores of the partialled columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.model import Model
from glmkit.core.solution import Solution
from glmkit.design.block import Block
from glmkit.errors import GlmkitError, LimitError
from glmkit.families import Working
from glmkit.inference.clusters import Clustering
from glmkit.inference.few_clusters import POWERS
from glmkit.inference.influence import leverage
from glmkit.linalg.rank import find_rank
from glmkit.models.absorbed.dummies import Dummies
from glmkit.models.absorbed.factors import Factors
from glmkit.models.absorbed.problem import AbsorbedProblem
from glmkit.models.absorbed.scoring import Scoring
from glmkit.models.absorbed.separation import without_singletons
from glmkit.models.absorbed.solution import AbsorbedSolution
from glmkit.models.absorbed.within import Within, WithinSums, equations_of, noted_terms, regress
from glmkit.models.generalized.model import Generalized
from glmkit.solvers.glm import GlmProblem, extended
from glmkit.solvers.task import RowTerms, Task, take_sums, weights_of
from glmkit.sources.source import MemorySource, Source
from glmkit.sources.totals import SAMPLE_SIZE, SampleSize

MAX_CROSSING_LEVELS = 500  # for CR2 and CR3, in the factors that are not nested in the clusters


@dataclass(frozen=True, eq=False)
class _Partialled(GlmProblem):
    """Partialled columns, with the working weights and scores of the whole model."""

    dummies: Dummies
    plain: Source  # the same rows, which are quicker to count

    is_partialled = True

    @property
    def counts(self) -> SampleSize:
        return self.plain.total(SAMPLE_SIZE)

    def working(self, solution: Solution) -> RowTerms:
        return noted_terms

    def information_without(
        self, rows: Callable[[MemorySource], Mask], columns: list[str]
    ) -> Floats:
        within = Within.raw(self.dummies.factors, self.source.layout)

        def other_sums(portion: MemorySource) -> WithinSums:
            kept = ~rows(portion)

            def row_terms(block: Block) -> Working:
                weight = noted_terms(block).weight * kept[block.start : block.start + len(block)]
                return Working(0.0, weight, np.zeros(len(block)))

            return within.sums(portion, row_terms)

        sums = self.source.portions(other_sums, columns=columns)
        every = np.ones(self.source.layout.width, bool)
        return regress(
            within, sums, equations_of(self.dummies, sums, False), every, 1e-5
        ).gram.matrix


class _SlopesAlone(Generalized):
    follows_fixest = True


@dataclass(frozen=True, eq=False)
class Slopes:
    """Makes models whose sandwiches are the dummy-variable fit's, but for fixest's factors."""

    model: Model
    problem: AbsorbedProblem
    solution: AbsorbedSolution

    def for_scores(self, kind: str, clustering: Clustering | None) -> Model:
        rows, effects = self.problem.finite_rows(self.solution), self.solution.effects
        factors = effects.factors
        if clustering is None and kind not in POWERS:
            return self._view(rows, effects.finite_rank)
        rows = without_singletons(rows, factors)  # they have no residual
        if clustering is None:
            return self._view(rows, 0, POWERS[kind])
        used, nested = _nesting(rows, factors, clustering)
        if kind in POWERS:
            return self._written_out(rows, nested)
        # As in fixest, a factor that is nested in the clusters costs no degrees of freedom.
        crossing = (span for span, inside in zip(factors.spans, nested, strict=True) if not inside)
        return self._view(rows, 1 + sum(int(used[span].sum()) - 1 for span in crossing))

    def _view(self, rows: Source, effects: int, power: float = 0.0) -> Model:
        """Give the model in the slopes alone, whose rank counts this many `effects`."""
        solution = self.solution
        assert solution.within is not None
        plain = Solution(**{each.name: getattr(solution, each.name) for each in fields(Solution)})
        kept = solution.kept if solution.limit is None else solution.limit.finite
        plain = replace(plain, kept=kept, rank=int(kept.sum()) + effects, limit=None)
        source = solution.within.source(rows, self._row_terms(power))
        return _SlopesAlone(
            self.model.design, plain, _Partialled(source, plain.family, self.problem.dummies, rows)
        )

    def _row_terms(self, power: float) -> RowTerms:
        """Make the function that gives each row's working weight and score.

        HC2 and HC3 will divide a score by a `power` of 1 - the slopes' leverage, so the dummies'
        part of the leverage is allowed for here.
        """
        solution = self.solution
        working, hats = self.problem.working(solution), leverage(self.model) if power else None
        whitened = self.problem.times(solution, solution.inverse.root)

        def row_terms(block: Block) -> Working:
            _, weight, score = working(block)
            if hats is not None:
                own = (whitened(block) ** 2).sum(axis=1) * weight / block.occurrences
                rest = 1 - hats(block)
                score = np.where(rest > 0, score * ((1 - own) / rest) ** power, 0.0)
            return Working(0.0, weight, score)

        return row_terms

    def _written_out(self, rows: Source, nested: Sequence[bool]) -> Model:
        """Give the model with columns for the factors that are not nested in the clusters.

        Only the others can be absorbed without changing CR2 (Pustejovsky and Tipton, 2018).
        """
        sizes = self.solution.effects.factors.sizes
        crossing = [j for j, inside in enumerate(nested) if not inside]
        inner = [j for j, inside in enumerate(nested) if inside]
        if (count := sum(sizes[j] for j in crossing)) > MAX_CROSSING_LEVELS:
            raise LimitError(
                f"CR2 and CR3 take up to {MAX_CROSSING_LEVELS} absorbed levels that are not nested "
                f'in the clusters, and the fit has {count:,}. Use vcov="HC1".'
            )

        def dummies(block: Block) -> Floats:
            each = [block.groupings[j].codes == np.arange(sizes[j])[:, None] for j in crossing]
            return np.vstack([np.zeros((0, len(block))), *each])

        def regrouped(block: Block) -> Block:
            return replace(block, groupings=tuple(block.groupings[j] for j in inner))

        view, family = self._view(rows, 0), self.solution.family
        source = extended(view.problem.source, count, dummies).map(regrouped)
        task = Task(
            source, family, np.append(view.solution.kept, np.ones(count, bool)), np.zeros(0)
        )
        absorbed = Dummies(source, Factors(tuple(sizes[j] for j in inner)))
        if inner:
            scoring = Scoring(task, absorbed, Within.raw(absorbed.factors, source.layout))
            regression, rank = scoring.regression_at(noted_terms)
            source = regression.within.source(source, noted_terms)
        else:
            sums = take_sums(source, noted_terms)
            assert sums.gram is not None
            rank = find_rank(sums.gram, task.free, source, weights_of(noted_terms), sums.weight)
        solution = replace(view.solution, inverse=rank.inverse)
        return replace(view, solution=solution, rows=_Partialled(source, family, absorbed, rows))


def _nesting(rows: Source, factors: Factors, clustering: Clustering) -> tuple[Mask, list[bool]]:
    """Give the levels in use, and for each factor whether each of its levels is in one cluster."""

    def extremes(portion: MemorySource) -> Floats:
        """For each way and level, a key of its clusters and minus that: merged by their maxima,
        they add up to more than 0 if the level has two."""
        ways = clustering.of_rows(portion)
        counts = portion.values(lambda block: block.copies) > 0
        used = slice(None) if counts.all() else counts
        keys = [(way.keys >> np.uint64(11)).astype(float)[way.codes[used]] for way in ways]
        found = np.full((len(ways), 2, factors.levels), -np.inf)
        for span, codes in zip(factors.spans, factors.codes(portion), strict=True):
            places = codes[used].astype(np.intp)
            for each, (greatest, least) in zip(keys, found, strict=True):
                greatest[span][places] = each  # any one of each level's
                least[span] = -np.abs(greatest[span])
                others = np.flatnonzero(greatest[span].take(places) != each)[:1]
                least[span][places[others]] = 1.0  # one such row shows that the factor crosses
        return found

    found = rows.portions(extremes, lambda a, b: np.maximum(a, b), clustering.columns)
    used, shared = np.isfinite(found[0, 0]), found.sum(axis=1) > 0
    if not used.any():
        raise GlmkitError(
            "Every row is alone in one of its levels, so there is no error to cluster."
        )
    return used, [not shared[:, span].any(axis=1).all() for span in factors.spans]
