"""Likelihood without a formula: the user's own, and conjugate models."""

from glmkit.likelihood.conjugate import BetaBinomial, GammaPoisson
from glmkit.likelihood.estimate import MleFit, mle

__all__ = ["BetaBinomial", "GammaPoisson", "MleFit", "mle"]
