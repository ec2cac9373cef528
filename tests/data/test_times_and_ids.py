"""Times are read by their own zone's clock, and long ids by all their digits."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from glmkit import lm, load, model_matrix
from glmkit.design import dense_matrix, learn
from glmkit.design.saving import restored_design, saved_design

ZONES = ["Asia/Tokyo", "America/New_York", datetime.timezone(datetime.timedelta(hours=-11))]
CLOCK = pd.to_datetime(
    ["2021-03-13 00:00", "2021-03-13 23:30", "2021-03-14 00:00", "2021-03-15 00:00"]
)
BIG = 2**61


def chosen(test, column, **scope):
    design, frame = learn(f"~ 0 + I(1 * ({test}))", {"x": column}, scope=scope, need_response=False)
    saved = restored_design(json.loads(json.dumps(saved_design(design))))
    assert (dense_matrix(saved, saved.encode({"x": column})) == dense_matrix(design, frame)).all()
    return np.flatnonzero(frame.values[0] == 1).tolist()


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("make", [pd.Series, list, pa.array])
def test_times_are_compared_and_labelled_in_their_zone(zone, make):
    times = make(CLOCK.tz_localize(zone))
    assert (
        chosen("x >= '2021-03-14'", times) == chosen("x >= as.Date('2021-03-14')", times) == [2, 3]
    )
    assert chosen("x < start", times, start=datetime.date(2021, 3, 14)) == [0, 1]
    assert chosen("x == at", times, at=CLOCK.tz_localize(zone)[1].tz_convert("UTC")) == [1]
    assert chosen("x %in% c('2021-03-13 23:30', '2021-03-15')", times) == [1, 3]
    assert chosen("as.Date(x) == '2021-03-13'", times) == [0, 1]
    assert chosen("x - as.Date('2021-03-13') == 1", times) == [2]
    labels = ["2021-03-13", "2021-03-13 23:30:00", "2021-03-14", "2021-03-15"]
    assert list(model_matrix("~ 0 + C(x)", {"x": times})) == [f"C(x){label}" for label in labels]


def test_text_with_an_offset_is_that_moment():
    times = pl.Series(CLOCK.tz_localize("Asia/Tokyo"))
    assert chosen("x == '2021-03-13T15:00:00Z'", times) == [2]
    assert chosen("x == '2021-03-13 10:00-05:00'", times) == [2]


def test_new_times_are_read_in_the_fitted_zone(tmp_path):
    data = pd.DataFrame({"t": CLOCK.tz_localize("Asia/Tokyo"), "y": [1, 3, 9, 4]})
    fit = lm("y ~ t + I(t >= '2021-03-14')", data)
    fit.save(tmp_path / "fit.json")
    for model in (fit, load(tmp_path / "fit.json")):
        for times in (data.t, data.t.dt.tz_convert("America/Lima"), CLOCK):
            assert_allclose(model.predict({"t": times}), fit.fitted)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_means_hold_a_compared_date_at_its_mean(zone):
    times = pd.date_range("2021-03-01", periods=20, tz=zone)
    data = pd.DataFrame({"t": times, "g": list("ab") * 10, "y": np.sin(np.arange(20))})
    fit = lm("y ~ g + t + I(t >= '2021-03-09')", data)
    expected = fit.predict({"g": ["a", "b"], "t": times.mean()})
    assert_allclose(fit.emmeans("g").to_frame().estimate, expected)


def test_a_plot_is_dated_by_the_zones_clock():
    times = pd.date_range("2021-03-01", periods=20, tz="Asia/Tokyo")
    ax = lm("y ~ t", {"t": times, "y": np.sin(np.arange(20))}).plot_effects("t")
    assert_allclose(ax.get_xticks() % 1, 15 / 24)  # Tokyo's midnights


@pytest.mark.parametrize("first", [BIG, 2**100])
def test_long_ids_are_distinct_clusters(first):
    small = np.arange(20) % 4
    fit = lm(
        "y ~ 1", {"y": np.sin(np.arange(20)), "small": small, "id": [first + int(n) for n in small]}
    )
    assert_allclose(fit.vcov(cluster="id"), fit.vcov(cluster="small"))


@pytest.mark.parametrize(
    "make",
    [
        list,
        lambda ids: pd.array(ids, "Int64"),
        lambda ids: pd.array(ids, "UInt64"),
        lambda ids: [None if n is None else Decimal(n) for n in ids],
        lambda ids: pl.Series(ids, dtype=pl.UInt128),
        pa.array,
    ],
)
def test_long_ids_keep_all_their_digits(make):
    ids = make([BIG, BIG + 1, BIG + 2, None, BIG + 3])
    assert chosen(f"!is.na(x) & x == {BIG + 2}", ids) == [2]
    assert chosen(f"!is.na(x) & x > {BIG}", ids) == [1, 2, 4]
    assert chosen(f"!is.na(x) & -x > -{BIG + 1}", ids) == [0]
    assert chosen(f"x %in% c(7, {BIG + 1}, {BIG + 3})", ids) == [1, 4]
    assert chosen("x %in% some", ids, some=np.array([BIG + 1])) == [1]
    assert chosen("!is.na(x) & x == one", ids, one=BIG + 1) == [1]
    assert chosen("!is.na(x) & x %% 2 == 1", ids) == [1, 4]
    assert chosen(f"!is.na(x) & x - {BIG} == 2", ids) == [2]
    assert chosen(f"ifelse(is.na(x), 0, x) == {BIG + 1}", ids) == [1]
    assert model_matrix(f"~ I(x == {BIG + 1}) + I(x == {BIG + 2})", {"x": ids}).columns.is_unique


@pytest.mark.parametrize(
    "ids",
    [
        pl.Series([2**100, 2**100 + 1], dtype=pl.UInt128),
        [2**63 + 1, 2**63 + 2],
        [4e15 + 1, 4e15 + 2],
    ],
)
def test_long_ids_are_distinct_levels(ids):
    assert list(model_matrix("~ 0 + C(x)", {"x": ids})) == [f"C(x){int(n)}" for n in ids]
    assert chosen(f"x == {int(ids[1])}", ids) == [1]
