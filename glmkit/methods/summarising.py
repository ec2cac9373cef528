"""`summary`, and the short text that stands for a fit."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from glmkit.core.covariance import Covariance
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.errors import GlmkitError
from glmkit.inference.wald import default_table
from glmkit.methods.covariances import chosen_covariance, table_notes
from glmkit.options import VcovKind
from glmkit.report import Coefficients, Report

if TYPE_CHECKING:
    from glmkit.fit import Fit


def summary(
    fit: Fit,
    dispersion: float | None = None,
    *,
    show_residuals: bool | None = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> Report:
    """Summarise the fit as R does.

    Parameters
    ----------
    dispersion : float, optional
        A dispersion to take as known, in place of the family's or the estimated one.
    show_residuals : bool, optional
        Whether to show the residuals' quartiles. As in R, `lm` does and `glm` does not.
    vcov, cluster, lags : optional
        Another covariance for the standard errors, as in `vcov`.

    Returns
    -------
    Report
        It shows R's text; ``to_frame()`` gives the table of coefficients.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("number ~ treat", datasets.load("polyps"), family="poisson")
    >>> fit.summary(dispersion=10).to_frame()["Std. Error"].round(3).tolist()
    [0.335, 0.371]
    """
    if not fit._model.has_errors and all(x is None for x in (dispersion, vcov, cluster, lags)):
        return short_text(fit)
    model = fit._model
    if model.rows is not None:
        model.gather_summary()
    covariance = chosen_covariance(fit, vcov, cluster, lags)
    if dispersion is None:
        notes = table_notes(model, covariance)
    elif not isinstance(dispersion, Real) or not 0 < dispersion < math.inf:
        raise GlmkitError(f"dispersion must be a positive number; got {dispersion!r}.")
    elif covariance.label is not None:
        raise GlmkitError("Robust errors do not use a dispersion. Give one or the other.")
    else:  # as in R, a dispersion that is given counts as known
        covariance = Covariance(model.solution.inverse, math.inf, float(dispersion))
        notes = list(model.notes())
    if covariance.label is not None and (covariance.diagonal() < 0).any():
        notes.append("Note: NaN marks a negative variance, which too few clusters can give.")
    with fit._progress("summary", None, None, " passes"):
        estimate, se, statistic, p, df = default_table(model, covariance)
        test = "z" if np.isinf(df).all() and math.isinf(covariance.df) else "t"
        aliased = ~model.solution.kept
        coefficients = Coefficients(model.names, estimate, se, statistic, p, test, aliased)
        return model.summary(
            SummaryParts(
                str(fit._call),
                coefficients,
                df,
                model.missing,
                (*notes, *model.summary_notes()),
                covariance,
                dispersion,
                show_residuals,
            )
        )


def short_text(fit: Fit) -> Report:
    """Give what R prints for the fit itself."""
    model, solution = fit._model, fit._model.solution
    notes = tuple(model.notes())
    return model.text(
        TextParts(str(fit._call), model.names, solution.estimates, ~solution.kept, notes)
    )
