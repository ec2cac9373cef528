"""The values of a fit. The classes that add its methods all build on this one."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.call import Echo, FitCall
from glmkit.core.covariance import Covariance, standard_errors
from glmkit.core.model import Model
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.formula.labels import listing
from glmkit.sources.progress import Progress, progress_bar


@lru_cache(maxsize=32)
def _index(names: tuple[str, ...]) -> "pd.Index[str]":
    return pd.Index(names)  # building one takes a tenth of a small fit's time


@dataclass(frozen=True, eq=False, repr=False)
class FitValues:
    """A fit never changes: each pandas object that it gives is a new one."""

    _model: Model
    _call: FitCall | Echo
    _RESIDUALS: ClassVar[str] = "deviance"
    _LEAST_SQUARES: ClassVar[bool] = False  # whether tests and intervals are those of R's lm

    def _progress(
        self, label: str, wanted: bool | None, total: int | None, unit: str
    ) -> AbstractContextManager[Progress]:
        return progress_bar(
            label, self._call.shows_progress if wanted is None else wanted, total, unit
        )

    @cached_property
    def _names(self) -> "pd.Index[str]":
        return _index(self._model.design.names)

    def _by_coefficient(self, values: Floats) -> "pd.Series[float]":
        return pd.Series(values, self._names.view(), copy=False)

    def _shape(self) -> tuple[float, float]:
        """Give theta or the beta's precision, and its standard error."""
        if self._model.solution.extra is None:
            raise AttributeError('A Poisson model has no theta. Fit it with dist="negbin".')
        return self._model.solution.extra

    def _position(self, name: str) -> int:
        """Find a coefficient by its name."""
        names = self._model.design.names
        if name not in names:
            raise GlmkitError(
                f"There is no coefficient {name!r}. The fit has {listing(names, 20)}."
            )
        return names.index(name)

    @property
    def formula(self) -> str:
        """The formula, as R prints it."""
        return self._model.design.formula

    @property
    def family(self) -> Family:
        """The family and its link."""
        return self._model.family

    @property
    def coef(self) -> "pd.Series[float]":
        """The estimates: NaN if aliased, and infinite if the data are separated."""
        return self._by_coefficient(self._model.solution.estimates)

    @property
    def se(self) -> "pd.Series[float]":
        """The standard errors of the estimates."""
        return self._by_coefficient(standard_errors(self._model, Covariance.of(self._model)))

    @property
    def linear_predictor(self) -> Any:
        """The linear predictor of each row used, with its offset."""
        source = self._model.problem.source
        etas = self._model.etas(source.layout)
        return source.series(lambda block: etas(block)[0])

    @property
    def fitted(self) -> Any:
        """The fitted mean of each row used."""
        source = self._model.problem.source
        return source.series(self._model.means(source.layout))

    def residuals(self, type: str | None = None) -> Any:
        """Give the residual of each row used.

        Parameters
        ----------
        type : {"deviance", "pearson", "working", "response"}
            As in R. The default is "deviance"; for `lm`, "response"; and for beta-binomial
            and two-part models, "pearson".

        Returns
        -------
        Series

        Examples
        --------
        >>> from glmkit import glm
        >>> glm("y ~ 1", {"y": [2, 6]}, family="poisson").residuals("pearson").round(3).tolist()
        [-1.0, 1.0]
        """
        problem = self._model.problem
        return problem.source.series(
            problem.residuals(self._model.solution, type or self._RESIDUALS)
        )

    @property
    def deviance(self) -> float:
        """The residual deviance; for `lm`, the residual sum of squares."""
        return float(self._model.solution.deviance)

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        return float(self._model.null_deviance)

    @property
    def df_residual(self) -> int:
        """The observations less the estimated coefficients."""
        return self._model.df_residual

    @property
    def df_null(self) -> int:
        """The degrees of freedom of the null deviance."""
        return self._model.df_null

    @property
    def dispersion(self) -> float:
        """1 for binomial and Poisson fits; otherwise the estimate that `summary` uses."""
        return float(self._model.dispersion)

    @property
    def loglik(self) -> float:
        """The log-likelihood; NaN for quasi and Tweedie families."""
        return float(self._model.loglik)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return float(self._model.criterion(2))

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return float(self._model.criterion(math.log(self.nobs)))

    @property
    def nobs(self) -> int:
        """The number of observations used: rows of positive weight, times their frequency."""
        return self._model.nobs

    @property
    def iterations(self) -> int:
        """The number of iterations that the fit took."""
        return self._model.solution.iterations
