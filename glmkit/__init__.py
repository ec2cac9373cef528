"""Linear and generalized linear models from R-style formulas."""

from glmkit.rules import LinearModel, LinearModelType, Predictor

__all__ = ["LinearModel", "LinearModelType", "Predictor"]
