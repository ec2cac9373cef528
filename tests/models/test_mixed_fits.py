"""What every mixed model has after the fit, against formulas with dense matrices."""

import json
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import glmkit
from glmkit import GlmkitError, glm, glmer, load

R = json.loads((Path(__file__).parents[1] / "fixtures" / "glmer.json").read_text())
d = pd.DataFrame(R["data"]).assign(sub=lambda d: d.g.astype(str) + d.inner)


@cache
def counts(terms):
    return glmer(f"count ~ x + {terms}", d, family="poisson", nAGQ=1)


def dense_effects(fit, rows):
    """Give Z for some rows, with a last level for the unseen ones, and the effects' covariance."""
    columns, blocks = [], []
    for name, matrix in fit.varcorr().covariances.items():
        levels = sorted(set(d[name]))
        members = np.eye(len(levels) + 1)[pd.Index(levels).get_indexer(rows[name])]
        columns += [members * (rows[[e]].to_numpy() if e in rows else 1) for e in matrix]
        blocks.append(np.kron(matrix, np.eye(len(levels) + 1)))
    return np.hstack(columns), linalg.block_diag(*blocks)


@pytest.mark.parametrize("terms", ["(x | g)", "(1 | sub) + (1 | g)", "(x | g) + (1 | other)"])
def test_errors_of_predictions_count_the_effects_of_seen_and_unseen_levels(terms):
    fit = counts(terms)
    new = d[:40].assign(g=[*d.g[:10], *d.g[50:75], *[99] * 5], other=[0, 0, *d.other[2:40]])
    (z, covariance), new_z = dense_effects(fit, d), dense_effects(fit, new)[0]
    x, new_x = (np.column_stack([np.ones(len(rows)), rows.x]) for rows in (d, new))
    weighted = z.T * fit.fitted.to_numpy()
    conditional = np.linalg.inv(weighted @ z + np.linalg.inv(covariance))
    gap = new_x - new_z @ conditional @ weighted @ x
    expected = np.diag(gap @ fit.vcov().to_numpy() @ gap.T + new_z @ conditional @ new_z.T)
    assert_allclose(fit.predict(new, "link", se=True)["se"] ** 2, expected, rtol=1e-8)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_marginal_means_are_integrals_and_unseen_groups_get_them(link):
    fit = glmer("event ~ x + (x | g)", d, family=glmkit.binomial(link), nAGQ=1)
    z = np.array([1, -1.5])
    effect = stats.norm(z @ fit.coef, np.sqrt(z @ fit.varcorr().covariances["g"] @ z))
    expected = integrate.quad(lambda e: fit.family.link.inverse(e) * effect.pdf(e), -60, 60)[0]
    assert fit.predict({"x": [-1.5]}, random="marginal")[0] == pytest.approx(expected, rel=1e-6)
    assert fit.predict({"x": [-1.5], "g": [99]})[0] == pytest.approx(expected, rel=1e-6)


def test_the_error_of_a_marginal_mean_counts_that_of_the_variance():
    """With large counts the groups' logs are as good as seen, so the mean is a lognormal's."""
    logs = 9 + np.random.default_rng(0).normal(size=30)
    fit = glmer("y ~ (1 | g)", {"y": np.rint(np.exp(logs)), "g": range(30)}, family="poisson")
    found, variance = fit.predict({"y": [0]}, random="marginal", se=True).iloc[0], logs.var()
    expected = np.sqrt(variance / 30 + variance**2 / 60)
    assert found["se"] / found["fit"] == pytest.approx(expected, rel=1e-3)


def test_prediction_intervals_for_new_groups_hold_their_share_of_draws():
    fit = counts("(1 | g)")
    ends = fit.predict(random="marginal", interval="prediction", level=0.8)
    draws = fit.simulate(300, rng=0)
    inside = draws.ge(ends["lower"], axis=0) & draws.le(ends["upper"], axis=0)
    assert 0.8 < inside.to_numpy().mean() < 0.9


def test_simulation_draws_new_effects_unless_it_is_conditional():
    fit = counts("(1 | g)")
    new, kept = (fit.simulate(400, rng=0, random=how) for how in (None, "conditional"))
    assert_allclose(kept.mean(axis=1), fit.fitted, rtol=0.2)
    first, second = np.flatnonzero(d.g == 1)[:2]
    assert (
        new.iloc[first].corr(new.iloc[second])
        > 0.6
        > 0.2
        > kept.iloc[first].corr(kept.iloc[second])
    )


def test_shares_of_variance_are_nakagawas():
    fit = glmer("event ~ x + (x | g)", d, family="binomial", nAGQ=1)
    z = np.column_stack([np.ones(len(d)), d.x])
    fixed = (z @ fit.coef).var(ddof=1)
    random = np.diag(z @ fit.varcorr().covariances["g"].to_numpy() @ z.T).mean()
    total = fixed + random + np.pi**2 / 3
    assert fit.icc == pytest.approx(random / (total - fixed))
    assert fit.r_squared == pytest.approx((fixed / total, (fixed + random) / total))


def test_independent_effects_are_listed_apart_and_share_a_frame():
    fit = counts("(x || g) + (1 | sub)")
    assert list(fit.varcorr().to_frame()["grp"]) == ["sub", "g", "g.1"]
    assert {name: list(frame) for name, frame in fit.ranef().items()} == {
        "sub": ["(Intercept)"],
        "g": ["(Intercept)", "x"],
    }


def test_a_saved_file_predicts_for_its_groups_and_does_not_say_which_met(tmp_path):
    fit = counts("(x | g) + (1 | other)")
    fit.save(tmp_path / "fit.json")
    loaded = load(tmp_path / "fit.json")
    assert_allclose(loaded.predict(d), fit.fitted)
    assert loaded.ranef().to_frame().equals(fit.ranef().to_frame())
    assert (loaded.icc, loaded.varcorr()) == (fit.icc, fit.varcorr())
    keywords = {"random": "marginal", "se": True}
    assert_allclose(loaded.predict(d, **keywords), fit.predict(d, **keywords))
    with pytest.raises(GlmkitError, match="needs the rows"):
        loaded.predict(d, se=True)


def test_quantile_residuals_are_normal_under_the_model():
    rng, g = np.random.default_rng(1), np.arange(1500) // 2
    y = rng.poisson(np.exp(rng.normal(size=750)[g]))
    ax = glmer("y ~ (1 | g)", {"y": y, "g": g}, family="poisson").plot("quantile")
    assert stats.kstest(ax.collections[0].get_offsets()[:, 1], "norm").pvalue > 0.05
    plt.close(ax.figure)


def test_a_caterpillar_has_the_levels_in_order_with_their_intervals():
    effects = counts("(x | g)").ranef()
    figure, modes = effects.plot(), effects["g"]["(Intercept)"].sort_values()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(modes.index)
    upper = [segment[1, 0] for segment in figure.axes[0].collections[0].get_segments()]
    assert_allclose(
        upper, modes + 1.959964 * effects.se["g"]["(Intercept)"][modes.index], atol=1e-6
    )
    plt.close(figure)


def test_other_models_refuse_random():
    with pytest.raises(GlmkitError, match="random effects"):
        glm("count ~ x", d, family="poisson").predict(random="zero")
