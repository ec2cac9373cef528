"""What is computed once and used again gives the answers that computing it afresh would."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from glmkit import Gamma, binomial, gaussian, glm, inverse_gaussian, lm, poisson, tweedie
from glmkit.data.results import new_series
from glmkit.design.layout import Layout
from glmkit.sources.source import MemorySource


def rows(seed=0, n=60):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "g": pd.Categorical(np.resize(["a", "b", "c"], n)),
            "t": rng.uniform(0.5, 3, n),
            "w": np.resize([1, 2, 0, 3], n),
            "yes": np.sort(rng.binomial(1, 0.4, n)),  # so that whole tiles are 0 or 1
            "k": rng.binomial(6, 0.4, n),
            "count": np.sort(rng.negative_binomial(1, 0.2, n)),
            "cost": rng.gamma(2, 3, n),
        }
    )


FITS = {
    "binary": lambda d: glm("yes ~ x + g", d, binomial),
    "grouped": lambda d: glm("cbind(k, 6 - k) ~ x", d, binomial),
    "overdispersed": lambda d: glm("count ~ x", d, poisson, exposure="t", weights="w"),
    "gamma": lambda d: glm("cost ~ x", d, Gamma("log"), weights="w"),
    "lm": lambda d: lm("cost ~ x + offset(t)", d, weights="w"),
}


@pytest.mark.parametrize("kind", FITS)
def test_a_summary_takes_one_pass(kind, monkeypatch):
    fit, total, passes = FITS[kind](rows()), MemorySource.sum, []

    def counted(source, *given):
        passes.append(not source.waiting and not source.changes)
        return total(source, *given)

    monkeypatch.setattr(MemorySource, "sum", counted)
    text = str(fit.summary())
    assert ("overdispersed" in text) == (kind == "overdispersed")
    assert str(fit.summary()) == text and fit.aic < fit.bic
    assert sum(passes) == 1
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == text


@pytest.mark.parametrize(
    ("response", "family", "offset"),
    [
        ("yes", binomial(), None),
        ("cbind(k, 6 - k)", binomial("probit"), None),
        ("count", poisson(), None),
        ("count", poisson(), "log(t)"),
        ("count", tweedie(1.5), "log(t)"),
        ("cost", Gamma("log"), "log(t)"),
        ("cost", Gamma("log"), "t + 400"),
        ("count", poisson(), "t + 400"),
        ("cost", inverse_gaussian("log"), "log(t)"),
        ("cost", gaussian("log"), "log(t)"),
        ("I(cost + 1e9)", gaussian(), "t"),
    ],
)
@given(seed=st.integers(0, 5))
def test_the_null_deviance_of_many_tiles_is_that_of_the_null_fit(response, family, offset, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Layout, "tile_rows", 7)
        fit = glm(f"{response} ~ t", rows(seed), family, weights="w", offset=offset)
        assert_allclose(fit.null_deviance, fit.update(". ~ 1").deviance, rtol=1e-7)


def test_a_loop_of_fits_follows_each_frames_levels_and_types():
    data = rows().assign(g=lambda d: d["g"].astype(str))
    frames = [
        (data, ["gb", "gc"]),
        (data[data["g"] != "b"], ["gc"]),
        (data.assign(g=pd.Categorical(data["g"], ["c", "b", "a"])), ["gb", "ga"]),
        (data.assign(g=data["k"]), ["g"]),
        (data.assign(g=data["k"] > 2), ["gTRUE"]),
    ]
    for frame, names in frames * 2:
        fit = lm("cost ~ g", frame)
        assert list(fit.coef.index[1:]) == names
        assert_allclose(fit.coef, lm("I(cost) ~ g", frame.copy(), contrasts={}).coef)
        assert_allclose(fit.predict(frame), fit.fitted)


def test_a_loop_of_fits_follows_its_keywords_and_variables():
    data, slopes = rows(), []
    for power in (1, 2):  # noqa: B007
        slopes.append(lm("cost ~ I(t^power)", data).predict({"t": [2.0]})[0])
    assert slopes[1] == pytest.approx(lm("cost ~ I(t^2)", data).predict({"t": [2.0]})[0])
    assert slopes[0] != pytest.approx(slopes[1])
    new = {"x": [0.0], "t": [5.0], "k": [1.0]}
    for offset in ("t", "k", None):
        fit = lm("cost ~ x", data, offset=offset)
        assert fit.predict(new)[0] == pytest.approx(fit.coef.iloc[0] + new.get(offset, [0])[0])


def test_a_new_series_is_one_that_pandas_would_make():
    index = pd.Index(["a", "b"], name="term")
    series = new_series(np.array([1.0, 2.0]), index)
    pd.testing.assert_series_equal(series, pd.Series([1.0, 2.0], index))
    series["a"], series.index.name = 5.0, "other"
    assert (series.tolist(), index.name) == ([5.0, 2.0], "term")
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(series)), series)
