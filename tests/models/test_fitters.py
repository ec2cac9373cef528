"""What the fitters accept, refuse and promise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmkit import Gamma, GlmkitError, LimitError, binomial, datasets, glm, glm_nb, lm, poisson


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("two ~ 1", {"family": binomial}, "`two` holds 2.*0/1"),
        ("g ~ 1", {"family": binomial}, "`g` has 3 level"),
        ("g ~ 1", {"family": poisson}, "`g` holds categories"),
        ("signed ~ 1", {"family": poisson}, "`signed` holds -2"),
        ("I(two - 1) ~ 1", {"family": Gamma}, "holds 0.*tweedie"),
        ("cbind(two, signed) ~ 1", {"family": binomial}, "negative count -2"),
        ("cbind(two, two) ~ 1", {"family": poisson}, "2 columns"),
        ("two ~ 1", {"weights": "signed"}, "weights= holds -2"),
        ("two ~ 1", {"weights": [0, 0, 0]}, "zero weight"),
        ("two ~ 1", {"start": [1, 2]}, "one number for each of the 1"),
        ("two ~ 1", {"method": "Firth's"}, "no method"),
        ("two ~ 1", {"method": "firth"}, "binomial family"),
        ("two ~ 1", {"exposure": "two"}, "log or cloglog link"),
    ],
)
def test_bad_input_is_named(formula, keywords, message):
    with pytest.raises(GlmkitError, match=message):
        glm(formula, {"two": [1, 2, 2], "g": list("abc"), "signed": [1, -2, 3]}, **keywords)


def test_too_many_dense_columns_are_refused():
    ids = np.arange(24_000)
    with pytest.raises(LimitError, match=r"factor\(a\) has 11,999"):
        lm("y ~ factor(a) + factor(b)", {"y": ids, "a": ids // 2, "b": ids % 11_000})


def test_variables_come_from_the_caller():
    x, y = np.array([0.0, 0, 1, 1]), [2, 4, 5, 7]
    assert_allclose(glm("y ~ x", family="poisson").fitted, [np.mean(y[:2])] * 2 + [6] * 2)
    assert x.tolist() == [0, 0, 1, 1]


def test_a_fit_is_safe_from_later_changes():
    values = np.array([[1.0, 2], [2, 3], [3, 7], [4, 6]])
    data, weights = pd.DataFrame(values, columns=["x", "y"], copy=False), np.ones(4)
    fit, twin = lm("y ~ x", data, weights=weights), lm("y ~ x", data.copy())
    values[:], weights[:] = 0, 9
    coef, fitted = fit.coef, fit.fitted
    coef.iloc[0] = fitted.iloc[0] = 99
    coef.index.name = "changed"
    pd.testing.assert_series_equal(fit.coef, twin.coef)
    assert fit.coef.index.name is None
    assert_allclose([fit.fitted, fit.residuals()], [twin.fitted, twin.residuals()])
    assert fit.r_squared == pytest.approx(twin.r_squared)
    for name in ("coef", "_model", "anything"):
        with pytest.raises(AttributeError, match="never changes"):
            setattr(fit, name, 1)


def test_rows_keep_their_labels():
    data = pd.DataFrame({"x": [1, None, 3, 4, 6], "y": [1, 2, 2, 5, 4]}, index=list("vwxyz"))
    fit = lm("y ~ x", data, subset="y < 5")
    assert list(fit.fitted.index) == list(fit.residuals().index) == ["v", "x", "z"]


def test_the_call_is_echoed_as_it_was_typed():
    polyps = datasets.load("polyps")
    fit = glm("number~treat", polyps, family=poisson("sqrt"), weights="1/age", threads=1)
    call = 'glm("number ~ treat", polyps, family=poisson(link="sqrt"), weights="1/age")'
    assert call in str(fit.summary())
    assert call in repr(fit)


def test_overdispersion_is_noted_only_where_it_is_clear():
    polyps = datasets.load("polyps")
    fit = glm("number ~ treat + age", polyps, family=poisson)
    assert "Pearson chi-squared / df = 10.7" in str(fit.summary())
    binary = glm("number > 10 ~ age", polyps, family=binomial)
    for quiet in (fit.summary(10.7), glm_nb("number ~ treat", polyps).summary(), binary.summary()):
        assert "overdispersed" not in str(quiet)


def test_fits_pickle():
    fit = glm_nb("number ~ treat + log(age)", datasets.load("polyps"))
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == str(fit.summary())
