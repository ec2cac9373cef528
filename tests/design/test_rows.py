import numpy as np
import pytest

from glmkit.design import learn
from glmkit.errors import DataError

DATA = {"y": [1, 2, 3, 4], "x": [-1, 0, 2, None], "t": [1, 0, 2, 3], "g": list("abab")}


@pytest.mark.parametrize(
    ("formula", "keywords", "rows", "missing"),
    [
        ("y ~ x", {}, [0, 1, 2], 1),
        ("y ~ log(x)", {"subset": "x > 0"}, [2], 1),
        ("y ~ x", {"subset": np.array([True, True, False, False])}, [0, 1], 0),
        ("y ~ t", {"subset": "-c(1, 3)"}, [1, 3], 0),
        ("y ~ t", {"weights": "x^2"}, [0, 1, 2], 1),
        ("y ~ x", {"frequency": "t"}, [0, 2], 3),
        ("y ~ 1", {"exposure": "t", "subset": "t > 0"}, [0, 2, 3], 0),
        ("y ~ ifelse(x > 0, log(x), NA)", {}, [2], 3),
        ("y ~ sqrt(2.5 - t) + x", {}, [0, 1, 2], 1),
    ],
)
def test_rows_kept(formula, keywords, rows, missing):
    _, frame = learn(formula, DATA, **keywords)
    assert (frame.rows.tolist(), frame.missing) == (rows, missing)


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        (
            "y ~ sqrt(x)",
            {},
            "sqrt(x) is not a number (NaN) in the row at position 0, where x is -1",
        ),
        ("y ~ I(sqrt(x) > 1)", {}, "sqrt(x) is not a number"),
        ("y ~ cut(sqrt(x), 2)", {}, "sqrt(x) is not a number"),
        ("y ~ ifelse(t > 0, sqrt(x), NA)", {}, "sqrt(x) is not a number"),
        ("y ~ as.numeric(g)", {}, "where g is 'a'"),
        ("y ~ 1", {"subset": "sqrt(x) > 0"}, "sqrt(x) is not a number"),
        ("log(t) ~ 1", {}, "log(t) is infinite (-inf)"),
        ("y ~ offset(log(t))", {}, "offset(log(t)) is infinite"),
        ("y ~ scale(1/t)", {}, "1/t holds inf"),
        ("y ~ 1", {"weights": "1/t"}, "weights=1/t is infinite"),
        ("y ~ 1", {"weights": "x"}, "weights= holds -1"),
        ("y ~ 1", {"weights": [1, 2]}, "2 values, but the data has 4 rows"),
        ("y ~ 1", {"frequency": "t/2"}, "frequency= holds 0.5"),
        ("y ~ 1", {"exposure": "t"}, "exposure= holds 0"),
        ("y ~ 1", {"subset": "t"}, "true or false"),
        ("y ~ 1", {"subset": [0, 1]}, "subset"),
        ("y ~ 1", {"subset": "c(1, 1)"}, "frequency="),
        ("y ~ 1", {"subset": "y > 9"}, "No rows are left"),
        ("y ~ t + x", {"subset": "y > 3"}, "x is missing in all"),
        ("y ~ g", {"subset": "g == 'a'"}, "g has only one level, 'a'"),
    ],
)
def test_rows_refused(formula, keywords, words):
    with pytest.raises(DataError) as error:
        learn(formula, DATA, **keywords)
    assert words in str(error.value)


def test_huge_values_are_not_taken_for_infinite():
    assert learn("y ~ 1", {"y": [1e308, 1e308]})[1].rows is None
