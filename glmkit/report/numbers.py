"""Numbers written as R writes them. `None` stands for R's NA wherever one number is taken."""

import math
import sys
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from glmkit.arrays import Floats

Numbers: TypeAlias = Sequence[float] | Floats

_EPSILON = sys.float_info.epsilon


def format_numbers(values: Numbers, digits: int = 7, min_decimals: int = 0) -> list[str]:
    """Write numbers in one notation and one width, as R's ``format``.

    Each shows at least `digits` significant digits, less the trailing zeros that all share.
    Fixed notation is used unless it is wider than scientific notation.

    Examples
    --------
    >>> format_numbers([1.5, -20.25, float("inf")])
    ['  1.50', '-20.25', '   Inf']
    >>> format_numbers([0.00001234, 100], digits=3)
    ['1.23e-05', '1.00e+02']
    """
    numbers: list[float] = (np.asarray(values, dtype=float) + 0.0).tolist()  # -0 + 0 is 0
    pattern, width = _notation([x for x in numbers if math.isfinite(x)], digits, min_decimals)
    cells = [pattern % x if math.isfinite(x) else _not_finite(x) for x in numbers]
    width = max(width, max(map(len, cells), default=0))
    return [cell.rjust(width) for cell in cells]


def _notation(numbers: list[float], digits: int, min_decimals: int) -> tuple[str, int]:
    """The narrower of the fixed and scientific patterns that suit all numbers, and its width."""
    if not numbers:
        return "", 0
    rounded = f"%.{digits - 1}e"
    shapes = set()
    for x in numbers:
        mantissa, _, exponent = (rounded % abs(x)).partition("e")
        shapes.add((max(len(mantissa.rstrip("0")) - 1, 1), exponent))
    figures = max(count for count, _ in shapes)
    decimals = max(0, *(count - int(exponent) - 1 for count, exponent in shapes))
    low, high = min(numbers), max(numbers)
    fixed_width = max(_whole_width(x, digits) for x in (low, high)) + decimals + (decimals > 0)
    exponent_width = max(len(exponent) for _, exponent in shapes)
    scientific_width = (low < 0) + figures + (figures > 1) + 1 + exponent_width
    if fixed_width <= scientific_width:
        return f"%.{max(decimals, min_decimals)}f", fixed_width
    return f"%.{figures - 1}e", scientific_width


def _whole_width(value: float, digits: int) -> int:
    """The room that R allows before the point: 9999.9996 counts as 10000, but 99996 does not."""
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if 0 < exponent <= 22 and abs(value) < 10**exponent - 0.5 / 10 ** max(digits - exponent, 0):
        exponent -= 1
    return (value < 0) + max(exponent, 0) + 1


def _not_finite(value: float) -> str:
    return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"


def format_number(value: float | None, digits: int = 7, min_decimals: int = 0) -> str:
    """Write one number as R's ``format``.

    Examples
    --------
    >>> format_number(10.728051), format_number(100000), format_number(None)
    ('10.72805', '1e+05', 'NA')
    """
    return "NA" if value is None else format_numbers([value], digits, min_decimals)[0].lstrip()


def format_rounded(value: float | None, digits: int) -> str:
    """Write one number with no more than `digits` significant digits, even before the point.

    Examples
    --------
    >>> format_rounded(14042.31, 4)
    '14040'
    """
    return format_number(None if value is None else signif(value, digits))


def format_c(value: float, digits: int) -> str:
    """Write one number as R's ``formatC(value, digits = digits)``.

    Examples
    --------
    >>> format_c(60.5, 4), format_c(123456, 4)
    (' 60.5', '1.235e+05')
    """
    text = f"{value:.{digits}g}" if math.isfinite(value) else _not_finite(value)
    return text.rjust(digits + 1)


def format_fixed(values: Numbers, decimals: int) -> list[str]:
    """Write numbers with a set count of decimals.

    Examples
    --------
    >>> format_fixed([5.3324, -0.0001], 3)
    ['5.332', '0.000']
    """
    return [
        f"{x:z.{decimals}f}" if math.isfinite(x) else _not_finite(x)
        for x in round_decimals(values, decimals).tolist()
    ]


def format_p_values(values: Numbers, digits: int = 5, missing: str = "NA") -> list[str]:
    """Write p-values as R's ``format.pval``: those below the machine's precision as a bound.

    Examples
    --------
    >>> format_p_values([0.0312, 1.5e-7, 1e-30, float("nan")], digits=3)
    ['0.0312', '1.5e-07', '< 2e-16', 'NA']
    """
    p = np.asarray(values, dtype=float)
    cells = np.full(len(p), missing, dtype=object)
    shown = p >= _EPSILON
    with np.errstate(divide="ignore", invalid="ignore"):
        large = np.log10(p) >= (-4 if digits > 1 else -3)
    for group in (shown & large, shown & ~large):
        cells[group] = format_numbers(p[group], digits)
    cells[p < _EPSILON] = _bound(digits, max(map(len, cells[shown]), default=None))
    return list(cells)


def _bound(digits: int, room: int | None) -> str:
    """The text for a vanishing p-value, shortened towards the width of the others."""
    digits = max(1, digits - 2)
    if room is not None and digits + 6 > room:
        digits = max(1, room - 7)
    tight = digits == 1 and (room is None or room <= 6)
    return ("<" if tight else "< ") + format_number(_EPSILON, digits)


def round_decimals(values: Numbers, decimals: int) -> Floats:
    """Round as R's ``round``: to the nearer double, and to the even digit when both are as near.

    Examples
    --------
    >>> round_decimals([0.15, 0.25, 0.35, 0.45], 1).tolist()
    [0.1, 0.2, 0.3, 0.4]
    """
    x = np.asarray(values, dtype=float)
    size = np.abs(x)
    # Two factors, since 10^309 is not a double.
    scale, rest = 10.0 ** min(decimals, 308), 10.0 ** max(decimals - 308, 0)
    with np.errstate(all="ignore"):
        scaled = size * scale * rest
        whole = np.floor(scaled)
        down, up = whole / scale / rest, np.ceil(scaled) / scale / rest
        below, above = size - down, up - size
        nearest = np.where((above < below) | ((above == below) & (whole % 2 == 1)), up, down)
        past_precision = decimals + (np.frexp(size)[1] - 0.5) * math.log10(2) > 15
    return np.where(~np.isfinite(x) | (past_precision & (decimals > 0)), x, np.copysign(nearest, x))


def signif(value: float, digits: int) -> float:
    """Round to significant digits, as R's ``signif``.

    Examples
    --------
    >>> signif(14042.31, 4)
    14040.0
    """
    if value == 0 or not math.isfinite(value):
        return value
    shift = digits - 1 - math.floor(math.log10(abs(value)))
    if abs(shift) > 300:
        return float(f"{value:.{digits - 1}e}")
    scale = 10.0 ** abs(shift)
    return round(value * scale) / scale if shift > 0 else round(value / scale) * scale


def zap_small(values: Numbers, digits: int = 7) -> Floats:
    """Round away what is negligible beside the largest value, as R's ``zapsmall``.

    Examples
    --------
    >>> zap_small([2.5, 1e-12]).tolist()
    [2.5, 0.0]
    """
    x = np.asarray(values, dtype=float)
    largest = np.abs(x[~np.isnan(x)]).max(initial=0.0)
    decimals = max(0.0, digits - math.log10(largest)) if largest > 0 else digits
    return round_decimals(x, math.floor(decimals + 0.5))
