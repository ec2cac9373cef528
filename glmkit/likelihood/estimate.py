"""`mle`: maximum likelihood for a log-likelihood of the user's own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.errors import ConvergenceError, GlmkitError, one_of
from glmkit.fitting.inverse import Inverse
from glmkit.fitting.newton import Ascent, exact_inverse
from glmkit.inference.hypotheses import read_hypothesis
from glmkit.inference.profile import limits
from glmkit.inference.tails import chi2_tail, critical, two_sided
from glmkit.likelihood.calling import Function, UserFunction, read_start
from glmkit.likelihood.surface import Surface
from glmkit.models.intervals import limit_headings
from glmkit.models.testing import KINDS
from glmkit.report import Coefficients, LikelihoodSummary, LikelihoodText, Report
from glmkit.report.results import HypothesisTest


@dataclass(frozen=True, eq=False, repr=False)
class MleFit:
    """The maximum of a log-likelihood, as `mle` returns.

    Examples
    --------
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
        >>> mle(lambda rate: 12 * np.log(rate) - 4 * rate, {"rate": 1}).confint().round(2)
              2.5 %  97.5 %
        rate   1.61    5.03
        """
        cutoff, wald = critical(level), one_of("method", method, ("profile", "wald")) == "wald"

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


def mle(
    loglik: Function,
    start: Mapping[str, float] | Sequence[float] | float,
    score: Function | None = None,
    information: Function | None = None,
) -> MleFit:
    """Maximise a log-likelihood by Newton-Raphson with step halving.

    Parameters
    ----------
    loglik : callable
        It takes the parameters by name, or else as one array, which names index too. It returns
        the log-likelihood or each observation's part of it. Outside their range it may
        return NaN or ``-inf``.
    start : dict
        The parameters' names and first values. Plain numbers take the function's own names.
    score : callable, optional
        The gradient, called in the same way. The default is numerical.
    information : callable, optional
        Minus the Hessian, or its expectation for Fisher scoring. The default is numerical.

    Returns
    -------
    MleFit

    Raises
    ------
    ConvergenceError
        If the log-likelihood keeps rising, is flat in some direction, or is highest at an edge.

    Examples
    --------
    >>> waits = np.array([0.5, 1.5, 2.0, 4.0])
    >>> fit = mle(lambda rate: np.log(rate) - rate * waits, {"rate": 1})
    >>> fit.coef.round(4).to_dict(), fit.se.round(4).to_dict()
    ({'rate': 0.5}, {'rate': 0.25})
    """
    if not all(callable(f) for f in (loglik, score or loglik, information or loglik)):
        raise GlmkitError("loglik, score and information must be functions of the parameters.")
    names, first = read_start(loglik, start)
    given = [f and UserFunction(f, names, first) for f in (score, information)]
    surface = Surface(names, UserFunction(loglik, names, first), *given)
    if not math.isfinite(value := surface.value(first)):
        raise GlmkitError(
            f"The log-likelihood is {value} at the start. Give start= values that are in range."
        )
    ascent = surface.climb(first, np.ones(len(names), bool))
    with np.errstate(all="ignore"):
        matrix = surface.derivatives(ascent.parameters, ascent.point.value)[1]()
        inverse = exact_inverse(matrix) if np.isfinite(matrix).all() else None
    if not ascent.converged or inverse is None or not _is_peak(surface, ascent, inverse):
        at = ", ".join(
            f"{name} = {value:.6g}" for name, value in zip(names, ascent.parameters, strict=True)
        )
        raise ConvergenceError(
            f"No maximum was found in {len(ascent.path) - 1} Newton steps with halving, which "
            f"ended at {at}. The log-likelihood may keep rising, be flat in some direction, or be "
            "highest at the edge of its range. Check it and any score, or try another start."
        )
    if information is None and not _is_smooth(surface, ascent, inverse):
        raise ConvergenceError(
            "The log-likelihood has a corner at its maximum, so its curvature gives no standard "
            "errors. Give the expected information as information=."
        )
    return MleFit(surface, ascent, matrix, inverse)


def _is_smooth(surface: Surface, ascent: Ascent, inverse: Inverse) -> bool:
    """On a parabola a step four times as long falls sixteen times as far; at a corner, four."""
    at, top = ascent.parameters, ascent.point.value
    for move in inverse.root.T:
        near, far = (
            2 * top - surface.value(at + k * move) - surface.value(at - k * move)
            for k in (0.0125, 0.05)
        )
        if far < 8 * near - 1e-13 * abs(top):
            return False
    return True


def _is_peak(surface: Surface, ascent: Ascent, inverse: Inverse) -> bool:
    """Tell a maximum from the far end of a slope: each parameter must cost something both ways."""
    covariance, fall = inverse.matrix(), 1e-6 + 1e-12 * abs(ascent.point.value)
    for move in covariance / np.sqrt(covariance.diagonal())[:, None]:
        for sign in (1, -1):
            tried = (
                surface.value(ascent.parameters + sign * share * move)
                for share in 4.0 ** -np.arange(40)
            )
            values = [value for value in tried if not math.isnan(value)]
            if (
                not values
                or max(values) > ascent.point.value + fall
                or min(values) > ascent.point.value - fall
            ):
                return False
    return True
