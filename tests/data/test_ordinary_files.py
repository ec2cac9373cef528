"""Names and levels as files really hold them give the clean data's result."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from made import DATA
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

from glmkit import DataError, FormulaError, lm, model_matrix
from glmkit.design import Syntax, learn

CLEAN = DATA[["y", "x", "g", "w"]].assign(g=DATA.g.replace("a", "caf\xe9"))
SPELLINGS = ["{}", " {}", "{}\t", "{}\xa0"]
PADDED = CLEAN.assign(
    g=[
        SPELLINGS[row % 4].format(level.replace("\xe9", "e\u0301") if row % 3 else level)
        for row, level in enumerate(CLEAN.g)
    ]
)
RENAMED = CLEAN.set_axis(["\ufeffy", " X", "G ", "ï»¿W"], axis=1)


@pytest.mark.parametrize(
    "make",
    [pd.DataFrame, lambda d: d.astype({"g": object}), pl.from_pandas, pa.Table.from_pandas],
)
@pytest.mark.parametrize(
    "terms",
    [
        "g",
        "factor(g)",
        "I(g == 'b')",
        "I(g == 'b ')",
        "I(g %in% c('cafe\u0301'))",
        "relevel(g, 'c')",
    ],
)
def test_levels_that_differ_by_outer_spaces_or_form_are_one(make, terms):
    assert_frame_equal(model_matrix(f"~ {terms}", make(PADDED)), model_matrix(f"~ {terms}", CLEAN))


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_padded_levels_in_means_new_rows_and_groups(dtype):
    padded, clean = PADDED.astype({"g": dtype}), lm("y ~ g", CLEAN)
    means = lm("y ~ g", padded).emmeans("g").to_frame()
    assert_frame_equal(means.sort_index(), clean.emmeans("g").to_frame().sort_index())
    assert_allclose(clean.predict(padded), clean.fitted)
    design, _ = learn("y ~ 1", padded, syntax=Syntax(groups=("id",)), id="g")
    assert sorted(design.groupings[0].levels.labels) == ["b", "c", "caf\xe9", "d"]


def test_other_forms_of_a_letter_are_one_level_but_a_raised_digit_is_not():
    levels = ["\uff42", "b", "5 \xb5g", "5\xa0\u03bcg", "\uff08c\uff09", "kg/m\xb2"]
    names = ["g\uff08c\uff09", "g5 \u03bcg", "gb", "gkg/m\xb2"]
    assert list(model_matrix("~ 0 + g", {"g": levels})) == names
    assert model_matrix("~ factor(g)", {"g": ["10\xb2", "102"]}).shape == (2, 2)


def test_a_padded_empty_cell_is_missing():
    file = "y,g,x\n1,a,1\n2,,2\n4,b,3\n3,a,\n5,b,2.5\n"
    clean, padded = (pd.read_csv(io.StringIO(text)) for text in (file, file.replace(",", ", ")))
    assert_frame_equal(model_matrix("y ~ g + x", padded), model_matrix("y ~ g + x", clean))


def test_levels_that_differ_by_case_are_refused():
    with pytest.raises(DataError, match="'a' and 'A' differ only by case"):
        model_matrix("~ g", {"g": ["a", " A", "b"]})


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        pl.from_pandas,
        lambda d: pl.from_pandas(d).lazy(),
        lambda d: dd.from_pandas(d, 2),
    ],
)
def test_a_name_finds_its_column_apart_from_case_spaces_and_a_mark(make):
    keywords = {"weights": "w", "subset": "x > -1", "contrasts": {"g": "sum"}}
    fit, clean = (lm("y ~ log(x + 9) + g", d, **keywords) for d in (make(RENAMED), CLEAN))
    assert_series_equal(fit.coef, clean.coef)
    assert_allclose(np.asarray(fit.fitted), clean.fitted)
    assert_allclose(np.asarray(clean.predict(make(RENAMED))), clean.predict(CLEAN))
    assert_allclose(fit.vcov(cluster="g"), clean.vcov(cluster="g"))


def test_the_dot_knows_which_columns_the_names_mean():
    assert list(model_matrix("y ~ . - x - g", RENAMED)) == ["(Intercept)", "W"]


def test_a_variable_comes_before_a_near_name():
    x = CLEAN.w.to_numpy()
    assert model_matrix("~ 0 + x", RENAMED)["x"].tolist() == x.tolist()
    assert model_matrix("~ 0 + I(T * 2 + t)", {"t": [5]}).iloc[0, 0] == 7


def test_a_later_variable_does_not_replace_a_fitted_column():
    fit = lm("y ~ x", RENAMED)
    x = CLEAN.w  # noqa: F841
    assert_series_equal(fit.update(". ~ .").coef, fit.coef)


def test_new_rows_cannot_give_one_column_for_two():
    fit = lm("y ~ x + X", CLEAN.assign(X=CLEAN.w))
    with pytest.raises(FormulaError, match="no column 'X'"):
        fit.predict(CLEAN)
    with pytest.raises(FormulaError, match="no column 'Y'"):
        lm("Y ~ y", CLEAN)
    fit = lm("X ~ x", CLEAN.assign(X=CLEAN.w))
    assert_allclose(fit.predict(CLEAN), fit.fitted)
