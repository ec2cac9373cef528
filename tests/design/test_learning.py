import itertools
import json
import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from formula_answers import ANSWERS, formula_of, rows

from glmkit.design import (
    Syntax,
    as_table,
    dense_matrix,
    kept_scope,
    learn,
    learn_partitions,
    model_matrix,
)
from glmkit.design.saving import restored_design, saved_design
from glmkit.errors import DataError, FormulaError, GlmkitError, LimitError

DATA = rows()
TWO_PARTS = Syntax(prefixes=("count_", "zero_"))


class Pieces:
    def __init__(self, frames):
        self.frames = frames
        self.empty = as_table(frames[0].iloc[:0])

    def reduce(self, summarise, merge):
        return reduce(merge, (summarise(as_table(frame)) for frame in self.frames))


def pieces(data):
    return [data.iloc[start:stop] for start, stop in itertools.pairwise([0, 0, 1, 3, 30, None])]


@pytest.mark.parametrize("case", ANSWERS["chosen"], ids=formula_of)
def test_partitions_learn_what_the_whole_does(case):
    whole, frame = learn(case["formula"], DATA, frequency="k - 1")
    design, _, _ = learn_partitions(case["formula"], Pieces(pieces(DATA)), frequency="k - 1")
    assert design.names == whole.names
    blocks = [dense_matrix(design, design.encode(each, response=True)) for each in pieces(DATA)]
    np.testing.assert_allclose(np.vstack(blocks), dense_matrix(whole, frame), atol=1e-12)


@pytest.mark.parametrize("case", ANSWERS["chosen"], ids=formula_of)
def test_frequencies_equal_repeated_rows(case):
    design, frame = learn(case["formula"], DATA, frequency="k - 1")
    expected = learn(case["formula"], DATA.loc[DATA.index.repeat(DATA.k - 1)])
    assert design.names == expected[0].names
    assert frame.missing == expected[1].missing
    repeated = dense_matrix(design, frame).repeat(frame.frequency[frame.rows].astype(int), axis=0)
    np.testing.assert_allclose(repeated, dense_matrix(*expected), atol=1e-12)


def test_partitions_with_their_own_categories():
    frames = [pd.DataFrame({"y": 1, "g": pd.Categorical(g)}) for g in ([10, 30], [9], [20, 10])]
    assert learn_partitions("y ~ g", Pieces(frames))[0].names[1:] == ("g10", "g20", "g30")


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("y ~ own(x)", {"functions": {"own": np.cumsum}}, r"own\(\)"),
        ("y ~ x", {"weights": np.ones(60)}, "weights="),
        ("y ~ x", {"subset": "1:5"}, "1:5"),
        ("y ~ v", {"scope": {"v": np.ones(60)}}, "v must be"),
    ],
)
def test_partitions_refuse_what_is_not_row_by_row(formula, keywords, words):
    with pytest.raises(GlmkitError, match=words):
        learn_partitions(formula, Pieces(pieces(DATA)), **keywords)


def test_quantiles_are_exact_on_any_scale():
    x = np.random.default_rng(0).standard_cauchy(5000) ** 9
    design, _, _ = learn_partitions(
        "x ~ I(x - quantile(x, 0.37))", Pieces(pieces(pd.DataFrame({"x": x})))
    )
    assert -design.encode({"x": [0]}).values[0][0] == pytest.approx(np.quantile(x, 0.37), rel=1e-12)


def test_columns_are_not_copied():
    data = DATA.assign(o=DATA.o.copy())
    _, frame = learn("y ~ x + o", data)
    assert frame.rows is None
    assert np.shares_memory(frame.values[0], data.x.to_numpy())
    assert np.shares_memory(frame.values[1], data.o.array.codes)


def test_two_parts():
    design, frame = learn("k ~ x + offset(z) | 0 + b", DATA, syntax=TWO_PARTS, exposure="w")
    assert design.names == ("count_(Intercept)", "count_x", "zero_bu", "zero_bv")
    assert [term.part for term in design.terms] == [0, 0, 1]
    np.testing.assert_allclose(frame.offsets[0], DATA.z + np.log(DATA.w))
    assert frame.offsets[1] is None
    assert learn("k ~ x", DATA, syntax=TWO_PARTS)[0].names[2:] == ("zero_(Intercept)", "zero_x")


@pytest.mark.parametrize(
    ("response", "values", "levels"),
    [
        ([True, False], [1, 0], None),
        (["yes", "no"], [1, 0], ("no", "yes")),
        (pd.Categorical(["ill", "ill"], ["well", "ill"]), [1, 1], ("well", "ill")),
        (pd.Categorical(["c", "a"], list("abc")), [1, 0], ("a", "c")),
    ],
)
def test_responses(response, values, levels):
    design, frame = learn("y ~ 1", {"y": response})
    assert (frame.response.tolist(), design.response_levels) == (values, levels)


@pytest.mark.parametrize(
    ("contrasts", "first"),
    [
        ("sum", {"f1": 1, "f2": 0}),
        ({"f": "contr.helmert"}, {"f1": -1, "f2": -1}),
        ({"f": "contr.treatment(3, base = 2)"}, {"f1": 1, "f3": 0}),
        ({"f": "Treatment('q')", "k": "sum"}, {"fr": 1, "fp": 0}),
        ({"f": [[2, 3], [0, 1], [1, 0]]}, {"f1": 2, "f2": 3}),
        ({"f": pd.DataFrame({"u": [1, 2, 3], "v": [0, 0, 1]}, list("pqr"))}, {"fu": 3, "fv": 1}),
    ],
)
def test_contrasts(contrasts, first):
    matrix = model_matrix("~ f", DATA, contrasts=contrasts)
    assert matrix[DATA.f == "r"].iloc[0, 1:].to_dict() == first


@pytest.mark.parametrize(
    "contrasts", [{"ff": "sum"}, {"x": "sum"}, {"f": "some"}, {"f": np.eye(2)}, 3]
)
def test_wrong_contrasts(contrasts):
    with pytest.raises(GlmkitError, match="contrast"):
        learn("y ~ f + x", DATA, contrasts=contrasts)


def test_a_huge_factor_is_sparse_and_cannot_be_crossed():
    data = {"y": np.zeros(100_000), "id": np.arange(100_000)}
    for contrasts in (None, "sum"):
        coding = learn("y ~ factor(id)", data, contrasts=contrasts)[0].variables[0].coding(True)
        assert isinstance(coding, scipy.sparse.csr_array)
        assert coding.shape == (100_000, 99_999)
    with pytest.raises(LimitError, match="ID"):
        learn("y ~ factor(id %% 500):factor(id %/% 500)", data)


def test_the_callers_variables():
    y, x, cuts, degree = [1, 2, 4, 3], np.array([1.0, 2, 3, 5]), [0, 2, 9], 2
    d = pd.DataFrame({"u": y})
    assert model_matrix("y ~ cut(x, cuts) + poly(x, degree) + d$u").shape == (4, 5)
    assert [model_matrix("~ poly(x, k)").shape[1] for k in (1, 2)] == [2, 3]
    scope = {"y": y, "x": x, "cuts": cuts, "degree": degree, "d": d}
    design, frame = learn("y ~ cut(x, cuts)", None, scope=scope)
    assert kept_scope(scope, design.borrowed).keys() == {"y", "x", "cuts"}
    assert frame.table.series("x").tolist() == [1, 2, 3, 5]
    cuts[1] = 8
    assert design.encode({"x": [3]}).values[0].tolist() == [1]
    with pytest.raises(FormulaError, match="no column 'x'"):
        design.encode({"z": [1, 2, 3, 4]})


def test_own_functions_cannot_change_the_data():
    def shifted(x, by):
        x += len(range(by))
        return x

    data = {"y": [1, 2], "x": np.array([1.0, 2])}
    design, frame = learn("y ~ f(x, by = 3)", data, functions={"f": shifted, "g": lambda: 0})
    assert (frame.values[0].tolist(), data["x"].tolist()) == ([4, 5], [1, 2])
    with pytest.raises(GlmkitError, match=r"f\(\)"):
        restored_design(saved_design(design))
    loaded = restored_design(saved_design(design), {"f": shifted})
    assert loaded.encode({"x": 7}).values[0].tolist() == [10]


@pytest.mark.parametrize("term", ["a", "factor(a)", "relevel(a, 2)", "as.numeric(factor(a))"])
def test_an_unseen_level_is_named(term):
    with pytest.raises(DataError, match="zebra"):
        learn(f"y ~ {term}", DATA)[0].encode({"a": ["active", "zebra"]})


def test_new_rows_may_be_incomplete_or_of_another_dtype():
    design, _ = learn("y ~ factor(id) + L + x", DATA)
    frame = design.encode({"id": [1e5, 7.0, None], "L": [1, 0, 1], "x": [2, None, 2]})
    assert dense_matrix(design, frame).tolist() == [[1, 0, 1, 1, 2]]
    assert len(design.encode({"id": [None], "L": [None], "x": [None]}).rows) == 0


def test_an_exposure_given_as_an_array_is_needed_again():
    design, _ = learn("k ~ x", DATA, exposure=DATA.w)
    for each in (design, restored_design(saved_design(design))):
        assert each.encode({"x": [1, 2]}, exposure=np.e).offsets[0].tolist() == [1, 1]
        with pytest.raises(DataError, match="Pass exposure="):
            each.encode({"x": [1]})


def test_a_design_holds_no_rows():
    secret = np.full(60, 123.456)
    scope = {"v": secret, "u": secret[:9], "names": ["Treated", "Mrs Secret"]}
    formula = "y ~ v + I(x - mean(u))"
    design, _ = learn(formula, DATA, scope=scope, weights=secret, subset="!a %in% names")
    assert json.dumps(saved_design(design)).count("123.456") == 1  # the mean
    assert "Secret" not in json.dumps(saved_design(design))
    assert secret.tobytes() not in pickle.dumps(design)


@pytest.mark.parametrize("key", ["formula", "prefixes", "variables", "statistics", "constants"])
def test_damaged_json(key):
    saved = saved_design(learn("y ~ scale(x) + a", DATA)[0])
    with pytest.raises(GlmkitError):
        restored_design(saved | {key: 7})
