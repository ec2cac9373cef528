"""Models written as rules, which apply published effects to a population."""

from glmkit.rules.model import LinearModel, LinearModelType
from glmkit.rules.predictor import Predictor

__all__ = ["LinearModel", "LinearModelType", "Predictor"]
