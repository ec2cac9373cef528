"""rms's rcs(): restricted cubic splines in the truncated power basis.

The basis and the default knots are those of Harrell, Regression Modeling Strategies, 2.4.5-2.4.6.
"""

from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError
from glmkit.formula.arguments import Argument, builtin
from glmkit.formula.bases import check_size
from glmkit.formula.nodes import variable_names
from glmkit.formula.sample import Sample
from glmkit.formula.values import Matrix, Value

_TIED = 0.05  # the share of rows at which one value counts as a heap
_SMALL = 100  # with fewer rows, the outer knots are the fifth values from either end


@builtin("rcs")
def rcs(x: Argument, parms: Argument | None = None) -> Value:
    """`parms` is the number of knots, or the knots."""
    values = x.column()
    if parms is None or len(parms.constants()) == 1:
        count = 5 if parms is None else parms.whole(3)
        check_size(count - 1, len(values), 3)
        knots = np.array(x.learnt(f"knots of rcs {count}", partial(_default_knots, count=count)))
    else:
        knots = np.unique(parms.constants())
        if len(knots) < 3 or not np.isfinite(knots).all():
            raise parms.wrong("a number of knots, or three or more distinct knots")
        check_size(len(knots) - 1, len(values), 3)
    cubes = np.maximum(values - knots[:, None], 0) ** 3
    # These multiples of the last two cubes make each column straight beyond the last knot.
    share = ((knots[-1] - knots[:-2]) / (knots[-1] - knots[-2]))[:, None]
    curved = cubes[:-2] - share * cubes[-2] + (share - 1) * cubes[-1]
    name = next(variable_names(x.node), "")
    names = tuple(name + "'" * primes for primes in range(len(knots) - 1))
    return Matrix(np.vstack([values, curved / (knots[-1] - knots[0]) ** 2]), names)


def _default_knots(sample: Sample, count: int) -> list[float]:
    values, counts = sample.tally()
    few = len(values) - 2 <= count
    knots = np.unique(values[1:-1] if few else _at_quantiles(sample.name, values, counts, count))
    if len(knots) < 3:
        raise DataError(
            f"{sample.name} has too few distinct values to place three knots. Give the knots, as "
            f"in rcs({sample.name}, c(1, 2, 3)), or write factor({sample.name})."
        )
    return [float(knot) for knot in knots]


def _at_quantiles(name: str, values: Floats, counts: Floats, count: int) -> list[float]:
    """Evenly spaced quantiles. A heap at an end, such as many zeros, gets the knot next to it."""
    heaps = counts >= _TIED * counts.sum()
    low, high = (False, False) if heaps[1:-1].any() else (bool(heaps[0]), bool(heaps[-1]))
    inside = slice(2 if low else 0, -2 if high else None)
    rest = Sample.of_counts(name, values[inside], counts[inside])
    outer = 0.1 if count == 3 else 0.05 if count <= 6 else 0.025
    free = count - low - high
    shares = np.linspace(outer, 1 - outer, free)
    if free < 3:
        shares = np.array([0.5, 1 - outer])[:free]
    knots = rest.quantiles(shares)
    if 5 <= counts[inside].sum() < _SMALL and free > 1:
        smallest, largest = values[inside].repeat(counts[inside].astype(int))[[4, -5]]
        knots[0], knots[-1] = knots[0] if low else smallest, knots[-1] if high else largest
    return [*([values[1]] if low else []), *knots, *([values[-2]] if high else [])]
