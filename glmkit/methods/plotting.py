"""`plot`: diagnostic plots. matplotlib is imported on the first call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from glmkit.errors import GlmkitError, one_of, random_generator
from glmkit.sources.source import MemorySource

if TYPE_CHECKING:
    from glmkit.fit import Fit

SharedPlot = Literal[
    "residuals",
    "qq",
    "scale_location",
    "leverage",
    "deviance",
    "cooks",
    "quantile",
    "rootogram",
    "binned",
    "calibration",
]
PlotName = Literal[SharedPlot, "quantile_fitted", "ranef", "path", "validation"]
PLOTS = get_args(SharedPlot)


def plot(
    fit: Fit,
    which: PlotName | list[str] | tuple[str, ...] | None = None,
    *,
    ax: Any = None,
    rng: np.random.Generator | int = 0,
) -> Any:
    """Draw diagnostic plots.

    Parameters
    ----------
    which : str or list of str, optional
        The default is R's four: "residuals", "qq", "scale_location" and "leverage". The
        others are "deviance", "cooks", "quantile", "rootogram", "binned" and "calibration".
        Beta-binomial and two-part fits, which have no leverage, start from four of those.
        A `gam` starts from its smooths, named as "s(age)", and a `glmnet` from "path" and
        "validation". Mixed models add "ranef" and "quantile_fitted".
    ax : matplotlib Axes, optional
        One for each plot.
    rng : Generator or int, default 0
        For the randomised quantile residuals.

    Returns
    -------
    Figure or Axes
        The axes if `which` is one name, and otherwise the figure.

    Examples
    --------
    >>> from glmkit import datasets, glm_nb
    >>> fit = glm_nb("art ~ ment", datasets.load("biochemists"))
    >>> len(fit.plot().axes), fit.plot("rootogram").get_title()
    (4, 'Rootogram')
    """
    from glmkit.plots import figures
    from glmkit.plots.panels import Panels

    asked = list(which) if isinstance(which, list | tuple) else [which]
    draw = dict(fit._model.own_plots())
    if which is None:
        asked = list(draw or fit._model.default_plots)
    names = [
        one_of("which", name, (*draw, *PLOTS, *fit._model.more_plots)) for name in asked or [asked]
    ]
    if shared := set(names) - draw.keys():
        source = fit._model.problem.source
        if not isinstance(source, MemorySource):
            raise GlmkitError(
                "plot() needs its rows in memory. Plot a fit to a sample of the data."
            )
        generator = random_generator(rng)
        panels = fit._model.panels(source, generator) or Panels(fit._model, source, generator)
        draw |= {name: getattr(panels, name) for name in shared}
    with figures.panels(ax, len(names)) as axes, np.errstate(all="ignore"):
        for name, each in zip(names, axes, strict=True):
            draw[name](each)
    return axes[0] if isinstance(which, str) else axes[0].figure
