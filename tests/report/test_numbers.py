import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmkit.report import numbers


def test_text_is_rs(r_numbers):
    x, digits = r_numbers["x"], r_numbers["digits"]
    assert numbers.format_numbers(x, digits) == r_numbers["format"]
    assert [numbers.format_number(value, digits, 2) for value in x] == r_numbers["nsmall"]
    assert [numbers.format_c(value, digits) for value in x] == r_numbers["formatC"]
    assert numbers.format_p_values(r_numbers["p"], digits) == r_numbers["pval"]


def test_rounding_is_rs(r_numbers):
    x, digits = r_numbers["x"], r_numbers["digits"]
    found = {
        "round": numbers.round_decimals(x, digits - 1),
        "zapsmall": numbers.zap_small(x, digits),
    }
    for name, values in found.items():
        expected = np.array(r_numbers[name], dtype=float)
        np.testing.assert_allclose(values, expected, rtol=1e-14, err_msg=name)


def test_significant_digits_are_rs(r_numbers):
    digits = r_numbers["digits"]
    for value, expected in zip(r_numbers["x"], r_numbers["signif"], strict=True):
        found = numbers.signif(value, digits)
        if 1e-15 < abs(value) < 1e22:
            assert found == expected
        elif np.isfinite(value):
            # Here powers of ten are inexact, and a tie may fall to either side.
            error = pytest.approx(abs(expected - value), rel=0, abs=1e-14 * abs(value))
            assert abs(found - value) == error
        else:
            np.testing.assert_equal(found, expected)


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=5), st.integers(2, 10))
def test_any_numbers_share_a_width_and_keep_their_digits(values, digits):
    cells = numbers.format_numbers(values, digits)
    assert len({len(cell) for cell in cells}) == 1
    for cell, value in zip(cells, values, strict=True):
        if abs(value) < 1e308:
            assert float(cell) == pytest.approx(value, rel=10.0 ** (1 - digits), abs=5e-324)


def test_a_number_just_short_of_a_power_of_ten():
    assert numbers.format_numbers([9999.9996, 0.9049], 4) == ["1.000e+04", "9.049e-01"]
    assert numbers.format_numbers([99996], 4) == ["99996"]


def test_no_numbers_give_no_text():
    assert numbers.format_numbers([]) == numbers.format_p_values([]) == []
