"""Functions that make vectors and matrices, and pick from them."""

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError
from glmkit.formula.arguments import Argument, builtin, flag
from glmkit.formula.contrasts import numbering
from glmkit.formula.nodes import Keyword, Name
from glmkit.formula.operators import check_sequence, days, exactly, from_exact, sequence
from glmkit.formula.values import (
    Factor,
    Matrix,
    Value,
    Vector,
    check_lengths,
    labels_of,
    logical,
    taken,
    text,
)


@builtin("c")
def combine(*items: Argument) -> Value:
    values = [item.fixed.value() for item in items]
    if any(isinstance(value, Factor) for value in values):
        return text([label for value in values for label in labels_of(value)])
    joined = np.concatenate([item.fixed.numbers().reshape(-1) for item in items])
    check_sequence(len(joined))
    if all(isinstance(value, Vector) and value.logical for value in values):
        return logical(joined == 1, np.isnan(joined))
    if any(isinstance(value, Vector) and value.long for value in values):
        return from_exact(np.concatenate([exactly(item.fixed) for item in items]))
    if isinstance(first := values[0], Vector) and first.dates:
        moments = [days(value, "c()", first.zone) for value in values]
        return Vector(np.concatenate(moments), dates=True, zone=first.zone)
    return Vector(joined)


@builtin("seq")
def seq(
    from_: Argument, to: Argument, by: Argument | None = None, length_out: Argument | None = None
) -> Value:
    start, stop = from_.number(), to.number()
    if length_out is None:
        return sequence(start, stop, by.number() if by else 1 if stop >= start else -1)
    if by is not None:
        raise FormulaError("seq() takes by or length.out, not both.")
    check_sequence(length_out.whole(1))
    return Vector(np.linspace(start, stop, length_out.whole(1)))


@builtin("cbind")
def cbind(*columns: Argument) -> Value:
    values = [column.value() for column in columns]
    widths = [len(value.names) if isinstance(value, Matrix) else 1 for value in values]
    blocks = [np.atleast_2d(column.numbers()) for column in columns]
    check_lengths("cbind()", *(Vector(block[0]) for block in blocks))
    size = next((len(value) for value in values if len(value) != 1), 1)
    names: list[str] = []
    for column, value in zip(columns, values, strict=True):
        bare = column.node.name if isinstance(column.node, Name) else ""
        names += value.names if isinstance(value, Matrix) else [column.keyword or bare]
    stacked = [np.broadcast_to(b, (width, size)) for b, width in zip(blocks, widths, strict=True)]
    return Matrix(np.concatenate(stacked), tuple(names) if any(names) else numbering(len(names)))


@builtin("matrix")
def matrix(
    data: Argument,
    nrow: Argument | None = None,
    ncol: Argument | None = None,
    byrow: Argument | None = None,
) -> Value:
    values = data.constants()
    rows = nrow.whole(1) if nrow else len(values) // (ncol.whole(1) if ncol else 1)
    columns = ncol.whole(1) if ncol else len(values) // max(rows, 1)
    if not rows or rows * columns != len(values):
        raise FormulaError(f"The {len(values)} values of {data.label} do not fill that matrix.")
    filled = values.reshape(rows, columns).T if flag(byrow) else values.reshape(columns, rows)
    return Matrix(filled, numbering(columns))


@builtin("[")
def index(x: Argument, i: Argument, j: Argument | None = None) -> Value:
    """Columns of a matrix, `m[, 1]`, or elements of a constant, `knots[2]`."""
    if j is None:
        value = x.fixed.value()
        if isinstance(value, Matrix):
            value = Vector(x.fixed.column())
        return taken(value, np.array(_picked(i, len(value))))
    value = x.value()
    if isinstance(value, Vector):  # scale(x) is a one-column matrix in R
        value = Matrix(x.column()[None], ("",))
    if i.node != Keyword("") or not isinstance(value, Matrix):
        raise FormulaError(f"Only whole columns of a matrix can be picked, as in {x.label}[, 1].")
    picked = _picked(j, len(value.names))
    if len(picked) == 1:
        return Vector(value.values[picked[0]])
    return Matrix(value.values[picked], tuple(value.names[k] for k in picked))


def _picked(positions: Argument, size: int) -> list[int]:
    return picked(positions.constants(), size, positions.label)


def picked(positions: Floats, size: int, name: str) -> list[int]:
    """R's positions, which count from 1 or are all negative to leave out, as Python's."""
    whole = len(positions) and (positions == np.floor(positions)).all()
    if whole and (np.abs(positions) <= size).all():
        chosen = np.abs(positions).astype(int) - 1
        if (positions > 0).all():
            return [int(i) for i in chosen]
        if (positions < 0).all() and len(rest := np.delete(np.arange(size), chosen)):
            return [int(i) for i in rest]
    raise DataError(f"{name} must be positions from 1 to {size}, or negative ones to leave out.")
