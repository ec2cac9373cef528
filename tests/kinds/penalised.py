from glmkit import gam, glmnet
from kinds import Kind

ONE_TABLE = {
    "one table": ["type 3", "drop1"],
    "new smoothness": ["lrt", "score", "link_test"],
    "term by term": ["step"],
}
NO_ERRORS = {
    "The penalty biases": [
        *(
            "anova",
            "type 2",
            "type 3",
            "nested",
            "drop1",
            "add1",
            "step",
            "vif",
            "subgroups",
            "pool",
        ),
        *("confint", "ratios", "vcov", "HC1", "HC3", "cluster", "serial", "wald", "lrt", "score"),
        *("predict se", "terms", "influence", "dispersion_test"),
    ],
    "biased by its penalty": ["link_test"],
    "does not have": ["zero_test"],
}

KINDS = {
    "gam": Kind(
        gam,
        'count ~ s(x, k = 6) + s(z, bs = "cr", k = 5) + g + h',
        {"family": "poisson", "exposure": "t"},
        ONE_TABLE,
    ),
    "gam with random effects": Kind(
        gam,
        'y ~ te(x, z, k = 3) + s(g, bs = "re") + h',
        {"weights": "m"},
        ONE_TABLE
        | {"is for": ["dispersion_test", "zero_test"], "no ratio": ["ratios"]}
        | {"random effects": ["HC1", "HC3", "cluster", "serial"]},
    ),
    "fractional gam": Kind(
        gam,
        "I(mixed / m) ~ s(x, k = 5) + z + g + h",
        {"family": "binomial"},
        ONE_TABLE
        | {"term by term": [], "AIC": ["step"]}
        | {"only a mean and a variance": ["simulate"], "is for": ["zero_test"]},
    ),
    "glmnet": Kind(
        glmnet,
        "count ~ x + z + g + h",
        {"family": "poisson", "exposure": "t", "alpha": 0.5, "folds": "site"},
        NO_ERRORS,
    ),
}
