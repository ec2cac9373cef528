import pytest
from formula_answers import ANSWERS

from glmkit.errors import FormulaError
from glmkit.formula.formulas import formula_terms, read_formula, update_formula, with_dot


@pytest.mark.parametrize(("old", "change", "new"), ANSWERS["updates"])
def test_update_is_rs(old, change, new):
    assert update_formula(old, change) == new


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ a + offset(z)", "~ . - offset(z)", "y ~ a"),
        ("y ~ a + (x > 2)", "~ . + z", "y ~ a + (x > 2) + z"),
        ("y ~ a | b", "~ . + x", "y ~ a + x | b"),
        ("y ~ a + b", "~ . - a | .", "y ~ b | a + b"),
    ],
)
def test_update_beyond_r(old, change, new):
    assert update_formula(old, change) == new


@pytest.mark.parametrize(
    ("formula", "written"),
    [
        ("log(y) ~ .", "log(y) ~ x + z"),
        ("y ~ .^2", "y ~ (x + z)^2"),
        ("y ~ . - x", "y ~ (x + z) - x"),
        ("y ~ . + offset(z)", "y ~ x + z + offset(z)"),
        ("y ~ log(x) + .", "y ~ log(x) + (x + z)"),
        ("y/x ~ . | .", "y/x ~ z | z"),
    ],
)
def test_the_dot_is_written_out(formula, written):
    assert with_dot(read_formula(formula), ("x", "y", "z")).text == written


def test_terms_of_the_second_part():
    assert formula_terms("y ~ x | a:b", part=1) == {"a:b": {"a", "b"}}


@pytest.mark.parametrize("formula", ["y + x", "", "y ~ x ~ z", "y ~ a | b | c", None, ["y ~ x"]])
def test_other_things_are_not_formulas(formula):
    with pytest.raises(FormulaError):
        read_formula(formula)
