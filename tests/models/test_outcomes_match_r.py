"""Ordinal, multinomial and beta regressions against R's answers."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from made import FIXTURES
from numpy.testing import assert_allclose

import glmkit

RECORDED = json.loads((FIXTURES / "outcomes.json").read_text())
SCOPE = vars(glmkit) | {"np": np, "d": pd.DataFrame(RECORDED["data"])}


@cache
def fitted(call):
    return eval(call, SCOPE)


def body(printed):
    """Give the lines after the call, less the one that counts the optimiser's iterations."""
    lines = [line.rstrip() for line in printed.strip("\n").splitlines()]
    if lines[0] == "Call:":
        lines = lines[lines.index("") + 1 :]
    return [line for line in lines if not line.startswith("Number of iterations")]


@pytest.mark.parametrize("check", RECORDED["checks"], ids=lambda c: f"{c['fit']} {c['call']}")
def test_it_matches_r(check):
    answer = eval(check["call"], SCOPE | {"m": fitted(check["fit"])})
    if "text" in check:
        assert body(str(answer)) == body("\n".join(check["text"]))
    else:  # R's optimisers and numerical derivatives give about five digits
        assert_allclose(np.ravel(answer), check["value"], rtol=5e-5, atol=1e-6)
