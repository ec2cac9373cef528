"""Covariance, tests, profiles, influence and predictions: numbers, never text."""
