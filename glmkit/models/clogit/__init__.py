"""Conditional logistic regression."""
