"""Two-part and beta-binomial fits: a large factor, and likelihoods with several maxima."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmkit import GlmkitWarning, expit, glm_betabin, hurdle, load, zeroinfl
from glmkit.design import layout
from glmkit.models.two_part import problem

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


def levels_data(levels, each, seed=0):
    rng, n = np.random.default_rng(seed), levels * each
    g, x = np.arange(n) % levels, rng.normal(size=n)
    mean = np.exp(1.2 + 0.3 * x + 0.2 * rng.normal(size=levels)[g])
    y = rng.negative_binomial(5, 5 / (5 + mean)) * (rng.random(n) > expit(0.5 * x - 0.5))
    k = rng.binomial(10, rng.beta(mean, 4))
    columns = {
        "y": y,
        "k": k,
        "x": x,
        "g": pd.Categorical(g.astype(str)),
        "site": rng.integers(0, 30, n),
    }
    return pd.DataFrame(columns | {"time": 1.7e9 + 1e4 * x})


def answers(fit, new):
    slope = fit.coef.index[1]
    return [
        [*fit.coef, *fit.se, fit.loglik],
        fit.vcov(),
        fit.vcov("HC1"),
        fit.vcov(cluster="site"),
        fit.vcov(lags=2),
        fit.predict(new, se=True),
        fit.predict(new, se=True, vcov="HC0"),
        fit.predict(new, se=True, cluster="site"),
        fit.emmeans("g").to_frame()[["estimate", "se"]],
        fit.test(f"{slope} = {fit.coef.index[3]}", kind="lrt").p,
    ]


@pytest.mark.parametrize(
    ("fitter", "formula", "keywords"),
    [
        (zeroinfl, "y ~ x + g", {"dist": "negbin"}),
        (zeroinfl, "y ~ time + g | x", {}),
        (hurdle, "y ~ x + g", {"dist": "negbin"}),
        (hurdle, "I(y * (g != '2')) ~ x + site | g", {}),
        (glm_betabin, "cbind(k, 10 - k) ~ x + g", {}),
    ],
)
def test_an_absorbed_factor_changes_no_answer(fitter, formula, keywords, monkeypatch, tmp_path):
    data = levels_data(6, 60)
    dense = answers(fitter(formula, data, **keywords), data[:9])
    monkeypatch.setattr(layout, "DENSE_MATRIX", 0)
    monkeypatch.setattr(layout, "ABSORB_LEVELS", 3)
    fit = fitter(formula, data, **keywords)
    assert fit._model.solution.inverse.extra is not None
    for ours, theirs in zip(answers(fit, data[:9]), dense, strict=True):
        assert_allclose(ours, theirs, rtol=2e-5, atol=1e-7)
    fit.save(tmp_path / "fit.json")
    assert_allclose(load(tmp_path / "fit.json").predict(data[:9], se=True), dense[5], 2e-5)


def test_more_levels_than_a_dense_square_may_have():
    fit = glm_betabin("cbind(k, 10 - k) ~ x + g", levels_data(10_500, 4))
    assert len(fit.coef) == 10_501
    assert fit.coef["x"] == pytest.approx(0.3, abs=0.05)


def random_problem(seed):
    """Give the data of benchmarks/submodels.py, in which extra zeros often have little pattern."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([40, 80, 200, 600]))
    x, z, b = rng.normal(size=n), rng.normal(size=n), rng.integers(0, 2, n)
    counts = rng.negative_binomial(2, 2 / (2 + np.exp(rng.uniform(-1.5, 0.7) + 0.4 * x)))
    y = counts * (rng.random(n) > expit(rng.uniform(-2, 1.5) + 0.6 * z))
    return {"y": y, "x": x, "z": z, "b": b}


@pytest.mark.parametrize("seed", [19, 49, 61, 126])
def test_no_submodel_beats_its_parent(seed):
    fit = zeroinfl("y ~ x + b | z + b", random_problem(seed), dist="negbin")
    for smaller in ("b | z + b", "x | z + b", "x + b | z"):
        assert fit.update(f"y ~ {smaller}").loglik < fit.loglik + 1e-6


@pytest.mark.parametrize(
    ("fitter", "seed", "name"),
    [
        (hurdle, 23, "count_x"),
        (zeroinfl, 19, "zero_(Intercept)"),
        (zeroinfl, 27, "zero_z"),
        (hurdle, 48, "zero_z"),
        (zeroinfl, 97, "count_x"),
        (zeroinfl, 123, "count_(Intercept)"),
        (zeroinfl, 123, "count_x"),
        (zeroinfl, 160, "count_x"),
        (zeroinfl, 160, "zero_(Intercept)"),
        (zeroinfl, 174, "zero_z"),
    ],
)
def test_each_profile_limit_agrees_with_its_test(fitter, seed, name):
    fit = fitter("y ~ x + b | z + b", random_problem(seed), dist="negbin")
    for limit in fit.update().confint(parm=name).iloc[0]:  # so the test has no fits to reuse
        if np.isinf(limit):
            assert fit.test({name: 100 * np.sign(limit)}, kind="lrt").p > 0.05
        else:
            assert fit.test({name: limit}, kind="lrt").p == pytest.approx(0.05, rel=1e-3)


def test_a_limit_is_at_the_highest_maximum_and_every_test_agrees():
    fit = zeroinfl("y ~ x + b | z + b", random_problem(97), dist="negbin")
    assert_allclose(fit.confint(parm="count_x").iloc[0], [-0.266, 3.784], atol=1e-3)
    for limit in fit.confint(0.9, parm="count_x").iloc[0]:
        assert fit.test({"count_x": limit}, kind="lrt").p == pytest.approx(0.1, rel=1e-3)
    p = fit.ratios(parm="count_x").to_frame()["p"].iloc[0]
    assert fit.drop1("count_x", test="LRT").to_frame().iloc[1, -1] == pytest.approx(p)


def test_a_far_value_towards_an_infinite_estimate_is_not_rejected():
    fit = zeroinfl("y ~ x + b | z + b", random_problem(2292), dist="negbin")
    assert fit.test({"zero_(Intercept)": -300}, kind="lrt").p > 0.9


def test_the_intercept_of_a_logarithmic_series_has_an_upper_limit():
    fit = hurdle("y ~ x + b | z + b", random_problem(186), dist="negbin")
    lower, upper = fit.confint(parm="count_(Intercept)").iloc[0]
    assert (lower, upper) == (-np.inf, pytest.approx(0.253, abs=1e-3))
    p = [fit.test({"count_(Intercept)": value}, kind="lrt").p for value in (-100, upper)]
    assert_allclose(p, [1, 0.05], rtol=1e-3)


def test_drop1_does_not_hide_a_submodel_that_fits_better(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(problem, "edge_starts", lambda *rows: ())
        stuck = zeroinfl("y ~ x + b | z + b", random_problem(126), dist="negbin")
    with pytest.warns(GlmkitWarning, match="not at its highest maximum"):
        table = stuck.drop1("count_b", test="LRT").to_frame()
    best = stuck.update().drop1("count_b", test="LRT").to_frame()
    assert table.LRT["count_b"] == pytest.approx(best.LRT["count_b"])
    assert table.LRT["count_b"] > 0.1


def test_a_profile_that_levels_off_inside_has_no_limit():
    fit = zeroinfl("y ~ x + b | z + b", random_problem(74), dist="negbin")
    far = [fit.test({"zero_b": value}, kind="lrt").p for value in (20, 100)]
    assert far[0] == pytest.approx(far[1]) and far[1] > 0.05
    assert fit.confint(parm="zero_b").iloc[0, 1] == np.inf


@pytest.mark.parametrize("fitter", [zeroinfl, hurdle])
def test_a_far_origin_does_not_make_a_profile_look_level(fitter):
    data = levels_data(1, 200)
    fit = fitter("y ~ x | 1", data, dist="negbin")
    slope, far = fit.coef["count_x"], data.assign(x=data.x + 1e7, near=data.x)
    moved = fit.update(f"y ~ x + offset({slope} * near) | 1", data=far)
    limits = fit.confint(parm="count_x").to_numpy()[0, ::-1] - slope
    assert_allclose(moved.confint(parm="count_(Intercept)").iloc[0], -1e7 * limits, 1e-3)
