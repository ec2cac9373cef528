"""Conditional logistic regression."""

from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from design_answers import ANSWERS, MADE, between, name_of, rows_of
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from glmkit import GlmkitError, GlmkitWarning, clogit, datasets, glm, load

FORMULA = "event ~ x + g + strata(id)"


@pytest.mark.parametrize("case", ANSWERS["clogit"], ids=name_of)
def test_shuffled_rows_give_survivals_answers(case):
    fit = clogit(case["formula"], rows_of(case))
    assert_allclose(fit.coef, np.array(case["coef"], float), rtol=1e-7)
    assert_allclose(fit.se.fillna(0), case["se"], rtol=1e-6)
    assert_allclose([fit.loglik, fit.bic], [case["loglik"], case["bic"]], rtol=1e-10)
    for ours, theirs, start in ((fit.summary(), "summary", "  n="), (fit, "text", "\n\n ")):
        # R gives a column that has no estimate an error of 0.
        assert between(ours, start) == between(case[theirs], start).replace("0.00000", "     NA")


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([0.1, 3, 200]))
def test_the_likelihood_is_the_sum_over_all_sets_of_cases(seed, spread):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"s": rng.integers(4, size=30), "y": rng.integers(2, size=30)})
    data["eta"] = spread * rng.normal(size=30)
    fit = clogit("y ~ offset(eta) + strata(s)", data)
    loglik, chances = 0.0, pd.Series(0.0, data.index)
    for _, rows in data.groupby("s"):
        sets = np.array(list(combinations(rows.index, rows["y"].sum())), int)
        logs = data["eta"].to_numpy()[sets].sum(axis=1)
        loglik += rows["eta"] @ rows["y"] - special.logsumexp(logs)
        chances += np.bincount(sets.ravel(), special.softmax(logs).repeat(sets.shape[1]), 30)
    assert fit.loglik == pytest.approx(loglik, rel=1e-12)
    assert_allclose(fit.fitted, chances, atol=1e-12)


def test_a_stratum_of_thousands_gives_fishers_conditional_estimate():
    table = pd.DataFrame({"x": [1, 0], "cases": [1500, 900], "controls": [1100, 2500], "s": 0})

    def moments(log_ratio):
        return stats.nchypergeom_fisher(6000, 2400, 2600, np.exp(log_ratio)).stats()

    estimate = optimize.brentq(lambda b: moments(b)[0] - 1500, 0, 3, xtol=1e-12)
    long = table.melt(["x", "s"]).assign(y=lambda d: d["variable"] == "cases")
    for fit in (
        clogit("cbind(cases, controls) ~ x + strata(s)", table),
        clogit("y ~ x + strata(s)", long, frequency="value"),
        clogit("y ~ x + strata(s)", long.loc[long.index.repeat(long["value"])]),
    ):
        assert_allclose([*fit.coef, *fit.se], [estimate, moments(estimate)[1] ** -0.5], rtol=1e-7)
        assert fit.nobs == 6000


def test_uninformative_strata_are_counted():
    counts = MADE.groupby("id")["event"].agg(["mean", "size"]).query("mean in (0, 1)")
    fit = clogit(FORMULA, MADE)
    note = f"{len(counts)} of the 45 strata ({counts['size'].sum()} observations) have only cases"
    assert note in str(fit.summary())
    assert_allclose(fit.se, clogit(FORMULA, MADE[~MADE["id"].isin(counts.index)]).se)


def test_a_column_far_from_zero_loses_nothing():
    moved = clogit(FORMULA, MADE.assign(x=MADE["x"] + 1e6 * MADE["id"]))
    assert_allclose(moved.coef, clogit(FORMULA, MADE).coef, rtol=1e-6)


@pytest.mark.parametrize("strata", ["id", "site"])
def test_separation_gives_an_infinite_estimate_and_the_limit_of_the_others(strata):
    data = MADE.assign(rare=(MADE["event"] == 1) & (MADE["visit"] == 2))
    with pytest.warns(GlmkitWarning, match="separated by rare"):
        fit = clogit(f"event ~ x + rare + strata({strata})", data)
    rest = clogit(f"event ~ x + strata({strata})", data[~data["rare"]])
    assert fit.coef["rareTRUE"] == np.inf
    assert_allclose([fit.coef["x"], fit.se["x"], fit.loglik], [*rest.coef, *rest.se, rest.loglik])
    assert (fit.fitted[data["rare"]] == 1).all()
    lower, upper = fit.confint(method="profile").loc["rareTRUE"]
    held = clogit(f"event ~ x + offset({lower} * rare) + strata({strata})", data)
    assert (2 * (fit.loglik - held.loglik), upper) == pytest.approx((3.8415, np.inf), rel=1e-3)


def test_likelihood_ratio_tests_are_those_of_refitting():
    fit, pooled = clogit(FORMULA, MADE), clogit("event ~ x + I(g != 'a') + strata(id)", MADE)
    test = fit.test("gb = gc", kind="lrt")
    assert test.statistic == pytest.approx(2 * (fit.loglik - pooled.loglik))
    change = 2 * (fit.loglik - fit.update(". ~ . - g").loglik)
    assert fit.drop1(test="LRT").to_frame().loc["g", "LRT"] == pytest.approx(change)


def test_robust_errors_are_survivals():
    # clogit(..., method = "efron", cluster = ...), which is exact for one case in a set
    infert = datasets.load("infert").sample(frac=1, random_state=0)
    for data in (infert, dd.from_pandas(infert, 3, sort=False)):
        fit = clogit("case ~ spontaneous + induced + strata(stratum)", data)
        assert_allclose(np.diag(fit.vcov("HC0")), [0.1615811, 0.1479287], rtol=1e-6)
        assert_allclose(
            np.diag(fit.vcov(cluster="age")) * 20 / 21, [0.1623848, 0.1661178], rtol=1e-6
        )
    assert_allclose(fit.vcov("HC1"), fit.vcov("HC0") * 83 / 81)
    assert_allclose(fit.vcov("HC1", cluster="stratum"), fit.vcov("HC1"))
    with pytest.raises(GlmkitError, match="induced varies within a set"):
        fit.vcov(cluster="induced")


def test_a_robust_summary_has_the_tests_and_limits_of_the_other_tables():
    fit = clogit("case ~ induced + strata(stratum)", datasets.load("infert"))
    words = str(fit.summary(cluster="age")).split()
    limits = words[words.index("Concordance=") - 2 :][:2]
    expected = np.exp(fit.confint(cluster="age").loc["induced"])
    assert_allclose(np.array(limits, float), expected, rtol=1e-3)
    assert "Pr(>|t|)" in words


def test_robust_errors_use_the_exact_score_of_each_informative_set():
    fit = clogit("event ~ x + strata(id)", MADE)
    scores = []
    for _, rows in MADE.groupby("id"):
        sums = np.array([sum(each) for each in combinations(rows["x"], rows["event"].sum())])
        scores.append(rows["x"] @ rows["event"] - special.softmax(sums * fit.coef["x"]) @ sums)
    robust = fit.tidy(vcov="HC0")["std.error"]
    assert_allclose(robust, fit.se["x"] ** 2 * np.linalg.norm(scores), rtol=1e-6)


def test_small_sets_agree_with_their_tables_of_counts():
    data = MADE.assign(high=MADE["x"] > 0)
    table = data.groupby(["id", "high", "g", "event"], observed=True).size().reset_index(name="n")
    formula = "event ~ high + g + strata(id)"
    fit, counted = clogit(formula, data), clogit(formula, table, frequency="n")
    assert_allclose(fit.vcov(), counted.vcov())
    assert_allclose(fit.vcov("HC1"), counted.vcov("HC1"))


def test_the_bootstrap_draws_whole_strata():
    assert "45 clusters of" in str(clogit(FORMULA, MADE).bootstrap(2, rng=0))


def test_dask_and_a_saved_file_give_the_same_answers(tmp_path):
    data = MADE.assign(id="set" + MADE["id"].astype(str)).sample(frac=1, random_state=1)
    fit, spread = (clogit(FORMULA, d) for d in (data, dd.from_pandas(data, 3, sort=False)))
    assert_allclose(spread.vcov(), fit.vcov())
    pd.testing.assert_series_equal(spread.fitted.compute(), fit.fitted)
    fit.save(tmp_path / "fit.json")
    assert "set1" not in (tmp_path / "fit.json").read_text()
    loaded = load(tmp_path / "fit.json")
    assert (str(loaded.summary()), repr(loaded)) == (str(fit.summary()), repr(fit))
    for each in (fit, loaded):
        assert_allclose(each.predict(data[["x", "g"]], "link"), fit.linear_predictor)


def test_a_binary_glm_with_a_few_rows_for_each_level_names_clogit():
    infert = datasets.load("infert")
    matched = glm("case ~ spontaneous + induced + factor(stratum)", infert, family="binomial")
    assert "clogit" in str(matched.summary())
    assert "clogit" in str(matched.ratios(method="wald"))
    assert "clogit" not in str(glm("case ~ education", infert, family="binomial").summary())
    trials = datasets.load("betablocker")
    pooled = glm(
        "cbind(Deaths, Total - Deaths) ~ Treatment + factor(Center)", trials, family="binomial"
    )
    assert "clogit" not in str(pooled.summary())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("event ~ x", "needs the matched sets"),
        ("event ~ x + strata(id, visit)", "both a case and a control"),
        ("count ~ x + strata(id)", "from 0 to 1"),
        ("I(k / m) ~ x + strata(id)", "whole numbers"),
    ],
)
def test_bad_input_says_what_to_do(formula, message):
    with pytest.raises(GlmkitError, match=message):
        clogit(formula, MADE)
