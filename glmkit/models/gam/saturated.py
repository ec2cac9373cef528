"""The saturated log-likelihood as a function of the dispersion, which REML estimates too."""

import math

import numpy as np

from glmkit.design.block import Block
from glmkit.families import Family
from glmkit.families.distributions import Normal

_STEP = 1e-3


def saturated_loglik(family: Family, block: Block, dispersion: float) -> float:
    """Sum it where weights divide the dispersion. A quasi-likelihood's is that of the normal."""
    rows = block.with_weight()
    dispersions = dispersion / rows.prior
    if family.distribution is None:
        return float(rows.copies @ -np.log(dispersions)) / 2
    shared = dispersion if rows.weights is None else dispersions
    return family.distribution.saturated_total(rows.y, np.ones(len(rows)), rows.copies, shared)  # type: ignore[arg-type]


def dispersion_df(family: Family, block: Block, dispersion: float | None) -> float:
    """Give -2 times its slope in the log of the dispersion: for the normal, the number of rows."""
    is_normal = family.distribution is None or isinstance(family.distribution, Normal)
    if dispersion is None or is_normal:
        return float(block.copies.sum())
    low, high = (saturated_loglik(family, block, dispersion * math.exp(s)) for s in (-_STEP, _STEP))
    return (low - high) / _STEP
