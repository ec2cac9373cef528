"""Ordinal, multinomial and beta regression beside their peers, from data frame to errors.

    python benchmarks/outcomes.py [ROWS]

The large workloads have 250,000 rows and 27 columns, and the small ones 300 rows and 5.
scikit-learn gives no standard errors, and its model matrix is made outside its timing.
"""

import importlib.util
import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from common import RSCRIPT, agrees, export_for_r, measure, measure_in_r, milliseconds

from glmkit import betareg, expit, multinom, polr

# Each call gives the estimate and the error of x0, in the first equation.
R_PEERS = {
    polr: {
        "ordinal::clm": "coef(summary(ordinal::clm(ordered(grade) ~ {}, data = d)))['x0', 1:2]",
        "MASS::polr": "coef(summary(MASS::polr(ordered(grade) ~ {}, d, Hess = TRUE)))['x0', 1:2]",
    },
    multinom: {
        "nnet::multinom": "s <- summary(nnet::multinom(choice ~ {}, d, trace = FALSE)); "
        "c(s$coefficients[1, 'x0'], s$standard.errors[1, 'x0'])"
    },
    betareg: {
        "betareg": "m <- betareg::betareg(share ~ {}, d); c(coef(m)[2], sqrt(vcov(m)[2, 2]))"
    },
}
RESPONSES = {polr: ("grade", "x0"), multinom: ("choice", "1:x0"), betareg: ("share", "x0")}
TOO_SLOW = {"MASS::polr", "nnet::multinom"}  # for the large workloads


def workload(rows, numbers, levels):
    """Give a frame, and the right side of its formula."""
    rng = np.random.default_rng(0)
    X, g = rng.normal(size=(rows, numbers)), rng.integers(levels, size=rows)
    etas = 0.3 * (X @ rng.normal(size=(numbers, 4)) + rng.normal(size=(levels, 4))[g])
    data = pd.DataFrame(X, columns=[f"x{i}" for i in range(numbers)])
    data["g"] = pd.Categorical.from_codes(g, [f"g{i}" for i in range(levels)])
    right, mean = " + ".join(data), expit(etas[:, 0] / 2)
    data["grade"] = np.digitize(etas[:, 0] + rng.logistic(size=rows), [-1.5, -0.5, 0.5, 1.5])
    data["choice"] = (etas + rng.gumbel(size=(rows, 4))).argmax(axis=1)
    data["share"] = rng.beta(20 * mean, 20 * (1 - mean))
    return data, right


def ours(fitter, data, right):
    response, name = RESPONSES[fitter]
    fit = fitter(f"{response} ~ {right}", data, progress=False)
    return fit.coef[name], fit.se[name]


def scikit_learn(data, right, se):
    from sklearn.linear_model import LogisticRegression

    X = pd.get_dummies(data[right.split(" + ")], drop_first=True).to_numpy(float)

    def run():
        coef = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(X, data.choice).coef_
        return coef[1, 0] - coef[0, 0], se

    return measure(run)


def compare(data, right, large):
    print(f"\n{len(data):,} rows")
    with tempfile.TemporaryDirectory() as folder:
        setup = export_for_r(data, folder)
        for fitter, calls in R_PEERS.items():
            timing = measure(partial(ours, fitter, data, right))
            calls = {k: v.format(right) for k, v in calls.items() if not (large and k in TOO_SLOW)}
            loaded = "".join(f"try(loadNamespace('{name.partition(':')[0]}'))\n" for name in calls)
            peers = measure_in_r(setup + loaded, calls) if RSCRIPT and calls else {}
            if fitter is multinom and large and importlib.util.find_spec("sklearn"):
                peers["scikit-learn"] = scikit_learn(data, right, timing.answer[1])
            print(f"  {fitter.__name__:<20}{milliseconds(timing):>10}")
            for name, peer in peers.items():
                ratio = peer.seconds / timing.seconds
                remark = "" if agrees(timing, peer) else "  (another answer)"
                print(f"    {name:<18}{milliseconds(peer):>10}{ratio:8.1f}x{remark}")


def main(rows=250_000):
    compare(*workload(300, 2, 3), large=False)
    compare(*workload(rows, 20, 7), large=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
