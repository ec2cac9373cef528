import pickle
import re

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS
from made import DATA
from numpy.testing import assert_allclose

from glmkit import (
    GlmkitError,
    LinearModel,
    binomial,
    from_coefficients,
    glm,
    glm_betabin,
    hurdle,
    lm,
)

PEOPLE = DATA.assign(flag=DATA.index % 3 == 0, **{"body mass": DATA.t, "class": DATA.g + "'s \"&"})


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "0 + g",
        "I(g %in% c('a', 'd')) + I(w %in% c(1, 3))",
        "gappy * g + h",
        "g * flag + h * flag",
        "factor(w) + ordered(g) + relevel(factor(h), 'yes'):x",
        "`body mass` + class",
        "I((x - mean(x))^2) + log(z) + scale(t) + I(-x^3 %% 2)",
        "cut(z, c(0, 1.5, 2, Inf)) + cut(x, 3, right = FALSE) + I(g == 'a' & !(t > 2))",
        "cut(w, c(1, 2, 4), include.lowest = TRUE, labels = c('few', 'many')) + offset(z / 9)",
    ],
)
@pytest.mark.parametrize(
    ("response", "family"),
    [("y", "gaussian"), ("count", "poisson"), ("cbind(k + 1, m)", "binomial")],
)
def test_the_rules_predict_as_the_fit_does(terms, response, family):
    fit = glm(f"{response} ~ {terms}", PEOPLE, family=family)
    assert_allclose(
        pickle.loads(pickle.dumps(LinearModel.from_fit(fit))).predict(PEOPLE), fit.predict(PEOPLE)
    )


def test_other_fits_and_exposures():
    for fit in (
        glm("count ~ x", DATA, family="poisson", exposure="t", offset="z / 3"),
        glm_betabin("cbind(mixed, m - mixed) ~ x", DATA),
        from_coefficients("~ h", {"(Intercept)": 1, "hyes": 2}, levels={"h": ["no", "yes"]}),
    ):
        assert_allclose(LinearModel.from_fit(fit).predict(DATA), fit.predict(DATA))


@pytest.mark.parametrize("fitted", ["t", "t / 12", DATA.t])
@pytest.mark.parametrize("new", [1, 1000, "m", DATA.z.to_numpy()])
def test_an_exposure_or_offset_for_new_rows_replaces_the_fitted_one(fitted, new):
    for keyword in ("exposure", "offset") if not isinstance(new, int) else ("exposure",):
        fit = glm("count ~ x", DATA, family="poisson", **{keyword: fitted})
        rules, given = LinearModel.from_fit(fit), {keyword: new}
        assert_allclose(rules.predict(DATA, **given), fit.predict(DATA, **given))


def test_an_exposure_given_as_an_array_is_asked_for():
    rules = LinearModel.from_fit(glm("count ~ x", DATA, family="poisson", exposure=DATA.t))
    with pytest.raises(GlmkitError, match=r"predict\(df, exposure="):
        rules.predict(DATA)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize(
    "terms",
    [
        "day",
        "wait + I(wait > 9)",
        "factor(day)",
        "I(day >= '2021-03-03') * x",
        "I(day %in% c('2021-03-02', '2021-03-04'))",
        "as.numeric(day - as.Date('2021-01-01'))",
        "scale(day) + cut(day, 2)",
    ],
)
def test_dates_and_durations(terms, zone):
    day = pd.date_range("2021-03-01", periods=5, tz=zone).repeat(16)
    data = DATA.assign(day=day, wait=pd.to_timedelta(DATA.m, unit="D"))
    fit = lm(f"y ~ {terms}", data)
    assert_allclose(LinearModel.from_fit(fit).predict(data), fit.predict(data))


def test_untidy_names_and_levels_are_read_as_the_fit_read_them():
    data = DATA.assign(g=DATA.g.where(DATA.index % 2 == 0, DATA.g + " ")).rename(columns=str.upper)
    fit = lm("y ~ g + I(g == 'a'):x + center(z) + standardize(t)", data)
    assert_allclose(LinearModel.from_fit(fit).predict(data), fit.fitted)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit_gives_its_own_predictions_or_is_refused(kind):
    fit, data = KINDS[kind].fit(), KINDS[kind].data
    try:
        rules = LinearModel.from_fit(fit)
    except GlmkitError as error:
        assert re.search("Rules can express|cannot be expressed as rules", str(error))
    else:
        assert_allclose(rules.predict(data), fit.predict(data))


def test_an_exposure_that_the_fit_lacked_is_not_ignored():
    rules = LinearModel.from_fit(glm("count ~ offset(log(t))", DATA, family="poisson"))
    with pytest.raises(GlmkitError, match="a fit with no exposure="):
        rules.predict(DATA, exposure=1)


def test_an_unseen_level_predicts_nan():
    assert LinearModel.from_fit(lm("y ~ g", DATA)).predict(DATA.assign(g="q")).isna().all()


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lm("y ~ x + ns(z, 3)", DATA), r"ns\(z, 3\) cannot"),
        (lm("y ~ factor(w, labels = c('a', 'b', 'c', 'd'))", DATA), "cannot be expressed"),
        (lm("y ~ log(z)", DATA, functions={"log": np.sqrt}), r"log\(z\) cannot"),
        (lm("y ~ x + twice", DATA), "twice cannot"),
        (glm("rare ~ g", DATA, family=binomial), "term g cannot"),
        (glm("rare ~ x", DATA, family=binomial("probit")), "probit link"),
        (hurdle("inflated ~ x", DATA), "one-part"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_expressed_is_named(fit, message):
    with pytest.raises(GlmkitError, match=message):
        LinearModel.from_fit(fit)
