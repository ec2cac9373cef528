"""Regression models from R-style formulas."""

from functools import partial
from typing import TYPE_CHECKING

from glmkit import datasets, habits
from glmkit.design import model_matrix
from glmkit.errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    GlmkitError,
    GlmkitWarning,
    LimitError,
)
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
from glmkit.fit import Fit
from glmkit.likelihood import BetaBinomial, GammaPoisson, mle
from glmkit.loading import load
from glmkit.methods.functions import anova, summary
from glmkit.methods.side_by_side import compare
from glmkit.models.beta.fitter import betareg
from glmkit.models.beta_binomial.model import glm_betabin
from glmkit.models.categorical.multinom import multinom
from glmkit.models.categorical.polr import polr
from glmkit.models.clogit.fitter import clogit
from glmkit.models.gam.fitter import gam
from glmkit.models.gee.fitter import geeglm
from glmkit.models.glm import glm
from glmkit.models.glmnet.fitter import glmnet
from glmkit.models.lm import lm
from glmkit.models.mixed.glmer import glmer, glmer_nb
from glmkit.models.mixed.lmer import lmer
from glmkit.models.negative_binomial.model import glm_nb
from glmkit.models.pooled import pool
from glmkit.models.published import from_coefficients
from glmkit.models.survey.fitter import svyglm
from glmkit.models.two_part.fitters import hurdle, zeroinfl
from glmkit.odds_and_logits import expit, logit, odds, probability
from glmkit.rules import LinearModel, LinearModelType, Predictor

__version__ = "0.2.0"

if not TYPE_CHECKING:  # or mypy would accept any name
    __getattr__ = partial(habits.missing_function, Fit)

__all__ = [
    "BetaBinomial",
    "ConvergenceError",
    "DataError",
    "Family",
    "Fit",
    "FormulaError",
    "Gamma",
    "GammaPoisson",
    "GlmkitError",
    "GlmkitWarning",
    "LimitError",
    "LinearModel",
    "LinearModelType",
    "Link",
    "Predictor",
    "__version__",
    "anova",
    "betareg",
    "binomial",
    "clogit",
    "compare",
    "datasets",
    "expit",
    "from_coefficients",
    "gam",
    "gaussian",
    "geeglm",
    "glm",
    "glm_betabin",
    "glm_nb",
    "glmer",
    "glmer_nb",
    "glmnet",
    "hurdle",
    "inverse_gaussian",
    "lm",
    "lmer",
    "load",
    "logit",
    "mle",
    "model_matrix",
    "multinom",
    "negative_binomial",
    "odds",
    "poisson",
    "polr",
    "pool",
    "power",
    "probability",
    "quasi",
    "quasibinomial",
    "quasipoisson",
    "summary",
    "svyglm",
    "tweedie",
    "zeroinfl",
]
