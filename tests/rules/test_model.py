import copy
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from glmkit import LinearModel, LinearModelType, Predictor
from glmkit.errors import DataError, FormulaError, GlmkitError

ADDITIVE = LinearModelType.ADDITIVE
MULTIPLICATIVE = LinearModelType.MULTIPLICATIVE
LOGISTIC = LinearModelType.LOGISTIC


@pytest.fixture
def people():
    return pd.DataFrame(
        {
            "age": [3, 10, 20, 64],
            "sex": pd.Categorical(["M", "F", "M", "F"]),
            "urban": [True, True, False, False],
        },
        index=[7, 5, 9, 2],
    )


def added(frame, *predictors, **externals):
    return LinearModel(ADDITIVE, 0, *predictors).predict(frame, **externals).tolist()


def test_logistic_model_gives_exactly_odds_over_one_plus_odds():
    frame = pd.DataFrame({"x": [False, True, False, True], "y": [False, False, True, True]})
    model = LinearModel(LOGISTIC, 1.0, Predictor("x").when(True, 2), Predictor("y").when(True, 5))
    assert model.predict(frame).tolist() == [1 / 2, 2 / 3, 5 / 6, 10 / 11]


@pytest.mark.parametrize(("kind", "value"), [(ADDITIVE, 3), (MULTIPLICATIVE, 3), (LOGISTIC, 0.75)])
def test_model_without_predictors(people, kind, value):
    expected = pd.Series(float(value), index=people.index)
    pd.testing.assert_series_equal(LinearModel(kind, 3).predict(people), expected)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(ADDITIVE, [9, 6, 5, 2]), (MULTIPLICATIVE, [24, 8, 6, 2])],
)
def test_no_match_has_no_effect(people, kind, expected):
    model = LinearModel(kind, 2, Predictor("sex").when("M", 3), Predictor("urban").when(True, 4))
    assert model.predict(people).tolist() == expected


@pytest.mark.parametrize(
    ("predictor", "expected"),
    [
        (Predictor("urban").when(True, 1).otherwise(2), [1, 1, 2, 2]),
        (Predictor("sex").when("M", 1).when("M", 5).otherwise(2), [1, 2, 1, 2]),
        (Predictor("age").when(".between(10, 20)", 1).otherwise(2), [2, 1, 1, 2]),
        (Predictor("age").when("<10", 1).when("<20", 2).when("<30", 3), [1, 2, 3, 0]),
        (Predictor().when('(urban == True) & (sex == "M")', 1), [1, 0, 0, 0]),
        (Predictor().when("urban", 1).otherwise(2), [1, 1, 2, 2]),
        (Predictor("age").apply(lambda x: 1 + 2 * x**2), [19, 201, 801, 8193]),
        (Predictor("age").apply(lambda x: 1 if x < 15 else x), [1, 1, 20, 64]),
        (Predictor("sex").apply({"M": 1, "F": 2}.get), [1, 2, 1, 2]),
        (Predictor("age").apply("2 * age"), [6, 20, 40, 128]),
        (Predictor("sex").when("F", "age / 2").otherwise(1), [1, 5, 1, 32]),
        (Predictor("age").otherwise(4), [4, 4, 4, 4]),
        (Predictor("age"), [0, 0, 0, 0]),
    ],
    ids=repr,
)
def test_kinds_of_predictor(people, predictor, expected):
    assert added(people, predictor) == expected


@pytest.mark.parametrize("rows", [[], [9], [9, 9, 5], [2, 7]])
def test_any_selection_of_rows(people, rows):
    model = LinearModel.multiplicative(
        Predictor("age").when("<5", 10).when("<15", 2),
        Predictor("year", external=True).when(2010, 5.0).otherwise(1.0),
        Predictor("age").apply(float),
    )
    expected = pd.Series([150.0, 100, 100, 320], index=people.index).loc[rows]
    pd.testing.assert_series_equal(model.predict(people.loc[rows], year=2010), expected)


def test_odds_of_zero_and_infinity(people):
    odds = Predictor("age").when("<5", 0).when(">60", np.inf)
    assert LinearModel(LOGISTIC, 1, odds).predict(people).tolist() == [0, 0.5, 0.5, 1]
    assert LinearModel(LOGISTIC, np.inf).predict(people).tolist() == [1] * 4
    overflowing = Predictor("age").apply("exp(1000 * age)")
    assert LinearModel(LOGISTIC, 1, overflowing).predict(people).tolist() == [1] * 4


def test_many_predictors_and_many_conditions():
    frame = pd.DataFrame({"x": np.arange(300)})
    lookup = Predictor("x")
    for value in range(300):
        lookup.when(f"<={value}", value)
    steps = [Predictor("x").when(f">{value}", 1) for value in range(299)]
    assert added(frame, lookup, *steps) == list(range(0, 600, 2))


def test_model_keeps_the_rules_it_was_built_with(people):
    age = Predictor("age").when("<5", 1)
    model = LinearModel(ADDITIVE, 0, age)
    assert model.predictors == (age,)
    age.otherwise(7)
    model.predictors[0].otherwise(8)
    assert model.predict(people).tolist() == model.explain(people)["age"].tolist() == [1, 0, 0, 0]
    assert added(people, age) == [1, 7, 7, 7]


@pytest.mark.parametrize("name", ["lm_type", "intercept", "predictors"])
def test_attributes_are_read_only(name):
    with pytest.raises(AttributeError):
        setattr(LinearModel.multiplicative(), name, 1)


def test_false_hints_change_nothing(people):
    age = Predictor("age", conditions_are_mutually_exclusive=True, conditions_are_exhaustive=True)
    assert added(people, age.when("<5", 1).when("<15", 2)) == [1, 2, 0, 0]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (ADDITIVE, [4, 2, 1, 1]),
        (LinearModelType.MULTIPLICATIVE, [3, 1, 0, 0]),
        (LOGISTIC, [0.75, 0.5, 0, 0]),
    ],
)
def test_a_row_that_exhaustive_conditions_leave_out_has_the_effect_0(people, kind, expected):
    age = Predictor("age", conditions_are_exhaustive=True).when("<5", 3).when("<15", 1)
    model = LinearModel(kind, 1, age)
    assert model.predict(people).tolist() == expected
    assert model.explain(people)["age"].tolist() == [3, 1, 0, 0]
    assert repr(model).splitlines()[-1].split() == ["otherwise", "0"]
    assert LinearModel(kind, 1, age.otherwise(7)).explain(people)["age"].tolist() == [3, 1, 7, 7]


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_polars_and_arrow_frames_get_their_own_types(make):
    columns = {
        "age": [3, None, 40],
        "sex": ["F", "M", None],
        "born": [datetime.date(2000, 1, 1)] * 3,
    }
    model = LinearModel.multiplicative(
        Predictor("age").when("<5", 0.5).when(".isna()", "nan"),
        Predictor().when('sex == "F" & born.dt.year == 2000', 0.5),
        Predictor("sex").apply(lambda sex: 1 if isinstance(sex, str) else 0.75),
    )
    values, effects = model.predict(make(columns)), model.explain(make(columns))
    arrow = make is pa.table
    assert isinstance(values, pa.ChunkedArray if arrow else pl.Series)
    assert isinstance(effects, pa.Table if arrow else pl.DataFrame)
    assert pl.Series(values).to_list() == [0.25, None, 0.75]


def test_neither_frame_nor_model_is_changed(people):
    before = people.copy()
    model = LinearModel(ADDITIVE, 0, Predictor().when("urban & age > 5 | urban", 1))
    result = model.predict(people, year=2010)
    result.iloc[:] = 9
    assert model.predict(people).tolist() == [1, 1, 0, 0]
    pd.testing.assert_frame_equal(people, before)


@pytest.mark.parametrize("make_rng", [np.random.RandomState, np.random.default_rng])
def test_draws(make_rng):
    frame = pd.DataFrame(index=range(100, 150))
    model = LinearModel(ADDITIVE, 0.4)
    expected = pd.Series(make_rng(3).random(50) < 0.4, index=frame.index)
    pd.testing.assert_series_equal(model.predict(frame, make_rng(3)), expected)
    assert model.predict(frame[:1], make_rng(3)) is expected.iloc[0]
    kept = model.predict(frame[:1], make_rng(3), squeeze_single_row_output=False)
    pd.testing.assert_series_equal(kept, expected[:1])


def test_no_outcome_is_drawn_from_a_missing_probability():
    model = LinearModel(ADDITIVE, 0, Predictor("x").apply("x"))
    with pytest.raises(DataError, match="Row 1 has no probability"):
        model.predict(pd.DataFrame({"x": [0.5, np.nan]}), np.random.default_rng(0))


@pytest.mark.parametrize("name", ["year", "@year", "__year__"])
def test_externals_in_compound_conditions(people, name):
    rule = Predictor().when(f"urban & {name} - age > 2005", 1)
    assert added(people, rule, year=np.int16(2010)) == [1, 0, 0, 0]


def test_external_and_column_of_one_name(people):
    assert added(people, Predictor("age", external=True).when("<5", 1), age=1) == [1] * 4
    assert added(people, Predictor().when("age < @age", 1), age=15) == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("value", "condition", "expected"),
    [
        ("wet", "wet", 1),
        (True, True, 1),
        (2010, ".between(0, 2019)", 1),
        (None, "!=1", 0),
        (np.nan, ".isna()", 1),
        (pd.Timestamp("2012-03-01"), '> "2012-01-01"', 1),
        (np.datetime64("2012-03-01", "ns"), ".dt.year == 2012", 1),
    ],
)
def test_kinds_of_external(people, value, condition, expected):
    assert (
        added(people, Predictor("x", external=True).when(condition, 1), x=value) == [expected] * 4
    )


def test_externals_for_each_row(people):
    dose = Predictor("dose", external=True).apply(lambda x: x)
    assert added(people, dose, dose=people["age"].sort_index()) == [3, 10, 20, 64]
    assert added(people, dose, dose=[1, 2, 3, 4]) == [1, 2, 3, 4]
    assert added(people, dose, dose=2) == [2] * 4
    for wrong in ([1, 2], people["age"].iloc[:2], np.ones((4, 1)), {1: 2}):
        with pytest.raises(DataError, match="external 'dose'"):
            added(people, dose, dose=wrong)


def test_function_gets_one_python_value_for_each_row():
    frame = pd.DataFrame({"x": np.array([100, 100, 120], dtype=np.int8)})
    assert added(frame, Predictor("x").apply(lambda x: x * x)) == [10_000, 10_000, 14_400]
    assert added(frame, Predictor("x").apply(lambda x: x - np.mean(x))) == [0, 0, 0]
    draws = iter([1, 2, 3])
    assert added(frame, Predictor("x").apply(lambda _: next(draws))) == [1, 2, 3]


@pytest.mark.parametrize("dtype", ["float64", "Int8", "int8[pyarrow]", "category"])
def test_missing_values_in_effects(dtype):
    frame = pd.DataFrame({"x": pd.Series([100, None], dtype=dtype)})
    assert added(frame, Predictor("x").apply(lambda x: x if x > 5 else -1)) == [100, -1]
    assert added(frame, Predictor("x").when(".notna()", "x * x")) == [10_000, 0]
    np.testing.assert_equal(added(frame, Predictor("x").apply("x * x")), [10_000, np.nan])
    np.testing.assert_equal(added(frame, Predictor("x").when(".isna()", "nan")), [0, np.nan])


def scaled_age(self, df, rng=None, **externals):
    return self.scale * df["age"] + externals.get("shift", 0), rng


def test_custom_model(people):
    model = pickle.loads(pickle.dumps(LinearModel.custom(scaled_age, scale=2)))
    values, rng = model.predict(people, "the rng", shift=1)
    assert (values.tolist(), rng) == ([7, 21, 41, 129], "the rng")
    assert isinstance(model, LinearModel)
    assert model.lm_type is LinearModelType.CUSTOM
    assert repr(model) == "Custom model: scaled_age"


@pytest.fixture
def model():
    return LinearModel(
        LOGISTIC,
        0.25,
        Predictor("age").when("<5", 3).otherwise(0.5),
        Predictor("age").apply(abs),
        Predictor().when('sex == "F" & ~urban', "sqrt(age)"),
        Predictor("year", external=True).when(2010, 2),
    )


def test_printing(model):
    assert str(model).splitlines() == [
        "Logistic model",
        "Predictor        Condition            Odds ratio",
        "(Intercept)      baseline odds        0.25",
        "age              <5                   3",
        "                 otherwise            0.5",
        "age (2)          always               abs(age)",
        'predictor 3      sex == "F" & ~urban  sqrt(age)',
        "year (external)  2010                 2",
    ]


def test_explain(model, people):
    effects = model.explain(people, year=2010)
    assert list(effects) == ["(Intercept)", "age", "age (2)", "predictor 3", "year"]
    assert effects.loc[2].tolist() == [0.25, 0.5, 64, 8, 2]
    odds = effects.prod(axis=1)
    pd.testing.assert_series_equal(odds / (1 + odds), model.predict(people, year=2010))
    assert model.explain(people.iloc[:0], year=2010).shape == (0, 5)


def test_pickling_and_copying(model, people):
    expected = model.predict(people, year=2010)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        pd.testing.assert_series_equal(twin.predict(people, year=2010), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: LinearModel(0.0, Predictor("x")), "first argument"),
        (lambda: LinearModel(ADDITIVE, Predictor("x")), "intercept must be a number"),
        (lambda: LinearModel(ADDITIVE, 0, [Predictor("x")]), "Unpack"),
        (lambda: LinearModel(LOGISTIC, -2.1), "log odds"),
        (lambda: LinearModel(LOGISTIC, 1, Predictor("x").when(1, -0.3)), "log odds"),
        (lambda: LinearModel.custom(len, intercept=1), "already has 'intercept'"),
        (lambda: Predictor("x").when(1, np.nan), "must be a number"),
        (lambda: Predictor("x").when(1, None), "must be a number"),
        (lambda: Predictor("x").when(np.nan, 1), "isna"),
        (lambda: Predictor("x").when([1, 2], 1), "isin"),
        (lambda: Predictor("x").otherwise(1).when(1, 2), "otherwise last"),
        (lambda: Predictor("x").when(1, 2).apply(abs), "another Predictor"),
        (lambda: Predictor().apply(abs), "needs a column"),
        (lambda: Predictor(external=True), "needs a name"),
    ],
)
def test_mistakes_in_building(build, message):
    with pytest.raises(FormulaError, match=message):
        build()


@pytest.mark.parametrize(
    ("predictor", "message"),
    [
        (Predictor("agee").when(1, 2), "no column 'agee'. Did you mean 'age'"),
        (Predictor("agee").otherwise(2), "no column 'agee'"),
        (Predictor().when("sex == F", 2), "no column 'F'.*Quote it"),
        (Predictor("rain", external=True).when(1, 2), "external 'rain' was not given"),
        (Predictor("year").when(1, 2), "external=True"),
        (Predictor("age").apply(lambda x: 1 / abs(x - 20)), "'age' failed on 20: ZeroDivision"),
        (Predictor("sex").apply({"M": 1}.get), "gave None for 'F'"),
        (Predictor("age").apply("age - 5"), "'age' is -2"),
        (Predictor("sex").apply("2 * sex"), "'sex' must hold numbers"),
    ],
)
def test_mistakes_in_predicting(people, predictor, message):
    with pytest.raises(GlmkitError, match=message):
        LinearModel(LOGISTIC, 1, predictor).predict(people, year=2010)


def test_frame_must_be_a_frame_with_distinct_columns(people):
    with pytest.raises(DataError, match=r"df.loc\[\[person_id\]\]"):
        added(people.loc[7])
    with pytest.raises(DataError, match="more than one column named 'age'"):
        added(people[["age", "age"]], Predictor("age").when(1, 1))
