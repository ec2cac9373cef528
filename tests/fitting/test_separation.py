"""Separation, against closed forms and a plain linear programme on the whole matrix."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from glmkit import ConvergenceError, binomial, gaussian, glm, glm_nb, model_matrix, poisson

INF, NAN = math.inf, math.nan


def test_an_arm_with_no_events():
    fit = glm("y ~ x", {"x": [0] * 10 + [1] * 10, "y": [1] * 5 + [0] * 15}, family=binomial)
    assert_allclose(fit.coef, [0, -INF], atol=1e-12)
    assert_allclose(fit.se, [math.sqrt(0.4), NAN], rtol=1e-4)
    assert fit.deviance == pytest.approx(20 * math.log(2))
    assert fit.fitted.tolist() == pytest.approx([0.5] * 10 + [0] * 10)
    assert (fit.residuals()[10:] == 0).all()
    assert "separated by x: 10 of 20" in str(fit.summary())
    assert 'method="firth"' in str(fit.summary())


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_complete_separation(link, origin):
    data = {"x": origin + np.arange(1, 7), "y": [0, 0, 0, 1, 1, 1]}
    fit = glm("y ~ x", data, family=binomial(link))
    assert fit.coef.tolist() == [-INF, INF]
    assert fit.fitted.tolist() == data["y"]
    assert fit.deviance == 0


def test_a_sign_that_the_data_leave_open_is_nan():
    fit = glm("y ~ x", {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, family=binomial)
    assert_array_equal(fit.coef, [NAN, INF])


@pytest.mark.parametrize("fitter", [glm_nb, lambda *call: glm(*call, family=poisson)])
def test_other_estimates_are_those_of_the_other_rows(fitter):
    data = pd.DataFrame({"g": list("aaabbbbccc"), "x": [1, 2, 3, 1, 2, 5, 4, 1, 2, 7]})
    data["y"] = [1, 30, 2, 0, 9, 1, 25, 0, 0, 0]
    fit, rest = fitter("y ~ g + x", data), fitter("y ~ g + x", data[data.g != "c"])
    assert fit.coef["gc"] == -INF
    assert_allclose(fit.coef.drop("gc"), rest.coef, rtol=1e-6)
    assert_allclose(fit.se.drop("gc"), rest.se, rtol=1e-6)
    assert fit.loglik == pytest.approx(rest.loglik)


def test_a_gaussian_group_whose_mean_the_log_link_cannot_reach():
    fit = glm("y ~ 0 + g", {"g": list("aabb"), "y": [-2, 1, 1, 2]}, family=gaussian("log"))
    assert_allclose(fit.coef, [-INF, math.log(1.5)])
    assert fit.deviance == pytest.approx(5.5)


def test_extreme_data_that_overlap_are_not_flagged():
    x = np.r_[np.arange(-500.0, 500), 1e6]
    y = x > 0
    y[[499, 502]] = True, False
    fit = glm("y ~ x", {"x": x, "y": y}, family=binomial)
    assert np.isfinite([fit.coef, fit.se]).all()
    assert "separat" not in str(fit.summary())


def test_a_saturated_model_is_not_flagged():
    data = {"g": list("abc"), "k": [1, 500, 999_999]}
    fit = glm("cbind(k, 1e6 - k) ~ g", data, family=binomial)
    assert_allclose(fit.fitted * 1e6, data["k"], rtol=1e-7)
    assert np.isfinite(fit.se).all()


@pytest.mark.parametrize("first", [0, 1])
def test_empty_levels_of_a_large_factor(first):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"id": np.arange(60_000) % 600, "x": rng.normal(size=60_000)})
    empty = data.id % 50 == first
    data["y"] = rng.poisson(np.exp(0.3 * data.x)) * ~empty
    fit, rest = (glm("y ~ x + factor(id)", d, family=poisson) for d in (data, data[~empty]))
    assert (fit.fitted[empty] == 0).all()
    assert_allclose(fit.fitted[~empty], rest.fitted, rtol=1e-6)
    assert fit.se["x"] == pytest.approx(rest.se["x"], rel=1e-4)
    assert fit.coef["factor(id)1"] == (-INF if first else INF)


def test_complete_separation_of_many_rows():
    data = pd.DataFrame(np.random.default_rng(5).normal(size=(40_000, 3)), columns=list("abc"))
    data["y"] = 0.5 + data.a - 2 * data.b + 0.3 * data.c > 0
    fit = glm("y ~ a + b + c", data, family=binomial)
    assert fit.coef.tolist() == [INF, INF, -INF, INF]
    assert (fit.fitted == data.y).all()


def reach(direction, X, side):
    """How far a direction's product can go over the separating directions, within a box."""
    fixed, free = X[side == 0], (X * side[:, None])[side != 0]
    zeros = np.zeros(len(X))
    return -optimize.linprog(
        -direction, -free, zeros[: len(free)], fixed, zeros[: len(fixed)], (-1, 1)
    ).fun


@settings(max_examples=60)
@given(seed=st.integers(0, 2**31), link=st.sampled_from(["logit", "probit", "cloglog", "log"]))
def test_agrees_with_a_plain_linear_programme(seed, link):
    rng = np.random.default_rng(seed)
    n = rng.integers(8, 16)
    data = pd.DataFrame({"g": np.resize(list("abc"), n), "x": rng.integers(-3, 4, n)})
    data["z"] = rng.normal(size=n).round(2)
    mean = np.exp(data.x * rng.normal() - (data.g == "c"))
    counts = link == "log"
    data["y"] = rng.poisson(mean.clip(0, 5) / 2) if counts else rng.binomial(1, mean / (1 + mean))
    fit = glm("y ~ g + x + z", data, family=poisson if counts else binomial(link))
    X = model_matrix("~ g + x + z", data).to_numpy()
    if np.linalg.matrix_rank(X) < 5:
        return
    side = np.where(data.y == 0, -1, 0 if counts else 1)
    separated = [reach(row * way, X, side) > 1e-7 for row, way in zip(X, side, strict=True)]
    assert np.isinf(fit.linear_predictor).tolist() == separated
    for unit, estimate in zip(np.eye(5), fit.coef, strict=True):
        up, down = reach(unit, X, side) > 1e-7, reach(-unit, X, side) > 1e-7
        assert (np.isnan(estimate), estimate == INF, estimate == -INF) == (
            up and down,
            up and not down,
            down and not up,
        )


@pytest.mark.parametrize("failures", [1, 99])
def test_a_failed_linear_programme_is_tried_another_way_and_never_ignored(failures, monkeypatch):
    solve, calls = optimize.linprog, []

    def failing(*arguments, **keywords):
        calls.append(keywords["method"])
        if len(calls) > failures:
            return solve(*arguments, **keywords)
        return optimize.OptimizeResult(status=4, x=None, message="Numerical difficulties.")

    monkeypatch.setattr(optimize, "linprog", failing)
    data = {"x": range(6), "y": [0, 0, 0, 1, 1, 1]}
    if failures == 1:
        assert glm("y ~ x", data, family=binomial).coef["x"] == np.inf
    else:
        with pytest.raises(ConvergenceError, match="Numerical difficulties"):
            glm("y ~ x", data, family=binomial)


def crossed(seed, rows, levels, rate):
    rng = np.random.default_rng(seed)
    a, b = (pd.Categorical(rng.integers(0, count, rows)) for count in levels)
    return pd.DataFrame({"a": a, "b": b, "x": rng.normal(size=rows), "y": rng.random(rows) < rate})


@pytest.mark.parametrize("seed", range(3))
def test_crossed_factors_agree_with_a_plain_linear_programme(seed):
    data = crossed(seed, 150, (30, 12), 0.12)
    fit = glm("y ~ x + a + b", data, family=binomial)
    X, side = model_matrix("~ x + a + b", data).to_numpy(), np.where(data.y, 1, -1)
    up, down = (np.array([reach(s * e, X, side) > 1e-7 for e in np.eye(len(X.T))]) for s in (1, -1))
    assert_array_equal(np.isnan(fit.coef), up & down)
    assert_array_equal(np.isinf(fit.coef) * np.sign(fit.coef.fillna(0)), 1 * up - down)


def test_the_linear_programmes_are_far_fewer_than_the_separated_levels(monkeypatch):
    solve, calls = optimize.linprog, []
    monkeypatch.setattr(optimize, "linprog", lambda *a, **k: calls.append(1) or solve(*a, **k))
    fit = glm("y ~ x + a + b", crossed(0, 3000, (500, 100), 0.06), family=binomial)
    assert (~np.isfinite(fit.coef)).sum() > 300
    assert len(calls) < 30
