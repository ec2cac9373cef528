"""Likelihood without a formula: the user's own, and conjugate models."""

from glmkit.likelihood.conjugate import BetaBinomial, GammaPoisson
from glmkit.likelihood.estimate import mle
from glmkit.likelihood.fit import MleFit

__all__ = ["BetaBinomial", "GammaPoisson", "MleFit", "mle"]
