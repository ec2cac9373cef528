"""Other rows than the fitted ones: in update(), step() and predict()."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from made import DATA
from numpy.testing import assert_allclose

from glmkit import DataError, GlmkitError, glm, lm

REVERSED = DATA[::-1].reset_index(drop=True)
ARRAYS = {
    "weights": DATA.t,
    "frequency": DATA.w,
    "offset": DATA.z,
    "exposure": DATA.t,
    "subset": DATA.z > 1.5,
}


@pytest.mark.parametrize("keyword", ARRAYS)
@pytest.mark.parametrize("make", [np.asarray, list, pd.Series])
def test_an_old_array_does_not_pair_with_other_rows(keyword, make):
    fit = glm("count ~ x", DATA, family="poisson", **{keyword: make(ARRAYS[keyword])})
    with pytest.raises(DataError, match=f"{keyword}= holds values for the rows of the old data"):
        fit.update(data=REVERSED)
    anew = fit.update(data=REVERSED, **{keyword: ARRAYS[keyword].to_numpy()[::-1]})
    assert_allclose(anew.coef, fit.coef)
    assert_allclose(fit.update(data=DATA.assign(more=1)).coef, fit.coef)


def test_an_old_series_follows_rows_that_keep_their_labels():
    some = DATA[DATA.z > 1.5][::-1]
    updated = lm("y ~ x", DATA, weights=DATA.t).update(data=some)
    assert_allclose(updated.coef, lm("y ~ x", some, weights="t").coef)


@pytest.mark.parametrize(
    ("formula", "weights"), [("y ~ x + v", None), ("y ~ x + d$t", None), ("y ~ x", "v")]
)
def test_an_old_variable_does_not_pair_with_other_rows(formula, weights):
    d, v = DATA, DATA.t.to_numpy()
    fit = lm(formula, DATA, weights=weights)
    with pytest.raises(DataError, match="holds values for the rows of the old data"):
        fit.update(data=REVERSED)
    d, v = REVERSED, v[::-1]  # noqa: F841
    assert_allclose(fit.update(data=REVERSED).coef, fit.coef)


def test_constants_are_kept_for_other_data():
    def fitted(power):
        return lm("y ~ I(z^power)", DATA)

    assert_allclose(fitted(3).update(data=REVERSED).coef, fitted(3).coef)


@pytest.mark.parametrize(
    ("keywords", "deleted"),
    [
        ({}, 3),
        ({"subset": "-(1:5)"}, 2),
        ({"subset": DATA.index < 20}, 2),
        ({"frequency": "w"}, DATA.w[DATA.gappy.isna()].sum()),
    ],
)
def test_step_still_counts_the_rows_deleted(keywords, deleted):
    data = DATA.assign(noise=np.cos(DATA.index).where(DATA.gappy.notna()))
    backward = lm("y ~ x + noise", data, **keywords).step(k=20)
    forward = lm("y ~ 1", data, **keywords).step("~ x + noise", k=20)
    for fit in (backward, forward, backward.update(". ~ . + z")):
        assert "noise" not in fit.formula
        assert f"({deleted} observations deleted due to missingness)" in str(fit.summary())


@pytest.mark.parametrize("term", ["g", "factor(g)", "relevel(g, 'c')", "g * x", "C(g, SAS)"])
def test_what_an_unseen_level_predicts(term):
    fit = lm(f"y ~ {term}", DATA)
    new = pd.DataFrame({"g": ["b", "zebra", None], "x": 1.0})
    with pytest.raises(DataError, match=r"'zebra'.*unseen=\"nan\" or unseen=\"reference\""):
        fit.predict(new)
    reference = {"relevel(g, 'c')": "c", "C(g, SAS)": "d"}.get(term, "a")
    for unseen, level in (("nan", None), ("reference", reference)):
        expected = fit.predict(new.assign(g=["b", level, None]), se=True)
        assert_allclose(fit.predict(new, se=True, unseen=unseen), expected)


def test_sum_contrasts_have_no_reference_level():
    with pytest.raises(GlmkitError, match="no reference level"):
        lm("y ~ g", DATA, contrasts="sum").predict({"g": ["zebra"]}, unseen="reference")


def test_predictions_come_in_the_library_of_the_rows():
    fit, rows = lm("y ~ gappy + g", DATA), pl.from_pandas(DATA)
    expected = fit.predict(DATA, se=True)
    for frame in (rows, rows.lazy()):
        joined = frame.with_columns(p=fit.predict(frame)).lazy().collect()
        assert joined["p"].null_count() == 3
        assert_allclose(joined["p"], expected.fit)
        assert_allclose(fit.predict(frame, se=True).select("fit", "se", "lower", "upper"), expected)
    table = rows.to_arrow()
    assert_allclose(table.append_column("p", fit.predict(table))["p"], expected.fit)
    assert isinstance(fit.predict(table, type="terms"), pa.Table)


@pytest.mark.parametrize("library", ["arrow", "pandas"])
def test_means_over_arrow_string_views(library):
    table = pa.table({"y": DATA.y, "g": pa.array(DATA.g.tolist(), pa.string_view())})
    data = table if library == "arrow" else table.to_pandas(types_mapper=pd.ArrowDtype)
    means = lm("y ~ g", data, subset="y > 0").emmeans("g").to_frame()
    assert_allclose(means.estimate, DATA.groupby("g").y.mean())
