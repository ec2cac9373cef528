"""`summary` and `anova` as functions, as R spells them."""

from typing import Any

from glmkit.errors import GlmkitError
from glmkit.methods.comparing import models_of
from glmkit.report import Report


def anova(*fits: Any, **keywords: Any) -> Report:
    """Test the terms of one fit, or compare several nested fits, as `Fit.anova` does.

    Parameters
    ----------
    *fits : Fit
        Fits of the same response to the same rows.
    **keywords
        Such as ``test="LRT"`` or ``type=2``.

    Returns
    -------
    Report

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + ht", datasets.load("birthwt"), family="binomial")
    >>> anova(fit.update(". ~ . - ht"), fit).to_frame()["Pr(>Chi)"].round(3).tolist()
    [nan, 0.045]
    """
    models_of("anova", fits)
    report: Report = fits[0].anova(*fits[1:], **keywords)
    return report


def summary(fit: Any, *arguments: Any, **keywords: Any) -> Report:
    """Summarise a fit, as ``fit.summary(...)`` does.

    Parameters
    ----------
    fit : Fit
    *arguments, **keywords
        Passed on to the fit's `summary`.

    Returns
    -------
    Report

    Examples
    --------
    >>> from glmkit import lm
    >>> fit = lm("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
    >>> summary(fit).to_frame()["Estimate"].round(2).tolist()
    [0.0, 1.1]
    """
    if not type(fit).__module__.startswith("glmkit.") or not hasattr(fit, "summary"):
        raise GlmkitError(
            f"summary() needs a fitted model, not a {type(fit).__name__}. "
            "For a data frame, use its describe()."
        )
    report: Report = fit.summary(*arguments, **keywords)
    return report
