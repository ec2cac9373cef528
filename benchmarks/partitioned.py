"""Fit Parquet files through Dask: growth to 100 million rows, dask-glm, and traffic on a cluster.

    python benchmarks/partitioned.py [--millions 10 100] [--folder DIR]

It writes 7 GB of files for 100 million rows, in a temporary folder unless one is named. The fit
needs twice that of temporary disk.
"""

import argparse
import pickle
import tempfile
import time
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from common import in_new_process, megabytes
from scipy.special import expit

import glmkit

NUMBERS, LEVELS = [f"x{j}" for j in range(8)], {"a": 5, "b": 12, "c": 50}
NUMERIC = "y ~ " + " + ".join(NUMBERS)
WHOLE = NUMERIC + " + a + b + c"


def write(folder, millions):
    """Write a file for each million rows, unless it is there."""
    for i in range(millions):
        if not (path := folder / f"{i:04}.parquet").exists():
            rng = np.random.default_rng(i)
            data = pd.DataFrame({name: rng.normal(size=10**6) for name in NUMBERS})
            eta = data.to_numpy() @ np.linspace(-0.4, 0.4, 8) - 0.5
            for name, count in LEVELS.items():
                codes = rng.integers(0, count, 10**6)
                data[name] = pd.Categorical.from_codes(codes, [f"l{k:02}" for k in range(count)])
                eta += 0.2 * np.sin(codes)
            data.assign(y=rng.binomial(1, expit(eta))).to_parquet(path)


def read(folder, millions):
    return dd.read_parquet([str(path) for path in sorted(folder.glob("*.parquet"))[:millions]])


def by_glmkit(folder, millions, formula):
    began = time.perf_counter()
    fit = glmkit.glm(formula, read(folder, millions), family="binomial", progress=False)
    _ = fit.se
    return time.perf_counter() - began, megabytes("VmHWM"), fit.coef.to_numpy()


def by_dask_glm(folder, millions, solver, persist):
    """It gives no standard errors, so it does less than glmkit does."""
    from dask_glm import algorithms, families

    warnings.simplefilter("ignore")
    began = time.perf_counter()
    data = read(folder, millions)[[*NUMBERS, "y"]].assign(one=1.0).optimize()
    rows = data.to_dask_array(lengths=True)
    rows = rows.persist() if persist else rows
    x, y = rows[:, [9, *range(8)]], rows[:, 8]
    settings = {"regularizer": None} if solver == "lbfgs" else {}
    coef = getattr(algorithms, solver)(x, y, family=families.Logistic, tol=1e-8, **settings)
    return time.perf_counter() - began, megabytes("VmHWM"), np.asarray(coef)


def traffic(folder):
    """Measure one iteration's function and sums, as they are pickled for a cluster."""
    from glmkit.sources import shipping, stream

    sizes, gather = [], stream.Stream.gather

    def noting(self, reads, function, *rest):
        result = gather(self, reads, function, *rest)
        sizes.append((len(pickle.dumps(shipping.Shipped(function))), len(pickle.dumps(result))))
        return result

    stream.Stream.gather = noting
    for formula in (NUMERIC, WHOLE):
        sizes.clear()
        fit = glmkit.glm(formula, read(folder, 2), family="binomial", progress=False)
        out, back = max(sizes[-3:], key=lambda size: size[1])  # the last pass that forms X'WX
        print(f"{len(fit.coef)} coefficients: {out:,} bytes out, {back:,} bytes of sums")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="*", default=[10, 100])
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, least = options.folder or Path(temporary), min(options.millions)
        write(folder, max(options.millions))
        for millions in options.millions:
            seconds, peak, _ = in_new_process(by_glmkit, folder, millions, WHOLE)
            print(f"{millions} million rows: {seconds:.1f} s, peak {peak:,.0f} MB", flush=True)
        ours, peak, coef = in_new_process(by_glmkit, folder, least, NUMERIC)
        print(f"Numbers only, {least} million rows: {ours:.1f} s, peak {peak:,.0f} MB")
        for solver in ("newton", "lbfgs"):
            for persist in (False, True):
                seconds, peak, other = in_new_process(by_dask_glm, folder, least, solver, persist)
                print(
                    f"  dask-glm {solver}, {'held in memory' if persist else 'streamed'}: "
                    f"{seconds:.1f} s ({seconds / ours:.1f}x), peak {peak:,.0f} MB, differs by "
                    f"{np.abs(other - coef).max():.0e}",
                    flush=True,
                )
        traffic(folder)


if __name__ == "__main__":
    main()
