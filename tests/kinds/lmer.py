from glmkit import lmer
from kinds import LEVERAGE, Kind

REFUSES = {
    "whole groups": ["HC1", "HC3", "cluster", "serial"],
    "is for": ["zero_test"],
    "leverage": LEVERAGE,
    "no ratio": ["ratios"],
}

KINDS = {
    "lmer": Kind(
        lmer,
        "y ~ x + z + g * h + (z | site)",
        {"weights": "t"},
        REFUSES,
        averaged={"random": "marginal"},
    ),
}
