import pytest

from glmkit.design import dense_matrix, design_from_names
from glmkit.design.saving import restored_design, saved_design
from glmkit.errors import DataError, FormulaError

NAMES = ["(Intercept)", "log(age)", "sexM", "smokesTRUE", "factor(stage)3", "log(age):sexM"]
FORMULA = "~ log(age) * sex + smokes + factor(stage)"
LEVELS = {"sex": ["F", "M"], "stage": [1, 3]}


def test_new_rows_are_encoded_by_the_names():
    design = design_from_names(FORMULA, reversed(NAMES), levels=LEVELS)
    rows = {"age": 1, "sex": ["M", "F"], "smokes": [False, True], "stage": [3, 1]}
    for each in (design, restored_design(saved_design(design))):
        assert list(each.names) == NAMES
        matrix = dense_matrix(each, each.encode(rows))
        assert matrix.tolist() == [[1, 0, 1, 0, 1, 0], [1, 0, 0, 1, 0, 0]]
    with pytest.raises(DataError, match="'m'"):
        design.encode(rows | {"sex": "m"})


def test_bases_and_cuts_written_out_need_no_data():
    spline = "ns(x, knots = 2, Boundary.knots = c(0, 5))"
    names = ["cut(x, 0:2)(0,1]", "cut(x, 0:2)(1,2]", f"{spline}1", f"{spline}2"]
    assert list(design_from_names(f"~ 0 + cut(x, 0:2) + {spline}", names).names) == names


@pytest.mark.parametrize(
    ("formula", "names", "words"),
    [
        ("~ sex", ["(Intercept)", "sexM"], "levels={'sex': ['...', 'M']}"),
        ("~ factor(k)", ["(Intercept)", "factor(k)2"], "levels={'k'"),
        ("~ scale(age)", ["(Intercept)", "scale(age)"], "scale(age)"),
        ("~ age", ["age"], "none for '(Intercept)'"),
        ("~ age", ["(Intercept)", "age", "bmi"], "no column 'bmi'"),
    ],
)
def test_what_the_names_do_not_settle_is_refused(formula, names, words):
    with pytest.raises(FormulaError) as error:
        design_from_names(formula, names)
    assert words in str(error.value)
