import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from glmkit import LinearModel, LinearModelType, Predictor
from glmkit.errors import DataError, FormulaError, GlmkitWarning

TEXT_DTYPES = [
    object,
    "string[python]",
    "string[pyarrow]",
    "category",
    pd.ArrowDtype(pa.string()),
    pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())),
    pd.Series(["text"]).dtype,
]
NUMBER_DTYPES = [
    *("float64", "float32", "Int8", "UInt64", "Float32", "int8[pyarrow]", "double[pyarrow]"),
    *("category", object, pd.SparseDtype(float)),
]


def matching(frame, condition, name=None, **externals):
    model = LinearModel(LinearModelType.ADDITIVE, 0, Predictor(name).when(condition, 1))
    return np.flatnonzero(model.predict(frame, **externals)).tolist()


def rows(values, condition, dtype=None):
    return matching(pd.DataFrame({"x": pd.Series(values, dtype=dtype)}), condition, "x")


@pytest.mark.parametrize(
    "condition",
    [
        "a == 1 & b == 2",
        "a == 1 | b == 2 & flag",
        "a > 1 and not flag or b == 0",
        "~flag & ~(a < b)",
        "~(flag | a == 2) | b > 2",
        "0 < a <= b < 6/2",
        "~(0 < a < 3)",
        "a in [1, 3] & b not in (0, 2)",
        "a == [1, 3] | text != ['F', 'a&b']",
        "text == 'a&b' | text == \"it's\"",
        "`body mass` / 2 > a ** 2 - b % 2",
        "-a < -1 & abs(a - b) >= 1",
        "a.between(1, 2) & ~b.isin([0, 1])",
        "a.between(1, b, inclusive='left')",
        "(a > 1) == flag",
        "text.str.startswith('a') | text.str.contains('^[FM]$')",
        "date >= '2020-02-01' & date.dt.month < 3",
        "a < inf",
    ],
)
def test_agrees_with_pandas_eval(condition):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 4, (80, 3)), columns=["a", "b", "body mass"]).assign(
        flag=rng.random(80) < 0.5,
        text=rng.choice(["F", "M", "a&b", "it's"], 80),
        date=pd.date_range("2020-01-01", periods=80),
    )
    expected = np.flatnonzero(frame.eval(condition, engine="python")).tolist()
    assert matching(frame, condition) == expected


@pytest.mark.parametrize("dtype", NUMBER_DTYPES, ids=str)
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (1, [1]),
        (np.float64(1), [1]),
        ("1", [1]),
        ("!=0", [1, 3]),
        ("<100", [0, 1]),
        (" >= 0.5", [1, 3]),
        ("<1000", [0, 1, 3]),
        (">-1", [0, 1, 3]),
        (".between(1, 100)", [1, 3]),
        (".isin([0, 100])", [0, 3]),
        (".isin([np.int64(0), np.float64(1.0)])", [0, 1]),
        (".isin([])", []),
        (".isna()", [2]),
        (".notna()", [0, 1, 3]),
        (">0 & x * x > 9999", [3]),
        (".notna() & ~x.isin([])", [0, 1, 3]),
    ],
)
def test_numbers(dtype, condition, expected):
    assert rows([0, 1, np.nan if dtype != "UInt64" else None, 100], condition, dtype) == expected


@pytest.mark.parametrize("dtype", TEXT_DTYPES, ids=str)
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("CSB++", [0]),
        ('5\'2" "tall"', [1]),
        ("1", [3]),
        ("(0, 5]", [4]),
        ("!= 'CSB++'", [1, 3, 4, 5]),
        ("== '<5'", [5]),
        (".isin(['1', 'CSB++'])", [0, 3]),
        (".isna()", [2]),
        (".str.endswith('+')", [0]),
    ],
)
def test_text(dtype, condition, expected):
    assert rows(["CSB++", '5\'2" "tall"', None, "1", "(0, 5]", "<5"], condition, dtype) == expected


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]", object, "category", float])
@pytest.mark.parametrize(
    ("condition", "expected"),
    [("x", [0]), ("~x", [1]), ("not ~x", [0]), ("x != True", [1]), ("x | ~x", [0, 1])],
)
def test_flags(dtype, condition, expected):
    frame = pd.DataFrame({"x": pd.Series([True, False, None], dtype=dtype)})
    assert matching(frame, condition) == expected
    assert matching(frame, False, "x") == matching(frame, "False", "x") == [1]


@pytest.mark.parametrize(
    "convert",
    [
        lambda dates: dates,
        lambda dates: dates.astype("datetime64[s]"),
        lambda dates: dates.dt.tz_localize("Africa/Blantyre"),
        lambda dates: dates.astype("timestamp[us][pyarrow]"),
        lambda dates: dates.astype("date32[pyarrow]"),
        lambda dates: dates.dt.date,
        lambda dates: dates.astype("category"),
    ],
)
def test_dates(convert):
    dates = convert(pd.Series(pd.to_datetime(["2010-01-01", None, "2012-06-30"])))
    assert rows(dates, "2010-01-01") == rows(dates, '< "2011-01-01"') == [0]
    assert rows(dates, '!= "2010-01-01"') == rows(dates, ".dt.year > 2010") == [2]
    assert rows(dates, datetime.date(2012, 6, 30)) == [2]
    assert rows(dates, ".isna()") == [1]
    by_year = Predictor("x").apply(lambda date: 0 if pd.isna(date) else date.year)
    assert LinearModel.multiplicative(by_year).predict(dates.to_frame("x")).tolist() == [
        2010,
        0,
        2012,
    ]


def test_time_since_a_date():
    frame = pd.DataFrame({"onset": pd.to_datetime(["2010-01-01", None, "2010-03-01"])})
    now = pd.Timestamp("2010-03-05")
    assert matching(frame, "(now - onset).dt.days > 30", now=now) == [0]
    assert matching(frame, "onset < pd.Timestamp('2010-02-01')") == [0]
    assert matching(frame, "now - onset <= '7 days'", now=now) == [2]
    assert matching(frame, "onset + wait < now", now=now, wait=pd.Timedelta(days=7)) == [0]


def test_ordered_categories_compare_by_rank():
    grades = pd.CategoricalDtype(["low", "medium", "high"], ordered=True)
    frame = pd.DataFrame({"x": ["high", "low", None, "medium"], "y": "medium"}).astype(grades)
    assert matching(frame, "x < 'high'") == matching(frame, "x <= y") == [1, 3]
    assert matching(frame, "x.between('medium', 'high')") == [0, 3]
    assert rows([1, 2, 3], "<2", pd.CategoricalDtype([3, 2, 1], ordered=True)) == [2]


def test_categories_that_look_like_conditions():
    assert rows(["<5", "5-9", ">=10"], ">=10", "category") == [2]
    assert rows(pd.cut([1, 7], [0, 5, 10]), "(5, 10]") == [1]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("~(a > 1)", [0]),
        ("a != b", [1]),
        ("~(a == b)", [1]),
        ("a not in [1]", [1]),
        ("~a.between(2, 3)", [0]),
        ("a > 1 | b == 1", [0, 1, 2]),
        ("~(a > 1 & b > 5)", [0, 1, 2]),
        ("(a > 1) + (b > 0) < 2", [0]),
    ],
)
def test_a_missing_value_matches_neither_a_comparison_nor_its_opposite(condition, expected):
    assert matching(pd.DataFrame({"a": [1, 2, np.nan], "b": 1}), condition) == expected


def test_numbers_keep_their_precision():
    assert rows([100, 127], "> 0 & x + x > 250", np.int8) == [1]
    assert rows([1, 3], "> -1 & x - 2 < 0", np.uint8) == [0]
    assert rows([0.1, 0.2], "<=0.1", np.float32) == [0]
    assert rows([2**53, 2**53 + 1, None], 2**53 + 1, "Int64") == [1]


@pytest.mark.parametrize("dtype", TEXT_DTYPES, ids=str)
@pytest.mark.parametrize("text", ["M", "Mé", "", "Male", "Malawi"])
def test_long_text_columns_in_pieces(dtype, text):
    pieces = [["M", None, "Mé", "", "Male", "Malawi", "F"] * 1500, [""], [None], [], ["M"]]
    column = pd.concat([pd.Series(piece, dtype="string[pyarrow]") for piece in pieces]).iloc[3:]
    expected = np.flatnonzero(column.eq(text).fillna(False)).tolist()
    assert rows(column.astype(dtype), text) == expected


def test_unusual_dtypes():
    assert rows([Decimal("0.1"), None, Decimal(2)], "<=0.1") == [0]
    assert rows([Decimal("0.1"), None], 0.1, pd.ArrowDtype(pa.decimal128(3, 1))) == [0]
    assert rows(["2020-01", None, "2020-05"], "> '2020-02'", "period[M]") == [2]
    assert rows([[1], None, "a", 2], "a") == [2]
    assert rows(["1 day", None, "9 days"], "> '2 days'", "timedelta64[ns]") == [2]


def test_unusual_names():
    frame = pd.DataFrame({"µg": [1, 2], "class": [1, 2], "a|b": [1, 2], "inf": [1, 2]})
    assert matching(frame, "µg > 1 &\n `class` > 1 and`a|b` == 2 & inf == 2") == [1]
    assert matching(frame, ">1", "a|b") == [1]


@pytest.mark.parametrize("values", [[], [np.nan], [None]])
@pytest.mark.parametrize("condition", ["M", True, "<5", ".dt.year > 1", ".str.contains('a')"])
def test_a_column_with_no_values_matches_nothing_whatever_its_dtype(values, condition):
    assert rows(values, condition) == rows(values, condition, float) == []


@pytest.mark.parametrize(
    ("values", "dtype", "condition", "message"),
    [
        (["F", "M"], pd.CategoricalDtype(ordered=True), "< 'X'", "'X' is not a category"),
        (["F", "M"], "category", "< 'M'", "no order"),
        (["1", "2"], None, 1, "'x' holds values such as '1'"),
        (["1", "2"], None, "<2", "'x' holds values such as '1'"),
        (["True"], object, True, "'x' holds values such as 'True'"),
        ([1, 2], None, "M", "'x' holds values such as 1"),
        ([1, 2], None, ">0 & x", "used as true or false.*2"),
        ([1, 2], None, ".dt.year > 1", "pd.to_datetime"),
        ([pd.Timestamp(0, tz="UTC"), pd.Timestamp(1)], object, ".dt.year > 1", "pd.to_datetime"),
        (["<5"], None, "<5", """quote it: '== "<5"'"""),
        ([1, 2], None, ".str.contains('1')", "needs text"),
        (["2010-01-01"], "datetime64[ns]", 2010, "cannot be compared"),
        (["2010-01-01"], "datetime64[ns]", "soon", "cannot be compared"),
    ],
)
def test_conditions_that_do_not_suit_the_column(values, dtype, condition, message):
    with pytest.raises(DataError, match=message):
        rows(values, condition, dtype)


def test_columns_of_two_kinds_are_not_compared():
    frame = pd.DataFrame({"a": ["1", "2"], "b": [1, 2], "c": pd.Categorical(["1", "3"])})
    assert matching(frame, "a == c") == [0]
    with pytest.raises(DataError, match="'a' holds values such as '1'"):
        matching(frame, "a == b")


@pytest.mark.parametrize(
    ("name", "condition"),
    [
        *(("x", text) for text in ["<", "=5", "=>5", "<1 year", ".between(1)", ".isin(1)"]),
        *(("x", text) for text in [".betwen(1, 2)", ".isna", ".isna(1)", "== None", "!= nan"]),
        *((None, text) for text in ["", "a = 1", "(a > 1", "a && b", "a + 1", "a ^ 2 > 1", "'a'"]),
        *((None, text) for text in ["a is None", "a in b", "a > 1 # note\n& b", "a[0] > 1"]),
        *((None, text) for text in ["print(1)", "a.__class__", "(lambda: 1)()", "a + 'b' > 1"]),
        ("x", 'x == "M"'),
        pytest.param(None, "~" * 5000 + "a", id="deep"),
    ],
)
def test_malformed_conditions_are_refused_at_once(name, condition):
    with pytest.raises(FormulaError, match="Cannot read the condition"):
        Predictor(name).when(condition, 1)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("m", []), (3, []), ("!= 'X'", [0, 1]), (".isin(['F', 'X'])", [0])],
)
def test_a_label_that_is_no_category_warns_and_equals_no_row(condition, expected):
    with pytest.warns(GlmkitWarning, match="is not a category of 'x'.*'F', 'M'"):
        assert rows(["F", "M", None], condition, "category") == expected
