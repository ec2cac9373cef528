"""A progress bar that appears only once work has proved slow, and only where it is watched."""

import sys
import time
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any, Self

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
    token: "Token[Progress | None] | None" = None  # set while it is the outermost

    def __enter__(self) -> Self:
        if _current.get() is None:
            self.token = _current.set(self)
        else:
            self.enabled = False
        return self

    def __exit__(self, *error: object) -> None:
        if self.token is not None:
            _current.reset(self.token)
        if self.bar is not None:
            self.bar.close()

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


def progress_bar(
    label: str, enabled: bool, total: int | None = None, unit: str = _PASS
) -> Progress:
    """Show one bar for the work that it encloses; inside another bar's work, show none.

    By default it counts passes over the rows. With another `unit`, call `advance` for each.
    """
    return Progress(label, unit, total, enabled)


def count_pass() -> None:
    """Note that a source has been through its rows."""
    if (progress := _current.get()) is not None:
        progress.advance(progress.unit == _PASS)
