"""Columns in, R's coding rules, and tiles of rows out."""
