"""A progress bar that appears only once work has proved slow, and only where it is watched."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

DELAY = 2.0  # seconds
_NOTEBOOKS = ("ipykernel", "marimo", "pyodide_kernel")  # the packages of their streams


@dataclass
class Progress:
    """Counts the steps of one piece of work. tqdm is not even imported for quick work."""

    label: str
    unit: str
    total: int | None
    enabled: bool
    done: int = 0
    began: float = field(default_factory=time.monotonic)
    bar: Any = None

    def advance(self, steps: int = 1) -> None:
        """Count steps as done."""
        self.done += steps
        if self.bar is not None:
            self.bar.update(steps)
        elif self.enabled and time.monotonic() - self.began > DELAY and _is_watched():
            from tqdm import tqdm

            self.bar = tqdm(
                desc=self.label, total=self.total, initial=self.done, unit=self.unit, leave=False
            )


def _is_watched() -> bool:
    """Tell whether stderr is a terminal or a notebook's cell, rather than a log or nothing."""
    if type(sys.stderr).__module__.startswith(_NOTEBOOKS):
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)
_PASS = " passes"


@contextmanager
def progress_bar(
    label: str, enabled: bool, total: int | None = None, unit: str = _PASS
) -> Iterator[Progress]:
    """Show one bar for the enclosed work; inside another bar's work, show none.

    By default it counts passes over the rows. With another `unit`, call `advance` for each.
    """
    outermost = _current.get() is None
    progress = Progress(label, unit, total, enabled and outermost)
    token = _current.set(progress) if outermost else None
    try:
        yield progress
    finally:
        if token is not None:
            _current.reset(token)
        if progress.bar is not None:
            progress.bar.close()


def count_pass() -> None:
    """Note that a source has been through its rows."""
    if (progress := _current.get()) is not None:
        progress.advance(progress.unit == _PASS)
