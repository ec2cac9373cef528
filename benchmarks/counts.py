"""Time the overdispersion models against pscl, aod, statmod and statsmodels, on 200,000 rows.

python benchmarks/counts.py [--rows 200000] [--seed 0]
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from common import (
    measure,
    milliseconds,
    peers_in_r,
    verdict,
)
from scipy import stats
from scipy.special import expit
from statsmodels.discrete import count_model, truncated_model
from tabulate import tabulate

import glmkit

TERMS = "x0 + x1 + x2 + g"


def simulate(rows, seed):
    rng = np.random.default_rng(seed)
    x, codes = rng.normal(size=(3, rows)), rng.integers(0, 5, rows)
    eta = 0.3 * x[0] - 0.2 * x[1] + 0.1 * x[2] + 0.1 * codes
    mean, present = np.exp(1 + eta), rng.random(rows) < expit(0.8 + 0.6 * x[1])
    trials, risk = rng.integers(5, 40, rows), expit(eta - 0.5)
    columns = {
        "poisson": present * rng.poisson(mean),
        "negbin": present * stats.nbinom.rvs(2, 2 / (2 + mean), random_state=rng),
        "events": rng.binomial(trials, rng.beta(9 * risk, 9 * (1 - risk))),
        "trials": trials,
        "claim": rng.gamma(2.0 * rng.poisson(mean**0.5 / 2), mean**0.5),
    }
    columns |= {f"x{j}": x[j] for j in range(3)}
    return pd.DataFrame(columns).assign(g=pd.Categorical.from_codes(codes, list("abcde")))


def by_statsmodels(make, method):
    """Its count models take matrices, so building them is part of the route."""

    def run(data):
        x = sm.add_constant(
            pd.get_dummies(data[["x0", "x1", "x2", "g"]], drop_first=True, dtype=float)
        )
        model = make(data, x)
        fit = model.fit(method=method, maxiter=500, disp=False) if method else model.fit()
        # The count part comes after any zero part, and before any alpha.
        place = 1 if len(fit.params) < 2 * x.shape[1] else len(fit.params) // 2 + 1
        return np.asarray(fit.params)[place], np.asarray(fit.bse)[place]

    return run


def two_part(fitter, dist):
    formula, name = f"{dist} ~ {TERMS} | {TERMS}", fitter.__name__
    inflated = {
        "poisson": count_model.ZeroInflatedPoisson,
        "negbin": count_model.ZeroInflatedNegativeBinomialP,
    }

    def make(data, x):
        if name == "zeroinfl":
            return inflated[dist](data[dist], x, exog_infl=x)
        return truncated_model.HurdleCountModel(data[dist], x, dist=dist)

    return (
        lambda data: fitter(formula, data, dist=dist, progress=False),
        {
            "pscl": f"summary(pscl::{name}({formula}, d, dist = '{dist}'))"
            "$coefficients$count['x0', 1:2]"
        },
        by_statsmodels(make, "bfgs"),
    )


BETABIN = f"cbind(events, trials - events) ~ {TERMS}"
MODELS = {
    f"`{fitter.__name__}`, {dist}": two_part(fitter, dist)
    for fitter in (glmkit.zeroinfl, glmkit.hurdle)
    for dist in ("poisson", "negbin")
} | {
    "`glm_betabin`": (
        lambda data: glmkit.glm_betabin(BETABIN, data, progress=False),
        {
            "aod": f"m <- aod::betabin({BETABIN}, ~ 1, d); "
            "unname(c(m@param[2], sqrt(m@varparam[2, 2])))"
        },
        None,
    ),
    "`tweedie(1.5)`": (
        lambda data: glmkit.glm(f"claim ~ {TERMS}", data, family=glmkit.tweedie(1.5)),
        {"statmod": f"coef(summary(glm(claim ~ {TERMS}, statmod::tweedie(1.5, 0), d)))['x0', 1:2]"},
        by_statsmodels(
            lambda d, x: sm.GLM(d["claim"], x, sm.families.Tweedie(var_power=1.5)), None
        ),
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    data, rows = simulate(options.rows, options.seed), []
    for title, (own, in_r, python) in MODELS.items():

        def run(own=own):
            fit = own(data)
            return fit.coef.iloc[1], fit.se.iloc[1]

        ours, peers = measure(run), {}
        if python:
            peers["statsmodels"] = measure(lambda python=python: python(data))
        peers |= peers_in_r(data, in_r)
        for name, timing in peers.items():
            print(f"{title:22}{name:12}{timing}  {verdict(ours, timing)}", flush=True)
        if peers:
            name, best = min(peers.items(), key=lambda item: item[1].seconds)
            rows.append(
                [
                    title,
                    milliseconds(ours),
                    name,
                    milliseconds(best),
                    f"{best.seconds / ours.seconds:.0f}×",
                ]
            )
    print(tabulate(rows, ["Model", "glmkit", "Fastest peer", "Its time", "Ratio"], "github"))


if __name__ == "__main__":
    sys.exit(main())
