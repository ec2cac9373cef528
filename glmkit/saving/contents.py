"""What a saved model holds, and the way back from it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import KINDS, Model
from glmkit.core.parameters import Parameters
from glmkit.core.solution import Limit, Solution
from glmkit.core.statistics import statistic
from glmkit.design.saving import restored_design, saved_design
from glmkit.errors import GlmkitError
from glmkit.families import Family, Link, as_link
from glmkit.linalg.inverse import Inverse
from glmkit.saving.file_format import Json

_NUMBERS = ("rank", "deviance", "objective", "iterations", "pearson", "on_boundary")
_VECTORS = ("signs", "direction", "probe")  # of a limit


def contents(model: Model, call: str) -> Json:
    """Give all that a file holds."""
    return {
        "kind": model.kind,
        "call": call,
        "design": saved_design(model.design, groupings=model.saves_groups),
        "solution": _saved_solution(model.solution) | {"family": model.saved_family()},
        "missing": model.missing,
        "statistics": _statistics(model),
        "own": model.saved(),
    }


def rebuilt(
    saved: Json, functions: Mapping[str, Callable[..., Any]] | None, link: Link | None
) -> Model:
    """Undo `contents`."""
    kind = KINDS.get(saved["kind"])
    if kind is None:
        raise GlmkitError(
            f"The file holds a model of the kind {saved['kind']!r}, which is not one of this "
            "glmkit's. Import the module that defines it, or upgrade glmkit."
        )
    design = restored_design(saved["design"], functions)
    family = kind.restored_family(saved["solution"]["family"], link)
    solution = _solution(saved["solution"], len(design.names), family)
    statistics = {
        name: _covariance(value["covariance"]) if isinstance(value, dict) else value
        for name, value in saved["statistics"].items()
    }
    return kind(design, solution, None, saved["missing"], statistics).restored(saved["own"])


def _statistics(model: Model) -> Json:
    found = {}
    for name in sorted(statistic.names(type(model))):
        with suppress(GlmkitError):  # this kind of model refuses it, and so will the loaded one
            value = getattr(model, name)
            is_covariance = isinstance(value, Covariance)
            found[name] = {"covariance": _saved_covariance(value)} if is_covariance else value
    return found


def _saved_inverse(inverse: Inverse) -> Json:
    # The order of a sum's terms, and so its last digit, follows the order of an array in memory.
    order = "C" if inverse.root.flags.c_contiguous else "F"
    return {
        "root": inverse.root,
        "order": order,
        "extra": inverse.extra,
        "accurate": inverse.accurate,
        "blocks": None if inverse.blocks is None else _saved_sparse(inverse.blocks.T),
    }


def _matrix(rows: list[Any], order: Any = "C") -> Floats:
    return np.array(rows, float, order=order, ndmin=2) if rows else np.zeros((0, 0))


def _inverse(saved: Json) -> Inverse:
    root, extra = _matrix(saved["root"], saved["order"]), saved["extra"]
    diagonal = None if extra is None else np.array(extra, float).reshape(len(root))
    blocks = (
        sparse.csr_array(_sparse(saved["blocks"], len(root)).T) if saved.get("blocks") else None
    )
    return Inverse(root, diagonal, saved["accurate"], blocks)


def _saved_sparse(matrix: sparse.csc_array) -> list[Any]:
    return [matrix.data, matrix.indices, matrix.indptr]


def _sparse(saved: list[Any], height: int) -> sparse.csc_array:
    data, rows, starts = saved
    matrix = sparse.csc_array((np.array(data, float), rows, starts), (height, len(starts) - 1))
    matrix.check_format()
    return matrix


def _saved_covariance(covariance: Covariance) -> Json:
    unmeasured = covariance.unmeasured
    return {
        **{name: getattr(covariance, name) for name in ("df", "scale", "half", "label", "notes")},
        "inverse": _saved_inverse(covariance.inverse),
        "corner": [[w, part.shape[1], _saved_sparse(part.T)] for w, part in covariance.corner],
        "unmeasured": None if unmeasured is None else _saved_inverse(unmeasured),
    }


def _covariance(saved: Json) -> Covariance:
    return Covariance(
        _inverse(saved["inverse"]),
        saved["df"],
        saved["scale"],
        None if saved["half"] is None else _matrix(saved["half"]),
        tuple((w, sparse.csr_array(_sparse(part, width).T)) for w, width, part in saved["corner"]),
        saved["label"],
        unmeasured=None if saved["unmeasured"] is None else _inverse(saved["unmeasured"]),
        notes=tuple(saved["notes"]),
    )


def _saved_solution(solution: Solution) -> Json:
    limit = solution.limit
    return {
        **{name: getattr(solution, name) for name in ("coef", "kept", "probe", *_NUMBERS)},
        "inverse": _saved_inverse(solution.inverse),
        "limit": None if limit is None else limit._asdict() | {"rays": _saved_sparse(limit.rays)},
        "parameters": [vars(b) | {"transform": b.transform.name} for b in solution.parameters],
    }


def _parameters(saved: Json) -> Parameters:
    fields: Json = saved | {name: np.array(saved[name], float) for name in ("estimate", "se")}
    fields["labels"], fields["transform"] = tuple(saved["labels"]), as_link(saved["transform"])
    return Parameters(**fields)


def _solution(saved: Json, width: int, family: Family) -> Solution:
    def vector(values: Any, kind: type = float) -> Any:
        return None if values is None else np.array(values, kind).reshape(width)

    limit = saved["limit"]
    if limit is not None:
        signs, direction, probe = (vector(limit[name]) for name in _VECTORS)
        rays, finite = _sparse(limit["rays"], width), vector(limit["finite"], bool)
        limit = Limit(signs, direction, rays, probe, finite, limit["rows"])
    solution = Solution(
        family,
        vector(saved["coef"]),
        vector(saved["kept"], bool),
        inverse=_inverse(saved["inverse"]),
        probe=vector(saved["probe"]),
        limit=limit,
        parameters=tuple(map(_parameters, saved["parameters"])),
        **{name: saved[name] for name in _NUMBERS},
    )
    if len(solution.inverse.root) != width + len(solution.auxiliary):
        raise ValueError("its covariance does not match its parameters")
    return solution
