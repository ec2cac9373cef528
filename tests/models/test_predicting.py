import numpy as np
import pandas as pd
import polars as pl
import pytest
from made import DATA
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import (
    Gamma,
    GlmkitError,
    binomial,
    expit,
    from_coefficients,
    glm,
    glm_betabin,
    glm_nb,
    lm,
    logit,
    odds,
    poisson,
    probability,
)

RATES = glm("count ~ gappy + g", DATA, family=poisson, exposure="t")


def test_there_is_one_row_for_each_new_row():
    new = DATA.iloc[:5].set_axis(list("aabcd"))
    found = RATES.predict(new, se=True)
    assert list(found) == ["fit", "se", "lower", "upper"]
    assert found.index.equals(new.index)
    assert found.isna().all(axis=1).tolist() == [False, False, True, False, False]
    assert_allclose(RATES.predict(pl.from_pandas(new)), found["fit"])
    assert RATES.predict(new.iloc[:0], se=True).shape == (0, 4)
    assert RATES.predict(new.iloc[[2]]).isna().all()
    assert RATES.predict().equals(RATES.fitted)


def test_offsets_are_carried_or_missed():
    new = {"gappy": [0.5], "g": ["b"]}
    assert_allclose(RATES.predict(new | {"t": 6}), 6 * RATES.predict(new, exposure=1))
    arrays = RATES.update(exposure=DATA.t.to_numpy())
    assert_allclose(arrays.predict(new, exposure=[6]), RATES.predict(new | {"t": 6}))
    assert_allclose(arrays.emmeans("g").to_frame(), RATES.emmeans("g").to_frame())
    assert arrays.marginal_effects().to_frame().equals(RATES.marginal_effects().to_frame())
    in_formula = glm("count ~ g + offset(log(t))", DATA, family=poisson)
    for call, message in [
        (lambda: RATES.predict(new), "no column 't'"),
        (lambda: arrays.predict(new), "given as an array"),
        (lambda: in_formula.predict(new | {"t": 1}, exposure=2), "second offset"),
        (lambda: RATES.predict(new | {"t": 1, "g": "q"}), "has not seen"),
        (lambda: RATES.predict(type="odds"), "type= must be one of"),
        (lambda: RATES.emmeans("count"), "not one of the data's columns"),
    ]:
        with pytest.raises(GlmkitError, match=message):
            call()


def test_rows_and_means_that_cannot_be_estimated_are_nan():
    fit = lm("y ~ g * h", DATA.query("g != 'a' or h != 'no'"))
    assert fit.predict({"g": ["a", "a"], "h": ["no", "yes"]}).isna().tolist() == [True, False]
    means = fit.emmeans("g")
    assert means.to_frame()["estimate"].isna().tolist() == [True, False, False, False]
    assert means.pairs().to_frame()["p"].isna().tolist() == [True] * 3 + [False] * 3


def test_separated_rows_and_means_are_at_their_limits():
    fit = glm("rare ~ x + g", DATA, family=binomial)
    rest = glm("rare ~ x + g", DATA.query("g != 'd'"), family=binomial)
    found = fit.predict({"x": 0.3, "g": ["d", "b"]}, se=True)
    assert found["fit"][0] == 0
    assert_allclose(found.iloc[[1]], rest.predict({"x": [0.3], "g": "b"}, se=True), rtol=1e-5)
    assert fit.emmeans("g").to_frame().loc["d", "estimate"] == 0


def test_an_interval_stays_in_order_under_a_falling_link():
    found = glm("amount ~ x", DATA, family=Gamma).predict({"x": [0, 4.5]}, interval="confidence")
    assert (found["lower"] < found["fit"]).all()
    assert (found["fit"] < found["upper"]).all()


def test_prediction_intervals_become_the_distributions_quantiles():
    def ends(fit, **given):
        return fit.predict({"x": [0]}, interval="prediction", level=0.9, **given).iloc[0, 2:]

    many, tails = {"frequency": "w * 1e6"}, [0.05, 0.95]
    fit = glm_nb("spread ~ 1", DATA, **many)
    assert_allclose(
        ends(fit), stats.nbinom.ppf(tails, fit.theta, fit.theta / (fit.theta + fit.fitted[0]))
    )
    fit = glm("amount ~ 1", DATA, family=Gamma, **many)
    distribution = stats.gamma(1 / fit.dispersion, scale=fit.fitted[0] * fit.dispersion)
    assert_allclose(ends(fit), distribution.ppf(tails), rtol=1e-5)
    fit = glm_betabin("cbind(mixed, m - mixed) ~ 1", DATA, **many)
    a, b = np.array([fit.fitted[0], 1 - fit.fitted[0]]) * (1 / fit.rho - 1)
    assert_allclose(ends(fit, weights=40), stats.betabinom.ppf(tails, 40, a, b) / 40)
    with pytest.raises(GlmkitError, match="weights="):
        ends(fit)


def test_prediction_intervals_allow_for_the_error_of_the_estimate():
    fit = glm("y ~ 1", {"y": [1000]}, family=poisson)
    lower, upper = fit.predict(interval="prediction").iloc[0, 2:]
    assert upper - lower == pytest.approx(2 * 1.96 * np.sqrt(2000), rel=0.02)


def test_marginal_effects_have_their_closed_forms():
    fit = glm("event ~ h", DATA, family=binomial)
    risks, sizes = DATA.groupby("h").event.mean(), DATA.groupby("h").size()
    found = fit.marginal_effects().to_frame().loc["h"]
    assert found["estimate"] == pytest.approx(risks["yes"] - risks["no"])
    assert found["se"] == pytest.approx(np.sqrt((risks * (1 - risks) / sizes).sum()), rel=1e-4)
    fit = lm("y ~ x + I(x^2) + log(z) + cut(t, c(0, 2, 5))", DATA)
    found = fit.marginal_effects().to_frame()
    slope = np.array([0, 1, 2 * DATA.x.mean(), 0, 0])
    expected = [slope @ fit.coef, fit.coef.iloc[3] * (1 / DATA.z).mean(), fit.coef.iloc[4]]
    assert_allclose(found["estimate"], expected, rtol=1e-5)
    assert found["se"]["x"] == pytest.approx(np.sqrt(slope @ fit.vcov() @ slope), rel=1e-5)


def test_emmeans_reads_r_specs_and_levels_made_in_the_formula():
    fit = lm("log(amount) ~ factor(w) * h + relevel(factor(g), 'c')", DATA)
    assert fit.emmeans("~ w | h") == fit.emmeans("w", by="h")
    assert list(fit.emmeans("g").to_frame().index) == ["c", "a", "b", "d"]
    cells = fit.predict({"w": 2, "h": "no", "g": list("abcd")})
    assert fit.emmeans(["w", "h"]).to_frame().loc[(2, "no"), "estimate"] == pytest.approx(
        np.exp(cells.mean())
    )


def test_a_published_model_predicts():
    model = from_coefficients("~ age", {"(Intercept)": 0.5, "age": 0.02}, family=binomial)
    assert model.predict({"age": [30]}).item() == pytest.approx(expit(1.1))
    copy = from_coefficients(RATES.formula, RATES.coef, family=poisson, levels={"g": list("abcd")})
    assert_allclose(copy.predict(DATA, exposure="t"), RATES.predict(DATA))
    assert "age" in repr(model)
    for call in (model.summary, model.confint, lambda: model.predict({"age": [1]}, se=True)):
        with pytest.raises(GlmkitError, match="no covariance"):
            call()


def test_odds_and_logits_keep_labels_and_refuse_nonsense():
    chances = pd.Series([0, 0.2, 1, None], list("abcd"), "Float64", "risk")
    pd.testing.assert_series_equal(probability(odds(chances)), chances.astype(float))
    pd.testing.assert_series_equal(expit(logit(chances)), chances.astype(float))
    assert odds(np.array([[0.2]])).tolist() == [[0.25]]
    for call in (lambda: odds(20), lambda: probability([-1]), lambda: logit("a")):
        with pytest.raises(GlmkitError):
            call()


@pytest.mark.parametrize(
    ("response", "undo"),
    [
        ("log(count + 1)", np.expm1),
        ("log1p(count)", np.expm1),
        ("log10(amount)", lambda eta: 10**eta),
        ("sqrt(0.5 + count)", lambda eta: eta**2 - 0.5),
    ],
)
def test_emmeans_undoes_a_transformed_response(response, undo):
    fit, ends = lm(f"{response} ~ g", DATA), ["estimate", "lower", "upper"]
    assert_allclose(
        fit.emmeans("g").to_frame()[ends], undo(fit.emmeans("g", type="link").to_frame()[ends])
    )


def test_tukeys_method_counts_only_the_means_that_exist():
    pairs = lm("y ~ g * h", DATA.query("g != 'a' or h != 'no'")).emmeans("g", by="h").pairs()
    row = pairs.to_frame().loc[("b - c", "no")]
    assert row["p"] == pytest.approx(
        stats.studentized_range.sf(abs(row["statistic"]) * 2**0.5, 3, row["df"])
    )


def test_there_are_no_limits_or_slopes_where_they_have_no_meaning():
    assert glm("amount ~ x", DATA, family=Gamma).predict({"x": [50]}, se=True)["lower"].isna().all()
    effects = lm("y ~ sqrt(some) + floor(z) + ns(x, 3)", DATA).marginal_effects().to_frame()
    assert effects["estimate"].isna().tolist() == [True, True, False]


def test_emmeans_gives_rates_whichever_way_the_offset_came():
    written = glm("count ~ gappy + g + offset(log(t))", DATA, family=poisson)
    assert_allclose(
        written.emmeans("g", offset=0).to_frame(), RATES.emmeans("g", exposure=1).to_frame()
    )


def test_a_term_too_large_for_its_covariance_is_refused():
    data = {"y": np.sin(np.arange(40_000)), "id": np.arange(40_000) % 20_000}
    with pytest.raises(GlmkitError, match="limit is 10,000"):
        lm("y ~ factor(id)", data).predict({"id": [1]}, "terms", se=True)
