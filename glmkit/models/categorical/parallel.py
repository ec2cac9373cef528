"""Tests of proportional odds, against slopes for each threshold (Peterson and Harrell 1990)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask
from glmkit.core.solution import Restriction, Solution
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import LimitError
from glmkit.families import Link
from glmkit.families.likelihood import Derivatives, LikelihoodFamily
from glmkit.models.categorical.family import FAR, Interval, not_one_number
from glmkit.models.categorical.ordinal_problem import OrdinalProblem
from glmkit.solvers.likelihood_problem import LikelihoodProblem
from glmkit.solvers.likelihood_search import Climb

MAX_SLOPES = 2_000
_CROSSED = (
    0.5  # observations' worth of negative probability, by which the likelihood gains unfairly
)


@dataclass(frozen=True, repr=False, kw_only=True)
class CumulativeFamily(LikelihoodFamily):
    """The link of the chance of level j or lower is linear predictor j."""

    count: int = 1

    @property
    def links(self) -> tuple[Link, ...]:
        return (self.link,) * self.count

    def spread(self, etas: Sequence[Floats], sizes: Floats) -> NoReturn:
        raise not_one_number()

    def derivatives(self, etas: Sequence[Floats], y: Floats, sizes: Floats) -> Derivatives:
        far, level = np.full(len(y), FAR), y.astype(np.intp)
        ends = np.take_along_axis(np.array([-far, *etas, far]), np.array([level, level + 1]), 0)
        rows, first, second = Interval.of(self.link, *ends), {}, {}
        for j in range(self.count):
            below, above = level == j, level == j + 1
            first[j] = rows.upper * below + rows.lower * above
            second[j, j] = rows.upper_upper * below + rows.lower_lower * above
            if j:
                second[j - 1, j] = rows.lower_upper * below
        return Derivatives(rows.value, first, second)


class Departure(NamedTuple):
    """The evidence that some slopes differ between the thresholds."""

    df: int
    statistic: float
    is_score: bool  # Rao's statistic, and not the likelihood ratio


@dataclass(frozen=True, eq=False)
class NonParallel:
    """The model with an equation for each threshold, of which an ordinal fit is a restriction."""

    ordinal: OrdinalProblem
    whole: Solution  # of the slopes and thresholds

    @cached_property
    def problem(self) -> LikelihoodProblem:
        source, count = self.ordinal.with_constant, len(self.ordinal.labels)
        if count * source.layout.width > MAX_SLOPES:
            raise LimitError(
                f"The test needs {count * source.layout.width:,} coefficients, one for each column "
                f"and threshold, and the limit is {MAX_SLOPES:,}. Pool some levels of the response."
            )

        def equations(block: Block) -> Block:
            offset = None if block.offset is None else -block.offset
            return replace(block, offsets=(offset,) * count)

        family = CumulativeFamily.like(self.ordinal.family, "cumulative", count=count)
        parts = tuple(np.eye(count, dtype=bool).repeat(source.layout.width, axis=1))
        rows = source.map(equations, _repeated(source.layout, count))
        return LikelihoodProblem(rows, family, parts)

    def test(self, columns: Mask, by_score: bool) -> Departure:
        """Let some slopes differ. Where the fitted curves would cross, use the score."""
        problem, count = self.problem, len(self.ordinal.labels)
        slopes, kept = self.whole.coef[:-count], self.whole.kept[:-count]
        df = int((columns & kept).sum()) * (count - 1)
        if not df:
            return Departure(0, math.nan, False)
        start = np.column_stack([self.whole.coef[-count:], np.tile(-slopes, (count, 1))]).ravel()
        free = np.tile(np.append(True, columns & kept), count)
        tied = np.tile(np.eye(len(kept) + 1)[:, np.append(False, kept & ~columns)], (count, 1))
        restriction = Restriction(free, start * ~free, tied if tied.size else None)
        with problem.source.working(), np.errstate(all="ignore"):
            likelihood = problem.restricted(restriction)[0]
            if not by_score:
                climb = problem.climb(likelihood, (start, math.inf))
                if climb.ascent.converged and self._crossed(climb) < _CROSSED:
                    fall = self.whole.objective + 2 * climb.ascent.point.value
                    return Departure(df, max(fall, 0.0), False)
            point = likelihood.evaluate(start)
            return Departure(df, float(point.score @ point.invert().solve(point.score)), True)

    def _crossed(self, climb: Climb) -> float:
        etas, link = climb.likelihood.etas(climb.ascent.parameters), self.ordinal.family.link

        def negative(block: Block) -> float:
            chances = np.diff(link.inverse(np.array(etas(block))), axis=0)
            return float(block.copies @ -chances.clip(max=0).sum(axis=0))

        return self.problem.source.sum(negative)


def _repeated(layout: Layout, count: int) -> Layout:
    """Give the same blocks all their columns once for each of several equations."""
    shifts = layout.width * np.arange(count)[:, None]
    groups = tuple(
        replace(
            group,
            coding=sparse.csr_array(sparse.hstack([sparse.csr_array(group.coding)] * count)),
            columns=(shifts + group.columns).ravel(),
        )
        for group in layout.groups
    )
    rows, columns = np.tile(layout.rows, count), (shifts + layout.columns).ravel()
    return replace(layout, width=count * layout.width, rows=rows, columns=columns, groups=groups)
