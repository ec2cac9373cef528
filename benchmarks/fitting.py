"""Time glmkit and its peers from a data frame to standard errors, in one run.

    python benchmarks/fitting.py [WORKLOAD ...] [--peers NAME ...] [--seed 0] [--chart FILE]

Each fitter runs in a process of its own. Peers that are not installed are left out; R's are
used if Rscript is on the PATH or named by $RSCRIPT. Peak memory is read from Linux's /proc.
"""

import argparse
import importlib.util
import math
import statistics
import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from common import (
    RSCRIPT,
    Timing,
    agrees,
    export_for_r,
    in_new_process,
    measure,
    measure_in_r,
    milliseconds,
)
from fitters import PYTHON, r_fitters
from tabulate import tabulate
from workloads import LARGE, WORKLOADS


def in_this_process(name, work, path):
    warnings.simplefilter("ignore")
    run = PYTHON[name](work, pd.read_pickle(path))
    return run and measure(run)


def timings(work, seed, peers) -> dict[str, Timing]:
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        data, path = work.data(seed), Path(folder, "data.pickle")
        data.to_pickle(path)
        for name in PYTHON:
            if (name == "glmkit" or not peers or name in peers) and importlib.util.find_spec(name):
                found[name] = in_new_process(in_this_process, name, work, path)
        calls = {name: call for name, call in r_fitters(work).items() if not peers or name in peers}
        if RSCRIPT and calls:
            found |= measure_in_r(export_for_r(data, folder), calls)
    return {name: timing for name, timing in found.items() if timing}


def chart(ratios, path):
    from matplotlib.figure import Figure

    axes = Figure((7.5, 0.4 * len(ratios) + 0.9), layout="constrained").subplots()
    bars = axes.barh(list(ratios), list(ratios.values()), color="#2a6f97")
    axes.bar_label(bars, fmt=" {:.1f}×")
    axes.axvline(1, color="0.3", linewidth=1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("glmkit's speed over the fastest peer's")
    axes.figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", nargs="*", default=[])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    rows, ratios, disagreed = [], {}, False
    for key in options.workloads or WORKLOADS:
        work = WORKLOADS[key]
        found = timings(work, options.seed, options.peers)
        print(f"\n{work.title}")
        ours = found["glmkit"]
        for name, timing in found.items():
            disagreed |= not agrees(ours, timing)
            verdict = "agrees" if agrees(ours, timing) else f"DISAGREES: {timing.answer}"
            ratio = timing.seconds / ours.seconds
            print(f"  {name:12}{timing}{ratio:8.1f}x  {verdict}", flush=True)
        del found["glmkit"]
        if found:
            name, best = min(found.items(), key=lambda item: item[1].seconds)
            ratios[work.title] = best.seconds / ours.seconds
            times = [milliseconds(timing) for timing in (ours, best)]
            memory = f"{ours.megabytes:,.0f} / {best.megabytes:,.0f}"
            rows.append(
                [work.title, times[0], name, times[1], f"{ratios[work.title]:.1f}×", memory]
            )
    headers = ["Workload", "glmkit", "Fastest peer", "Its time", "Ratio", "Peak MB, ours / its"]
    print("\n" + tabulate(rows, headers, "github", disable_numparse=True))
    large = [ratios.get(work.title, math.nan) for work in LARGE.values()]
    if not any(map(math.isnan, large)):
        print(f"\nGeometric mean of the seven large ones: {statistics.geometric_mean(large):.1f}×")
    if options.chart:
        chart(ratios, options.chart)
    return disagreed


if __name__ == "__main__":
    sys.exit(main())
