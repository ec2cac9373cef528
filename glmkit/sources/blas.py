"""Holding BLAS to one thread during a fit, and giving the user's setting back afterwards."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


class _Holders:
    """Most libraries have one setting for the process: the first fit in changes it, and the last
    one out restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.fits: set[object] = set()
        self.restore = ExitStack()


_holders = _Holders()
_held: ContextVar[_Holders | None] = ContextVar("held", default=None)  # by an enclosing call


def single_threaded_blas() -> AbstractContextManager[None]:
    """Hold BLAS to one thread: tiles are the faster way to use cores, and sums stay repeatable."""
    return nullcontext() if _held.get() is _holders else _holding()


@contextmanager
def _holding() -> Iterator[None]:
    holders, fit = _holders, object()
    with ExitStack() as own:
        own.callback(_held.set, None)
        try:
            _held.set(holders)
            with holders.lock:
                holders.fits.add(fit)
                if len(holders.fits) == 1:
                    _limit(_libraries(per_thread=False), holders.restore)
            _limit(_libraries(per_thread=True), own)
            yield
        finally:
            with holders.lock:
                holders.fits.discard(fit)
                if not holders.fits:
                    holders.restore.close()


def limit_this_thread() -> None:
    """Hold BLAS to one thread for good, in the libraries that have a setting for each thread."""
    for library in _libraries(per_thread=True):
        _set_threads(library, 1)


@cache
def _libraries(per_thread: bool) -> list[Any]:
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if _is_set_per_thread(library) == per_thread]


def _is_set_per_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return "MKL_Set_Num_Threads_Local" in getattr(library, "check_symbols", ())


def _limit(libraries: list[Any], restore: ExitStack) -> None:
    for library in libraries:  # the way back is noted first, in case of Ctrl-C
        restore.callback(_restore, library, library.get_num_threads())
        _set_threads(library, 1)


def _restore(library: Any, threads: int) -> None:
    if library.get_num_threads() == 1:  # or else the user has set a limit since
        _set_threads(library, threads)


def _set_threads(library: Any, threads: int) -> None:
    # In threadpoolctl 3.8, `set_num_threads` makes its caller the owner of OpenBLAS and then
    # ignores every other thread. A fit must neither take that from the user nor be ignored.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(threads)


def _release_in_child() -> None:
    global _holders
    _holders.restore.close()
    _holders = _Holders()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_in_child)
