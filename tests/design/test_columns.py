import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from glmkit.design import as_table, model_matrix
from glmkit.errors import DataError

NUMBERS = [100, None, 3]
TEXT = ["b", None, "a"]
DAYS = [datetime.date(1970, 4, 11), None, datetime.date(1970, 1, 4)]
SPANS = [datetime.timedelta(100), None, datetime.timedelta(3)]


def series(values, *dtypes):
    return [pd.Series(values, dtype=dtype) for dtype in dtypes]


def tables(column):
    if isinstance(column, pl.Series):
        return [pl.DataFrame({"x": column}), {"x": column}]
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return [
            pa.table({"x": column}),
            pa.table({"x": column}).to_pandas(types_mapper=pd.ArrowDtype),
        ]
    return [{"x": column}] + ([column.to_frame("x")] if isinstance(column, pd.Series) else [])


def check(column, formula, names, values):
    for data in tables(column):
        for each in (data, {"x": as_table(data).series("x")}):
            matrix = model_matrix(formula, each)
            assert list(matrix.columns) == names
            assert list(matrix.index) == [0, 2]
            assert matrix.to_numpy().tolist() == values


@pytest.mark.parametrize(
    "column",
    [
        NUMBERS,
        (Decimal(100), None, Decimal(3)),
        np.ma.array([100, 7, 3], mask=[0, 1, 0]),
        np.array([100, np.nan, 3], ">f8"),
        *series(NUMBERS, "float32", "float16", "Int8", "UInt64", "Float32", object),
        *series([100, np.nan, 3], "Sparse[float]"),
        *(pa.array(NUMBERS, t) for t in (pa.int8(), pa.float32(), pa.decimal128(5, 1))),
        *(
            pl.Series(NUMBERS, dtype=t)
            for t in (pl.Int8, pl.Int128, pl.UInt128, pl.Float64, pl.Decimal(5, 1))
        ),
        *(make(values) for make in (list, pa.array, pl.Series) for values in (DAYS, SPANS)),
        *series(DAYS, "datetime64[s]", "datetime64[ns]", "datetime64[ns, UTC]", "period[D]"),
        pd.Series(DAYS, dtype="datetime64[ns, UTC]").dt.tz_convert("Asia/Tokyo"),
        pd.Series(SPANS),
    ],
)
def test_numbers_and_days_of_every_dtype(column):
    check(column, "~ 0 + x + I(x * x)", ["x", "I(x * x)"], [[100, 10_000], [3, 9]])


@pytest.mark.parametrize(
    "column",
    [
        TEXT,
        *series(TEXT, object, "string[python]", "string[pyarrow]", "category"),
        pa.array(TEXT),
        pa.array(TEXT, pa.large_string()),
        pa.array(TEXT, pa.string_view()),
        pl.Series(TEXT),
        pl.Series(TEXT, dtype=pl.Categorical),
    ],
)
def test_text_of_every_dtype(column):
    check(column, "~ 0 + x", ["xa", "xb"], [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.Categorical(TEXT, ["c", "b", "a"])),
        pl.Series(TEXT, dtype=pl.Enum(["c", "b", "a"])),
        pa.array(TEXT).dictionary_encode(),
    ],
)
def test_declared_levels_keep_their_order(column):
    check(column, "~ 0 + x", ["xb", "xa"], [[1, 0], [0, 1]])


@pytest.mark.parametrize("make", [list, pa.array, pl.Series, pd.Series, pd.array, pd.Categorical])
def test_logicals_of_every_dtype(make):
    check(make([True, None, False]), "~ x", ["(Intercept)", "xTRUE"], [[1, 1], [1, 0]])


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        ([2**60, 2**60 + 1, None], [str(2**60), str(2**60 + 1)]),
        (np.array([0.1, 0.25], np.float32), ["0.1", "0.25"]),
        ([0.3, 0.1 + 0.2, 2.0], ["0.3", "2"]),
        (pd.cut([1, 3], [0, 2, 4]), ["(0, 2]", "(2, 4]"]),
        (np.array(["b", "a"]), ["a", "b"]),
    ],
)
def test_labels_of_levels(column, levels):
    assert list(model_matrix("~ 0 + C(x)", {"x": column})) == [f"C(x){level}" for level in levels]


@pytest.mark.parametrize("column", [[1j, 2j], [b"a", b"b"], [[1], [1, 2]], [{}, {}], iter([1, 2])])
def test_unusable_columns_are_refused_only_if_used(column):
    data = {"x": column, "z": [1, 2]}
    assert model_matrix("~ z", data).shape == (2, 2)
    with pytest.raises(DataError, match="x"):
        model_matrix("~ x", data)


@pytest.mark.parametrize(
    "column",
    [
        pa.DictionaryArray.from_arrays([0, 1, 2], ["b", None, "a"]),
        pa.DictionaryArray.from_arrays(pa.array([3, None, 1], pa.uint8()), ["b", "a", None, "b"]),
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (TEXT[:2], TEXT[2:])]),
        pa.array(TEXT).dictionary_encode(null_encoding="encode"),
    ],
)
def test_arrow_dictionaries_with_nulls_and_repeats(column):
    check(column, "~ 0 + x", ["xb", "xa"], [[1, 0], [0, 1]])


def test_a_polars_enum_is_ordered():
    check(
        pl.Series(TEXT, dtype=pl.Enum(["b", "a"])),
        "~ 0 + I(1 * (x > 'b'))",
        ['I(1 * (x > "b"))'],
        [[0], [1]],
    )
