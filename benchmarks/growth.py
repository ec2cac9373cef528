"""Measure how a fit's time and memory grow: python benchmarks/growth.py

The allowance for extra memory is 1.5 times the bytes of the columns used, plus 50 bytes a row.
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
    allowance = 1.5 * data.memory_usage(index=False).sum() + 50 * work.rows
    return measure(by_glmkit(work, data)), allowance / 2**20


if __name__ == "__main__":
    rows = []
    for work in [*LARGE.values(), MANY_LEVELS]:
        (base, allowed), (larger, _) = (
            in_new_process(timed, replace(work, rows=k * work.rows)) for k in (1, 10)
        )
        growth = f"{larger.seconds / base.seconds:.1f}×"
        rows.append(
            [work.title, milliseconds(base), growth, f"{base.megabytes:.0f}", f"{allowed:.0f}"]
        )
    print(
        tabulate(
            rows, ["Workload", "Time", "With 10× the rows", "Extra MB", "Allowed MB"], "github"
        )
    )
