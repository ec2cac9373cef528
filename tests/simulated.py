"""Seeded data for every family and link."""

import numpy as np
import pandas as pd

import glmkit

FAMILIES = [
    *(glmkit.gaussian(link) for link in ("identity", "log", "inverse")),
    *(
        glmkit.binomial(link)
        for link in ("logit", "probit", "cloglog", "cauchit", "log", "identity")
    ),
    *(glmkit.poisson(link) for link in ("log", "identity", "sqrt", glmkit.power(1 / 3))),
    *(glmkit.Gamma(link) for link in ("inverse", "log", "identity")),
    *(glmkit.inverse_gaussian(link) for link in ("1/mu^2", "log", "inverse")),
    glmkit.quasibinomial(),
    glmkit.quasipoisson(),
    glmkit.quasi("log", "mu^2"),
    glmkit.negative_binomial(2.0),
    glmkit.tweedie(1.5),
]


def label(family):
    return f"{family.name}-{family.link.name}"


def simulate(family, seed, n=120):
    """Mild effects, so that the maximum is inside the valid means."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.uniform(-1, 1, n),
            "g": rng.permutation(np.resize(list("abc"), n)),
            "h": rng.permutation(np.resize(list("uvwx"), n)),
            "w": rng.integers(1, 4, n),
        }
    )
    mean = np.exp(0.2 * data.x + 0.1 * (data.g == "b"))
    if family.takes_proportions:
        data["w"] *= 10
        return data.assign(y=rng.binomial(data.w, 0.4 * mean) / data.w)
    if family.allows_zero and family.variance.mean_range[0] == 0 and not family.clips_deviance:
        return data.assign(y=rng.poisson(8 * mean))
    return data.assign(y=rng.gamma(20, 5 * mean / 20))
