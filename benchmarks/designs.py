"""GEE, conditional logits and survey fits beside R, from data frame to standard errors.

    python benchmarks/designs.py [NAME ...]

A name is any part of a workload's. R gets its rows sorted by cluster, as geepack needs; glmkit
gets them shuffled. The survey's time in R includes `svydesign`.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from common import (
    agrees,
    measure,
    milliseconds,
    peers_in_r,
)
from scipy.special import expit

from glmkit import clogit, geeglm, svyglm

TERMS = "x + z + u + g"


def grouped(groups, size):
    """Rows in groups that share a random effect, with the log odds `eta`."""
    rng, rows = np.random.default_rng(0), groups * size
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "z", "u"])
    data["g"] = pd.Categorical.from_codes(rng.integers(4, size=rows), list("abcd"))
    data["id"], data["visit"] = np.divmod(np.arange(rows), size)
    shared = rng.normal(size=groups)[data["id"]]
    data["eta"] = 0.5 * data["x"] - 0.3 * data["z"] + 0.4 * (data["g"] == "b") + shared
    return data.assign(y=rng.binomial(1, expit(data["eta"])))


def visits(corstr, groups, size):
    fit = partial(geeglm, f"y ~ {TERMS}", family="binomial", id="id", waves="visit", corstr=corstr)
    in_r = f"geeglm(y ~ {TERMS}, binomial, d, id = id, waves = visit + 1, corstr = '{corstr}')"
    return grouped(groups, size), fit, "geepack", in_r


def sets(groups, size, cases):
    data = grouped(groups, size)
    noisy = data["eta"] + np.random.default_rng(1).gumbel(size=len(data))
    data["y"] = (noisy.groupby(data["id"]).rank(ascending=False) <= cases).astype(int)
    formula = f"y ~ {TERMS} + strata(id)"
    return data, partial(clogit, formula), "survival", f"clogit({formula}, d)"


def survey(groups, size):
    data = grouped(groups, size)
    data["stratum"] = data["id"] // 10
    data["w"] = np.random.default_rng(1).uniform(50, 500, len(data))
    design = {"weights": "w", "strata": "stratum", "cluster": "id"}
    fit = partial(svyglm, f"y ~ {TERMS}", family="quasibinomial", **design)
    in_r = "svydesign(~id, strata = ~stratum, weights = ~w, data = d)"
    return data, fit, "survey", f"svyglm(y ~ {TERMS}, {in_r}, family = quasibinomial)"


WORKLOADS = {
    "geeglm, exchangeable, 120k rows": lambda: visits("exchangeable", 20_000, 6),
    "geeglm, AR(1), 120k rows": lambda: visits("ar1", 20_000, 6),
    "geeglm, unstructured, 120k rows": lambda: visits("unstructured", 30_000, 4),
    "clogit, 60k sets of 5": lambda: sets(60_000, 5, 1),
    "clogit, 10k sets of 3 cases in 10": lambda: sets(10_000, 10, 3),
    "clogit, 20 sets of 100 cases in 500": lambda: sets(20, 500, 100),
    "svyglm, 1M rows": lambda: survey(2_000, 500),
    "small geeglm, 400 rows": lambda: visits("exchangeable", 100, 4),
    "small clogit, 240 rows": lambda: sets(80, 3, 1),
    "small svyglm, 400 rows": lambda: survey(40, 10),
}


def estimate_and_error(fit):
    return fit.coef["x"], fit.se["x"]


def report(name, data, fitter, package, in_r):
    shuffled = data.sample(frac=1, random_state=0)
    ours = measure(lambda: estimate_and_error(fitter(shuffled)))
    line = f"{name:38}{milliseconds(ours):>10}"
    call = f"m <- {in_r}; c(coef(m)[['x']], sqrt(vcov(m)['x', 'x']))"
    found = peers_in_r(data, {package: call}, f"suppressMessages(require({package}))")
    for peer, theirs in found.items():
        line += f"{peer:>10}{milliseconds(theirs):>11}{theirs.seconds / ours.seconds:7.1f}x"
        line += "" if agrees(ours, theirs) else "  THE ANSWERS DIFFER"
    print(line, flush=True)


if __name__ == "__main__":
    for name, workload in WORKLOADS.items():
        if any(part in name for part in sys.argv[1:] or [""]):
            report(name, *workload())
