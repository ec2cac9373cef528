"""The fit: one class for every kind of model, which it asks for all that differs."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, cast

import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.call import Echo, FitCall
from glmkit.core.model import Model
from glmkit.data.results import new_series
from glmkit.families import Family
from glmkit.habits import guide_methods, missing_attribute
from glmkit.inference.wald import default_table, standard_errors
from glmkit.methods import (
    assessing,
    averaging,
    covariances,
    diagnostics,
    effect_plots,
    estimating,
    event_study,
    intervals,
    plotting,
    predicting,
    resampling,
    saving,
    selection,
    significance,
    simulating,
    standardising,
    subgrouping,
    summarising,
    tabulating,
    tidying,
    updating,
    validating,
)
from glmkit.options import ResidualType
from glmkit.sources.progress import Progress, progress_bar

_WITH_OWN_VALUES: dict[type[Model], type["Fit"]] = {}


@lru_cache(maxsize=32)
def _index(names: tuple[str, ...]) -> "pd.Index[str]":
    return pd.Index(names)  # building one takes a tenth of a small fit's time


@guide_methods
class Fit:
    """A fitted model, as `lm`, `glm` and the other fitters return.

    It never changes: each pandas object that it gives is a new one.

    Examples
    --------
    >>> from glmkit import Fit, datasets, glm
    >>> fit = glm("number ~ treat + age", datasets.load("polyps"), family="poisson")
    >>> isinstance(fit, Fit), round(fit.deviance, 2), fit.df_residual
    (True, 179.54, 17)
    """

    _model: Model
    _call: FitCall | Echo

    def __init__(self, model: Model, call: FitCall | Echo) -> None:
        vars(self).update(_model=model, _call=call)

    summary = summarising.summary
    vcov = covariances.vcov
    confint = intervals.confint
    ratios = intervals.ratios
    tidy = tidying.tidy
    glance = tidying.glance
    anova = significance.anova
    drop1 = significance.drop1
    test = significance.test
    update = updating.update
    add1 = selection.add1
    step = selection.step
    predict = predicting.predict
    simulate = simulating.simulate
    emmeans = averaging.emmeans
    margins = standardising.margins
    marginal_effects = standardising.marginal_effects
    estimate = estimating.estimate
    table = tabulating.table
    subgroups = subgrouping.subgroups
    performance = assessing.performance
    validate = validating.validate
    bootstrap = resampling.bootstrap
    goodness_of_fit = diagnostics.goodness_of_fit
    dispersion_test = diagnostics.dispersion_test
    zero_test = diagnostics.zero_test
    link_test = diagnostics.link_test
    influence = diagnostics.influence
    vif = diagnostics.vif
    plot = plotting.plot
    plot_effects = effect_plots.plot_effects
    plot_event_study = event_study.plot_event_study
    save = saving.save

    def __init_subclass__(cls, model: type[Model] | None = None) -> None:
        """Note which kind of model a subclass adds values for, such as theta."""
        guide_methods(cls)
        if model is not None:
            _WITH_OWN_VALUES[model] = cls

    @staticmethod
    def _of(model: Model, call: FitCall | Echo) -> "Fit":
        kinds = (_WITH_OWN_VALUES.get(kind) for kind in type(model).__mro__)
        return next(filter(None, kinds), Fit)(model, call)

    if not TYPE_CHECKING:  # or mypy would accept any name
        __getattr__ = missing_attribute

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A fit never changes, so {name} cannot be set. See update().")

    def __repr__(self) -> str:
        return repr(summarising.short_text(self))

    def _repr_html_(self) -> str:
        return summarising.short_text(self)._repr_html_()

    def _progress(self, label: str, wanted: bool | None, total: int | None, unit: str) -> Progress:
        return progress_bar(
            label, self._call.shows_progress if wanted is None else wanted, total, unit
        )

    @property
    def _names(self) -> "pd.Index[str]":
        return _index(self._model.names)

    def _by_coefficient(self, values: Floats) -> "pd.Series[float]":
        return new_series(values, self._names)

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
        return self._by_coefficient(standard_errors(self._model, self._model.covariance()))

    @property
    def p_values(self) -> "pd.Series[float]":
        """The p-value of each coefficient against zero, as in the summary."""
        return self._by_coefficient(default_table(self._model, self._model.covariance()).p)

    @property
    def separated(self) -> list[str]:
        """The terms whose estimates are infinite, because the data are separated."""
        return [term.label for term in self._model.separated]

    @property
    def linear_predictor(self) -> "pd.Series[float]":
        """The linear predictor of each row used, with its offset."""
        source = self._model.problem.source
        etas = self._model.etas(source.layout)
        return cast("pd.Series[float]", source.series(lambda block: etas(block)[0]))

    @property
    def fitted(self) -> "pd.Series[float]":
        """The fitted mean of each row used, or its probability of each outcome."""
        return self.predict()

    def residuals(self, type: ResidualType | None = None) -> "pd.Series[float]":
        """Give the residual of each row used.

        Parameters
        ----------
        type : {"deviance", "pearson", "working", "response"}
            As in R. The default is "deviance"; for `lm`, "response"; and for models
            outside the exponential family, "pearson".

        Returns
        -------
        Series

        Examples
        --------
        >>> from glmkit import glm
        >>> glm("y ~ 1", {"y": [2, 6]}, family="poisson").residuals("pearson").round(3).tolist()
        [-1.0, 1.0]
        """
        model = self._model
        residuals = model.residuals(type or model.default_residuals)
        return cast("pd.Series[float]", model.problem.source.series(residuals))

    @property
    def deviance(self) -> float:
        """The residual deviance; for `lm`, the residual sum of squares."""
        return float(self._model.solution.deviance)

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        return float(self._model.null_deviance)

    @property
    def df_residual(self) -> float:
        """The observations less the estimated coefficients."""
        return self._model.df_residual

    @property
    def df_null(self) -> float:
        """The degrees of freedom of the null deviance."""
        return self._model.df_null

    @property
    def dispersion(self) -> float:
        """1 for binomial and Poisson fits; otherwise the estimate that `summary` uses."""
        return float(self._model.shown_dispersion)

    @property
    def loglik(self) -> float:
        """The log-likelihood; NaN if the model has none, as a quasi family has not."""
        return float(self._model.loglik)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return float(self._model.criterion(2))

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return float(self._model.criterion(math.log(self._model.sample_size)))

    @property
    def nobs(self) -> int:
        """The number of observations used: rows of positive weight, times their frequency."""
        return self._model.nobs

    @property
    def iterations(self) -> int:
        """The number of iterations that the fit took."""
        return self._model.solution.iterations
