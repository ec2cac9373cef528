"""Models written as rules, which apply published effects to a population."""

from glmkit.rules.linear_model import LinearModel, LinearModelType
from glmkit.rules.predictor import Predictor

__all__ = ["LinearModel", "LinearModelType", "Predictor"]
