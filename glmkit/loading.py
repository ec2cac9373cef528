"""Reading a fit from a file."""

import json
import os

from glmkit.core.call import Echo, Functions
from glmkit.errors import GlmkitError
from glmkit.families import Link
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.methods.saving import as_path
from glmkit.saving import file_format
from glmkit.saving.contents import rebuilt
from glmkit.saving.migrations import MIGRATIONS


@guided
def load(
    path: str | os.PathLike[str], *, functions: Functions = None, link: Link | None = None
) -> Fit:
    """Read a model that `Fit.save` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or Path
    functions : dict, optional
        Your own functions, if the formula calls any.
    link : Link, optional
        Your own link, if the model has one.

    Returns
    -------
    Fit
        It predicts and prints as the saved one did. A method that needs the rows says so.

    Examples
    --------
    >>> load("absent.json")
    Traceback (most recent call last):
    glmkit.errors.GlmkitError: Cannot read absent.json: No such file or directory.
    """
    try:
        saved = json.loads(as_path(path).read_bytes())
    except OSError as error:
        raise GlmkitError(f"Cannot read {path}: {error.strerror}.") from error
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GlmkitError(
            f"{path} is damaged, or is not a saved model: it is not whole JSON."
        ) from error
    if not isinstance(saved, dict) or saved.get("format") != file_format.FORMAT:
        raise GlmkitError(f"{path} is not a model that glmkit saved.")
    if isinstance(version := saved.get("version"), int) and version > file_format.VERSION:
        raise GlmkitError(
            f"{path} has format version {version}, which is newer than this glmkit's "
            f"({file_format.VERSION}). Upgrade glmkit to read it."
        )
    damaged = (
        f"{path} is damaged, or was edited after it was saved. Restore it, or save the model again."
    )
    if version not in (*MIGRATIONS, file_format.VERSION) or saved.get(
        "sha256"
    ) != file_format.checksum(saved.get("model")):
        raise GlmkitError(damaged)
    try:
        content = file_format.restored(saved["model"])
        while version in MIGRATIONS:
            content, version = MIGRATIONS[version](content), version + 1
        return Fit._of(rebuilt(content, functions, link), Echo(content["call"]))
    except GlmkitError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise GlmkitError(damaged) from error
