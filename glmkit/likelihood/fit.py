"""The maximum of a user's log-likelihood, with its intervals and tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from glmkit.arrays import Floats
from glmkit.fit import Fit
from glmkit.habits import guide_methods, missing_attribute
from glmkit.options import HypothesisKind, IntervalMethod
from glmkit.report import Report
from glmkit.report.results import HypothesisTest
from glmkit.solvers.newton import Ascent


@dataclass(frozen=True, eq=False, repr=False)
@guide_methods
class MleFit:
    """The maximum of a log-likelihood, as `mle` returns.

    Examples
    --------
    >>> from glmkit import mle
    >>> fit = mle(lambda mu: -((mu - 3) ** 2) / 8, {"mu": 0})
    >>> fit.coef.round(6).to_dict(), fit.se.round(6).to_dict()
    ({'mu': 3.0}, {'mu': 2.0})
    """

    _fit: Fit
    _ascent: Ascent
    _information: Floats

    @property
    def coef(self) -> "pd.Series[float]":
        """The estimates."""
        return self._fit.coef

    @property
    def se(self) -> "pd.Series[float]":
        """The standard errors, from the inverse of the information."""
        return self._fit.se

    @property
    def information(self) -> pd.DataFrame:
        """The information at the maximum: the observed one, unless `information` was given."""
        return pd.DataFrame(self._information, self.coef.index, self.coef.index, copy=True)

    @property
    def loglik(self) -> float:
        """The log-likelihood at the maximum."""
        return self._fit.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._fit.aic

    @property
    def iterations(self) -> int:
        """The number of steps taken."""
        return self._fit.iterations

    @property
    def path(self) -> pd.DataFrame:
        """The parameters and ``loglik`` at the start and after each step."""
        rows = [[*parameters, value] for parameters, value in self._ascent.path]
        return pd.DataFrame(rows, columns=[*self.coef.index, "loglik"]).rename_axis("iteration")

    if not TYPE_CHECKING:  # or mypy would accept any name
        __getattr__ = missing_attribute

    def vcov(self) -> pd.DataFrame:
        """Give the covariance of the estimates.

        Examples
        --------
        >>> from glmkit import mle
        >>> mle(lambda mu: -(mu**2) / 8, {"mu": 1}).vcov().round(6)
             mu
        mu  4.0
        """
        return self._fit.vcov()

    def confint(self, level: float = 0.95, method: IntervalMethod = "profile") -> pd.DataFrame:
        """Give confidence intervals.

        Parameters
        ----------
        level : float, default 0.95
        method : {"profile", "wald"}, default "profile"

        Examples
        --------
        >>> from glmkit import mle
        >>> import numpy as np
        >>> mle(lambda rate: 12 * np.log(rate) - 4 * rate, {"rate": 1}).confint().round(2)
              2.5 %  97.5 %
        rate   1.61    5.03
        """
        return self._fit.confint(level, method)

    def test(
        self, hypothesis: str | Sequence[str] | Mapping[str, float], kind: HypothesisKind = "wald"
    ) -> HypothesisTest:
        """Test linear hypotheses about the parameters.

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
        >>> import numpy as np
        >>> fit = mle(lambda rate: 12 * np.log(rate) - 4 * rate, {"rate": 1})
        >>> [round(fit.test("rate = 2", kind).statistic, 2) for kind in ("wald", "score", "lrt")]
        [1.33, 1.33, 1.73]
        """
        return self._fit.test(hypothesis, kind=kind)

    def summary(self) -> Report:
        """Give the estimates with their Wald tests against zero.

        Examples
        --------
        >>> from glmkit import mle
        >>> mle(lambda mu: -((mu - 3) ** 2) / 8, {"mu": 0}).summary().to_frame().round(3)
            Estimate  Std. Error  z value  Pr(>|z|)
        mu       3.0         2.0      1.5     0.134
        """
        return self._fit.summary()

    def __repr__(self) -> str:
        return repr(self._fit)

    def _repr_html_(self) -> str:
        return self._fit._repr_html_()
