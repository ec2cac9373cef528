"""Models written as rules, for simulations."""
