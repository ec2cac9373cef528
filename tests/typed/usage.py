"""What mypy tells a user. `make lint` checks this file, and fails on an ignore that is not used."""

from typing import Any, assert_type

import pandas as pd
import polars as pl

from glmkit import Fit, binomial, geeglm, glm, glmnet, load, multinom, svyglm, zeroinfl


def results_have_types(data: pd.DataFrame, table: pl.DataFrame) -> None:
    fit = glm("y ~ x", data, binomial)
    assert_type(load("model.json"), Fit)
    assert_type(fit.fitted, pd.Series[float])
    assert_type(fit.residuals("pearson"), pd.Series[float])
    assert_type(fit.predict(data, "link"), pd.Series[Any])
    assert_type(fit.predict(data, se=True), pd.DataFrame)
    assert_type(fit.predict(data, interval="prediction"), pd.DataFrame)
    assert_type(fit.predict(type="terms"), pd.DataFrame)
    assert_type(fit.predict(table), pl.Series)
    assert_type(multinom("y ~ x", data).fitted, pd.DataFrame)
    assert_type(multinom("y ~ x", data).predict(data), pd.DataFrame)
    assert_type(multinom("y ~ x", data).predict(data, type="class"), pd.Series[Any])


def slips_are_caught(data: pd.DataFrame, fit: Fit) -> None:
    fit.predict(data, type="resposne")  # type: ignore[call-overload]
    fit.predict(data, se_fit=True)  # type: ignore[call-overload]
    fit.params.round()  # type: ignore[attr-defined]
    fit.residuals("person")  # type: ignore[arg-type]
    fit.summary(vcov="HC9")  # type: ignore[arg-type]
    fit.confint(method="walt")  # type: ignore[arg-type]
    fit.anova(test="LTR")  # type: ignore[arg-type]
    fit.anova(type=4)  # type: ignore[arg-type]
    fit.step(direction="back")  # type: ignore[arg-type]
    fit.test("x = 0", kind="scor")  # type: ignore[arg-type]
    fit.emmeans("g", type="lnk")  # type: ignore[arg-type]
    fit.margins("g", vcov="robust")  # type: ignore[arg-type]
    fit.plot("residual")  # type: ignore[arg-type]
    binomial(link="logti")  # type: ignore[arg-type]
    glm("y ~ x", data, family="binomal")  # type: ignore[arg-type]
    glm("y ~ x", data, method="frith")  # type: ignore[arg-type]
    glm("y ~ x", data, cov_type="HC3")  # type: ignore[call-arg]
    geeglm("y ~ x", data, corstr="ar2")  # type: ignore[arg-type]
    glmnet("y ~ x", data, penalty="2se")  # type: ignore[arg-type]
    svyglm("y ~ x", data, lonely_psu="drop")  # type: ignore[arg-type]
    zeroinfl("y ~ x", data, dist="nb")  # type: ignore[arg-type]
