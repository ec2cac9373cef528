"""A design as plain JSON: enough to encode new rows, and nothing of the rows it learnt from."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from glmkit.design.coding import Variable, lay_out
from glmkit.design.design import OFFSET_KEYWORDS, Design
from glmkit.design.groupings import Grouping, plain_key
from glmkit.design.groups import Groups
from glmkit.design.needed import needed_memory
from glmkit.design.own_functions import own_functions
from glmkit.design.smooth import Smooth
from glmkit.design.smooth_learning import lay_out_smooths
from glmkit.errors import GlmkitError
from glmkit.formula.contrasts import CONTRAST_NAMES, Contrast
from glmkit.formula.evaluate import Memory
from glmkit.formula.formulas import Formula, effects_formula, read_formula
from glmkit.formula.nodes import Node
from glmkit.formula.operators import from_exact
from glmkit.formula.parser import parse
from glmkit.formula.roles import ROLES, GroupTerm
from glmkit.formula.values import Factor, Matrix, Value, Vector, labels_of, numbers, text

_PREDICTIVE = ("random", "absorbed")  # the groupings that predictions can depend on
_FIRST_PREFIXES = {1: ("",), 2: ("count_", "zero_")}  # format version 1 counted the parts


def saved_design(design: Design, groupings: bool = False) -> dict[str, Any]:
    """What is needed to encode new rows, as plain JSON. It holds no rows and no code.

    Groups' labels may name people, so those of random terms and absorbed factors are saved only
    with `groupings`, and those of strata and keywords never.
    """
    keywords = {k: node for k, node in design.keywords.items() if k in OFFSET_KEYWORDS}
    # What the subset, the weights or the response learnt is left out: it may name patients.
    roots: list[Node] = [*design.parsed.predictors.values(), *keywords.values()]
    roots += [node for part in design.parsed.parts for node in part.offsets]
    kept = [g for g in design.groupings if groupings and g.role in _PREDICTIVE]
    for grouping in kept:
        roots += map(plain_key, grouping.term.keys)
        roots += effects_formula(grouping.term).predictors.values()
    memory = needed_memory(design.memory, roots)
    saved = {
        "formula": design.formula,
        "prefixes": design.prefixes,
        "implied_intercept": design.implied_intercept,
        "repeated": design.repeated,
        "groupings": list(map(_saved_grouping, kept)),
        "response_levels": design.response_levels,
        "variables": [asdict(variable) for variable in design.variables],
        "keywords": {keyword: node.text for keyword, node in keywords.items()},
        "constants": {k: _saved_value(v) for k, v in memory.constants.items()},
        "statistics": memory.statistics,
        "functions": sorted(memory.functions),
    }
    if design.parsed.smooths:
        saved["smooths"] = [term.smooth.to_json() for term in design.terms if term.smooth]
    plain: dict[str, Any] = json.loads(json.dumps(saved))
    return plain


def restored_design(
    saved: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]] | None = None
) -> Design:
    """Rebuild a design. The user's own functions are not saved, so they are given again."""
    try:
        return _design(saved, functions)
    except GlmkitError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise GlmkitError(f"The saved design is damaged: {error!r}.") from error


def _design(saved: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]] | None) -> Design:
    given = own_functions(functions)
    for name in saved["functions"]:
        if name not in given:
            raise GlmkitError(
                f"The formula calls your own function {name}(), and code is never saved. "
                f"Pass it again, as functions={{{name!r}: ...}}."
            )
    prefixes = _FIRST_PREFIXES[saved["parts"]] if "parts" in saved else tuple(saved["prefixes"])
    formula = read_formula(saved["formula"], min(len(prefixes), 2), ROLES)
    variables = _variables(saved["variables"], formula)
    implied_intercept = bool(saved.get("implied_intercept"))
    groupings: tuple[Grouping, ...] = ()
    if saved.get("groupings"):
        terms = [term for term in formula.group_terms if term.role in _PREDICTIVE]
        groupings = tuple(_grouping(*pair) for pair in zip(saved["groupings"], terms, strict=True))
    statistics = {key: dict(found) for key, found in saved["statistics"].items()}
    constants = {name: _value(value) for name, value in saved["constants"].items()}
    smooths = list(map(Smooth.from_json, saved.get("smooths", ())))
    parametric = lay_out(formula, variables, prefixes, implied_intercept)
    return Design(
        formula,
        variables,
        *lay_out_smooths(formula, variables, smooths, *parametric),
        prefixes,
        _labels(saved["response_levels"]),
        {k: parse(saved["keywords"][k]) for k in OFFSET_KEYWORDS if k in saved["keywords"]},
        Memory(constants, statistics, {name: given[name] for name in saved["functions"]}),
        groupings=groupings,
        implied_intercept=implied_intercept,
        repeated=bool(saved.get("repeated")),
    )


def _saved_grouping(grouping: Grouping) -> dict[str, Any]:
    return {
        "keys": [{"levels": f.levels, "codes": f.codes.tolist()} for f in grouping.levels.factors],
        "variables": [asdict(variable) for variable in grouping.variables],
    }


def _grouping(saved: Mapping[str, Any], term: GroupTerm) -> Grouping:
    columns = tuple(
        pd.CategoricalIndex(pd.Categorical.from_codes(key["codes"], key["levels"]))
        for key, _ in zip(saved["keys"], term.keys, strict=True)
    )
    return Grouping(term, Groups(columns), _variables(saved["variables"], effects_formula(term)))


def _variables(saved: list[Mapping[str, Any]], formula: Formula) -> tuple[Variable, ...]:
    variables = tuple(map(_variable, saved))
    if [v.name for v in variables] != [node.label for node in formula.predictors.values()]:
        raise ValueError("its variables are not those of its formula")
    return variables


def _labels(saved: list[str] | None) -> tuple[str, ...] | None:
    return None if saved is None else tuple(map(str, saved))


def _variable(saved: Mapping[str, Any]) -> Variable:
    fields, levels = saved["contrast"], _labels(saved["levels"])
    if fields["kind"] not in ("matrix", *CONTRAST_NAMES.values()):
        raise ValueError(f"unknown contrasts {fields['kind']!r}")
    contrast = Contrast(
        fields["kind"],
        int(fields["base"]),
        tuple(tuple(map(float, row)) for row in fields["matrix"]),
        tuple(fields["names"]),
        fields["count"],
    )
    if levels is not None:
        contrast = contrast.checked(saved["name"], levels)
    return Variable(
        saved["name"], tuple(saved["reads"]), levels, tuple(saved["suffixes"]), contrast
    )


def _saved_value(value: Value) -> dict[str, Any]:
    if isinstance(value, Factor):
        return {"kind": "text", "values": labels_of(value)}
    if isinstance(value, Vector) and value.long:
        return {"kind": "long", "values": labels_of(value)}
    # As text, since JSON has no Inf or NaN.
    values = numbers(value, "").astype(str).tolist()
    if isinstance(value, Matrix):
        return {"kind": "matrix", "values": values, "names": value.names}
    if value.dates:
        return {"kind": "dates", "values": values, "zone": value.zone}
    return {"kind": value.values.dtype.kind, "values": values}


def _value(saved: Mapping[str, Any]) -> Value:
    kind = saved["kind"]
    if kind == "text":
        return text(saved["values"])
    if kind == "long":
        return from_exact(np.array([int(n) if n else np.nan for n in saved["values"]], object))
    values = np.array(saved["values"], np.float64)
    if kind == "matrix":
        return Matrix(values, tuple(saved["names"]))
    if kind in ("b", "i", "u"):
        gaps = np.isnan(values)
        whole = np.where(gaps, 0, values).astype(bool if kind == "b" else np.int64)
        return Vector(whole, gaps if gaps.any() else None)
    return Vector(values, dates=kind == "dates", zone=saved.get("zone"))
