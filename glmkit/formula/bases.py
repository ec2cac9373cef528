"""Scaling, polynomials and splines. Centres, coefficients and knots come from the fitted data."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.formula.arguments import Argument, builtin, flag
from glmkit.formula.contrasts import numbering
from glmkit.formula.limits import MAX_BASIS, MAX_CELLS, MAX_DEGREE
from glmkit.formula.sample import Sample
from glmkit.formula.values import Matrix, Value, Vector


def check_size(columns: int, rows: int, degree: int) -> None:
    if degree > MAX_DEGREE:
        raise LimitError(f"A degree of {degree:,} is past the limit of {MAX_DEGREE}.")
    if columns > MAX_BASIS or columns * rows > MAX_CELLS:
        raise LimitError(
            f"A basis of {columns:,} columns on {rows:,} rows is past the limit of "
            f"{MAX_BASIS:,} columns or {MAX_CELLS:,} numbers. Use fewer degrees of freedom."
        )


@builtin("scale")
def scale(x: Argument, center: Argument | None = None, scale: Argument | None = None) -> Value:
    values = x.column()
    centre, divisor = scaling(x, center, scale)
    return Vector((values - centre) / divisor)


def scaling(
    x: Argument, center: Argument | None = None, scale: Argument | None = None, lost: int = 1
) -> tuple[float, float]:
    """The centre and the divisor of scale(), whose variance loses `lost` degrees of freedom."""
    centre, divisor = _given(center, 0.0), _given(scale, 1.0)
    if centre is None:
        centre = x.learnt("centre", Sample.mean)
    if divisor is None:
        name = f"spread {centre!r}" + ("" if lost == 1 else f" {lost}")
        divisor = x.learnt(name, partial(Sample.spread, centre=centre, lost=lost))
    if divisor == 0:
        raise DataError(f"{x.label} does not vary, so it cannot be scaled. Leave it out.")
    return centre, divisor


def _given(setting: Argument | None, neutral: float) -> float | None:
    """The number that a setting of scale() stands for, or None if it is TRUE: to be learnt."""
    if setting is None:
        return None
    value = setting.fixed.value()
    if isinstance(value, Vector) and value.logical:
        return None if flag(setting) else neutral
    return setting.number()


@builtin("poly")
def poly(
    *variables: Argument, degree: Argument | None = None, raw: Argument | None = None
) -> Value:
    if degree is None and len(variables) == 2 and _is_degree(variables[1]):
        degree, variables = variables[1], variables[:1]
    order = 1 if degree is None else degree.whole(1)
    size = len(variables[0].value())
    if any(len(x.value()) != size for x in variables):
        raise FormulaError("The variables of poly() differ in length. Name the degree: degree = 2.")
    check_size(math.comb(len(variables) + min(order, MAX_BASIS), len(variables)) - 1, size, order)
    bases = [_powers(x, order) if flag(raw) else _orthogonal(x, order) for x in variables]
    if len(bases) == 1:
        return Matrix(bases[0], numbering(order))
    exponents = list(_exponents(len(bases), order))[1:]
    products = np.ones((len(exponents), size))
    for product, powers in zip(products, exponents, strict=True):
        for basis, power in zip(bases, powers, strict=True):
            product *= basis[power - 1] if power else 1
    return Matrix(products, tuple(".".join(map(str, powers)) for powers in exponents))


def _is_degree(argument: Argument) -> bool:
    """Is the second argument of poly() a degree, rather than another variable?"""
    return len(argument.value()) == 1 and not argument.environment.reads_rows(argument.node)


def _exponents(count: int, total: int) -> Iterator[tuple[int, ...]]:
    """All powers of `count` variables up to a total degree, the first varying fastest."""
    powers = [0] * count
    while True:
        yield tuple(powers)
        position = 0
        while sum(powers) == total:
            powers[position] = 0
            position += 1
        if position == count:
            return
        powers[position] += 1


def _powers(x: Argument, degree: int) -> Floats:
    values = x.column()
    return np.array([values**power for power in range(1, degree + 1)])


def _orthogonal(x: Argument, degree: int) -> Floats:
    values = x.column()
    centre, *steps = x.learnt(f"poly {degree}", lambda sample: _recurrence(sample, degree))
    return np.array(_polynomials(values - centre, steps[::2], steps[1::2])[1:])


def _polynomials(x: Floats, shifts: list[float], norms: list[float]) -> list[Floats]:
    """Orthonormal polynomials by their three-term recurrence. norms[0] is that of the constant."""
    found = [np.full(len(x), 1 / norms[0])]
    for k, norm in enumerate(norms[1:]):
        earlier = norms[k] * found[-2] if k else 0
        found.append(((x - shifts[k]) * found[-1] - earlier) / norm)
    return found


def _recurrence(sample: Sample, degree: int) -> list[float]:
    """The centre, then a shift and a norm for each degree, each from one pass over the data."""
    centre = sample.mean()
    shifts, norms = [0.0], [math.sqrt(sample.sums(lambda x: [])[0])]

    def next_moments(x: Floats, shifts: list[float], norms: list[float]) -> list[Floats]:
        squares = _polynomials(x - centre, shifts, [*norms, 1.0])[-1] ** 2
        return [squares, (x - centre) * squares]

    for k in range(degree):
        _, square, moment = sample.sums(partial(next_moments, shifts=shifts[:], norms=norms[:]))
        if math.sqrt(square) <= (1e-9 * norms[1] if k else 0):
            raise DataError(
                f"poly() of degree {degree} needs more than {degree} distinct values, "
                f"and {sample.name} has {k + 1}. Lower the degree."
            )
        shifts.append(moment / square)
        norms.append(math.sqrt(square))
    return [centre, *(value for step in zip(shifts, norms, strict=True) for value in step)]


@builtin("bs")
def bs(
    x: Argument,
    df: Argument | None = None,
    knots: Argument | None = None,
    degree: Argument | None = None,
    intercept: Argument | None = None,
    boundary_knots: Argument | None = None,
) -> Value:
    from scipy.interpolate import BSpline

    order, first = 3 if degree is None else degree.whole(1), 0 if flag(intercept) else 1
    sequence = _knots(x, df, knots, boundary_knots, degree=order, free=order + 1 - first)
    columns = np.eye(len(sequence) - order - 1)[:, first:]
    return _basis(BSpline(sequence, columns, order)(x.column()))


@builtin("ns")
def ns(
    x: Argument,
    df: Argument | None = None,
    knots: Argument | None = None,
    intercept: Argument | None = None,
    boundary_knots: Argument | None = None,
) -> Value:
    from scipy.interpolate import BSpline

    first = 0 if flag(intercept) else 1
    sequence = _knots(x, df, knots, boundary_knots, degree=3, free=2 - first)
    columns, ends = np.eye(len(sequence) - 4)[:, first:], sequence[[0, -1]]
    # Keep the combinations of cubic B-splines that have no curvature at either end.
    curvature = BSpline(sequence, columns, 3)(ends, nu=2)
    spline = BSpline(sequence, columns @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:], 3)
    values = x.column()
    inside = np.clip(values, *ends)
    basis, beyond = spline(inside), np.flatnonzero(np.abs(values - inside) > 0)
    basis[beyond] += (values - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return _basis(basis)


def _basis(rows: Floats) -> Matrix:
    return Matrix(np.ascontiguousarray(rows.T), numbering(rows.shape[1]))


def _knots(
    x: Argument,
    df: Argument | None,
    knots: Argument | None,
    boundary: Argument | None,
    degree: int,
    free: int,
) -> Floats:
    """The whole knot sequence. `free` is the number of columns with no inner knots."""
    size = len(x.column())
    ends = x.learnt("range", Sample.range) if boundary is None else sorted(boundary.constants())
    if boundary and (len(ends) != 2 or not np.isfinite(ends).all()):
        raise boundary.wrong("two finite numbers")
    low, high = map(float, ends)
    if low == high:
        raise DataError(f"A spline needs a range of values, but {x.label} has only {low:g}.")
    inner = np.zeros(0) if knots is None else np.sort(knots.constants())
    count = len(inner) if knots or df is None else max(df.whole(1) - free, 0)
    check_size(count + free, size, degree)
    if count > len(inner):
        shares = np.linspace(0, 1, count + 2)[1:-1]
        found = x.learnt(
            f"knots {count} {low!r} {high!r}", lambda sample: sample.quantiles(shares, [low, high])
        )
        inner = _moved_inside(np.array(found), low, high)
    if count and not low < inner[0] <= inner[-1] < high:
        raise DataError(
            f"The knots for {x.label} ({inner[0]:g} to {inner[-1]:g}) must lie strictly between "
            f"the boundary knots, {low:g} and {high:g}. Give other knots, or Boundary.knots."
        )
    return np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)])


def _moved_inside(knots: Floats, low: float, high: float) -> Floats:
    """Ties can put a quantile on the boundary. R moves it an eighth of the way to the next."""
    if len(above := knots[knots > low]):
        knots = np.where(knots == low, low + (above[0] - low) / 8, knots)
    if len(below := knots[knots < high]):
        knots = np.where(knots == high, high - (high - below[-1]) / 8, knots)
    return knots
