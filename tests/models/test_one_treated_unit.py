"""Robust errors of an effect that one cluster or row alone fixes, behind absorbed factors."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmkit import glm, lm


def panel(states=12, years=6):
    rng = np.random.default_rng(0)
    state, year = np.divmod(np.arange(states * years), years)
    x, post = rng.normal(size=len(state)), year >= 3
    columns = {
        "one": post & (state == 0),
        "all_but_one": post & (state != 0),
        "two": post & (state < 2),
        "once": (year == 3) & (state == 0),
    }
    data = pd.DataFrame(columns).astype(float)
    return data.assign(state=state, year=year, x=x, y=rng.poisson(np.exp(2 + 0.3 * x)))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    ("treatment", "errors", "is_measured"),
    [
        ("one", {"cluster": "state"}, False),
        ("one", {"cluster": "year + state"}, False),
        ("all_but_one", {"cluster": "state"}, False),
        ("once", {"vcov": "HC1"}, False),
        ("once", {"lags": 2}, False),
        ("two", {"cluster": "state"}, True),
        ("one", {"vcov": "HC1"}, True),
    ],
)
def test_absorbing_the_factors_hides_no_lone_unit(treatment, errors, is_measured, family):
    for factors in ("| state + year", "+ factor(state) + factor(year)"):
        fit = glm(f"y ~ {treatment} + x {factors}", panel(), family=family)
        p = fit.tidy(**errors).set_index("term")["p.value"]
        assert np.isfinite(p[[treatment, "x"]]).tolist() == [is_measured, True]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    ("factors", "vcov"),
    [("+ factor(state) + factor(year)", "HC1"), *(("| state + year", f"HC{k}") for k in (1, 2, 3))],
)
@pytest.mark.parametrize(("treated", "is_measured"), [("state == 0", False), ("state < 2", True)])
def test_an_event_study_of_one_unit_has_no_test(treated, is_measured, factors, vcov, family):
    data = panel().eval(f"treated = ({treated}) * 1")
    fit = glm(f"y ~ i(year, treated, ref = 2) {factors}", data, family=family)
    p = fit.tidy(vcov=vcov).set_index("term")["p.value"].filter(like="treated")
    assert np.isfinite(p).tolist() == [is_measured] * 5


def test_two_states_give_no_test_and_the_reason():
    summary = lm("y ~ one | state + year", panel(2)).summary(cluster="state")
    assert summary.to_frame().iloc[0, 1:].isna().all()
    assert "it alone is treated" in " ".join(str(summary).split())


def test_a_lone_cluster_is_found_across_partitions():
    data = panel().sample(frac=1, random_state=0).reset_index(drop=True)
    fits = (lm("y ~ one + x | state + year", each) for each in (data, dd.from_pandas(data, 3)))
    whole, parted = (np.diag(fit.vcov(cluster="state")) for fit in fits)
    assert np.isnan(whole).tolist() == [True, False]
    assert_allclose(parted, whole)
