"""No estimate, interval or test depends on a column's origin or scale."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmkit import Gamma, binomial, glm, glm_nb, poisson

RNG = np.random.default_rng(2)
DAY, ARM = RNG.integers(0, 6, 100), RNG.integers(0, 2, 100)
DATA = {
    "arm": ARM,
    "count": RNG.poisson(RNG.gamma(4, np.exp(0.3 * DAY + 0.5 * ARM) / 4)),
    "event": RNG.random(100) < 0.3 + 0.1 * DAY + 0.2 * ARM,
    "cost": RNG.gamma(3, 1 + DAY),
}
MODELS = {
    "firth poisson": (glm, "count", {"family": poisson, "method": "firth"}),
    "firth separated": (glm, "I(event * arm)", {"family": binomial, "method": "firth"}),
    "negative binomial": (glm_nb, "count", {}),
    "gamma": (glm, "cost", {"family": Gamma("identity")}),
    "boundary": (glm, "event", {"family": binomial("log")}),
}


@cache
def results(model, origin, unit):
    fitter, response, keywords = MODELS[model]
    fit = fitter(f"{response} ~ x + arm", DATA | {"x": origin + unit * DAY}, **keywords)
    limits = np.asarray(fit.confint(parm=["x", "arm"]), float) * [[unit], [1]]
    tests = [
        fit.test(hypothesis, kind=kind).statistic
        for hypothesis in (f"{unit} * x = 0.1", f"{unit} * x = arm")
        for kind in ("lrt", "score")
    ]
    return [fit.coef["x"] * unit, fit.se["x"] * unit, *limits.ravel(), *tests]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("origin", "unit"), [(2020, 1), (1.7e9, 86_400), (0, 1e-9)])
def test_years_and_epoch_seconds_give_what_days_give(model, origin, unit):
    assert_allclose(results(model, origin, unit), results(model, 0, 1), rtol=2e-6)


def test_firths_intervals_beside_an_interaction_with_a_date():
    def limits(origin):
        data = DATA | {"x": origin + DAY, "z": np.sin(np.arange(100))}
        fit = glm("event ~ arm + x * z", data, family=binomial("probit"), method="firth")
        return np.asarray(fit.confint(parm="x"), float)

    assert_allclose(limits(2e7), limits(0), rtol=1e-5)
