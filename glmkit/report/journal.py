"""Numbers as journals print them: never in scientific notation."""

import math

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import whole_number
from glmkit.report.numbers import format_numbers

_MOST_DECIMALS = 8


def check_digits(digits: object) -> int:
    return whole_number("digits", digits, 0, 15)


def plain(value: float, decimals: int) -> str:
    """Write a number with these decimals, or with more if it would otherwise show as zero.

    Examples
    --------
    >>> plain(0.474, 2), plain(0.00042, 2), plain(123456.789, 2), plain(1e30, 2)
    ('0.47', '0.0004', '123,457', '>1,000,000,000,000')
    """
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if abs(value) > 1e12:
        return ">1,000,000,000,000" if value > 0 else "<-1,000,000,000,000"
    if value and not round(value, decimals):
        decimals = -math.floor(math.log10(abs(value)))
        if decimals > _MOST_DECIMALS:
            return f"<{10.0**-_MOST_DECIMALS:.{_MOST_DECIMALS}f}" if value > 0 else "0"
    return f"{value:z,.{0 if abs(value) >= 1e4 else decimals}f}"


def with_interval(estimate: float, lower: float, upper: float, decimals: int) -> str:
    """Write an estimate and its limits, with the decimals that it takes to tell them apart.

    Examples
    --------
    >>> with_interval(0.468, 0.284, 0.771, 2), with_interval(0.9987, 0.9978, 0.9996, 2)
    ('0.47 (0.28 to 0.77)', '0.999 (0.998 to 1.000)')
    """
    if 0 < upper - lower < math.inf:
        needed = math.ceil(-math.log10((upper - lower) / 1.5))
        decimals = max(decimals, min(needed, _MOST_DECIMALS))
    if math.isnan(lower) and math.isnan(upper):
        return plain(estimate, decimals)
    return f"{plain(estimate, decimals)} ({plain(lower, decimals)} to {plain(upper, decimals)})"


def p_value(p: float) -> str:
    """Write a p-value to three decimals, or to two if it is far from 0.05."""
    if math.isnan(p):
        return ""
    return "<0.001" if p < 0.001 else ">0.99" if p >= 0.995 else f"{p:.{3 if p < 0.1 else 2}f}"


def count(value: float) -> str:
    """Write a number of people, of events or of years."""
    return "" if math.isnan(value) else f"{value:,.{0 if value % 1 == 0 or value >= 100 else 1}f}"


def stars(p: float) -> str:
    return "*" * sum(p < cutoff for cutoff in (0.05, 0.01, 0.001))


def significant(values: Floats, digits: int) -> list[str]:
    """Write each number on its own, with some significant digits."""

    def decimals(value: float) -> int:
        size = math.floor(math.log10(abs(value))) if 0 < abs(value) < math.inf else 0
        return min(max(digits - 1 - size, 0), _MOST_DECIMALS)

    return [plain(value, decimals(value)) for value in values]


def fixed_if_mixed(values: Floats, digits: int) -> list[str]:
    """Write a column as R does, unless one extreme value would make it all scientific."""
    cells = format_numbers(values, digits)
    is_scientific = any("e" in cell for cell in cells)
    ordinary = (np.abs(values) > 1e-4) & (np.abs(values) < 1e6)
    return significant(values, digits) if is_scientific and ordinary.any() else cells
