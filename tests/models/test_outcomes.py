"""Ordinal, multinomial and beta regression, beyond their agreement with R."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import (
    GlmkitError,
    GlmkitWarning,
    anova,
    betareg,
    expit,
    glm,
    load,
    multinom,
    polr,
)
from glmkit.design import layout
from glmkit.solvers import climbing

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


def made(n=240, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), rng.choice(list("abc"), n)
    y = np.digitize(x + rng.logistic(size=n), [-1, 0, 1.2])
    share = rng.beta(9 * expit(x / 2), 9 * expit(-x / 2))
    words = np.array(["none", "mild", "bad", "worst"])[y]
    return pd.DataFrame({"x": x, "g": g, "y": y, "share": share, "words": words, "site": y + n % 7})


DATA = made()
FITS = [(polr, "y"), (multinom, "y"), (betareg, "share")]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10_000))
def test_two_levels_give_the_logistic_fit_with_its_separation(seed):
    data = made(14, seed).assign(y=lambda d: 1 * (d.y > 1))
    if data.y.nunique() < 2 or data.g.nunique() < 2:
        return
    plain = glm("y ~ x + g", data, family="binomial")
    ordinal, nominal = polr("y ~ x + g", data), multinom("y ~ x + g", data)
    assert_allclose([-ordinal.thresholds.iloc[0], *ordinal.coef], plain.coef, 1e-4, 1e-6)
    assert_allclose(nominal.coef, plain.coef, 1e-4, 1e-6)
    for fit in (ordinal, nominal):
        assert_allclose(fit.fitted[1], plain.fitted, atol=1e-6)
        assert fit.deviance == pytest.approx(plain.deviance, abs=1e-6)


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("outcome", [0, 2])
@pytest.mark.parametrize("level", ["a", "c"])
def test_an_empty_cell_has_no_chance(level, outcome, coded, monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "DENSE_MATRIX", 0 if coded else 1e9)
    data = DATA[(DATA.g != level) | (DATA.y != outcome)]
    with pytest.warns(GlmkitWarning, match="highest at infinity in g"):
        fit = multinom("y ~ g", data)
    new, shares = {"g": list("abc")}, pd.crosstab(data.g, data.y, normalize="index")
    found = fit.predict(new, se=True)
    assert_allclose(found["fit"], shares, rtol=1e-7)
    errors = np.sqrt((shares * (1 - shares)).div(data.g.value_counts(), axis=0))
    assert_allclose(found["se"], errors.where(shares > 0), rtol=1e-6)
    assert fit.separated == ["g"]
    means = fit.update("~ . + x").emmeans("x", at={"x": 0}).to_frame()["estimate"]
    assert_allclose(means, fit.update("~ . + x").predict(new | {"x": 0}).mean(), 1e-7)
    assert not (fit.se > 10).any()
    fit.save(tmp_path / "fit.json")
    assert load(tmp_path / "fit.json").predict(new, se=True).equals(found)


@pytest.mark.parametrize("level", ["a", "c"])
def test_a_group_at_the_top_leaves_the_rest_of_an_ordinal_fit_as_it_was(level, tmp_path):
    data = DATA.assign(y=DATA.y.where(DATA.g != level, 3))
    fit, rest = polr("y ~ x + g", data), polr("y ~ x + g", data[data.g != level])
    assert_allclose([fit.coef.x, fit.se.x, fit.loglik], [rest.coef.x, rest.se.x, rest.loglik], 1e-6)
    assert fit.coef["gc"] == (np.inf if level == "c" else -np.inf)
    assert (fit.fitted[data.g == level] == [0, 0, 0, 1]).all(axis=None)
    others = data[data.g != level]
    assert_allclose(fit.predict(others, se=True), rest.predict(others, se=True), 1e-5)
    means = [each.emmeans("x", at={"x": 0}).to_frame()["estimate"] for each in (fit, rest)]
    assert_allclose(*means, 1e-5)
    limit = fit.confint(parm="gc").to_numpy()
    (finite,) = limit[np.isfinite(limit)]
    assert fit.test({"gc": finite}, kind="lrt").p == pytest.approx(0.05, rel=1e-4)
    fit.save(tmp_path / "fit.json")
    assert load(tmp_path / "fit.json").predict(data).equals(fit.predict(data))


@pytest.mark.parametrize("fitter", [polr, multinom])
def test_complete_separation_predicts_the_data(fitter):
    data = DATA.assign(y=np.digitize(DATA.x, [-0.5, 0.5]))
    fit = fitter("y ~ x", data)
    assert np.isposinf(fit.coef.iloc[-1])
    assert (fit.fitted == np.eye(3)[data.y]).all(axis=None)
    assert fit.predict(type="class").tolist() == data.y.tolist()


def test_a_column_that_the_thresholds_explain_is_aliased(tmp_path):
    fit = polr("y ~ one + x + I(2 * x)", DATA.assign(one=3.0))
    assert fit.coef.isna().tolist() == [True, False, True]
    assert fit.aic == pytest.approx(polr("y ~ x", DATA).aic)
    fit.save(tmp_path / "fit.json")
    for each in (fit, load(tmp_path / "fit.json")):
        assert each.predict({"one": [3, 4], "x": 0}).isna().sum(axis=1).tolist() == [0, 4]


@pytest.mark.parametrize(("fitter", "response"), FITS)
def test_no_result_depends_on_a_columns_origin_or_scale(fitter, response):
    data = DATA.assign(time=1.7e9 + 1e5 * DATA.x, tiny=1e-12 * (DATA.g == "b"))
    raw = fitter(f"{response} ~ time + I(time^2) + tiny", data)
    plain = fitter(f"{response} ~ x + I(x^2) + I(g == 'b')", data)
    assert_allclose(raw.predict(data, se=True), plain.predict(data, se=True), 1e-5)
    assert_allclose(raw.drop1().to_frame().iloc[2:], plain.drop1().to_frame().iloc[2:], 1e-7)


@pytest.mark.parametrize(("fitter", "response"), FITS)
def test_a_start_from_a_sample_changes_nothing(fitter, response, monkeypatch):
    data = made(3000)
    usual = fitter(f"{response} ~ x + g", data)
    monkeypatch.setattr(climbing, "_SAMPLED", 1)
    fit = fitter(f"{response} ~ x + g", data)
    assert_allclose([*fit.coef, *fit.se], [*usual.coef, *usual.se], 1e-6)


@pytest.mark.parametrize(("fitter", "response"), FITS)
def test_partitions_give_the_same_fit(fitter, response):
    data = DATA.sort_values("y")  # so that no partition has every level
    frame = dd.from_pandas(data, npartitions=3, sort=False)
    lazy, fit = (fitter(f"{response} ~ x + g", each) for each in (frame, data))
    assert_allclose(lazy.vcov(cluster="site"), fit.vcov(cluster="site"), 1e-6, 1e-12)
    assert_allclose(lazy.predict(frame).compute(), fit.fitted, 1e-7)
    if fitter is not betareg:
        assert lazy.predict(type="class").compute().tolist() == fit.predict(type="class").tolist()


@pytest.mark.parametrize(("fitter", "response"), FITS)
def test_rows_of_zero_weight_take_no_part(fitter, response):
    data = DATA.assign(w=1.0 * (DATA.x > -1), y=np.digitize(DATA.x + DATA.share, [-0.8, 2]))
    link = {} if fitter is multinom else {"link": "cloglog"}
    data.loc[:2, ["x", "w", "y"]] = [-50, 0, 2]
    data.loc[3:30, "y"] = np.arange(28) % 3
    fit = fitter(f"{response} ~ x", data, weights="w", **link)
    rest = fitter(f"{response} ~ x", data[data.w > 0], **link)
    assert_allclose([*fit.coef, *fit.se, fit.bic], [*rest.coef, *rest.se, rest.bic], 1e-6)
    assert_allclose(fit.vcov("HC1"), rest.vcov("HC1"), 1e-5)


def test_the_order_comes_from_categories_the_formula_or_numbers():
    order = ["none", "unused", "mild", "bad", "worst"]
    data = DATA.assign(given=pd.Categorical(DATA.words, order, True), tens=DATA.y * 5.5)
    expected = polr("y ~ x", data)
    written = 'ordered(words, levels = c("none", "mild", "bad", "worst"))'
    for response in ("given", written, "tens", "factor(tens)", "ordered(y)"):
        assert_allclose(polr(f"{response} ~ x", data).thresholds, expected.thresholds)
    fit = polr("given ~ x", data)
    assert list(fit.thresholds.index) == ["none|mild", "mild|bad", "bad|worst"]
    new = {"x": [-9, np.nan, 9]}
    assert fit.predict(new, "class").fillna("?").tolist() == ["none", "?", "worst"]
    assert list(polr("tens ~ x", data).predict(new)) == [0, 5.5, 11, 16.5]


def test_a_binary_fit_predicts_its_class():
    fit = glm("y ~ x", {"y": ["no", "yes", "no", "yes"], "x": [1, 2, 3, 4]}, family="binomial")
    assert fit.predict(type="class").tolist() == ["no", "no", "yes", "yes"]


def test_the_reference_level_changes_no_probability_or_test():
    first, last = multinom("y ~ x + g", DATA), multinom("y ~ x + g", DATA, ref=3)
    assert_allclose(first.fitted, last.fitted, 1e-7)
    assert_allclose(last.predict(type="link")[0], -first.predict(type="link")[3], 1e-6)
    table = anova(last.update("~ x"), first).to_frame()
    assert table["LR stat."].iloc[1] == pytest.approx(first.drop1(test="LRT").to_frame().LRT["g"])


def test_the_test_of_proportional_odds_holds_its_level_and_finds_a_departure():
    fits = [polr("y ~ x + g", made(300, seed)) for seed in range(30)]
    for test in ("LRT", "Rao"):
        p = [fit.proportional_odds_test(test).to_frame()["Pr(>Chi)"]["<all>"] for fit in fits]
        assert stats.kstest(p, "uniform").pvalue > 0.01
    data = made(900).assign(y=lambda d: d.y.where((d.g != "b") | (d.y != 1) | (d.share > 0.6), 2))
    p = polr("y ~ x + g", data).proportional_odds_test().to_frame()["Pr(>Chi)"]
    assert p["g"] < 1e-4 < p["x"]


def test_slopes_that_would_cross_get_the_score_test():
    fit = polr("y ~ x + g", DATA[(DATA.g != "b") | (DATA.y != 1)])
    table = fit.proportional_odds_test()
    assert "Rao's for <all>, g," in str(table)
    assert table.to_frame().LRT["g"] == fit.proportional_odds_test("Rao").to_frame().Rao["g"]


@pytest.mark.parametrize("phi", [0.3, 1e3, 1e9])
def test_any_precision_is_recovered(phi):
    rng = np.random.default_rng(1)
    x = rng.normal(size=400)
    y = rng.beta(phi * expit(x / 2 - 1), phi * expit(1 - x / 2)).clip(1e-300, 1 - 1e-15)
    fit = betareg("y ~ x", {"x": x, "y": y})
    assert np.abs((fit.coef - [-1, 0.5, phi]) / fit.se).max() < 3.5
    assert fit.loglik == pytest.approx(fit.update("~ x | offset(0 * x)").loglik, rel=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: polr("words ~ x", DATA), r'ordered\(words, levels = c\("bad", "mild"'),
        (lambda: polr("ordered(words) ~ x", DATA), "no order"),
        (lambda: polr("factor(words, ordered = TRUE) ~ x", DATA), "no order"),
        (lambda: polr("words ~ x", DATA.astype({"words": "category"})), "no order"),
        (lambda: polr("y ~ x", DATA, subset="y == 1"), "at least two levels"),
        (lambda: polr("y ~ x", DATA, weights="1 * (y != 1)"), "zero weight"),
        (lambda: polr("y ~ x", DATA, link="log"), "link= must be"),
        (lambda: polr("x ~ g", made(600)), "600 distinct values"),
        (lambda: polr("y ~ x", DATA, link="probit").ratios(), "no ratio"),
        (lambda: polr("y ~ 1", DATA).proportional_odds_test(), "needs a term"),
        (lambda: polr("y ~ x", DATA).predict(type="class", se=True), "no standard error"),
        (lambda: multinom("x ~ g", DATA), "240 distinct values"),
        (lambda: multinom("words ~ x", DATA, ref="best"), "no level of the response"),
        (lambda: multinom("y ~ x", DATA, weights="0 * y"), "zero weight"),
        (lambda: betareg("pmax(share - 0.3, 0) ~ x", DATA), "exact 0.*quasibinomial"),
        (lambda: betareg("I(100 * share) ~ x", DATA), "between 0 and 1"),
        (lambda: betareg("words ~ x", DATA), "holds categories"),
        (lambda: betareg("I(0 * x + 0.3) ~ x", DATA), "exactly"),
        (lambda: betareg("ifelse(g == 'a', 0.3, share) ~ g | g", DATA), "exactly"),
        (lambda: betareg("share ~ x", DATA).predict(type="class"), "yes or no"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(GlmkitError, match=message):
        call()


def test_a_table_of_ratios_names_them_and_leaves_out_the_precision():
    table = betareg("share ~ x | g", DATA).table()
    assert len(table.to_frame()) == 1
    assert "Ratios of the mean's odds." in table.notes
    assert len(betareg("share ~ x | g", DATA).table(exponentiate=False).to_frame()) == 4
    assert polr("y ~ x", DATA).table().notes[0] == "Cumulative odds ratios of a higher level."


@pytest.mark.parametrize(("fitter", "response"), [(polr, "y"), (betareg, "share")])
def test_an_unknown_link_is_answered_with_those_that_the_model_takes(fitter, response):
    with pytest.raises(GlmkitError, match=r""""cloglog" or "cauchit"; got 'loglog'"""):
        fitter(f"{response} ~ x", DATA, link="loglog")


def test_multinom_refuses_a_measurement_but_not_a_table_of_counts():
    rows = pd.DataFrame({"y": np.arange(24), "n": 5})
    with pytest.raises(GlmkitError, match="24 distinct values in 24 observations"):
        multinom("y ~ 1", rows)
    assert_allclose(multinom("y ~ 1", rows, frequency="n").coef, 0, atol=1e-8)


def test_a_response_of_counts_by_level_is_told_how_to_give_them():
    with pytest.raises(GlmkitError, match=r"`cbind\(y, site\)` has several columns.*frequency="):
        multinom("cbind(y, site) ~ x", DATA)


def test_an_effect_plot_has_a_colour_for_each_outcome_and_dashes_for_each_group():
    ax = polr("y ~ x + g", DATA).plot_effects("x", by="g")
    styles = [(line.get_color(), line.get_linestyle()) for line in ax.lines]
    assert styles == [(f"C{level}", dashes) for level in range(4) for dashes in ("-", "--", ":")]
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1


def test_the_pseudo_r_squared_is_weighted_as_in_betareg():
    fit = betareg("share ~ x", DATA, weights="site")
    moments = np.cov(DATA.x, stats.logistic.ppf(DATA.share), aweights=DATA.site)
    expected = moments[0, 1] ** 2 / (moments[0, 0] * moments[1, 1])
    assert_allclose(fit.glance()["pseudo.r.squared"], expected)


@pytest.mark.parametrize(("in_c", "advice"), [("pqr", ['ref = "c"']), ("pr", [])])
def test_another_reference_is_advised_only_if_it_helps_every_equation(in_c, advice):
    seen = {"a": "p", "b": "pq", "c": in_c}
    rows = pd.DataFrame([(g, y) for g in seen for y in seen[g] * 3], columns=["g", "y"])
    assert re.findall(r'ref = "\w"', str(multinom("y ~ g", rows).summary())) == advice


def test_a_separated_level_leaves_the_others_chances_whatever_the_origin():
    data = pd.DataFrame(
        {
            "x": [0.8622, 0.7105, 0.0144, 1.3216, 0.807, 0.0403, 0.3228, -1.483],
            "z": [0.8428, 0.5359, -2.0483, 1.418, 0.6999, 0.669, -0.0553, -0.7881],
            "y": list("bbbbccca"),
            "w": [3, 1, 2, 2, 1, 1, 2, 2],
        }
    )
    others = glm("I(y == 'c') ~ x + z", data[:7], family="binomial", weights="w").fitted
    for origin in (0, 2e3, 2e4, 3e4, 1e5):
        moved = data.assign(x=data.x + origin)
        chances = multinom("y ~ x + z", moved, weights="w").predict(moved)
        assert_allclose(chances["c"], [*others, 0], atol=1e-6)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("fitter", [polr, multinom])
@pytest.mark.parametrize("site", ["0", "z"])
@pytest.mark.parametrize("outcome", [0, 2])
def test_means_leave_out_a_level_whose_outcome_is_always_the_same(fitter, site, outcome):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"arm": rng.choice(["a", "b"], 90), "site": rng.choice(["p", "q"], 90)})
    data["y"] = rng.integers(0, 3, 90)
    data.loc[:2, ["site", "y"]] = site, outcome
    means, without = (fitter("y ~ arm + site", rows).emmeans("arm") for rows in (data, data[3:]))
    pd.testing.assert_frame_equal(means.to_frame(), without.to_frame(), rtol=1e-5)
    assert f"leaves out site = '{site}'" in str(means)
