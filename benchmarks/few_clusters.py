"""How often a 5% test rejects a true null hypothesis when there are 8 unequal clusters.

    python benchmarks/few_clusters.py [SAMPLES]

The clusters have 5 to 80 rows, and the errors a correlation of 0.2 within them. `arm` is given to
whole clusters, and `x` varies both between and within them.
"""

import sys

import numpy as np
import pandas as pd

from glmkit import geeglm, lm

SIZES = [5, 10, 15, 20, 30, 40, 60, 80]
FORMULA = "y ~ arm + x"
TERMS = ["arm", "x"]


def sample(rng):
    site = np.repeat(np.arange(len(SIZES)), SIZES)

    def correlated(share):
        between, within = rng.normal(size=len(SIZES))[site], rng.normal(size=len(site))
        return np.sqrt(share) * between + np.sqrt(1 - share) * within

    arm = rng.permutation(len(SIZES))[site] % 2
    return pd.DataFrame({"site": site, "arm": arm, "x": correlated(0.5), "y": correlated(0.2)})


def p_values(data):
    linear, marginal = lm(FORMULA, data), geeglm(FORMULA, data, id="site", corstr="exchangeable")
    choices = {
        "lm, CR1": (linear, {"cluster": "site"}),
        "lm, CR2": (linear, {"cluster": "site", "vcov": "HC2"}),
        "lm, CR3": (linear, {"cluster": "site", "vcov": "HC3"}),
        "geeglm": (marginal, {}),
        "geeglm, CR2": (marginal, {"vcov": "HC2"}),
        "geeglm, CR3": (marginal, {"vcov": "HC3"}),
    }
    return {
        name: [fit.test(f"{term} = 0", **keywords).p for term in TERMS]
        for name, (fit, keywords) in choices.items()
    }


if __name__ == "__main__":
    samples, rng = int(sys.argv[1]) if sys.argv[1:] else 2000, np.random.default_rng(0)
    found = [p_values(sample(rng)) for _ in range(samples)]
    rejected = np.mean([np.array(list(each.values())) < 0.05 for each in found], axis=0)
    print(pd.DataFrame(100 * rejected, list(found[0]), TERMS).round(1))
    print(f"Percentages of {samples:,} samples; at 5 the error is {21.8 / samples**0.5:.1f}.")
