"""Counting the people, events and exposure in each level of a factor."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design.block import Block
from glmkit.families.distributions import is_whole
from glmkit.inference.grid import keyword_values, prediction_columns
from glmkit.sources.source import MemorySource

Tally: TypeAlias = dict[str, float]  # by the heading of its column
Counters: TypeAlias = dict[str, Callable[[Block], Floats]]


def tallies(
    model: Model, arrays: Mapping[str, object], factors: list[int], exposed: bool
) -> tuple[Tally, dict[int, list[Tally]]]:
    """Give the totals of all the rows, and those of each level of some of the design's factors.

    `arrays` are the offset and exposure, if they were given as such. Imputed copies are averaged,
    and a model without its rows has empty tallies.
    """
    sizes = [1, *(len(model.design.variables[v].levels or ()) for v in factors)]
    names: list[str] = []
    totals = np.zeros((sum(sizes), 0))
    if samples := [each for each in model.samples if each.rows is not None]:
        counters = _counters(samples[0], exposed)
        copies = [_totals(each, counters, arrays, factors, sizes) for each in samples]
        names, totals = list(counters), np.mean(copies, axis=0).round(8)
    (overall,), *by_level = (
        [dict(zip(names, row, strict=True)) for row in part.tolist()]
        for part in np.split(totals, np.cumsum(sizes)[:-1])
    )
    return overall, dict(zip(factors, by_level, strict=True))


def _counters(model: Model, exposed: bool) -> Counters:
    """Say what each row adds to each column. Sampling weights leave the sample's own counts."""
    family, source = model.family, model.problem.source

    def are_whole(values: Callable[[Block], Floats]) -> bool:
        return not source.sum(lambda block: not is_whole(values(block)))

    weighted = model.weighting is not None and not model.has_sampling_weights
    if weighted and model.is_rate:
        return {"N": _copies, "Events": _weighted_events, "Exposure": _weights}
    has_events = len(model.design.response_levels or ()) <= 2 and None in model.response()
    has_events &= family.takes_counts or model.gives_risks
    are_trials = weighted and has_events and family.takes_proportions
    if are_trials and are_whole(_weights) and are_whole(_weighted_events):
        counters: Counters = {"N": _weights, "Events": _weighted_events}
    else:
        counters = {"N": _copies}
        if has_events and are_whole(_events):
            counters["Events"] = _events
        if weighted:
            counters["Weight"] = _weights
    if exposed:
        people = counters["N"]
        counters["Exposure"] = lambda block: people(block) * np.exp(np.asarray(block.offset))
    return counters


def _copies(block: Block) -> Floats:
    return block.copies


def _events(block: Block) -> Floats:
    return block.copies * block.y


def _weights(block: Block) -> Floats:
    return block.copies * block.prior


def _weighted_events(block: Block) -> Floats:
    return _weights(block) * block.y


def _totals(
    model: Model,
    counters: Counters,
    arrays: Mapping[str, object],
    factors: list[int],
    sizes: list[int],
) -> Floats:
    """Give a row for everyone, then one for each level of each factor."""
    design = model.design.without_groupings()

    def in_portion(rows: MemorySource) -> Floats:
        values = [rows.values(counter) for counter in counters.values()]
        codes: list[Any] = [np.zeros(rows.size, int)]
        if factors:
            given = keyword_values(design, rows, arrays) if arrays else {}
            keywords: dict[str, Any] = {name: given[name] for name in arrays}
            columns = {name: rows.column(name).array for name in prediction_columns(design)}
            frame = design.encode(columns, **keywords)
            codes += [frame.values[v] for v in factors]
        pairs = zip(codes, sizes, strict=True)
        sums = [[np.bincount(c, each, size) for each in values] for c, size in pairs]
        return np.hstack(sums, dtype=float).T

    return np.asarray(model.problem.source.portions(in_portion))
