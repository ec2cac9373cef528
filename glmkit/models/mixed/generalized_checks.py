"""Generalized mixed models that the data cannot identify, each refused with the reason."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from glmkit.arrays import Floats
from glmkit.design import Grouping
from glmkit.design.block import Block
from glmkit.errors import DataError, LimitError
from glmkit.families import Family, gaussian
from glmkit.linalg.rank import generic_weights
from glmkit.models.mixed.marginal import MarginalDeviance, MarginalLikelihood
from glmkit.models.mixed.structure import RandomStructure
from glmkit.solvers.glm import GlmProblem
from glmkit.sources.source import Source

MAX_COLUMNS = 1_000
MAX_CELLS = 1_000_000_000  # rows x fixed effects, which take 8 GB once they are whitened


def check_size(columns: int, rows: float) -> None:
    """Refuse fixed effects that would not fit in memory as dense columns."""
    if columns > MAX_COLUMNS or columns * rows > MAX_CELLS:
        raise LimitError(
            f"The model has {columns:,} fixed effects. The limit is {MAX_COLUMNS:,} and, in "
            f"memory, {MAX_CELLS:,} for their number times the rows. Make a factor with many "
            "levels a random term, or pool its rare levels."
        )


def check_groupings(
    source: Source, family: Family, groupings: Sequence[Grouping], structure: RandomStructure
) -> None:
    """Refuse a random intercept whose variance is infinite, or that has nothing to explain."""
    for index, grouping in enumerate(groupings):
        if "(Intercept)" in grouping.names:
            if family.takes_proportions:
                _check_outcomes(source, index, grouping)
            if source.layout.width >= len(grouping.levels):
                _check_not_fixed(source, index, grouping)
    chain = [stage.factor for stage in structure.pattern.chain]
    nested = [g for g, term in zip(groupings, structure.terms, strict=True) if term.factor in chain]
    for one, other in combinations(nested, 2):
        alike = len(one.levels) == len(other.levels) and set(one.names) == set(other.names)
        if alike:
            raise DataError(
                f"The terms for {one.label} and {other.label} group the rows alike, so the data "
                "cannot tell their variances apart. Drop one of them."
            )


def _check_outcomes(source: Source, index: int, grouping: Grouping) -> None:
    levels = len(grouping.levels)

    def totals(block: Block) -> Floats:
        codes, weights = block.groupings[index].codes, 1 if block.weights is None else block.weights
        return np.array([np.bincount(codes, y * weights, levels) for y in (block.y, 1 - block.y)])

    events, failures = source.sum(totals)
    if (events * failures).any() or not (events.any() and failures.any()):
        return
    if (events + failures).max() <= 1:
        raise DataError(
            f"Each level of {grouping.label} has one yes/no outcome, which says nothing of a "
            "variance between levels. Drop its random term, or use glm()."
        )
    raise DataError(
        f"The outcome never varies within a level of {grouping.label}, so the likelihood is "
        "highest at an infinite variance between levels. Keep one row for each level and use "
        f'glm(), or use glm() with cluster="{grouping.label}" for the errors.'
    )


def _check_not_fixed(source: Source, index: int, grouping: Grouping) -> None:
    values = generic_weights(len(grouping.levels))

    def as_response(block: Block) -> Block:
        return replace(block, y=values[block.groupings[index].codes], offsets=(None,))

    problem = GlmProblem(source.map(as_response), gaussian())
    if problem.solve().deviance < 1e-16 * problem.counts.weight:
        raise DataError(
            f"The fixed effects already give each level of {grouping.label} its own intercept, "
            "which leaves that variance nothing to explain. Keep it as a fixed or as a random "
            "effect, but not as both."
        )


def check_information(
    point: MarginalDeviance, likelihood: MarginalLikelihood, groupings: Sequence[Grouping]
) -> None:
    """Refuse variances of one factor that the likelihood depends on only in combination."""
    if len(likelihood.structure.pattern.levels) > 1 or not point.information.size:
        return
    sizes = [span.stop - span.start for _, span in likelihood.structure.components]
    stop = len(point.gradient) - likelihood.conditional.has_shape
    own = slice(stop - sum(size * (size + 1) // 2 for size in sizes), stop)
    information = point.information[own, own]
    scale = np.sqrt(np.abs(information.diagonal())).clip(1e-150)
    if np.abs(np.linalg.eigvalsh(information / np.outer(scale, scale))).min() < 1e-12:
        raise DataError(
            f"The data cannot tell apart the variances for {groupings[0].label}: different values "
            "give the same likelihood. A slope's column may never vary within a level, or two "
            "terms may hold the same effect. Drop a term or a slope."
        )
