"""Ill-conditioned columns and edge cases."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmkit import DataError, Gamma, binomial, gaussian, glm, glm_nb, lm, poisson, quasi

NIST = Path(__file__).parents[3] / "shared" / "nist"
QUINTIC = "y ~ poly(x, 5, raw = TRUE)"
NAN = math.nan


@pytest.mark.skipif(not NIST.is_dir(), reason="needs NIST's StRD files")
@pytest.mark.parametrize(
    ("name", "formula", "digits"),
    [
        ("Norris", "y ~ x", 13),
        ("Pontius", "y ~ x + I(x^2)", 13),
        ("NoInt1", "y ~ 0 + x", 14),
        ("NoInt2", "y ~ 0 + x", 14),
        ("Filip", "y ~ poly(x, 10, raw = TRUE)", 7),
        ("Longley", "y ~ .", 13),
        *((f"Wampler{i + 1}", QUINTIC, 12) for i in range(5)),
    ],
)
def test_nist(name, formula, digits):
    lines = (NIST / f"{name}.dat").read_text().splitlines()
    certified = [float(line.split()[1]) for line in lines[:60] if re.match(r"\s+B\d+\s", line)]
    data = pd.DataFrame(np.loadtxt(lines[60:])).rename(columns={0: "y", 1: "x"})
    assert_allclose(lm(formula, data).coef, certified, rtol=10.0**-digits)


def test_an_exact_quintic():
    x = np.arange(21.0)
    fit = lm(QUINTIC, {"x": x, "y": np.polyval([6, 5, 4, 3, 2, 1], x)})
    assert_allclose(fit.coef, [1, 2, 3, 4, 5, 6], rtol=1e-13)


def test_a_quintic_with_huge_residuals():
    """Sixth differences are orthogonal to every quintic, so they leave its coefficients alone."""
    x = np.arange(21.0)
    noise = np.convolve(np.random.default_rng(0).integers(-1e6, 1e6, 15), np.poly(np.ones(6)))
    fit = lm(QUINTIC, {"x": x, "y": np.polyval([6, 5, 4, 3, 2, 1], x) + noise})
    assert_allclose(fit.coef, [1, 2, 3, 4, 5, 6], rtol=1e-12)


def test_compensated_products_with_coded_factors_and_their_slopes():
    rng = np.random.default_rng(0)
    g, since = rng.integers(0, 8, 9000), rng.integers(0, 1000, 9000)
    data = {"g": pd.Categorical(g), "y": g * since / 500 + rng.normal(size=9000), "off": g / 3}
    far, near = (lm("y ~ g * t + offset(off)", data | {"t": since + t}) for t in (1.7e9, 0))
    assert_allclose(far.coef["t"], near.coef["t"], rtol=1e-9)
    assert_allclose(far.deviance, near.deviance, rtol=1e-9)


@pytest.mark.parametrize("family", [gaussian, binomial])
@pytest.mark.parametrize("rows", [300, 70_000])
def test_a_quadratic_in_epoch_seconds(family, rows):
    rng = np.random.default_rng(1)
    since = rng.integers(0, 30 * 86_400, rows)
    share = since / since.max()
    y = rng.random(rows) < 0.2 + 2 * share * (1 - share)
    far, near = (glm("y ~ t + I(t^2)", {"y": y, "t": since + t}, family=family) for t in (1.7e9, 0))
    assert_allclose(far.fitted, near.fitted, rtol=1e-6)
    assert_allclose([far.coef.iloc[2], far.se.iloc[2]], [near.coef.iloc[2], near.se.iloc[2]], 1e-6)


def test_more_columns_than_rows():
    fit = lm("y ~ a + b + c", {"y": [1, 0.5], "a": [1, 2], "b": [3, 1], "c": [0, 4]})
    assert_allclose(fit.coef, [1.5, -0.5, NAN, NAN])
    assert fit.se.isna().all()
    assert "no residual degrees of freedom" in str(fit.summary())


def test_one_row():
    fit = glm("y ~ x", {"y": [4], "x": [2]}, family=poisson)
    assert_allclose([fit.coef, fit.se], [[math.log(4), NAN], [0.5, NAN]], rtol=1e-4)


def test_an_empty_model():
    fit = glm("y ~ 0 + offset(log(t))", {"y": [2, 6], "t": [2, 6]}, family=poisson)
    assert fit.coef.empty
    assert fit.deviance == pytest.approx(0, abs=1e-12)
    assert "No Coefficients" in str(fit.summary())


@pytest.mark.parametrize("family", [gaussian, Gamma("log"), Gamma])
def test_a_constant_response_gives_no_significant_slope(family):
    fit = glm("y ~ x", {"y": [0.1] * 5, "x": [1, 2, 3, 4, 7]}, family=family)
    assert_allclose(fit.fitted, 0.1)
    assert_array_equal(fit.summary().to_frame().loc["x"], [0, 0, NAN, NAN])


@pytest.mark.parametrize("family", ["Gamma", "inverse_gaussian", "quasipoisson"])
def test_a_constant_response_is_an_exact_fit_however_it_rounds(family):
    rng = np.random.default_rng(0)
    for level in rng.lognormal(0, 2, 60):
        assert glm("y ~ x", {"y": [level] * 5, "x": rng.normal(size=5)}, family=family).se["x"] == 0


def test_counts_in_the_trillions():
    data = {"y": [1e12 - 1e6, 1e12 + 1e6, 3e12 - 3e6, 3e12 + 3e6], "x": [0, 0, 1, 1]}
    fit = glm("y ~ x", data, family=poisson)
    assert_allclose(fit.coef, np.log([1e12, 3]), rtol=1e-12)
    assert fit.deviance == pytest.approx(8, rel=1e-6)
    normal = -0.5 * (np.log(2 * np.pi * np.array(data["y"])).sum() + 8)
    assert fit.loglik == pytest.approx(normal, rel=1e-7)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_values_whose_squares_no_float_holds_are_refused(scale):
    with pytest.raises(DataError, match="Rescale"):
        lm("y ~ x", {"x": np.array([1, 2, 4]) * scale, "y": [1, 2, 2]})


def test_zeros_under_a_squared_variance_have_rs_deviance():
    y = np.array([0, 2, 1, 0, 6, 9])
    fit = glm("y ~ 1", family=quasi("log", "mu^2"))
    rows = -2 * (np.log(np.where(y == 0, 1, y) / 3) - (y - 3) / 3)
    assert_allclose([fit.deviance, fit.null_deviance], rows.clip(0).sum(), rtol=1e-7)


def test_theta_with_one_huge_count():
    fit = glm_nb("y ~ 1", {"y": [0] * 19 + [1000]})
    assert_allclose([fit.coef.iloc[0], fit.theta], [math.log(50), 0.005749037794], rtol=1e-7)


@pytest.mark.parametrize("y", [[2, 3, 2, 3, 2, 3, 3, 2], [3, 3, 3], [1]])
def test_underdispersed_counts_give_the_poisson_fit(y):
    fit, plain = glm_nb("y ~ 1"), glm("y ~ 1", family=poisson)
    assert fit.theta == math.inf
    assert_array_equal([fit.coef, fit.se], [plain.coef, plain.se])
    assert fit.loglik == pytest.approx(plain.loglik)


def test_theta_where_the_poisson_is_only_a_local_maximum():
    data = {"g": list("aaaaaab"), "y": [0, 0, 9, 0, 17, 1, 1000]}
    assert glm_nb("y ~ g", data).loglik > glm("y ~ g", data, family=poisson).loglik + 10
