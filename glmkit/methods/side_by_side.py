"""`compare`: any fits side by side."""

import math
from typing import Any

import numpy as np

from glmkit.methods.anova_tables import family_title, numbered
from glmkit.methods.comparing import only_fits
from glmkit.report import Report
from glmkit.report.comparisons import SideBySide

_STATISTICS = {
    "nobs": "nobs", "df_residual": "Residual df", "deviance": "Deviance",
    "dispersion": "Dispersion", "r_squared": "R-squared", "theta": "theta", "rho": "rho",
    "loglik": "logLik", "aic": "AIC", "bic": "BIC",
}  # fmt: skip


def compare(*fits: Any, **named: Any) -> Report:
    """Set the estimates and fit statistics of any fits side by side.

    Parameters
    ----------
    *fits, **named : Fit
        A keyword names its fit's column. The others are named by their families, or numbered.

    Returns
    -------
    Report
        Its frame has a row for each coefficient and statistic, and for each fit the columns
        ``estimate`` and ``se``.

    Examples
    --------
    >>> from glmkit import datasets, glm, glm_nb
    >>> polyps = datasets.load("polyps")
    >>> plain = glm("number ~ age", polyps, family="poisson")
    >>> both = compare(plain, nb=glm_nb("number ~ age", polyps))
    >>> both.to_frame().loc["AIC"].dropna().round(1).tolist()
    [441.2, 172.8]
    """
    every = only_fits("compare", [*fits, *named.values()])
    titles = [family_title(fit._model) for fit in every[: len(fits)]]
    if len({*titles, *named}) < len(every):
        titles = [f"({number})" for number in numbered(fits)]
    found = {
        label: [getattr(fit, name, math.nan) for fit in every]
        for name, label in _STATISTICS.items()
    }
    notes = []
    if len({(fit.nobs, fit._model.design.response_name) for fit in every}) > 1:
        notes.append(
            "Note: the fits differ in their rows or response, so their AIC and BIC do not compare."
        )
    return SideBySide(
        titles=[*titles, *named],
        estimates=[fit.coef for fit in every],
        errors=[fit.se for fit in every],
        statistics={label: values for label, values in found.items() if not np.isnan(values).all()},
        notes=notes,
    )
