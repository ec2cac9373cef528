"""The data of the R fixtures, and one model of each kind for it."""

import json
from pathlib import Path

import pandas as pd

import glmkit

FIXTURES = Path(__file__).parent / "fixtures"
INFERENCE = json.loads((FIXTURES / "inference.json").read_text())
DATA = pd.DataFrame(json.loads((FIXTURES / "fits.json").read_text())["made"] | INFERENCE["added"])

KINDS = {
    "lm": (glmkit.lm, "y ~ poly(z, 2) + gappy + g + h", {"weights": "t"}),
    "glm": (glmkit.glm, "count ~ ns(x, 2) + z + g + h", {"family": "poisson", "exposure": "t"}),
    "quasi": (glmkit.glm, "cbind(k, m - k) ~ x + z + g * h", {"family": "quasibinomial"}),
    "separated": (glmkit.glm, "rare ~ x + z + g + h", {"family": "binomial"}),
    "firth": (glmkit.glm, "rare ~ x + z + g + h", {"family": "binomial", "method": "firth"}),
    "glm_nb": (glmkit.glm_nb, "spread ~ x + z + g + h + offset(log(t))", {}),
    "glm_betabin": (glmkit.glm_betabin, "cbind(mixed, m - mixed) ~ x + z + g + h", {}),
    "zeroinfl": (glmkit.zeroinfl, "inflated ~ x + g + h | z", {"dist": "negbin"}),
    "hurdle": (glmkit.hurdle, "inflated ~ x + g + h | z", {"exposure": "t"}),
}


def fit_of(kind, data=DATA, **more):
    fitter, formula, keywords = KINDS[kind]
    return fitter(formula, data, **keywords | more)
