"""A fit as data frames, in broom's form."""

import math

import numpy as np
import pandas as pd

from glmkit.core.covariance import wald_table
from glmkit.methods.intervals import IntervalMethods


class TidyMethods(IntervalMethods):
    """`tidy` and `glance`."""

    def tidy(
        self,
        conf_int: bool = False,
        conf_level: float = 0.95,
        exponentiate: bool = False,
        *,
        method: str | None = None,
        vcov: str | None = None,
        cluster: object = None,
        lags: int | None = None,
    ) -> pd.DataFrame:
        """Give a row for each coefficient, as broom's ``tidy`` does.

        Parameters
        ----------
        conf_int : bool, default False
            Whether to add ``conf.low`` and ``conf.high``.
        conf_level : float, default 0.95
        exponentiate : bool, default False
            Whether to give the exponentials of the estimates and limits.
        method, vcov, cluster, lags : optional
            As in `confint`.

        Returns
        -------
        DataFrame
            With ``term``, ``estimate``, ``std.error``, ``statistic`` and ``p.value``.

        Examples
        --------
        >>> from glmkit import lm
        >>> lm("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 3, 6]}).tidy().round(3)
                  term  estimate  std.error  statistic  p.value
        0  (Intercept)       1.0      1.423      0.703    0.555
        1            x       1.1      0.520      2.117    0.168
        """
        covariance = self._covariance(vcov, cluster, lags)
        estimate, se, statistic, _ = wald_table(self._model, covariance)
        columns = {
            "estimate": estimate,
            "std.error": se,
            "statistic": statistic,
            "p.value": self._p_values(covariance),
        }
        if conf_int:
            limits = self._limits(
                self._chosen(None), conf_level, self._method(method, covariance), covariance, None
            )
            columns |= {"conf.low": limits[:, 0], "conf.high": limits[:, 1]}
        with np.errstate(over="ignore"):
            for name in (
                columns.keys() & {"estimate", "conf.low", "conf.high"} if exponentiate else ()
            ):
                columns[name] = np.exp(columns[name])
        return pd.DataFrame({"term": list(self._names), **columns})

    def glance(self) -> pd.DataFrame:
        """Give one row of the fit's statistics, as broom's ``glance`` does.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> list(glm("number ~ age", datasets.load("polyps"), family="poisson").glance())
        ['null.deviance', 'df.null', 'logLik', 'AIC', 'BIC', 'deviance', 'df.residual', 'nobs']
        """
        shared = {
            "logLik": self.loglik, "AIC": self.aic, "BIC": self.bic, "deviance": self.deviance,
            "df.residual": self.df_residual, "nobs": self.nobs,
        }  # fmt: skip
        shapes = {
            name: getattr(self, name, math.nan) for name in ("theta", "rho") if hasattr(self, name)
        }
        return pd.DataFrame([self._first_statistics() | shared | shapes])

    def _first_statistics(self) -> dict[str, float]:
        return {"null.deviance": self.null_deviance, "df.null": self.df_null}
