"""Dask frames give what the same rows give in memory, on the local scheduler and on a cluster."""

import gc
import os
import pickle
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.sizeof import sizeof
from distributed import Client, LocalCluster, wait
from kinds import KINDS, fit_of
from made import DATA
from numpy.testing import assert_allclose, assert_array_equal

from glmkit import DataError, Gamma, GlmkitError, anova, glm, glmnet, lm, load
from glmkit.sources import keeping, partitioned, shipping, stream

# Sorted, so that each level of g is missing from most partitions.
ROWS = DATA.sort_values("g").reset_index(drop=True)
PIECES = [
    ROWS.iloc[:0],
    ROWS.iloc[:7],
    ROWS.iloc[7:30],
    ROWS.iloc[:0],
    ROWS.iloc[30:31],
    ROWS.iloc[31:],
]


def in_pieces(pieces=PIECES):
    return dd.from_delayed([dask.delayed(piece) for piece in pieces], meta=pieces[0].iloc[:0])


def assert_same_fit(found, expected, has_errors=True):
    assert list(found.coef.index) == list(expected.coef.index)
    assert_allclose(found.coef, expected.coef, rtol=1e-9, atol=1e-15)  # some are shrunk to 0
    if has_errors:
        assert_allclose(found.se, expected.se, rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_every_fitter(kind):
    found = fit_of(kind, dd.from_pandas(KINDS[kind].data, 2))
    assert_same_fit(found, fit_of(kind), has_errors=KINDS[kind].fitter is not glmnet)


@pytest.mark.parametrize("kind", ["lm", "glm", "separated"])
def test_what_follows_a_fit(kind, tmp_path):
    data = in_pieces()
    found = fit_of(kind, data, frequency="w")
    expected = fit_of(kind, ROWS, frequency="w")
    assert str(found.summary()).split("\n")[3:] == str(expected.summary()).split("\n")[3:]
    for call in (
        lambda m: m.anova().to_frame(),
        lambda m: m.drop1("h", test="Rao").to_frame(),
        lambda m: anova(m.update(". ~ . - h"), m).to_frame(),
        lambda m: m.confint(parm="hyes"),
        lambda m: m.vcov("HC3"),
        lambda m: m.vcov(cluster=["site", "status"]),
        lambda m: m.vcov(lags=9),
        lambda m: m.goodness_of_fit().to_frame(),
        lambda m: m.emmeans("g", by="h").to_frame(),
        lambda m: m.marginal_effects(["z", "g"]).to_frame(),
    ):
        pd.testing.assert_frame_equal(call(found), call(expected), rtol=1e-7, atol=1e-9)
    lazy = [found.fitted, found.residuals(), found.predict(data), found.influence()["hat"]]
    assert all(isinstance(each, dd.Series) for each in lazy)
    eager = [
        expected.fitted,
        expected.residuals(),
        expected.predict(ROWS),
        expected.influence()["hat"],
    ]
    for one, other in zip(dask.compute(*lazy), eager, strict=True):
        pd.testing.assert_series_equal(one, other, check_index_type=False, atol=1e-9)
    found.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").summary() == pickle.loads(pickle.dumps(found)).summary()


def test_what_a_formula_learns_is_learnt_over_all_partitions():
    formula = "y ~ bs(x, 5) + scale(t) + poly(z, 2) + cut(m, 3) + factor(w) + I(k - median(k)) + g"
    for data in (in_pieces(), in_pieces().astype({"g": "category"})):  # of unknown categories
        assert_same_fit(lm(formula, data, subset="site > 1"), lm(formula, ROWS, subset="site > 1"))


def test_only_the_columns_used_are_read(tmp_path, monkeypatch):
    in_pieces().to_parquet(tmp_path)
    seen, read = set(), stream._read
    monkeypatch.setattr(stream, "_read", lambda *given: seen.update(given[2]) or read(*given))
    assert_same_fit(lm("y ~ ns(x, 2) + g", dd.read_parquet(tmp_path)), lm("y ~ ns(x, 2) + g", ROWS))
    assert seen == {"y", "x", "g"}


@pytest.mark.parametrize(
    "change", [lambda d: d.assign(x=-d.x), lambda d: d.assign(y=d.y.to_numpy()[::-1])]
)
def test_data_that_changes_is_an_error(change, monkeypatch):
    monkeypatch.setattr(keeping, "HELD_BYTES", 0)
    monkeypatch.setattr(keeping, "SPARE_BYTES", 2**62)  # so that every pass reads the data again
    reads, stable = [], [99]

    def read(piece):
        reads.append(piece)
        return piece if len(reads) <= stable[0] else change(piece)

    data = dd.from_map(read, [ROWS], meta=ROWS.iloc[:0])
    fit = glm("y ~ x", data, family="Gamma")
    for stable[0] in (1, 3):
        reads.clear()
        with pytest.raises(DataError, match="changed between two passes"):
            glm("y ~ x", data, family="Gamma")
    for call in (
        fit.drop1,
        lambda: fit.add1("z"),
        fit.fitted.compute,
        lambda: fit.vcov(cluster="site"),
    ):
        with pytest.raises(DataError, match="changed between two passes"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: glm("I(count - 2) ~ x", d, family="poisson"), "no negative values"),
        (lambda d: lm("y ~ log(x)", d), "not a number.*partition . of 6"),
        (lambda d: lm("y ~ sight", d), "no column 'sight'"),
        (lambda d: lm("y ~ n", d.assign(n=d.x.astype(str))), "numbers"),
        (lambda d: lm("y ~ f(x)", d, functions={"f": np.cumsum}), r"f\(\) is your own"),
        (lambda d: lm("y ~ x", d, weights=np.ones(80)), "weights= must name"),
        (lambda d: lm("y ~ x", d, subset="x > 99"), "No rows"),
        (lambda d: lm("y ~ x", d).vcov(cluster="cut(z, 3)"), "must name"),
        (lambda d: lm("y ~ x", d).vcov(cluster=np.ones(80)), "must name"),
        (lambda d: lm("y ~ x", d).simulate(), "simulate"),
        (lambda d: lm("y ~ x", d).plot(), "plot"),
    ],
)
def test_bad_data_and_what_cannot_be_done_are_named(call, message):
    with pytest.raises(GlmkitError, match=message):
        call(in_pieces())


def test_rows_may_come_in_another_order_in_each_pass(monkeypatch):
    monkeypatch.setattr(keeping, "HELD_BYTES", 0)
    monkeypatch.setattr(keeping, "SPARE_BYTES", 2**62)  # so that every pass reads the data again
    data = dd.from_pandas(ROWS, 3).map_partitions(lambda piece: piece.sample(frac=1))
    assert_same_fit(fit_of("glm", data), fit_of("glm", ROWS))


def test_dask_sees_the_size_of_the_blocks_that_it_holds():
    fit = lm("y ~ x + z", dd.from_pandas(pd.concat([ROWS] * 100), 1))
    (read,) = dask.compute(*fit._model.problem.source.held.tasks())
    assert sizeof(read) >= 8000 * 4 * 8


def files(folder):
    in_pieces().to_parquet(folder, write_index=False)
    return dd.read_parquet(folder)


FRAMES = {
    "known divisions": lambda _: dd.from_pandas(ROWS, 3),
    "labels start again in each file": files,
    "filtered": lambda folder: files(folder).query("site > 1"),
    "labels repeat in a partition": lambda _: in_pieces([p.set_index("w") for p in PIECES]),
    "shuffled": lambda folder: files(folder).shuffle("site"),
}


def assert_on_their_rows(data):
    fit = lm("y ~ gappy", data)
    lazy = {"r": fit.residuals(), "f": fit.fitted, "p": fit.predict(data)}
    both = data.assign(**lazy, hat=fit.influence()["hat"])
    for rows in (both.compute(), both[["y", "gappy", "r", "f", "p", "hat"]].compute()):
        line = fit.coef.iloc[0] + fit.coef.iloc[1] * rows.gappy
        assert_allclose([rows.f, rows.p, rows.y - rows.r], [line] * 3)
        assert_allclose(rows.hat.sum(), 2)
    assert_allclose((data.y - fit.fitted - fit.residuals()).abs().max().compute(), 0, atol=1e-12)


@pytest.mark.parametrize("frame", FRAMES)
def test_lazy_results_line_up_with_their_frame(frame, tmp_path):
    assert_on_their_rows(FRAMES[frame](tmp_path))


@pytest.mark.parametrize(
    ("change", "is_fixed"),
    [
        (lambda d: d[d.site > 1].repartition(npartitions=2), True),
        (lambda d: d.shuffle("site").set_index("row"), True),
        (lambda d: d.sort_values(["site", "row"]).assign(one=1), True),
        (lambda d: d.merge(pd.DataFrame({"site": range(99), "v": 1})), True),
        (lambda d: d.sort_values("site"), False),
        (lambda d: d.set_index("site"), False),
        (lambda d: d.shuffle("site").assign(one=1), False),
        (lambda d: d.merge(d[["row", "z"]], on="row"), False),
    ],
)
def test_serial_correlation_needs_a_fixed_order(change, is_fixed):
    data = change(dd.from_pandas(ROWS.assign(row=ROWS.index[::-1]), 3))
    fit = lm("y ~ x", data)
    if is_fixed:
        assert_allclose(fit.vcov(lags=3), lm("y ~ x", data.compute()).vcov(lags=3))
    else:
        with pytest.raises(DataError, match="order is not fixed"):
            fit.vcov(lags=3)


def drifting(number):
    """Make one of four partitions. Each has its own levels, its x drifts, and it is sorted by y."""
    rng = np.random.default_rng(number)
    x, level = rng.uniform(number / 4, 1 + number / 4, 60_000), rng.integers(0, 30, 60_000)
    mean = np.exp(x / 2 + np.sin(level) / 3 - 1)
    columns = {
        "x": x,
        "level": np.char.mod("site %d", level + 30 * number),
        "count": rng.poisson(mean),
    }
    columns |= {"event": rng.random(len(x)) < mean / (1 + mean), "cost": rng.gamma(2, mean)}
    return pd.DataFrame(columns).sort_values("event")


def assert_is_the_maximum(fit, data):
    exact = glm(fit.formula, data, family=fit.family, start=fit.coef.fillna(0))
    assert ((fit.coef - exact.coef) / exact.se).abs().max() < 1e-4
    assert_allclose(fit.se, exact.se, rtol=1e-4)
    assert_allclose(fit.deviance, exact.deviance, rtol=1e-10)


@pytest.mark.parametrize(
    ("response", "family"), [("event", "binomial"), ("count", "poisson"), ("cost", Gamma("log"))]
)
def test_a_large_fit_reads_its_data_once_and_takes_three_passes(
    response, family, monkeypatch, tmp_path
):
    def counted(owner, name, is_pass):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: passes.append(is_pass(a[0])) or method(*a))

    reads, passes = [], []
    counted(stream.Stream, "reduce", lambda _: True)
    counted(partitioned.DaskSource, "sum", lambda rows: rows.held.is_whole and not rows.waiting)
    monkeypatch.setattr(keeping, "HELD_BYTES", 0)
    data = dd.from_map(lambda i: reads.append(i) or drifting(i), range(4), meta=drifting(0)[:0])
    with dask.config.set({"temporary-directory": tmp_path}):
        fit = glm(f"{response} ~ x + level", data, family=family)
        assert len(fit.se) == 121
        assert sum(passes) == 3
        fit.summary()
    assert sorted(reads) == [0, 1, 2, 3]
    assert not list(tmp_path.iterdir())
    assert_is_the_maximum(fit, data.compute())


@pytest.mark.parametrize("term", ["I(2 * x)", "I(x < 0.0004)"], ids=["aliased", "rare"])
def test_a_large_fit_that_its_sample_cannot_guide(term):
    data = dd.from_map(drifting, range(4))
    assert_is_the_maximum(glm(f"count ~ x + {term}", data, family="poisson"), data.compute())


def test_a_large_fit_has_the_same_bits_on_any_number_of_threads():
    data, found = dd.from_map(drifting, range(4)), []
    for threads in (1, 3):
        with dask.config.set(num_workers=threads):
            fit = glm("cost ~ x + level", data, family=Gamma("log"))
        found.append([fit.coef, fit.se])
    assert_array_equal(*found)


def test_the_file_of_blocks_is_private_and_goes_with_the_fit(monkeypatch):
    monkeypatch.setattr(keeping, "HELD_BYTES", 0)
    opened, make = [], keeping.tempfile.TemporaryFile
    monkeypatch.setattr(
        keeping.tempfile, "TemporaryFile", lambda **k: opened.append(make(**k)) or opened[-1]
    )
    fit = fit_of("glm", in_pieces())
    assert_same_fit(fit, fit_of("glm", ROWS))
    gc.collect()
    assert [file.closed for file in opened] == [True, False]  # the columns', and the blocks'
    if os.name == "posix":
        status = os.fstat(opened[1].fileno())
        assert (status.st_mode & 0o077, status.st_nlink) == (0, 0)
    del fit
    gc.collect()
    assert opened[1].closed


def test_numbered_categories_keep_their_order_through_parquet(tmp_path):
    rows = ROWS.astype({"w": "category"})
    dd.from_pandas(rows, 3).to_parquet(tmp_path)
    assert_same_fit(lm("y ~ w", dd.read_parquet(tmp_path)), lm("y ~ w", rows))


def test_clustered_errors_bring_back_only_small_sums(monkeypatch):
    sizes, gather = [], stream.Stream.gather

    def noting(*arguments):
        sizes.append(len(pickle.dumps(result := gather(*arguments))))
        return result

    rows = pd.concat([ROWS] * 100, ignore_index=True).rename_axis("id").reset_index()
    monkeypatch.setattr(stream.Stream, "gather", noting)
    lm("y ~ x", dd.from_pandas(rows, 3)).vcov(cluster=["id", "site"])
    assert max(sizes) < 2000


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "scheduler_port": 0}
    with (
        # Or the cluster closes a worker that is restarting, 15 seconds after it was last lost.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(**settings, dashboard_address="127.0.0.1:0", silence_logs=50) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("kind", ["glm", "separated", "glm_betabin"])
def test_on_a_cluster(client, kind):
    found, expected = fit_of(kind, dd.from_pandas(ROWS, 3)), fit_of(kind, ROWS)
    assert_same_fit(found, expected)
    assert any(
        str(key).startswith("_make") for key in client.who_has()
    )  # blocks stay on the workers
    assert_allclose(found.vcov(cluster="site"), expected.vcov(cluster="site"), rtol=1e-7)
    assert_allclose(found.fitted.compute(), expected.fitted, rtol=1e-9)


def test_a_function_travels_without_the_data_that_it_can_reach():
    fit = lm("y ~ x", dd.from_pandas(ROWS.assign(note="private"), 2))
    assert b"private" in pickle.dumps(fit)
    assert b"private" not in pickle.dumps(shipping.Shipped(lambda: fit))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_worker_may_die_in_the_middle_of_a_fit(client, monkeypatch):
    gather, killed = stream.Stream.gather, []

    def gather_then_kill(self, reads, function, *rest):
        result = gather(self, reads, function, *rest)
        holders = [
            who
            for key, each in client.who_has().items()
            for who in each
            if str(key).startswith("_make")
        ]
        if holders and not killed and function is not stream._itself:
            wait(reads)
            killed.append(client.run(os.getpid)[holders[0]])
            os.kill(killed[0], signal.SIGKILL)
        return result

    monkeypatch.setattr(stream.Stream, "gather", gather_then_kill)
    assert_same_fit(fit_of("glm", dd.from_pandas(ROWS, 6)), fit_of("glm", ROWS))
    assert killed
    client.wait_for_workers(2, timeout=60)  # so that the cluster closes cleanly


def test_lazy_results_line_up_on_a_cluster(client, tmp_path):
    assert_on_their_rows(files(tmp_path).shuffle("site"))


def test_a_fit_outlives_its_cluster(client):
    fit, expected = fit_of("glm", dd.from_pandas(ROWS, 3)), fit_of("glm", ROWS)
    residuals = fit.residuals()
    client.restart()
    assert_allclose(fit.vcov("HC0"), expected.vcov("HC0"), rtol=1e-7)
    assert_allclose(residuals.compute(), expected.residuals(), rtol=1e-7)
    client.cluster.close()
    assert_allclose(fit.vcov("HC1"), expected.vcov("HC1"), rtol=1e-7)
    client.close()
    assert_allclose(fit.vcov("HC2"), expected.vcov("HC2"), rtol=1e-7)
