"""Checks the search for a two-part model's maximum, on random problems.

    python benchmarks/submodels.py [submodels | limits] [PROBLEMS [FIRST_SEED]]

Each problem has 40 to 600 rows, from few extra zeros to mostly extra zeros. Either check takes
about a minute by default.

- submodels: every term is dropped in turn, as is the negative binomial's theta. No smaller model,
  fitted afresh, should beat its parent.
- limits: the likelihood-ratio test should give p = 0.05 at each finite 95% profile limit, and
  should not reject a far value where the limit is infinite. No model that is fitted afresh, with
  the limit as an offset, should lie inside it.
"""

import sys
import warnings

import numpy as np
from scipy import stats

from glmkit import ConvergenceError, DataError, expit, hurdle, zeroinfl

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


def check_submodels(problems=200, first=0):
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


def held_at(name, value):
    """Give the parent's formula with one coefficient as an offset."""
    part, term = name.split("_")
    parts = {"count": "x + b", "zero": "z + b"}
    dropped, column = ("1", "0 * b + 1") if term == "(Intercept)" else (term, term)
    parts[part] += f" - {dropped} + offset({value:.17g} * ({column}))"
    return "y ~ {count} | {zero}".format(**parts)


def limit_faults(seed):
    """Give what is wrong with each profile limit, or None."""
    fitter, data, dist = problem(seed)
    fit = fitter(PARENT, data, dist=dist)

    def p_value(name, value):
        try:
            return fit.test({name: value}, kind="lrt").p
        except ConvergenceError:
            return np.nan

    for name, limits in fit.confint().iterrows():
        known = [value for value in (0, fit.coef[name], *limits) if np.isfinite(value)]
        for limit in limits:
            if np.isnan(limit):  # which is right if the coefficient is aliased
                yield None if np.isnan(fit.coef[name]) else (name, "is NaN")
            elif np.isinf(limit):
                far = np.sign(limit) * (np.abs(known).max() + 100)
                yield None if p_value(name, far) > 0.05 else (name, "is infinite, but rejected")
            elif not abs(p_value(name, limit) - 0.05) < 1e-4:
                yield name, "disagrees with its test"
            elif not fit._model.solution.kept.all():  # a fresh fit would free the aliased column
                yield None
            else:
                afresh = fitter(held_at(name, limit), data, dist=dist)
                is_inside = 2 * (fit.loglik - afresh.loglik) < stats.chi2.ppf(0.949, 1)
                yield (name, "is beaten by a fresh fit") if is_inside else None


def check_limits(problems=40, first=0):
    wrong = tried = 0
    for seed in range(first, first + problems):
        try:
            faults = list(limit_faults(seed))
        except DataError:
            continue
        tried += len(faults)
        for name, fault in filter(None, faults):
            wrong += 1
            print(f"seed {seed}: a limit of {name} {fault}", flush=True)
    print(f"{wrong} of {tried} limits were wrong.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    check, *numbers = sys.argv[1:] or ["submodels"]
    {"submodels": check_submodels, "limits": check_limits}[check](*map(int, numbers))
