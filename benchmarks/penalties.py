"""gam against mgcv, and glmnet against R's glmnet and glum, from a data frame to the estimates.

    python benchmarks/penalties.py [--full] [WORKLOAD ...]

Peers run at their default tolerances. Cross-validation has the same ten folds everywhere, and
20,000 rows; `--full` gives it 200,000 and adds glum, which takes the peers an hour.
"""

import argparse
import importlib.util
import os
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import (
    measure,
    milliseconds,
    peers_in_r,
)
from scipy.special import expit
from workloads import Workload

import glmkit

SMOOTHS = "y ~ s(a) + s(b) + s(c)"
PENALTY = 0.002


def curved(rows):
    """Gu and Wahba's test functions, with a binary outcome."""
    rng = np.random.default_rng(1)
    a, b, c = rng.uniform(size=(3, rows))
    bump = 0.2 * c**11 * (10 * (1 - c)) ** 6 + 1e4 * c**3 * (1 - c) ** 10
    eta = 0.4 * (2 * np.sin(np.pi * a) + np.exp(2 * b) + bump - 8)
    return pd.DataFrame({"y": 1.0 * rng.binomial(1, expit(eta)), "a": a, "b": b, "c": c})


def in_r(data, package, calls):
    # On few rows, BLAS's threads only slow R down.
    threads = {"OPENBLAS_NUM_THREADS": "1"} if len(data) < 1000 else {}
    with patch.dict(os.environ, threads):
        return peers_in_r(data, calls, f"try(suppressMessages(library({package})))")


def smooths(rows, name, fitter):
    """The answer is the first 20 rows' linear predictors."""
    data = curved(rows)

    def run():
        fit = glmkit.gam(SMOOTHS, data, family="binomial", progress=False)
        return fit.se, fit

    ours = measure(run)
    answer = ours.answer[1].predict(data[:20], "link")
    call = f"m <- {fitter.format(SMOOTHS)}; unname(m$linear.predictors[1:20])"
    return ours._replace(answer=answer), in_r(data, "mgcv", {name: call}), 0.05


def by_glum(work, data, folds):
    import glum
    from sklearn.model_selection import PredefinedSplit

    options = {"family": "binomial", "l1_ratio": 1, "drop_first": True, "scale_predictors": True}
    columns = data[work.numeric + work.factors]

    def run():
        if not folds:
            model = glum.GeneralizedLinearRegressor(alpha=PENALTY, **options)
        else:  # as far along the path as glmnet goes before it stops
            split, path = PredefinedSplit(data["fold"]), {"n_alphas": 60, "min_alpha_ratio": 4e-3}
            model = glum.GeneralizedLinearRegressorCV(cv=split, **path, **options)
        return model.fit(columns, data["y"]).coef_[: work.numbers]

    return run


def lasso(work, folds=False, with_glum=True):
    """The answer is the coefficients of the numeric columns."""
    data = work.data(1).assign(fold=lambda d: np.arange(len(d)) % 10 + 1)
    options = {"folds": "fold"} if folds else {"penalty": PENALTY}

    def run():
        fit = glmkit.glmnet(work.formula, data, family="binomial", progress=False, **options)
        return fit.coef[work.numeric]

    fitter = "cv.glmnet" if folds else "glmnet"
    choice = "foldid = d$fold" if folds else f"lambda = {PENALTY}"
    calls = {}
    for name, matrix in {"glmnet": "model.matrix", "glmnet, sparse": "sparse.model.matrix"}.items():
        fit = f"{fitter}({matrix}({work.formula}, d)[, -1], d$y, family = 'binomial', {choice})"
        at = ", s = 'lambda.min'" if folds else ""
        if work.levels or name == "glmnet":
            calls[name] = f"as.vector(coef({fit}{at}))[1 + 1:{work.numbers}]"
    ours, peers = measure(run), in_r(data, "glmnet", calls)
    if with_glum and importlib.util.find_spec("glum"):
        peers["glum"] = measure(by_glum(work, data, folds))
    return ours, peers, 0.01


def workloads(full):
    rows = 200_000 if full else 20_000
    bam = "bam({}, binomial, d, discrete = TRUE, nthreads = parallel::detectCores())"
    return {
        "gam": lambda: smooths(300, "gam", "gam({}, binomial, d, method = 'REML')"),
        "bam": lambda: smooths(400_000, "bam", bam),
        "numbers": lambda: lasso(Workload("", "binomial", 200_000, 127)),
        "factors": lambda: lasso(Workload("", "binomial", 200_000, 20, (10, 20, 80))),
        "path": lambda: lasso(Workload("", "binomial", rows, 20, (10, 20, 80)), True, full),
    }


TITLES = {
    "gam": "Binary, three smooths, 300 rows",
    "bam": "Binary, three smooths, 400k rows",
    "numbers": "Binary lasso at one penalty, 200k × 128, numeric",
    "factors": "Binary lasso at one penalty, 200k × 128, with three factors",
    "path": "The same, cross-validated along the path",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TITLES))
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.names:
        ours, peers, tolerance = workloads(arguments.full)[name]()
        print(f"{TITLES[name]}\n  {'glmkit':16}{milliseconds(ours):>12}")
        for peer, timing in peers.items():
            gap = np.abs(np.asarray(timing.answer) - np.asarray(ours.answer)).max()
            verdict = "agrees" if gap < tolerance else "DIFFERS"
            ratio = timing.seconds / ours.seconds
            print(f"  {peer:16}{milliseconds(timing):>12}{ratio:8.1f}x  {verdict}: {gap:.1g} apart")


if __name__ == "__main__":
    main()
