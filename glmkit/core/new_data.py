"""Fitting again to other data, in which the old rows' arrays must not pair with the wrong rows."""

from collections.abc import Collection, Iterator, Mapping, Sized

import numpy as np
import pandas as pd

from glmkit.data.dtypes import is_single, to_value
from glmkit.data.table import Table, as_table, is_partitioned
from glmkit.design.learner import names_in
from glmkit.design.scope import look_up
from glmkit.errors import DataError
from glmkit.formula.parser import parse
from glmkit.formula.values import identical, taken


def _is_per_row(values: object, size: int) -> bool:
    """Tell whether a keyword or a variable holds a value for each of the old rows."""
    if isinstance(values, Mapping) or is_single(values) or not isinstance(values, Sized):
        return False
    return len(values) == size or (isinstance(values, pd.Series) and len(values) > size)


def check_pairing(
    old: Table,
    data: object,
    formula: str,
    keywords: Mapping[str, object],
    borrowed: Mapping[str, object],
    scope: Mapping[str, object],
) -> None:
    """Refuse the old rows' arrays, unless the new data shows that it has those rows.

    `keywords` and the variables `borrowed` are the old call's; `scope` is the caller's now.
    """
    if is_partitioned(data):
        return  # it takes no arrays at all
    texts = [formula, *(value for value in keywords.values() if isinstance(value, str))]
    names = list(dict.fromkeys(names_in(texts)))
    arrays = {f"{k}=": v for k, v in keywords.items() if k != "start" and _is_per_row(v, old.size)}
    variables = [name for name in names if name in borrowed and old.has(name)]
    if not (arrays or variables):
        return
    new = as_table(data, names)
    arrays |= _unchanged([name for name in variables if not new.has(name)], borrowed, scope)
    shared = [name for name in names if name in old and name in new]
    for name, values in arrays.items():
        if not _same_rows(old, new, shared, by_label=isinstance(values, pd.Series)):
            raise DataError(
                f"{name} holds values for the rows of the old data, and the new data has other "
                f"rows or another order. Give {name} anew for them, or make it a column."
            )


def _unchanged(
    names: Collection[str], borrowed: Mapping[str, object], scope: Mapping[str, object]
) -> Iterator[tuple[str, object]]:
    """Give the variables that the caller has not made again since the fit."""
    for name in names:
        node = parse(name if "$" in name or "[" in name else f"`{name}`")
        now = look_up(scope, node, name)
        if now is not None and identical(to_value(now, name), to_value(borrowed[name], name)):
            yield name, now


def _same_rows(old: Table, new: Table, columns: Collection[str], by_label: bool) -> bool:
    """Tell whether each new row is the old one at its position or, `by_label`, with its label."""
    rows = np.arange(old.size)
    if by_label and not old.index.equals(new.index):
        if not old.index.is_unique or old.index.nlevels != new.index.nlevels:
            return False
        rows = old.index.get_indexer(new.index)
    if len(rows) != new.size or (rows < 0).any():
        return False
    return all(identical(taken(old.column(name), rows), new.column(name)) for name in columns)
