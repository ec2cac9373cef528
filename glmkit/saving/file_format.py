"""Version 1 of the saved model: families, arrays and solutions as plain JSON values.

A file of any released version must open in every later one. Change the format only together with
a new version number and a migration from this one.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from glmkit import families
from glmkit.core.solution import Limit, Solution
from glmkit.errors import GlmkitError
from glmkit.families import Family, Link, as_family, as_link, power
from glmkit.families.catalogue import QUASI_VARIANCES
from glmkit.families.distributions import Counts
from glmkit.families.likelihood import BetaBinomialFamily, LikelihoodFamily, TwoPartFamily
from glmkit.families.links import LINKS
from glmkit.families.variances import PowerVariance
from glmkit.linalg.inverse import Inverse

FORMAT, VERSION = "glmkit model", 1

Json = dict[str, Any]


def checksum(content: object) -> str:
    """Give the digest that shows whether a file was damaged. Spacing does not affect it."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def plain(value: Any) -> Any:
    """Turn NumPy's values into JSON's, with infinities and NaN as ``{"float": "inf"}``."""
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def restored(value: Any) -> Any:
    """Undo `plain`."""
    if isinstance(value, list):
        return [item if type(item) is float else restored(item) for item in value]
    if isinstance(value, dict):
        return (
            float(value["float"])
            if value.keys() == {"float"}
            else {k: restored(v) for k, v in value.items()}
        )
    return value


def _saved_link(link: Link) -> Json:
    own = LINKS.get(link.name) is not link and link.exponent is None
    return {"name": link.name, "power": link.exponent, "own": own}


def _link(saved: Json, given: Link | None) -> Link:
    if not saved["own"]:
        return as_link(saved["name"]) if saved["name"] in LINKS else power(saved["power"])
    if not isinstance(given, Link) or given.name != saved["name"]:
        raise GlmkitError(
            f"The model has your own link {saved['name']!r}, and code is never saved. Pass it "
            "again, as link=."
        )
    return given


def saved_family(family: Family) -> Json:
    saved = {
        "name": family.name,
        "link": _saved_link(family.link),
        "fixed_dispersion": family.fixed_dispersion,
    }
    if isinstance(family, TwoPartFamily):
        saved["zero_link"] = _saved_link(family.zero_link)
    if isinstance(family, LikelihoodFamily):
        saved["shape"] = family.shape
    elif family.name.startswith("Negative") and isinstance(family.distribution, Counts):
        saved["theta"] = family.distribution.theta
    elif family.name == "quasi":
        saved["variance"] = next(k for k, v in QUASI_VARIANCES.items() if v == family.variance)
    elif family.name == "Tweedie" and isinstance(family.variance, PowerVariance):
        saved["power"] = family.variance.power
    return saved


def _family(saved: Json, given: Link | None) -> Family:
    link = _link(saved["link"], given)
    if "zero_link" in saved:
        return TwoPartFamily.of(saved["name"] == "hurdle", _link(saved["zero_link"], given)).at(
            saved["shape"]
        )
    if "shape" in saved:
        return BetaBinomialFamily.of(link).at(saved["shape"])
    if "theta" in saved:
        return replace(
            families.negative_binomial(saved["theta"], link),
            fixed_dispersion=saved["fixed_dispersion"],
        )
    if "variance" in saved:
        return families.quasi(link, saved["variance"])
    return (
        families.tweedie(saved["power"], link)
        if "power" in saved
        else replace(as_family(saved["name"]), link=link)
    )


def saved_solution(solution: Solution) -> Json:
    inverse, limit = solution.inverse, solution.limit
    names = (
        "coef",
        "kept",
        "rank",
        "deviance",
        "objective",
        "iterations",
        "pearson",
        "probe",
        "on_boundary",
        "extra",
    )
    saved = {name: getattr(solution, name) for name in names}
    # The order of a sum's terms, and so its last digit, follows the order of an array in memory.
    order = "C" if inverse.root.flags.c_contiguous else "F"
    saved["inverse"] = {
        "root": inverse.root,
        "order": order,
        "extra": inverse.extra,
        "accurate": inverse.accurate,
    }
    saved["family"], saved["limit"] = saved_family(solution.family), None
    if limit is not None:
        rays = limit.rays
        saved["limit"] = limit._asdict() | {"rays": [rays.data, rays.indices, rays.indptr]}
    return saved


def solution(saved: Json, width: int, link: Link | None) -> Solution:
    def vector(values: Any, kind: type = float) -> Any:
        return None if values is None else np.array(values, kind).reshape(width)

    own, limit = saved["inverse"], saved["limit"]
    root = (
        np.array(own["root"], float, order=own["order"], ndmin=2)
        if own["root"]
        else np.zeros((0, 0))
    )
    if limit is not None:
        data, rows, starts = limit["rays"]
        rays = sparse.csc_array((np.array(data, float), rows, starts), (width, len(starts) - 1))
        rays.check_format()
        signs, direction, probe = (vector(limit[name]) for name in ("signs", "direction", "probe"))
        limit = Limit(signs, direction, rays, probe, vector(limit["finite"], bool), limit["rows"])
    if len(root) - width not in (0, 1):
        raise ValueError("its covariance does not match its coefficients")
    return Solution(
        _family(saved["family"], link),
        vector(saved["coef"]),
        vector(saved["kept"], bool),
        inverse=Inverse(root, vector(own["extra"]), own["accurate"]),
        probe=vector(saved["probe"]),
        limit=limit,
        extra=None if saved["extra"] is None else (saved["extra"][0], saved["extra"][1]),
        **{
            k: saved[k]
            for k in ("rank", "deviance", "objective", "iterations", "pearson", "on_boundary")
        },
    )
