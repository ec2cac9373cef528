"""Factors with any number of levels, absorbed rather than given columns: `y ~ x | firm + year`."""
