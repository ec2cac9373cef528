"""glmer and glmer_nb against glmmTMB, lme4 and direct integration (see fixtures/make_glmer.R)."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import glmkit
from glmkit import ConvergenceError, GlmkitError, GlmkitWarning, anova, glm, glmer, glmer_nb

R = json.loads((Path(__file__).parents[1] / "fixtures" / "glmer.json").read_text())
d = pd.DataFrame(R["data"])


@cache
def crossed():
    return glmer(R["after"]["formula"], d, family="binomial")


def sdcor(fit):
    return fit.varcorr().to_frame().query("grp != 'Residual'")["sdcor"]


@pytest.mark.parametrize("case", R["fits"], ids=lambda c: f"{c['formula']} {c['link']}")
def test_fits_match_r(case):
    keywords = {"nAGQ": case.get("nAGQ"), "weights": case.get("weights")}
    if case["family"] == "nbinom2":
        fit = glmer_nb(case["formula"], d, **keywords)
        assert fit.theta == pytest.approx(case["shape"], rel=1e-4)
    else:
        family = getattr(glmkit, case["family"])(case["link"])
        fit = glmer(case["formula"], d, family=family, **keywords)
        assert fit.sigma**-2 == pytest.approx(case["shape"] or 1, rel=1e-4)
    assert_allclose(fit.coef, case["coef"], atol=5e-5)
    assert_allclose(fit.se, case["se"], rtol=1e-4)
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6 if case.get("nAGQ") else 3e-5)
    assert_allclose(np.sort(sdcor(fit)), np.sort(case["sdcor"]), rtol=2e-4)


def test_printed_text_is_lme4s():
    def lines(text):
        return [line.rstrip() for line in text]

    assert lines(str(crossed().summary()).split("\n")) == lines(R["after"]["summary"])
    assert str(crossed().varcorr()).split("\n") == R["after"]["varcorr"]


def test_values_after_the_fit_are_lme4s():
    fit, expected = crossed(), R["after"]
    found = {
        **fit.ranef().to_frame()[["condval", "condsd"]].to_dict("list"),
        "fitted": fit.fitted[:6],
        "pearson": fit.residuals("pearson")[:6],
        "zero": fit.predict(d[["x", "f"]][:6], random="zero"),
        "drop1": fit.drop1(test="Chisq").to_frame()["LRT"][1:],
    }
    for name, values in found.items():
        assert_allclose(values, expected[name], atol=2e-6, err_msg=name)


def test_profiles_are_lme4s():
    fit = glmer("count ~ x + (1 | g)", d, family="poisson", nAGQ=1)
    sd = fit.varcorr(interval=True).to_frame()[["lower", "upper"]]
    assert_allclose(
        np.vstack([sd, fit.confint(method="profile")]), R["after"]["profile"], atol=1e-4
    )


def test_more_points_than_the_default_change_nothing():
    fit = glmer("event ~ x + (1 | g)", d, family="binomial")
    finer = fit.update(nAGQ=101)
    assert "Quadrature, nAGQ = 101)" in str(finer.summary())
    assert_allclose([*fit.coef, *fit.se, fit.loglik], [*finer.coef, *finer.se, finer.loglik], 2e-5)


@pytest.mark.parametrize("terms", ["(1 + x | g)", "(1 + x | g) + (1 | other)"])
def test_scale_origin_and_order_change_nothing(terms):
    fit = glmer(f"count ~ x + {terms}", d, family="poisson")
    moved = d.assign(x=1e7 * (d.x + 1e5), g=d.g.astype(str)).iloc[::-1]
    other = fit.update(data=moved)
    assert other.loglik == pytest.approx(fit.loglik, abs=1e-5)
    assert_allclose(
        [other.coef["x"] * 1e7, other.se["x"] * 1e7], [fit.coef["x"], fit.se["x"]], 1e-4
    )
    assert_allclose(other.predict(se=True).loc[d.index], fit.predict(se=True), rtol=1e-4)


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | other)"])
def test_zero_weights_and_aliased_columns_are_left_out(terms):
    some = d.assign(w=1.0 * (d.g > 2) * (d.m > 3), twice=2 * d.x)
    fit = glmer(f"amount ~ x + twice + {terms}", some, family="Gamma", weights="w")
    plain = glmer(f"amount ~ x + {terms}", some.query("w > 0"), family="Gamma")
    assert_allclose(fit.coef, [*plain.coef, np.nan], rtol=1e-5)
    assert fit.loglik == pytest.approx(plain.loglik)


def test_a_variance_of_zero_is_exact_and_gives_the_glm():
    data = d.assign(pair=d.groupby("event").cumcount() % 2)
    fit, plain = (
        glmer("event ~ x + (1 | pair)", data, family="binomial"),
        glm("event ~ x", data, family="binomial"),
    )
    assert (fit.is_singular, list(sdcor(fit)), fit.icc) == (True, [0], 0)
    assert_allclose([*fit.coef, fit.loglik], [*plain.coef, plain.loglik], rtol=1e-7)
    assert fit.summary().notes == (
        "Note: singular fit: the variance of (Intercept) for pair is zero. "
        "Try the model without (1 | pair).",
    )


def test_a_correlation_of_one_is_exact():
    data = d.assign(y=np.rint(np.exp(3 + (d.g - 9) / 20 * (1 - d.x / 2))))
    fit = glmer("y ~ x + (x | g)", data, family="poisson")
    assert sdcor(fit).iloc[2] == -1
    assert fit.summary().notes == (
        "Note: singular fit: the correlation of (Intercept) and x for g is -1. "
        "Try (x || g) or (1 | g).",
    )


def test_theta_reaches_the_poisson():
    data = d.assign(y=np.rint(np.exp(2 + (d.g - 9) / 10)))
    fit, poisson = (
        glmer_nb("y ~ x + (1 | g)", data),
        glmer("y ~ x + (1 | g)", data, family="poisson"),
    )
    assert fit.theta == np.inf
    assert_allclose([*fit.se, fit.loglik], [*poisson.se, poisson.loglik], rtol=1e-5)


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | other)"])
def test_separated_rows_are_set_aside(terms):
    data = d.assign(event=d.event * (d.f != "w"))
    with pytest.warns(GlmkitWarning, match="separated by f"):
        fit = glmer(f"event ~ x + f + {terms}", data, family="binomial")
    rest = fit.update(data=data.query("f != 'w'"))
    assert_allclose(fit.coef, [*rest.coef, -np.inf], rtol=1e-5)
    assert fit.loglik == pytest.approx(rest.loglik)


def test_complete_separation_leaves_no_variance():
    with pytest.warns(GlmkitWarning, match="separated by x"):
        fit = glmer("I(x > 0) ~ x + (1 | g)", d, family="binomial")
    assert (fit.coef["x"], fit.loglik, fit.is_singular) == (np.inf, pytest.approx(0), True)


def test_anova_uses_one_approximation_and_allows_for_the_boundary():
    small = glmer("event ~ x + (1 | g)", d, family="binomial")
    large, plain = small.update(". ~ . + (1 | other)"), glm("event ~ x", d, family="binomial")
    table = anova(plain, small, large).to_frame()
    assert_allclose(table["logLik"], [plain.loglik, small.update(nAGQ=1).loglik, large.loglik])
    halved = glmkit.core.tails.chi2_tail(table["Chisq"].to_numpy()[1:], 1) / 2
    assert_allclose(table["Pr(>Chisq)"][1:], halved)
    assert anova(plain, small).to_frame()["logLik"].iloc[1] == small.loglik
    with pytest.raises(GlmkitError, match="not nested"):
        anova(small, glmer("event ~ x + f + (1 | other)", d, family="binomial"))


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g/inner)"])
def test_clustered_errors_are_those_of_each_groups_influence(terms):
    """With many copies of the data, one more copy of a group moves the estimates by its score."""
    data, copies = d[d.g <= 5], 40
    fit = glmer_nb(f"spread ~ x + {terms}", data, nAGQ=1)
    many = pd.concat(data.assign(g=data.g + 10 * i) for i in range(1, copies + 1))
    moves = np.array(
        [fit.update(data=pd.concat([many, own])).coef - fit.coef for _, own in data.groupby("g")]
    )
    expected = np.sqrt((moves**2).sum(axis=0) * 5 / 4) * copies
    assert_allclose(np.sqrt(np.diag(fit.vcov(cluster="g"))), expected, rtol=0.02)
    with pytest.raises(GlmkitError, match="lies in several clusters"):
        fit.vcov(cluster="other")


def precise_counts(size):
    rng, g, h = np.random.default_rng(1), np.repeat(np.arange(12), 4), np.tile(np.arange(4), 12)
    x, w, b, c = (rng.normal(size=n) for n in (48, 12, 12, 4))
    means = np.exp(0.3 * x + 0.2 * w[g] + 0.4 * b[g])
    crossed = means * np.exp(0.3 * c[h])
    counts = {"one": np.round(size * means), "two": np.round(size * crossed)}
    return pd.DataFrame({"g": g, "h": h, "x": x, "w": w[g], "level": 0.4 * b[g], **counts})


@pytest.mark.parametrize("points", [1, None])
def test_huge_counts_give_the_errors_of_a_regression_on_the_groups(points):
    data = precise_counts(1e11)
    fit = glmer("one ~ x + w + (1 | g)", data, family="poisson", nAGQ=points)
    known = glmkit.lm("level ~ w", data.drop_duplicates("g"))
    assert_allclose(fit.se[["(Intercept)", "w"]], known.se * np.sqrt(10 / 12), rtol=1e-4)


def test_huge_counts_with_crossed_factors_keep_their_errors_or_are_refused():
    def fit(size):
        return glmer("two ~ x + w + (1 | g) + (1 | h)", precise_counts(size), family="poisson")

    assert_allclose(fit(1e11).se.drop("x"), fit(1e6).se.drop("x"), rtol=1e-3)
    with pytest.raises(ConvergenceError, match="a million times more closely"):
        fit(1e13)


def test_dask_gives_the_same_fit_with_one_factor():
    dd = pytest.importorskip("dask.dataframe")
    parts = dd.from_pandas(d, npartitions=3)
    fit, whole = (glmer("count ~ x + (1 | g)", data, family="poisson") for data in (parts, d))
    assert_allclose([*fit.coef, *fit.se, fit.loglik], [*whole.coef, *whole.se, whole.loglik], 1e-6)
    assert_allclose(fit.ranef().se["g"], whole.ranef().se["g"], rtol=1e-6)
    assert_allclose(fit.predict(parts).compute(), whole.fitted, rtol=1e-6)
    with pytest.raises(
        GlmkitError, match="takes one grouping factor, and this model has 2: g, other"
    ):
        glmer("count ~ x + (1 | g) + (1 | other)", parts, family="poisson")


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("event ~ x", {}, r"needs a random term.*glm\(\)"),
        ("event ~ x + (1 | g)", {"family": None}, "lmer"),
        ("amount ~ x + (1 | g)", {"family": "gaussian"}, "lmer"),
        ("count ~ x + (1 | g)", {"family": "quasipoisson"}, "glmer_nb"),
        ("event ~ x + (1 | g)", {"nAGQ": 0}, "whole number from 1"),
        ("event ~ (1 | g) + (1 | other)", {"nAGQ": 5}, "needs one grouping factor"),
        ("event ~ (f | g)", {"nAGQ": 25}, "limit of 10,000 nodes"),
        ("event ~ x + (1 | g)", {"subset": "g == 1"}, "only one level"),
        ("event ~ x + (1 | row)", {}, "one yes/no outcome"),
        ("I(g > 9) ~ x + (1 | g)", {}, "never varies within a level of g"),
        ("event ~ f + (1 | f)", {}, "its own intercept"),
        ("event ~ (1 | g) + (1 | I(-g))", {}, "group the rows alike"),
        ("event ~ (1 + I(g > 9) | g)", {}, "cannot tell apart"),
    ],
)
def test_refusals_say_why(formula, keywords, words):
    with pytest.raises(GlmkitError, match=words):
        glmer(formula, d.assign(row=d.index), **{"family": "binomial"} | keywords)


def test_a_likelihood_with_no_maximum_raises():
    exact = d.assign(y=np.exp(expit(d.g / 5) + d.x))
    with pytest.raises(ConvergenceError, match="fitted exactly"):
        glmer("y ~ x + (1 | g)", exact, family=glmkit.Gamma("log"), nAGQ=1)


@pytest.mark.parametrize("link", ["sqrt", "identity"])
@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | h)"])
def test_groups_whose_means_reach_the_links_bound_are_refused(link, terms):
    rng, g = np.random.default_rng(0), np.arange(60) // 10
    x = rng.normal(size=60)
    y = rng.poisson(np.array([0, 0, 1, 5, 20, 40])[g] * np.exp(x))
    data = pd.DataFrame({"y": y, "x": x, "g": g, "h": np.arange(60) % 5})
    with pytest.raises(ConvergenceError, match="edge of their range"):
        glmer(f"y ~ x + {terms}", data, family=glmkit.poisson(link))


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_marginal_means_do_not_depend_on_how_many_rows_are_predicted(link):
    fit = glmer("I(count > 1) ~ x + (1 | g)", d, family=glmkit.binomial(link))
    new = pd.DataFrame({"x": np.linspace(-3, 3, 5000)})
    many = fit.predict(new, random="marginal", se=True)[::100]
    assert_allclose(many, fit.predict(new[::100], random="marginal", se=True), rtol=1e-9)
