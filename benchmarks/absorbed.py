"""Absorbed factors beside fixest, from data frame to standard errors.

    python benchmarks/absorbed.py [ROWS]

The weakly connected panel has a quarter of the rows, as fixest takes long over it.
"""

import sys

import numpy as np
import pandas as pd
from common import (
    agrees,
    measure,
    milliseconds,
    peers_in_r,
)

from glmkit import glm, lm

TERMS = "x1 + x2 + x3 | a + b"


def crossed(rng, rows):
    """Each row has its two levels at random: 40,000 by 12,000 in a million rows."""
    return rng.integers(0, rows // 25, rows), rng.integers(0, rows * 3 // 250, rows)


def workers_and_firms(rng, rows):
    """Workers are seen for ten years, and change firm in one year of twenty."""
    shape, firms = (rows // 10, 10), rows // 100
    moves = rng.integers(0, firms, shape) * (rng.random(shape) < 0.05)
    firm = (rng.integers(0, firms, (shape[0], 1)) + moves.cumsum(axis=1)) % firms
    return np.arange(firm.size) // 10, firm.ravel()


def panel(levels, rows):
    rng = np.random.default_rng(0)
    a, b = levels(rng, rows)
    first, second = (rng.normal(0, 0.4, codes.max() + 1)[codes] for codes in (a, b))
    x1, x2, x3 = rng.normal(size=(3, len(a))) + np.array([first, second, 0 * first])
    eta = 0.2 * x1 - 0.1 * x2 + first + second
    responses = {"y": eta + rng.normal(size=len(a)), "count": rng.poisson(np.exp(eta))}
    return pd.DataFrame({"a": a, "b": b, "x1": x1, "x2": x2, "x3": x3, **responses})


def first_slope(fit):
    return fit.coef.iloc[0], fit.se.iloc[0]


def in_fixest(data):
    # By default fixest widens a Poisson fit's errors by (n - 1) / (n - K), which glm does not.
    fits = {
        "least squares": f"feols(y ~ {TERMS}, d)",
        "Poisson": f"fepois(count ~ {TERMS}, d, ssc = ssc(K.adj = FALSE))",
    }
    calls = {name: f"m <- {fit}; c(coef(m)[[1]], se(m)[[1]])" for name, fit in fits.items()}
    setup = "d$a <- as.integer(d$a); d$b <- as.integer(d$b)"
    return peers_in_r(data, calls, f"{setup}; library(fixest); setFixest_notes(FALSE)")


def compare(title, data):
    fits = {
        "least squares": lambda: first_slope(lm(f"y ~ {TERMS}", data, progress=False)),
        "Poisson": lambda: first_slope(
            glm(f"count ~ {TERMS}", data, family="poisson", progress=False)
        ),
    }
    print(f"{title}: {len(data):,} rows, {data.a.nunique():,} by {data.b.nunique():,} levels")
    peers = in_fixest(data)
    for name, fit in fits.items():
        ours, theirs = measure(fit), peers.get(name)
        line = f"  {name:14}{milliseconds(ours):>10}"
        if theirs is not None:
            verdict = "" if agrees(ours, theirs) else "  THE ANSWERS DIFFER"
            ratio = theirs.seconds / ours.seconds
            line += f"   fixest {milliseconds(theirs):>10}   {ratio:.1f}x{verdict}"
        print(line, flush=True)


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    compare("Crossed at random", panel(crossed, size))
    compare("Workers and firms", panel(workers_and_firms, size // 4))
