"""The maximum of a user's log-likelihood, with its intervals and tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.core.tails import chi2_tail, critical, two_sided
from glmkit.errors import ConvergenceError, GlmkitError, one_of
from glmkit.inference.hypotheses import read_hypothesis
from glmkit.inference.profile import limits
from glmkit.likelihood.surface import Surface
from glmkit.linalg.inverse import Inverse
from glmkit.methods.intervals import limit_headings
from glmkit.methods.significance import KINDS
from glmkit.report import Coefficients, LikelihoodSummary, LikelihoodText, Report
from glmkit.report.results import HypothesisTest
from glmkit.solvers.newton import Ascent, exact_inverse


@dataclass(frozen=True, eq=False, repr=False)
class MleFit:
    """The maximum of a log-likelihood, as `mle` returns.

    Examples
    --------
    >>> from glmkit import mle
    >>> fit = mle(lambda mu: -((mu - 3) ** 2) / 8, {"mu": 0})
    >>> fit.coef.round(6).to_dict(), fit.se.round(6).to_dict()
    ({'mu': 3.0}, {'mu': 2.0})
    """

    _surface: Surface
    _ascent: Ascent
    _information: Floats
    _inverse: Inverse

    def _square(self, matrix: Floats) -> pd.DataFrame:
        return pd.DataFrame(matrix, list(self._surface.names), list(self._surface.names), copy=True)

    @property
    def coef(self) -> "pd.Series[float]":
        """The estimates."""
        return pd.Series(self._ascent.parameters, list(self._surface.names), copy=True)

    @property
    def se(self) -> "pd.Series[float]":
        """The standard errors, from the inverse of the information."""
        return pd.Series(np.sqrt(self._inverse.diagonal()), list(self._surface.names))

    @property
    def information(self) -> pd.DataFrame:
        """The information at the maximum: the observed one, unless `information` was given."""
        return self._square(self._information)

    @property
    def loglik(self) -> float:
        """The log-likelihood at the maximum."""
        return self._ascent.point.value

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * len(self._surface.names) - 2 * self.loglik

    @property
    def iterations(self) -> int:
        """The number of steps taken."""
        return len(self._ascent.path) - 1

    @property
    def path(self) -> pd.DataFrame:
        """The parameters and ``loglik`` at the start and after each step."""
        rows = [[*parameters, value] for parameters, value in self._ascent.path]
        return pd.DataFrame(rows, columns=[*self._surface.names, "loglik"]).rename_axis("iteration")

    def vcov(self) -> pd.DataFrame:
        """Give the covariance of the estimates.

        Examples
        --------
        >>> from glmkit import mle
        >>> mle(lambda mu: -(mu**2) / 8, {"mu": 1}).vcov().round(6)
             mu
        mu  4.0
        """
        return self._square(self._inverse.matrix())

    def _held(self, own: Mask, values: Floats) -> Ascent:
        """Maximise with some parameters held, from the better of two starts."""
        best, covariance = self._ascent.parameters, self._inverse.matrix()
        shift = covariance[:, own] @ np.linalg.solve(covariance[own][:, own], (values - best)[own])
        starts = [np.where(own, values, start) for start in (best, best + shift)]
        start = max(starts, key=lambda at: np.nan_to_num(self._surface.value(at), nan=-math.inf))
        return self._surface.climb(start, ~own)

    def confint(self, level: float = 0.95, method: str = "profile") -> pd.DataFrame:
        """Give confidence intervals.

        Parameters
        ----------
        level : float, default 0.95
        method : {"profile", "wald"}, default "profile"

        Examples
        --------
        >>> from glmkit import mle
        >>> mle(lambda rate: 12 * np.log(rate) - 4 * rate, {"rate": 1}).confint().round(2)
              2.5 %  97.5 %
        rate   1.61    5.03
        """
        cutoff = critical(level)
        wald = one_of("method", method, ("profile", "wald")) == "wald"

        def drop(own: Mask, value: float) -> float:
            return 2 * (self.loglik - self._held(own, np.full(len(own), value)).point.value)

        rows = [
            (b - cutoff * se, b + cutoff * se)
            if wald
            else limits(partial(drop, own), b, se, cutoff)
            for own, b, se in zip(
                np.eye(len(self.coef), dtype=bool), self.coef, self.se, strict=True
            )
        ]
        return pd.DataFrame(rows, list(self._surface.names), limit_headings(level))

    def test(
        self, hypothesis: str | Sequence[str] | Mapping[str, float], kind: str = "wald"
    ) -> HypothesisTest:
        """Test that some parameters have given values.

        Parameters
        ----------
        hypothesis : str or dict
            Such as ``"rate = 2"`` or ``{"rate": 2}``. The other parameters are estimated.
        kind : {"wald", "score", "lrt"}, default "wald"

        Returns
        -------
        Report
            With the attributes ``statistic``, ``df`` and ``p``.

        Examples
        --------
        >>> from glmkit import mle
        >>> fit = mle(lambda rate: 12 * np.log(rate) - 4 * rate, {"rate": 1})
        >>> [round(fit.test("rate = 2", kind).statistic, 2) for kind in ("wald", "score", "lrt")]
        [1.33, 1.33, 1.73]
        """
        kind, names = one_of("kind", kind, KINDS), self._surface.names
        matrix, values = claim = read_hypothesis(hypothesis, None, names)
        if kind == "wald":
            gap = matrix @ self._ascent.parameters - values
            statistic = float(
                gap @ np.linalg.solve(matrix @ self._inverse.matrix() @ matrix.T, gap)
            )
        else:
            statistic = self._at_null(matrix, values, kind)
        df, p = len(matrix), float(chi2_tail(statistic, len(matrix)))
        return HypothesisTest(
            heading=[f"{KINDS[kind]} test of:", *claim.describe(names), ""],
            rows=[""],
            columns={"Df": [df], "Chisq": [statistic], "Pr(>Chisq)": [p]},
            statistic=statistic,
            df=df,
            p=p,
        )

    def _at_null(self, matrix: Floats, values: Floats, kind: str) -> float:
        own = np.asarray(matrix.any(axis=0))
        if own.sum() > len(matrix):
            raise GlmkitError(
                'This test needs a value for each parameter that it names. Use kind="wald".'
            )
        held = np.zeros(len(own))
        held[own] = np.linalg.solve(matrix[:, own], values)
        null = self._held(own, held)
        if null.point.value == -math.inf and kind == "lrt":
            return math.inf
        if not null.converged:
            raise ConvergenceError(
                "The log-likelihood has no maximum under the hypothesis. Are its values in range?"
            )
        if kind == "lrt":
            return max(2 * (self.loglik - null.point.value), 0.0)
        score, information = self._surface.derivatives(null.parameters, null.point.value)
        if (inverse := exact_inverse(information())) is None:
            raise GlmkitError(
                "The information is not positive under the hypothesis, so there is no score test. "
                'Give mle() the expected information, or use kind="lrt".'
            )
        return float(score @ inverse.solve(score))

    def _fields(self) -> dict[str, Any]:
        name = self._surface.loglik.name
        start = dict(zip(self._surface.names, self._ascent.path[0][0].tolist(), strict=True))
        return {"call": f"mle({name}, {start})", "loglik": self.loglik, "df": len(start)}

    def summary(self) -> Report:
        """Give the estimates with their Wald tests against zero.

        Examples
        --------
        >>> from glmkit import mle
        >>> mle(lambda mu: -((mu - 3) ** 2) / 8, {"mu": 0}).summary().to_frame().round(3)
            Estimate  Std. Error  z value  Pr(>|z|)
        mu       3.0         2.0      1.5     0.134
        """
        estimate, se = self._ascent.parameters, np.sqrt(self._inverse.diagonal())
        return LikelihoodSummary(
            **self._fields(),
            coefficients=Coefficients(
                self._surface.names, estimate, se, estimate / se, two_sided(estimate / se)
            ),
            aic=self.aic,
            iterations=self.iterations,
            method="Fisher scoring" if self._surface.information else "Newton-Raphson",
        )

    def _text(self) -> Report:
        return LikelihoodText(
            **self._fields(), names=self._surface.names, estimate=self._ascent.parameters
        )

    def __repr__(self) -> str:
        return repr(self._text())

    def _repr_html_(self) -> str:
        return self._text()._repr_html_()
