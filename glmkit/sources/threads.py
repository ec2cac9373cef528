"""Running tiles on threads, with BLAS held to one thread of its own."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from glmkit.errors import GlmkitError

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 256


def thread_count(threads: object) -> int:
    """Read the `threads` keyword. The default is one for each available core, up to 8."""
    if threads is None:
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return min(len(cores) if cores else os.cpu_count() or 1, 8)
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise GlmkitError(
            f"threads must be a whole number from 1 to {MAX_THREADS}; got {threads!r}."
        )
    return int(threads)


class _BlasHold:
    """BLAS's thread count is global, so the first fit in sets it and the last out restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: set[object] = set()
        self.restore = ExitStack()


_hold = _BlasHold()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread: tiles are the faster way to use cores, and sums stay repeatable."""
    hold, token = _hold, object()
    try:
        with hold.lock:
            hold.holders.add(token)
            if len(hold.holders) == 1:
                blas = _controller().select(user_api="blas").lib_controllers
                for library in blas:  # the way back is noted first, in case of Ctrl-C
                    hold.restore.callback(library.set_num_threads, library.get_num_threads())
                    library.set_num_threads(1)
        yield
    finally:
        with hold.lock:
            hold.holders.discard(token)
            if not hold.holders:
                hold.restore.close()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="glmkit")


def _after_fork() -> None:
    global _hold
    _pool.cache_clear()
    _hold.restore.close()
    _hold = _BlasHold()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def quietly(function: Callable[[T], R], item: T) -> R:
    """Call without NumPy's warnings. An invalid step is expected, and shows in the deviance."""
    with np.errstate(all="ignore"):
        return function(item)


def in_order(function: Callable[[T], R], items: Sequence[T], threads: int) -> Iterator[R]:
    """Give the result for each item, in order, working only a little ahead of the reader."""
    if threads == 1 or len(items) == 1:
        yield from (quietly(function, item) for item in items)
        return
    pool = _pool(threads)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(quietly, function, item))
            if len(pending) > 3 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
