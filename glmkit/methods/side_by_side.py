"""`compare`: any fits side by side."""

import math
from typing import Any

import numpy as np

from glmkit.methods.anova_tables import numbered
from glmkit.methods.comparing import models_of
from glmkit.methods.covariances import table_notes
from glmkit.report import Report
from glmkit.report.comparisons import SideBySide

_LABELS = {"df.residual": "Residual df", "deviance": "Deviance", "r.squared": "R-squared"}
_FIRST = ("nobs", "df.residual", "deviance", "Dispersion", "r.squared")
_LAST = ("logLik", "AIC", "BIC")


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
    every = [*fits, *named.values()]
    models = models_of("compare", every)
    titles = [model.title for model in models[: len(fits)]]
    if len({*titles, *named}) < len(every):
        titles = [f"({number})" for number in numbered(fits)]
    titles += named
    glances = [{"Dispersion": model.dispersion} | model.glance() for model in models]
    own = [each.name for model in models for each in model.shown_parameters()]
    found = {
        _LABELS.get(name, name): [glance.get(name, math.nan) for glance in glances]
        for name in (*_FIRST, *own, *_LAST)
    }
    notes = [
        f"{title}: {note.removeprefix('Note: ')}"
        for title, model in zip(titles, models, strict=True)
        for note in table_notes(model, model.covariance())
        if not note.startswith(" ")  # a further line of advice
    ]
    if len({(model.nobs, model.design.response_name) for model in models}) > 1:
        notes.append(
            "Note: the fits differ in their rows or response, so their AIC and BIC do not compare."
        )
    return SideBySide(
        titles=titles,
        estimates=[fit.coef for fit in every],
        errors=[fit.se for fit in every],
        statistics={label: values for label, values in found.items() if not np.isnan(values).all()},
        notes=notes,
    )
