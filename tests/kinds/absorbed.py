from glmkit import glm, glm_nb, lm
from kinds import Kind

MEANS = {"an intercept": ["emmeans", "pairs", "plot_effects"], "an average mean": ["margins"]}
CURVED = MEANS | {"covariance of the absorbed effects": ["marginal_effects"]}
COUNTS = CURVED | {"covariance of every estimate": ["zero_test"]}
WITH_ROWS = ["predict se"]

KINDS = {
    "absorbed lm": Kind(
        lm,
        "y ~ x + z + h | site + g",
        {"weights": "t"},
        MEANS | {"is for": ["dispersion_test", "zero_test"], "no ratio": ["ratios"]},
        needs_rows=WITH_ROWS,
    ),
    "absorbed glm": Kind(
        glm,
        "count ~ x + z + h | site + g",
        {"family": "poisson", "exposure": "t"},
        COUNTS,
        needs_rows=WITH_ROWS,
    ),
    "absorbed glm_nb": Kind(
        glm_nb,
        "spread ~ x + z + h | g",
        {},
        COUNTS | {"is for": ["dispersion_test"]},
        needs_rows=WITH_ROWS,
    ),
    "absorbed fractional": Kind(
        glm,
        "I(mixed / m) ~ x + z + h | g",
        {"family": "binomial"},
        CURVED
        | {
            "no likelihood": [
                "lrt",
                "score",
                "simulate",
                "dispersion_test",
                "zero_test",
                "link_test",
            ],
            "AIC": ["step"],
            "robust covariance": ["predict se"],
        },
    ),
}
