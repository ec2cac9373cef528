"""Gauss-Hermite rules for integrals against the standard normal, in one dimension or several."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats

_LADDER = (5, 7, 11, 15, 21, 31, 45, 65, 95, 141, 201, 301)
MAX_POINTS = _LADDER[-1]  # on each axis
MAX_NODES = 10_000


def ladder(dimensions: int) -> list[int]:
    """Give the numbers of points to try in turn."""
    return [points for points in _LADDER if points**dimensions <= MAX_NODES]


class Rule(NamedTuple):
    """Nodes, and the logs of weights that add up to 1."""

    nodes: Floats  # dimensions x nodes
    log_weights: Floats


@lru_cache(maxsize=64)
def hermite_rule(points: int, dimensions: int) -> Rule:
    """Give the product rule with this many points on each axis."""
    line, weights = special.roots_hermitenorm(points)
    index = np.indices((points,) * dimensions).reshape(dimensions, -1)
    log_weights = np.log(np.maximum(weights / weights.sum(), 1e-300))[index].sum(axis=0)
    return Rule(line[index], log_weights)
