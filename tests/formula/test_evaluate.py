import contextlib

import numpy as np
import pytest
from formula_answers import rows
from hypothesis import given, settings
from hypothesis import strategies as st

from glmkit.design import dense_matrix, learn, model_matrix
from glmkit.errors import DataError, FormulaError, GlmkitError, LimitError
from glmkit.formula.arguments import BUILTINS

DATA = rows()


@pytest.mark.parametrize(
    ("python", "r"),
    [
        ("np.log(x) + numpy.sqrt(w)", "log(x) + sqrt(w)"),
        ("np.power(k, 30) + np.maximum(z, 0)", "I(k^30) + pmax(z, 0)"),
        ("np.where(L == True, x, np.pi)", "ifelse(L, x, pi)"),
        ("I(gap - np.mean(gap))", "I(gap - mean(gap, na.rm = TRUE))"),
        ('C(k) + Q("x")', "factor(k) + x"),
        ("C(a, Sum) + C(k, Helmert())", "C(a, contr.sum) + C(k, contr.helmert)"),
        ("C(a, Treatment(reference='placebo'))", "relevel(a, 'placebo')"),
        ("C(k, Treatment(3))", "relevel(factor(k), '3')"),
    ],
)
def test_what_statsmodels_users_type(python, r):
    np.testing.assert_allclose(model_matrix(f"~ {python}", DATA), model_matrix(f"~ {r}", DATA))


@pytest.mark.parametrize(
    "term", ["open('f')", "eval(x)", "np.load('f')", "np.matmul(x, x)", "os::log(x)", "x.mean()"]
)
def test_a_formula_calls_nothing_else(term):
    with pytest.raises(FormulaError, match="cannot call"):
        model_matrix(f"~ {term}", DATA)


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("lg(x)", "Did you mean log()?"),
        ("log(x, bse = 2)", "no argument 'bse'"),
        ("sqrt(x, 2)", "too many"),
        ("ns(x, k)", "k is a column"),
        ("ns(x, 2.5)", "whole number"),
        ("ns(x, knots = 9)", "between the boundary knots"),
        ("poly(k, 6)", "has 6"),
        ("I(gap - mean(gap))", "na.rm = TRUE"),
        ("I(a == c('active', 'placebo'))", "%in%"),
        ("I(L && L)", "Write & or |"),
        ("I(f > 'p')", "no order"),
        ("I(o > 'top')", "not a level"),
        ("log(f)", "categories"),
        ("relevel(f, 'P')", "no level"),
        ("cut(ties, quantile(ties))", "distinct"),
        ("mean(x)", "1 value, but the data has 60 rows"),
    ],
)
def test_mistakes_are_explained(term, words):
    with pytest.raises((FormulaError, DataError)) as error:
        model_matrix(f"~ {term}", DATA)
    assert words in str(error.value)


@pytest.mark.parametrize(
    "term",
    [
        "I(k %in% 1:1e12)",
        "cut(x, 1e9)",
        "cut(x, seq(0, 9, by = 1e-12))",
        "poly(x, 1e9)",
        "poly(x, z, w, y, k, degree = 30)",
        "ns(x, 1e9)",
        "C(f, contr.helmert(1e6))",
        "interaction(x, y, z, w)",
    ],
)
def test_limits(term):
    with pytest.raises(LimitError):
        model_matrix(f"~ {term}", DATA)


def test_the_deepest_formula_is_evaluated():
    matrix = model_matrix("~ 0 + " + "abs(" * 61 + "z" + ")" * 61, DATA)
    np.testing.assert_array_equal(matrix.iloc[:, 0], DATA.z.abs())


ATOMS = [*DATA.columns, "0", "2", "-1", "0.5", "Inf", "NA", "NULL", "TRUE", "'u'", "c(1, 3)"]
ATOMS += ["cbind(x, z)", "c('u', 'v')", "1e308"]
OPERATORS = ["+", "-", "/", "^", "%%", "%in%", "==", "<", "&", ":"]
expressions = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds(
            lambda name, arguments: f"{name}({', '.join(arguments)})",
            st.sampled_from(sorted(BUILTINS)),
            st.lists(inner, min_size=1, max_size=3),
        )
    ),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(expressions)
def test_any_expression_gives_finite_columns_or_our_error(expression):
    with contextlib.suppress(GlmkitError):
        design, frame = learn(f"y ~ I({expression})", DATA)
        assert np.isfinite(dense_matrix(design, frame)).all()
