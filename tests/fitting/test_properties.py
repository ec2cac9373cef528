"""What must hold for every family and link."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulated import FAMILIES, label, simulate

from glmkit import binomial, glm, glm_nb, lm, model_matrix
from glmkit.design import layout

every_family = pytest.mark.parametrize("family", FAMILIES, ids=label)
seeds = given(seed=st.integers(0, 2**31))
quick = settings(max_examples=5)
FORMULA = "y ~ x * g + h"


def assert_same(a, b, values=("coef", "se", "deviance", "null_deviance"), rtol=1e-9):
    for name in values:
        assert_allclose(getattr(a, name), getattr(b, name), rtol, 1e-11, err_msg=name)


def small_tiles(patch, rows):
    patch.setattr(layout, "DENSE_MATRIX", 0)
    patch.setattr(layout.Layout, "tile_rows", rows)


@every_family
@quick
@seeds
def test_score_is_zero(family, seed):
    data = simulate(family, seed)
    fit = glm(FORMULA, data, family=family, weights="w")
    _, weight, score = family.working(
        fit.linear_predictor.to_numpy(), data.y.to_numpy(float), data.w
    )
    X = model_matrix(FORMULA, data).to_numpy()
    step = np.linalg.solve(X.T @ (X * np.asarray(weight)[:, None]), X.T @ score)
    assert (np.abs(step) < 1e-3 * fit.se).all()


@every_family
@quick
@seeds
def test_row_order_does_not_matter(family, seed):
    data = simulate(family, seed)
    fits = [glm(FORMULA, d, family=family, weights="w") for d in (data, data[::-1])]
    assert_same(*fits)
    assert_allclose(fits[0].fitted, fits[1].fitted.sort_index(), rtol=1e-9)


@every_family
@quick
@seeds
def test_tiles_and_threads_do_not_matter(family, seed):
    data = simulate(family, seed)
    whole = glm(FORMULA, data, family=family, weights="w")
    with pytest.MonkeyPatch.context() as patch:
        small_tiles(patch, 17 + seed % 40)
        one, three = (glm(FORMULA, data, family=family, weights="w", threads=n) for n in (1, 3))
    assert_same(whole, one)
    assert_array_equal([one.coef, one.se], [three.coef, three.se])
    assert one.deviance == three.deviance


@every_family
@quick
@seeds
def test_frequencies_equal_repetition(family, seed):
    data = simulate(family, seed)
    data["f"] = np.random.default_rng(seed).integers(0, 4, len(data))
    counted = glm(FORMULA, data, family=family, weights="w", frequency="f")
    repeated = glm(FORMULA, data.loc[data.index.repeat(data.f)], family=family, weights="w")
    assert_same(counted, repeated, ("coef", "se", "null_deviance", "aic", "bic", "df_residual"))
    texts = [str(fit.summary(show_residuals=True)).split("\n")[3:] for fit in (counted, repeated)]
    assert texts[0] == texts[1]


@every_family
def test_zero_weights_equal_leaving_rows_out(family):
    data = simulate(family, 1)
    data.loc[:9, ["w", "x"]] = 0, 1e6
    fits = [glm(FORMULA, d, family=family, weights="w") for d in (data, data[10:])]
    assert_same(*fits, ("coef", "se", "deviance", "null_deviance", "aic", "bic", "nobs"))


@every_family
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_rescaling_a_column_changes_only_its_coefficient(family, scale):
    data = simulate(family, 2)
    plain, scaled = (
        glm("y ~ x + g", d, family=family, weights="w")
        for d in (data, data.assign(x=data.x * scale))
    )
    assert_allclose(scaled.coef * [1, scale, 1, 1], plain.coef, rtol=1e-9)
    assert_allclose(scaled.se * [1, scale, 1, 1], plain.se, rtol=1e-9)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit", "log", "identity"])
@quick
@seeds
def test_grouped_and_ungrouped_binomial_data_agree(link, seed):
    data = simulate(binomial(), seed, n=30)
    data["k"] = (data.y * data.w).round().astype(int)
    people = data.loc[data.index.repeat(data.w)]
    people = people.assign(y=people.groupby(level=0).cumcount() < people.k)
    grouped = glm("cbind(k, w - k) ~ x + g", data, family=binomial(link))
    single = glm("y ~ x + g", people, family=binomial(link))
    assert (np.abs(grouped.coef - single.coef) < 2e-3 * grouped.se).all()  # R's stopping rule
    assert_allclose(grouped.se, single.se, rtol=2e-3)
    gain = grouped.null_deviance - grouped.deviance
    assert single.null_deviance - single.deviance == pytest.approx(gain, abs=1e-4)


@pytest.mark.parametrize(
    "terms",
    [
        "x + id + g",
        "0 + id + x",
        "region + id + x",
        "id + region + level_mean + x",
        "g * h + id + g:x + h:poly(x, 2)",
        "id + other + g",
        "C(other, contr.sum) + id + x",
        "x + I(2 * x) + g + h + id + I(g == 'b')",
        "id + year + I(year^2) + I(year^3)",
    ],
)
@pytest.mark.parametrize("fitter", [lm, glm_nb])
def test_codes_and_absorption_give_the_dense_fit(terms, fitter, monkeypatch):
    rng = np.random.default_rng(3)
    data = simulate(FAMILIES[9], 3, n=900)
    number = rng.integers(0, 40, len(data))
    data = data.assign(
        y=rng.poisson(data.y * rng.gamma(3, 1 / 3, len(data))),
        id=pd.Categorical(number),
        region=pd.Categorical(number % 5),
        level_mean=np.sin(number),
        other=pd.Categorical(rng.integers(0, 25, len(data))),
        year=rng.integers(1990, 2020, len(data)),
    )
    monkeypatch.setattr(layout, "DENSE_MATRIX", 10**9)
    dense = fitter(f"y ~ {terms}", data, weights="w")
    small_tiles(monkeypatch, 400)
    monkeypatch.setattr(layout, "ABSORB_LEVELS", 20)
    monkeypatch.setattr("glmkit.design.block._SPARSE_TABLE", 500)
    coded = fitter(f"y ~ {terms}", data, weights="w")
    assert coded._model.problem.source.layout.absorbs
    assert_same(dense, coded, rtol=1e-5 if "year" in terms else 1e-6)
