"""Beta-binomial, zero-inflated and hurdle models, beyond their agreement with R."""

import numpy as np
import pandas as pd
import pytest
from made import DATA
from numpy.testing import assert_allclose
from printed import unwrapped
from scipy import stats

from glmkit import (
    GlmkitError,
    binomial,
    expit,
    glm,
    glm_betabin,
    glm_nb,
    hurdle,
    logit,
    poisson,
    zeroinfl,
)


def simulated(fitter, rng, n=500):
    x = rng.normal(size=n)
    if fitter is glm_betabin:
        mean = expit(0.4 + 0.5 * x)
        y = rng.binomial(12, rng.beta(9 * mean, 9 * (1 - mean)))
        return glm_betabin("cbind(y, 12 - y) ~ x", {"x": x, "y": y}), [0.4, 0.5]
    distribution = stats.nbinom(3, 3 / (3 + np.exp(1.5 + 0.5 * x)))
    chosen = rng.random(n) < expit(-0.5 + x)
    if fitter is hurdle:
        y = distribution.ppf(rng.uniform(distribution.pmf(0), 1)) * chosen
    else:
        y = distribution.rvs(random_state=rng) * ~chosen
    return fitter("y ~ x", {"x": x, "y": y}, dist="negbin"), [1.5, 0.5, -0.5, 1]


@pytest.mark.parametrize("fitter", [glm_betabin, zeroinfl, hurdle])
def test_known_parameters_are_recovered_with_nominal_coverage(fitter):
    rng, errors = np.random.default_rng(11), []
    for _ in range(200):
        fit, truth = simulated(fitter, rng)
        shape = (
            (logit(fit.rho) - logit(0.1)) * fit.rho * (1 - fit.rho) / fit.rho_se
            if fitter is glm_betabin
            else np.log(fit.theta / 3) * fit.theta / fit.theta_se
        )
        errors.append([*((fit.coef - truth) / fit.se), shape])
    assert np.abs(np.mean(errors, axis=0)).max() < 0.35
    assert 0.92 < np.mean(np.abs(errors) < 1.96) < 0.98


def test_without_overdispersion_the_simpler_model_is_returned():
    data = {"y": [4, 5, 5, 6, 7, 7, 8, 7], "x": [0] * 4 + [1] * 4}
    fit = glm_betabin("cbind(y, 10 - y) ~ x", data)
    plain = glm("cbind(y, 10 - y) ~ x", data, family=binomial)
    assert fit.rho == 0
    assert_allclose(
        [*fit.coef, *fit.se, fit.loglik], [*plain.coef, *plain.se, plain.loglik], 1e-5, 1e-9
    )
    assert "binomial fit" in unwrapped(fit.summary())
    data = {"y": [0, 0, 0, 3, 4, 4, 5, 4]}
    for fitter in (zeroinfl, hurdle):
        fit = fitter("y ~ 1", data, dist="negbin")
        assert fit.theta == np.inf
        assert_allclose(fit.coef, fitter("y ~ 1", data).coef)
        assert "Poisson fit" in str(fit.summary())


def test_without_extra_zeros_the_zero_part_goes_to_minus_infinity():
    data = {"y": [0, 1, 1, 2, 1, 2, 3, 2, 1, 2], "x": range(10)}
    fit, plain = zeroinfl("y ~ x | 1", data), glm("y ~ x", data, family=poisson)
    assert_allclose(fit.coef, [*plain.coef, -np.inf], rtol=1e-6)
    assert_allclose(fit.se, [*plain.se, np.nan], rtol=1e-4)
    assert_allclose([fit.loglik, *fit.fitted], [plain.loglik, *plain.fitted], rtol=1e-6)
    lower, upper = fit.confint().iloc[-1]
    assert lower == -np.inf
    assert fit.test({"zero_(Intercept)": upper}, kind="lrt").p == pytest.approx(0.05, rel=1e-4)
    assert "infinity" in str(fit.summary())


@pytest.mark.parametrize("level", ["a", "d"])
@pytest.mark.parametrize("fitter", [zeroinfl, hurdle, glm_betabin])
def test_a_level_without_events_leaves_the_rest_as_they_were(fitter, level):
    data = DATA.assign(
        y=DATA.mixed * (DATA.g != level)
        if fitter is glm_betabin
        else DATA.inflated * (DATA.g != level)
    )
    formula = "cbind(y, m - y) ~ x + g" if fitter is glm_betabin else "y ~ x + g | g"
    fit, rest = fitter(formula, data), fitter(formula, data[data.g != level])
    slope = fit.coef.index[1]
    assert_allclose(
        [fit.coef[slope], fit.se[slope], fit.loglik],
        [rest.coef[slope], rest.se[slope], rest.loglik],
        1e-5,
    )
    assert (fit.fitted[data.g == level] == 0).all()
    assert_allclose(fit.fitted[data.g != level], rest.fitted, rtol=1e-5)
    assert (fit.residuals()[data.g == level] == 0).all()
    assert not (fit.se > 100).any()


def test_a_hurdles_zero_part_is_the_logistic_fit():
    fit = hurdle("inflated ~ x | z + g", DATA)
    plain = glm("inflated > 0 ~ z + g", DATA, family=binomial)
    assert_allclose(fit.coef.iloc[2:], plain.coef, rtol=1e-6)
    assert_allclose(fit.vcov("HC0").iloc[2:, 2:], plain.vcov("HC0"), rtol=1e-3, atol=1e-4)
    assert_allclose(1 - fit.predict(DATA, "prob", counts=0)[0], plain.fitted, rtol=1e-6)


def test_a_theta_that_vanishes_is_named():
    counts = stats.logser.ppf((np.arange(60) + 0.5) / 60, 0.8)
    fit = hurdle("y ~ 1", {"y": [0] * 20 + [1] * 30 + [*counts, 60]}, dist="negbin")
    assert fit.theta < 1e-6
    assert "theta has gone to 0" in str(fit.summary())
    assert fit.fitted[0] == pytest.approx((30 + counts.sum() + 60) / 111, rel=1e-4)


@pytest.mark.parametrize("fitter", [zeroinfl, hurdle])
def test_the_chances_of_the_counts_give_the_likelihood_and_the_mean(fitter):
    fit = fitter("inflated ~ x | z", DATA, dist="negbin", weights="w")
    chances = fit.predict(DATA, "prob", counts=range(400)).to_numpy()
    assert DATA.w @ np.log(chances[range(80), DATA.inflated]) == pytest.approx(fit.loglik)
    assert_allclose(chances @ np.arange(400), fit.fitted)
    assert_allclose(fit.coef, fit.update(weights=None, frequency="w").coef, rtol=1e-6)


def test_the_error_of_a_two_part_mean_has_its_closed_form():
    fit = zeroinfl("inflated ~ 1", DATA)
    zero, mean = fit.coef.iloc[1], DATA.inflated.mean()
    gradient = mean * np.array([1, -expit(zero)])
    assert fit.predict(se=True)["se"][0] == pytest.approx(np.sqrt(gradient @ fit.vcov() @ gradient))


def test_nearly_dependent_columns_keep_their_digits():
    data = DATA.assign(time=1.7e9 + 1e6 * DATA.z)
    raw = zeroinfl("inflated ~ time + I(time^2) | 1", data)
    centred = zeroinfl("inflated ~ I(time - 1.7e9) + I((time - 1.7e9)^2) | 1", data)
    assert_allclose(
        [raw.coef.iloc[2], raw.se.iloc[2]], [centred.coef.iloc[2], centred.se.iloc[2]], 1e-5
    )


def test_proportions_with_their_trials_as_weights():
    assert_allclose(
        glm_betabin("mixed / m ~ x", DATA, weights="m").se,
        glm_betabin("cbind(mixed, m - mixed) ~ x", DATA).se,
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: glm_betabin("event ~ x", DATA), "single trial"),
        (lambda: glm_betabin("mixed / m ~ x", DATA), "whole numbers"),
        (lambda: zeroinfl("amount ~ x", DATA), "whole numbers"),
        (lambda: zeroinfl("I(count + 1) ~ x", DATA), "no zeros"),
        (lambda: hurdle("I(0 * count) ~ x", DATA), "only zeros"),
        (lambda: hurdle("inflated ~ x", DATA, dist="gamma"), "dist= must be"),
        (lambda: hurdle("inflated ~ x", DATA, link="log"), "link= must be"),
        (
            lambda: hurdle("inflated ~ x", DATA).influence(),
            "leverage, which this kind of model does not have",
        ),
        (lambda: hurdle("inflated ~ x", DATA, weights="0 * w"), "zero weight"),
        (lambda: glm_nb("inflated ~ x", DATA, weights="0 * w"), "zero weight"),
        (
            lambda: glm("rare ~ x", DATA, family=binomial, method="firth", weights="0 * w"),
            "zero weight",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(GlmkitError, match=message):
        call()


def test_rows_with_no_trials_are_ignored():
    data = pd.concat([DATA, DATA.iloc[:3].assign(mixed=0, m=0)])
    fit, plain = (glm_betabin("cbind(mixed, m - mixed) ~ x", each) for each in (data, DATA))
    assert_allclose([*fit.se, fit.bic], [*plain.se, plain.bic])


def test_a_profile_that_levels_off_has_an_infinite_limit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = rng.negative_binomial(0.6, 0.6 / (0.6 + np.exp(0.5 + 0.4 * x)))
    limits = hurdle("y ~ x", {"x": x, "y": y}, dist="negbin").confint().to_numpy().ravel()
    assert limits[0] == -np.inf
    assert np.isfinite(limits[1:]).all()


def test_a_hurdle_cannot_give_the_counts_of_a_level_that_has_none():
    fit = hurdle("I(inflated * (g != 'd')) ~ g | z", DATA)
    assert fit.fitted.isna().equals(DATA.g == "d")
    assert "only zeros" in str(fit.summary())
    assert np.isfinite(fit.summary().residuals.values).all()
