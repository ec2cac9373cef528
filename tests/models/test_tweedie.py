"""The Tweedie likelihood, against integration and R (see fixtures/make_tweedie.R)."""

import json

import numpy as np
import pandas as pd
import pytest
from made import FIXTURES
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import integrate, stats

from glmkit import (
    DataError,
    GlmkitError,
    GlmkitWarning,
    anova,
    compare,
    from_coefficients,
    glm,
    tweedie,
)

R = json.loads((FIXTURES / "tweedie.json").read_text())
DATA = pd.DataFrame(R["data"])


def log_density(y, mu, power, dispersion):
    family, (y, mu) = tweedie(power), np.broadcast_arrays(np.atleast_1d(y) * 1.0, mu)
    half = family.variance.deviance_terms(y, family.link.means(np.log(mu)))[1]
    return family.distribution.saturated(y, np.ones(len(y)), dispersion) - half / dispersion


@pytest.mark.parametrize("case", R["densities"], ids=lambda case: f"{case['p']} {case['phi']}")
def test_the_density_is_mgcvs(case):
    y = np.array(case["y"])
    assert_allclose(log_density(y, y + 0.3, case["p"], case["phi"]), case["log"], 1e-8, 1e-7)


@pytest.mark.parametrize("dispersion", [1e-7, 2e-5, 1e-3, 0.1, 3, 1e3])
def test_the_density_at_powers_of_2_and_3(dispersion):
    y = np.array([0.5, 1, 2])
    gamma = stats.gamma.logpdf(y, 1 / dispersion, scale=dispersion)
    assert_allclose(log_density(y, 1, 2, dispersion), gamma, 1e-7)
    inverse_gaussian = stats.invgauss.logpdf(y, dispersion, scale=1 / dispersion)
    assert_allclose(log_density(y, 1, 3, dispersion), inverse_gaussian, 1e-7)


@pytest.mark.parametrize("power", [1.1, 1.6, 2.2, 4])
@pytest.mark.parametrize("dispersion", [0.02, 0.8])
def test_the_density_the_cdf_and_the_draws_agree(power, dispersion):
    distribution, y = tweedie(power).distribution, np.geomspace(1e-12, 400, 4001)
    zero = np.exp(log_density(0, 1.5, power, dispersion))[0] if power < 2 else 0
    mass = np.exp(log_density(y, 1.5, power, dispersion)) * y
    cdf = zero + integrate.cumulative_simpson(mass, x=np.log(y), initial=0)
    assert_allclose([cdf[-1], integrate.simpson(mass * y, x=np.log(y))], [1, 1.5], 1e-6)
    mu, weights = np.full(4000, 1.5), np.full(4000, 2.0)
    draws = distribution.draw(np.random.default_rng(1), mu, weights, 2 * dispersion)
    assert np.abs(np.searchsorted(np.sort(draws), y) / 4000 - cdf).max() < 1.63 / 4000**0.5
    if power < 2:
        found = distribution.cdf(y[::40], mu[:101], weights[:101], 2 * dispersion)
        assert_allclose(found, cdf[::40], atol=1e-6)


@pytest.mark.parametrize("case", R["fits"], ids=lambda case: f"{case['formula']} {case['given']}")
def test_fits(case):
    fit = glm(case["formula"], DATA, family=tweedie(case["given"]), weights=case["weights"])
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6)
    assert_allclose(fit.coef, case["coef"], atol=1e-5)
    estimated = case["given"] is None
    assert fit.aic == pytest.approx(2 * (len(fit.coef) + 1 + estimated) - 2 * case["loglik"])
    if estimated:
        assert_allclose([fit.power, fit.dispersion], [case["power"], case["dispersion"]], 1e-5)
        assert_allclose(fit.se, case["se"], 1e-4)
        assert fit.family == tweedie(fit.power)


def test_the_errors_of_the_power_and_the_dispersion_are_glmmtmbs():
    fit, theirs = glm("y ~ x", DATA, family="tweedie"), R["glmmTMB"]
    errors = {each.name.lower(): each.se for each in fit.summary().parameters}
    assert_allclose(
        [errors["power"], errors["dispersion"]], [theirs["power"], theirs["dispersion"]], 1e-3
    )
    assert fit.aic == pytest.approx(theirs["aic"])


def test_tests_of_terms_estimate_the_power_in_each_model():
    larger, smaller = (glm(formula, DATA, family=tweedie()) for formula in ("y ~ x + g", "y ~ x"))
    ratio = 2 * (R["fits"][2]["loglik"] - R["fits"][3]["loglik"])
    dropped = larger.drop1(test="LRT").to_frame().loc["g"]
    assert_allclose(dropped[["LRT", "AIC"]], [ratio, smaller.aic], 1e-5)
    assert anova(smaller, larger).to_frame()["Chisq"].iloc[1] == pytest.approx(ratio, rel=1e-5)
    for fit in (larger, larger.update(family=tweedie(1.5))):
        assert fit.step().formula == "y ~ x"


@pytest.mark.parametrize("power", [1.05, 1.5, 2.5, None])
def test_many_rows_have_the_likelihood_of_their_frequencies(power):
    data = DATA.assign(y=DATA.y + (power == 2.5), k=DATA.w * 9)
    counted = glm("y ~ x", data, family=tweedie(power), frequency="k")
    repeated = glm("y ~ x", data.loc[data.index.repeat(data.k)], family=tweedie(power))
    assert repeated.loglik == pytest.approx(counted.loglik, rel=1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_power_does_not_depend_on_the_unit(unit):
    fit = glm("y ~ x", DATA.assign(y=DATA.y * unit), family=tweedie())
    assert fit.power == pytest.approx(R["fits"][3]["power"], abs=1e-5)


def test_simulation_and_prediction_intervals_have_the_zeros():
    fit = glm("y ~ x", DATA, family=tweedie())
    zeros = np.exp(log_density(0, fit.fitted.to_numpy(), fit.power, fit.dispersion)).mean()
    assert (fit.simulate(200, rng=1) == 0).mean(axis=None) == pytest.approx(zeros, abs=0.01)
    limits = fit.predict({"x": [0, 9]}, interval="prediction")
    assert limits.lower[0] == 0 < limits.lower[1]


def test_fits_side_by_side_show_one_dispersion():
    fit = glm("y ~ x", DATA, family=tweedie())
    assert (
        compare(fit, fit.update(family=tweedie(1.5))).statistics["Dispersion"][0] == fit.dispersion
    )


def test_the_quantile_residuals_of_zeros_are_spread_out():
    ax = Figure().subplots()
    glm("y ~ x", DATA, family=tweedie()).plot("quantile", ax=ax)
    residuals = ax.collections[0].get_offsets()[:, 1]
    assert stats.kstest(residuals, "norm").pvalue > 0.1


def test_a_power_at_the_edge_is_a_warning():
    with pytest.warns(GlmkitWarning, match="edge of its range, 1.01. For counts"):
        assert np.isnan(glm("w - 1 ~ x", DATA, family=tweedie()).power_se)


def test_refusals():
    with pytest.raises(DataError, match="every response is 0"):
        glm("I(0 * y) ~ x", DATA, family=tweedie())
    with pytest.raises(GlmkitError, match=r"Only glm\(\) estimates the power"):
        from_coefficients("~ 1", {"(Intercept)": 1}, family=tweedie())
    with pytest.raises(GlmkitError, match=r"powers up to 2 and for 3, but not 2\.5"):
        glm("y + 1 ~ x", DATA, family=tweedie(2.5)).predict(DATA, interval="prediction")
