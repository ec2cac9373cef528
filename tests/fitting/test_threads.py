"""BLAS's thread settings belong to the user."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from glmkit import GlmkitError, Link, glm, lm, poisson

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
