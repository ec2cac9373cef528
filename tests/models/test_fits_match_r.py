"""Fits and their printed summaries against R 4.5's (see fixtures/make_fits.R)."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from printed import as_r_prints, trimmed

import glmkit

R = json.loads((Path(__file__).parents[1] / "fixtures" / "fits.json").read_text())


def fit_as(case):
    data = pd.DataFrame(R["made"]) if case["data"] == "made" else glmkit.datasets.load(case["data"])
    keywords = dict(case["keywords"])
    if family := case["family"]:
        keywords["family"] = getattr(glmkit, family["name"])(**dict(family["arguments"]))
    return getattr(glmkit, case["fitter"])(case["formula"], data, **keywords)


@pytest.fixture(params=R["fits"], ids=lambda case: f"{case['formula']} {case['family']}")
def case(request):
    return request.param


def test_values(case):
    fit = fit_as(case)
    assert list(fit.coef.index) == case["names"]
    for name in ("coef", "se", "deviance", "aic"):
        assert_allclose(getattr(fit, name), np.array(case[name], float), rtol=1e-6, err_msg=name)
    for name in ("null_deviance", "theta"):
        if case[name] is not None:
            assert getattr(fit, name) == pytest.approx(case[name], rel=1e-6)


def test_rows(case):
    fit = fit_as(case)
    assert_allclose(fit.fitted[:10], case["fitted"], rtol=1e-6)
    for kind, values in case["residuals"].items():
        assert_allclose(fit.residuals(kind)[:10], values, rtol=1e-6, atol=1e-7, err_msg=kind)


def test_summary(case):
    assert as_r_prints(fit_as(case).summary())[4:] == trimmed(case["summary"])
