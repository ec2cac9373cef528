"""CR2 with its degrees of freedom, and CR3."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from design_answers import ANSWERS, MADE
from numpy.testing import assert_allclose

from glmkit import GlmkitError, geeglm, glm, lm


@pytest.mark.parametrize("case", ANSWERS["few"], ids=lambda c: f"{c['formula']} by {c['cluster']}")
def test_linear_models_give_clubsandwichs_answers(case):
    fit, slopes = lm(case["formula"], MADE.sample(frac=1, random_state=0)), case["slopes"]
    cr2 = {"vcov": "HC2", "cluster": case["cluster"]}
    table = fit.tidy(**cr2).set_index("term").loc[slopes]
    assert_allclose(table[["std.error", "df"]].T, [case["cr2"], case["df"]], rtol=1e-8)
    joint = fit.test([f"{name} = 0" for name in slopes], **cr2).to_frame().iloc[1]
    assert_allclose(joint[["F", "Res.Df", "Pr(>F)"]], [case["f"], case["df_joint"], case["p"]])
    if case["cr3"]:
        variances = np.diag(fit.vcov("HC3", cluster=case["cluster"]).loc[slopes, slopes])
        assert_allclose(np.sqrt(variances), case["cr3"])


def test_anova_makes_the_same_joint_test():
    fit, cr2 = lm("y ~ x + g", MADE), {"vcov": "HC2", "cluster": "site"}
    joint = fit.test(["gb = 0", "gc = 0"], **cr2)
    for kind in (2, 3):
        row = fit.anova(type=kind, **cr2).to_frame().loc["g"]
        assert_allclose(row[["F", "Pr(>F)"]], [joint.statistic, joint.p])


def test_cr3_sums_the_squared_changes_from_leaving_each_cluster_out():
    fit = lm("y ~ x + g", MADE, weights="w")
    changes = np.array([fit.update(subset=f"site != {s}").coef - fit.coef for s in range(1, 10)])
    assert_allclose(fit.vcov("HC3", cluster="site"), changes.T @ changes)


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
def test_glms_gees_frequencies_and_dask_agree(kind):
    fit = glm("count ~ x + g", MADE, family="poisson")
    assert_allclose(fit.vcov(kind, cluster=np.arange(len(MADE))), fit.vcov(kind))
    clustered = fit.vcov(kind, cluster="site")
    marginal = geeglm(fit.formula, MADE, family="poisson", id="site")
    assert_allclose(marginal.vcov(kind), clustered, rtol=1e-4)  # glm's weights are a step behind
    spread = fit.update(data=dd.from_pandas(MADE.sample(frac=1, random_state=0), 3, sort=False))
    assert_allclose(spread.vcov(kind, cluster="site"), clustered)
    fits = fit.update(frequency="m"), fit.update(data=MADE.loc[MADE.index.repeat(MADE["m"])])
    pd.testing.assert_frame_equal(*(each.tidy(vcov=kind, cluster="site") for each in fits))


def test_a_gee_is_adjusted_as_the_least_squares_fit_of_its_whitened_rows():
    fit = geeglm("y ~ x + t", MADE, id="site", corstr="exchangeable")
    same = np.equal.outer(*[MADE["site"].to_numpy()] * 2)
    root = np.linalg.cholesky(np.where(np.eye(len(MADE)), 1, same * fit.alpha["alpha"]))
    columns = MADE.assign(one=1.0)[["y", "one", "x", "t"]]
    whitened = pd.DataFrame(np.linalg.solve(root, columns), columns=columns.columns)
    plain = lm("y ~ 0 + one + x + t", whitened).tidy(vcov="HC2", cluster=MADE["site"].to_numpy())
    assert_allclose(fit.tidy(vcov="HC2").iloc[:, 1:], plain.iloc[:, 1:], rtol=1e-5)


def test_clusters_too_large_for_their_hat_matrix_give_welchs_test():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(7), 20_000)
    data = pd.DataFrame({"site": site, "arm": site < 3, "y": rng.normal(size=len(site))})
    row = lm("y ~ arm", data).tidy(vcov="HC2", cluster="site").iloc[1]
    means = data.groupby("site")["y"].mean()
    assert row["std.error"] ** 2 == pytest.approx(means[:3].var() / 3 + means[3:].var() / 4)
    assert row["df"] == pytest.approx((1 / 3 + 1 / 4) ** 2 / (1 / 18 + 1 / 48))


def test_a_clusters_own_dummy_has_no_error():
    table = lm("y ~ x + factor(site)", MADE).tidy(vcov="HC2", cluster="site").set_index("term")
    assert table["std.error"].dropna().index.tolist() == ["x"]


def test_under_thirty_clusters_the_summary_points_to_cr2():
    fit, pointer = lm("y ~ x", MADE), 'Use vcov="HC2"'
    assert pointer in str(fit.summary(cluster="site"))
    assert pointer in str(geeglm("y ~ x", MADE, id="site").summary())
    for other in (fit.summary(cluster="id"), fit.summary(vcov="HC2", cluster="site")):
        assert pointer not in str(other)
    with pytest.raises(GlmkitError, match="one way"):
        fit.vcov("HC2", cluster="site + visit")
