"""Standardised risks, performance measures and the bootstrap, beside R and beside the fit.

`python benchmarks/paper.py [rows]` prints ratios from one run. The default is a million rows.
R's bootstrap is timed on 100 replicates, which all cost the same, and scaled to 1,000.
"""

import sys

import numpy as np
import pandas as pd
from common import (
    agrees,
    measure,
    milliseconds,
    peers_in_r,
)

from glmkit import glm

FORMULA = "y ~ treat + age + x1 + x2 + x3 + region"
SMALL_FORMULA = "y ~ treat + age + x1"


def trial(rows):
    rng = np.random.default_rng(rows)
    data = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["age", "x1", "x2", "x3"])
    treat, region = rng.integers(0, 2, rows), rng.integers(0, 6, rows)
    eta = 0.5 * treat + 0.4 * data.age - 0.3 * data.x1 + 0.1 * region - 0.6
    return data.assign(
        treat=pd.Categorical.from_codes(treat, ["control", "drug"]),
        region=pd.Categorical.from_codes(region, list("abcdef")),
        y=1.0 * (rng.random(rows) < 1 / (1 + np.exp(-eta))),
    )


def in_r(data, setup, call):
    """Time an R expression, or give None if R or the package is absent."""
    return peers_in_r(data, {"peer": call}, setup).get("peer")


def report(task, ours, peer, theirs, same):
    ratio = f"{theirs.seconds / ours.seconds:.1f}x" if same else "the answers differ"
    print(f"| {task} | {milliseconds(ours)} | {peer} {milliseconds(theirs)} | {ratio} |")


def large(rows):
    data = trial(rows)
    fit = glm(FORMULA, data, family="binomial")
    ours = measure(lambda: fit.margins("treat").to_frame().iloc[0, :2].tolist())
    call = 'unlist(marginaleffects::avg_predictions(m, variables = "treat")[1, 2:3], FALSE, FALSE)'
    if theirs := in_r(data, f"m <- glm({FORMULA}, binomial, d)", call):
        report(f"`margins`, {rows:,} rows", ours, "marginaleffects", theirs, agrees(ours, theirs))
    fitting = measure(lambda: glm(FORMULA, data, family="binomial").se)
    report(f"`performance`, {rows:,} rows", measure(fit.performance), "the fit", fitting, True)


def bootstrap(rows, formula):
    data = trial(rows)
    fit = glm(formula, data, family="binomial", progress=False)
    ours = measure(lambda: fit.bootstrap(1000).to_frame().loc["age", "se"])
    refit = f"function(d, i) coef(glm({formula}, binomial, d[i, ]))"
    if theirs := in_r(data, "set.seed(1)", f"sd(boot::boot(d, {refit}, 100)$t[, 3])"):
        same = abs(np.log(theirs.answer[0] / ours.answer)) < 0.35  # both have Monte Carlo error
        scaled = theirs._replace(seconds=10 * theirs.seconds)
        report(f"1,000 replicates, {rows:,} rows", ours, "boot", scaled, same)


if __name__ == "__main__":
    print("| Task | glmkit | Beside | Ratio |\n|---|---|---|---|")
    large(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    bootstrap(5000, FORMULA)
    bootstrap(60, SMALL_FORMULA)
