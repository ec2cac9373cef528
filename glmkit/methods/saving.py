"""Writing a fit to a file."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from glmkit.errors import GlmkitError
from glmkit.saving import file_format
from glmkit.saving.contents import contents

if TYPE_CHECKING:
    from glmkit.fit import Fit


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write the model to a JSON file, which holds no rows of the data and no code.

    The file is replaced all at once, or not at all. `load` reads it.

    Parameters
    ----------
    path : str or Path

    Examples
    --------
    >>> import tempfile
    >>> from glmkit import lm, load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lm("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]}).save(f"{folder}/line.json")
    ...     load(f"{folder}/line.json").predict({"x": [4]}).round(2).tolist()
    [9.33]
    """
    content = file_format.plain(contents(fit._model, str(fit._call)))
    header = {"format": file_format.FORMAT, "version": file_format.VERSION}
    text = json.dumps(
        {**header, "sha256": file_format.checksum(content), "model": content}, allow_nan=False
    )
    _write(as_path(path), text + "\n")


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise GlmkitError(f"Give the file's path, as text or a Path, not {type(path).__name__}.")
    if "\0" in os.fspath(path):
        raise GlmkitError(f"{path!r} is no file's name: it holds a null character.")
    return Path(os.path.expanduser(path))


def _write(path: Path, text: str) -> None:
    target = path.resolve()  # through a symbolic link, which stays
    partial = target.parent / f".glmkit-{secrets.token_hex(8)}.part"
    try:
        with partial.open("x", encoding="ascii") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise GlmkitError(
            f"Cannot write {path}: {error.strerror}. Any earlier file is unchanged."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()
