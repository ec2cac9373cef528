"""Average marginal effects: how the mean prediction moves when a column changes in all rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design import as_table, numbers
from glmkit.formula.nodes import quote_name
from glmkit.inference.counterfactuals import CounterfactualRows, TargetPopulation
from glmkit.inference.level_means import at_codes, at_values
from glmkit.inference.typical_values import ColumnSummary, labels


class Effects(NamedTuple):
    """Those of one column, or of one factor made from it."""

    term: str
    contrasts: list[str]
    table: sparse.csr_array  # for each contrast, the estimate and then its gradient


def average_effects(
    population: TargetPopulation, name: str, found: ColumnSummary
) -> Iterator[Effects]:
    """Give a number's average slope, or a factor's average differences from its first level."""
    if found.levels is not None:
        yield _differences(name, labels(found.levels), at_values(population, name, found.levels))
        return
    variables = population.model.design.variables
    readers = {i: variable for i, variable in enumerate(variables) if name in variable.reads}
    if numeric := [variable.name for variable in readers.values() if variable.levels is None]:
        slope = (_plain_slope if numeric == [quote_name(name)] else _slope)(population, name, found)
        yield Effects(name, ["dY/dX"], sparse.csr_array(slope[None]))
    for i, variable in readers.items():  # such as cut(age, 3), which has steps and no slope
        if variable.levels is not None:
            yield _differences(variable.name, variable.levels, at_codes(population, i))


def _differences(term: str, levels: Sequence[str], means: sparse.csr_array) -> Effects:
    changes = means[1:] - means[np.zeros(len(levels) - 1, int)]
    contrasts = [f"{level} - {levels[0]}" for level in levels[1:]]
    return Effects(term, contrasts, sparse.csr_array(changes))


def _plain_slope(population: TargetPopulation, name: str, found: ColumnSummary) -> Floats:
    step = 1e-5 * found.magnitude
    return _secant(population, name, lambda x: (x - step, x + step))


def _slope(population: TargetPopulation, name: str, found: ColumnSummary) -> Floats:
    """Differentiate a function of a column with steps that suit each row's own size.

    They go only inwards at the ends of the range, where a log or a root may cease to exist.
    """
    least = found.magnitude * (1e-6 if found.low > 0 else 1e-2)

    def secant(share: float) -> Floats:
        def ends(x: Floats) -> tuple[Floats, Floats]:
            step = share * np.abs(x).clip(least, found.high - found.low)
            return np.maximum(x - step, found.low), np.minimum(x + step, found.high)

        return _secant(population, name, ends)

    for share in (1e-4, 1e-6):
        near, far = secant(share), secant(2 * share)
        if np.abs(far - near).max() < 1e-3 * np.abs(near).max():
            return 2 * near - far  # Richardson's extrapolation, for the one-sided steps
    return near * np.nan  # a root at 0, or a function with steps, has no slope that settles


def _secant(
    population: TargetPopulation, name: str, ends: Callable[[Floats], tuple[Floats, Floats]]
) -> Floats:
    variables = population.model.design.variables

    def totals(rows: CounterfactualRows) -> Floats:
        low, high = ends(numbers(as_table(rows.columns).column(name), name))
        stepped = any(v.levels is not None and name in v.reads for v in variables)
        still, sums = rows.encode() if stepped else None, []
        for moved in (high, low):
            frame = rows.encode(**{name: moved})
            if still is not None:
                pairs = zip(variables, frame.values, still.values, strict=True)
                values = tuple(new if v.levels is None else old for v, new, old in pairs)
                frame = replace(frame, values=values)
            sums.append(rows.total(frame, np.nan_to_num(1 / (high - low))))
        return sums[0] - sums[1]

    return np.asarray(population.average(totals))
