"""formulaic's transforms, against formulaic itself; and which factors get polynomials."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from made import DATA
from numpy.testing import assert_allclose

from glmkit import GlmkitError, lm, load, model_matrix

NEW = pd.DataFrame({"x": [-4, 0.1, 0.7, 5], "m": [1, 4, 9, 20]})
TERMS = [
    "center(x)",
    "standardize(x)",
    "standardize(x, ddof=1, center=False)",
    "standardize(x, rescale=False)",
    "cr(x, df=4)",
    "cr(m, 5, constraints='center')",
    "cr(x, df=3, lower_bound=-1, upper_bound=1)",
    "cc(m, df=4)",
    "cc(m, df=3, lower_bound=0, upper_bound=24, constraints='center')",
]


@pytest.mark.parametrize("term", TERMS)
def test_the_columns_are_formulaics_in_fitted_and_new_rows(term, tmp_path):
    theirs = formulaic.model_matrix(f"0 + {term}", DATA)
    assert_allclose(model_matrix(f"~ 0 + {term}", DATA), theirs, atol=1e-12)
    fit = lm(f"y ~ 0 + {term}", DATA)
    fit.save(tmp_path / "fit.json")
    expected = theirs.model_spec.get_model_matrix(NEW).to_numpy() @ fit.coef.to_numpy()
    assert_allclose(load(tmp_path / "fit.json").predict(NEW), expected)
    assert fit.predict({"x": [None], "m": [None]}).isna().all()


@pytest.mark.parametrize("term", [*TERMS, "rcs(x, 4)", "rcs(pmax(x, 0), 4)"])
def test_a_frequency_counts_as_repeated_rows(term):
    repeated = DATA.loc[DATA.index.repeat(DATA.w)]
    formula = f"y ~ 0 + {term}"
    assert_allclose(lm(formula, DATA, frequency="w").coef, lm(formula, repeated).coef)


@pytest.mark.parametrize(
    ("term", "suffixes"),
    [
        *((term, ["mid", "hi"]) for term in ("o", "factor(o)", "C(o)", "as.factor(o)", "addNA(o)")),
        ("relevel(o, 'hi')", ["lo", "mid"]),
        *((term, [".L", ".Q"]) for term in ("ordered(o)", "C(o, poly)", "droplevels(ordered(o))")),
    ],
)
def test_only_the_formula_asks_for_polynomials(term, suffixes):
    data = {"o": pd.cut(np.arange(6), 3, labels=["lo", "mid", "hi"])}
    label = term.replace("'", '"')
    assert list(model_matrix(f"~ {term}", data))[1:] == [label + suffix for suffix in suffixes]


def test_contrasts_for_all_factors_reach_ordered_columns():
    data = {"o": pd.cut(np.arange(6), 3)}
    assert list(model_matrix("~ o", data, contrasts="poly"))[1:] == ["o.L", "o.Q"]
    assert list(model_matrix("~ o", data, contrasts="sum"))[1:] == ["o1", "o2"]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ Weight (lb)", "backticks around its name: `Weight (lb)`"),
        ("y[ok] ~ x[ok]", "subset='ok'"),
        ("y[x > 0] ~ x[x > 0]", "subset='x > 0'"),
        ("d$y[ok] ~ d$x[ok]", "subset='ok'"),
        ("y[-1] ~ x[-1]", "subset='-1'"),
        ("y ~ lag(x)", "column first, as with data['new'] = data['x'].shift()"),
        ("y ~ z.diff()", "data['z'].diff()"),
        ("diff(y) ~ x", "data['y'].diff()"),
        ("y ~ rank(log(z))", "depends on other rows"),
        ("residuals(fit) ~ x", "data['new'] = fit.residuals()"),
        ("fit$residuals ~ x", "only a frame or a dict has columns"),
        ("Surv(t, event) ~ x", "does not fit survival models"),
        ("y ~ d[, 1]", "Write the column's name, x, or d$x"),
        ("y ~ d[[2]]", "Write the column's name, z, or d$z"),
        ("y ~ d[, 'z']", "Write the column's name, z, or d$z"),
        ("y ~ A %*% b", "does not multiply matrices"),
        ("y ~ cr(x)", "needs df or knots"),
        ("y ~ cc(x, knots = 99)", "strictly between"),
        ("y ~ rcs(w, 3)", "too few distinct values"),
        ("y ~ rcs(x, 2)", "3 or more"),
    ],
)
def test_a_refused_formula_gives_the_true_cause(formula, words):
    d = DATA.assign(**{"Weight (lb)": DATA.z})
    ok, fit, A, b = d.x > 0, lm("y ~ 1", d), np.ones((80, 2)), np.ones(2)  # noqa: F841
    with pytest.raises(GlmkitError) as error:
        lm(formula, d)
    assert words in str(error.value)
