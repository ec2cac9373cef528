"""Linear and generalized linear models from R-style formulas."""
