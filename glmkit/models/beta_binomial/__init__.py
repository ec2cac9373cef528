"""Regression for overdispersed proportions."""
