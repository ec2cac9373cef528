"""Tweedie regression with the power estimated."""
