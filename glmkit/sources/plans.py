"""What the plan of a Dask frame says about its rows, before any are read."""

from typing import Any

import pandas as pd
from dask._collections import new_collection

# Dask keeps the classes of its expressions private, so they are known by their names.
_SHUFFLES = {"ShuffleBase", "HashJoinP2P", "BroadcastJoin"}
_ROWWISE = {"Blockwise", "IO", "_DelayedExpr"}


def has_fixed_order(frame: Any) -> bool:
    """Tell whether the rows come in an order of the user's making, the same on every run.

    A shuffle, as in a join, leaves them as they happen to arrive; a sort does so only with ties.
    """
    return _is_ordered(frame.expr)


def has_fixed_partitions(frame: Any) -> bool:
    """Tell whether each row stays in the partition that it was read in."""
    return all(_is(step, _ROWWISE) or not step.ndim for step in frame.expr.walk())


def _is_ordered(step: Any) -> bool:
    if not step.ndim or not (shuffles := _shuffles(step)):
        return True
    if _is(step, {"SetIndex", "SortValues"}):
        rows = new_collection(step)
        keys = rows.index.to_frame() if _is(step, {"SetIndex"}) else rows[step.by]
        return not keys.map_partitions(pd.DataFrame.duplicated, meta=(None, bool)).any().compute()
    inputs = step.dependencies()
    return shuffles <= set().union(*map(_shuffles, inputs)) and all(map(_is_ordered, inputs))


def _shuffles(step: Any) -> set[str]:
    return {part._name for part in step.lower_completely().walk() if _is(part, _SHUFFLES)}


def _is(step: Any, kinds: set[str]) -> bool:
    return any(kind.__name__ in kinds for kind in type(step).__mro__)
