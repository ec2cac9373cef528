from glmkit import glm, glm_betabin, glm_nb, hurdle, lm, zeroinfl
from kinds import LEVERAGE, Kind

NOT_COUNTS = {"is for": ["dispersion_test", "zero_test"]}
SEPARATED = "rare ~ x + z + g + h"
TWO_PARTS = {"leverage": LEVERAGE, "one-part": ["vif"], "type=": ["terms"]}

KINDS = {
    "lm": Kind(
        lm,
        "y ~ poly(z, 2) + gappy + g + h",
        {"weights": "t"},
        NOT_COUNTS | {"no ratio": ["ratios"]},
    ),
    "glm": Kind(glm, "count ~ ns(x, 2) + z + g + h", {"family": "poisson", "exposure": "t"}),
    "quasi": Kind(
        glm,
        "cbind(k, m - k) ~ x + z + g * h",
        {"family": "quasibinomial"},
        {"only a mean and a variance": ["simulate"], "is for": ["zero_test"], "AIC": ["step"]},
        trials="m",
    ),
    "fractional": Kind(
        glm,
        "I(mixed / m) ~ x + z + g + h",
        {"family": "binomial"},
        {
            "no likelihood": [
                "lrt",
                "score",
                "simulate",
                "dispersion_test",
                "zero_test",
                "link_test",
            ],
            "AIC": ["step"],
        },
    ),
    "separated": Kind(
        glm,
        SEPARATED,
        {"family": "binomial"},
        NOT_COUNTS | {"separated": ["link_test", "pool"], "infinite": ["vif"]},
    ),
    "firth": Kind(
        glm,
        SEPARATED,
        {"family": "binomial", "method": "firth"},
        NOT_COUNTS | {"Firth": ["HC1", "HC3", "cluster", "serial", "step"]},
    ),
    "glm_nb": Kind(
        glm_nb, "spread ~ x + z + g + h + offset(log(t))", {}, {"is for": ["dispersion_test"]}
    ),
    "glm_betabin": Kind(
        glm_betabin,
        "cbind(mixed, m - mixed) ~ x + z + g + h",
        refuses={"leverage": LEVERAGE},
        trials="m",
    ),
    "zeroinfl": Kind(zeroinfl, "inflated ~ x + g + h | z", {"dist": "negbin"}, TWO_PARTS),
    "hurdle": Kind(hurdle, "inflated ~ x + g + h | z", {"exposure": "t"}, TWO_PARTS),
}
