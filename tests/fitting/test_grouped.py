"""Tiles that keep each group whole."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmkit import DataError, gaussian, lm
from glmkit.preparing import set_up
from glmkit.sources.grouped import Runs, whole_groups


def rows(size, groups, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"g": rng.integers(groups, size=size), "t": rng.integers(9, size=size)}
    return pd.DataFrame(columns | {"y": rng.normal(size=size)}, index=np.arange(size) * 3)


def grouped(data, groups, threads=None):
    source = set_up(lm, "y ~ g + t", data, gaussian(), threads=threads).source
    return whole_groups(
        source, lambda b: b.numbers[1].astype(int), groups, lambda b: b.numbers[2].astype(int)
    )


def group_total(block):
    return block.runs.spread(block.runs.sum(block.y))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1200), st.integers(1, 4), st.booleans())
def test_runs_sum_and_spread(groups, most, equal):
    rng = np.random.default_rng(groups)
    sizes = np.full(groups, most) if equal else rng.integers(1, most + 1, groups)
    codes = np.repeat(2 * np.arange(groups), sizes)
    runs, values = Runs.of(codes), rng.normal(size=(2, len(codes)))
    expected = [np.bincount(codes // 2, row, groups) for row in values]
    np.testing.assert_allclose(runs.sum(values), expected, atol=1e-12)
    np.testing.assert_array_equal(runs.spread(runs.levels), codes)


@pytest.mark.parametrize("size, groups", [(30, 7), (70_000, 9000), (70_000, 1)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_tiles_hold_whole_groups_and_values_return_to_their_rows(size, groups, is_sorted):
    data = rows(size, groups)
    data.loc[data.index[::11], "y"] = np.nan
    data = data.sort_values(["g", "t"]) if is_sorted else data
    source, used = grouped(data, groups), data.dropna()
    tiled = np.concatenate(source.each(lambda block: block.y))
    np.testing.assert_array_equal(tiled, used.sort_values(["g", "t"], kind="stable")["y"])
    levels = np.concatenate(source.each(lambda block: block.runs.levels))
    np.testing.assert_array_equal(levels, np.unique(used["g"]))
    expected = used.groupby("g")["y"].transform("sum")
    pd.testing.assert_series_equal(source.series(group_total, "y"), expected)


def test_any_number_of_threads_gives_the_same_bits():
    data = rows(140_000, 5000)
    sums = {grouped(data, 5000, n).sum(lambda b: group_total(b) @ b.y) for n in (1, 3)}
    assert len(sums) == 1


@pytest.mark.parametrize("groups", [2, 40])
def test_dask_is_shuffled_and_shuffled_back(groups):
    data = rows(300, groups)
    data.loc[data.index[:80], "y"] = np.nan  # the first partition is left with no rows
    source = grouped(dd.from_pandas(data, npartitions=4), groups)
    doubled = source.map(lambda block: replace(block, y=2 * block.y))
    expected = 2 * data.dropna().groupby("g")["y"].transform("sum")
    pd.testing.assert_series_equal(doubled.series(group_total, "y").compute(), expected)
    assert source.sum(lambda block: len(block.runs)) == data.dropna()["g"].nunique()


def test_values_of_groups_line_up_with_files_whose_labels_repeat(tmp_path):
    dd.from_pandas(rows(300, 7).assign(unused=0.0), 6).to_parquet(tmp_path, write_index=False)
    data = dd.read_parquet(tmp_path)
    both = data.assign(total=grouped(data, 7).series(group_total))[["g", "y", "total"]].compute()
    np.testing.assert_allclose(both.total, both.groupby("g")["y"].transform("sum"))
    with pytest.raises(DataError, match="persist"):
        grouped(data.shuffle("t"), 7).series(group_total)
