"""From the contents of a file of an earlier version to those of the next."""

import math
from collections.abc import Callable

from glmkit.saving.file_format import Json


def _from_version_1(saved: Json) -> Json:
    solution, statistics = dict(saved["solution"]), saved["statistics"]
    statistics = {name.replace(" ", "_"): value for name, value in statistics.items()}
    solution["parameters"] = []
    if (shape := solution.pop("extra")) is not None:
        block = {
            "name": "precision" if saved["kind"] == "beta-binomial" else "theta",
            "estimate": shape[:1],
            "se": shape[1:],
            "df": 1,
            "labels": [],
            "transform": "log",
            "auxiliary": len(solution["inverse"]["root"]) > len(solution["coef"]),
            "has_boundary": True,
        }
        solution["parameters"].append(block)
    if "nobs" in statistics:  # the dispersion and its note were judged from all the rows
        statistics["df_dispersion"] = statistics["nobs"] - solution["rank"]
        statistics["excess_variance"] = statistics["trials"] = math.inf
    return saved | {"solution": solution, "statistics": statistics, "own": {}}


MIGRATIONS: dict[int, Callable[[Json], Json]] = {1: _from_version_1}
