"""Choose the rows: apply the subset, drop the incomplete, refuse infinities and made-up NaNs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from glmkit.arrays import Floats, Mask, smallest, total
from glmkit.data.table import Table
from glmkit.design.learner import (
    check_keyword,
    expression,
    full_length,
    given_value,
    keyword_numbers,
)
from glmkit.errors import DataError
from glmkit.formula.arguments import matched
from glmkit.formula.evaluate import Evaluator, Memory
from glmkit.formula.labels import counted
from glmkit.formula.nodes import Call, Name, Node
from glmkit.formula.rowwise import ifelse
from glmkit.formula.terms import is_offset
from glmkit.formula.values import Factor, Value, Vector, missing, numbers
from glmkit.formula.vectors import picked
from glmkit.immutable import immutable


@immutable
class Selection:
    keep: Mask | None  # None keeps every row
    missing: int  # rows dropped for missing values, each counted as often as its frequency
    gaps: dict[str, int]  # for each variable with missing values: in how many of the chosen rows
    chosen: int  # rows left by the subset and the frequencies


def array_name(keyword: str) -> Node:
    """The name under which a keyword's array is evaluated."""
    return Name(f"{keyword}=")


def select(
    evaluator: Evaluator,
    size: int,
    used: Sequence[Node],
    removed: Sequence[Node],
    keywords: Mapping[str, Node],
    ungrouped: Mapping[str, Mask],
) -> Selection:
    """The rows with a value for all that the model mentions. `ungrouped` rows lack a group."""
    doubtful: dict[str, tuple[Node, Value]] = {}
    for node in (*used, *removed):
        value = evaluator.value(node)
        if len(value) != size and not (len(value) == 1 and is_offset(node)):
            raise DataError(
                f"{node.label} has {counted(len(value), 'value')}, but the data has {size:,} rows."
            )
        if not _complete(value):
            doubtful[node.label] = node, value
    for keyword, node in keywords.items():
        value = full_length(keyword, evaluator.value(node), size)
        if not _complete(value):
            doubtful[_keyword_label(keyword, node)] = node, value
    if not (doubtful or ungrouped or "subset" in keywords or "frequency" in keywords):
        return Selection(None, 0, {}, size)

    chosen, counts = np.ones(size, bool), None
    if "subset" in keywords:
        chosen = _subset(evaluator.value(keywords["subset"]), size)
    if "frequency" in keywords:
        counts = keyword_numbers("frequency", evaluator.value(keywords["frequency"]), size)
        check_keyword("frequency", counts[chosen & ~np.isnan(counts)])
        chosen = chosen & (counts != 0)
    gaps = {label: missing(value) & chosen for label, (_, value) in doubtful.items()}
    _check_undefined(evaluator, [(doubtful[label][0], rows) for label, rows in gaps.items()])
    gaps |= {label: rows & chosen for label, rows in ungrouped.items()}
    dropped = reduce(np.logical_or, gaps.values(), np.zeros(size, bool))
    keep, ignored = chosen & ~dropped, {node.label for node in removed}
    for label, (_, value) in doubtful.items():
        if label not in ignored:
            _check_finite(label, value, keep)
    lost = dropped.sum() if counts is None else np.nan_to_num(counts[dropped], nan=1).sum()
    tally = {label: int(rows.sum()) for label, rows in gaps.items() if rows.any()}
    return Selection(None if keep.all() else keep, int(lost), tally, int(chosen.sum()))


def _keyword_label(keyword: str, node: Node) -> str:
    return f"{keyword}=" if node == array_name(keyword) else f"{keyword}={node.label}"


def _complete(value: Value) -> bool:
    """One cheap pass: True if nothing is missing or infinite, False if that needs a closer look."""
    if isinstance(value, Factor):
        return not len(value.codes) or smallest(value.codes) >= 0
    if value.values.dtype.kind == "f":
        return math.isfinite(total(value.values))
    return isinstance(value, Vector) and value.gaps is None


def _subset(value: Value, size: int) -> Mask:
    """As in R, a row whose test is missing is chosen, and then dropped as incomplete."""
    if not (isinstance(value, Vector) and (value.logical or missing(value).all())):
        raise DataError(
            'subset= must be true or false for each row, as in subset="age > 50" or "flag == 1".'
        )
    return np.broadcast_to((value.values != 0) | missing(value), size)


def as_test(evaluator: Evaluator, subset: Node, size: int) -> Node:
    """The subset as a test for each row, which is evaluated here if it was given as positions."""
    value, given = evaluator.value(subset), array_name("subset")
    is_numbers = isinstance(value, Vector) and not value.logical
    if subset == given or not is_numbers or evaluator.reads_rows(subset):
        return subset
    evaluator.values[given.text] = _positions_as_test(numbers(value, subset.label), size)
    return given


def in_subset(table: Table, memory: Memory, subset: object) -> Mask:
    """The rows that a fit's subset= chose, incomplete ones included."""
    if not isinstance(subset, str):
        return _subset(given_value(True if subset is None else subset, table, "subset"), table.size)
    evaluator = Evaluator(table, memory)
    with np.errstate(all="ignore"):
        test = as_test(evaluator, expression(subset, table), table.size)
        return _subset(evaluator.value(test), table.size)


def _positions_as_test(value: Floats, size: int) -> Vector:
    """R's `subset = 1:20` or `subset = -c(3, 7)`, as a test for each row."""
    positions = picked(value, size, "subset=")
    chosen = np.zeros(size, bool)
    chosen[positions] = True
    if chosen.sum() < len(positions):
        raise DataError("subset= repeats a row. To count rows more than once, use frequency=.")
    return Vector(chosen)


def _check_finite(label: str, value: Value, keep: Mask) -> None:
    if isinstance(value, Factor) or value.values.dtype.kind != "f":
        return
    wrong = np.atleast_2d(np.isinf(value.values)).any(axis=0) & keep
    if wrong.any():
        values = np.atleast_2d(value.values)
        raise DataError(
            f"{label} is infinite ({values[np.isinf(values)][0]}) in {_count(wrong)}. "
            "Correct the data or the formula (is it a log of 0, or a division by 0?), "
            "or leave such rows out with subset=."
        )


def _count(rows: Mask) -> str:
    count, first = int(rows.sum()), int(rows.argmax())
    return (
        f"{count:,} rows, first at position {first}"
        if count > 1
        else f"the row at position {first}"
    )


def _check_undefined(evaluator: Evaluator, gaps: list[tuple[Node, Mask]]) -> None:
    """Refuse to lose a row only because a function has no value there, like the log of -1."""
    causes = [cause for node, rows in gaps for cause in _causes(evaluator, node, rows)]
    faults = [(node, rows) for node, rows in causes if not _may_be_missing(evaluator, node)]
    if not faults:
        return
    excused = [rows for node, rows in causes if _may_be_missing(evaluator, node)]
    for node, rows in faults:
        rows = reduce(lambda left, other: left & ~other, excused, rows)
        if rows.any():
            inputs = [
                f"{child.label} is {_sample(evaluator.values[child.text], int(rows.argmax()))}"
                for child in node.children
                if child.text in evaluator.values and evaluator.reads_rows(child)
            ]
            where = f", where {' and '.join(inputs[:3])}" if inputs else ""
            raise DataError(
                f"{node.label} is not a number (NaN) in {_count(rows)}{where}. Change the "
                "formula, correct the data, or leave such rows out with subset=."
            )


def _may_be_missing(evaluator: Evaluator, node: Node) -> bool:
    """Data and NA may be missing, and so may what cut() and factor() were told to leave out."""
    inputs = [child for child in node.children if child.text in evaluator.values]
    leaves_out = isinstance(node, Call) and node.function == "cut"
    return not inputs or leaves_out or isinstance(evaluator.values[node.text], Factor)


def _causes(evaluator: Evaluator, node: Node, rows: Mask) -> Iterator[tuple[Node, Mask]]:
    """The innermost expressions that make `node` missing in these rows."""
    inputs = [(child, rows) for child in node.children if child.text in evaluator.values]
    if isinstance(node, Call) and node.function in ("ifelse", "np.where", "numpy.where"):
        _, named = matched(ifelse, node, evaluator.arguments(node))
        test = named["test"].column()
        branches = {"test": True, "yes": np.abs(test) > 0, "no": test == 0}
        inputs = [(named[name].node, rows & taken) for name, taken in branches.items()]
    for child, among in inputs:
        gaps = missing(evaluator.values[child.text])
        if len(gaps) in (1, len(rows)) and (among & gaps).any():
            yield from _causes(evaluator, child, among & gaps)
            rows = rows & ~(among & gaps)
    if rows.any():
        yield node, rows


def _sample(value: Value, row: int) -> str:
    if isinstance(value, Factor):
        return repr(value.levels[value.codes[row]])
    return ", ".join(f"{x:g}" for x in np.atleast_1d(value.values[..., row]))
