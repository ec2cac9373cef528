"""Learn a design from a formula and data. Data in memory is the case of one partition."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from glmkit.data.table import as_table
from glmkit.design.choices import chosen_contrasts
from glmkit.design.design import Design, Frame, Variable, lay_out, select_rows
from glmkit.design.learner import Learner, Partitions, expression, given_value
from glmkit.design.rows import Selection, array_name
from glmkit.design.scope import NO_SCOPE, own_functions
from glmkit.errors import DataError, FormulaError
from glmkit.formula.contrasts import POLYNOMIAL, TREATMENT, Contrast
from glmkit.formula.evaluate import Evaluator, Memory
from glmkit.formula.formulas import Formula, read_formula, with_dot
from glmkit.formula.levels import Levels
from glmkit.formula.nodes import Call, Name, Node
from glmkit.formula.values import LOGICAL_LEVELS, Factor, Matrix, Value, Vector

Functions: TypeAlias = Mapping[str, Callable[..., Any]]
# What the kept rows show of a variable: its levels, or the suffixes of its numeric columns.
_Shape: TypeAlias = Levels | tuple[str, ...]
_LOGICAL = Levels(LOGICAL_LEVELS, LOGICAL_LEVELS, "given", False, None, None)


def learn(
    formula: str,
    data: object,
    *,
    weights: object = None,
    frequency: object = None,
    offset: object = None,
    exposure: object = None,
    subset: object = None,
    contrasts: object = None,
    functions: Functions | None = None,
    scope: Mapping[str, object] = NO_SCOPE,
    parts: int = 1,
    need_response: bool = True,
) -> tuple[Design, Frame]:
    """Learn a design from data in memory, and evaluate its rows.

    >>> design, frame = learn("y ~ log(x) + g", {"y": [1, 2, 4], "x": [1, 2, 3], "g": list("aba")})
    >>> design.names
    ('(Intercept)', 'log(x)', 'gb')
    """
    given = {
        "frequency": frequency,
        "weights": weights,
        "offset": offset,
        "exposure": exposure,
        "subset": subset,
    }
    learner = Learner(as_table(data), Memory(), scope)
    with np.errstate(all="ignore"):
        parsed, keywords = _evaluate(learner, formula, given, functions, parts, need_response)
        selection = select_rows(learner, learner.table.size, parsed, keywords, True)
        census = _census(learner, parsed, selection)
        design = _design(learner, parsed, keywords, census, contrasts, parts)
        return design, design.frame(learner, learner.table, keywords, selection, True)


def learn_partitions(
    formula: str,
    partitions: Partitions,
    *,
    contrasts: object = None,
    functions: Functions | None = None,
    scope: Mapping[str, object] = NO_SCOPE,
    parts: int = 1,
    **given: object,
) -> tuple[Design, int, int]:
    """Learn the design that `learn` would from all the partitions together.

    It comes with the numbers of rows kept, and dropped for missing values.

    `given` holds the per-row keywords, as expressions. `design.encode(partition, response=True)`
    then evaluates each partition's rows.
    """
    for keyword, value in given.items():
        if not (value is None or isinstance(value, str)):
            raise DataError(
                f"On partitioned data, {keyword}= must name a column or be an expression."
            )
    learner = Learner(partitions.empty, Memory(), scope, partitions)
    with np.errstate(all="ignore"):
        parsed, keywords = _evaluate(learner, formula, given, functions, parts, True)
        for node in [*_mentioned(parsed), *keywords.values()]:
            # On no rows, only a constant has values. One offset or weight may serve every row.
            if len(learner.value(node)) > (0 if node is keywords.get("subset") else 1):
                raise DataError(
                    f"On partitioned data, {node.label} must be computed from the data's columns."
                )
        summarise = partial(_partition_census, formula=parsed, keywords=keywords)
        census = learner.reduce(summarise, _Census.merge)
        design = _design(learner, parsed, keywords, census, contrasts, parts)
        return design, census.kept, census.missing


def _mentioned(formula: Formula) -> list[Node]:
    return [node for part in formula.parts for node in part.variables]


def _evaluate(
    learner: Learner,
    text: str,
    given: Mapping[str, object],
    functions: Functions | None,
    parts: int,
    need_response: bool,
) -> tuple[Formula, dict[str, Node]]:
    """Read the formula and the keywords and evaluate them once, which learns their statistics."""
    formula = read_formula(text, parts)
    if need_response and formula.response is None:
        raise FormulaError(f"{formula.text} has no response. Name it before the ~.")
    if formula.has_dot:
        if learner.table.blank:
            raise FormulaError("The . stands for the data's columns, but no data was given.")
        formula = with_dot(formula, tuple(learner.table.names))
    keywords = {
        keyword: expression(value, learner.table) if isinstance(value, str) else array_name(keyword)
        for keyword, value in given.items()
        if value is not None
    }
    nodes = _mentioned(formula)
    if functions is not None:
        _admit(learner, functions, [*nodes, *keywords.values()])

    def evaluate(keyword: str) -> None:
        node = keywords[keyword]
        if not isinstance(given[keyword], str):
            learner.values[node.text] = given_value(given[keyword], learner.table, keyword)
        learner.value(node)

    if "frequency" in keywords:  # first, since every statistic depends on it
        evaluate("frequency")
        learner.frequency = keywords["frequency"]
    for node in nodes:
        learner.value(node)
    for keyword in keywords:
        if keyword != "frequency":
            evaluate(keyword)
    return formula, keywords


def _admit(learner: Learner, functions: Functions, nodes: list[Node]) -> None:
    """Remember those of the user's functions that are called."""
    called = {n.function for node in nodes for n in node.walk() if isinstance(n, Call)}
    for name, function in own_functions(functions).items():
        if name in called and learner.partitions is not None:
            raise FormulaError(
                f"{name}() is your own function, which may give other values on a partition than "
                "on all the rows. Compute it as a column of the data first."
            )
        if name in called:
            learner.memory.functions[name] = function


@dataclass(frozen=True)
class _Census:
    """What the kept rows of some partitions show."""

    size: int
    chosen: int
    kept: int
    missing: int
    gaps: dict[str, int]
    shapes: dict[str, _Shape] | None  # by text, and "~" for the response; None if no rows

    def merge(self, other: "_Census") -> "_Census":
        shapes = other.shapes if self.shapes is None else self.shapes
        if self.shapes is not None and other.shapes is not None:
            shapes = {k: _merged(k, shape, other.shapes[k]) for k, shape in self.shapes.items()}
        gaps = Counter(self.gaps) + Counter(other.gaps)
        counts = (
            getattr(self, n) + getattr(other, n) for n in ("size", "chosen", "kept", "missing")
        )
        size, chosen, kept, missing = counts
        return _Census(size, chosen, kept, missing, gaps, shapes)


def _merged(name: str, one: _Shape, other: _Shape) -> _Shape:
    if isinstance(one, Levels) and isinstance(other, Levels):
        return one.merge(other)
    if one != other:
        raise DataError(f"{name} has different types in different partitions. Give it one dtype.")
    return one


def _partition_census(evaluator: Evaluator, formula: Formula, keywords: dict[str, Node]) -> _Census:
    selection = select_rows(evaluator, evaluator.table.size, formula, keywords, True)
    return _census(evaluator, formula, selection)


def _census(evaluator: Evaluator, formula: Formula, selection: Selection) -> _Census:
    size, keep = evaluator.table.size, selection.keep
    kept = size if keep is None else int(np.count_nonzero(keep))
    census = _Census(size, selection.chosen, kept, selection.missing, selection.gaps, None)
    if not kept:
        return census

    def shape(value: Value) -> _Shape:
        if isinstance(value, Factor):
            return Levels.of(value, keep)
        if isinstance(value, Vector) and value.logical:
            return _LOGICAL
        return value.names if isinstance(value, Matrix) and len(value.names) > 1 else ("",)

    shapes = {text: shape(evaluator.value(node)) for text, node in formula.predictors.items()}
    if formula.response is not None:
        outcome = evaluator.value(formula.response)
        shapes["~"] = shape(outcome) if isinstance(outcome, Factor) else ("",)
    return replace(census, shapes=shapes)


def _no_rows(census: _Census) -> DataError:
    if not census.size:
        return DataError("The data has no rows.")
    if not census.chosen:
        return DataError("No rows are left: subset= is false, or frequency= is 0, in every row.")
    worst = sorted(census.gaps.items(), key=lambda item: -item[1])
    if worst[0][1] == census.chosen:
        cause = f"{worst[0][0]} is missing in all {census.chosen:,} rows"
    else:
        counts = ", ".join(f"{label} in {count:,}" for label, count in worst[:6])
        cause = f"of {census.chosen:,} rows, values are missing for {counts}"
    return DataError(
        f"There are no complete rows: {cause}. Check how that was read, or leave it out."
    )


def _design(
    learner: Learner,
    formula: Formula,
    keywords: dict[str, Node],
    census: _Census,
    contrasts: object,
    parts: int,
) -> Design:
    if census.shapes is None:
        raise _no_rows(census)
    outcome, response_levels = census.shapes.get("~"), None
    if isinstance(outcome, Levels):
        declares_two = outcome.sorting == "given" and len(outcome.labels) == 2
        response_levels = outcome.labels if declares_two else outcome.in_use()
    shapes = [(node, census.shapes[text]) for text, node in formula.predictors.items()]
    chosen = {} if contrasts is None else chosen_contrasts(contrasts, shapes, learner)
    variables = tuple(
        _variable(node, learner, shape, chosen.get(node.text)) for node, shape in shapes
    )
    return Design(
        formula,
        variables,
        *lay_out(formula, variables, parts),
        parts,
        response_levels,
        keywords,
        learner.memory,
        tuple(learner.columns),
        tuple(learner.borrowed),
    )


def _variable(node: Node, learner: Learner, shape: _Shape, contrast: Contrast | None) -> Variable:
    reads = (node.name,) if isinstance(node, Name) else learner.reads(node)
    if not isinstance(shape, Levels):
        return Variable(node.label, reads, None, shape)
    levels = shape.in_use()
    if len(levels) < 2:
        raise DataError(
            f"{node.label} has only one level, {levels[0]!r}, in the rows used, so it has no "
            "effect to estimate. Leave it out of the formula."
        )
    contrast = contrast or shape.contrast or (POLYNOMIAL if shape.ordered else TREATMENT)
    return Variable(node.label, reads, levels, contrast=contrast.checked(node.label, levels))
