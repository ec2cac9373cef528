"""Which combinations of factors a reference grid has, and how much each counts in an average."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.data.dtypes import to_value
from glmkit.design import as_factor
from glmkit.inference.typical_values import row_columns
from glmkit.sources.source import MemorySource

LevelLabels = Mapping[str, Sequence[str]]  # the labels of some columns' values


def positions(column: "pd.Series[Any]", levels: Sequence[str]) -> Floats:
    """Give each value's place among the levels, or -1."""
    factor = as_factor(to_value(column.array, str(column.name)))
    return np.asarray(pd.Index(levels).get_indexer(pd.Index([*factor.levels, None]))[factor.codes])


def frequencies(model: Model, levels: LevelLabels) -> "pd.Series[float]":
    """Give the total weight of each combination of some columns that the rows have, by place."""

    def in_portion(rows: MemorySource) -> "pd.Series[float]":
        places = {name: positions(rows.column(name), each) for name, each in levels.items()}
        weights = pd.Series(rows.values(lambda block: block.copies * block.prior))
        return weights.groupby([pd.Series(v, name=k) for k, v in places.items()], sort=False).sum()

    found = model.problem.source.portions(in_portion, lambda a, b: a.add(b, fill_value=0))
    known = (found.index.to_frame() >= 0).all(axis=1).to_numpy()
    counts: pd.Series[float] = found[known & (found.to_numpy() > 0)]
    return counts


def nests(model: Model, levels: LevelLabels) -> dict[str, list[str]]:
    """Give the factors in which each is nested, if any.

    As in emmeans, b is nested in a if the formula has it only together with a, as in a / b, or
    if each of its levels occurs with just one of a's. Only the data's combinations then count.
    """
    design, found = model.design, {}
    nodes = list(design.parsed.predictors.values())
    terms = [set(row_columns(design, [nodes[v] for v in term.variables])) for term in design.terms]
    aliased = not model.solution.kept.all()  # without that, no combination can be lacking
    for name in levels if aliased else ():
        holding = [term for term in terms if name in term]
        with_it = reduce(set.__and__, holding) if holding else set()
        outer = []
        for other in (other for other in levels if other != name):
            if other in with_it and any(other in term and name not in term for term in terms):
                outer.append(other)
            elif len(levels[other]) < len(levels[name]):
                pairs = frequencies(model, {name: levels[name], other: levels[other]})
                outer += [other] if pairs.index.get_level_values(name).is_unique else []
        if outer:
            found[name] = outer
    return found


def looked_up(counts: "pd.Series[Any]", places: pd.DataFrame) -> Floats:
    """Give the weight of each point's combination of the columns that the counts are by."""
    names = list(counts.index.names)
    keys = pd.MultiIndex.from_frame(places[names]) if len(names) > 1 else places[names[0]]
    return np.asarray(counts.reindex(keys, fill_value=0.0), float)
