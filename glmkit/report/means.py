"""Estimated marginal means and their contrasts, as emmeans prints them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.report.numbers import format_fixed, format_numbers
from glmkit.report.results import Estimates, four_decimals


def _decimals(spread: Floats) -> int:
    """Give the decimals that show a typical error with three digits."""
    known = spread[np.isfinite(spread) & (spread > 0)]
    return int(np.clip(2 - np.floor(np.log10(known.min())), 0, 15)) if known.size else 3


def _degrees(values: Floats) -> list[str]:
    return format_numbers(values, 7)


def fields(
    keys: Mapping[str, Sequence[Any]],
    labels: Mapping[str, Sequence[str]],
    by: Sequence[str],
    numbers: Mapping[str, Floats],
    heading: str,
    df: float,
) -> dict[str, Any]:
    """Give the fields of an `Estimates` table. The `by` keys title its sections."""
    count, asymptotic = len(numbers["se"]), np.isinf(df)
    decimals = _decimals(numbers["se"])
    formats: dict[str, Callable[[Floats], list[str]]] = {
        name: partial(format_fixed, decimals=max(decimals - 1, 0))
        for name in ("estimate", "lower", "upper")
    }
    formats |= {"se": partial(format_fixed, decimals=decimals), "df": _degrees}
    formats |= {"statistic": partial(format_fixed, decimals=3), "p": four_decimals}
    estimate, se, *rest = numbers
    # A column of the data may itself be called "se" or "p".
    shown = {f"label {name}": name for name in labels if name not in by}
    columns: dict[str, Any] = {key: labels[name] for key, name in shown.items()}
    columns |= {estimate: numbers[estimate], se: numbers[se], "df": np.full(count, float(df))}
    limits = ("asymp.LCL", "asymp.UCL") if asymptotic else ("lower.CL", "upper.CL")
    sections = [", ".join(f"{name} = {labels[name][i]}" for name in by) + ":" for i in range(count)]
    return {
        "keys": keys,
        "columns": columns | {name: numbers[name] for name in rest},
        "decoration": tuple(shown),
        "formats": formats,
        "headings": shown | {
            "estimate": heading, "se": "SE", "lower": limits[0], "upper": limits[1],
            "statistic": "z.ratio" if asymptotic else "t.ratio", "p": "p.value",
        },
        "groups": sections if by else None,
    }  # fmt: skip


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MarginalMeans(Estimates):
    """Estimated marginal means, as `Fit.emmeans` gives them."""

    compare: Callable[[str, bool], Estimates]

    def pairs(self, adjust: str = "tukey", reverse: bool = False) -> Estimates:
        """Compare every pair of means, within each level of `by`.

        Parameters
        ----------
        adjust : {"tukey", "holm", "bonferroni", "sidak", "fdr", "none"}, default "tukey"
            Of p-values and intervals. As in emmeans, Holm's and FDR intervals are Bonferroni's.
        reverse : bool, default False
            Whether to compare later levels with earlier ones.

        Returns
        -------
        Report
            With ``estimate``, ``se``, ``df``, ``lower``, ``upper``, ``statistic`` and ``p``. The
            estimates are ratios for the log and logit links, and otherwise differences on the
            scale of the link.

        Examples
        --------
        >>> from glmkit import datasets, glm_nb
        >>> fit = glm_nb("number ~ treat + age", datasets.load("polyps"))
        >>> fit.emmeans("treat").pairs().to_frame()["estimate"].round(3).to_dict()
        {'drug / placebo': 0.255}
        """
        return self.compare(adjust, reverse)
