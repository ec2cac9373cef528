"""Example data sets. Their columns, sources and credits are in datasets/README.md."""

import os
from pathlib import Path

import pandas as pd

from glmkit.errors import DataError

__all__ = ["NAMES", "load"]

NAMES = (
    "apistrat",
    "betablocker",
    "biochemists",
    "birthwt",
    "dbp",
    "infert",
    "insurance",
    "polyps",
    "respiratory",
    "sleepstudy",
)

DBP_URL = (
    "https://raw.githubusercontent.com/ricket-sjtu/bi476/"
    "0c0664e8bfb2b6166e1e0026fecd9fb46e4f5bbd/data/dbp.txt"
)
DBP_SHA256 = "4cdf93cafb760640e6bf8fcac92300a01893cd929773eb57fb7a523f7210c491"
_DBP_COLUMNS = ["Subject", "TRT", "DBP1", "DBP2", "DBP3", "DBP4", "DBP5", "Age", "Sex"]

_FACTORS = {
    "biochemists": {
        "fem": pd.CategoricalDtype(["Men", "Women"]),
        "mar": pd.CategoricalDtype(["Single", "Married"]),
    },
    "insurance": {
        "District": pd.CategoricalDtype(["1", "2", "3", "4"]),
        "Group": pd.CategoricalDtype(["<1l", "1-1.5l", "1.5-2l", ">2l"], ordered=True),
        "Age": pd.CategoricalDtype(["<25", "25-29", "30-35", ">35"], ordered=True),
    },
}


def load(name: str) -> pd.DataFrame:
    """Load an example data set as a new data frame.

    Parameters
    ----------
    name : str
        In upper or lower case, one of:

        - ``apistrat``: a stratified sample of 200 Californian schools.
        - ``betablocker``: deaths in 22 trials of beta blockers after a heart attack.
        - ``biochemists``: articles published by 915 doctoral students.
        - ``birthwt``: birth weights and risk factors of 189 infants.
        - ``dbp``: diastolic blood pressure of 40 patients at five visits. It is read from
          ``dbp.txt`` in the folder named by the environment variable ``GLMKIT_DATA`` if that is
          set, and otherwise downloaded once and cached.
        - ``infert``: 83 women with secondary infertility, and their matched controls.
        - ``insurance``: car insurance claims in 64 groups of policyholders.
        - ``polyps``: colonic polyps in 20 patients after a year on a drug or placebo.
        - ``respiratory``: the respiratory status of 111 patients at four visits of a trial.
        - ``sleepstudy``: reaction times of 18 people on ten days of a study of short sleep.

    Returns
    -------
    pandas.DataFrame

    Raises
    ------
    DataError
        If there is no such data set, or ``dbp`` cannot be found or downloaded.

    Examples
    --------
    >>> from glmkit import datasets
    >>> datasets.load("polyps").head(2)
       number treat  age
    0       2  drug   16
    1      17  drug   22
    """
    key = name.lower() if isinstance(name, str) else None
    if key is None or key not in NAMES:
        raise DataError(f"There is no data set named {name!r}. Choose from: {', '.join(NAMES)}.")
    if key == "dbp":
        return _read_dbp()
    return pd.read_csv(_folder() / f"{key}.csv", dtype=_FACTORS.get(key))


def _folder() -> Path:
    """A wheel carries the files inside the package; a checkout has them beside it."""
    package = Path(__file__).resolve().parent
    installed = package / "_datasets"
    return installed if installed.is_dir() else package.parent / "datasets"


def _read_dbp() -> pd.DataFrame:
    folder = os.environ.get("GLMKIT_DATA")
    path = Path(folder).expanduser() / "dbp.txt" if folder else _download_dbp()
    fix = f"Get the file from {DBP_URL} and save it as {path}."
    try:
        frame = pd.read_csv(path, sep=r"\s+")
    except (OSError, ValueError) as error:
        raise DataError(f"The dbp data cannot be read ({error}). {fix}") from None
    if list(frame.columns) != _DBP_COLUMNS:
        raise DataError(f"{path} lacks the columns {' '.join(_DBP_COLUMNS)}. {fix}")
    return frame


def _download_dbp() -> Path:
    import pooch

    cache = pooch.os_cache("glmkit")
    try:
        return Path(pooch.retrieve(DBP_URL, f"sha256:{DBP_SHA256}", "dbp.txt", cache))
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        cause = type(error).__name__ if isinstance(error, OSError) else "wrong checksum"
        raise DataError(
            f"The dbp data is not shipped with glmkit, and its download failed ({cause}). "
            f"Get the file from {DBP_URL} and save it as {cache / 'dbp.txt'}, or as dbp.txt in a "
            "folder named by the environment variable GLMKIT_DATA."
        ) from None
