"""A fit keeps its own data, and passes on no more of it than it must."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from glmkit import FormulaError, lm, load

LIBRARIES = [dict, pd.DataFrame, pl.DataFrame, pa.table]


def columns():
    rows = np.arange(30)
    return {"y": np.sin(rows), "x": rows * 1.0, "site": rows % 6, "secret": np.full(30, 123.456)}


@pytest.mark.parametrize(
    "make",
    [
        *LIBRARIES,
        lambda arrays: pl.DataFrame(pa.table(arrays)),
        lambda arrays: {name: pl.Series(values) for name, values in arrays.items()},
        lambda arrays: {name: pa.array(values) for name, values in arrays.items()},
    ],
)
def test_later_edits_reach_no_column_of_a_fit(make):
    arrays = columns()
    data = make(arrays)
    fit, twin = lm("y ~ x", data), lm("y ~ x", columns())
    for name, values in arrays.items():
        values[:] = values[::-1] // 2
        if isinstance(data, pd.DataFrame):
            data.loc[:, name] = values
    assert_allclose(fit.vcov(cluster="site"), twin.vcov(cluster="site"))
    assert_allclose(fit.update(". ~ . + site").coef, twin.update(". ~ . + site").coef)


@pytest.mark.parametrize("make", LIBRARIES)
@pytest.mark.parametrize("formula", ["y ~ x", "d$y ~ X"])
def test_a_pickle_holds_only_the_columns_used(make, formula):
    d = make(columns())
    fit = lm(formula, d, weights="site + 1")
    held = pickle.dumps(fit)
    assert np.float64(123.456).tobytes() not in held
    assert_allclose(pickle.loads(held).update(". ~ . + site").coef, fit.update(". ~ . + site").coef)
    with pytest.raises(FormulaError, match="'secret': a pickle holds only"):
        pickle.loads(held).update(". ~ . + secret")
    assert len(copy.deepcopy(fit).update(". ~ . + secret").coef) == 3


def test_a_lazy_frame_is_collected_for_the_columns_used():
    lazy = pl.LazyFrame(columns()).with_columns(broken=pl.col("x").cast(pl.String).cast(pl.Date))
    fit, eager = (lm("y ~ x", d, weights="site + 1") for d in (lazy, columns()))
    assert_allclose(fit.coef, eager.coef)
    assert_allclose(fit.predict(lazy), eager.fitted)
    assert len(lm("y ~ .", lazy.drop("broken")).coef) == 4
    with pytest.raises(FormulaError, match="only the columns that the model uses were collected"):
        fit.vcov(cluster="secret")
    with pytest.raises(FormulaError, match="Did you mean site"):
        lm("y ~ sites", lazy)


def saved(fit, tmp_path, **functions):
    fit.save(tmp_path / "fit.json")
    return (tmp_path / "fit.json").read_text(), load(tmp_path / "fit.json", functions=functions)


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize(
    "term",
    [
        "who",
        "factor(who)",
        "as.factor(who)",
        "ordered(who)",
        "C(who, sum)",
        "addNA(who)",
        "relevel(who, 3)",
        "relevel(factor(who), 'Cy')",
        "factor(who, labels = c('p', 'q', 'r', 's', 't'))",
        "interaction(who, x > 14)",
        "I(factor(who) == 'Cy')",
    ],
)
def test_a_file_holds_no_level_of_the_rows_left_out(term, dtype, tmp_path):
    who = pd.Series(["Ann Secret", "Bo", "Cy", "Di Secret", "Ed"] * 6, dtype=dtype)
    data = pd.DataFrame(columns()).assign(who=who, y=lambda d: d.y.mask(who == "Di Secret"))
    fit = lm(f"y ~ {term}", data, subset=data.index % 5 > 0)
    text, model = saved(fit, tmp_path)
    assert "Secret" not in text
    assert_allclose(model.predict(data.loc[fit.fitted.index]), fit.fitted)


@pytest.mark.parametrize("value", ["pay[1]", "log(pay)[1]", "d$pay[1]", "first(pay)", "m[, 1][1]"])
@pytest.mark.parametrize("size", [7, 30])
def test_a_file_holds_one_element_and_not_its_vector(value, size, tmp_path):
    pay = np.append(2.5, np.full(size - 1, 987.654))
    d, m = {"pay": pay}, np.column_stack([pay, pay])  # noqa: F841
    if value == "first(pay)" and size == 30:
        value = "max(pay[1:2] * 0)"  # with a value for each row, pay would be a column
    fit = lm(f"y ~ I(x - {value})", columns(), functions={"first": lambda x: x[0]})
    text, model = saved(fit, tmp_path)
    assert "987.654" not in json.dumps(json.loads(text))
    assert_allclose(model.predict(columns()), fit.fitted)
