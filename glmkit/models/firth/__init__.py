"""Firth's bias-reduced fit."""
