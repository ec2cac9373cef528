"""Predictions averaged over the observations, with some of the data's columns changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.core.quantity import Quantity
from glmkit.design import Frame, as_table
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.design.tiles import cut, spans
from glmkit.errors import DataError
from glmkit.inference.grid import keyword_values, prediction_columns
from glmkit.inference.nesting import positions
from glmkit.sources.source import MemorySource, add
from glmkit.sources.threads import in_order, single_threaded_blas


@dataclass(frozen=True, eq=False)
class CounterfactualRows:
    """Some of the rows used, ready to be encoded with a column changed."""

    model: Model
    quantity: Quantity
    source: MemorySource
    at: Mapping[str, "pd.Series[Any]"]  # a value for all the rows
    arrays: dict[str, Any]  # the offset and exposure, if they were given as arrays
    people: Floats  # each row's weight in the average

    @cached_property
    def columns(self) -> dict[str, Any]:
        first, needed = np.zeros(len(self.people), np.intp), prediction_columns(self.model.design)
        own = {name: self.source.column(name).array for name in needed if name not in self.at}
        return own | {name: value.array.take(first) for name, value in self.at.items()}

    def encode(self, **changes: Any) -> Frame:
        frame = self.model.design.encode(as_table(self.columns | changes), **self.arrays)
        if frame.rows is not None:
            raise DataError(
                f"The formula has no value for some rows when {next(iter(changes))} changes."
            )
        return frame

    def total(self, frame: Frame, weights: Floats | float = 1.0) -> Floats:
        """Give the weighted total of the quantity, followed by its gradient."""
        return np.asarray(self.shifted_totals(frame, 0, [0.0], weights)[0, :-1])

    def shifted_totals(
        self, frame: Frame, part: int, shifts: Sequence[float], weights: Floats | float = 1.0
    ) -> Floats:
        """Give `total` for each shift of one predictor, followed by its derivative in the shift."""
        model, quantity, layout = self.model, self.quantity, self.source.layout
        etas, predictors = model.etas(layout), model.predictors(layout)
        counted, auxiliary = self.people * weights, model.solution.auxiliary

        def in_tile(span: range) -> tuple[tuple[float, tuple[Combination, ...], float], ...]:
            block = cut(model.design, layout, frame, span)
            unshifted, own, found = etas(block), counted[span.start : span.stop], []
            for shift in shifts:
                each = [eta + shift if i == part else eta for i, eta in enumerate(unshifted)]
                value = float(own @ np.where(own != 0, quantity.value(each, auxiliary), 0.0))
                slopes = [np.nan_to_num(own * s) for s in quantity.slopes(each, auxiliary)]
                along = float(slopes[part].sum()) if part < len(slopes) else 0.0
                found.append((value, tuple(map(block.transposed, slopes)), along))
            return tuple(found)

        with single_threaded_blas():
            sums = reduce(add, in_order(in_tile, spans(layout, frame), self.source.threads))
        return np.array([np.r_[value, predictors.contract(g), along] for value, g, along in sums])


@dataclass(frozen=True, eq=False)
class TargetPopulation:
    """The observations of a fit, or some of them, over which one quantity is averaged."""

    model: Model
    quantity: Quantity
    arrays: Mapping[str, object]  # the offset and exposure, if they were given as arrays
    within: Mapping[str, str] = field(default_factory=dict)  # the subgroup's level of some columns
    at: Mapping[str, "pd.Series[Any]"] = field(default_factory=dict)  # a value for all the rows
    per_exposure: bool = False  # whether its size is its total exposure

    @cached_property
    def size(self) -> float:
        has_offset = self.per_exposure and self.model.has_offset

        def total(rows: CounterfactualRows) -> float:
            if not has_offset:
                return float(rows.people.sum())
            return float(rows.people @ np.exp(np.asarray(rows.encode().offsets[0])))

        return float(self.total(total))

    def total(self, totals: Callable[[CounterfactualRows], Any]) -> Any:
        """Add up some totals over all the rows."""
        design, light = self.model.design, self.model.without_rows()
        quantity, arrays, within, at = self.quantity, self.arrays, self.within, self.at
        weights_are_exposure = self.per_exposure and self.model.is_rate

        def weights(block: Block) -> Floats:
            return block.copies * block.prior if weights_are_exposure else light.people(block)

        def in_portion(source: MemorySource) -> Any:
            given = keyword_values(design, source, arrays) if arrays else {}
            people = source.values(weights)
            for name, level in within.items():
                people = people * (positions(source.column(name), [level]) == 0)
            own = {name: given[name] for name in arrays}
            return totals(CounterfactualRows(light, quantity, source, at, own, people))

        return self.model.problem.source.portions(in_portion, columns=list(within))

    def average(self, totals: Callable[[CounterfactualRows], Any]) -> Any:
        return self.total(totals) / self.size

    def as_they_are(self) -> Floats:
        """Give the average with no column changed, followed by its gradient."""
        return np.asarray(self.average(lambda rows: rows.total(rows.encode())))


def with_code(frame: Frame, variable: int, code: int) -> Frame:
    """Put every row in one level of a factor."""
    values = list(frame.values)
    values[variable] = np.full(frame.size, code)
    return replace(frame, values=tuple(values))
