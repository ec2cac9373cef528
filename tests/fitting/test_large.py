"""Large fits take short cuts, and still end within 1e-4 of the converged maximum."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from glmkit import Gamma, binomial, gaussian, glm, glm_nb, lm, poisson
from glmkit.solvers import irls, large
from glmkit.sources import source
from glmkit.sources.sampling import sampled_rows

ROWS = 16_000


@pytest.fixture(autouse=True)
def these_rows_are_many(monkeypatch):
    monkeypatch.setattr(source, "LARGE_ROWS", ROWS // 2)


def made():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(ROWS, 36))).add_prefix("x")
    data["time"] = np.linspace(2000, 2020, ROWS)
    data["season"] = pd.Categorical(np.arange(ROWS) % 16)
    data["site"] = pd.Categorical(np.sort(rng.integers(0, 220, ROWS)))
    data["town"] = pd.Categorical(np.minimum(rng.geometric(0.4, ROWS), 13))  # some are rare
    data["flag"] = np.arange(ROWS) % 1000 == 5
    data["skewed"] = rng.lognormal(0, 1.5, ROWS)
    data["w"] = rng.integers(0, 4, ROWS)
    eta = data.x0 / 2 + np.sin(data.time / 3) + np.cos(data.season.cat.codes) / 2 + 2 * data.flag
    eta += rng.normal(0, 0.3, 220)[data.site.cat.codes]
    data["event"] = rng.random(ROWS) < expit(eta - 1)
    data["rare"] = rng.random(ROWS) < expit(eta - 7)
    data["count"] = rng.poisson(rng.gamma(3, np.exp(eta) / 3))
    data["cost"] = rng.gamma(2, np.exp(eta)) * 1e6
    return data


DATA = made()
WIDE = " + ".join(f"x{j}" for j in range(36))
MODELS = {
    "drift and a cycle": (glm, "event ~ x0 + time + season", {"family": binomial}),
    "sorted levels": (glm, "count ~ x0 + site", {"family": poisson}),
    "sorted levels, logit": (glm, "event ~ x0 + site", {"family": binomial}),
    "rare levels": (glm, "count ~ x0 * town + flag + season", {"family": "quasipoisson"}),
    "rare events": (glm, "rare ~ x0 + skewed", {"family": binomial("cloglog")}),
    "wide": (glm, f"event ~ {WIDE}", {"family": binomial("probit"), "weights": "w"}),
    "wide and collinear": (glm, f"event ~ {WIDE} + time + I(time^2)", {"family": binomial}),
    "aliased": (glm, "count ~ x0 + I(2 * x0) + season + I(season == 3)", {"family": poisson}),
    "constant weights": (glm, "cost ~ x0 + season", {"family": Gamma("log"), "frequency": "w"}),
    "inverse link": (glm, "cost ~ season + flag", {"family": Gamma}),
    "invalid steps": (glm, "cost ~ x0 + season", {"family": Gamma("identity")}),
    "slow scoring": (glm, "I(cost / 1e6) ~ skewed + town", {"family": gaussian("log")}),
    "a wild start": (glm, "count ~ x0", {"family": poisson, "start": [-40, 30]}),
    "separated levels": (glm, "rare ~ x0 + town + season", {"family": binomial}),
    "separated rows": (glm, "I(count * !flag) ~ x0 + flag", {"family": poisson}),
    "negative binomial": (glm_nb, "count ~ x0 + time + season", {}),
    "least squares": (lm, "log(cost) ~ x0 + season", {"weights": "w"}),
}


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("model", MODELS)
def test_the_converged_maximum_is_reached(model, monkeypatch):
    fitter, formula, keywords = MODELS[model]
    quick = fitter(formula, DATA, **keywords)
    monkeypatch.setattr(source, "LARGE_ROWS", ROWS)
    monkeypatch.setattr(irls, "TOLERANCE", 1e-15)
    exact = fitter(formula, DATA, **keywords)
    finite = np.isfinite(exact.coef)
    assert_array_equal(quick.coef[~finite], exact.coef[~finite])
    assert ((quick.coef - exact.coef) / exact.se)[finite].abs().max() < 1e-4
    assert_allclose(quick.se, exact.se, rtol=1e-4)
    if fitter is glm_nb:
        assert abs(quick.theta - exact.theta) < 1e-4 * exact.theta_se
    assert_allclose(quick.deviance, exact.deviance, rtol=1e-6 if fitter is glm_nb else 1e-10)


def test_only_the_last_pass_forms_the_information_in_double_precision(monkeypatch):
    needs, take_pass = [], large.take_pass
    monkeypatch.setattr(large, "take_pass", lambda *a: needs.append(a[2].name) or take_pass(*a))
    glm(f"event ~ {WIDE}", DATA, family=binomial)
    assert needs.pop() == "EVERYTHING"
    assert set(needs) == {"SCORE", "ROUGH_GRAM"}


def test_any_number_of_threads_gives_the_same_bits():
    data = pd.concat([DATA[["event", "x0", "season"]]] * 9)
    one, three = (glm("event ~ x0 + season", data, family=binomial, threads=n) for n in (1, 3))
    assert_array_equal([one.coef, one.se], [three.coef, three.se])


def test_a_sample_covers_every_stretch_and_every_phase_of_a_cycle():
    rows = sampled_rows(16_003, 16)
    assert_array_equal(rows // 16, np.arange(1001))
    assert np.bincount(rows % 16).min() > 40


@pytest.mark.parametrize("seed", [23, 31, 37])
def test_a_far_first_step_does_not_stall_the_later_ones(seed):
    rng = np.random.default_rng(seed)
    size = rng.lognormal(0, 1.6, ROWS)
    data = {"size": size, "cost": rng.gamma(0.5, np.exp(-0.05 * np.minimum(size, 40)))}
    quick = glm("cost ~ size", data, family=Gamma("log"))
    ratios = data["cost"] / quick.fitted - 1
    scores = np.array([ratios.sum(), ratios @ size])
    assert (np.abs(quick.vcov() @ scores / quick.dispersion) < 1e-4 * quick.se).all()
