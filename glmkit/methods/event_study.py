"""`plot_event_study`: the coefficients of an `i()` term along its levels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from glmkit.design import Design, Variable
from glmkit.errors import GlmkitError
from glmkit.formula.labels import listing
from glmkit.formula.nodes import Call
from glmkit.options import VcovKind

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from glmkit.fit import Fit


def plot_event_study(
    fit: Fit,
    term: str | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> Axes:
    """Draw the coefficients of ``i(period, treat, ref = 5)`` and their Wald intervals by period.

    Reference levels are drawn at zero, as hollow points.

    Parameters
    ----------
    term : str, optional
        The term, as the fit's formula shows it. The default is the first ``i()``.
    level : float, default 0.95
    ax : matplotlib Axes, optional
    vcov, cluster, lags : optional
        Another covariance, as in `vcov`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from glmkit import lm
    >>> panel = {"y": [1, 2, 6, 2, 2, 8, 1, 2, 2, 0, 2, 3], "treat": [1] * 6 + [0] * 6}
    >>> panel |= {"id": sorted("abcd" * 3), "period": [1, 2, 3] * 4}
    >>> fit = lm("y ~ i(period, treat, ref = 2) | id + period", panel)
    >>> fit.plot_event_study().get_xlabel()
    'period'
    """
    from glmkit.plots import effect_figures, figures

    design = fit._model.design
    call, variable = _chosen(design, term)
    named = dict(zip(call.keywords, call.arguments, strict=True))
    factor = named.get("factor_var") or call.arguments[call.keywords.index(None)]
    levels = design.memory.statistics[factor.text]["levels"]
    names = list(variable.suffixes)
    limits = fit.confint(level, parm=names, method="wald", vcov=vcov, cluster=cluster, lags=lags)
    own = [_level_of(name.removeprefix(f"{factor.label}::"), levels) for name in names]
    shown = [each for each in levels if each in own or "keep" not in named]
    table = np.zeros((3, len(shown)))
    table[:, [shown.index(each) for each in own]] = [fit.coef[names], *limits.to_numpy().T]
    with figures.panels(ax, 1, (6.0, 3.8)) as (axes,):
        effect_figures.event_study(axes, shown, table, np.isin(shown, own, invert=True))
        title = f"Effect on {design.response_name}"
        figures.titles(axes, title, factor.label, f"Estimate and {100 * level:g}% interval")
    return axes


def _chosen(design: Design, label: str | None) -> tuple[Call, Variable]:
    nodes = list(design.parsed.predictors.values())
    alone = (
        term.variables[0] for term in design.terms if len(term.variables) == 1 and not term.part
    )
    found = {
        design.variables[v].name: (node, design.variables[v])
        for v in alone
        if isinstance(node := nodes[v], Call) and node.function == "i"
    }
    if not found:
        raise GlmkitError("An event study needs a term such as i(period, treat, ref = 5).")
    if label is not None and label not in found:
        raise GlmkitError(f"There is no term {label!r} to plot. Choose from {listing(found)}.")
    return found[label or next(iter(found))]


def _level_of(name: str, levels: list[str]) -> str:
    """The level in a column's name, which a colon and a variable may follow."""
    return max((each for each in levels if f"{name}:".startswith(f"{each}:")), key=len)
