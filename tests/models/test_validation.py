"""`performance`, `bootstrap` and `validate`."""

import inspect
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds import KINDS
from made import DATA
from numpy.testing import assert_allclose
from scipy import special

from glmkit import Gamma, GlmkitError, clogit, datasets, glm, lm, lmer, svyglm
from glmkit.inference import risks
from glmkit.methods.replicates import Resampler

BIRTHS, SLEEP = datasets.load("birthwt"), datasets.load("sleepstudy")
LOW = glm("low ~ smoke + lwt + ht", BIRTHS, family="binomial")


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(1, 3)), max_size=12))
def test_the_auc_is_the_share_of_pairs_in_order(rows):
    fifths, y, copies = np.array([(1, 0, 1), (2, 1, 1), *rows]).T
    cases, controls = (np.repeat(fifths[y == k], copies[y == k]) for k in (1, 0))
    share = (np.sign(cases[:, None] - controls).mean() + 1) / 2
    repeated = (np.repeat(each, copies) for each in (1.0 * y, fifths / 5))
    with np.errstate(all="ignore"):
        for ranked in (
            risks.Ranked.of(1.0 * y, fifths / 5, 1.0 * copies),
            risks.Ranked.of(*repeated, np.ones(copies.sum())),
        ):
            assert ranked.auc().estimate == pytest.approx(share)


def test_bands_move_no_measure_by_a_thousandth_of_its_error(monkeypatch):
    rng = np.random.default_rng(0)
    eta = rng.normal(-1, 1.5, 60_000)
    rows = 1.0 * (rng.random(len(eta)) < special.expit(0.8 * eta)), special.expit(eta), eta**0

    def measures():
        ranked = risks.Ranked.of(*rows)
        found = ranked.brier(), ranked.calibration(True), ranked.calibration(False)
        return np.array([each[:2] for each in found])

    exact = measures()
    monkeypatch.setattr(risks, "LARGE_ROWS", 0)
    assert (np.abs(measures() - exact) < 1e-3 * exact[:, [1]]).all()


def test_rows_copied_within_their_clusters_add_no_information():
    rows = BIRTHS.reset_index()
    once, thrice = (LOW.performance(pd.concat([rows] * n), cluster="index") for n in (1, 3))
    assert_allclose(thrice.to_frame(), once.to_frame(), atol=1e-7)
    plain = LOW.performance().to_frame()["se"]
    assert_allclose(once.to_frame()["se"][:2], plain[:2], rtol=0.01)


def test_the_size_of_sampling_weights_changes_no_error():
    small, large = (
        svyglm("event ~ x + z", DATA, family="binomial", weights=f"{size} * m").performance()
        for size in (1, 1000)
    )
    assert_allclose(small.to_frame(), large.to_frame(), atol=1e-7)


def test_a_tariffs_measures_by_hand():
    new = {"n": [0, 1, 5], "band": ["a", "b", "b"], "years": [2, 1, 1]}
    old = {"n": [1, 2], "band": ["a", "b"], "years": [1, 1]}
    found = glm("n ~ band", old, family="poisson", exposure="years").performance(new).to_frame()
    deviance = 2 * (np.log(1 / 2) + 5 * np.log(5 / 2))
    assert_allclose(found["estimate"], [deviance, deviance / 3, np.sqrt(14 / 3), 0.5, 1], 1e-6)


def test_partitioned_rows_perform_as_those_in_memory():
    parts = pytest.importorskip("dask.dataframe").from_pandas(BIRTHS, npartitions=3)
    found = glm(LOW.formula, parts, family="binomial").performance()
    assert_allclose(found.to_frame(), LOW.performance().to_frame(), atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "titles"),
    [
        ("separated", ["ROC curve", "Calibration, with 95% intervals"]),
        ("polr", ["ROC curve", "Calibration, with 95% intervals"]),
        ("glm", ["Calibration, with 95% intervals", "Lift"]),
    ],
)
def test_each_response_has_its_plots(kind, titles):
    figure = KINDS[kind].fit().performance().plot()
    assert [ax.get_title() for ax in figure.axes] == titles
    plt.close(figure)


def can_be_counted(kind):
    keywords = inspect.signature(KINDS[kind].fitter).parameters
    return "frequency" in keywords or "keywords" in keywords


@pytest.mark.parametrize("kind", [kind for kind in KINDS if can_be_counted(kind)])
def test_a_replicate_is_the_fit_with_frequencies(kind):
    data = KINDS[kind].data.assign(row=lambda rows: np.arange(len(rows)))
    fit = KINDS[kind].fit(data)
    # A replicate keeps these bases, where another fit would learn its own.
    fit = fit.update(re.sub(r"(poly|ns)\((\w), 2\)", r"\2", fit.formula))
    resampler = Resampler.of(fit, "row")
    (draws,) = resampler.bootstrap_samples(1, np.random.default_rng(1))
    counts = pd.Series(resampler.by_row(draws), resampler.source.index)
    expected = fit.update(frequency=counts.reindex(data.index, fill_value=0))
    replicate = resampler.refit(draws)
    assert_allclose(replicate.coef, expected.coef, rtol=1e-3, atol=1e-4)
    numbers = ["nobs", "logLik", "AIC"]
    assert_allclose(*(f.glance().reindex(columns=numbers) for f in (replicate, expected)), 1e-5)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("event ~ x + g + h", "binomial"),
        ("count ~ x + I(2 * x) + g + offset(log(t))", "poisson"),
        ("amount ~ x + z", Gamma("log")),
        ("y ~ x + h", "gaussian"),
    ],
)
def test_replicates_solved_together_are_those_solved_singly(formula, family, monkeypatch):
    fit = glm(formula, DATA, family=family, weights="w")
    together = fit.bootstrap(25)
    monkeypatch.setattr(type(fit._model.problem), "joint_resamples", lambda *_: None)
    singly = fit.bootstrap(25)
    assert_allclose(together.replicates, singly.replicates, atol=1e-4)
    assert (together.separated, together.failed) == (singly.separated, singly.failed)


def test_separated_replicates_are_counted_and_reach_the_limits():
    data = {"y": [0, 0, 0, 1, 0, 1] * 3 + [1] * 5 + [0], "x": [0] * 18 + [1] * 6}
    found = glm("y ~ x", data, family="binomial").bootstrap(100)
    assert found.separated == np.isinf(found.replicates["x"]).sum() > 20
    assert found.to_frame().loc["x", "upper"] == np.inf


def test_a_sample_without_the_reference_level_fails():
    data = pd.DataFrame({"g": ["a"] + ["b", "c"] * 10, "y": [0.0] + [10, 20] * 10})
    found = lm("y ~ g", data).bootstrap(40)
    assert found.failed > 5
    assert_allclose(found.replicates.mean(), [0, 10, 20], atol=1e-9)


def test_a_group_drawn_twice_is_two_groups():
    mixed = lmer("Reaction ~ Days + (1 | Subject)", SLEEP)
    groups = mixed.bootstrap(3, lambda fit: len(fit.ranef()["Subject"]))
    assert set(groups.replicates["statistic"]) == {18}
    matched = clogit("case ~ induced + strata(stratum)", datasets.load("infert"))
    sets = matched.bootstrap(3, lambda fit: fit.glance()["n.strata"].item())
    assert set(sets.replicates["statistic"]) == {83}


def test_a_statistic_may_be_a_report():
    found = LOW.bootstrap(5, lambda fit: fit.margins("smoke").pairs()).to_frame()
    assert found["estimate"].item() == LOW.margins("smoke").pairs().to_frame()["estimate"].item()


def test_leaving_one_out_gives_the_press_statistic():
    fit = lm("y ~ x + z", DATA[:20])
    columns = np.c_[np.ones(20), DATA.x[:20], DATA.z[:20]]
    press = (fit.residuals() / (1 - np.diag(columns @ np.linalg.pinv(columns)))) ** 2
    found = fit.validate("cv", folds=20).to_frame()
    assert found.loc["RMSE", "corrected"] == pytest.approx(np.sqrt(press.mean()))


def test_a_mixed_model_is_validated_on_new_groups():
    fit = lmer("Reaction ~ Days + (1 | Subject)", SLEEP)
    found = fit.validate(n=20).to_frame().loc["RMSE"]
    errors = SLEEP.Reaction - fit.predict(random="marginal")
    assert found["apparent"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert found["corrected"] == pytest.approx(found["apparent"], rel=0.1)


def test_a_search_among_noise_is_repeated_and_so_found_out():
    rng = np.random.default_rng(2)
    noise = pd.DataFrame(rng.normal(size=(60, 7)), columns=list("abcdefy"))
    chosen = lm("y ~ .", noise).step()
    repeated, fixed = (
        fit.validate(n=15).to_frame().loc["RMSE", "corrected"]
        for fit in (chosen, lm(chosen.formula, noise))
    )
    assert repeated > 1.02 * fixed


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: LOW.bootstrap(1), "2 or more"),
        (lambda: LOW.bootstrap(10**12), "past the limit"),
        (lambda: LOW.bootstrap(5, "aic"), "function of a fit"),
        (lambda: LOW.bootstrap(5, lambda fit: "text"), "must give numbers"),
        (lambda: LOW.bootstrap(5, cluster=["race", "ui"]), "one grouping"),
        (lambda: LOW.validate("cv", folds=500), "too few"),
        (lambda: lm("y ~ x | site", DATA).validate(n=2, cluster="site"), "rows left out"),
        (lambda: LOW.validate(select="step"), "function of a fit"),
        (lambda: LOW.performance(weights="age"), "give newdata"),
        (lambda: LOW.performance(BIRTHS.drop(columns="low")), "low"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(GlmkitError, match=words):
        call()
