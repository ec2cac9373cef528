"""The digits, stars and legend of a table of test statistics, as R's ``printCoefmat``."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.report.grid import TextColumn
from glmkit.report.numbers import format_numbers, format_p_values, round_decimals

LEGEND = "---\nSignif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


def statistic_columns(
    columns: Mapping[str, Floats],
    digits: int,
    *,
    estimates: Sequence[str] = (),
    tests: Collection[str] = (),
    p: str | None = None,
    nan: str = "NaN",
    aliased: Mask | None = None,
) -> list[TextColumn]:
    """Write each column by its role, and add the stars if any are earned.

    The `estimates` share their decimals, the `tests` have ``digits - 1`` decimals at most, and
    `p` names the p-values. NaN is written as `nan`, and `aliased` rows as NA.
    """
    test_digits = max(1, min(5, digits - 1))
    names = [name for name in columns if name != p]
    values = np.array([columns[name] for name in names], dtype=float)
    cells = np.full(values.shape, "NaN", dtype=object)
    for i, name in enumerate(names):
        if name not in estimates:
            shown = round_decimals(values[i], test_digits) if name in tests else values[i]
            known = ~np.isnan(shown)
            cells[i, known] = format_numbers(shown[known], digits)
    if estimates:
        shared = [names.index(name) for name in estimates]
        cells[shared] = _with_shared_decimals(values[shared], digits)
    # Only a test statistic may be rounded to zero.
    lost = _shows_zero(cells) & (values != 0) & np.array([[name not in tests] for name in names])
    cells[lost] = format_numbers(values[lost], max(1, digits - 1))
    cells[np.isnan(values)] = nan
    if p is not None:
        names.append(p)
        p_cells = np.array(format_p_values(columns[p], test_digits, nan), dtype=object)
        cells = np.vstack([cells.reshape(len(names) - 1, len(p_cells)), p_cells])
    if aliased is not None:
        cells[:, aliased] = "NA"
    written = [TextColumn(name, list(column)) for name, column in zip(names, cells, strict=True)]
    return [*written, _stars(columns[p])] if p is not None and has_stars(columns[p]) else written


def has_stars(p: Floats) -> bool:
    """Whether these p-values are printed with stars and their legend."""
    return bool((p < 0.1).any())


def _stars(p: Floats) -> TextColumn:
    marks = [next((mark for cut, mark in _STARS if each <= cut), "") for each in p.tolist()]
    return TextColumn("", marks, left=True)


def _with_shared_decimals(values: Floats, digits: int) -> np.ndarray:
    """Enough decimals to give the smallest value `digits` significant digits."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    leading = 1 + math.floor(math.log10(sizes.min())) if sizes.size else 1
    cells = format_numbers(round_decimals(values.ravel(), max(1, digits - leading)), digits)
    return np.array(cells, dtype=object).reshape(values.shape)


def _shows_zero(cells: np.ndarray) -> Mask:
    return np.array([float(cell) == 0 for cell in cells.flat], dtype=bool).reshape(cells.shape)
