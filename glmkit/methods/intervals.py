"""Confidence intervals for the coefficients, and the ratios that they stand for."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance, standard_errors, wald_table
from glmkit.core.tails import critical
from glmkit.errors import GlmkitError, one_of
from glmkit.families import Family
from glmkit.families.distributions import Counts
from glmkit.families.likelihood import TwoPartFamily
from glmkit.families.variances import PowerVariance
from glmkit.inference.profile import profile_limits
from glmkit.methods.covariances import CovarianceMethods
from glmkit.report.results import Ratios, p_values

Names = str | Sequence[str] | None


class IntervalMethods(CovarianceMethods):
    """`confint` and `ratios`."""

    def confint(
        self,
        level: float = 0.95,
        method: str | None = None,
        *,
        parm: Names = None,
        vcov: str | None = None,
        cluster: object = None,
        lags: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Give confidence intervals for the coefficients.

        Parameters
        ----------
        level : float, default 0.95
        method : {"profile", "wald"}, optional
            The default is "profile", except for `lm`, whose t intervals are exact, and with
            a robust covariance. As in R, both use the normal cut-off for other fits.
        parm : str or list of str, optional
            The coefficients wanted. Each profile takes several fits.
        vcov, cluster, lags : optional
            Another covariance, as in `vcov`.
        progress : bool, optional
            Whether slow work shows a bar. The default is the fit's own setting.

        Returns
        -------
        DataFrame
            The lower and upper limits, under R's headings.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> glm("low ~ smoke", datasets.load("birthwt"), family="binomial").confint().round(3)
                     2.5 %  97.5 %
        (Intercept) -1.524  -0.679
        smoke        0.079   1.335
        """
        columns, covariance = self._chosen(parm), self._covariance(vcov, cluster, lags)
        limits = self._limits(
            columns, level, self._method(method, covariance), covariance, progress
        )
        return pd.DataFrame(limits, self._names[columns], limit_headings(level))

    def _chosen(self, parm: Names) -> list[int]:
        if parm is None:
            return list(range(len(self._names)))
        return [self._position(name) for name in as_names(parm)]

    def _method(self, method: str | None, covariance: Covariance) -> str:
        robust = covariance.label is not None
        if method is None:
            method = "wald" if robust or self._LEAST_SQUARES else "profile"
        method = one_of("method", method, ("profile", "wald"))
        if robust and method == "profile":
            raise GlmkitError('A profile cannot use a robust covariance. Use method="wald".')
        if method == "profile" and self._model.rows is None and not self.family.is_linear:
            raise GlmkitError(
                "Profile intervals need the rows that the model was fitted to, and a loaded or "
                'published model holds none. Use method="wald".'
            )
        return method

    def _limits(
        self,
        columns: list[int],
        level: float,
        method: str,
        covariance: Covariance,
        progress: bool | None,
    ) -> Floats:
        model = self._model
        cutoff = critical(level, covariance.df if self._LEAST_SQUARES else math.inf)
        if method == "wald" or model.family.is_linear:  # whose log-likelihood is quadratic
            reach = cutoff * standard_errors(model, covariance)[columns, None] * [-1, 1]
            return np.asarray(model.solution.estimates[columns, None] + reach)
        limits = np.empty((len(columns), 2))
        with self._progress("confint", progress, len(columns), " profiles") as bar:
            for row, column in zip(limits, columns, strict=True):
                row[:] = profile_limits(model, column, cutoff)
                bar.advance()
        return limits

    def _p_values(self, covariance: Covariance) -> Floats:
        return wald_table(self._model, covariance).p

    def ratios(
        self,
        level: float = 0.95,
        method: str | None = None,
        *,
        parm: Names = None,
        vcov: str | None = None,
        cluster: object = None,
        lags: int | None = None,
        progress: bool | None = None,
    ) -> Ratios:
        """Give odds, rate or risk ratios: the exponentials of the coefficients.

        Parameters
        ----------
        level, method, parm, vcov, cluster, lags, progress
            As in `confint`.

        Returns
        -------
        Report
            Its columns are ``ratio``, ``lower``, ``upper`` and the summary's ``p``. The
            intercept's row is the baseline itself. ``.plot()`` draws a forest plot.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> glm("low ~ smoke", datasets.load("birthwt"), family="binomial").ratios(parm="smoke")
        Odds ratios with 95% profile intervals
              ratio lower upper      p
        smoke 2.022 1.082 3.801 0.0276
        """
        title = self._ratio_title()
        columns, covariance = self._chosen(parm), self._covariance(vcov, cluster, lags)
        method = self._method(method, covariance)
        limits = self._limits(columns, level, method, covariance, progress)
        with np.errstate(over="ignore"):
            ratio = np.exp(self._model.solution.estimates[columns])
            lower, upper = np.exp(limits.T)
        return Ratios(
            title=f"{title} with {100 * level:g}% {method.replace('wald', 'Wald')} intervals",
            rows=list(self._names[columns]),
            columns={
                "ratio": ratio,
                "lower": lower,
                "upper": upper,
                "p": self._p_values(covariance)[columns],
            },
            digits=4,
            formats={"p": p_values},
            notes=covariance_note(covariance),
        )

    def _ratio_title(self) -> str:
        family = self.family
        if isinstance(family, TwoPartFamily) and family.zero_link.name == "logit":
            return "Rate ratios (count) and odds ratios (zero)"
        link = family.zero_link if isinstance(family, TwoPartFamily) else family.link
        if link.name not in ("logit", "log", "cloglog"):
            raise GlmkitError(
                f"With the {link.name} link, the exponential of a coefficient is no ratio. Use "
                "confint() or marginal_effects(), or fit with the log or logit link."
            )
        if isinstance(family, TwoPartFamily):
            return "Rate ratios (count) and hazard ratios (zero)"
        return ratio_name(family).capitalize() + "s"


def as_names(names: Names) -> list[str]:
    """Read one name or several."""
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [] if names is None else list(names) if several else [str(names)]


def ratio_name(family: Family) -> str:
    """Name the exponential of a difference in the linear predictor."""
    if family.link.name != "log":
        return "odds ratio" if family.link.name == "logit" else "hazard ratio"
    if family.takes_proportions:
        return "risk ratio"
    counts = isinstance(family.distribution, Counts) or family.variance == PowerVariance(1)
    return "rate ratio" if counts else "mean ratio"


def limit_headings(level: float) -> list[str]:
    return [f"{100 * share:.10g} %" for share in ((1 - level) / 2, (1 + level) / 2)]


def covariance_note(covariance: Covariance) -> list[str]:
    return [] if covariance.label is None else [f"Standard errors: {covariance.label}."]
