"""Generalized linear models, on which most of the others build."""
