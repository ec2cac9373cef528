import numpy as np
from made import DATA

from glmkit import glmer, glmer_nb
from kinds import LEVERAGE, Kind

_rng = np.random.default_rng(3)
_ward = np.arange(len(DATA)) % 10
_shift = _rng.normal(0, 0.7, 10)[_ward] + 0.3 * DATA.x
WARDS = DATA.assign(
    ward=_ward,
    cured=_rng.binomial(DATA.m, 1 / (1 + np.exp(-_shift))),
    visits=_rng.poisson(_rng.gamma(3, np.exp(1.5 + _shift) / 3)),
)
REFUSES = {
    "whole groups": ["HC1", "HC3", "cluster", "serial"],
    "groups' effects": ["zero_test"],
    "leverage": LEVERAGE,
}
MARGINAL = {"random": "marginal"}

KINDS = {
    "glmer": Kind(
        glmer,
        "cbind(cured, m - cured) ~ x + z + g + h + (1 | ward)",
        {"family": "binomial"},
        REFUSES,
        WARDS,
        trials="m",
        averaged=MARGINAL,
    ),
    "glmer_nb": Kind(
        glmer_nb,
        "visits ~ x + z + g + h + (1 | ward)",
        {"nAGQ": 1},
        REFUSES,
        WARDS,
        averaged=MARGINAL,
    ),
}
