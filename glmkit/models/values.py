"""The values of a fit. The classes that add its methods all build on this one."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import pandas as pd

from glmkit.arrays import Floats
from glmkit.families import Family
from glmkit.inference.covariance import ModelBased, standard_errors
from glmkit.inference.model import Model
from glmkit.models.call import Call


@lru_cache(maxsize=32)
def _index(names: tuple[str, ...]) -> "pd.Index[str]":
    return pd.Index(names)  # building one takes a tenth of a small fit's time


@dataclass(frozen=True, eq=False, repr=False)
class FitValues:
    """A fit never changes: each pandas object that it gives is a new one."""

    _model: Model
    _call: Call

    @cached_property
    def _names(self) -> "pd.Index[str]":
        return _index(self._model.design.names)

    def _by_coefficient(self, values: Floats) -> "pd.Series[float]":
        return pd.Series(values, self._names.view(), copy=False)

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
        return self._by_coefficient(standard_errors(self._model, ModelBased.of(self._model)))

    @property
    def linear_predictor(self) -> Any:
        """The linear predictor of each row used, with its offset."""
        return self._model.problem.source.series(self._model.linear_predictor())

    @property
    def fitted(self) -> Any:
        """The fitted mean of each row used."""
        predictor, inverse = self._model.linear_predictor(), self.family.link.inverse
        return self._model.problem.source.series(lambda block: inverse(predictor(block)))

    def residuals(self, type: str = "deviance") -> Any:
        """Give the residual of each row used.

        Parameters
        ----------
        type : {"deviance", "pearson", "working", "response"}
            As in R. For `lm` the default is "response".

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
        return problem.source.series(problem.residuals(self._model.solution, type))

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
