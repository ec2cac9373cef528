"""Numbers that can go wrong after a correct fit, each against its right value."""

import numpy as np
import pandas as pd
import pytest
from made import DATA
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import (
    GlmkitError,
    GlmkitWarning,
    anova,
    binomial,
    compare,
    datasets,
    gam,
    gaussian,
    glm,
    glm_betabin,
    glmer,
    hurdle,
    lm,
    load,
    poisson,
    polr,
    quasibinomial,
    quasipoisson,
    tweedie,
    zeroinfl,
)
from glmkit.design import layout

SHIFT = 0.25


def estimates(report):
    return report.to_frame()["estimate"].to_numpy()


@pytest.mark.parametrize(
    ("response", "there", "back"),
    [
        ("log(amount + 1/2)", lambda y: np.log(y + 0.5), lambda m: np.exp(m) - 0.5),
        ("log(SHIFT + amount + 1)", lambda y: np.log(y + 1.25), lambda m: np.exp(m) - 1.25),
        ("log(100 - amount, 2)", lambda y: np.log2(100 - y), lambda m: 100 - 2**m),
        ("I(10 * log10(amount))", lambda y: 10 * np.log10(y), lambda m: 10 ** (m / 10)),
        ("I(1 / amount)", lambda y: 1 / y, lambda m: 1 / m),
        ("I(amount^(1/3))", np.cbrt, lambda m: m**3),
        ("I(amount / 100)", lambda y: y / 100, lambda m: m),
        (
            "log(amount + min(amount))",
            lambda y: np.log(y + y.min()),
            lambda m: np.exp(m) - DATA.amount.min(),
        ),
    ],
)
def test_means_undo_the_response_as_it_is_written(response, there, back):
    means = lm(f"{response} ~ g", DATA).emmeans("g").to_frame()
    assert_allclose(means["estimate"], back(there(DATA.amount).groupby(DATA.g).mean()))
    assert ((means["lower"] < means["estimate"]) & (means["estimate"] < means["upper"])).all()


def test_a_written_scale_is_undone_under_a_link_and_gives_ratios():
    means = glm("sqrt(amount) ~ h", DATA, family=gaussian("log")).emmeans("h")
    expected = np.sqrt(DATA.amount).groupby(DATA.h).mean().to_numpy() ** 2
    assert_allclose(estimates(means), expected, rtol=1e-6)
    assert_allclose(estimates(means.pairs()), expected[0] / expected[1], rtol=1e-6)
    ratios = [
        lm(f"{f}(amount) ~ g", DATA).emmeans("g").pairs().to_frame() for f in ("log10", "log")
    ]
    assert_allclose(*ratios)


def test_two_part_means_average_the_response():
    fit = hurdle("inflated ~ g + h", DATA)
    cells = DATA[["g", "h"]].drop_duplicates()
    assert_allclose(estimates(fit.emmeans("h")), fit.predict(cells).groupby(cells.h).mean())


def test_rows_of_no_weight_take_no_part_in_means():
    data = DATA.assign(x=[1e4, *DATA.x[1:]], g=["e", *DATA.g[1:]], w=[0] + [1] * 79)
    fits = lm("y ~ x + g + h", data, weights="w"), lm("y ~ x + g + h", data[1:])
    assert_allclose(*(fit.emmeans("h").to_frame() for fit in fits))


@pytest.mark.parametrize("order", ["g", 'relevel(g, ref = "d")'])
def test_a_level_with_no_events_is_left_out_of_means_and_named(order):
    means = glm(f"rare ~ x + h + {order}", DATA, family=binomial).emmeans("h")
    rest = glm("rare ~ x + h + g", DATA[DATA.g != "d"], family=binomial).emmeans("h")
    assert_allclose(means.to_frame(), rest.to_frame(), rtol=1e-4)
    assert "leaves out g = 'd'" in str(means)


def test_rates_are_per_unit_and_say_so():
    fit = glm("count ~ g", DATA, family=poisson, exposure="t")
    totals = DATA.groupby("g")[["count", "t"]].sum()
    assert_allclose(estimates(fit.emmeans("g")), totals["count"] / totals.t)
    assert "per unit of t" in str(fit.emmeans("g"))
    assert "per unit of t" in str(fit.ratios())
    assert "per 1000 units of t" in str(fit.emmeans("g", exposure=1000))
    in_formula = glm("count ~ g + offset(log(t))", DATA, family=poisson)
    assert f"per {DATA.t.mean():.6g} units of t" in str(in_formula.emmeans("g"))


def test_poisson_fits_to_yes_or_no_give_risk_ratios():
    assert str(glm("event ~ x", DATA, family=poisson).ratios()).startswith("Risk ratios")
    assert str(glm("event ~ x", DATA, family=poisson, exposure="t").ratios()).startswith("Rate")


@pytest.mark.parametrize("shift", [1, 1e-3])
def test_a_slope_exists_at_the_edge_of_a_logs_range(shift):
    x = np.array([0, 0, 1, 3, 8, 20, 70, 260, 9e5])
    fit = lm(f"y ~ log(x + {shift})", {"x": x, "y": np.sqrt(np.arange(9))})
    slope = fit.coef.iloc[1] * np.mean(1 / (x + shift))
    assert_allclose(estimates(fit.marginal_effects()), slope, rtol=1e-5)


@pytest.mark.parametrize("term", ["x", "I(2 * x)"])
def test_one_far_value_does_not_spoil_a_slope(term):
    data = DATA.assign(x=[5e6, *DATA.x[1:]], event=[1, *DATA.event[1:]])
    fit = glm(f"event ~ {term}", data, family=binomial)
    slope = (fit.fitted * (1 - fit.fitted)).mean() * fit.coef.iloc[1] * (1 if term == "x" else 2)
    assert_allclose(estimates(fit.marginal_effects()), slope, rtol=1e-6)


@pytest.mark.parametrize(("family", "rate"), [(binomial, 0.4), (poisson, 0.1)])
def test_the_effects_of_many_levels_are_those_found_one_by_one(family, rate, monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(900) % 60, "x": rng.normal(size=900)})
    data["y"] = 1 * (rng.random(900) < rate + 0.1 * np.sin(data.g) + 0.05 * data.x)
    data.loc[data.g == 0, "y"] = np.arange(15) % 2
    fit = glm("y ~ x + factor(g)", data, family=family)
    quick = fit.marginal_effects("g").to_frame()[["estimate", "se"]]
    monkeypatch.setattr("glmkit.inference.level_means._NODES", 1000)
    assert_allclose(quick, fit.marginal_effects("g").to_frame()[["estimate", "se"]], rtol=1e-7)


@pytest.mark.parametrize("keywords", [{}, {"vcov": "HC1"}, {"cluster": "g:h"}])
def test_separated_rows_dilute_nothing(keywords):
    data = DATA.assign(spread=DATA.spread * (DATA.g > "b"))
    fits = [glm("spread ~ x + g", rows, family=quasipoisson) for rows in (data, data[data.g > "b"])]
    assert_allclose(*(fit.tidy(**keywords).iloc[1, 1:].astype(float) for fit in fits), rtol=1e-3)


def test_separation_warns_and_blames_the_reference_level():
    with pytest.warns(GlmkitWarning, match='reference level, "d"') as caught:
        fit = glm(
            "rare ~ x + g",
            DATA.assign(g=DATA.g.replace("a", "e")).query("g > 'c'"),
            family=binomial,
        )
    assert (fit.separated, caught[0].filename) == (["g"], __file__)
    assert "reference" not in str(glm("rare ~ x + g", DATA, family=binomial))
    assert glm("event ~ x", DATA, family=binomial).separated == []


@pytest.mark.parametrize("absorbed", [False, True])
def test_a_variance_that_is_zero_by_construction_gives_no_test(absorbed, monkeypatch):
    if absorbed:
        monkeypatch.setattr(layout, "DENSE_MATRIX", 0)
        monkeypatch.setattr(layout, "ABSORB_LEVELS", 3)
    fit = lm("y ~ x + factor(site)", DATA)
    p = fit.tidy(cluster="site").set_index("term")["p.value"]
    assert p.dropna().index.tolist() == ["x"]
    assert "zero by construction" in str(fit.summary(cluster="site"))
    single = lm("y ~ x + g", DATA.assign(g=["e", *DATA.g[1:]])).tidy(vcov="HC1").set_index("term")
    assert single.index[single["p.value"].isna()].tolist() == ["ge"]
    # Fewer clusters than coefficients also leave the sandwich singular, but measure them all.
    few = lm("y ~ x + z + g", DATA).tidy(cluster=np.arange(80) % 3)
    assert few["p.value"].notna().all()


def test_clusters_are_read_as_terms_and_set_the_df():
    fit, cells = glm("count ~ x", DATA, family=poisson), DATA.site * 10 + DATA.w
    for joint in ("site^w", "site:w", "~ interaction(site, w)"):
        assert_allclose(fit.vcov(cluster=joint), fit.vcov(cluster=cells))
    row = fit.tidy(conf_int=True, cluster="site").iloc[1]
    assert row["p.value"] == pytest.approx(2 * stats.t.sf(abs(row["statistic"]), 11))
    assert row["conf.high"] == pytest.approx(
        row.estimate + stats.t.ppf(0.975, 11) * row["std.error"]
    )
    assert fit.test("x = 0", cluster="site").p == pytest.approx(row["p.value"])
    assert fit.anova(cluster="site").to_frame().loc["x", "Pr(>F)"] == pytest.approx(row["p.value"])
    assert fit.marginal_effects(cluster="site").to_frame()["p"].iloc[0] > fit.tidy()["p.value"][1]


def test_f_tests_of_noise_keep_their_level_under_a_tweedie_fit():
    fit = glm("claim ~ x + z", DATA, family=tweedie(1.5))
    dropped = fit.drop1(test="F").to_frame().loc["z", "F value"]
    assert dropped == pytest.approx(fit.anova(test="F").to_frame().loc["z", "F"])
    added = fit.update(". ~ x").add1("z", test="F").to_frame().loc["z", "F value"]
    assert added == pytest.approx(dropped)


@pytest.mark.parametrize(
    ("small", "large", "nested"),
    [
        ("x", "z + h", False),
        ("x", "poly(x, 2)", True),
        ("I(g == 'a')", "g", True),
        ("g + offset(log(t))", "g + x", False),
        ("g + offset(log(t))", "g + log(t)", True),
        ("ns(x, 2)", "ns(x, 3)", False),
    ],
)
def test_anova_takes_just_the_fits_that_are_nested(small, large, nested):
    fits = [glm(f"count ~ {side}", DATA, family=poisson) for side in (small, large)]
    for order in (fits, fits[::-1]):
        if nested:
            assert len(anova(*order).to_frame()) == 2
        else:
            with pytest.raises(GlmkitError, match="not nested"):
                anova(*order)


@pytest.mark.parametrize("side", ["g * h", "x * g * h", "h / g + z", "0 + g * h"])
@pytest.mark.parametrize("test", ["LRT", "Wald", "Rao"])
def test_type_3_does_not_depend_on_the_coding(side, test):
    fit = glm(f"count ~ {side}", DATA, family=poisson)
    tables = (fit.update(contrasts=c).anova(type=3, test=test) for c in ("treatment", "helmert"))
    assert_allclose(*(table.to_frame() for table in tables), rtol=1e-3)


def test_type_3_has_no_test_that_averages_an_empty_cell():
    table = lm("y ~ g * h", DATA.query("g != 'b' or h != 'no'")).anova(type=3)
    assert table.to_frame()["Pr(>F)"].dropna().index.tolist() == ["g:h"]
    assert "no data" in str(table)


@pytest.mark.parametrize(
    ("formula", "weights"),
    [("I(k / m) ~ x", None), ("event ~ x", "t"), ("cbind(k, m - k) ~ x", "t")],
)
def test_successes_that_are_not_whole_get_robust_errors(formula, weights):
    with pytest.warns(GlmkitWarning, match="not whole numbers"):
        fit = glm(formula, DATA, family=binomial, weights=weights)
    quasi = glm(formula, DATA, family="quasibinomial", weights=weights)
    assert_allclose(fit.vcov(), quasi.vcov("HC1"))
    assert np.isnan(fit.aic)
    assert "HC1" in str(fit.ratios())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("decimals", [2, 3, 12])
def test_rounded_proportions_keep_their_likelihood(decimals):
    fit = glm(f"round(k / m, {decimals}) ~ x", DATA, family=binomial, weights="m")
    assert_allclose(fit.se, glm("cbind(k, m - k) ~ x", DATA, family=binomial).se, rtol=1e-2)


def test_a_text_response_names_its_event():
    data = DATA.assign(status=np.where(DATA.event, "Case", "Control"))
    fit = glm("status ~ h", data, family=binomial)
    for report in (fit.summary(), fit.ratios(), fit.emmeans("h"), fit.marginal_effects()):
        assert 'The event is status = "Control"' in str(report)


@pytest.mark.parametrize("pooled", [False, True])
def test_person_time_is_not_called_overdispersed(pooled):
    rng, notes = np.random.default_rng(0), 0
    for _ in range(20):
        x = rng.integers(0, 2, 1000)
        time = rng.exponential(30 / np.exp(0.4 * x))
        data = pd.DataFrame({"died": 1 * (time < 10), "x": x, "years": np.minimum(time, 10)})
        if pooled:  # a few rows are sums, so that the response is not just 0 or 1
            data = data.groupby(["x", np.maximum(data.index, 50)], as_index=False).sum()
        notes += "overdisp" in str(
            glm("died ~ x", data, family=poisson, exposure="years").summary()
        )
    assert not notes


def test_notes_that_change_a_conclusion_follow_into_every_table():
    fit = glm("number ~ treat + age", datasets.load("polyps"), family=poisson)
    means = fit.emmeans("treat")
    tables = [fit.ratios(), means, means.pairs(), fit.marginal_effects(), fit.anova(), compare(fit)]
    tables += [fit.drop1(test="LRT"), fit.test("age = 0"), anova(fit.update(". ~ age"), fit)]
    assert all("overdispersed" in str(table) for table in tables)
    assert "overdispersed" not in str(fit.ratios(vcov="HC3"))


@pytest.mark.parametrize("name", ["float", "fields"])
def test_a_column_may_be_named_like_the_files_own_tags(name, tmp_path):
    data = DATA.assign(**{name: DATA.x})
    fit = lm(f"y ~ scale({name})", data)
    fit.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").predict(data).equals(fit.predict(data))


def wavy(rows=200):
    """Counts and proportions that are straight in x and curved in z."""
    rng = np.random.default_rng(3)
    x, z = rng.normal(size=(2, rows))
    eta = 0.3 * x + np.sin(2 * z)
    share = 1 / (1 + np.exp(rng.normal(0, 0.6, rows) - eta))
    columns = {"x": x, "z": z, "share": share, "wins": rng.binomial(10, share)}
    levels = {name: pd.Categorical(rng.choice(list(name), rows)) for name in ("abc", "uv")}
    return pd.DataFrame(columns | levels | {"count": rng.poisson(np.exp(eta))})


BY_LIKELIHOOD = [
    (glm_betabin, "cbind(wins, 10 - wins)"),
    (hurdle, "count"),
    (zeroinfl, "I(count * (wins > 3))"),
    (polr, "pmin(count, 2)"),
]


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize(("fitter", "response"), BY_LIKELIHOOD[:3])
def test_two_part_and_beta_binomial_means_leave_out_a_level_with_no_events(fitter, response, level):
    data, formula = wavy(), f"{response} ~ uv + abc"
    data.loc[data.abc == level, ["wins", "count"]] = 0
    with pytest.warns(GlmkitWarning):
        means = fitter(formula, data).emmeans("uv")
    rest = fitter(formula, data[data.abc != level]).emmeans("uv")
    columns = ["estimate", "se"]
    assert_allclose(means.to_frame()[columns], rest.to_frame()[columns], 1e-4)


@pytest.mark.parametrize(("fitter", "response"), BY_LIKELIHOOD)
def test_a_test_that_ties_two_slopes_does_not_depend_on_their_origin(fitter, response):
    data, prefix = wavy(), "count_" if fitter in (hurdle, zeroinfl) else ""
    fits = (fitter(f"{response} ~ x + z", data.assign(x=data.x + by)) for by in (0, 2e7))
    near, far = (fit.test(f"{prefix}x = {prefix}z", kind="LRT").to_frame() for fit in fits)
    assert_allclose(far, near, 1e-4)


def test_separated_rows_do_not_dilute_a_gams_dispersion():
    data = wavy().assign(count=lambda d: d["count"] * (d.abc != "c"))
    formula, knots = 'count ~ x + abc + s(z, bs = "cr", k = 6)', {"z": np.linspace(-3, 3, 6)}
    with pytest.warns(GlmkitWarning):
        fit = gam(formula, data, quasipoisson, knots=knots)
    rest = gam(formula, data[data.abc != "c"], quasipoisson, knots=knots)
    assert_allclose(fit.dispersion, rest.dispersion, 1e-4)
    assert_allclose(fit.p_values["x"], rest.p_values["x"], 1e-3)


@pytest.mark.parametrize(
    "terms", ["x + s(z) + s(share)", "x * uv + s(z)", 'x + s(z) + s(abc, bs = "re")']
)
def test_a_gam_does_not_depend_on_a_columns_origin(terms):
    data = wavy()
    near, far = (gam(f"count ~ {terms}", data.assign(x=data.x + by), poisson) for by in (0, 1e8))
    assert_allclose([far.coef["x"], far.se["x"]], [near.coef["x"], near.se["x"]], 1e-4)
    assert_allclose([far.aic, *far.edf], [near.aic, *near.edf], 1e-4, 1e-4)
    assert_allclose(far.fitted, near.fitted, 1e-4)
    assert str(far.anova()).split("smooth terms")[1] == str(near.anova()).split("smooth terms")[1]


def test_a_gam_of_proportions_without_trials_has_robust_errors(tmp_path):
    data = wavy()
    with pytest.warns(GlmkitWarning, match="not whole numbers"):
        fit = gam("share ~ x + s(z)", data, binomial)
    quasi = gam("share ~ x + s(z)", data, quasibinomial)
    assert_allclose(fit.vcov(), quasi.vcov("HC1"))
    assert np.isnan(fit.aic)
    fit.save(tmp_path / "fit.json")
    assert str(load(tmp_path / "fit.json").summary()) == str(fit.summary())
    with pytest.raises(GlmkitError, match="not whole numbers"):
        gam('share ~ s(z) + s(abc, bs = "re")', data, binomial)


@pytest.mark.parametrize("lags", [0, 1, 4])
def test_newey_west_with_frequencies_is_that_of_the_repeated_rows(lags, monkeypatch):
    monkeypatch.setattr("glmkit.inference.newey_west._SERIAL_CELLS", 16)
    data = wavy(40)
    repeated = lm("share ~ x", data.loc[data.index.repeat(data.wins)])
    assert_allclose(
        lm("share ~ x", data, frequency="wins").vcov(lags=lags), repeated.vcov(lags=lags)
    )


def test_newey_west_does_not_write_out_large_frequencies():
    data, times = wavy(40), 10**9
    fit = lm("share ~ x", data, frequency=np.full(40, times))
    assert_allclose(fit.vcov(lags=4), lm("share ~ x", data).vcov("HC0") * 5 / times, 1e-6)


def test_glmer_refuses_proportions_without_trials():
    data = wavy().assign(site=np.arange(200) // 10, rounded=lambda d: (d.wins / 13).round(3))
    with pytest.raises(GlmkitError, match="not whole numbers"):
        glmer("share ~ x + (1 | site)", data, binomial)
    rounded = glmer("rounded ~ x + (1 | site)", data, binomial, weights=np.full(200, 13))
    exact = glmer("cbind(wins, 13 - wins) ~ x + (1 | site)", data, binomial)
    assert_allclose(rounded.se, exact.se, 1e-2)


def test_tied_slopes_beside_a_factor_with_narrow_codes():
    data = wavy(2500).assign(site=pd.Categorical(np.arange(2500) % 250))
    fit = glm_betabin("cbind(wins, 10 - wins) ~ x + z + site", data)
    tied = fit.update(". ~ I(x + z) + site")
    found = fit.test("x = z", kind="LRT").to_frame()
    assert_allclose(found.iloc[1, 2], 2 * (fit.loglik - tied.loglik), 1e-5)


@pytest.mark.parametrize("dist", ["poisson", "negbin"])
def test_a_hurdles_rate_does_not_depend_on_the_exposures_unit(dist):
    data = wavy().assign(years=lambda d: 1 + d.share)
    yearly = hurdle("count ~ uv", data, dist=dist, exposure="years")
    daily = hurdle("count ~ uv", data, dist=dist, exposure="365 * years")
    typical, columns = data.years.mean(), ["estimate", "se"]
    expected = (
        yearly.predict({"uv": ["u", "v"]}, exposure=typical, se=True)[["fit", "se"]] / typical
    )
    assert_allclose(yearly.emmeans("uv").to_frame()[columns], expected, 1e-5)
    assert_allclose(365 * daily.emmeans("uv").to_frame()[columns], expected, 1e-5)
    assert_allclose(daily.emmeans("uv", exposure=365).to_frame()[columns], expected, 1e-5)
