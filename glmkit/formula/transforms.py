"""formulaic's and patsy's center(), standardize(), cr() and cc().

formulaic makes the columns. Their state is learnt here, so that it is saved with the model, counts
frequencies, and is the same on partitions.
"""

from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError
from glmkit.formula.arguments import BUILTINS, Argument, Function, builtin
from glmkit.formula.bases import check_size, scaling
from glmkit.formula.contrasts import numbering
from glmkit.formula.sample import Sample
from glmkit.formula.values import Matrix, Value, Vector


@builtin("center")
def center(x: Argument) -> Value:
    return _scaled(x, x.learnt("centre", Sample.mean), None)


@builtin("standardize")
def standardize(
    x: Argument,
    center: Argument | None = None,
    rescale: Argument | None = None,
    ddof: Argument | None = None,
) -> Value:
    return _scaled(x, *standardizing(x, center, rescale, ddof))


def standardizing(
    x: Argument,
    center: Argument | None = None,
    rescale: Argument | None = None,
    ddof: Argument | None = None,
) -> tuple[float, float]:
    """The centre and the divisor. Unlike scale(), it divides the squares by n."""
    return scaling(x, center, rescale, lost=0 if ddof is None else ddof.whole(0))


def _scaled(x: Argument, centre: float, divisor: float | None) -> Vector:
    from formulaic.transforms.scale import scale

    return Vector(np.asarray(scale(x.column(), _state={"center": centre, "scale": divisor})))


def _regression_spline(cyclic: bool) -> Function:
    def apply(
        x: Argument,
        df: Argument | None = None,
        knots: Argument | None = None,
        lower_bound: Argument | None = None,
        upper_bound: Argument | None = None,
        constraints: Argument | None = None,
    ) -> Value:
        if constraints is not None and constraints.strings() != ["center"]:
            raise constraints.wrong('"center"')
        # A cyclic spline's two ends share a column, and centring takes another.
        lost = cyclic + (constraints is not None)
        every = _knots(x, df, knots, _ends(x, lower_bound, upper_bound), lost)
        state: dict[str, Any] = {"knots": every, "cyclic": cyclic, "constraints": None}
        if constraints is not None:
            means = x.learnt(f"means of spline {state}", partial(_means, state=state))
            state = state | {"constraints": np.array([means])}
        columns = _columns(x.column(), state)
        return Matrix(columns, numbering(len(columns)))

    return apply


BUILTINS.update(cr=_regression_spline(cyclic=False), cc=_regression_spline(cyclic=True))


def _ends(x: Argument, lower: Argument | None, upper: Argument | None) -> tuple[float, float]:
    low = x.learnt("range", Sample.range)[0] if lower is None else lower.number()
    high = x.learnt("range", Sample.range)[1] if upper is None else upper.number()
    if low >= high:
        raise DataError(f"A spline needs a range, but {x.label} runs from {low:g} to {high:g}.")
    return low, high


def _knots(
    x: Argument, df: Argument | None, knots: Argument | None, ends: tuple[float, float], lost: int
) -> list[float]:
    """All the knots: by default, at evenly spaced quantiles of the distinct values."""
    low, high = ends
    if df is not None and knots is None:
        count = df.whole(1 if lost else 2) + lost
        check_size(count, len(x.column()), 3)

        def learn(sample: Sample) -> list[float]:
            distinct = sample.tally()[0]
            distinct = distinct[(low <= distinct) & (distinct <= high)]
            if len(distinct) < 2:
                raise DataError(f"{x.label} has too few values from {low:g} to {high:g}.")
            return [float(k) for k in np.quantile(distinct, np.linspace(0, 1, count)[1:-1])]

        return [low, *x.learnt(f"knots of distinct {count} {low!r} {high!r}", learn), high]
    if knots is None or df is not None:
        raise FormulaError(f"A cr() or cc() spline of {x.label} needs df or knots, and not both.")
    inner = np.unique(knots.constants())
    check_size(len(inner) + 2, len(x.column()), 3)
    if not ((low < inner) & (inner < high)).all():
        raise knots.wrong(f"strictly between the bounds, {low:g} and {high:g}")
    return [low, *inner.tolist(), high]


def _means(sample: Sample, state: dict[str, Any]) -> list[float]:
    count, *totals = sample.sums(lambda x: list(_columns(x, state)))
    return [total / count for total in totals]


def _columns(x: Floats, state: dict[str, Any]) -> Floats:
    from formulaic.transforms.cubic_spline import cubic_spline

    low, *_, high = state["knots"]
    known = np.isfinite(x)
    # One more row, since formulaic needs some.
    rows = np.append(np.where(known, x, low), low)
    found = cubic_spline(rows, lower_bound=low, upper_bound=high, _state=dict(state))
    return np.where(known, np.array(list(found.values()))[:, :-1], x)
