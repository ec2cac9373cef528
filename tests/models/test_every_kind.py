"""What all the fitters share, each result held to the same invariances."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from made import DATA, KINDS, fit_of
from numpy.testing import assert_allclose

from glmkit import anova, compare
from glmkit.design import layout

NEW = DATA.iloc[:6]


def results(fit):
    last, effect = fit.coef.index[1], "h" if "hyes" in fit.coef.index else "count_h"
    found = {
        "summary": fit.summary().to_frame(),
        "glance": fit.glance(),
        "anova": fit.anova().to_frame(),
        "type 2": fit.anova(type=2).to_frame(),
        "type 3": fit.anova(type=3, test="Wald").to_frame(),
        "drop1": fit.drop1(effect, test="LRT").to_frame(),
        "add1": fit.add1("t", test="LRT").to_frame(),
        "confint": fit.confint(parm=last),
        "HC1": fit.vcov("HC1"),
        "cluster": fit.vcov(cluster=["site", "m"]),
        "serial": fit.vcov(lags=4),
        "predict": fit.predict(NEW, se=True, vcov="HC0"),
        "emmeans": fit.emmeans("h").to_frame(),
        "pairs": fit.emmeans("g").pairs().to_frame(),
        "effects": fit.marginal_effects().to_frame().drop(columns="contrast"),
        "fit": fit.goodness_of_fit().to_frame(),
        "lrt": fit.test({last: 0.1}, kind="lrt").to_frame(),
        "score": fit.test({last: 0.1}, kind="score").to_frame(),
    }
    if hasattr(fit, "rho") or "count_hyes" in fit.coef.index:
        return found
    return found | {"HC3": fit.vcov("HC3"), "terms": fit.predict(NEW, "terms", se=True)}


def assert_same(one, other, tolerance):
    for name, table in results(one).items():
        pd.testing.assert_frame_equal(table, other[name], rtol=tolerance, atol=tolerance, obj=name)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def test_frequencies_equal_repeated_rows(kind):
    repeated = fit_of(kind, DATA.loc[DATA.index.repeat(DATA.w)])
    assert_same(fit_of(kind, frequency="w"), results(repeated), 1e-6)


def test_codes_tiles_and_absorbed_factors_change_nothing(kind, monkeypatch):
    dense = results(fit_of(kind))
    monkeypatch.setattr(layout, "SMALL_MATRIX", 0)
    monkeypatch.setattr(layout, "DENSE_MATRIX", 0)
    monkeypatch.setattr(layout, "ABSORB_LEVELS", 3)
    monkeypatch.setattr(layout.Layout, "tile_rows", 23)
    # Large fits start their sub-models elsewhere, and the weights lag one step behind.
    assert_same(fit_of(kind, threads=1), dense, 1e-3)


def test_a_fit_pickles_whole(kind):
    fit = fit_of(kind)
    assert_same(pickle.loads(pickle.dumps(fit)), results(fit), 0)


def test_a_profile_limit_is_where_the_likelihood_ratio_test_turns(kind):
    fit = fit_of(kind)
    if kind in ("glm_nb", "lm"):  # one holds theta fixed, and the other uses t
        fit = fit_of("glm")
    name = fit.coef.index[2]
    for limit in fit.confint(0.9, parm=name).iloc[0]:
        assert fit.test({name: limit}, kind="lrt").p == pytest.approx(0.1, rel=1e-5)


def test_marginal_effects_are_changes_in_the_mean_prediction(kind):
    fit = fit_of(kind)
    effects = fit.marginal_effects(["z", "h"]).to_frame()
    used = DATA.loc[fit.fitted.index]

    def mean(**changes):
        return fit.predict(used.assign(**changes)).mean()

    slope = (mean(z=used.z + 1e-5) - mean(z=used.z - 1e-5)) / 2e-5
    assert_allclose(effects["estimate"], [slope, mean(h="yes") - mean(h="no")], rtol=1e-5)


def test_simulated_responses_have_the_fitted_means(kind):
    if kind == "quasi":
        with pytest.raises(ValueError, match="only a mean and a variance"):
            fit_of(kind).simulate()
        return
    fit = fit_of(kind)
    draws = fit.simulate(2000, rng=1)
    expected = fit.fitted * (DATA.m if kind == "glm_betabin" else 1)
    errors = (draws.mean(axis=1) - expected) / (draws.std(axis=1) / math.sqrt(2000) + 1e-12)
    assert errors.abs().max() < 4.5
    pearson = (draws.sub(expected, axis=0) ** 2).mean(axis=1) / draws.var(axis=1).replace(0, np.nan)
    assert pearson.mean() == pytest.approx(1, abs=0.01)


def test_reports_show_and_export(kind):
    fit = fit_of(kind)
    reports = [fit.summary(), fit.anova(), fit.emmeans("g", by="h"), compare(fit, other=fit)]
    reports += [anova(fit.update(". ~ . - h - g:h"), fit), fit.marginal_effects("h")]
    for report in reports:
        assert str(report) == repr(report)
        assert len(report.to_frame())
        assert "<table" in report.to_html()
        assert "tabular" in report.to_latex()
        assert "|" in report.to_markdown()
    assert "<pre" in fit._repr_html_()
