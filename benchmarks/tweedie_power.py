"""Time `glm(family=tweedie())`, which estimates the power, against mgcv's tw() and glmmTMB.

python benchmarks/tweedie_power.py [--rows 20000] [--seed 0]
"""

import argparse

import numpy as np
import pandas as pd
from common import (
    measure,
    peers_in_r,
    verdict,
)

import glmkit

FORMULA = "claim ~ x0 + x1 + x2 + g"
IN_R = {
    "mgcv": f"suppressMessages(library(mgcv)); m <- gam({FORMULA}, data = d, family = tw(), "
    "method = 'ML'); unname(c(coef(m)[2], sqrt(vcov(m)[2, 2])))",
    "glmmTMB": f"m <- glmmTMB::glmmTMB({FORMULA}, d, family = glmmTMB::tweedie()); "
    "unname(coef(summary(m))$cond[2, 1:2])",
}


def simulate(rows, seed):
    rng = np.random.default_rng(seed)
    x, codes = rng.normal(size=(3, rows)), rng.integers(0, 5, rows)
    mean = np.exp(1 + 0.3 * x[0] - 0.2 * x[1] + 0.1 * codes)
    claim = glmkit.tweedie(1.6).distribution.draw(rng, mean, np.ones(rows), 6.0)
    columns = {f"x{j}": x[j] for j in range(3)}
    return pd.DataFrame(columns).assign(
        claim=claim, g=pd.Categorical.from_codes(codes, list("abcde"))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    data = simulate(options.rows, options.seed)

    def run():
        fit = glmkit.glm(FORMULA, data, family=glmkit.tweedie(), progress=False)
        return fit.coef.iloc[1], fit.se.iloc[1]

    ours = measure(run)
    print(f"{'glmkit':10}{ours}")
    for name, timing in peers_in_r(data, IN_R).items():
        print(f"{name:10}{timing}  {timing.seconds / ours.seconds:.1f}x  {verdict(ours, timing)}")


if __name__ == "__main__":
    main()
