"""The numbers that are reported, beside those of the R packages in fixtures/make_paper.R."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from made import FIXTURES
from numpy.testing import assert_allclose

from glmkit import datasets, geeglm, glm, hurdle, lm, lmer, polr, pool, svyglm

CASES = json.loads((FIXTURES / "paper.json").read_text())["cases"]
births, trial, claims, sleep, schools, students = map(
    datasets.load, ["birthwt", "respiratory", "insurance", "sleepstudy", "apistrat", "biochemists"]
)


def imputed(copy):
    row = np.arange(1, len(births) + 1)
    return births.assign(lwt=births.lwt + (row % 3 == 1) * 30 * np.sin(copy * row))


FITS = {
    "births": lambda: glm("low ~ smoke * factor(race) + lwt + ht", births, family="binomial"),
    "additive": lambda: glm("low ~ smoke + lwt + ht", births, family="binomial"),
    "weights": lambda: lm("bwt ~ factor(race) + smoke + lwt", births),
    "nested": lambda: lm(
        "age ~ factor(center) + arm", trial.assign(arm=trial.center.astype(str) + trial.treat)
    ),
    "claims": lambda: glm("Claims ~ District + Age", claims, family="poisson", exposure="Holders"),
    "weighted rates": lambda: glm(
        "I(Claims / Holders) ~ District + Age", claims, family="poisson", weights="Holders"
    ),
    "gee": lambda: geeglm(
        "outcome ~ treat + baseline",
        trial,
        family="binomial",
        id="100 * center + id",
        corstr="exchangeable",
    ),
    "mixed": lambda: lmer("Reaction ~ Days + (Days | Subject)", sleep),
    "survey": lambda: svyglm(
        "I(api00 > 650) ~ stype + meals", schools, family="binomial", weights="pw"
    ),
    "ordinal": lambda: polr("pmin(art, 2) ~ fem + ment", students),
    "hurdle": lambda: hurdle("art ~ fem + ment", students, dist="negbin"),
    "pooled": lambda: pool(
        glm("low ~ lwt + factor(race) + smoke", imputed(copy), family="binomial")
        for copy in range(1, 6)
    ),
}


@cache
def fit_of(name):
    return FITS[name]()


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['fit']}.{case['expression']}")
def test_the_numbers_are_rs(case):
    found = eval(f"fit.{case['expression']}", {"fit": fit_of(case["fit"]), "births": births})
    frame = found if isinstance(found, pd.DataFrame) else found.to_frame()
    assert_allclose(frame[case["columns"]].to_numpy().ravel(), case["value"], case["tolerance"])
