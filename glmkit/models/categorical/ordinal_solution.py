"""The solution of an ordinal model: slopes as its coefficients, and thresholds beside them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from glmkit.core.parameters import Parameters
from glmkit.core.solution import Limit, Solution


@dataclass(frozen=True, eq=False, kw_only=True)
class OrdinalSolution(Solution):
    """Its coefficients are the slopes. Aliasing and separation involve the thresholds too."""

    whole: Solution  # whose coefficients are the slopes and then the thresholds


def split(whole: Solution, labels: tuple[str, ...]) -> OrdinalSolution:
    """Set the thresholds apart from the slopes."""
    count, limit = len(labels), whole.limit
    slopes, rest = slice(None, -count), slice(-count, None)
    se = np.where(whole.regular, np.sqrt(whole.inverse.diagonal()), math.nan)
    thresholds = Parameters(
        "thresholds", whole.estimates[rest], se[rest], count, labels, auxiliary=True
    )
    if limit is not None:
        rays = sparse.csc_array(limit.rays[slopes])
        vectors = limit.signs, limit.direction, limit.probe
        signs, direction, moving = (vector[slopes] for vector in vectors)
        limit = Limit(signs, direction, rays, moving, limit.finite[slopes], limit.rows)
    changes: dict[str, Any] = {
        "coef": whole.coef[slopes],
        "kept": whole.kept[slopes],
        "rank": whole.rank - count,
        "probe": None if whole.probe is None else whole.probe[slopes],
        "limit": limit,
        "parameters": (thresholds,),
    }
    return OrdinalSolution(**vars(whole) | changes, whole=whole)
