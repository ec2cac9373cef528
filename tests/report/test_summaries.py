import dataclasses
import pickle
from math import inf, nan

import numpy as np
import pytest

from glmkit import report
from glmkit.report import Coefficients, FTest, Parameter, ProfileCoefficients, Residuals

PARTS = {
    "coefficients": Coefficients,
    "count": Coefficients,
    "zero": Coefficients,
    "residuals": Residuals,
    "f_test": FTest,
}
SLOPE = Coefficients(["x"], [1.5], [1.0], [1.5], [0.1336])


def build(case):
    fields = {
        name: PARTS[name](**value) if isinstance(value, dict) else value
        for name, value in case["fields"].items()
    }
    return getattr(report, case["kind"])(**fields)


def lines(value):
    return [line.rstrip() for line in str(value).splitlines()]


def test_text_is_rs(r_summaries):
    assert str(build(r_summaries)).split("\n") == r_summaries["text"]


def test_notes_follow_rs_text_after_one_blank_line(r_summaries):
    plain = build(r_summaries)
    noted = pickle.loads(pickle.dumps(dataclasses.replace(plain, notes=("A note.",))))
    assert repr(noted) == str(plain).rstrip("\n") + "\n\nA note."


def test_coefficient_table_is_rs(r_coefficients):
    case = r_coefficients
    table = Coefficients(case["rows"], *case["columns"].values(), aliased=case["aliased"])
    assert "\n".join(map(str, table.blocks())).split("\n")[1:] == case["text"]


def test_infinite_estimates_differ_from_aliased_ones():
    blank = [nan, nan, nan]
    table = Coefficients(["a", "b", "c"], [-inf, nan, nan], blank, blank, blank, "z", [0, 0, 1])
    assert [line.split() for line in lines(table.grid())[1:]] == [
        ["a", "-Inf", "NaN", "NaN", "NaN"],
        ["b", "NaN", "NaN", "NaN", "NaN"],
        ["c", "NA", "NA", "NA", "NA"],
    ]


def test_infinite_theta():
    summary = report.NegativeBinomialSummary(
        call="f()",
        coefficients=SLOPE,
        family="Negative Binomial(Inf)",
        dispersion=1,
        null_deviance=3,
        df_null=4,
        deviance=2,
        df_residual=3,
        aic=10,
        iterations=4,
        theta=inf,
        theta_se=nan,
        loglik=-3,
    )
    assert lines(summary)[-4:] == [
        "              Theta:  Inf",
        "          Std. Err.:  NaN",
        "",
        " 2 x log-likelihood:  -6.000",
    ]


def test_likelihood_summary():
    summary = report.LikelihoodSummary(
        call="f()",
        coefficients=SLOPE,
        parameters=[Parameter("rho", 0.012345, 0.0045678)],
        loglik=-12.34567,
        df=2,
        aic=28.69134,
        deleted=2,
        iterations=5,
    )
    assert lines(summary)[6:] == [
        "x      1.5        1.0     1.5    0.134",
        "",
        "rho: 0.01235  (Std. Err.: 0.004568)",
        "",
        "Log-likelihood: -12.346 on 2 Df",
        "  (2 observations deleted due to missingness)",
        "AIC: 28.691",
        "",
        "Number of Newton-Raphson iterations: 5",
    ]


def test_likelihood_fit_in_short():
    text = report.LikelihoodText(
        call="f()", names=["x"], estimate=[inf], parameters=[Parameter("rho", 0)], loglik=-2, df=2
    )
    assert lines(text)[5:] == ["  x", "Inf", "", "rho: 0", "Log-likelihood: -2 on 2 Df"]


def test_profile_table_is_logistfs():
    """logistf(am ~ wt, mtcars), less its column of method codes."""
    table = ProfileCoefficients(
        ["(Intercept)", "wt"],
        [9.801204, -3.300740],
        [3.501818, 1.119672],
        [17.45557, 20.69856],
        [2.941013e-05, 5.375634e-06],
        lower=[4.043933, -6.426307],
        upper=[19.67183, -1.44605],
    )
    assert lines(table.grid()) == [
        "                 coef se(coef) lower 0.95 upper 0.95    Chisq            p",
        "(Intercept)  9.801204 3.501818   4.043933   19.67183 17.45557 2.941013e-05",
        "wt          -3.300740 1.119672  -6.426307   -1.44605 20.69856 5.375634e-06",
    ]


def test_frame_holds_the_full_numbers_and_cannot_change_the_summary():
    estimate = np.array([1 / 3])
    table = Coefficients(["x"], estimate, [1], [2], [0.5], "t")
    summary = report.LikelihoodSummary(call="f()", coefficients=table, loglik=0, df=1)
    estimate[0] = 9
    frame = summary.to_frame()
    frame.iloc[0, 1] = 9
    expected = {"Estimate": 1 / 3, "Std. Error": 1, "t value": 2, "Pr(>|t|)": 0.5}
    assert summary.to_frame().loc["x"].to_dict() == expected
    with pytest.raises(dataclasses.FrozenInstanceError):
        summary.call = "g()"


def test_residuals_are_listed_only_when_few():
    values = np.arange(9.0)
    assert Residuals.of(values, range(9), 6).values == [0, 2, 4, 6, 8]
    assert Residuals.of(values, range(9), 5).labels == list("012345678")
