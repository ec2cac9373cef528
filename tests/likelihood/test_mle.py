import math

import numpy as np
import pandas as pd
import pytest
from made import DATA
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import ConvergenceError, GlmkitError, expit, glm, mle, model_matrix, summary

X, Y = model_matrix("~ x + z", DATA).to_numpy(), DATA["count"].to_numpy()
POISSON = glm("count ~ x + z", DATA, family="poisson")


def loglik(beta):
    return stats.poisson.logpmf(Y, np.exp(X @ beta))


def score(beta):
    return X.T @ (Y - np.exp(X @ beta))


def information(beta):
    return X.T * np.exp(X @ beta) @ X


@pytest.mark.parametrize("given", [(), (score,), (score, information), (None, information)])
def test_it_reproduces_a_glm(given):
    fit = mle(loglik, dict.fromkeys(POISSON.coef.index, 0), *given)
    assert_allclose(fit.coef, POISSON.coef, rtol=1e-7)
    assert_allclose(fit.information, information(fit.coef), rtol=1e-6)
    assert_allclose([*fit.se, fit.aic], [*POISSON.se, POISSON.aic], rtol=1e-4)
    assert_allclose(fit.confint(), POISSON.confint(), rtol=1e-6)
    for kind in ("wald", "score", "lrt"):
        assert fit.test("x = 0.1", kind).statistic == pytest.approx(
            POISSON.test("x = 0.1", kind=kind).statistic, rel=1e-3
        )
    assert fit.path["loglik"].diff().min() > -1e-9
    assert list(fit.path.iloc[0, :3]) == [0, 0, 0]
    assert "Log-likelihood" in str(summary(fit))


def test_the_three_tests_have_their_closed_forms():
    fit = mle(
        lambda p: 30 * math.log(p) + 70 * math.log(1 - p),
        0.99,
        information=lambda p: 100 / (p * (1 - p)),
    )
    found = [fit.test({"p": 0.5}, kind).statistic for kind in ("wald", "score", "lrt")]
    assert_allclose(found, [4 / 0.21, 16, 60 * math.log(0.6) + 140 * math.log(1.4)], rtol=1e-7)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_units_do_not_matter(scale):
    y = scale * DATA.y.to_numpy()
    fit = mle(lambda mu, sd: stats.norm.logpdf(y, mu, sd), {"mu": 0, "sd": scale})
    assert_allclose(
        [*fit.coef, *fit.se], [y.mean(), y.std(), y.std() / 80**0.5, y.std() / 160**0.5], 1e-6
    )


@pytest.mark.parametrize(
    ("function", "start"),
    [
        (lambda a: a, 0),
        (lambda a: np.log(a), 1),
        (lambda a: 10 * np.log(expit(a)), 0),
        (lambda a: -np.exp(a), 0),
        (lambda a: a**2, 0),
        (lambda a: a**3, -1),
        (lambda m, s: stats.laplace.logpdf([1, 2, 3, 5, 8, 13, 14], m, s), [4, 3]),
        (lambda a, b: -((a + b - 1) ** 2), [0, 0]),
        (lambda a, b: -(a**2), [1, 1]),
        (lambda p: stats.binom.logpmf(0, 10, p), 0.5),
        (lambda mu, sd: stats.norm.logpdf(3.0, mu, sd), [2, 1]),
        (lambda a, b: np.log(expit((a + b * np.arange(6)) * [-1, -1, -1, 1, 1, 1])), [0, 0]),
    ],
)
def test_there_may_be_no_maximum(function, start):
    with pytest.raises(ConvergenceError):
        mle(function, start)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mle(lambda a: np.log(a), -1), "at the start"),
        (lambda: mle(lambda a, b: 0, {"a": 1, "c": 1}), "takes 'a', 'b'"),
        (lambda: mle(lambda a: None, 1), "must return a number"),
        (lambda: mle(lambda a: -(a**2), "one"), "finite number"),
        (lambda: mle(lambda a: -(a**2), 1, score=lambda a: [1, 2]), "shape"),
        (lambda: mle(3, 1), "must be functions"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(GlmkitError, match=message):
        call()


WAITS = pd.Series([1, 3, 2, 2])


@pytest.mark.parametrize(
    ("function", "start"),
    [
        (lambda rate: np.sum(np.log(rate) - rate * WAITS), 9),  # pandas sums past a NaN
        (lambda p: 4 * np.log(p[0]) - 8 * p[0], [9]),
        (lambda p: 4 * np.log(p["a"]) - 8 * p.a - p[1] ** 2, {"a": 9, "b": 1}),
        (lambda b: 4 * math.log(b) - 8 * b, [9]),
        (lambda *p: 4 * math.log(p[0]) - 8 * p[0] - p[1] ** 2, [9, 1]),
        (lambda v: stats.multivariate_normal.logpdf([0.5**0.5], cov=v), 9),
    ],
)
def test_the_ways_in_which_people_write_a_likelihood(function, start):
    assert mle(function, start).coef.iloc[0] == pytest.approx(0.5)


def test_a_labelled_score_is_read_by_its_labels():
    def score(a, b):
        return pd.Series({"b": -20 * (b - 2), "a": -2 * (a - 1)})

    assert_allclose(
        mle(lambda a, b: -((a - 1) ** 2) - 10 * (b - 2) ** 2, [0, 0], score).coef, [1, 2]
    )
