import json
import math
import tracemalloc

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from penalised_data import DATA, R, keywords, name
from scipy import stats

from glmkit import (
    GlmkitError,
    GlmkitWarning,
    anova,
    binomial,
    gam,
    glm,
    inverse_gaussian,
    lm,
    load,
    poisson,
)
from glmkit.design import layout
from glmkit.models.gam import problem
from glmkit.models.gam.significance import weighted_tail

NEW = pd.concat([DATA[:8], pd.DataFrame(R["new"])], ignore_index=True)
SHOWN = 'cost ~ g + s(site, bs = "re") + s(hour, bs = "cc", k = 5)'


@pytest.mark.parametrize("case", R["gams"], ids=name)
def test_fits_are_mgcvs(case):
    fit = gam(case["formula"], DATA, **keywords(case))
    summary, tests = fit.summary(), np.array(case["tests"])
    predicted, count = fit.predict(NEW, "link", se=True), len(case["coef"])
    assert list(fit.edf.index) == case["labels"]
    assert_allclose((predicted["fit"] - case["link"]) / case["link_se"], 0, atol=5e-3)
    assert_allclose(predicted["se"], case["link_se"], rtol=5e-3)
    assert_allclose(fit.coef[:count], case["coef"], rtol=1e-3, atol=1e-4)
    assert_allclose(fit.se[:count], case["se"], rtol=1e-3)
    assert_allclose(summary.smooths.values[:, :2], tests[:, :2], rtol=1e-3)
    assert_allclose(summary.smooths.values[:, 3], tests[:, 3], rtol=5e-3, atol=2e-5)
    assert_allclose(
        [fit.deviance, fit.dispersion, summary.reml, summary.adj_r_squared],
        [case[key] for key in ("deviance", "scale", "reml", "r_squared")],
        rtol=1e-4,
    )
    # One term of the allowance for smoothness depends on how a basis is written.
    if fit.family.fixed_dispersion or fit.family.is_linear:
        assert fit.aic == pytest.approx(case["aic"], abs=0.5)


def test_printed_text_is_mgcvs():
    fit = gam(SHOWN, DATA)
    for key, report in {"summary": fit.summary(), "anova": fit.anova(), "short": fit}.items():
        lines = [line.rstrip() for line in repr(report).partition("\n\nNote:")[0].splitlines()]
        assert lines == R["texts"][key]


def test_two_fits_compare_as_in_mgcv():
    larger = gam("event ~ s(x) + z", DATA, family=binomial)
    for fitter in (gam, glm):
        table = anova(fitter("event ~ x + z", DATA, family=binomial), larger).to_frame()
        assert_allclose(table.iloc[1, :4], R["comparison"][:4], rtol=0.02)


def test_a_sandwich_allows_for_bias_as_mgcvs_does():
    fit = gam("event ~ s(x) + z", DATA, family=binomial)
    errors = fit.predict(DATA[:8], "link", se=True, vcov="HC1")["se"]
    assert_allclose(errors, R["sandwich"], rtol=2e-3)


def test_aic_allows_for_the_choice_of_smoothness():
    fit = gam("event ~ s(x) + z", DATA, family=binomial)
    assert 0.2 < (fit.aic + 2 * fit.loglik) / 2 - (2 + fit.edf.sum()) < 1.5


@pytest.mark.parametrize("count", [1, 3, 400])
@pytest.mark.parametrize("chance", [0.999, 0.5, 0.01, 1e-30])
def test_the_tail_of_a_sum_of_chi_squareds(count, chance):
    value = stats.chi2.isf(chance, count)
    assert weighted_tail(2 * value, np.full(count, 2.0), math.inf) == pytest.approx(chance, 1e-6, 0)
    for df in (3, 60.5):
        expected = stats.f.sf(value / count, count, df)
        assert weighted_tail(value, np.ones(count), df) == pytest.approx(expected, 1e-6, 0)


def test_without_a_penalty_it_is_the_glm():
    plain = glm("count ~ ns(x, 3) + g", DATA, family=poisson)
    for right in ("ns(x, 3)", 's(x, bs = "cr", k = 4, fx = TRUE)'):
        knots = {"x": DATA.x.quantile([0, 1 / 3, 2 / 3, 1])} if "fx" in right else None
        fit = gam(f"count ~ {right} + g", DATA, family=poisson, knots=knots)
        assert_allclose(fit.fitted, plain.fitted, rtol=1e-7)
        assert fit.aic == pytest.approx(plain.aic)


def test_origins_and_units_change_nothing():
    moved = DATA.assign(x=DATA.x * 1e3 + 1.7e9, z=DATA.z * 1e-9, y=DATA.y * 1e-7)
    fit, plain = (gam('y ~ s(x) + s(z, bs = "cr")', data) for data in (moved, DATA))
    assert_allclose(fit.fitted * 1e7, plain.fitted, atol=1e-5)


def test_the_search_leaves_a_shallow_valley():
    rng = np.random.default_rng(80)
    x, z = np.exp(1.5 * rng.normal(size=(2, 300)))
    fit = gam("y ~ te(x, z)", {"x": x, "z": z, "y": np.log(z * x**0.3) + rng.normal(size=300)})
    assert_allclose([fit.summary().reml, *fit.edf], [469.2721, 7.2699], atol=2e-3)  # mgcv's


def test_a_start_that_is_not_concave_does_not_change_the_criterion():
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(size=100))
    data = {"x": x, "y": rng.wald(x / (1 + x / 5), 5)}
    fit = gam('y ~ s(x, bs = "cr")', data, inverse_gaussian("log"))
    assert_allclose([fit.summary().reml, *fit.edf], [44.18816, 5.55206], atol=5e-4)  # mgcv's


@pytest.mark.parametrize("smooths", ["s(x, k = 5) + s(z, by = w)", "te(x, z) + u"])
@pytest.mark.parametrize("random", ["", ' + s(site, bs = "re")'])
def test_crude_effects_are_not_adjusted_for_curves(smooths, random):
    table = gam(f"y ~ g + {smooths}{random}", DATA).table("g", crude=True).to_frame()
    alone = gam(f"y ~ g{random}", DATA).table("g").to_frame()
    assert_allclose(table["crude estimate"], alone["estimate"], rtol=1e-6)


def test_overdispersion_points_to_gams_own_negative_binomial():
    summary = gam("spread ~ s(x)", DATA, poisson).summary()
    assert summary.notes[-1].endswith('Try family=quasipoisson or family="nb", or vcov="HC3".')


def test_no_group_stands_for_a_new_one():
    fit, new = gam(SHOWN, DATA), DATA[:1].assign(site="elsewhere")
    assert fit.predict(new, unseen="nan").isna().all()
    with pytest.raises(GlmkitError, match="site has random effects, so it has no reference level"):
        fit.predict(new, unseen="reference")


def test_a_line_that_is_there_twice_is_aliased():
    twice, once = gam("y ~ x + s(x)", DATA), gam("y ~ s(x)", DATA)
    assert twice.coef.isna().sum() == 1
    assert_allclose(twice.predict(NEW), once.predict(NEW), atol=1e-5)


def test_a_separated_level_is_infinite():
    data = DATA.assign(count=DATA["count"] * (DATA.g != "c"))
    with pytest.warns(GlmkitWarning, match="separated by g"):
        fit = gam("count ~ g + s(x, bs = 'cr')", data, family=poisson)
    assert fit.coef["gc"] == -math.inf
    assert (fit.fitted[data.g == "c"] == 0).all()
    assert fit.summary().smooths.values[0, 3] < 1e-6


def test_the_summary_says_when_k_is_too_small():
    x = np.linspace(0, 1, 400)
    noise = np.random.default_rng(0).normal(0, 0.3, 400)

    def notes(waves, k):
        return " ".join(
            gam(f"y ~ s(x, k = {k})", {"x": x, "y": np.sin(waves * x) + noise}).summary().notes
        )

    assert "k may be too small for s(x): it uses" in notes(30, 10)
    assert "k may be too small" in notes(150, 10)
    assert not notes(30, 40)
    assert not notes(6, 10)


def many_rows(count):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.uniform(size=count), "z": rng.lognormal(size=count)})
    data["g"] = pd.Categorical(rng.choice(["a", "b"], count))
    return data.assign(y=rng.poisson(np.exp(np.sin(7 * data.x) + np.log1p(data.z) / 2)))


def test_deferred_bases_and_a_pilot_fit_change_nothing(monkeypatch):
    data, formula = many_rows(24_000), "y ~ g + s(x, by = g, k = 6) + s(z, bs = 'cr', k = 6)"
    stored = gam(formula, data, family=poisson)
    monkeypatch.setattr(layout, "_STORED_BASES", 0)
    monkeypatch.setattr(problem, "_PILOT_ROWS", 1000)
    fit = gam(formula, data, family=poisson)
    assert fit._model.problem.source.layout.defers
    assert_allclose((fit.coef - stored.coef) / stored.se, 0, atol=2e-3)
    assert_allclose(fit.se, stored.se, rtol=2e-3)
    assert_allclose(fit.predict(data), fit.fitted, rtol=1e-12)
    assert_allclose(*(m.emmeans("g").to_frame()["se"] for m in (fit, stored)), rtol=2e-3)


def test_memory_holds_no_basis_for_all_the_rows():
    data = many_rows(120_000)
    tracemalloc.start()
    fit = gam("y ~ s(x, k = 30) + s(z, k = 30)", data, family=poisson, threads=1)
    fit.predict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 8 * len(data) * len(fit.coef)


@pytest.mark.parametrize("stored", [0, math.inf])
def test_partitions_give_the_same_fit(stored, monkeypatch):
    formula = 'count ~ s(x) + s(z, u, k = 8) + s(site, bs = "re")'
    whole = gam(formula, DATA, family=poisson, subset="hour > 1")
    monkeypatch.setattr(layout, "_STORED_BASES", stored)
    parted = gam(formula, dd.from_pandas(DATA, 3), family=poisson, subset="hour > 1")
    assert_allclose(parted.fitted.compute(), whole.fitted, rtol=1e-6)
    assert str(parted.summary()) == str(whole.summary())


def test_plots_show_the_terms():
    fit = gam('y ~ s(hour, k = 6) + te(x, z) + s(site, bs = "re")', DATA)
    curve, contour, effects = fit.plot().axes
    hours, drawn = curve.lines[-1].get_data()
    terms = fit.predict(DATA.iloc[[0] * len(hours)].assign(hour=hours), "terms")
    assert_allclose(drawn, terms["s(hour)"], atol=1e-10)
    assert len(curve.collections[-1].get_segments()) == DATA.hour.nunique()
    assert (contour.get_xlabel(), contour.get_ylabel()) == ("x", "z")
    assert len(effects.collections[0].get_offsets()) == 12
    plt.close("all")


def test_a_saved_basis_holds_a_few_sorted_values_and_can_be_drawn(tmp_path):
    data = many_rows(1500)
    fit = gam("y ~ s(x)", data, family=poisson)
    fit.save(tmp_path / "gam.json")
    text = (tmp_path / "gam.json").read_text()
    assert 50 < sum(json.dumps(x) in text for x in data.x) <= 300
    assert load(tmp_path / "gam.json").plot("s(x)").get_xlabel() == "x"
    plt.close("all")


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("s(g)", "g is a factor"),
        ('s(fold, bs = "re")', r"s\(factor\(fold\)"),
        ("s(fold)", r"too few distinct values of fold \(5\). Set k = 5"),
        ("s(x, k = 2)", "k must be 3 or more"),
        ("s(x, k = 4.5)", "k = 4.5 must be a whole number"),
        ("s(x, 5)", "the number needs its name"),
        ("s(x, k = 1e9)", "the limit is 1,000"),
        ('s(x, bs = "gp")', 'one of "tp"'),
        ("s(x, m = 1)", "no argument 'm'"),
        ("s(x, z, u)", r"Use te\(\)"),
        ("s(x) * g", "by = g"),
        ("s(x) + s(x, k = 5)", "twice"),
        ("s(x) + (1 | site)", 'bs = "re"'),
    ],
)
def test_bad_smooths_are_named(right, words):
    with pytest.raises(GlmkitError, match=words):
        gam(f"y ~ {right}", DATA)


def test_other_fitters_point_to_gam():
    with pytest.raises(GlmkitError, match="is a smooth: use gam"):
        lm("y ~ te(x, z)", DATA)
