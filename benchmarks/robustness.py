"""Fit thousands of small, awkward problems, and compare each deviance with R's and an optimiser's.

    python benchmarks/robustness.py [--count 5000] [--seed 0]

R is used if Rscript is on the PATH or named by $RSCRIPT. All deviances are computed here, from
each fitter's coefficients, so a clamp in one fitter cannot flatter it.
"""

import argparse
import sys
import warnings
from collections import Counter

import numpy as np
from common import RSCRIPT, answers_from_r
from scipy import optimize, special

import glmkit

LINKS = {
    "gaussian": ["identity", "log", "inverse"],
    "binomial": ["logit", "probit", "cloglog", "cauchit", "log", "identity"],
    "poisson": ["log", "identity", "sqrt"],
    "Gamma": ["inverse", "log", "identity"],
    "inverse_gaussian": ["1/mu^2", "log", "inverse", "identity"],
}
INVERSES = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": lambda eta: 1 / eta,
    "1/mu^2": lambda eta: eta**-0.5,
    "sqrt": lambda eta: np.where(eta >= 0, eta**2, np.nan),
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "cauchit": lambda eta: np.arctan2(1, -eta) / np.pi,
}
DEVIANCES = {
    "gaussian": lambda y, mu: (y - mu) ** 2,
    "binomial": lambda y, mu: 2 * (special.kl_div(y, mu) + special.kl_div(1 - y, 1 - mu)),
    "poisson": lambda y, mu: 2 * special.kl_div(y, mu),
    "Gamma": lambda y, mu: 2 * (y / mu - 1 - np.log(y / mu)),
    "inverse_gaussian": lambda y, mu: np.where(mu > 0, (y / mu - 1) ** 2 / y, np.nan),
}
R_FITS = """
problems <- jsonlite::fromJSON(commandArgs(TRUE)[1], simplifyDataFrame = FALSE)
fit <- function(p) tryCatch(suppressWarnings({
  family <- get(sub("_", ".", p$family))(link = p$link)
  unname(glm.fit(p$X, p$y, p$w, offset = p$offset, family = family)$coefficients)
}), error = function(e) NA)
cat(jsonlite::toJSON(lapply(problems, fit), digits = NA, na = "null"))
"""


def draw(rng):
    """Few rows, strong effects, heavy tails, dummies, big weights and offsets."""
    family = str(rng.choice(list(LINKS)))
    n, p = rng.integers(5, 41), rng.integers(0, 4)
    kinds = [rng.normal, rng.exponential, lambda size: rng.integers(0, 2, size)]
    X = np.column_stack([np.ones(n), *(kinds[rng.integers(3)](size=n) for _ in range(p))])
    eta = X @ rng.normal(0, rng.choice([0.3, 1.0, 2.0]), p + 1)
    mean, w = np.exp(eta.clip(-6, 6)), rng.choice([1.0, 1.0, 1.0, 100.0]) * np.ones(n)
    if family == "binomial":
        trials = rng.integers(1, rng.choice([2, 2, 12]), n)
        y, w = rng.binomial(trials, special.expit(eta)) / trials, w * trials
    else:
        y = {
            "gaussian": lambda: mean + rng.normal(0, 0.5, n),
            "poisson": lambda: rng.poisson(mean) * 1.0,
            "Gamma": lambda: rng.gamma(shape := rng.choice([0.7, 3, 20]), mean / shape),
            "inverse_gaussian": lambda: rng.wald(mean, rng.choice([1, 10])),
        }[family]()
    offset = rng.uniform(0, 0.1, n) * (rng.random() < 0.2)
    link = str(rng.choice(LINKS[family]))
    return {"family": family, "link": link, "X": X, "y": y, "w": w, "offset": offset}


def deviance(problem, mu):
    with np.errstate(all="ignore"):
        total = problem["w"] @ DEVIANCES[problem["family"]](problem["y"], mu)
    return total if np.isfinite(total) else np.inf


def deviance_at(coef, problem):
    with np.errstate(all="ignore"):
        return deviance(problem, INVERSES[problem["link"]](problem["X"] @ coef + problem["offset"]))


def by_glmkit(problem):
    columns = {f"x{j}": column for j, column in enumerate(problem["X"].T[1:])}
    fit = glmkit.glm(
        " + ".join(["y ~ 1", *columns]),
        {"y": problem["y"], **columns},
        family=getattr(glmkit, problem["family"])(problem["link"]),
        weights=problem["w"],
        offset=problem["offset"],
    )
    return deviance(problem, fit.fitted.to_numpy())


def by_optimiser(problem):
    """Nelder-Mead from the model with one mean."""
    start = np.zeros(problem["X"].shape[1])
    mean = np.average(np.abs(problem["y"]), weights=problem["w"])
    mean = mean.clip(0.01, 0.85 if problem["family"] == "binomial" else None)
    start[0] = glmkit.gaussian(problem["link"]).link.link(mean)
    options = {"xatol": 1e-7, "fatol": 1e-9, "maxfev": 1000}
    with np.errstate(all="ignore"):
        return optimize.minimize(deviance_at, start, (problem,), "Nelder-Mead", options=options).fun


def by_r(problems):
    if RSCRIPT is None:
        return [np.inf] * len(problems)
    return [
        np.inf if coef == [None] else deviance_at(np.nan_to_num(np.array(coef, float)), problem)
        for coef, problem in zip(answers_from_r(R_FITS, problems), problems, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", glmkit.GlmkitWarning)  # of separation
    rng = np.random.default_rng(options.seed)
    problems = [draw(rng) for _ in range(options.count)]
    tally = Counter({"glmkit failed": 0, "glmkit was worse": 0})
    for number, (problem, r) in enumerate(zip(problems, by_r(problems), strict=True)):
        try:
            ours = by_glmkit(problem)
        except glmkit.GlmkitError:
            ours = np.inf
        theirs = min(r, optimiser := by_optimiser(problem))
        if ours > theirs + 1e-6 * (theirs + 0.1):
            tally["glmkit failed" if np.isinf(ours) else "glmkit was worse"] += 1
            print(number, problem["family"], problem["link"], ours, "R", r, "optimiser", optimiser)
        if RSCRIPT is not None:
            tally["R failed"] += int(np.isinf(r))
            tally["R was worse"] += int(ours + 1e-6 * (ours + 0.1) < r < np.inf)
    print(f"Of {options.count} problems:", ", ".join(f"{k} {v}" for k, v in tally.items()))
    return bool(tally["glmkit failed"] or tally["glmkit was worse"])


if __name__ == "__main__":
    sys.exit(main())
