"""Time lmer against lme4, glmm and mixedlm-rs, from a data frame to REML standard errors.

    python benchmarks/lmer.py [WORKLOAD ...]
    python benchmarks/lmer.py memory    # 10 million rows in a million groups

No fitter is asked for Satterthwaite's degrees of freedom.
"""

import sys
import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from common import (
    beside,
    measure,
    megabytes,
    milliseconds,
    peers_in_r,
)
from scipy import stats
from tabulate import tabulate

import glmkit


def frame(rng, t, shared, **groups):
    x = rng.normal(size=len(t))
    y = 10 + 0.5 * t + x + shared + rng.normal(size=len(t))
    factors = {name: pd.Categorical(codes).rename_categories(str) for name, codes in groups.items()}
    return pd.DataFrame({"y": y, "x": x, "t": t, **factors}).sample(frac=1, random_state=0)


def slopes(rng, groups):
    g, t = np.arange(groups).repeat(10), np.tile(np.arange(10.0), groups)
    effects = rng.multivariate_normal([0, 0], [[4, 0.2], [0.2, 0.1]], groups)[g]
    return frame(rng, t, effects[:, 0] + effects[:, 1] * t, g=g), "(1 + t | g)"


def nested(rng):
    g = rng.integers(30_000, size=300_000)
    shared = rng.normal(0, 0.7, 30_000)[g] + rng.normal(0, 1.5, 3_000)[g // 10]
    return frame(rng, rng.normal(size=len(g)), shared, g=g, h=g // 10), "(1 | g) + (1 | h)"


def crossed(rng):
    g, h = rng.integers(5_000, size=100_000), rng.integers(900, size=100_000)
    shared = rng.normal(0, 0.7, 5_000)[g] + rng.normal(0, 0.5, 900)[h]
    return frame(rng, rng.normal(size=len(g)), shared, g=g, h=h), "(1 | g) + (1 | h)"


WORKLOADS = {
    "small": partial(slopes, groups=30),
    "slopes": partial(slopes, groups=40_000),
    "nested": nested,
    "crossed": crossed,
}


def by_glmkit(formula, data):
    fit = glmkit.lmer(formula, data, progress=False)
    return fit.coef.iloc[1], fit.se.iloc[1]


def by_glmm(formula, data):
    import glmm

    fit = glmm.fit(data, formula, reml=True, satterthwaite=False)
    return fit.beta[1], fit.se[1]


def by_mixedlm(formula, data):
    import mixedlm_rs

    fit = mixedlm_rs.mixedlm("y ~ x + t", data, groups="g", re_formula="~t").fit(reml=True)
    return fit.fe_params[1], fit.bse_fe[1]


def peer_timings(formula, data):
    timings = {}
    if find_spec("glmm"):
        timings["glmm"] = measure(partial(by_glmm, formula, data))
    if find_spec("mixedlm_rs") and "h" not in data:  # it has one grouping factor
        timings["mixedlm-rs"] = measure(partial(by_mixedlm, formula, data))
    call = f"m <- lmer({formula}, d); unname(c(fixef(m)[2], sqrt(vcov(m)[2, 2])))"
    return timings | peers_in_r(data, {"lme4": call}, "suppressMessages(library(lme4))")


def compare(names):
    rows, ratios = [], []
    for name in names:
        data, terms = WORKLOADS[name](np.random.default_rng(0))
        formula = f"y ~ x + t + {terms}"
        ours = measure(partial(by_glmkit, formula, data))
        row = {"Workload": name, "Rows": f"{len(data):,}", "glmkit": milliseconds(ours)}
        peers = peer_timings(formula, data)
        row |= {peer: beside(ours, timing) for peer, timing in peers.items()}
        if peers and name != "small":
            ratios.append(min(timing.seconds for timing in peers.values()) / ours.seconds)
        rows.append(row)
    print(tabulate(rows, "keys", "github"))
    if ratios:
        print(
            f"\nGeometric mean over the fastest peer, large workloads: {stats.gmean(ratios):.1f}x"
        )


def memory():
    data, terms = slopes(np.random.default_rng(0), 1_000_000)
    timing = measure(partial(by_glmkit, f"y ~ x + t + {terms}", data))
    print(f"{len(data):,} rows in 1,000,000 groups, {terms}: {timing.seconds:.1f} s")
    print(
        f"The fit adds {timing.megabytes:,.0f} MB; the process peaks at {megabytes('VmHWM'):,.0f}"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["memory"]:
        memory()
    else:
        compare(sys.argv[1:] or WORKLOADS)
