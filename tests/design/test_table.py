import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from glmkit.design import as_factor, as_table, learn, model_matrix, per_row
from glmkit.errors import DataError, FormulaError

DATA = pd.DataFrame({"y": [1.0, 2, 4], "x": [3.0, 1, 2]}, index=[30, 10, 20])


def test_a_series_is_matched_by_its_labels():
    weights = pd.Series([1.0, 2, 3, 4], index=[10, 20, 30, 40])
    _, frame = learn("y ~ w", DATA, weights=weights, scope={"w": weights.iloc[:3]})
    assert frame.weights.tolist() == frame.values[0].tolist() == [3, 1, 2]


@pytest.mark.parametrize(
    "index", [[0, 1, 2], [10, 10, 20], pd.MultiIndex.from_arrays([[1] * 3] * 2)]
)
def test_a_series_that_cannot_be_matched_is_refused(index):
    other = pd.Series([1, 2, 3], index=index)
    with pytest.raises(DataError, match="index of weights="):
        learn("y ~ x", DATA, weights=other)
    with pytest.raises(DataError, match="index of x"):
        learn("y ~ x", {"y": DATA.y, "x": other})


def test_duplicated_and_multi_level_indexes():
    data = DATA.set_axis(pd.MultiIndex.from_arrays([list("aab"), [1, 1, 2]], names=["id", "t"]))
    _, frame = learn("y ~ x", data, weights=data.x)
    assert frame.index.equals(data.index)
    assert frame.weights.tolist() == [3, 1, 2]
    with pytest.raises(FormulaError, match="reset_index"):
        learn("y ~ id", data)


@pytest.mark.parametrize(
    "data",
    [pd.DataFrame([[1, 2, 3]], columns=list("yxx")), pa.table([[1], [2], [3]], names=list("yxx"))],
)
def test_duplicate_names(data):
    with pytest.raises(DataError, match="more than one column named 'x'"):
        learn("y ~ x", data)


def test_columns_named_by_numbers():
    assert list(model_matrix("`0` ~ .", pd.DataFrame(np.eye(2)))) == ["(Intercept)", "`1`"]


@pytest.mark.parametrize("data", ["d.csv", np.eye(2), DATA.x])
def test_other_things_are_not_data(data):
    with pytest.raises(DataError, match="The data must be"):
        as_table(data)


def test_labels_for_each_row():
    table = as_table(DATA.assign(**{"site id": ["1", "2", "1"]}))
    for given in ("site id", "x < 2", ["u", "v", "u"]):
        assert as_factor(per_row(given, table, {}, "cluster")).codes.tolist() == [0, 1, 0]
