"""How often do lmer's 95% intervals cover the truth, in trials of 12 and of 100 subjects?

    python benchmarks/lmer_coverage.py [TRIALS]

Each subject has an intercept and a slope of their own, and from 3 to 8 visits.
"""

import sys

import numpy as np
import pandas as pd
from tabulate import tabulate

import glmkit

TRUTH = pd.Series({"(Intercept)": 10.0, "arm": 1.0, "t": 0.5, "arm:t": -0.3})
COVARIANCE = [[1.0, 0.1], [0.1, 0.09]]


def trial(rng, subjects):
    visits = rng.integers(3, 9, subjects)
    g, t = np.arange(subjects).repeat(visits), np.concatenate(list(map(np.arange, visits)))
    arm, own = g % 2, rng.multivariate_normal([0, 0], COVARIANCE, subjects)[g]
    mean = np.column_stack([np.ones(len(g)), arm, t, arm * t]) @ TRUTH + own[:, 0] + own[:, 1] * t
    return {"y": rng.normal(mean), "arm": arm, "t": t, "g": g}


def coverage(subjects, trials):
    rng, covered, singular = np.random.default_rng(subjects), 0, 0
    for _ in range(trials):
        fit = glmkit.lmer("y ~ arm * t + (t | g)", trial(rng, subjects))
        limits = fit.confint()
        covered += TRUTH.between(limits["2.5 %"], limits["97.5 %"])
        singular += fit.is_singular
    return {"Subjects": subjects, **(100 * covered / trials), "Singular": 100 * singular / trials}


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    print(tabulate([coverage(count, trials) for count in (12, 100)], "keys", floatfmt=".1f"))
    print(f"Percentages of {trials:,} trials, each give or take {(475 / trials) ** 0.5:.1f}")
