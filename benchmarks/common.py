"""What the benchmarks share: one way to time a call, in Python and in R.

A call is repeated for about a second, and at least twice unless it takes over three seconds.
Its best time counts. Memory is the rise in the process's peak during the first call.
"""

import json
import math
import multiprocessing
import os
import re
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
STATUS = Path("/proc/self/status")

R_TIMER = """
options(warn = -1)
if (requireNamespace("fixest", quietly = TRUE)) fixest::setFixest_nthreads(0)
measure <- function(name, run) {
  before <- sum(gc(reset = TRUE)[, 2]); times <- c()
  repeat {
    began <- Sys.time(); answer <- run()
    times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
    if (length(times) == 1) megabytes <- sum(gc()[, 6]) - before
    if (sum(times) > patience * (if (length(times) == 1) 3 else 1)) break
  }
  cat("\\n@", jsonlite::toJSON(list(name, min(times), megabytes, I(answer)), auto_unbox = TRUE,
                             digits = NA, na = "null"), "\\n")
}
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float  # for R, on its own heap only
    answer: object

    def __str__(self):
        return f"{self.seconds * 1e3:11.2f} ms{self.megabytes:8.0f} MB"


def megabytes(field):
    if not STATUS.exists():
        return math.nan
    return int(re.search(rf"{field}:\s+(\d+)", STATUS.read_text())[1]) / 1024


def measure(run, patience=1):
    """Time a function of no arguments, for about `patience` seconds."""
    if STATUS.exists():
        STATUS.with_name("clear_refs").write_text("5")  # resets this process's peak
    before, times = megabytes("VmRSS"), []
    while sum(times) < patience * (3 if len(times) == 1 else 1):
        began = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - began)
        if len(times) == 1:
            peak = megabytes("VmHWM") - before
    return Timing(min(times), peak, answer)


def in_new_process(function, *arguments):
    """Call a function where no earlier work has raised the peak memory or left threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def agrees(ours, theirs):
    """Within a hundredth of a standard error; peers' errors use other information matrices."""
    estimate, se = ours.answer
    other, other_se = theirs.answer
    return abs(other - estimate) < 0.01 * se and abs(other_se / se - 1) < 0.05


def verdict(ours, theirs):
    return "agrees" if agrees(ours, theirs) else f"differs: {theirs.answer}, {ours.answer}"


def beside(ours, theirs):
    """Give a peer's time and its ratio to ours, for a table."""
    doubt = "" if agrees(ours, theirs) else ", other answer"
    return f"{milliseconds(theirs)} ({theirs.seconds / ours.seconds:.1f}x{doubt})"


def milliseconds(timing):
    value = timing.seconds * 1e3
    return f"{value:,.0f} ms" if value >= 10 else f"{value:.2g} ms"


def run_r(code, *arguments):
    """Run R code, and give what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.R")
        script.write_text(code)
        command = [RSCRIPT, str(script), *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def answers_from_r(code, problems):
    """Run R code that reads problems from a JSON file, and prints its answers as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "problems.json")
        path.write_text(json.dumps(problems, default=lambda array: array.tolist()))
        return json.loads(run_r(code, path))


def export_for_r(data, folder):
    """Write a frame's columns exactly, and give the R code that reads them as `d`."""
    columns = []
    for name, column in data.items():
        path, factor = Path(folder, name), column.dtype == "category"
        (column.cat.codes if factor else column).to_numpy(float).tofile(path)
        values = f"readBin({json.dumps(str(path))}, 'double', {len(data)})"
        if factor:
            levels = ", ".join(map(json.dumps, column.cat.categories))
            values = f"structure(as.integer({values}) + 1L, levels = c({levels}), class = 'factor')"
        columns.append(f"{name} = {values}")
    return "d <- data.frame(" + ",\n".join(columns) + ")\n"


def measure_in_r(setup, calls, patience=1):
    """Time R expressions that give numbers. One that fails says why, and is left out."""
    lines = [
        f"try(measure({json.dumps(name)}, function() {{{call}}}))" for name, call in calls.items()
    ]
    printed = run_r("\n".join([f"patience <- {patience}", R_TIMER, setup, *lines])).splitlines()
    results = [json.loads(line[1:]) for line in printed if line.startswith("@")]
    return {name: Timing(*figures) for name, *figures in results}


def peers_in_r(data, calls, setup=""):
    """Time R expressions on a frame, which they know as `d`. Without R, there are no timings."""
    if RSCRIPT is None or not calls:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        return measure_in_r(export_for_r(data, folder) + setup, calls)
