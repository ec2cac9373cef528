"""Awkward data gives the answers of the same data in a plain form."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmkit import glm, lm


def errors(fit, **keywords):
    return np.sqrt(np.diag(fit.vcov(**keywords)))


@pytest.mark.parametrize("partitions", [None, 3])
def test_rare_events_give_the_fit_to_the_levels_that_have_any(partitions):
    rng = np.random.default_rng(0)
    a, b, g = (rng.integers(levels, size=30_000) for levels in (5000, 30, 3))
    data = pd.DataFrame({"a": a, "b": b, "g": g, "x": rng.normal(size=len(a))})
    data["y"] = rng.poisson(np.exp(data["x"] / 2 - 4))
    formula, some = "y ~ x * factor(g) | a + b", data.groupby("a")["y"].transform("sum") > 0
    rows = data if partitions is None else dd.from_pandas(data, partitions)
    fit = glm(formula, rows, family="poisson")
    known = glm(formula, data[some], family="poisson")
    assert_allclose([fit.coef, fit.se], [known.coef, known.se], rtol=1e-6)
    assert_allclose(errors(fit, cluster="a"), errors(known, cluster="a"), rtol=1e-6)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("padding", ["", " ", "\t", "\u00a0"])
def test_text_ids_absorb_and_cluster_as_numbers_do(dtype, padding):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 2)), columns=["y", "x"]).assign(a=np.arange(60) // 5)
    ids = pd.Series([f"id {a}{padding * (i % 2)}" for i, a in enumerate(data["a"])], dtype=dtype)
    fits = (lm("y ~ x | a", each, subset="x > -1") for each in (data, data.assign(a=ids)))
    assert_allclose(*(errors(fit, cluster="a") for fit in fits))


def test_a_slope_that_one_cluster_fixes_is_found_among_singletons_and_empty_levels():
    rng = np.random.default_rng(0)
    a = np.r_[np.arange(200) // 5, 100 + np.arange(150)]
    data = pd.DataFrame({"a": a, "b": rng.integers(4, size=350), "x": rng.normal(size=350)})
    data["own"] = rng.normal(size=350) * (a == 39)
    data["y"] = (1 + rng.poisson(3, 350)) * (a % 2)
    data = data.sample(frac=1, random_state=0)
    for fitter in (lm, partial(glm, family="poisson")):
        found = errors(fitter("y ~ x + own | a + b", data), cluster="a")
        assert np.isnan(found).tolist() == [False, True]


@pytest.mark.parametrize("formula", ["y ~ x + factor(g)", "y ~ x | g"])
def test_more_clusters_than_a_tile_has_rows_give_the_textbook_variance(formula):
    rng, rows = np.random.default_rng(0), 70_000
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["y", "x"])
    data = data.assign(g=rng.integers(250, size=rows), id=rng.integers(rows, size=rows))
    fit = lm(formula, data)
    centred = data["x"] - data.groupby("g")["x"].transform("mean")
    sums = (centred * fit.residuals()).groupby(data["id"]).sum()
    factor = len(sums) / (len(sums) - 1) * (rows - 1) / (rows - 251)
    expected = factor * (sums**2).sum() / (centred**2).sum() ** 2
    assert fit.vcov(cluster="id").loc["x", "x"] == pytest.approx(expected, rel=1e-9)
