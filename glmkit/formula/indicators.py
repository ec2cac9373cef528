"""fixest's `i()`: a column for each level of a factor, times a variable. It gives event studies."""

import numpy as np

from glmkit.errors import DataError, LimitError
from glmkit.formula.arguments import Argument, builtin
from glmkit.formula.labels import listing
from glmkit.formula.levels import positions
from glmkit.formula.limits import MAX_BASIS, MAX_CELLS
from glmkit.formula.values import Factor, Matrix, check_lengths


@builtin("i")
def indicators(
    factor_var: Argument,
    var: Argument | None = None,
    ref: Argument | None = None,
    keep: Argument | None = None,
) -> Matrix:
    """Alone, the first level is the reference unless `ref` names others. Times `var`, none is."""
    factor, levels = factor_var.factor(tidy=True), factor_var.levels(tidy=True)
    if (unseen := factor.codes[factor.codes >= len(levels)]).size:
        raise DataError(
            f"{factor_var.label} has the level {factor.levels[unseen[0]]!r}, which the model has "
            f"not seen. It knows {listing(levels, 10)}."
        )
    left_out = _chosen(factor_var, ref) if ref else [0] if var is None and keep is None else []
    wanted = _chosen(factor_var, keep) if keep else range(len(levels))
    kept = [code for code in sorted(wanted) if code not in left_out]
    if not kept:
        raise DataError(f"i({factor_var.label}) has no level left beside its reference.")
    if len(kept) > MAX_BASIS or len(kept) * len(factor) > MAX_CELLS:
        raise LimitError(
            f"i({factor_var.label}) has {len(kept):,} columns of {len(factor):,} rows; the limits "
            f"are {MAX_BASIS:,} columns and {MAX_CELLS:,} numbers. Write factor(...) instead."
        )
    columns = (factor.codes == np.array(kept)[:, None]).astype(float)
    columns[:, factor.codes < 0] = np.nan
    suffix = ""
    if var is not None:
        if isinstance(var.value(), Factor):
            raise DataError(
                f"In i(), {var.label} must hold numbers or be true or false. Say which level is "
                f'treated, as in i({factor_var.label}, {var.label} == "yes").'
            )
        check_lengths("i()", factor, var.value())
        columns *= var.column()
        suffix = f":{var.label}"
    return Matrix(columns, tuple(f"{factor_var.label}::{levels[code]}{suffix}" for code in kept))


def _chosen(factor: Argument, choice: Argument) -> list[int]:
    levels = factor.levels(tidy=True)
    found = positions(choice.strings(), levels)
    if -1 in found:
        raise DataError(
            f"{factor.label} has no level {choice.strings()[found.index(-1)]!r}. "
            f"Its levels are {listing(levels, 12)}."
        )
    return found
