import numpy as np
import pytest
from made import DATA
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import GlmkitError, binomial, glm, glm_nb, lm, poisson


def test_goodness_of_fit_gives_chi_squared_tails():
    fit = glm("count ~ x", DATA, family=poisson, exposure="t")
    statistics = np.array([fit.deviance, (fit.residuals("pearson") ** 2).sum()])
    assert_allclose(
        fit.goodness_of_fit().to_frame().T, [statistics, [78, 78], stats.chi2.sf(statistics, 78)]
    )


@pytest.mark.parametrize(
    ("formula", "family", "reason"),
    [
        ("event ~ x", binomial, "0/1 data"),
        ("y ~ x", "gaussian", "estimated"),
        ("I(2 * rare * (z > 2)) ~ x", poisson, "below 1"),
        ("rare ~ x", poisson, "0/1 data"),
    ],
)
def test_goodness_of_fit_says_why_it_has_no_p_value(formula, family, reason):
    report = glm(formula, DATA, family=family).goodness_of_fit()
    assert report.to_frame()["p"].isna().all()
    assert reason in str(report)


def test_the_zero_test_is_van_den_broeks_without_covariates():
    fit, mean = glm("inflated ~ 1", DATA, family=poisson), DATA.inflated.mean()
    chance, result = np.exp(-mean), fit.zero_test()
    expected = ((DATA.inflated == 0).sum() - 80 * chance) ** 2 / (
        80 * chance * (1 - chance - mean * chance)
    )
    assert result.statistic**2 == pytest.approx(expected, rel=1e-5)
    assert (result.observed, result.expected) == pytest.approx(
        ((DATA.inflated == 0).sum(), 80 * chance)
    )


@pytest.mark.parametrize("weights", [None, "100 + 900 * (sin(40 * x) > 0)"])
def test_the_zero_test_is_standard_normal_under_the_model(weights):
    rng = np.random.default_rng(5)
    x = rng.normal(size=300)
    draws = (rng.negative_binomial(1.5, 1.5 / (1.5 + np.exp(1 + x / 2))) for _ in range(150))
    statistics = [
        glm_nb("y ~ x", {"x": x, "y": y}, weights=weights).zero_test().statistic for y in draws
    ]
    assert abs(np.mean(statistics)) < 0.25
    assert np.std(statistics) == pytest.approx(1, abs=0.15)


def test_proportions_are_tested_by_pearsons_statistic():
    fit = glm("cbind(mixed, m - mixed) ~ x", DATA, family=binomial)
    pearson = fit.goodness_of_fit().to_frame().loc["pearson"]
    assert fit.dispersion_test().p == pearson["p"]
    assert "glm_betabin" in str(fit.summary()).split("\n")[-1]
    with pytest.raises(GlmkitError, match="0/1 data"):
        glm("event ~ x", DATA, family=binomial).dispersion_test()


def test_the_link_test_of_a_linear_model_is_the_reset_test():
    fit = lm("y ~ x + z", DATA)
    larger = lm("y ~ x + z + I(f^2)", DATA.assign(f=fit.fitted))
    assert fit.link_test().p == pytest.approx(larger.summary().to_frame().iloc[-1, -1])
    assert "no test" in str(lm("y ~ g", DATA).link_test())


def test_checks_count_frequencies():
    fit = glm("spread ~ x + g", DATA, family=poisson, frequency="w")
    repeated = fit.update(data=DATA.loc[DATA.index.repeat(DATA.w)], frequency=None)
    for name in ("dispersion_test", "zero_test", "link_test"):
        assert getattr(fit, name)().statistic == pytest.approx(getattr(repeated, name)().statistic)
    assert_allclose(
        fit.influence(dfbetas=True), repeated.influence(dfbetas=True).groupby(level=0).first()
    )
    assert_allclose(fit.vif(), repeated.vif())
    assert fit.simulate(rng=1).equals(repeated.simulate(rng=1))


def test_weighted_rates_are_not_taken_for_counts():
    fit = glm("I(count / t) ~ x", DATA, family=poisson, weights="t")
    for call in (
        fit.dispersion_test,
        fit.zero_test,
        fit.simulate,
        lambda: fit.predict(interval="prediction"),
    ):
        with pytest.raises(GlmkitError, match="exposure="):
            call()


def test_the_zero_test_is_withheld_when_many_coefficients_would_bias_it():
    y = np.random.default_rng(2).poisson(2, 6000)
    result = glm(
        "y ~ factor(id)", {"y": y, "id": np.arange(6000) % 1000}, family=poisson
    ).zero_test()
    assert np.isnan(result.p)
    assert "too few rows" in str(result)
