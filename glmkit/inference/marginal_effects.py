"""Average marginal effects: how the mean prediction moves when a column changes in all rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design import Design, Frame, as_table, numbers
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.design.tiles import cut, spans
from glmkit.errors import DataError
from glmkit.formula.nodes import quote_name
from glmkit.inference.grid import keyword_values, offset_nodes, predictor_columns
from glmkit.inference.typical_values import ColumnSummary, labels, row_columns, summarise_columns
from glmkit.sources.source import MemorySource, add
from glmkit.sources.threads import in_order, single_threaded_blas

_STEP = 1e-5  # of a column's range


class Effect(NamedTuple):
    term: str
    contrast: str
    estimate: float
    gradient: Floats  # in the parameters


@dataclass(frozen=True, eq=False)
class _Rows:
    """Some of the rows used, ready to be encoded with a column changed."""

    model: Model
    source: MemorySource
    columns: dict[str, Any]
    arrays: dict[str, Any]  # the offset and exposure, if they were given as arrays

    def encode(self, **changes: Any) -> Frame:
        frame = self.model.design.encode(as_table(self.columns | changes), **self.arrays)
        if frame.rows is not None:
            raise DataError(
                f"The formula has no value for some rows when {next(iter(changes))} changes."
            )
        return frame

    def total(self, frame: Frame, weights: Floats | float = 1.0) -> Floats:
        """Give the weighted total of the means, followed by its gradient."""
        model, source = self.model, self.source
        layout, family = source.layout, model.family
        etas, predictors = model.etas(layout), model.predictors(layout)
        counted = source.values(lambda block: block.copies) * weights

        def of(span: range) -> tuple[float, tuple[Combination, ...]]:
            block: Block = cut(model.design, layout, frame, span)
            each, own = etas(block), counted[span.start : span.stop]
            mean = float(own @ np.where(own != 0, family.mean(each), 0.0))
            slopes = (np.nan_to_num(own * slope) for slope in family.mean_slopes(each))
            return mean, tuple(map(block.transposed, slopes))

        with single_threaded_blas():
            first, *rest = in_order(of, spans(layout, frame), source.threads)
        for each in rest:
            first = add(first, each)
        return np.append(first[0], predictors.contract(first[1]))


def average_effects(
    model: Model, names: Sequence[str], arrays: Mapping[str, object], advance: Callable[[], None]
) -> Iterator[Effect]:
    """Give average slopes for numbers, and average differences from the first level for others."""
    design, portions = model.design, model.problem.source.portions
    needed = row_columns(design, [*design.parsed.predictors.values(), *offset_nodes(design)])
    summaries = summarise_columns(model, predictor_columns(design))
    light = replace(model, rows=None)

    def averaged(totals: Callable[[_Rows], Floats]) -> Floats:
        def of(source: MemorySource) -> Floats:
            given = keyword_values(design, source, arrays) if arrays else {}
            columns = {name: source.column(name).array for name in needed}
            return totals(_Rows(light, source, columns, {name: given[name] for name in arrays}))

        return np.asarray(portions(of) / model.nobs)

    def differences(term: str, levels: Sequence[str], totals: Floats) -> Iterator[Effect]:
        for level, change in zip(levels[1:], totals[1:] - totals[0], strict=True):
            yield Effect(term, f"{level} - {levels[0]}", float(change[0]), change[1:])

    for name in names:
        found = summaries[name]
        if found.levels is not None:
            yield from differences(
                name, labels(found.levels), averaged(_at_values(name, found.levels))
            )
        else:
            readers = [(i, v) for i, v in enumerate(design.variables) if name in v.reads]
            if any(variable.levels is None for _, variable in readers):
                slope = averaged(_slope(design, name, found, _STEP))
                if any(v.levels is None and v.name != quote_name(name) for _, v in readers):
                    # A root at 0, or a function with steps, has no slope that settles.
                    wider = averaged(_slope(design, name, found, 10 * _STEP))
                    if not np.abs(wider - slope).max() < 0.01 * np.abs(slope).max():
                        slope = slope * np.nan
                yield Effect(name, "dY/dX", float(slope[0]), slope[1:])
            for i, variable in readers:  # such as cut(age, 3), which has steps and no slope
                if variable.levels is not None:
                    totals = averaged(_at_codes(i, len(variable.levels)))
                    yield from differences(variable.name, variable.levels, totals)
        advance()


def _at_values(name: str, levels: "pd.Series[Any]") -> Callable[[_Rows], Floats]:
    def totals(rows: _Rows) -> Floats:
        size = len(rows.columns[name])
        values = levels.astype("category") if pd.api.types.is_string_dtype(levels) else levels
        columns = (values.array.take(np.full(size, i)) for i in range(len(levels)))
        return np.array([rows.total(rows.encode(**{name: column})) for column in columns])

    return totals


def _at_codes(variable: int, levels: int) -> Callable[[_Rows], Floats]:
    def totals(rows: _Rows) -> Floats:
        frame = rows.encode()
        before, after = frame.values[:variable], frame.values[variable + 1 :]
        frames = (
            replace(frame, values=(*before, np.full(frame.size, i), *after)) for i in range(levels)
        )
        return np.array([rows.total(each) for each in frames])

    return totals


def _slope(
    design: Design, name: str, found: ColumnSummary, share: float
) -> Callable[[_Rows], Floats]:
    def totals(rows: _Rows) -> Floats:
        x, still = numbers(as_table(rows.columns).column(name), name), rows.encode()
        step = np.full(len(x), share * (found.high - found.low))
        if found.low > 0:  # a log or a root must stay defined
            step = np.minimum(step, 10 * share * x)
        # At the ends of the range the step goes inwards only, for the same reason.
        high, low = np.minimum(x + step, found.high), np.maximum(x - step, found.low)
        sums = []
        for moved in (high, low):
            frame = rows.encode(**{name: moved})
            pairs = zip(design.variables, frame.values, still.values, strict=True)
            values = tuple(new if v.levels is None else old for v, new, old in pairs)
            sums.append(rows.total(replace(frame, values=values), np.nan_to_num(1 / (high - low))))
        return sums[0] - sums[1]

    return totals
