"""Cutting evaluated rows into blocks. This makes the only copy of the user's data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers
from glmkit.design.block import Block
from glmkit.design.coding import Term, Variable
from glmkit.design.design import Design, Frame, GroupingColumns
from glmkit.design.groupings import Grouping, Membership
from glmkit.design.layout import Group, Layout

Rows = slice | Integers


def spans(layout: Layout, frame: Frame) -> list[range]:
    """Split the rows used into tiles of nearly equal size."""
    rows = frame.kept
    count = max(-(-rows // layout.tile_rows), min(rows // 2**15, 4), 1)
    count += count % 2 if count > 1 else 0  # cores come in even numbers
    return [range(rows * i // count, rows * (i + 1) // count) for i in range(count)]


def cut(
    design: Design, layout: Layout, frame: Frame, span: range, store: Floats | None = None
) -> Block:
    """Make the block of one span. Its response and weights are still as the user gave them.

    `store` has room for all the spans' numbers: one large array is quicker to get than many.
    A block that is stored there needs `with_bases` if the layout defers them.
    """
    rows: Rows = slice(span.start, span.stop)
    if frame.rows is not None:
        rows = frame.rows[rows]

    def copy(values: Floats | None) -> Floats | None:
        return None if values is None else np.array(values[..., rows], float)

    room = np.empty((len(span), layout.height)) if store is None else store[span.start : span.stop]
    numbers, first = room.reshape(room.shape[::-1]), 1
    numbers[0] = 1.0
    for term, _ in layout.dense:
        if term.is_single and design.variables[place := term.variables[0]].levels is None:
            numbers[first], first = frame.values[place][rows], first + 1
            continue
        if layout.defers and term.curve and store is not None:
            columns, count = _inputs(term, frame.values, rows), len(term.variables)
        else:
            columns, count = term_columns(design, term, frame, rows), len(term.columns)
        numbers[first : first + count] = columns
        first += count
    y = copy(frame.response)
    return Block(
        layout,
        numbers,
        tuple(_codes(group, frame, rows) for group in layout.groups),
        tuple(_slope(group, frame, rows) for group in layout.groups),
        tuple(map(copy, frame.offsets)),
        np.empty(0) if y is None else y,
        copy(frame.weights),
        copy(frame.frequency),
        start=span.start,
        groupings=tuple(
            _membership(grouping, found, rows)
            for grouping, found in zip(design.groupings, frame.groupings, strict=False)
        ),
        extras={keyword: np.array(values[rows]) for keyword, values in frame.extras.items()},
    )


def with_bases(block: Block) -> Block:
    """Put each smooth's columns in the place of its variables, for the length of one pass."""
    numbers, stored = np.empty((block.layout.height, len(block))), 1
    numbers[0] = 1.0
    for term, first in block.layout.dense:
        room = numbers[first : first + len(term.columns)]
        count = len(room) if term.curve is None else len(term.variables)
        if term.curve is None:
            room[:] = block.numbers[stored : stored + count]
        else:
            term.curve.columns(block.numbers[stored : stored + count], room)
        stored += count
    return replace(block, numbers=numbers)


def term_columns(design: Design, term: Term, frame: Frame, rows: Rows) -> Floats:
    """Give a term's columns x rows; a single column may come as a vector."""
    if term.smooth is not None and term.curve is not None:
        return term.curve.columns(_inputs(term, frame.values, rows))
    return _product(design.variables, term, frame.values, rows)


def _inputs(term: Term, columns: Sequence[NDArray[Any]], rows: Rows) -> Floats:
    return np.array([columns[position][rows] for position in term.variables], float)


def _membership(grouping: Grouping, found: GroupingColumns, rows: Rows) -> Membership:
    codes = found.codes[rows]
    shape = len(grouping.names), len(codes)
    if not grouping.variables:  # an intercept at most, which needs no memory
        return Membership(codes, np.broadcast_to(1.0, shape))
    effects = np.empty(shape)
    for term in grouping.effect_terms:
        own = slice(term.columns.start, term.columns.stop)
        effects[own] = _product(grouping.variables, term, found.values, rows)
    return Membership(codes, effects)


def _product(
    variables: Sequence[Variable], term: Term, columns: Sequence[NDArray[Any]], rows: Rows
) -> Floats:
    result = None
    for position, contrasted in zip(term.variables, term.contrasted, strict=True):
        variable, values = variables[position], columns[position][..., rows]
        if variable.levels is not None:
            coding = variable.coding(contrasted)
            if isinstance(coding, np.ndarray):
                values = coding.T.take(values, axis=1)
            else:
                values = coding[values].toarray().T
        if result is not None:
            product = np.atleast_2d(values)[:, None] * result
            values = product.reshape(product.shape[0] * product.shape[1], product.shape[2])
        result = values
    return np.ones(1) if result is None else result


def _codes(group: Group, frame: Frame, rows: Rows) -> Integers:
    kind = np.min_scalar_type(-group.cells - 1)
    codes: Integers = frame.values[group.factors[-1]][rows].astype(kind)
    for factor, size in zip(group.factors[-2::-1], group.sizes[-2::-1], strict=True):
        codes *= size
        codes += frame.values[factor][rows].astype(kind, copy=False)
    return codes


def _slope(group: Group, frame: Frame, rows: Rows) -> Floats | None:
    if not group.slope:
        return None
    columns = [np.atleast_2d(frame.values[v])[column, rows] for v, column in group.slope]
    return np.asarray(np.prod(columns, axis=0), float)
