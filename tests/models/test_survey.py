"""Generalized linear models for complex surveys."""

import dask.dataframe as dd
import numpy as np
import pytest
from design_answers import ANSWERS, MADE, between, keywords_of, name_of, rows_of
from numpy.testing import assert_allclose
from printed import unwrapped
from scipy import stats

from glmkit import GlmkitError, load, svyglm

DESIGN = {"weights": "w", "strata": "region", "cluster": "psu"}


@pytest.mark.parametrize("case", ANSWERS["svyglm"], ids=name_of)
def test_shuffled_rows_give_surveys_answers(case):
    family = case["family"] if case["family"] == "gaussian" else "quasi" + case["family"]
    fit = svyglm(case["formula"], rows_of(case), family=family, **keywords_of(case))
    assert_allclose(fit.coef, case["coef"], rtol=1e-6)
    assert_allclose(fit.se, case["se"], rtol=1e-4)  # R's own covariance is a step behind
    assert fit.df_residual == case["df"]
    # With missing values, R's dispersion has a stray ratio of two mean weights.
    end = "\n(Dispersion" if "gappy" in case["formula"] else None
    assert between(fit.summary(), "Coeff", end) == between(case["summary"], "Coeff", end)


@pytest.mark.parametrize("more", [{}, {"cluster": None}, {"fpc": "sites"}])
def test_dask_and_a_saved_file_keep_the_whole_design(more, tmp_path):
    keywords = DESIGN | {"family": "binomial", "subset": "site != 1"} | more
    fit = svyglm("event ~ gappy", MADE, **keywords)
    spread = svyglm("event ~ gappy", dd.from_pandas(MADE, npartitions=8), **keywords)
    assert_allclose(spread.vcov(), fit.vcov())
    fit.save(tmp_path / "fit.json")
    assert "north" not in (tmp_path / "fit.json").read_text()
    loaded = load(tmp_path / "fit.json")
    assert (str(loaded.summary()), repr(loaded)) == (str(fit.summary()), repr(fit))


def test_a_subset_is_the_same_as_zero_weights_and_arrays_as_columns():
    inside = MADE["site"] != 1
    fit = svyglm("y ~ x", MADE, **DESIGN, subset=inside)
    zeros = svyglm("y ~ x", MADE, **DESIGN | {"weights": 1e6 * MADE["w"] * inside})
    arrays = svyglm(
        "y ~ x", MADE, **{k: MADE[v].to_numpy() for k, v in DESIGN.items()}, subset=inside
    )
    for other in (zeros, arrays):
        assert_allclose(other.confint(), fit.confint())


def test_the_design_may_be_written_as_in_r():
    pasted = svyglm("y ~ x", MADE, cluster="~1", weights="~w", strata="~ region")
    assert pasted.se.equals(svyglm("y ~ x", MADE, weights="w", strata="region").se)


def test_averaged_effects_are_for_the_population():
    fit = svyglm("count ~ x", MADE, family="poisson", **DESIGN)
    slope = np.average(fit.fitted * fit.coef["x"], weights=MADE["w"])
    assert fit.marginal_effects().to_frame()["estimate"].iloc[0] == pytest.approx(slope, rel=1e-6)


def test_too_few_clusters_leave_no_tests():
    fit = svyglm("y ~ x + g + t + m + visit + k", MADE, **DESIGN)
    assert fit.p_values.isna().all()
    assert "leave no degrees of freedom" in unwrapped(fit.summary())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weights": None}, "needs the sampling weights"),
        ({"strata": "pmin(id, 2)", "cluster": "id"}, 'stratum .?1.*lonely_psu="adjust"'),
        ({"strata": "site", "lonely_psu": "adjust"}, "Every stratum has only one"),
        ({"cluster": "gappy"}, "is missing in 18 of the rows"),
        ({"fpc": "m"}, "varies from 2 to 6"),
        ({"cluster": "~psu + id"}, 'first stage of sampling, as in cluster="psu"'),
        ({"fpc": 2}, "where 3 were sampled"),
    ],
)
def test_a_faulty_design_says_what_to_do(keywords, message):
    with pytest.raises(GlmkitError, match=message):
        svyglm("y ~ x", MADE, **DESIGN | keywords)


@pytest.mark.parametrize("more", [{}, {"cluster": None}, {"fpc": "sites"}, {"strata": None}])
def test_the_brier_score_has_the_error_of_a_survey_mean(more):
    design = DESIGN | {"subset": "site != 1"} | more
    fit = svyglm("event ~ x", MADE, family="binomial", **design)
    mean = svyglm("loss ~ 1", MADE.assign(loss=(MADE["event"] - fit.fitted) ** 2), **design)
    brier = fit.performance().to_frame().loc["Brier"]
    assert_allclose(brier[["estimate", "se"]], [*mean.coef, *mean.se], rtol=1e-8)
    reach = stats.t.ppf(0.975, fit.df_residual) * brier["se"]
    assert brier["upper"] == pytest.approx(brier["estimate"] + reach)
