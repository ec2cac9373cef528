"""Profiles that are solved together equal those from a refit for each point."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from glmkit import Gamma, binomial, glm, poisson
from glmkit.solvers.glm import GlmProblem
from glmkit.sources.source import MemorySource


def made(rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "z"])
    data["g"] = pd.Categorical(rng.integers(0, 6, rows))
    data["w"] = rng.integers(0, 3, rows)
    data["event"] = rng.random(rows) < expit(data.x / 2 - 1)
    data["count"] = rng.poisson(np.exp(1 + data.x / 4))
    return data.assign(cost=rng.gamma(3, np.exp(data.x / 8)))


@pytest.mark.parametrize(
    ("formula", "rows", "keywords"),
    [
        ("event ~ x + z", 40, {"family": binomial}),
        ("event ~ x + I(2 * x) + z", 200, {"family": binomial("cloglog"), "weights": "w"}),
        ("count ~ x + offset(z / 9)", 60, {"family": "quasipoisson", "frequency": "w"}),
        ("count ~ x * g", 9000, {"family": poisson}),
        ("cost ~ x + z", 100, {"family": Gamma}),
    ],
)
def test_limits_and_tests(formula, rows, keywords, monkeypatch):
    def table():
        fit = glm(formula, made(rows), **keywords)
        p_values = fit.tidy(conf_int=True).filter(regex="^p.value")
        return np.column_stack([fit.confint(), p_values]), fit.se

    together, errors = table()
    monkeypatch.setattr(GlmProblem, "joint_profiles", lambda *_: None)
    apart, _ = table()
    errors = errors.to_numpy()[:, None]
    assert_allclose(together[:, :2] / errors, apart[:, :2] / errors, rtol=0, atol=1e-6)
    assert_allclose(together[:, 2], apart[:, 2], rtol=1e-5)


def test_all_the_ratios_take_a_few_passes(monkeypatch):
    fit = glm("event ~ x * g + z", made(9000), family=binomial)
    total, passes = MemorySource.sum, []
    monkeypatch.setattr(MemorySource, "sum", lambda *given: passes.append(1) or total(*given))
    fit.ratios()
    assert len(passes) < 25
