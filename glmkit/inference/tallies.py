"""Counting the people, events and exposure in each level of a factor."""

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Comparison, Model
from glmkit.design.block import Block
from glmkit.inference.counterfactuals import Population, Rows


def tallies(population: Population, variables: list[int], exposed: bool) -> list[dict[str, Floats]]:
    """Give the totals of all the rows, and then those by level of some of the design's factors."""
    model = population.model.without_rows()
    sizes = [1, *(len(model.design.variables[v].levels or ()) for v in variables)]
    names = ["N", *(["Events"] if _has_events(model) else []), *(["Exposure"] if exposed else [])]

    def by_row(block: Block) -> Floats:
        people, y = block.copies, block.y
        # Without a likelihood, a binomial's weights are not its trials.
        if model.family.takes_proportions and (
            model.comparison is not Comparison.WALD or block.trials is not None
        ):
            people = people * block.sizes
        exposure = np.ones(len(y)) if block.offset is None else np.exp(block.offset)
        found = {"N": people, "Events": people * y, "Exposure": people * exposure}
        return np.column_stack([found[name] for name in names])

    def totals(rows: Rows) -> Floats:
        values, frame = rows.source.values(by_row), rows.encode() if variables else None
        codes = [np.zeros(len(values), int), *(frame.values[v] for v in variables if frame)]
        pairs = zip(codes, sizes, strict=True)
        return np.hstack([[np.bincount(c, each, size) for each in values.T] for c, size in pairs])

    parts = np.split(population.total(totals), np.cumsum(sizes)[:-1], axis=1)
    return [dict(zip(names, part.round(8), strict=True)) for part in parts]


def _has_events(model: Model) -> bool:
    family = model.family
    return None in model.response() and (family.takes_counts or model.gives_risks)
