"""Running tiles on threads."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, cached_property
from typing import TypeVar

import numpy as np

from glmkit.errors import whole_number
from glmkit.sources.blas import limit_this_thread, single_threaded_blas

T = TypeVar("T")
R = TypeVar("R")

__all__ = ["in_order", "quietly", "single_threaded_blas", "thread_count"]

MAX_THREADS = 256

_is_quiet = ContextVar("is_quiet", default=False)


def thread_count(threads: object) -> int:
    """Read the `threads` keyword. The default is one for each available core, up to 8."""
    if threads is None:
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return min(len(cores) if cores else os.cpu_count() or 1, 8)
    return whole_number("threads", threads, 1, MAX_THREADS)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "glmkit", limit_this_thread)


def _forget_parents_threads() -> None:
    """A forked child has none of the other threads, so nothing may wait for them."""
    _pool.cache_clear()
    if sys.version_info < (3, 12):  # where a cached property is computed under its class's lock
        modules = [module for name, module in sys.modules.items() if name.startswith("glmkit.")]
        classes = [v for module in modules for v in vars(module).values() if isinstance(v, type)]
        for member in (member for each in classes for member in vars(each).values()):
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_threads)


def quietly(function: Callable[[T], R], item: T) -> R:
    """Call without NumPy's warnings. An invalid step is expected, and shows in the deviance."""
    # Turning them off again would add a tenth to each pass over a few rows.
    return function(item) if _is_quiet.get() else _silenced(function, item)


@np.errstate(all="ignore")
def _silenced(function: Callable[[T], R], item: T) -> R:
    token = _is_quiet.set(True)
    try:
        return function(item)
    finally:
        _is_quiet.reset(token)


def in_order(function: Callable[[T], R], items: Sequence[T], threads: int) -> Iterator[R]:
    """Give the result for each item, in order, working only a little ahead of the reader."""
    if threads == 1 or len(items) == 1:
        for item in items:
            yield quietly(function, item)
        return
    pool = _pool(threads)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(_submit(pool, function, item))
            if len(pending) > 3 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _submit(pool: ThreadPoolExecutor, function: Callable[[T], R], item: T) -> "Future[R]":
    try:
        return pool.submit(quietly, function, item)
    except RuntimeError:  # pools close when the main thread ends, though other threads go on
        done: Future[R] = Future()
        done.set_result(quietly(function, item))
        return done
