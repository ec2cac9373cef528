import math

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from penalised_data import DATA, R, keywords, name

from glmkit import Gamma, GlmkitError, binomial, gaussian, glm, glmnet, load, model_matrix, poisson

FORMULA = "y ~ x + z + u + g"


@pytest.mark.parametrize("case", R["nets"], ids=name)
def test_coefficients_are_glmnets(case):
    coef = glmnet(case["formula"], DATA, **keywords(case)).coef
    expected = np.array(case["coef"])[-len(coef) :]
    assert_allclose(coef, expected, rtol=1e-5, atol=1e-7)
    assert ((coef == 0) == (expected == 0)).all()


@pytest.mark.parametrize("case", R["curves"], ids=name)
def test_the_path_and_its_validation_are_glmnets(case):
    options = keywords(case) | {"folds": "fold"}
    fit = glmnet(case["formula"], DATA, **options)
    curve = fit.update(penalty=case["penalties"]).cross_validation()
    assert_allclose(fit.path().index[:40], case["penalties"][:40], rtol=1e-6)
    assert_allclose(curve["deviance"], case["mean"], rtol=1e-4)
    assert_allclose(curve["se"], case["se"], rtol=1e-3)
    assert fit.penalty == pytest.approx(case["best"])
    assert fit.update(penalty="1se").penalty == pytest.approx(case["simplest"])
    assert_allclose(fit.path().loc[fit.penalty], fit.coef, atol=1e-5)


def violation(fit, columns, y):
    """Give the worst breach of the optimality conditions, for a canonical link."""
    spreads, coef = columns.std(axis=0), fit.coef.to_numpy()[1:]
    residuals = y - fit.fitted.to_numpy()
    ridge = (1 - fit.alpha) / (y.std() if fit.family.is_linear else 1)
    pull = residuals @ columns / (len(y) * spreads) - fit.penalty * ridge * coef * spreads
    limit = fit.penalty * fit.alpha
    breaches = np.where(coef == 0, np.abs(pull) - limit, np.abs(pull - limit * np.sign(coef)))
    return max(breaches.max(), abs(residuals.mean()))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.sampled_from([(40, 6), (30, 60), (25, 250)]),
    st.sampled_from([gaussian, binomial, poisson]),
    st.sampled_from([0, 0.05, 0.5, 1]),
    st.sampled_from([0.003, 0.05, 0.5]),
)
def test_the_optimality_conditions_hold(seed, shape, family, alpha, penalty):
    rng = np.random.default_rng(seed)
    columns = (rng.normal(size=shape) + rng.normal(size=(shape[0], 1))) * rng.uniform(
        0.1, 9, shape[1]
    )
    columns[:, 1] = columns[:, 2]
    y = 1.0 * (columns[:, 0] + rng.normal(size=shape[0]) > 0)
    data = pd.DataFrame(columns).add_prefix("x").assign(y=y)
    fit = glmnet("y ~ .", data, family=family, alpha=alpha, penalty=penalty)
    assert violation(fit, columns, y) < 1e-8


def test_a_factor_of_many_levels_is_shrunk_as_codes():
    rng = np.random.default_rng(0)
    codes = rng.permutation(30_000) % 10_000
    data = pd.DataFrame({"x": rng.normal(size=30_000), "area": pd.Categorical(codes)})
    data["y"] = rng.poisson(np.exp(0.3 * data.x + rng.normal(0, 0.5, 10_000)[codes]))
    fit = glmnet("y ~ x + area", data, family=poisson, penalty=0.01)
    coef, share = fit.coef.to_numpy()[2:], 1e-4
    pulls = np.bincount(codes, data.y - fit.fitted)[1:] / 30_000 / math.sqrt(share * (1 - share))
    assert 1000 < np.count_nonzero(coef) < 5000
    assert_allclose(pulls[coef != 0], 0.01 * np.sign(coef[coef != 0]), rtol=1e-7)
    assert np.abs(pulls).max() < 0.01 * (1 + 1e-7)


def test_no_penalty_is_the_glm():
    fit = glmnet("cost ~ x + z + g", DATA, family=Gamma, penalty=0)
    assert_allclose(fit.coef, glm("cost ~ x + z + g", DATA, family=Gamma).coef, rtol=1e-6)


def test_a_columns_origin_and_units_change_nothing():
    moved = DATA.assign(x=DATA.x + 1.7e9, z=DATA.z * 1e-8, u=0.1)
    fit, plain = (glmnet(FORMULA, d, penalty=0.02) for d in (moved, DATA.assign(u=0.0)))
    assert_allclose(fit.fitted, plain.fitted, atol=1e-5)
    assert fit.coef["u"] == 0


def test_ridge_counts_its_effective_degrees_of_freedom():
    columns = model_matrix(FORMULA, DATA).to_numpy()[:, 1:]
    sizes = np.linalg.eigvalsh(np.corrcoef(columns.T))
    df = 1 + (sizes / (sizes + 0.7 / DATA.y.std(ddof=0))).sum()
    assert glmnet(FORMULA, DATA, alpha=0, penalty=0.7).df_residual == pytest.approx(160 - df)


def test_folds_follow_the_seed():
    first, again, other = (glmnet(FORMULA, DATA, rng=rng) for rng in (None, 0, 1))
    assert first.cross_validation().equals(again.cross_validation())
    assert not first.cross_validation().equals(other.cross_validation())


def test_groups_stay_in_one_fold():
    """Each row has a twin, from which alone its noise could be predicted."""
    rng = np.random.default_rng(1)
    once = pd.DataFrame(rng.normal(size=(30, 61))).add_prefix("x").assign(pair=range(30))
    twice, formula = pd.concat([once, once]), "x0 ~ . - pair"
    by_row, by_pair = (glmnet(formula, twice, folds=f).cross_validation() for f in (10, "pair"))
    assert by_row["deviance"].min() < 0.7 * once.x0.var()
    assert by_pair["deviance"].min() > 0.85 * once.x0.var()


def test_frequencies_are_dealt_one_by_one():
    counted = DATA.assign(n=200).head(12)
    assert glmnet("y ~ x + z + u", counted, frequency="n").cross_validation()["se"].max() < 0.05


def test_partitions_give_the_same_fit():
    options = {"family": poisson, "exposure": "w", "folds": "site", "penalty": [0.5, 0.1, 0.02]}
    whole = glmnet("count ~ x + z + g", DATA, **options)
    parted = glmnet("count ~ x + z + g", dd.from_pandas(DATA, 2), **options)
    assert_allclose(parted.coef, whole.coef, rtol=1e-8)
    assert_allclose(parted.cross_validation(), whole.cross_validation(), rtol=1e-6)


def test_the_summary():
    assert str(glmnet(FORMULA, DATA, folds="fold", penalty="1se").summary()) == SUMMARY


def test_plots_and_a_saved_curve(tmp_path):
    fit = glmnet(FORMULA, DATA)
    assert [ax.get_title() for ax in fit.plot().axes] == ["Path", "Cross-validation"]
    fit.save(tmp_path / "net.json")
    loaded = load(tmp_path / "net.json")
    assert loaded.cross_validation().equals(fit.cross_validation())
    assert loaded.plot("validation").get_xscale() == "log"
    assert [ax.get_title() for ax in loaded.plot().axes] == ["Cross-validation"]
    plt.close("all")


@pytest.mark.parametrize("response", ["count", "spread", "k"])
def test_an_empty_model_explains_nothing(response):
    fit = glmnet(f"{response} ~ x + z", DATA, poisson, weights="w", penalty=1e3)
    assert "Deviance explained: 0%, in 160 observations" in str(fit).splitlines()


@pytest.mark.parametrize("name", ["p_values", "se"])
def test_there_are_no_p_values(name):
    with pytest.raises(GlmkitError, match=r"p-values.*biases the estimates"):
        getattr(glmnet(FORMULA, DATA, penalty=0.1), name)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"alpha": 2}, "alpha must be a number from 0"),
        ({"penalty": -1}, "penalty must be a number, 0 or more"),
        ({"penalty": "best"}, "'min', '1se'"),
        ({"folds": 1}, "folds must be a whole number"),
        ({"folds": "1 + 0 * x"}, "one group"),
        ({"rng": "seed"}, "rng must be"),
        ({"unpenalised": "age"}, "'age', which is no term"),
        ({"unpenalised": ["x + z", "u", "g"]}, "no term to penalise"),
        ({"weights": "0 * w"}, "zero weight"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(GlmkitError, match=words):
        glmnet(FORMULA, DATA, **options)


def test_an_unpenalised_term_that_separates_is_refused():
    with pytest.raises(GlmkitError, match="no penalty separate"):
        glmnet("I(x > 0.5) ~ x + z", DATA, family=binomial, unpenalised="x", penalty=0.1)


SUMMARY = """
Call:
glmnet("y ~ x + z + u + g", DATA, family=gaussian, alpha=1, penalty="1se", folds="fold")

Lasso at penalty 0.2503: gaussian family, identity link

Cross-validation:
    Penalty Deviance     SE Nonzero
min 0.03894   0.8672 0.1600       4
1se 0.25033   1.0219 0.2111       1

Coefficients: 2 of 6 are not zero
            Estimate
(Intercept)   1.0966
x            -0.6386
z                  .
u                  .
gb                 .
gc                 .

Deviance explained: 11.68%, in 160 observations"""


@pytest.mark.parametrize(
    ("fitting", "resampling"), [({}, {}), ({}, {"cluster": "id"}), ({"frequency": "once"}, {})]
)
def test_in_a_bootstrap_no_row_helps_to_predict_its_own_copy(fitting, resampling):
    """Noise cannot be predicted, but with so many columns a copy of it can."""
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(60, 31)), columns=["y", *(f"x{j}" for j in range(30))])
    formula = "y ~ " + " + ".join(noise.columns[1:])
    data = noise.assign(id=np.arange(60) // 2, once=1)
    fit = glmnet(formula, data, penalty=[2, 0.02], folds=5, **fitting)
    chosen = fit.bootstrap(4, lambda each: each.penalty, rng=0, **resampling).replicates
    assert chosen.iloc[:, 0].tolist() == [2] * 4
    assert fit.validate(n=2, rng=0, **resampling).to_frame()["optimism"].abs().max() < 0.5
