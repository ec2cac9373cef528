"""Does lmer ever fail, or end with a worse criterion than lme4, on small random problems?

    python benchmarks/lmer_robustness.py [PROBLEMS]

The problems are unbalanced, and many of their true covariances are singular.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from common import RSCRIPT, run_r

import glmkit

TERMS = [
    "(1 | g)",
    "(x | g)",
    "(x || g)",
    "(x + z | g)",
    "(0 + f | g)",
    "(1 | s/g)",
    "(1 | g) + (1 | h)",
    "(x | g) + (1 | h)",
    "(x | g) + (z | h)",
    "(1 | g) + (x | s) + (1 | h)",
]

R_CODE = """
suppressMessages(library(lme4))
for (line in readLines(commandArgs(TRUE)[1])) {
  p <- jsonlite::fromJSON(line); d <- as.data.frame(p$data)
  fit <- try(suppressMessages(suppressWarnings(lmer(as.formula(p$formula), d, REML = p$reml,
    weights = w, control = lmerControl(calc.derivs = FALSE)))), silent = TRUE)
  cat(if (inherits(fit, "try-error")) "nan" else sprintf("%.9f", -2 * logLik(fit)), "\\n")
}
"""


def problem(seed):
    """Give a formula, a data frame, and whether to use REML."""
    rng = np.random.default_rng(seed)
    groups = int(rng.choice([4, 6, 8, 12, 20, 40]))
    rows = groups * int(rng.integers(4, 10))
    g = np.append(
        np.arange(groups), rng.choice(groups, rows - groups, p=rng.dirichlet([3] * groups))
    )
    codes = {"g": g, "s": g // 2, "h": rng.integers(rng.integers(3, 9), size=rows)}
    x, z = rng.normal(rng.choice([0, 3]), rng.choice([0.3, 1, 5]), rows), rng.normal(size=rows)
    w = rng.uniform(0.3, 3, rows) if rng.random() < 0.2 else np.ones(rows)
    y = 1 + x + rng.normal(size=rows) / np.sqrt(w)
    columns, terms = np.column_stack([np.ones(rows), x, z]), TERMS[seed % len(TERMS)]
    for name, code in codes.items():
        root = rng.normal(size=(3, 3)) * rng.choice([0, 0.3, 1, 4], 3)
        root[1:] *= rng.random((2, 1)) < 0.5
        if name in terms:
            y += (columns * (rng.normal(size=(code.max() + 1, 3)) @ root.T)[code]).sum(axis=1)
    f = rng.permutation(np.array(list("abc"))[np.arange(rows) % 3])
    data = pd.DataFrame({"y": y, "x": x, "z": z, "f": f, "w": w, **codes})
    return f"y ~ x + {terms}", data, bool(rng.random() < 0.6)


def lme4_criteria(problems):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "problems.jsonl")
        lines = (
            json.dumps({"formula": formula, "data": data.to_dict("list"), "reml": reml})
            for formula, data, reml in problems
        )
        path.write_text("\n".join(lines) + "\n")
        return [float(line) for line in run_r(R_CODE, path).split()]


def main(count):
    problems = [problem(seed) for seed in range(count)]
    theirs = lme4_criteria(problems) if RSCRIPT else [np.nan] * count
    tally = Counter()
    for seed, ((formula, data, reml), other) in enumerate(zip(problems, theirs, strict=True)):
        try:
            fit = glmkit.lmer(formula, data, REML=reml, weights="w")
        except glmkit.GlmkitError as error:
            tally["failed"] += 1
            print(f"{seed}: {formula}: {error}")
            continue
        gap = -2 * fit.loglik - other
        tally["singular"] += fit.is_singular
        tally["no answer from lme4"] += bool(np.isnan(other))
        tally["lower than lme4 by 0.001"] += gap < -1e-3
        tally["higher than lme4 by 1e-6"] += gap > 1e-6
        if gap > 1e-6:
            print(f"{seed}: {formula}: higher by {gap:.2g}")
    print(f"{count} problems, {tally.pop('failed', 0)} failed")
    for name, number in tally.items():
        print(f"{number:6d} {name}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
