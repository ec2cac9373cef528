import numpy as np
import pandas as pd
import pytest
from made import DATA
from numpy.testing import assert_allclose
from scipy import optimize, stats

from glmkit import Gamma, GlmkitError, binomial, datasets, glm, glm_nb, lm, model_matrix, poisson

CUT = stats.chi2.ppf(0.95, 1)
ARMS = {"x": [0] * 10 + [1] * 10, "y": [1] * 5 + [0] * 15}


def test_a_separated_coefficient_has_a_one_sided_interval():
    lower, upper = glm("y ~ x", ARMS, family=binomial).confint().loc["x"]
    held = glm("y ~ 1", ARMS, family=binomial, offset=upper * np.array(ARMS["x"]))
    assert lower == -np.inf
    assert held.deviance - 20 * np.log(2) == pytest.approx(CUT)


def test_no_events_at_all_give_the_closed_form():
    fit = glm("y ~ 1", {"y": [0] * 8}, family=poisson)
    assert_allclose(fit.confint(), [[-np.inf, np.log(CUT / 16)]])
    assert_allclose(fit.ratios().to_frame()[["ratio", "lower", "upper"]], [[0, 0, CUT / 16]])


def test_a_profile_stops_at_the_edge_of_the_valid_means():
    fit = glm("cbind(k, n) ~ 1", {"k": [10], "n": [0]}, family=binomial("log"))
    assert_allclose(fit.confint(), [[-CUT / 20, 0]], atol=1e-6)


def test_a_profile_is_solved_to_convergence():
    exact = optimize.brentq(
        lambda b: 2 * (3 * (np.log(3) - b) - 3 + np.exp(b)) - CUT, -3, 1, xtol=1e-14
    )
    assert glm("y ~ 1", {"y": [3]}, family=poisson).confint().iloc[0, 0] == pytest.approx(
        exact, abs=1e-8
    )


@pytest.mark.parametrize(
    ("response", "family", "title"),
    [
        ("event", binomial, "Odds"),
        ("event", binomial("log"), "Risk"),
        ("event", binomial("cloglog"), "Hazard"),
        ("count", "quasipoisson", "Rate"),
        ("amount", Gamma("log"), "Mean"),
    ],
)
def test_ratios_are_titled_by_family_and_link(response, family, title):
    fit = glm(f"{response} ~ h", DATA, family=family)
    table = fit.ratios().to_frame()
    assert str(fit.ratios()).startswith(f"{title} ratios")
    assert list(table) == ["ratio", "lower", "upper", "p"]
    assert_allclose(table[["lower", "upper"]], np.exp(fit.confint()))
    tidy = fit.tidy(conf_int=True, exponentiate=True)
    assert_allclose(tidy[["estimate", "conf.low", "conf.high", "p.value"]], table)


def test_clusters_are_aligned_with_the_rows_used():
    data = DATA.set_axis(DATA.index[::-1] * 3).assign(name=lambda d: d.site.astype(str))
    fit = lm("y ~ gappy", data, subset="z > 1.2")
    used = data.loc[fit.fitted.index]
    expected = lm("y ~ gappy", used).vcov(cluster="site")
    given = ["name", "~ site", data.site, data.site.sort_values(), used.site, used.site.to_numpy()]
    for cluster in [*given, data.site.tolist(), data.site + 2**60, data[["site"]], "I(site / 7)"]:
        assert_allclose(fit.vcov(cluster=cluster), expected)
    assert_allclose(fit.vcov(cluster="site + w"), fit.vcov(cluster=(data.site, "w")))
    assert "clustered (HC1) by site (12 clusters)" in str(fit.summary(cluster="site"))


def test_sandwiches_keep_their_digits_when_columns_are_nearly_dependent():
    data = DATA.assign(time=1.7e9 + 1e5 * DATA.z)
    raw = lm("y ~ time + I(time^2)", data)
    centred = lm("y ~ I(time - 1.7e9) + I((time - 1.7e9)^2)", data)
    for choice in ({"vcov": "HC3"}, {"cluster": "site"}, {"lags": 2}):
        assert raw.vcov(**choice).iloc[2, 2] == pytest.approx(
            centred.vcov(**choice).iloc[2, 2], rel=1e-5, abs=0
        )


def test_rows_of_zero_weight_take_no_part_in_a_sandwich():
    fit = lm("y ~ x", DATA, weights="some")
    without = lm("y ~ x", DATA.query("some > 0"), weights="some")
    for choice in ({"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": "site"}, {"lags": 2}):
        assert_allclose(fit.vcov(**choice), without.vcov(**choice))


def test_newey_west_takes_lags_longer_than_a_tile():
    fit = lm("y ~ x", DATA)
    x = model_matrix("~ x", DATA).to_numpy()
    scores, bread = x * fit.residuals().to_numpy()[:, None], np.linalg.inv(x.T @ x)
    for lags in (0, 79):
        kernel = (1 - np.abs(np.subtract.outer(range(80), range(80))) / (lags + 1)).clip(0)
        assert_allclose(fit.vcov(lags=lags), bread @ scores.T @ kernel @ scores @ bread)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.vcov("HC9"), "vcov= must be one of"),
        (lambda m: m.vcov("NW", cluster="site"), "cluster= goes with"),
        (lambda m: m.vcov(cluster="gappy"), "gappy is missing in 3"),
        (lambda m: m.vcov(cluster="sight"), "no column 'sight'"),
        (lambda m: m.vcov(cluster=[1, 2, 3, 4]), "4 values"),
        (lambda m: m.vcov(cluster=np.ones(80)), "one cluster"),
        (lambda m: m.vcov(cluster=pd.Series(range(80), range(5, 85))), "index"),
        (lambda m: m.vcov(lags=-1), "whole number"),
        (lambda m: m.confint(95), "between 0 and 1"),
        (lambda m: m.confint(parm="q"), "no coefficient 'q'"),
        (lambda m: m.confint(method="profile", vcov="HC0"), "robust"),
        (lambda m: m.ratios(), "no ratio"),
        (lambda m: m.update(". ~ . + I(z == max(z))").vcov("HC3"), "leverage of 1"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(GlmkitError, match=message):
        call(glm("y ~ x", DATA))


def test_a_negative_binomial_p_value_inverts_the_interval_beside_it():
    fit = glm_nb("number ~ treat + age", datasets.load("polyps"))
    p = fit.ratios().to_frame()["p"]["age"]
    assert fit.tidy(conf_int=True)["p.value"].iloc[-1] == pytest.approx(p)
    assert fit.confint(1 - p, parm="age").iloc[0, 1] == pytest.approx(0, abs=1e-7)
