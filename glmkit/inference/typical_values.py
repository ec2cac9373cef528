"""The typical values of the data's columns, from which grids of predictions are made."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.data.dtypes import to_value
from glmkit.design import Design, as_factor, numbers
from glmkit.design.block import Block
from glmkit.formula.aggregates import SUMMARIES
from glmkit.formula.labels import collation_key
from glmkit.formula.nodes import Call, Node, variable_name, variable_names
from glmkit.formula.values import Factor, Vector, labels_of
from glmkit.sources.source import MemorySource

_MAKE_FACTORS = ("factor", "as.factor", "ordered", "as.ordered", "C", "interaction", "addNA")


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """One column in the rows used. Categories, and numbers with two values, have `levels`."""

    levels: "pd.Series[Any] | None"  # one of each, as the user holds them
    total: float = math.nan
    rows: float = math.nan
    low: float = math.nan
    high: float = math.nan
    most: float = math.inf  # levels
    dates: bool = False
    logs: float = 0.0  # the total of log |x| over the values other than 0
    nonzero: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.rows

    @property
    def magnitude(self) -> float:
        """A typical size, which one far value does not move: the geometric mean, or the range."""
        return min(math.exp(self.logs / (self.nonzero or 1)), self.high - self.low)

    def merged(self, other: "ColumnSummary") -> "ColumnSummary":
        levels = None
        if self.levels is not None and other.levels is not None:
            levels = pd.concat([self.levels, other.levels]).drop_duplicates()
        return ColumnSummary(
            None if levels is None or len(levels) > self.most else levels,
            self.total + other.total,
            self.rows + other.rows,
            min(self.low, other.low),
            max(self.high, other.high),
            self.most,
            self.dates,
            self.logs + other.logs,
            self.nonzero + other.nonzero,
        )


def labels(values: "pd.Series[Any]") -> list[str]:
    """Write values as R writes levels."""
    return [str(label) for label in labels_of(to_value(values.array, str(values.name)))]


def row_columns(design: Design, nodes: Collection[Node]) -> list[str]:
    """Give the data's columns whose value in each row some expressions need."""
    names = (name for node in nodes for name in variable_names(node, skipping=SUMMARIES))
    return [name for name in dict.fromkeys(names) if name not in design.memory.constants]


def summarise_columns(
    model: Model,
    names: Collection[str],
    counted: Callable[[Block], Floats] | None = None,
    as_levels: Collection[str] = (),
) -> dict[str, ColumnSummary]:
    """Summarise some columns over the observations. Levels come in the model's order."""
    design = model.design
    calls = (n for node in design.parsed.predictors.values() for n in node.walk())
    declared = {variable_name(argument) for call in calls for argument in _made_factors(call)}
    declared |= set(as_levels)

    def in_portion(rows: MemorySource) -> dict[str, ColumnSummary]:
        copies = rows.values(counted or (lambda block: block.copies))
        return {name: _summarise(rows.column(name), copies, name in declared) for name in names}

    def merge(a: dict[str, ColumnSummary], b: dict[str, ColumnSummary]) -> dict[str, ColumnSummary]:
        return {name: a[name].merged(b[name]) for name in a}

    found = model.problem.source.portions(in_portion, merge, as_levels)
    return {name: _in_order(design, name, each) for name, each in found.items()}


def _made_factors(node: Node) -> tuple[Node, ...]:
    """Give the arguments that a call reads as factors."""
    if isinstance(node, Call) and node.function in (*_MAKE_FACTORS, "i"):
        return node.arguments[:1] if node.function == "i" else node.arguments
    return ()


def _summarise(column: "pd.Series[Any]", copies: Any, declared: bool) -> ColumnSummary:
    name = str(column.name)
    if not copies.all():
        column, copies = column[copies > 0], copies[copies > 0]
    value = to_value(column.array, name)
    if isinstance(value, Factor) or declared:
        codes = as_factor(value).codes
        first = np.full(codes.max(initial=0) + 2, -1)
        first[codes] = np.arange(len(codes))
        first[-1] = -1  # a missing value is no level
        return ColumnSummary(column.iloc[first[first >= 0]].reset_index(drop=True))
    values = numbers(value, name)
    known = ~np.isnan(values)
    if not known.all():
        column, values, copies = column[known], values[known], copies[known]
    low, high = values.min(initial=math.inf), values.max(initial=-math.inf)
    levels = None
    if ((values == low) | (values == high)).all():
        ends = [int(values.argmin()), int(values.argmax())] if len(values) else []
        levels = column.iloc[ends].drop_duplicates().reset_index(drop=True)
    nonzero = values != 0
    return ColumnSummary(
        levels,
        float(values @ copies),
        float(copies.sum()),
        low,
        high,
        2,
        isinstance(value, Vector) and value.dates,
        float(np.log(np.abs(values[nonzero])) @ copies[nonzero]),
        float(copies[nonzero].sum()),
    )


def _in_order(design: Design, name: str, found: ColumnSummary) -> ColumnSummary:
    if found.levels is None:
        return found
    written, value = labels(found.levels), to_value(found.levels.array, name)
    own = (v.levels for v in design.variables if v.levels and v.reads == (name,))
    order = next((levels for levels in own if set(levels) >= set(written)), None)
    if order is None:
        factor = as_factor(value)
        order = (
            tuple(sorted(written, key=collation_key)) if factor.sorting == "text" else factor.levels
        )
    rank = {label: i for i, label in enumerate(order)}
    places = np.argsort([rank.get(label, len(rank)) for label in written], kind="stable")
    levels = found.levels.iloc[places].reset_index(drop=True)
    return replace(found, levels=levels)
