import pickle

import numpy as np
import pytest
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


def test_an_unseen_level_predicts_nan():
    assert LinearModel.from_fit(lm("y ~ g", DATA)).predict(DATA.assign(g="q")).isna().all()


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lm("y ~ x + ns(z, 3)", DATA), r"ns\(z, 3\) cannot"),
        (lm("y ~ factor(w, labels = c('a', 'b', 'c', 'd'))", DATA), "cannot be expressed"),
        (lm("y ~ log(z)", DATA, functions={"log": np.sqrt}), r"log\(z\) cannot"),
        (lm("y ~ x + twice", DATA), "twice cannot"),
        (lm("y ~ x", DATA, offset=DATA.z), "offset="),
        (glm("rare ~ g", DATA, family=binomial), "term g cannot"),
        (glm("rare ~ x", DATA, family=binomial("probit")), "probit link"),
        (hurdle("inflated ~ x", DATA), "one-part"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_expressed_is_named(fit, message):
    with pytest.raises(GlmkitError, match=message):
        LinearModel.from_fit(fit)
