"""Checks of a fit: its overall fit, each usual cause of overdispersion, and its rows and terms."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from glmkit.core.model import Comparison
from glmkit.core.tails import chi2_tail, f_tail, two_sided
from glmkit.errors import GlmkitError, one_of
from glmkit.families.variances import PowerVariance
from glmkit.inference import checks
from glmkit.inference.influence import inflation, influence_measures
from glmkit.options import Alternative
from glmkit.report import PlainTable
from glmkit.report.results import SingleTest, p_values

if TYPE_CHECKING:
    from glmkit.fit import Fit

_ALTERNATIVES = {"greater": "greater than", "less": "less than", "two-sided": "not equal to"}


def goodness_of_fit(fit: Fit) -> PlainTable:
    """Test the deviance and Pearson's statistic against chi-squared.

    Returns
    -------
    Report
        The rows ``deviance`` and ``pearson``, with ``statistic``, ``df`` and ``p``. Where the
        chi-squared reference fails, ``p`` is NaN and a note says why.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> glm("number ~ treat + age", datasets.load("polyps"), family="poisson").goodness_of_fit()
    Goodness of fit
             statistic df      p
    deviance    179.54 17 <2e-16
    pearson     182.37 17 <2e-16
    """
    statistics = np.array([fit.deviance, fit._model.pearson])
    reason, df = _no_reference(fit), checks.informative_df(fit._model)
    p = np.full(2, np.nan) if reason else chi2_tail(statistics, df)
    return PlainTable(
        title="Goodness of fit",
        rows=["deviance", "pearson"],
        columns={"statistic": statistics, "df": [df] * 2, "p": p},
        digits=5,
        formats={"p": p_values},
        notes=[f"Note: there is no p-value, as {reason}"] if reason else [],
    )


def _no_reference(fit: Fit) -> str | None:
    """Say why the statistics are not chi-squared, if they are not."""
    model = fit._model
    if checks.informative_df(model) <= 0:
        return "the model has no residual degrees of freedom."
    if not fit.family.fixed_dispersion:
        return "the dispersion is estimated from these same residuals."
    if not model.has_distribution:
        return "the model has no likelihood."
    if model.comparison is Comparison.LIKELIHOOD:
        return "the model's own further parameters absorb the misfit that they measure."
    if model.is_binary:
        return "with 0/1 data these statistics say nothing of the fit. Try link_test()."
    if (share := checks.sparse_share(model)) > 0.5:
        return (
            f"{share:.0%} of the rows expect a count below 1, where the chi-squared "
            "reference fails. Try dispersion_test() and link_test()."
        )
    return None


def dispersion_test(
    fit: Fit, alternative: Alternative = "greater", trafo: Literal[1, 2] | None = None
) -> SingleTest:
    """Test whether the variance exceeds the Poisson's or the grouped binomial's.

    For counts this is Cameron and Trivedi's test, as in AER. For proportions it compares
    Pearson's statistic with chi-squared.

    Parameters
    ----------
    alternative : {"greater", "less", "two-sided"}, default "greater"
    trafo : {1, 2}, optional
        For counts, estimate alpha in the variance ``mu + alpha * mu**trafo``.

    Returns
    -------
    Report
        With ``statistic``, ``p``, ``dispersion`` (or ``alpha``), and ``pearson_dispersion``,
        which is Pearson's statistic over its degrees of freedom.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("number ~ treat + age", datasets.load("polyps"), family="poisson")
    >>> result = fit.dispersion_test()
    >>> round(result.statistic, 2), round(result.pearson_dispersion, 2)
    (3.02, 10.73)
    """
    model, family, df = fit._model, fit.family, checks.informative_df(fit._model)
    side = one_of("alternative", str(alternative).replace(".", "-"), _ALTERNATIVES)
    power = None if trafo is None else one_of("trafo", trafo, (1, 2))
    model.problem.working(model.solution)  # refuses a model outside the exponential family
    model.require_distribution("dispersion_test()")
    counts = family.variance == PowerVariance(1)
    if not (counts or family.takes_proportions) or model.is_binary or df <= 0:
        raise GlmkitError(
            "dispersion_test() is for Poisson and grouped binomial fits with residual "
            "degrees of freedom. 0/1 data cannot be overdispersed, and other families "
            "estimate their spread."
        )
    ratio, null = model.pearson / df, int(power is None or not counts)
    estimate, statistic = (
        checks.cameron_trivedi(model, power) if counts else (ratio - 1, model.pearson)
    )
    upper = special.ndtr(-statistic) if counts else chi2_tail(statistic, df)
    lower = special.ndtr(statistic) if counts else special.chdtr(df, statistic)
    name = "dispersion" if null else "alpha"
    return SingleTest(
        title={"greater": "Overdispersion", "less": "Underdispersion"}.get(side, "Dispersion")
        + " test",
        data=fit.formula,
        name="z" if counts else "X-squared",
        statistic=statistic,
        df=() if counts else (df,),
        p=float({"greater": upper, "less": lower}.get(side, 2 * np.minimum(upper, lower))),
        alternative=f"true {name} is {_ALTERNATIVES[side]} {null}",
        estimates={name: estimate + null},
        more={"pearson_dispersion": ratio},
        notes=[f"Pearson chi-squared / df = {ratio:.4g}"],
    )


def zero_test(fit: Fit) -> SingleTest:
    """Compare the number of zero counts with the number that the model expects.

    The variance of the difference allows for the estimated parameters.

    Returns
    -------
    Report
        With ``observed``, ``expected``, a z ``statistic``, and its two-sided ``p``.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> result = glm("art ~ ment", datasets.load("biochemists"), family="poisson").zero_test()
    >>> result.observed, round(result.expected)
    (275.0, 186)
    """
    found = checks.zeros(fit._model)
    note = "Note: there is no test, as too few rows for each coefficient bias the expected number."
    return SingleTest(
        title="Test of the number of zeros",
        data=fit.formula,
        name="z",
        statistic=found.statistic,
        p=float(two_sided(found.statistic)),
        alternative="the model expects too few or too many zeros",
        estimates={"observed": found.observed, "expected": found.expected},
        notes=[note] if math.isnan(found.statistic) else [],
    )


def link_test(fit: Fit) -> SingleTest:
    """Test whether the square of the linear predictor improves the fit (Pregibon's test).

    If it does, the link is wrong or the model lacks a term.

    Returns
    -------
    Report
        With the likelihood-ratio ``statistic``, or F if the dispersion is estimated, its
        ``p``, and the ``coefficient`` of the square.

    Examples
    --------
    >>> from glmkit import lm
    >>> lm("y ~ x", {"x": range(8), "y": [0, 1, 4, 8, 17, 25, 35, 50]}).link_test().p < 0.001
    True
    """
    if fit._model.comparison is Comparison.WALD:
        raise GlmkitError(
            f"link_test() compares likelihoods, and this model {fit._model.why_wald}."
        )
    found, fixed = checks.curvature(fit._model), fit.family.fixed_dispersion
    larger, statistic, notes = found.larger, math.nan, []
    if larger.solution.rank > fit._model.solution.rank:
        statistic = found.change / (larger.dispersion or math.nan)
    else:
        notes.append("Note: there is no test, as the model's terms already fit any such curve.")
    return SingleTest(
        title="Link test",
        data=fit.formula,
        name="LR" if fixed else "F",
        statistic=statistic,
        df=(1,) if fixed else (1, larger.df_test),
        p=float(f_tail(statistic, 1, larger.df_test)),
        alternative="the squared linear predictor has an effect",
        estimates={"coefficient": found.estimate},
        notes=notes,
    )


def influence(fit: Fit, dfbetas: bool = False) -> Any:
    """Give each row's leverage and influence, as R defines them.

    Parameters
    ----------
    dfbetas : bool, default False
        Whether to add a column ``dfbetas_<name>`` for each coefficient: the standard errors
        by which it would fall without the row.

    Returns
    -------
    DataFrame
        With ``hat``, ``cooks_d``, ``std_resid`` and ``student_resid``. For a row with a
        frequency they are those of one copy.

    Examples
    --------
    >>> from glmkit import lm
    >>> lm("y ~ x", {"x": [1, 2, 3, 9], "y": [1, 3, 2, 5]}).influence()["hat"].round(2).tolist()
    [0.45, 0.33, 0.26, 0.96]
    """
    return fit._model.problem.source.frame(influence_measures(fit._model, dfbetas))


def vif(fit: Fit) -> pd.Series[float] | pd.DataFrame:
    """Give each term's variance inflation factor, as car's ``vif`` does.

    Returns
    -------
    Series or DataFrame
        If a term has several columns, a frame with ``GVIF``, ``Df`` and ``GVIF^(1/(2*Df))``.

    Examples
    --------
    >>> from glmkit import datasets, lm
    >>> lm("bwt ~ age + lwt", datasets.load("birthwt")).vif().round(3).to_dict()
    {'age': 1.034, 'lwt': 1.034}
    """
    found = inflation(fit._model)
    factors = pd.Series(list(found.values()), [term.label for term in found], name="VIF")
    df = np.array([len(term.columns) for term in found])
    if (df == 1).all():
        return factors
    return pd.DataFrame({"GVIF": factors, "Df": df, "GVIF^(1/(2*Df))": factors ** (1 / (2 * df))})
