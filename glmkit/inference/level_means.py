"""The average prediction if every row were in each level of a factor, with its gradient.

Taken level by level, that costs rows x levels. But a factor that is only a main effect just shifts
a linear predictor, and the average is a smooth function of the shift. So for many levels it is
found at a few shifts, and interpolated by Chebyshev polynomials to the precision of a direct sum.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial import chebyshev
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design import Term
from glmkit.inference.counterfactuals import CounterfactualRows, TargetPopulation, with_code
from glmkit.inference.grid import offset_nodes
from glmkit.inference.typical_values import labels, row_columns

_NODES = 20


def at_values(
    population: TargetPopulation, name: str, levels: "pd.Series[Any]"
) -> sparse.csr_array:
    """Give a row for each value of a column: the average, followed by its gradient."""
    design = population.model.design
    readers = [i for i, variable in enumerate(design.variables) if name in variable.reads]
    known = design.variables[readers[0]].levels or ()
    if len(levels) > 2 * _NODES and len(readers) == 1:
        codes = pd.Index(known).get_indexer(pd.Index(labels(levels)))
        alone = design.variables[readers[0]].reads == (name,)
        if alone and (codes >= 0).all() and name not in row_columns(design, offset_nodes(design)):
            return sparse.csr_array(at_codes(population, readers[0])[codes])
    values = levels.astype("category") if pd.api.types.is_string_dtype(levels) else levels

    def totals(rows: CounterfactualRows) -> sparse.csr_array:
        size = len(rows.columns[name])
        columns = (values.array.take(np.full(size, i)) for i in range(len(levels)))
        return _stacked([rows.total(rows.encode(**{name: column})) for column in columns])

    return sparse.csr_array(population.average(totals))


def at_codes(population: TargetPopulation, variable: int) -> sparse.csr_array:
    """Give the same for each level of one of the design's variables, such as cut(age, 3)."""
    design = population.model.design
    count = len(design.variables[variable].levels or ())
    terms = [term for term in design.terms if variable in term.variables]
    if count > 2 * _NODES and len(terms) == 1 and len(terms[0].variables) == 1:
        return _by_shifts(population, terms[0])

    def totals(rows: CounterfactualRows) -> sparse.csr_array:
        frame = rows.encode()
        return _stacked([rows.total(with_code(frame, variable, code)) for code in range(count)])

    return sparse.csr_array(population.average(totals))


def _stacked(rows: list[Floats]) -> sparse.csr_array:
    return sparse.csr_array(np.array(rows))


def _by_shifts(population: TargetPopulation, term: Term) -> sparse.csr_array:
    model, (variable,) = population.model, term.variables
    coding = sparse.coo_array(model.design.variables[variable].coding(term.contrasted[0]))
    shape = coding.shape[0], len(model.names)
    levels = sparse.csr_array((coding.data, (coding.row, coding.col + term.columns.start)), shape)
    # The shifts are from a level that is like most others, which under separation is a finite one.
    limit = model.solution.limit
    sides = np.zeros(shape[0]) if limit is None else np.round(np.asarray(levels @ limit.probe), 8)
    _, first, counts = np.unique(sides, return_index=True, return_counts=True)
    base = int(first[counts.argmax()])
    changes = sparse.csr_array(levels - levels[np.full(shape[0], base)])
    shifts, places = np.unique(model.solution.combinations(changes), return_inverse=True)

    def direct(at: Floats) -> Floats:
        def totals(rows: CounterfactualRows) -> Floats:
            frame = with_code(rows.encode(), variable, base)
            return rows.shifted_totals(frame, term.part, at.tolist())

        return np.asarray(population.average(totals))

    def between(at: Floats) -> list[sparse.csr_array]:
        if len(at) <= _NODES:
            return [sparse.csr_array(direct(at))] if len(at) else []
        nodes, middle, reach = chebyshev.chebpts2(_NODES), (at[0] + at[-1]) / 2, np.ptp(at) / 2
        found = direct(middle + reach * nodes)
        used = np.flatnonzero(np.nan_to_num(found, nan=1).any(axis=0))
        series = np.linalg.solve(chebyshev.chebvander(nodes, _NODES - 1), found[:, used])
        if np.abs(series[-2:, 0]).max() > 1e-11 * np.abs(found[:, 0]).min():
            return [*between(at[: len(at) // 2]), *between(at[len(at) // 2 :])]
        values = chebyshev.chebvander((at - middle) / reach, _NODES - 1) @ series
        starts = len(used) * np.arange(len(at) + 1)
        entries = values.ravel(), np.tile(used, len(at)), starts
        return [sparse.csr_array(entries, (len(at), found.shape[1]))]

    finite = np.isfinite(shifts)
    before = np.isneginf(shifts)
    runs = (shifts[before], shifts[finite], shifts[~finite & ~before])
    table = sparse.csr_array(sparse.vstack([p for run in runs for p in between(run)], "csr"))[
        places
    ]
    own = sparse.coo_array(changes * table[:, [-1]].toarray())
    width = table.shape[1] - 1
    return sparse.csr_array(
        table[:, :width] + sparse.csr_array((own.data, (own.row, own.col + 1)), (shape[0], width))
    )
