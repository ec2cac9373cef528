"""Generalized linear models for complex surveys."""
