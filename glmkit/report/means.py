"""Estimated marginal means and their contrasts, as emmeans prints them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.report.journal import fixed_if_mixed, plain
from glmkit.report.numbers import format_fixed, format_numbers, signif, zap_small
from glmkit.report.results import four_decimals


def _digits(estimate: Floats, se: Floats) -> int:
    """Give the significant digits that show each estimate's range of error with about two."""
    known = np.isfinite(estimate + se) & (se > 0)
    shares = 2 * se[known] / (np.abs(estimate[known]) + se[known])
    return int(np.clip(np.round(1.51 - np.log10(shares.min())), 3, 12)) if shares.size else 4


def _errors(values: Floats) -> list[str]:
    return format_numbers([signif(value, 3) for value in values])


def _rounded(values: Floats, digits: int) -> list[str]:
    return fixed_if_mixed(zap_small(values), digits)


def one_decimal(values: Floats) -> list[str]:
    return [plain(value, 1) for value in values]


def fields(
    keys: Mapping[str, Sequence[Any]],
    labels: Mapping[str, Sequence[str]],
    by: Sequence[str],
    numbers: Mapping[str, Floats],
    heading: str,
) -> dict[str, Any]:
    """Give the fields of an `Estimates` table. The `by` keys title its sections."""
    count, asymptotic = len(numbers["se"]), np.isinf(numbers["df"]).all()
    rounded = partial(_rounded, digits=_digits(numbers["estimate"], numbers["se"]))
    formats: dict[str, Callable[[Floats], list[str]]] = {
        "se": _errors,
        "df": partial(format_numbers, digits=3),
    }
    formats |= dict.fromkeys(("estimate", "lower", "upper"), rounded)
    formats |= {"statistic": partial(format_fixed, decimals=3), "p": four_decimals}

    # A column of the data may itself be called "se" or "p".
    shown = {f"label {name}": name for name in labels if name not in by}
    columns: dict[str, Any] = {key: labels[name] for key, name in shown.items()}

    limits = ("asymp.LCL", "asymp.UCL") if asymptotic else ("lower.CL", "upper.CL")
    sections = [", ".join(f"{name} = {labels[name][i]}" for name in by) + ":" for i in range(count)]
    return {
        "keys": keys,
        "columns": columns | dict(numbers),
        "decoration": tuple(shown),
        "formats": formats,
        "headings": shown
        | {
            "estimate": heading,
            "se": "SE",
            "lower": limits[0],
            "upper": limits[1],
            "statistic": "z.ratio" if asymptotic else "t.ratio",
            "p": "p.value",
        },
        "groups": sections if by else None,
    }
