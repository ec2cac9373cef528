import numpy as np
from made import DATA

from glmkit import clogit, geeglm, svyglm
from kinds import Kind

VISITS = DATA.assign(person=np.arange(len(DATA)) // 3, visit=np.arange(len(DATA)) % 3)
NO_LIKELIHOOD = {
    "no likelihood": ["lrt", "score", "simulate", "zero_test"],
    "AIC": ["step"],
}

KINDS = {
    "geeglm": Kind(
        geeglm,
        "count ~ x + z + g + h",
        {"family": "poisson", "exposure": "t", "id": "person", "waves": "visit", "corstr": "ar1"},
        NO_LIKELIHOOD
        | {
            "by its id": ["cluster", "serial"],
            "leverage|no likelihood": ["influence", "dispersion_test", "link_test"],
        },
        VISITS,
    ),
    "svyglm": Kind(
        svyglm,
        "count ~ gappy + z + g + h",
        {"family": "poisson", "weights": "m", "strata": "visit", "cluster": "person %/% 2"},
        NO_LIKELIHOOD
        | {
            "ignore the sampling design": ["bootstrap", "validate"],
            "from its design": ["HC1", "HC3", "cluster", "serial"],
            "has no likelihood": ["dispersion_test", "link_test"],
        },
        VISITS,
        trials="m",
    ),
    "clogit": Kind(
        clogit,
        "event ~ x + z + g + h + strata(site)",
        refuses={
            "no leverage or order": ["HC3", "serial"],
            "one grouping": ["cluster"],
            "baseline odds": [
                "predict",
                "predict se",
                "marginal_effects",
                "margins",
                "performance",
                "new rows",
                "validate",
                "goodness_of_fit",
                "simulate",
                "plot",
                "plot_effects",
            ],
            "leverage|is for|baseline odds": [
                "influence",
                "dispersion_test",
                "zero_test",
                "link_test",
            ],
        },
    ),
}
