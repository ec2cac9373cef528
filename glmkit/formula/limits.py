"""Limits on formulas and designs. Each is checked before the work that it guards."""

MAX_LENGTH = 200_000  # characters in a formula
MAX_DEPTH = 64  # calls, brackets and operators inside one another
MAX_TERMS = 10_000
MAX_ORDER = 50  # variables in one interaction
MAX_EXPANSION = 5_000_000  # variables handled while multiplying the terms out
MAX_SEQUENCE = 1_000_000  # values in from:to and seq()
MAX_BASIS = 1_000  # columns of a spline or polynomial
MAX_DEGREE = 30
MAX_DENSE_LEVELS = 2_000  # levels under Helmert contrasts
MAX_POLYNOMIAL_LEVELS = 95  # as in R
MAX_INTERACTION_COLUMNS = 20_000
MAX_COLUMNS = 1_000_000
MAX_CELLS = 200_000_000  # numbers in a dense matrix: 1.6 GB
