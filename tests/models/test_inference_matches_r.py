"""Tests, intervals, predictions and diagnostics against R's (see fixtures/make_inference.R)."""

from functools import cache

import numpy as np
import pytest
from made import DATA, INFERENCE
from numpy.testing import assert_allclose
from printed import as_r_prints, trimmed

import glmkit

NAMES = vars(glmkit) | {"np": np, "d": DATA, "new": DATA.iloc[[0, 4, 8]]}
CHECKS = [(case["fit"], check) for case in INFERENCE["fits"] for check in case["checks"]]


@cache
def fitted(call):
    return eval(call, dict(NAMES))


@pytest.mark.parametrize(("fit", "check"), CHECKS, ids=[f"{f}: {c['call']}" for f, c in CHECKS])
def test_as_in_r(fit, check):
    found = eval(check["call"], NAMES | {"m": fitted(fit)})
    if "text" in check:
        assert as_r_prints(found) == trimmed(check["text"])
    elif "labels" in check:
        assert found == check["labels"]
    else:
        expected, tolerance = np.array(check["value"], float), check["rtol"]
        assert_allclose(np.array(found, float).ravel(), expected, tolerance, tolerance / 10)
