"""The saturated log-likelihood as a function of the dispersion, which REML estimates too."""

import math

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.families import Family

_STEP = 1e-3
_TERMS = np.arange(24.0)[:, None]  # of Tweedie's series


def saturated_loglik(family: Family, block: Block, dispersion: float) -> float:
    """Sum it where weights divide the dispersion. A quasi-likelihood's is that of the normal."""
    rows = block if block.idle is None else block.take(np.flatnonzero(block.prior))
    dispersions, power = dispersion / rows.prior, _power(family)
    if family.distribution is not None:
        shared = dispersion if rows.weights is None else dispersions
        each = family.distribution.saturated(rows.y, np.ones(len(rows)), shared)  # type: ignore[arg-type]
    elif 1 < power < 2:
        each, positive = np.zeros(len(rows)), rows.y > 0
        each[positive] = _tweedie(rows.y[positive], dispersions[positive], power)
    else:
        each = -np.log(dispersions) / 2
    return float(rows.copies @ each)


def dispersion_df(family: Family, block: Block, dispersion: float | None) -> float:
    """Give -2 times its slope in the log of the dispersion: for the normal, the number of rows."""
    is_normal = _power(family) == 0 or (family.distribution is None and not 1 < _power(family) < 2)
    if dispersion is None or is_normal:
        return float(block.copies.sum())
    low, high = (saturated_loglik(family, block, dispersion * math.exp(s)) for s in (-_STEP, _STEP))
    return (low - high) / _STEP


def _power(family: Family) -> float:
    return float(getattr(family.variance, "power", math.nan))


def _tweedie(y: Floats, dispersions: Floats, power: float) -> Floats:
    """The log density at its own mean of a Poisson sum of gammas (Dunn and Smyth, 2005).

    The terms form a bell, so where there are many, evenly spaced ones stand for them all.
    """
    rate, shape = y ** (2 - power) / (dispersions * (2 - power)), (2 - power) / (power - 1)
    stride = np.maximum(np.floor(np.sqrt(rate / (1 + shape))), 1)
    counts = np.maximum(np.floor(rate) - 11 * stride, 1) + stride * _TERMS
    terms = counts * (np.log(rate) + shape * np.log(rate * shape))
    terms -= special.gammaln(counts + 1) + special.gammaln(counts * shape)
    return np.asarray(special.logsumexp(terms, axis=0) + np.log(stride / y) - rate * (1 + shape))
