"""Reading the contrasts that are asked for between some means."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit.errors import GlmkitError, LimitError, one_of
from glmkit.formula.labels import listing

MAX_CONTRASTS = 20_000
METHODS = {"pairwise": "pairwise", "control": "control", "trt.vs.ctrl": "control"}
METHODS |= {"consecutive": "consecutive", "consec": "consecutive"}


class MeanContrasts(NamedTuple):
    """Rows of weights over one family of means."""

    labels: list[str]
    weights: sparse.csr_array


def check_count(count: int) -> None:
    if count > MAX_CONTRASTS:
        raise LimitError(
            f"{count:,} pairs are past the limit of {MAX_CONTRASTS:,}. Choose levels with at=."
        )


def differences(
    method: str, cells: Sequence[str], sign: str, reverse: bool = False, ref: int = 0
) -> MeanContrasts:
    """Compare all pairs, each with a control, or each with the one before."""
    size, method = len(cells), METHODS[one_of("method", method, METHODS)]
    if size < 2:
        raise GlmkitError("There is only one mean to compare. Give more values with at=.")
    if method == "pairwise":
        check_count(size * (size - 1) // 2)
        first, second = np.tril_indices(size, -1) if reverse else np.triu_indices(size, 1)
    else:
        first = np.delete(np.arange(size), ref if method == "control" else 0)
        second = np.full(size - 1, ref) if method == "control" else first - 1
        first, second = (second, first) if reverse else (first, second)
    identity = sparse.csr_array(sparse.eye_array(size))
    labels = [cells[int(a)] + sign + cells[int(b)] for a, b in zip(first, second, strict=True)]
    return MeanContrasts(labels, sparse.csr_array(identity[first] - identity[second]))


def crossed(each: Sequence[MeanContrasts]) -> MeanContrasts:
    """Give the interaction contrasts of some factors, the first varying fastest."""
    check_count(int(np.prod([len(one.labels) for one in each])))
    combinations = product(*(one.labels for one in reversed(each)))
    labels = [" by ".join(f"({label})" for label in reversed(one)) for one in combinations]
    weights = reduce(sparse.kron, (one.weights for one in reversed(each)))
    return MeanContrasts(labels, sparse.csr_array(weights))


def custom(given: Mapping[Any, Any], cells: Sequence[Sequence[str]]) -> MeanContrasts:
    """Read named contrasts: each a weight for every mean, or a dict of weights by level."""
    rows = np.zeros((len(given), len(cells)))
    for row, (name, weights) in zip(rows, given.items(), strict=True):
        try:
            if isinstance(weights, Mapping):
                row[[place(level, cells) for level in weights]] = list(weights.values())
            else:
                row[:] = np.array(weights, float).reshape(len(cells))
        except GlmkitError:
            raise
        except (TypeError, ValueError):
            row[:] = np.nan
        if not (np.isfinite(row).all() and row.any()):
            raise GlmkitError(
                f"The contrast {name!r} needs {len(cells)} numbers, one for each of "
                f"{listing([each[0] for each in cells], 10)}, or a dict of them by level."
            )
    if not given:
        raise GlmkitError('Give the contrasts by name, as in {"b - a": [-1, 1, 0]}.')
    return MeanContrasts(list(map(str, given)), sparse.csr_array(rows))


def place(level: object, cells: Sequence[Sequence[str]]) -> int:
    """Find a mean by any of its names."""
    parts = level if isinstance(level, tuple) else (level,)
    text = " ".join(f"{part:.15g}" if isinstance(part, float) else str(part) for part in parts)
    for i, names in enumerate(cells):
        if text in names:
            return i
    raise GlmkitError(
        f"There is no mean for {level!r}. Choose from {listing([n[0] for n in cells], 10)}."
    )
