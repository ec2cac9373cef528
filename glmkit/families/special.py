"""Ratios of gamma functions, accurate however large the argument is."""

from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats

_SHIFT = 10  # from here up, Stirling's series is good to 1e-15
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)  # of 1/z, 1/z^3, ...
_FIRST = tuple(-(2 * i + 1) * c for i, c in enumerate(_STIRLING))
_SECOND = tuple(-(2 * i + 2) * c for i, c in enumerate(_FIRST))


class Rising(NamedTuple):
    """log(x (x + 1) ... (x + k - 1) / x^k), and its first two derivatives in log x."""

    log: Floats
    first: Floats
    second: Floats


def rising(x: Floats | float, k: Floats) -> Rising:
    """Give lgamma(x + k) - lgamma(x) - k log x, which goes to 0 as x grows.

    The negative binomial and beta-binomial differ from the Poisson and binomial by such terms.
    Subtracting lgamma or digamma values loses every digit near that limit, and SciPy's trigamma
    is ten times slower than this whole function.
    """
    start = np.asarray(x, dtype=float)
    shift = _SHIFT if start.size and start.min() < _SHIFT else 0
    low, high = start + shift, start + shift + k
    growth = np.log1p(k / low)
    log = (high - 0.5) * growth - k
    digamma = growth + 0.5 * k / (low * high)
    trigamma = -k / (low * high) * (1 + 0.5 * (1 / low + 1 / high))
    for z, sign in ((high, 1.0), (low, -1.0)):
        inverse = 1 / z
        square = inverse * inverse
        log += sign * inverse * _polynomial(_STIRLING, square)
        digamma += sign * square * _polynomial(_FIRST, square)
        trigamma += sign * square * inverse * _polynomial(_SECOND, square)
    if shift:
        product = np.ones_like(log)
        for j in range(shift):
            near, far = 1 / (start + j), 1 / (start + j + k)
            product *= far / near
            gap = k * near * far
            digamma += gap
            trigamma -= gap * (near + far)
        log += np.log(product) + k * np.log1p(shift / start)
    return Rising(log, start * digamma - k, start * (digamma + start * trigamma))


def stirling_error(x: Floats) -> tuple[Floats, Floats, Floats]:
    """Give r = lgamma(x) less Stirling's formula, with x r' and x^2 r''. All vanish as x grows."""
    small = x < _SHIFT
    z = x + _SHIFT * small
    inverse = 1 / z
    square = inverse * inverse
    error = inverse * _polynomial(_STIRLING, square)
    first = square * _polynomial(_FIRST, square)
    second = square * inverse * _polynomial(_SECOND, square)
    if small.any():  # Gamma(x + 1) = x Gamma(x)
        low, high = x[small], z[small]
        product, total, squares = np.ones(len(low)), np.zeros(len(low)), np.zeros(len(low))
        for j in range(_SHIFT):
            each = 1 / (low + j)
            product *= each
            total += each
            squares += each * each
        top, bottom = np.log(high), np.log(low)
        error[small] += (high - 0.5) * top - (low - 0.5) * bottom - _SHIFT + np.log(product)
        first[small] += top - bottom - 0.5 / high + 0.5 / low - total
        second[small] += 1 / high - 1 / low + 0.5 / high**2 - 0.5 / low**2 + squares
    return error, x * first, x * x * second


def _polynomial(coefficients: tuple[float, ...], z: Floats) -> Floats:
    total = coefficients[-1] * z
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * z
    return total + coefficients[0]
