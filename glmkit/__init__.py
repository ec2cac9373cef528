"""Linear and generalized linear models from R-style formulas."""

from glmkit import datasets
from glmkit.design import model_matrix
from glmkit.errors import ConvergenceError, DataError, FormulaError, GlmkitError, LimitError
from glmkit.families import (
    Family,
    Gamma,
    Link,
    binomial,
    gaussian,
    inverse_gaussian,
    negative_binomial,
    poisson,
    power,
    quasi,
    quasibinomial,
    quasipoisson,
    tweedie,
)
from glmkit.models.fit import Fit
from glmkit.models.generalized import glm
from glmkit.models.linear import lm
from glmkit.models.negative_binomial import glm_nb
from glmkit.models.summarising import summary
from glmkit.rules import LinearModel, LinearModelType, Predictor

__all__ = [
    "ConvergenceError",
    "DataError",
    "Family",
    "Fit",
    "FormulaError",
    "Gamma",
    "GlmkitError",
    "LimitError",
    "LinearModel",
    "LinearModelType",
    "Link",
    "Predictor",
    "binomial",
    "datasets",
    "gaussian",
    "glm",
    "glm_nb",
    "inverse_gaussian",
    "lm",
    "model_matrix",
    "negative_binomial",
    "poisson",
    "power",
    "quasi",
    "quasibinomial",
    "quasipoisson",
    "summary",
    "tweedie",
]
