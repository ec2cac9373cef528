"""Generalized additive models, as in R's mgcv."""
