"""The reference grid of estimated marginal means, as emmeans builds it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design import Design
from glmkit.design.design import OFFSET_KEYWORDS
from glmkit.design.learner import given_value, keyword_numbers
from glmkit.design.rows import array_name
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.labels import listing
from glmkit.formula.nodes import Node
from glmkit.inference.typical_values import ColumnSummary, row_columns, summarise_columns
from glmkit.sources.source import MemorySource

MAX_GRID = 1_000_000  # rows


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """The cells of some columns, and for each the linear function of the coefficients."""

    cells: pd.DataFrame  # the first column varies fastest
    rows: sparse.csr_array  # cells x coefficients
    offsets: list[Floats]  # for each part of the formula
    averaged: list[str]  # the columns whose levels were averaged over
    summaries: dict[str, ColumnSummary]


def offset_nodes(design: Design) -> list[Node]:
    """Give the offsets that are expressions over the data."""
    keywords = [
        design.keywords[k]
        for k in OFFSET_KEYWORDS
        if design.keywords.get(k, array_name(k)) != array_name(k)
    ]
    return [*(node for part in design.parsed.parts for node in part.offsets), *keywords]


def predictor_columns(design: Design) -> list[str]:
    return row_columns(design, list(design.parsed.predictors.values()))


def check_columns(design: Design, names: Sequence[object], known: Sequence[str]) -> None:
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


def keyword_means(model: Model, arrays: Mapping[str, object]) -> dict[str, float]:
    """Give the values of those keywords that make the offset its mean."""
    design = model.design
    names = [name for name in OFFSET_KEYWORDS if name in design.keywords]
    if not names:
        return {}

    def of(rows: MemorySource) -> Floats:
        found = keyword_values(design, rows, arrays)
        copies = rows.values(lambda block: block.occurrences)
        return np.array(
            [
                copies.sum(),
                *(copies @ (np.log(found[k]) if k == "exposure" else found[k]) for k in names),
            ]
        )

    count, *totals = model.problem.source.portions(of)
    return {
        k: math.exp(t / count) if k == "exposure" else t / count
        for k, t in zip(names, totals, strict=True)
    }


def reference_grid(
    model: Model, names: Sequence[str], at: Mapping[str, Any], fixed: Mapping[str, Any]
) -> ReferenceGrid:
    """Cross the named columns. Other factors are averaged equally, and numbers held at their means.

    `fixed` replaces the offset and exposure that were given by keyword.
    """
    design = model.design
    inputs = predictor_columns(design)
    in_offsets = row_columns(design, [n for part in design.parsed.parts for n in part.offsets])
    columns = list(dict.fromkeys([*inputs, *in_offsets]))
    check_columns(design, [*names, *at], columns)
    summaries = summarise_columns(model, columns)
    values = {name: _values(name, summaries[name], at) for name in columns}

    # A term is averaged over only the columns that it reads, so the whole grid is never made.
    nodes = list(design.parsed.predictors.values())
    reads = [row_columns(design, [nodes[v] for v in term.variables]) for term in design.terms]
    groups: dict[tuple[str, ...], list[int]] = {}
    for i, read in enumerate([*reads, in_offsets]):
        others = tuple(sorted(c for c in read if c not in names and len(values[c]) > 1))
        groups.setdefault(others, []).append(i)

    count = math.prod(len(values[name]) for name in names)
    rows, offsets = sparse.csr_array((count, len(design.names))), []
    for others, members in groups.items():
        data = _crossed(values, [*names, *others])
        frame = design.encode(data, **fixed)
        if frame.rows is not None:
            raise DataError(
                "The formula has no value at some of the grid's points. Set others with at=."
            )
        source, size = MemorySource.of(design, frame, 1), len(data)
        places = np.arange(size) % count, np.arange(size)
        average = sparse.csr_array((np.full(size, count / size), places), (count, size))
        own = model.columns_of(*(design.terms[i] for i in members if i < len(reads)))
        rows += average @ sparse.vstack([block.sparse() for block in source.blocks], "csr") * own
        if len(reads) in members:
            offsets = [
                average @ (np.zeros(size) if each is None else each) for each in frame.offsets
            ]
    averaged = [name for name in columns if name not in names and len(values[name]) > 1]
    cells = _crossed({name: values[name] for name in names}, names)
    return ReferenceGrid(cells, sparse.csr_array(rows), offsets, averaged, summaries)


def _values(name: str, found: ColumnSummary, at: Mapping[str, Any]) -> "pd.Series[Any]":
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
