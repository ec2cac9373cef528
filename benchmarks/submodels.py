"""Checks that no two-part model ends below one of its own sub-models.

    python benchmarks/submodels.py [PROBLEMS [FIRST_SEED]]

The default of 200 problems takes about a minute. Each has 40 to 600 rows, from few extra zeros to
mostly extra zeros. Every term is dropped in turn, as is the negative binomial's theta, and each
smaller model is fitted afresh.
"""

import sys
import warnings

import numpy as np

from glmkit import DataError, expit, hurdle, zeroinfl

PARENT = "y ~ x + b | z + b"
SMALLER = ["y ~ b | z + b", "y ~ x | z + b", "y ~ x + b | b", "y ~ x + b | z", "y ~ x + b | 1"]


def problem(seed):
    """Give a fitter, its data and its count distribution."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([40, 80, 200, 600]))
    x, z, b = rng.normal(size=n), rng.normal(size=n), rng.integers(0, 2, n)
    counts = rng.negative_binomial(2, 2 / (2 + np.exp(rng.uniform(-1.5, 0.7) + 0.4 * x)))
    y = counts * (rng.random(n) > expit(rng.uniform(-2, 1.5) + 0.6 * z))
    fitter = hurdle if rng.random() < 0.25 else zeroinfl
    return fitter, {"y": y, "x": x, "z": z, "b": b}, "poisson" if rng.random() < 0.3 else "negbin"


def shortfall(seed):
    """Give the most by which a sub-model's log-likelihood exceeds its parent's."""
    fitter, data, dist = problem(seed)
    parent = fitter(PARENT, data, dist=dist)
    smaller = [fitter(formula, data, dist=dist) for formula in SMALLER]
    if dist == "negbin":
        smaller.append(fitter(PARENT, data))
    return max(fit.loglik for fit in smaller) - parent.loglik


def main(problems=200, first=0):
    warnings.simplefilter("ignore")
    beaten = tried = 0
    for seed in range(first, first + problems):
        try:
            gap = shortfall(seed)
        except DataError:  # every count is 0
            continue
        tried += 1
        if gap > 1e-6:
            beaten += 1
            print(f"seed {seed}: a sub-model's log-likelihood is higher by {gap:.2g}")
    print(f"A sub-model beat its parent in {beaten} of {tried} problems.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
