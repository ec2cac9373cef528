import numpy as np
import pandas as pd
import pytest
from made import DATA
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import GlmkitError, anova, compare, glm, glm_betabin, glm_nb, lm, zeroinfl
from glmkit.inference.adjustments import range_tail
from glmkit.sources import progress

FIT = glm("count ~ x + g + I(z - 1) + x:h", DATA, family="poisson")


def test_a_hypothesis_may_be_written_in_several_ways():
    matrix = [[0, 0, 1, -2, 0, 0, 0], [0, 0, 0, 0, 0, 1, 1]]
    expected = FIT.test(matrix, [1, 0]).statistic
    frame = pd.DataFrame(matrix, columns=FIT.coef.index).iloc[:, :1:-1]
    for given in ("gb - 2 gc = 1, I(z - 1) + x:hyes", ["(gb - 1)/2 == gc", "`I(z - 1)` = -x:hyes"]):
        assert FIT.test(given).statistic == pytest.approx(expected)
    assert FIT.test(frame, [1, 0]).statistic == pytest.approx(expected)
    assert FIT.test("gb = gc = gd, gd = gb").df == 2


def test_tied_coefficients_are_tested_as_the_pooled_model():
    pooled = FIT.update(data=DATA.assign(g=DATA.g.replace("c", "b")))
    assert FIT.test("gb = gc", kind="lrt").statistic == pytest.approx(
        pooled.deviance - FIT.deviance
    )
    two = zeroinfl("inflated ~ g | z", DATA)
    change = two.loglik - two.update(data=DATA.assign(g=DATA.g.replace("c", "b"))).loglik
    assert two.test("count_gb = count_gc", kind="lrt").statistic == pytest.approx(2 * change)


def test_the_score_test_of_a_proportion_has_its_closed_form():
    fit = glm("cbind(k, n) ~ 1", {"k": [30], "n": [70]}, family="binomial")
    assert fit.test("(Intercept) = 0", kind="score").statistic == pytest.approx(16)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("gq = 0", "Cannot read 'gq"),
        ("gb * gc = 0", "not a linear"),
        ("gb = ", "not a linear"),
        ("gb / 0 = 1", "not a linear"),
        ("gb = 0, gb = 1", "contradict"),
        ("1 = 2", "no coefficient"),
        ([[1, 0]], "7 columns"),
        ({"q": 1}, "no coefficient 'q'"),
        (None, "7 columns"),
    ],
)
def test_bad_hypotheses(given, message):
    with pytest.raises(GlmkitError, match=message):
        FIT.test(given)


def test_tails_are_accurate_far_out():
    fit = glm("cbind(k, n) ~ 1", {"k": [1000], "n": [2]}, family="binomial")
    result = fit.test("(Intercept) = 0", kind="lrt")
    assert 0 < result.p < 1e-290
    assert np.log(result.p) == pytest.approx(np.log(2) + stats.norm.logsf(result.statistic**0.5))


@pytest.mark.parametrize("df", [1, 2, 5, 30, 1000, np.inf])
def test_the_studentised_range(df):
    for q, means in ((1.0, 3), (4.0, 4), (6.0, 50)):
        expected = stats.studentized_range.sf(q, means, df)
        assert range_tail(q, means, df) == pytest.approx(expected, rel=1e-5)
    for q in (3.0, 40.0):  # the range of two is a t statistic
        assert range_tail(q, 2, df) == pytest.approx(
            2 * stats.t.sf(q / 2**0.5, df), rel=1e-6, abs=0
        )


def test_fits_on_other_rows_or_responses_do_not_compare():
    zeros = DATA.index[DATA.event == 0]
    small = glm("event ~ x", DATA.drop(zeros[0]), family="binomial")
    for other, message in [
        (glm("event ~ x + z", DATA.drop(zeros[1]), family="binomial"), "different rows"),
        (small.update(". ~ . + gappy"), "different rows"),
        (small.update("I(1 - event) ~ . + z"), "different responses"),
        (small.update(". ~ . + z", weights="w"), "different responses or weights"),
        (small.update(". ~ . + z", family="poisson"), "differ in family"),
    ]:
        with pytest.raises(GlmkitError, match=message):
            anova(small, other)
    renumbered = small.update(". ~ . + z", DATA.drop(zeros[0]).reset_index())
    assert anova(small, renumbered).to_frame()["Df"].iloc[1] == 1


def test_selection_keeps_one_set_of_rows():
    fit, complete = lm("y ~ x + t + sin(40 * gappy)", DATA), DATA.dropna()
    chosen = fit.step(criterion="BIC")
    assert "gappy" not in chosen.formula
    assert_allclose(chosen.coef, fit.update(data=complete).step(criterion="BIC").coef)
    small = lm("y ~ z", DATA)
    added = small.add1("t + gappy", test="F")
    assert added.to_frame().equals(
        small.update(data=complete).add1("t + gappy", test="F").to_frame()
    )
    assert "77 complete" in str(added)
    assert small.step("~ . + t + gappy").nobs == 77


def test_step_respects_its_bounds_and_can_trace(capsys):
    fit = lm("y ~ x + t + m", DATA)
    assert fit.step({"lower": "~ m"}, direction="backward", k=8, trace=True).formula == "y ~ x + m"
    assert "- t" in capsys.readouterr().out
    assert lm("y ~ 1", DATA).step("~ x + m", direction="forward", k=8).formula == "y ~ x"
    two = zeroinfl("inflated ~ x + z", DATA, exposure="t").step(k=0.01)
    assert two.formula == "inflated ~ x + z"
    assert zeroinfl("inflated ~ x | m", DATA).step(k=1000).formula == "inflated ~ 1 | 1"


def test_update_uses_the_data_as_it_was():
    data = DATA.copy()
    fit = lm("y ~ x + g", data, contrasts={"g": "sum"})
    data.loc[:, "x"] = 0.0
    assert_allclose(fit.update(". ~ . - g").coef, lm("y ~ x", DATA).coef)
    with pytest.raises(GlmkitError, match="no keyword family="):
        fit.update(family="poisson")


def test_overdispersion_is_tested_against_the_boundary_mixture():
    for plain, wider in [
        (
            glm("count ~ x", DATA, family="poisson", exposure="t"),
            glm_nb("count ~ x", DATA, exposure="t"),
        ),
        (
            glm("cbind(mixed, m - mixed) ~ x", DATA, family="binomial"),
            glm_betabin("cbind(mixed, m - mixed) ~ x", DATA),
        ),
        (zeroinfl("inflated ~ x", DATA), zeroinfl("inflated ~ x", DATA, dist="negbin")),
    ]:
        statistic = 2 * (wider.loglik - plain.loglik)
        expected = stats.chi2.sf(statistic, 1) / 2 if statistic > 1e-9 else 1
        assert anova(plain, wider).to_frame().iloc[1, -1] == pytest.approx(
            expected, abs=0, rel=1e-6
        )


def test_compare_lines_up_estimates_and_statistics():
    small, large = lm("y ~ x", DATA), glm("y ~ z + x", DATA)
    table = compare(small, large).to_frame()
    assert table.loc["x", ("(2)", "se")] == large.se["x"]
    assert np.isnan(table.loc["z", ("(1)", "estimate")])
    assert table.loc["AIC", ("(1)", "estimate")] == small.aic


def test_slow_work_shows_a_bar_unless_it_is_silenced(monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    FIT.update(progress=False).confint(progress=False)
    FIT.update(progress=False).step()
    assert not capsys.readouterr().err
    FIT.update(progress=False).confint(progress=True)
    assert "confint" in capsys.readouterr().err


def test_firths_add1_does_not_depend_on_units():
    fit = glm("rare ~ x + g", DATA, family="binomial", method="firth")
    expected = fit.update(". ~ . + z").drop1("z", test="LRT").to_frame()["LRT"].iloc[1]
    assert_allclose(
        fit.add1("z + I(1000 * z)", test="LRT").to_frame()["LRT"].iloc[1:], expected, 1e-6
    )


def test_a_stepwise_fit_can_be_refitted_to_other_data():
    assert lm("y ~ x + sin(40 * gappy)", DATA).step(k=8).update(data=DATA.head(30)).nobs == 30


def test_wald_tests_of_finite_terms_survive_separation():
    table = glm("rare ~ x + g", DATA, family="binomial").anova(test="Wald").to_frame()
    assert table["Wald"].isna().tolist() == [True, False, True]


def test_a_robust_summary_has_a_robust_f_test():
    fit = lm("y ~ x + z", DATA)
    assert fit.summary(vcov="HC3").f_test.p == pytest.approx(fit.test("x = 0, z = 0", vcov="HC3").p)
