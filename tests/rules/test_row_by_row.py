"""Random models on random frames agree with a plain loop over the rows.

A condition is drawn as its text and a function of a row, which gives None for "unknown".
"""

import operator

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from glmkit import LinearModel, LinearModelType, Predictor

SIGNS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
VALUES = {"n": [0, 1, 2, 3], "x": [-1.5, 0.0, 2.5], "s": ["F", "M", "a&b"], "b": [False, True]}
DTYPES = {
    "n": ["Int8", "float64", "int64[pyarrow]", object, pd.CategoricalDtype(VALUES["n"], True)],
    "x": ["float64", "float32", "Float64"],
    "s": [object, "string[pyarrow]", "string[python]", pd.CategoricalDtype(VALUES["s"], True)],
    "b": ["boolean", "bool[pyarrow]", object],
}
EFFECTS = st.floats(0.1, 5)


@st.composite
def on_column(draw, name):
    values = st.sampled_from(VALUES[name])
    a, b, sign = draw(values), draw(values), draw(st.sampled_from(list(SIGNS)))
    tests = {
        f"{sign} {a!r}": lambda value: getattr(operator, SIGNS[sign])(value, a),
        f".between({a!r}, {b!r})": lambda value: a <= value <= b,
        f".isin({[a, b]})": lambda value: value in (a, b),
    }
    text = draw(st.sampled_from([*tests, ".isna()"]))
    if text == ".isna()":
        return text, lambda row: row[name] is None
    return text, lambda row: None if row[name] is None else tests[text](row[name])


def negated(condition):
    text, test = condition
    return f"~({text})", lambda row: None if test(row) is None else not test(row)


def joined(left, sign, right):
    def test(row):
        answers, decisive = (left[1](row), right[1](row)), sign in ("|", "or")
        return decisive if decisive in answers else None if None in answers else not decisive

    return f"({left[0]} {sign} {right[0]})", test


NAMES = st.sampled_from(list(VALUES))
COMPOUND = st.recursive(
    NAMES.flatmap(lambda name: on_column(name).map(lambda c: (name + c[0], c[1]))),
    lambda inner: (
        inner.map(negated)
        | st.builds(joined, inner, st.sampled_from(["&", "|", "and", "or"]), inner)
    ),
    max_leaves=4,
)


@st.composite
def rules(draw):
    name = draw(st.none() | NAMES)
    cases = draw(st.lists(st.tuples(on_column(name) if name else COMPOUND, EFFECTS), max_size=4))
    default = draw(st.none() | EFFECTS)
    predictor = Predictor(name)
    for (text, _), effect in cases:
        predictor.when(text, effect)
    if default is not None:
        predictor.otherwise(default)
    return predictor, lambda row: next((e for (_, test), e in cases if test(row)), default)


def bent(value):
    return 2.0 if pd.isna(value) or value < 1 else value / 3


APPLIED = st.just((Predictor("n").apply(bent), lambda row: bent(row["n"])))
ROWS = st.fixed_dictionaries({name: st.sampled_from([*VALUES[name], None]) for name in VALUES})


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    kind=st.sampled_from(["ADDITIVE", "MULTIPLICATIVE", "LOGISTIC"]),
    intercept=EFFECTS,
    predictors=st.lists(rules() | APPLIED, max_size=5),
    rows=st.lists(ROWS, max_size=12),
    dtypes=st.fixed_dictionaries({name: st.sampled_from(DTYPES[name]) for name in DTYPES}),
)
def test_agrees_with_a_loop(kind, intercept, predictors, rows, dtypes):
    frame = pd.DataFrame(
        {name: pd.Series([row[name] for row in rows], dtype=dtypes[name]) for name in VALUES}
    )
    expected = []
    for row in rows:
        value = intercept
        for _, effect_on in predictors:
            if (effect := effect_on(row)) is not None:
                value = value + effect if kind == "ADDITIVE" else value * effect
        expected.append(value / (1 + value) if kind == "LOGISTIC" else value)
    model = LinearModel(LinearModelType[kind], intercept, *(each for each, _ in predictors))
    assert model.predict(frame).tolist() == expected
