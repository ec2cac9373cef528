"""Measure how a fit's time and memory grow: python benchmarks/growth.py

Extra memory is the rise in the peak during the fit, beside the bytes of the columns used.
"""

from dataclasses import replace

from common import in_new_process, measure, milliseconds
from fitters import by_glmkit
from tabulate import tabulate
from workloads import LARGE, Workload

MANY_LEVELS = Workload(
    "Poisson, 2M, a factor of 100,000 levels", "poisson", 2_000_000, 5, (100_000,)
)


def timed(work):
    data = work.data(0)
    return measure(by_glmkit(work, data)), data.memory_usage(index=False).sum() / 2**20


if __name__ == "__main__":
    rows = []
    for work in [*LARGE.values(), MANY_LEVELS]:
        (base, size), (larger, _) = (
            in_new_process(timed, replace(work, rows=k * work.rows)) for k in (1, 10)
        )
        growth = f"{larger.seconds / base.seconds:.1f}×"
        rows.append(
            [work.title, milliseconds(base), growth, f"{base.megabytes:.0f}", f"{size:.0f}"]
        )
    print(
        tabulate(
            rows, ["Workload", "Time", "With 10× the rows", "Extra MB", "MB of data"], "github"
        )
    )
