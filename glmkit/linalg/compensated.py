"""X b and X'v with some six more digits than a double holds, on any platform.

Each factor is split into a short leading part and the rest. Products of leading parts, and their
sums, are exact in double precision; what is left is so small that its rounding does not matter.
This is the error-free splitting of Ozaki, Ogita, Oishi and Rump (2012).
"""

import math
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.design.layout import Combination

_BITS = 20  # in a leading part of X; its partner has what the length of the sum leaves of 53


class SplitBlock:
    """A block whose products with a vector are compensated for rounding error."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.bounds = _power_above(np.abs(block.numbers).max(axis=1, initial=0))
        self.leading = _leading(block.numbers, self.bounds[:, None], _BITS)
        self.rest = block.numbers - self.leading

    def predictor(self, coef: Combination) -> tuple[Floats, Floats]:
        """Give X b + offset as two terms: an exact one, and a small correction."""
        block = self.block
        others = [
            (cells.take(codes), slope)
            for cells, codes, slope in zip(coef.cells, block.codes, block.slopes, strict=True)
        ]
        if block.offset is not None:
            others.append((block.offset, None))
        bounds = [1.0 if x is None else _bound(x) for _, x in others]
        sizes = [_bound(b) * bound for (b, _), bound in zip(others, bounds, strict=True)]
        largest = max([_bound(coef.numbers * self.bounds), *sizes])
        bits = _partner_bits(len(self.bounds) + len(others))

        short = _leading(coef.numbers, largest / self.bounds, bits)
        exact = short.dot(self.leading)
        correction = (coef.numbers - short).dot(self.leading) + coef.numbers.dot(self.rest)
        for (b, x), bound in zip(others, bounds, strict=True):
            short = _leading(b, largest / bound, bits)
            leading = 1.0 if x is None else _leading(x, bound, _BITS)
            exact += short * leading
            correction += (b - short) * leading + (0.0 if x is None else b * (x - leading))
        return exact, correction

    def transposed(self, values: Floats, correction: Floats) -> Combination:
        """Give X'(values + correction), for `Layout.contract`."""
        short = _leading(values, _bound(values), _partner_bits(len(values)))
        tail, block = values - short + correction, self.block
        numbers = self.leading.dot(tail) + self.rest.dot(values) + self.leading.dot(short)
        if not block.codes:
            return Combination(numbers, ())
        slopes = [block.numbers[0] if x is None else x for x in block.slopes]
        leading = tuple(_leading(x, _bound(x), _BITS) for x in slopes)
        rest = tuple(map(np.subtract, slopes, leading))
        products = (
            replace(block, slopes=part).transposed(v).cells
            for part, v in ((leading, tail), (rest, values), (leading, short))
        )
        return Combination(numbers, tuple(a + b + c for a, b, c in zip(*products, strict=True)))


def _partner_bits(terms: int) -> int:
    return 53 - _BITS - terms.bit_length()


def _power_above(sizes: Floats) -> Floats:
    return np.asarray(np.ldexp(1.0, np.frexp(sizes)[1]))


def _bound(values: Floats) -> float:
    """Give a power of two that no value's size exceeds."""
    return math.ldexp(1.0, min(math.frexp(np.abs(values).max(initial=1e-300))[1], 960))


def _leading(values: Floats, bound: Floats | float, bits: int) -> Floats:
    """Round to multiples of bound / 2 ** bits, by adding a number whose last bit is worth that."""
    shift = bound * (1.5 * 2.0 ** (52 - bits))
    return (values + shift) - shift
