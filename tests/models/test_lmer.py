"""lmer against lmerTest, and against what must hold whatever R says."""

import json

import numpy as np
import pandas as pd
import pytest
from made import FIXTURES
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import DataError, FormulaError, GlmkitError, LimitError, anova, lm, lmer, load

R = json.loads((FIXTURES / "lmer.json").read_text())
DATA = pd.DataFrame(R["data"])
SLOPES = "y ~ x + arm + (x | g)"


def fit_of(case):
    return lmer(case["formula"], DATA, REML=case["REML"], weights=case["weights"])


def sdcor(fit):
    return fit.varcorr().to_frame()["sdcor"]


def assert_same_fit(fit, other, rtol=1e-6):
    pd.testing.assert_frame_equal(fit.tidy(), other.tidy(), rtol=rtol)
    assert_allclose(sdcor(fit), sdcor(other), rtol=rtol)
    assert fit.loglik == pytest.approx(other.loglik, abs=1e-7)


@pytest.mark.parametrize("case", R["fits"], ids=lambda case: case["formula"])
def test_matches_lmertest(case):
    fit = fit_of(case)
    assert_allclose(fit.coef, case["coef"], rtol=1e-5, atol=1e-6)
    assert_allclose(fit.se, case["se"], rtol=1e-4)
    assert_allclose(fit.tidy()["df"], case["df"], rtol=1e-3)
    assert_allclose([fit.loglik, fit.aic], [case["loglik"], case["aic"]], rtol=1e-9)
    assert_allclose(sdcor(fit), case["sdcor"], rtol=1e-4, atol=1e-5)
    assert_allclose(fit.fitted[:5], case["fitted"], rtol=1e-4)
    assert fit.is_singular == case["singular"]
    for kind, table in enumerate(case["anova"], 1):
        found = fit.anova(type=kind).to_frame()
        for name, values in table.items():
            assert_allclose(found[name], values, rtol=1e-3, err_msg=f"type {kind}, {name}")


@pytest.mark.parametrize("case", R["fits"][:2], ids=lambda case: case["formula"])
def test_profiles_match_lme4(case):
    fit = fit_of(case)
    components = fit.varcorr(interval=True).to_frame()[["lower", "upper"]].to_numpy()
    found = np.vstack([components, fit.confint(method="profile")])
    assert_allclose(found, case["profile"], rtol=1e-3, atol=1e-3)


def test_a_variance_that_may_be_zero_allows_any_correlation():
    limits = lmer("y ~ x + (z | h)", DATA).varcorr(interval=True).to_frame()
    assert limits["lower"][1] == 0
    assert limits.loc[2, ["lower", "upper"]].tolist() == [-1, 1]


def test_type_2_takes_a_nested_term_to_contain_its_parent():
    fit = lmer("y ~ arm / f + (1 | g)", DATA)  # lmerTest tests arm at the first level of f
    first, second = (fit.anova(type=kind).to_frame().loc["arm"] for kind in (1, 2))
    assert_allclose(second, first)


def test_anova_is_of_type_3_as_in_lmertest():
    fit = lmer("y ~ f * arm + x + (1 | g)", DATA)
    assert fit.anova() == anova(fit) == fit.anova(type=3) != fit.anova(type=1)


def test_new_rows_without_their_groups_are_pointed_to_random():
    fit, row = lmer("y ~ x + (1 | s/g)", DATA), {"x": [1.0], "s": [1]}
    with pytest.raises(FormulaError, match=r"no column 'g'.*random=\"marginal\""):
        fit.predict(row)
    assert fit.predict(row, random="marginal").item() == pytest.approx(fit.coef.sum())


def test_times_that_differ_are_never_one_group():
    fit = lmer(SLOPES, DATA.assign(g=pd.to_datetime(DATA.g * 1001, unit="us")))
    assert fit.loglik == pytest.approx(lmer(SLOPES, DATA).loglik)
    with pytest.raises(DataError, match="under a millisecond"):
        lmer(SLOPES, DATA.assign(g=pd.to_datetime(DATA.g * 500, unit="us")))


def test_a_residual_variance_of_zero_is_named():
    rng, g, x = np.random.default_rng(6), np.arange(20) // 2, np.arange(20) % 2
    y = rng.normal(size=10)[g] * (1 + x) + x * rng.normal(size=10)[g]
    fit = lmer("y ~ x + (x || g)", {"y": y, "x": x, "g": g})
    assert fit.sigma < 0.01
    assert "residual variance is in effect zero" in str(fit.summary())


def test_means_and_contrasts_have_satterthwaites_df():
    fit = lmer("y ~ f * arm + x + (1 | g)", DATA)
    means = fit.emmeans("arm").to_frame()
    for name, values in R["means"].items():
        assert_allclose(means[name], values, rtol=1e-4)
    result = fit.test("fb = 0, armnone = x")
    assert result.statistic == pytest.approx(R["contrast"]["F value"], rel=1e-4)
    assert result.p == pytest.approx(R["contrast"]["Pr(>F)"], rel=1e-3)


def test_a_prediction_has_the_interval_of_the_same_contrast():
    fit, new = lmer(SLOPES, DATA), pd.DataFrame({"x": [0], "arm": ["drug"]})
    found = fit.predict(new, interval="confidence", random="zero")[["lower", "upper"]]
    assert_allclose(found, fit.confint()[:1])


@pytest.mark.parametrize(
    ("name", "show"),
    [
        ("summary", lambda d: lmer(SLOPES, d).summary()),
        ("ml", lambda d: lmer("y ~ arm + (1 | g) + (1 | h)", d, REML=False).summary()),
        ("anova", lambda d: lmer("y ~ f * arm + x + (1 | g)", d).anova(type=3)),
    ],
)
def test_prints_as_lmertest_does(name, show):
    lines = str(show(DATA)).splitlines()
    assert [line.rstrip() for line in lines] == [line.rstrip() for line in R["printed"][name]]


def test_fixed_effects_are_compared_by_maximum_likelihood():
    fit = lmer(SLOPES, DATA)
    dropped = fit.drop1(test="LRT").to_frame()
    assert_allclose(dropped["AIC"], R["dropped"]["AIC"], rtol=1e-8)
    ratio = R["dropped"]["LRT"][2]
    smaller = fit.update(". ~ . - arm")
    assert dropped["LRT"]["arm"] == pytest.approx(ratio, rel=1e-6)
    assert anova(smaller, fit).to_frame()["Chisq"].iloc[1] == pytest.approx(ratio, rel=1e-6)
    assert fit.anova(type=2, test="LRT").to_frame()["LR Chisq"]["arm"] == pytest.approx(ratio)
    assert fit.test("armnone = 0", kind="lrt").statistic == pytest.approx(ratio, rel=1e-6)
    assert fit.drop1(test="F") == fit.anova(type=2)
    assert fit.anova(test="wald") == fit.anova()


def test_a_tested_variance_allows_for_its_boundary():
    plain, slopes = lmer("y ~ x + arm + (1 | g)", DATA), lmer(SLOPES, DATA)
    uncorrelated = lmer("y ~ x + arm + (x || g)", DATA)

    def last(*fits):
        return anova(*fits).to_frame().iloc[-1][["Chisq", "Pr(>Chisq)"]].tolist()

    size = R["ratios"]["lm"]
    assert_allclose(last(lm("y ~ x + arm", DATA), plain), [size, stats.chi2.sf(size, 1) / 2], 1e-5)
    size = R["ratios"]["reml"]
    assert_allclose(last(plain, slopes), [size, stats.chi2.sf(size, [1, 2]).mean()], 1e-5)
    size, p = last(uncorrelated, slopes)  # a correlation of zero is on no boundary
    assert p == pytest.approx(stats.chi2.sf(size, 1))
    size, p = last(*(lmer(f"y ~ x + {terms}", DATA) for terms in ("(1 | g/f)", "(0 + f | g)")))
    assert p == pytest.approx(stats.chi2.sf(size, 4))  # nor are equal variances


@pytest.mark.parametrize(
    ("smaller", "larger", "nested"),
    [
        ("(1 | g)", "(0 + f | g)", True),
        ("(1 | s)", "(1 | s/g)", True),
        ("(1 | g/f)", "(f | g)", True),
        ("(1 | g:f)", "(0 + f || g)", True),
        ("(1 | g:f)", "(f || g)", False),
        ("(1 | g/h)", "(f | g)", False),
        ("(1 | g)", "(0 + x | g) + (1 | h)", False),
        ("(x | g)", "(x + z || g) + (1 | h)", False),
    ],
)
def test_only_nested_random_terms_compare(smaller, larger, nested):
    fits = [lmer(f"y ~ x + {terms}", DATA) for terms in (smaller, larger)]
    if nested:
        assert anova(*fits).to_frame()["Chisq"].iloc[1] == pytest.approx(
            2 * (fits[1].loglik - fits[0].loglik)
        )
    else:
        with pytest.raises(GlmkitError, match="not nested"):
            anova(*fits)


def test_boundaries_are_reached_exactly():
    zero = lmer("z ~ x + (1 | s)", DATA)
    assert sdcor(zero)[0] == 0
    assert_allclose(zero.se, lm("z ~ x", DATA).se)
    assert sdcor(lmer("y ~ x + (z | h)", DATA))[2] == -1


def test_no_result_depends_on_scale_or_origin():
    fit = lmer(SLOPES, DATA, weights="w")
    moved = DATA.assign(y=DATA["y"] * 1e-20 + 1e-13, x=DATA["x"] * 1e30 + 1e37, w=DATA["w"] * 1e9)
    other = lmer(SLOPES, moved, weights="w")
    shown = ["statistic", "df"]
    assert_allclose(other.tidy()[shown][1:], fit.tidy()[shown][1:], rtol=1e-5)
    assert_allclose((other.fitted - 1e-13) * 1e20, fit.fitted, rtol=1e-5)
    assert not other.is_singular


def test_groups_that_dwarf_the_residual_keep_their_df():
    rng, g = np.random.default_rng(0), np.arange(60) // 5
    data = {"g": g, "x": np.arange(60) % 5, "y": rng.normal(0, 1e4, 12)[g] + rng.normal(size=60)}
    assert_allclose(lmer("y ~ x + (1 | g)", data).tidy()["df"], [11, 47], rtol=1e-3)


def test_a_frequency_repeats_a_row_within_its_groups():
    counts = np.arange(len(DATA)) % 3
    formula = "y ~ x + f + (x | g) + (1 | h)"
    fit = lmer(formula, DATA, weights="w", frequency=counts)
    repeated = lmer(formula, DATA.loc[DATA.index.repeat(counts)], weights="w")
    assert_same_fit(fit, repeated)
    assert_allclose(fit.anova().to_frame(), repeated.anova().to_frame(), rtol=1e-6)


def test_a_row_of_no_weight_is_left_out():
    used = DATA["g"] > 3
    assert_same_fit(lmer(SLOPES, DATA, weights=used * 1.0), lmer(SLOPES, DATA[used]))


def test_dropping_a_term_frees_the_column_that_it_aliased():
    fit = lmer("y ~ x + z + I(x + z) + (1 | g)", DATA)
    assert fit.coef.isna().tolist() == [False, False, False, True]
    assert fit.loglik == pytest.approx(lmer("y ~ x + z + (1 | g)", DATA).loglik)
    dropped = fit.drop1(test="LRT").to_frame()
    assert dropped["Df"][1:].tolist() == [0, 0, 0]
    assert_allclose(dropped["AIC"], fit.update(REML=False).aic)


@pytest.mark.parametrize("terms", ["(x | g)", "(x | g) + (1 | s) + (1 | h)"])
def test_partitions_give_the_same_fit(terms):
    dd = pytest.importorskip("dask.dataframe")
    formula = f"y ~ x + f + {terms}"
    fit = lmer(formula, dd.from_pandas(DATA, npartitions=3), weights="w")
    assert_same_fit(fit, lmer(formula, DATA, weights="w"), rtol=1e-5)


def test_a_loaded_fit_keeps_its_tests(tmp_path):
    fit = lmer("y ~ f * arm + x + (1 | g)", DATA)
    fit.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert loaded.summary() == fit.summary()
    assert loaded.anova() == fit.anova()


def test_clustered_errors_are_the_sandwich_of_generalized_least_squares():
    fit = lmer("y ~ x + (1 | g)", DATA)
    between, within = fit.varcorr().to_frame()["vcov"]
    x, g = np.column_stack([np.ones(len(DATA)), DATA["x"]]), DATA["g"].to_numpy()
    precision = np.linalg.inv(between * (g[:, None] == g) + within * np.eye(len(g)))
    bread = np.linalg.inv(x.T @ precision @ x)
    scores = pd.DataFrame(x * (precision @ (DATA["y"] - x @ fit.coef))[:, None])
    totals = scores.groupby(DATA["s"]).sum().to_numpy()
    assert_allclose(fit.vcov(cluster="s"), bread @ totals.T @ totals @ bread * 5 / 4, rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("y ~ x + (1 | one)", "one has only one level"),
        ("y ~ x + (1 | row)", "one row a level"),
        ("y ~ x + (x | pair)", "160 random effects"),
        ("y ~ factor(g) + (1 | g)", "fixed effects already give each level of g"),
        ("y ~ x + (1 | g) + (x | g)", "cannot tell apart the variances for g:"),
        ("y ~ x + (1 | g) + (1 | twin)", "variances for g and twin"),
        ("y ~ x + (arm | g)", "never vary within a level"),
        ("y ~ x + (x + I(2 * x) | g)", "combination of the columns before it"),
        ("I(2 * x) ~ x + (1 | g)", "fixed effects fit the response exactly"),
        ("g ~ x + (1 | g)", "no residual variance"),
        ("I(g * x) ~ x + (x | g)", "no residual variance"),
    ],
)
def test_what_the_data_cannot_identify_is_refused(formula, reason):
    data = DATA.assign(one=1, row=DATA.index, pair=DATA.index // 2, twin=-DATA["g"])
    with pytest.raises(DataError, match=reason):
        lmer(formula, data)


def test_equal_group_means_are_no_false_alarm():
    fit = lmer("y ~ 1 + (1 | g)", {"y": [1, 3, 0, 4, 2, 2], "g": list("aabbcc")})
    assert sdcor(fit).tolist() == [0, pytest.approx(2**0.5)]


def test_bad_calls_say_what_to_type():
    with pytest.raises(FormulaError, match=r"use lm\(\)"):
        lmer("y ~ x", DATA)
    with pytest.raises(GlmkitError, match="REML must be True or False"):
        lmer(SLOPES, DATA, REML="no")
    rows = np.arange(26_000)
    with pytest.raises(LimitError, match="13,000 random effects"):
        lmer("y ~ (1 | a) + (1 | b)", {"y": np.sin(rows), "a": rows // 2, "b": rows % 13_000})
