"""Counting the people, events and exposure in each level of a factor."""

from collections.abc import Mapping

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Comparison, Model
from glmkit.design.block import Block
from glmkit.inference.grid import keyword_values, prediction_columns
from glmkit.sources.source import MemorySource


def tallies(
    model: Model, arrays: Mapping[str, object], variables: list[int], exposed: bool
) -> list[dict[str, Floats]]:
    """Give the totals of all the rows, and then those by level of some of the design's factors.

    `arrays` are the offset and exposure, if they were given as such.
    """
    design, family = model.design.without_groupings(), model.family
    sizes = [1, *(len(design.variables[v].levels or ()) for v in variables)]
    has_events = len(design.response_levels or ()) <= 2 and (
        family.takes_counts or model.gives_risks
    )
    names = ["N", *(["Events"] if has_events else []), *(["Exposure"] if exposed else [])]
    # Without a likelihood, a binomial's weights are not its trials.
    weights_are_trials = (
        has_events and family.takes_proportions and model.comparison is not Comparison.WALD
    )

    def by_row(block: Block) -> Floats:
        people = block.copies
        if weights_are_trials or block.trials is not None:
            people = people * block.sizes
        exposure = np.ones(len(block)) if block.offset is None else np.exp(block.offset)
        found = {"N": people, "Events": people * block.y, "Exposure": people * exposure}
        return np.column_stack([found[name] for name in names])

    def totals(rows: MemorySource) -> Floats:
        values, given = rows.values(by_row), keyword_values(design, rows, arrays) if arrays else {}
        codes = [np.zeros(len(values), int)]
        if variables:
            columns = {name: rows.column(name).array for name in prediction_columns(design)}
            frame = design.encode(columns, **{name: given[name] for name in arrays})  # type: ignore[arg-type]
            codes += [frame.values[v] for v in variables]
        pairs = zip(codes, sizes, strict=True)
        return np.hstack([[np.bincount(c, each, size) for each in values.T] for c, size in pairs])

    parts = np.split(model.problem.source.portions(totals), np.cumsum(sizes)[:-1], axis=1)
    return [dict(zip(names, part.round(8), strict=True)) for part in parts]
