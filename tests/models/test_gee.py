"""Generalized estimating equations."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from design_answers import ANSWERS, MADE, between, keywords_of, name_of, rows_of
from numpy.testing import assert_allclose
from printed import unwrapped
from scipy import stats

import glmkit
from glmkit import GlmkitError, geeglm, load

STRUCTURES = ["independence", "exchangeable", "ar1", "unstructured"]


def fit_of(case):
    family = getattr(glmkit, case["family"])(*filter(None, [case["link"]]))
    data = rows_of(case).assign(who=lambda d: "p" + d["id"].astype(str))
    keywords = keywords_of(case) | {"family": family, "id": "who", "waves": "visit"}
    return geeglm(case["formula"], data, **keywords)


def made(corstr="ar1", data=MADE, formula="y ~ x + g", **keywords):
    return geeglm(formula, data, **{"id": "id", "waves": "visit", "corstr": corstr} | keywords)


def nuisance_errors(fit):
    summary = fit.summary()
    return [each.se for each in (summary.scale, *summary.alpha)]


@pytest.mark.parametrize("case", ANSWERS["gee"], ids=name_of)
def test_shuffled_rows_with_text_ids_give_geepacks_answers(case):
    fit = fit_of(case)
    assert_allclose(fit.coef, case["coef"], rtol=1e-6)
    assert_allclose(fit.se, case["se"], rtol=1e-6)
    assert_allclose(np.sqrt(np.diag(fit.vcov("model"))), case["naive"], rtol=1e-6)
    assert_allclose([fit.dispersion, *fit.alpha], [case["scale"], *case["alpha"]], rtol=1e-6)
    if case["qic"]:
        assert fit.qic == pytest.approx(case["qic"], rel=1e-7)
    if case["nuisance_se"]:
        # geepack's error of alpha is right only if no column varies within a cluster.
        count = None if case["data"] == "respiratory" else 1
        assert_allclose(nuisance_errors(fit)[:count], case["nuisance_se"][:count], rtol=1e-5)


@pytest.mark.parametrize("case", [c for c in ANSWERS["gee"] if c["summary"]], ids=name_of)
def test_the_summary_is_geepacks_apart_from_p_values_and_a_single_alphas_error(case):
    def without_p(text):
        text = re.sub(r"(?m)^(\S+(?: +[-\d.]+){3}) .*$| +Pr.*$", r"\1", between(text, " Coeff"))
        return re.sub(r"(?m)^(alpha +\S+) .*$", r"\1", text)

    fit = fit_of(case)
    assert without_p(fit.summary()) == without_p(case["summary"])
    df = rows_of(case)["id"].nunique() - 1
    assert_allclose(fit.p_values, 2 * stats.t.sf(abs(fit.coef / fit.se), df))


@pytest.mark.parametrize("corstr", ["exchangeable", "ar1"])
def test_the_errors_of_scale_and_alpha_are_the_sandwich_of_their_equations(corstr):
    fit, x = made(corstr, formula="count ~ x", family="poisson"), MADE.assign(one=1)[["one", "x"]]

    def equations(coef, scale, alpha):
        for _, rows in MADE.groupby("id"):
            own, visits = x.loc[rows.index].to_numpy(), rows["visit"].to_numpy()
            mu, lags = np.exp(own @ coef), np.abs(visits - visits[:, None])
            lags = lags if corstr == "ar1" else np.sign(lags)
            z, r = own * np.sqrt(mu)[:, None], (rows["count"].to_numpy() - mu) / np.sqrt(mu)
            slope, whitened = lags * alpha ** (lags - 1.0), np.linalg.solve(alpha**lags, z)
            misfit = (slope * (np.outer(r, r) / scale - alpha**lags)).sum()
            yield [*(r @ whitened), (r**2 - scale).sum(), misfit], z.T @ whitened, (slope**2).sum()

    def total(at):
        return sum(np.array(each[0]) for each in equations(at[:2], *at[2:]))

    estimates = np.array([*fit.coef, fit.dispersion, *fit.alpha])
    functions, mean, alpha = zip(*equations(estimates[:2], *estimates[2:]), strict=True)
    steps = 1e-6 * np.eye(4)
    bread = np.transpose([total(estimates - h) - total(estimates + h) for h in steps]) / 2e-6
    bread[:2], bread[3, 3] = np.pad(sum(mean), ((0, 0), (0, 2))), sum(alpha)  # their expectations
    influence = np.linalg.solve(bread, np.transpose(functions))
    assert_allclose(nuisance_errors(fit), np.linalg.norm(influence[2:], axis=1), rtol=1e-5)


def test_the_errors_of_scale_and_alpha_do_not_depend_on_the_responses_unit():
    fits = [made(formula=f"I({k} * amount) ~ x", family=glmkit.Gamma("log")) for k in (1, 1000)]
    assert_allclose(*map(nuisance_errors, fits), rtol=1e-5)


@pytest.mark.parametrize("corstr", STRUCTURES)
def test_dask_and_a_saved_file_give_the_same_answers(corstr, tmp_path):
    data = MADE.assign(id="patient" + MADE["id"].astype(str)).sample(frac=1, random_state=1)
    fit = made(corstr, data)
    spread = made(corstr, dd.from_pandas(data, npartitions=3, sort=False))
    assert_allclose(spread.vcov(), fit.vcov(), rtol=1e-7)
    fit.save(tmp_path / "fit.json")
    loaded = load(tmp_path / "fit.json")
    assert "patient" not in (tmp_path / "fit.json").read_text()
    assert (str(loaded.summary()), repr(loaded), loaded.qic) == (
        str(fit.summary()),
        repr(fit),
        fit.qic,
    )


def test_sequential_tests_are_each_of_the_fit_that_ends_with_the_term():
    first, both = made(formula="y ~ x"), made()
    expected = first.test("x = 0").statistic, both.test(["gb = 0", "gc = 0"]).statistic
    assert_allclose(both.anova().to_frame()["F"].dropna(), expected, rtol=1e-5)


def test_a_row_of_zero_weight_is_a_missed_visit():
    used = MADE["x"] < 1
    fits = made(weights=used * 1.0), made(data=MADE[used])
    assert_allclose(*(fit.vcov() for fit in fits), rtol=1e-7)


def test_waves_may_be_dates_and_a_categorical_keeps_the_times_with_no_visit():
    dates = pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * MADE["visit"], "D")
    assert_allclose(made(waves=dates).coef, made().coef)
    gappy = MADE[MADE["visit"] != 3]
    assert "unevenly spaced" in str(made(data=gappy).summary())
    fit = made(data=gappy, waves=pd.Categorical(gappy["visit"], range(1, 6)))
    assert_allclose(fit.coef, made(weights=(MADE["visit"] != 3) * 1.0).coef)


def test_long_series_take_the_same_estimate_from_the_periodogram():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(range(4), 200), "visit": np.tile(range(200), 4)})
    data["y"] = np.convolve(rng.normal(size=800), 0.6 ** np.arange(30), "same")
    data = data.sample(frac=0.9, random_state=0)
    fit = made(data=data, formula="y ~ 1")
    (alpha,), total = fit.alpha, 0.0
    for _, rows in data.assign(r=fit.residuals()).groupby("id"):
        lags = np.abs(np.subtract.outer(*[rows["visit"].to_numpy()] * 2))
        misfit = np.outer(rows["r"], rows["r"]) / fit.dispersion - alpha**lags
        total += (lags * alpha**lags * misfit).sum()
    assert abs(total) < 1e-4


def test_tiles_and_threads_change_nothing():
    copies = pd.concat([MADE.assign(id=MADE["id"] + 100 * i) for i in range(400)])
    one, three = (made("unstructured", copies, threads=n) for n in (1, 3))
    assert one.vcov().equals(three.vcov())
    assert_allclose(400 * one.vcov(), made("unstructured").vcov(), rtol=1e-6)


def test_an_impossible_negative_correlation_is_held_at_zero():
    rng = np.random.default_rng(0)
    half = rng.normal(size=60)
    y = np.concatenate([np.column_stack([half, -half]).ravel(), np.tile([1, -1], 10)])
    data = pd.DataFrame({"y": y, "id": np.minimum(np.arange(140) // 2, 60), "x": rng.random(140)})
    fit = geeglm("y ~ x", data, id="id", corstr="exchangeable")
    assert fit.alpha.tolist() == [0]
    assert "so the fit uses 0" in unwrapped(fit.summary())
    assert_allclose(fit.se, geeglm("y ~ x", data, id="id").se)


def test_correlations_above_one_are_shrunk_until_they_are_valid():
    fit = made("unstructured", weights="w")
    matrix = np.eye(5)
    matrix.T[np.triu_indices(5, 1)] = fit.alpha
    assert np.linalg.eigvalsh(matrix).min() > 0
    assert abs(fit.coef["x"] - made(weights="w").coef["x"]) < fit.se["x"]
    assert "give no valid correlation matrix" in str(fit.summary())


def test_what_the_data_cannot_estimate_is_nan():
    alone = made("exchangeable", id=np.arange(len(MADE)))
    assert np.isnan(alone.alpha["alpha"])
    assert_allclose(alone.vcov(), glmkit.lm("y ~ x + g", MADE).vcov("HC0"))
    assert np.isnan(made(formula="y ~ x + I(2 * x)").coef.iloc[-1])
    assert np.isnan(made(formula="y ~ x + I(id == 3)").se.iloc[-1])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"id": None}, "needs the cluster of each row"),
        ({"waves": None}, "needs the visit of each row"),
        ({"corstr": "ar2"}, "exchangeable"),
        ({"id": "site"}, "Two rows have id 1 and wave"),
        ({"id": "x > 100"}, "one cluster"),
        ({"formula": "event ~ x + g", "family": glmkit.binomial("log")}, "does not allow"),
        ({"waves": "g"}, "holds text"),
        ({"waves": "x", "corstr": "unstructured"}, "up to 50"),
        ({"formula": "x > 0 ~ x", "family": "binomial"}, "separated by x"),
    ],
)
def test_bad_input_says_what_to_do(keywords, message):
    with pytest.raises(GlmkitError, match=message):
        made(**keywords)
