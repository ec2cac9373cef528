"""The reference grid of estimated marginal means, as emmeans builds it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Mask
from glmkit.core.model import Model
from glmkit.design import Design
from glmkit.design.block import Block
from glmkit.design.design import OFFSET_KEYWORDS
from glmkit.design.learner import given_value, keyword_numbers
from glmkit.design.rows import array_name
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.labels import listing
from glmkit.formula.nodes import Node
from glmkit.inference.nesting import frequencies, looked_up, nests
from glmkit.inference.typical_values import ColumnSummary, labels, row_columns, summarise_columns
from glmkit.sources.source import MemorySource

MAX_GRID = 1_000_000  # rows


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """The cells of some columns, each an average over the values of the others."""

    model: Model
    names: Sequence[str]
    values: dict[str, "pd.Series[Any]"]  # of every column that the formula reads
    keywords: Mapping[str, float]  # the offset and exposure
    offset: float | None  # in place of the first part's whole offset
    left_out: dict[str, list[str]]  # levels that separation keeps out of the average
    nests: dict[str, list[str]]  # for a nested factor, those that it is nested in
    proportional: bool  # whether the averages are weighted by the rows' frequencies

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The first column varies fastest."""
        return _crossed({name: self.values[name] for name in self.names}, self.names)

    @property
    def averaged(self) -> list[str]:
        """The columns whose levels are averaged over."""
        return [k for k, each in self.values.items() if k not in self.names and len(each) > 1]

    @cached_property
    def exposure(self) -> float | None:
        """The exponential of the first part's offset, if all the cells have the same."""
        offsets = self.linear(0)[1][self.exists]
        return math.exp(offsets[0]) if np.ptp(offsets) < 1e-12 else None

    @cached_property
    def _levels(self) -> dict[str, list[str]]:
        return {name: labels(values) for name, values in self.values.items()}

    @cached_property
    def _nested_counts(self) -> "dict[str, pd.Series[float]]":
        return {
            inner: frequencies(self.model, {name: self._levels[name] for name in (inner, *outer)})
            for inner, outer in self.nests.items()
        }

    @cached_property
    def exists(self) -> Mask:
        """Mark the cells that nesting allows."""
        weights = self._weights(self._with_nests([])).reshape(-1, len(self.cells))
        return np.asarray(weights.any(axis=0))

    def _with_nests(self, others: Sequence[str]) -> list[str]:
        nested = {name for inner, outer in self.nests.items() for name in (inner, *outer)}
        return [name for name in self.averaged if name in others or name in nested]

    def _weights(self, others: Sequence[str]) -> Floats:
        """Give each point's weight in its cell's average, up to a factor."""
        varying = [*self.names, *others]
        indexes = {name: pd.Series(range(len(each))) for name, each in self.values.items()}
        places = _crossed({k: v for k, v in indexes.items() if self.nests or k in varying}, varying)
        weights = np.ones(len(places))
        for inner, counts in self._nested_counts.items():
            weights *= looked_up(counts, places) > 0
            if inner in others and not self.proportional:  # each outer level counts once
                sizes = counts.groupby(level=self.nests[inner]).size()
                weights /= looked_up(sizes, places).clip(1)
        if self.proportional and others:
            counts = frequencies(self.model, {name: self._levels[name] for name in others})
            weights *= looked_up(counts, places)
        return weights

    def points(self, others: Sequence[str]) -> tuple[MemorySource, sparse.csr_array]:
        """Cross the cells with some other columns. The matrix averages the points of each cell."""
        others = self._with_nests(others)
        design, data = self.model.design, _crossed(self.values, [*self.names, *others])
        frame = design.encode(data, **self.keywords)  # type: ignore[arg-type]
        if frame.rows is not None:
            raise DataError(
                "The formula has no value at some of the grid's points. Set others with at=."
            )
        count, size = len(self.cells), len(data)
        if self.offset is not None:
            frame = replace(frame, offsets=(np.full(size, self.offset), *frame.offsets[1:]))
        places = np.arange(size) % count, np.arange(size)
        weights = self._weights(others).reshape(-1, count)
        shares = weights / weights.sum(axis=0).clip(1e-300)
        average = sparse.csr_array((shares.ravel(), places), (count, size))
        average.eliminate_zeros()
        return MemorySource.of(design, frame, 1), average

    def linear(self, part: int) -> tuple[sparse.csr_array, Floats]:
        """Give each cell's average row of the model matrix, and its offset, in one predictor.

        A term is averaged over only the columns that it reads, so the whole grid is never made.
        """
        design = self.model.design
        nodes = list(design.parsed.predictors.values())

        def others(read: Sequence[Node]) -> tuple[str, ...]:
            return tuple(sorted(set(row_columns(design, read)) & set(self.averaged)))

        for_offset = others(_formula_offsets(design))
        groups = {for_offset: np.zeros(len(design.names), bool)}
        for term in (term for term in design.terms if term.part == part):
            key = others([nodes[v] for v in term.variables])
            groups.setdefault(key, np.zeros(len(design.names), bool))[term.columns] = True
        rows, offset = sparse.csr_array((len(self.cells), len(design.names))), np.zeros(0)
        for key, own in groups.items():
            source, average = self.points(key)
            rows += average @ matrix_of(source) * own
            if key == for_offset:
                nothing = source.layout.expand(np.zeros(len(own)))
                offset = average @ source.values(partial(Block.predictor, coef=nothing, part=part))
        return sparse.csr_array(rows), offset


def matrix_of(source: MemorySource) -> sparse.csr_array:
    return sparse.csr_array(sparse.vstack(source.each(lambda block: block.sparse()), "csr"))


def _formula_offsets(design: Design) -> list[Node]:
    return [node for part in design.parsed.parts for node in part.offsets]


def offset_nodes(design: Design) -> list[Node]:
    """Give the offsets that are expressions over the data."""
    keywords = [
        design.keywords[k]
        for k in OFFSET_KEYWORDS
        if design.keywords.get(k, array_name(k)) != array_name(k)
    ]
    return [*_formula_offsets(design), *keywords]


def predictor_columns(design: Design) -> list[str]:
    return row_columns(design, list(design.parsed.predictors.values()))


def prediction_columns(design: Design) -> list[str]:
    """Give all the columns that new rows need."""
    nodes = [*design.parsed.predictors.values(), *offset_nodes(design), *design.grouping_nodes]
    return row_columns(design, nodes)


def check_columns(names: Sequence[object], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise GlmkitError(
                f"{name!r} is not one of the data's columns that the model uses. "
                f"Choose from {listing(known, 20) or 'none'}."
            )


def keyword_values(
    design: Design, rows: MemorySource, arrays: Mapping[str, object]
) -> dict[str, Floats]:
    """Give the offset and exposure keywords in the rows used. `arrays` are those given as such."""
    evaluator, found = Evaluator(rows.table, design.memory), {}
    for name in design.keywords.keys() & set(OFFSET_KEYWORDS):
        with np.errstate(all="ignore"):
            value = (
                given_value(arrays[name], rows.table, name)
                if name in arrays
                else evaluator.value(design.keywords[name])
            )
        values = keyword_numbers(name, value, rows.table.size)
        found[name] = values if rows.rows is None else values[rows.rows]
    return found


def typical_keywords(model: Model, arrays: Mapping[str, object]) -> dict[str, float]:
    """Give one unit of any exposure, and the mean of any offset that was given by keyword."""
    design = model.design
    found = {"exposure": 1.0} if "exposure" in design.keywords else {}
    if "offset" not in design.keywords:
        return found

    def total(rows: MemorySource) -> float:
        offsets = keyword_values(design, rows, arrays)["offset"]
        return float(rows.values(lambda block: block.copies) @ offsets)

    return found | {"offset": model.problem.source.portions(total) / model.nobs}


def reference_grid(
    model: Model,
    names: Sequence[str],
    at: Mapping[str, Any],
    keywords: Mapping[str, float],
    offset: float | None = None,
    proportional: bool = False,
) -> ReferenceGrid:
    """Cross the named columns. Other factors are averaged equally, and numbers held at their means.

    A level whose rows are all separated would take every mean to a limit, so it is left out.
    """
    design = model.design
    columns = [*predictor_columns(design), *row_columns(design, _formula_offsets(design))]
    columns = list(dict.fromkeys(columns))
    check_columns([*names, *at], columns)
    summaries = summarise_columns(model, columns)
    values = {name: chosen_values(name, summaries[name], at) for name in columns}
    left_out: dict[str, list[str]] = {}
    if model.solution.limit is not None:
        others = [name for name in columns if name not in names and name not in at]
        rest = summarise_columns(model, others, model.informative(model.problem.source.layout))
        for name in (name for name in others if summaries[name].levels is not None):
            written, remaining = np.array(labels(values[name])), rest[name].levels
            kept = np.isin(written, [] if remaining is None else labels(remaining))
            if kept.any() and not kept.all():
                values[name], left_out[name] = values[name][kept], written[~kept].tolist()
        for name in (name for name in others if left_out and summaries[name].levels is None):
            values[name] = pd.Series([rest[name].mean])
    factors = {k: labels(each.levels) for k, each in summaries.items() if each.levels is not None}
    if proportional and (
        numbers := [k for k in at if k not in (*names, *factors) and len(values[k]) > 1]
    ):
        raise GlmkitError(f"The rows have no frequencies for the values of {numbers[0]} in at=.")
    return ReferenceGrid(
        model, names, values, keywords, offset, left_out, nests(model, factors), proportional
    )


def chosen_values(name: str, found: ColumnSummary, at: Mapping[str, Any]) -> "pd.Series[Any]":
    if name not in at:
        return pd.Series([found.mean]) if found.levels is None else found.levels
    given = pd.Series(at[name] if np.ndim(at[name]) else [at[name]]).drop_duplicates()
    if given.empty or given.isna().any():
        raise DataError(f"at= needs one or more values for {name}, with none missing.")
    if found.levels is not None and isinstance(found.levels.dtype, pd.CategoricalDtype):
        places = pd.Index(found.levels.astype(str)).get_indexer(pd.Index(given.astype(str)))
        if (places >= 0).all():
            return found.levels.iloc[places]
    return given


def _crossed(values: Mapping[str, "pd.Series[Any]"], varying: Sequence[str]) -> pd.DataFrame:
    """Give every combination of some columns, with the others at their first values."""
    shape = [len(values[name]) for name in varying]
    size = math.prod(shape)
    if size > MAX_GRID:
        raise LimitError(
            f"The grid of {listing(varying)} has {size:,} points, and the limit is {MAX_GRID:,}. "
            "Choose some of their values with at=."
        )
    places = dict(zip(varying, np.unravel_index(np.arange(size), shape or [1], "F"), strict=False))
    first = np.zeros(size, np.intp)
    columns = {name: each.array.take(places.get(name, first)) for name, each in values.items()}
    return pd.DataFrame(columns, index=pd.RangeIndex(size))
