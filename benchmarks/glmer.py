"""Time glmer against glmm and gpboost, from a data frame to standard errors, by Laplace.

    python benchmarks/glmer.py [--seed 0] [--lme4]

It also times the default, quadrature, where that applies. A peer that is absent is left out.
"""

import argparse
import importlib.util
import statistics
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import (
    agrees,
    beside,
    measure,
    milliseconds,
    peers_in_r,
)
from scipy.special import expit
from tabulate import tabulate

import glmkit

FIXED = ["x1", "x2", "x3", "t"]
WORKLOADS = {  # family, random terms, rows, levels of g, levels of h
    "Binary, intercepts, 120k rows, 12k groups": ("binomial", "(1 | g)", 120_000, 12_000, 1),
    "Poisson, slopes, 50k rows, 4k groups": ("poisson", "(1 + t | g)", 50_000, 4_000, 1),
    "Binary, crossed, 40k rows, 1,500 x 120": ("binomial", "(1 | g) + (1 | h)", 40_000, 1_500, 120),
}


def simulate(workload, seed):
    family, terms, rows, groups, others = workload
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(3, rows)), rng.uniform(0, 2, rows)
    g, h = rng.integers(0, groups, rows), rng.integers(0, others, rows)
    eta = [0.4, -0.3, 0.2] @ x + 0.2 * t - 0.3 + rng.normal(0, 0.8, groups)[g]
    if "t |" in terms:
        eta += rng.normal(0, 0.3, groups)[g] * t
    if "| h" in terms:
        eta += rng.normal(0, 0.5, others)[h]
    y = rng.binomial(1, expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    groupings = {"g": pd.Categorical(g), "h": pd.Categorical(h)}
    return pd.DataFrame({"y": y * 1.0, **dict(zip(FIXED, [*x, t], strict=True)), **groupings})


def formula(terms):
    return f"y ~ {' + '.join(FIXED)} + {terms}"


def by_glmkit(data, family, terms, nAGQ=1):
    fit = glmkit.glmer(formula(terms), data, family=family, nAGQ=nAGQ)
    return fit.coef["x1"], fit.se["x1"]


def by_glmm(data, family, terms):
    import glmm

    fit = glmm.fit(data, formula(terms), family, anova_test="Wald")  # its default adds refits
    return fit.beta[1], fit.se[1]


def by_gpboost(data, family, terms):
    """Its random slopes cannot be correlated with the intercepts, so it skips that model."""
    import gpboost

    groups = data[["g", "h"] if "| h" in terms else ["g"]].apply(lambda column: column.cat.codes)
    model = gpboost.GPModel(group_data=groups.to_numpy(), likelihood="bernoulli_logit")
    model.fit(data["y"].to_numpy(), np.column_stack([np.ones(len(data)), data[FIXED]]))
    return tuple(np.asarray(model.get_coef(std_err=True))[:, 1])


def by_lme4(data, family, terms):
    call = f"coef(summary(lme4::glmer({formula(terms)}, d, {family})))[2, 1:2]"
    return peers_in_r(data, {"lme4": call})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lme4", action="store_true", help="time lme4 too, which takes minutes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    table, ratios, agreed = [], [], True
    for name, workload in WORKLOADS.items():
        arguments = simulate(workload, options.seed), *workload[:2]
        ours, peers = measure(partial(by_glmkit, *arguments)), {}
        if importlib.util.find_spec("glmm"):
            peers["glmm"] = measure(partial(by_glmm, *arguments))
        if importlib.util.find_spec("gpboost") and "t |" not in workload[1]:
            peers["gpboost"] = measure(partial(by_gpboost, *arguments))
        if options.lme4:
            peers |= by_lme4(*arguments)
        row = {"Workload": name, "glmkit": milliseconds(ours)}
        row |= {peer: beside(ours, timing) for peer, timing in peers.items()}
        if peers:
            agreed &= any(agrees(ours, timing) for timing in peers.values())
            ratios.append(min(timing.seconds for timing in peers.values()) / ours.seconds)
        if "| h" not in workload[1]:
            default = measure(partial(by_glmkit, *arguments, nAGQ=None))
            row["Quadrature over Laplace"] = f"{default.seconds / ours.seconds:.1f}x"
        table.append(row)
    print(tabulate(table, "keys", "github"))
    if ratios:
        print(
            f"\nGeometric mean against the fastest peer: {statistics.geometric_mean(ratios):.1f}x"
        )
    return not agreed


if __name__ == "__main__":
    sys.exit(main())
