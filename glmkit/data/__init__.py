"""Frames of any library, and their dtypes."""
