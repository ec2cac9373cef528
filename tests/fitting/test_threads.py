"""BLAS's thread settings belong to the user, and a fit works in any thread or process."""

import io
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from glmkit import GlmkitError, Link, glm, lm, poisson
from glmkit.solvers.task import Task
from glmkit.sources import progress
from glmkit.sources.threads import single_threaded_blas

RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=70_000), "y": RNG.poisson(2, 70_000)}


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@pytest.fixture(autouse=True)
def three_blas_threads():
    if not blas_threads():
        pytest.skip("this BLAS has no thread setting")
    with threadpool_limits(3, "blas"):
        yield


def test_fits_from_several_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: glm("y ~ x", DATA, family=poisson), range(8)))
    assert len({tuple(fit.coef) for fit in fits}) == 1
    assert blas_threads() == {3}


@pytest.mark.parametrize("threads", [1, 2])
def test_an_interrupted_fit(threads):
    seen = []

    def interrupt(eta):
        if len(eta) < 100:
            return np.exp(eta)
        seen.append(blas_threads())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        glm("y ~ x", DATA, family=poisson(Link("log", np.log, interrupt, np.exp)), threads=threads)
    assert seen[0] == {1}
    assert blas_threads() == {3}


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10_000])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(GlmkitError, match="threads must be"):
        lm("y ~ x", DATA, threads=threads)


def test_the_last_fit_out_restores_blas_whichever_came_first():
    first, second = single_threaded_blas(), single_threaded_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert blas_threads() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == {3}
        with threadpool_limits(2, "blas"):
            assert blas_threads() == {2}


def test_a_thread_that_outlives_the_main_one():
    script = """
import threading, numpy as np, glmkit
def fit():
    threading.main_thread().join()
    x = np.arange(70_000.0)
    print(glmkit.lm("y ~ x", {"x": x, "y": 2 * x}, threads=2).coef["x"])
threading.Thread(target=fit).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("2.0", "")


def fit_in_child():
    assert blas_threads() == {3}
    glm("y ~ x", DATA, family=poisson, threads=2).summary()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forking_while_another_thread_fits():
    inside, release = threading.Event(), threading.Event()

    class Stuck:
        def sum(self, function):
            with single_threaded_blas():
                inside.set()
                release.wait()
            raise GlmkitError

    glm("y ~ x", DATA, family=poisson, threads=2)  # so that the parent has a pool
    child = multiprocessing.get_context("fork").Process(target=fit_in_child)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: Task(Stuck(), poisson(), None, None).typical)
        inside.wait()
        child.start()
        release.set()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("stream", [Terminal, Cell, io.StringIO, lambda: None])
def test_a_progress_bar_shows_only_where_it_is_watched(stream, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", -1)
    monkeypatch.setattr(sys, "stderr", stderr := stream())
    glm("y ~ x", DATA, family=poisson)
    assert (stderr is not None and "passes" in stderr.getvalue()) == (stream in (Terminal, Cell))
