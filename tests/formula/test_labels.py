import pytest
from formula_answers import ANSWERS

from glmkit.formula.labels import collation_key, number_label


def test_text_sorts_as_in_r():
    assert sorted(sorted(ANSWERS["sorted"]), key=collation_key) == ANSWERS["sorted"]


@pytest.mark.parametrize(
    "label",
    ["0", "-2.5", "1e+05", "100000.1", "1200000", "1e+15", "0.00012", "1e-300", "1234567890123456"],
)
def test_numbers_are_written_as_in_r(label):
    assert number_label(float(label)) == label
