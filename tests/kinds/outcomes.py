"""Ordinal, multinomial and beta regression."""

from glmkit import betareg, multinom, polr
from kinds import LEVERAGE, Kind

NOT_GLM = {"for counts": ["zero_test"], "leverage": LEVERAGE}
SEVERAL_PARTS = {**NOT_GLM, "type= must": ["terms"], "one-part": ["vif"]}

KINDS = {
    "polr": Kind(polr, "pmin(k, 3) ~ x + z + g + h", refuses=NOT_GLM),
    "multinom": Kind(
        multinom,
        "cut(m * k, c(-1, 5, 15, 99)) ~ x + z + g + h",
        refuses=SEVERAL_PARTS,
    ),
    "betareg": Kind(
        betareg,
        "I(amount / (1 + amount)) ~ x + g + h | z",
        refuses=SEVERAL_PARTS,
    ),
}
