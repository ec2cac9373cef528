"""Fits on which R diverges, asks for starting values or stops short."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from glmkit import ConvergenceError, Gamma, Link, binomial, gaussian, glm, inverse_gaussian, poisson
from glmkit.sources.source import MemorySource


def test_large_weights_do_not_diverge():
    fit = glm("y ~ 1", {"y": [1, 0, 0, 0]}, family=binomial, weights=[100] * 4)
    assert_allclose([fit.coef.iloc[0], fit.se.iloc[0]], [-math.log(3), 75**-0.5], rtol=1e-9)


@pytest.mark.parametrize("start", [[50, -50], [0, 0], [-700, 0], {"x": 1e3, "(Intercept)": 1}])
def test_a_bad_start_changes_nothing(start):
    data = {"x": [0, 0, 1, 1], "y": [2, 4, 5, 7]}
    fit = glm("y ~ x", data, family=poisson, start=start)
    assert_allclose(fit.coef, np.log([3, 2]), rtol=1e-7)


def test_identity_poisson_reaches_the_boundary():
    fit = glm("y ~ x", {"x": range(6), "y": [0, 0, 1, 3, 6, 9]}, family=poisson("identity"))
    assert_allclose(fit.coef, [0, 19 / 15], atol=1e-9)
    assert fit.fitted.min() >= 0
    assert "boundary" in str(fit.summary())


def test_log_binomial_reaches_the_boundary():
    data = {"g": list("aaaabbbb"), "y": [1, 0, 0, 0, 1, 1, 1, 1]}
    fit = glm("y ~ g", data, family=binomial("log"))
    assert_allclose(fit.fitted, [0.25] * 4 + [1] * 4, rtol=1e-9)
    assert fit.fitted.max() <= 1
    assert "boundary" in str(fit.summary())


def test_a_boundary_and_separation_together():
    data = {"g": list("aabbcc"), "y": [1, 0, 1, 1, 0, 0]}
    fit = glm("y ~ g", data, family=binomial("log"))
    assert_allclose(fit.coef, [math.log(0.5), math.log(2), -math.inf], rtol=1e-8)


def test_log_link_with_a_zero():
    x, y = np.arange(1, 7), np.array([0, 1, 3, 4, 9, 14])
    best = optimize.least_squares(lambda b: np.exp(b[0] + b[1] * x) - y, [0, 0], ftol=1e-14)
    fit = glm("y ~ x", family=gaussian("log"))
    assert fit.deviance == pytest.approx(2 * best.cost, rel=1e-8)
    assert "boundary" not in str(fit.summary())


def test_inverse_gamma_whose_first_step_is_invalid():
    x, y = np.arange(6.0), np.array([0.1, 0.2, 30, 60, 0.5, 2])
    fit = glm("y ~ x", family=Gamma)
    assert fit.fitted.min() > 0
    assert_allclose([(y - fit.fitted).sum(), x @ (y - fit.fitted)], 0, atol=1e-6)


def test_a_badly_fitted_row_keeps_its_whole_deviance():
    x = np.r_[np.tile([-1.0, 1.0], 5000), 60.0]
    y = np.r_[np.tile([0, 1], 4500), np.tile([1, 0], 500), 0]
    fit = glm("y ~ x", family=binomial)
    eta = fit.linear_predictor.to_numpy()
    assert fit.deviance == pytest.approx(-2 * stats.logistic.logcdf(eta * (2 * y - 1)).sum())
    assert abs(x @ (y - fit.fitted)) < 1e-3


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_units_of_the_response_do_not_stop_the_fit_early(scale):
    x, y = np.arange(1, 7), np.array([0.3, 1, 3, 4, 9, 11])
    plain, scaled = (glm("y ~ x", {"x": x, "y": v}, family=gaussian("log")) for v in (y, y * scale))
    assert_allclose(scaled.fitted / scale, plain.fitted, rtol=1e-4)


def test_a_model_with_no_valid_means_says_what_was_tried():
    with pytest.raises(ConvergenceError, match="Add an intercept"):
        glm("y ~ 0 + x", {"x": [-1, 1, 2], "y": [1, 2, 3]}, family=poisson("identity"))


def test_a_link_with_a_wrong_derivative_does_not_pass_as_converged():
    wrong = Link("wrong", np.log, np.exp, lambda eta: -np.exp(eta))
    with pytest.raises(ConvergenceError, match="were tried"):
        glm("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 9, 2, 30]}, family=poisson(wrong))


@pytest.mark.parametrize("link", ["log", "identity"])
def test_a_profile_along_a_boundary_takes_few_passes(link, monkeypatch):
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 600))
    data = {"x": x, "z": z, "y": rng.random(600) < np.exp(-1.3 + x + 0.7 * z)}
    fit = glm("y ~ x + z", data, family=binomial(link))
    total, passes = MemorySource.sum, []
    monkeypatch.setattr(MemorySource, "sum", lambda *given: passes.append(1) or total(*given))
    low, high = np.asarray(fit.confint(parm="x"), float)[0]
    assert len(passes) < 1000
    for limit in (low, high):
        held = glm("y ~ z", data, family=binomial(link), offset=limit * x)
        assert held.deviance - fit.deviance == pytest.approx(3.841459, abs=1e-5)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + g", "y ~ x | g"])
@pytest.mark.parametrize("seed", range(3))
def test_an_inverse_gaussian_does_not_stop_where_its_deviance_is_level(formula, seed):
    rng = np.random.default_rng(seed)
    x, g = rng.lognormal(0, 1, 3000), rng.choice(["a", "b", "c"], 3000)
    y = rng.gamma(0.5, np.exp(-0.05 * x)) + 1e-3
    fit = glm(formula, {"y": y, "x": x, "g": g}, family=inverse_gaussian("log"))
    scores = (y - fit.fitted) / fit.fitted**2
    assert 0 < fit.deviance < fit.null_deviance and fit.fitted.max() < 10
    assert abs(scores @ x) < 1e-3 * np.abs(scores) @ x
