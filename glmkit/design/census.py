"""What the rows that are kept show: their number, and the levels of each factor and grouping."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field
from typing import TypeAlias

import numpy as np

from glmkit.design.groups import Groups
from glmkit.design.rows import Selection
from glmkit.errors import DataError
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.formulas import Formula, effects_formula
from glmkit.formula.levels import Levels
from glmkit.formula.roles import GroupTerm
from glmkit.formula.values import LOGICAL_LEVELS, Factor, Matrix, Value, Vector, as_factor
from glmkit.immutable import immutable

# What the kept rows show of a variable: its levels, or the suffixes of its numeric columns.
Shape: TypeAlias = Levels | tuple[str, ...]
_LOGICAL = Levels(LOGICAL_LEVELS, LOGICAL_LEVELS, "given", False, None, None)


@immutable
class Census:
    """What the kept rows of some partitions show."""

    size: int
    chosen: int
    kept: int
    missing: int
    gaps: dict[str, int]
    shapes: dict[str, Shape] | None  # by text, and "~" for the response; None if no rows
    groups: tuple[Groups, ...] = ()  # for each grouping
    sampled: tuple[Groups, ...] = ()  # for each keyword's grouping, in all the rows
    inner: dict[str, Levels] = field(default_factory=dict)  # of what factor() and its like read

    def merge(self, other: "Census") -> "Census":
        shapes = other.shapes if self.shapes is None else self.shapes
        if self.shapes is not None and other.shapes is not None:
            shapes = {k: _merged(k, shape, other.shapes[k]) for k, shape in self.shapes.items()}
        gaps = Counter(self.gaps) + Counter(other.gaps)
        counts = (
            getattr(self, n) + getattr(other, n) for n in ("size", "chosen", "kept", "missing")
        )
        size, chosen, kept, missing = counts
        groups = tuple(map(Groups.merge, self.groups, other.groups))
        sampled = tuple(map(Groups.merge, self.sampled, other.sampled))
        inner = other.inner | self.inner
        inner |= {k: inner[k].merge(other.inner[k]) for k in self.inner.keys() & other.inner.keys()}
        return Census(size, chosen, kept, missing, gaps, shapes, groups, sampled, inner)


def _merged(name: str, one: Shape, other: Shape) -> Shape:
    if isinstance(one, Levels) and isinstance(other, Levels):
        return one.merge(other)
    if one != other:
        raise DataError(f"{name} has different types in different partitions. Give it one dtype.")
    return one


def take_census(
    evaluator: Evaluator,
    formula: Formula,
    selection: Selection,
    terms: Sequence[GroupTerm],
    categorical: bool,
) -> Census:
    """Count the rows and find the variables' levels. `categorical` makes the response a factor."""
    size, keep = evaluator.table.size, selection.keep
    kept = size if keep is None else int(np.count_nonzero(keep))
    counts = size, selection.chosen, kept, selection.missing, selection.gaps
    if not kept:
        return Census(*counts, None)

    def shape(value: Value) -> Shape:
        if isinstance(value, Factor):
            return Levels.of(value, keep)
        if isinstance(value, Vector) and value.logical:
            return _LOGICAL
        if not isinstance(value, Matrix):
            return ("",)
        # As in R, a single column goes by the variable's name, unless i() has named it.
        return value.names if len(value.names) > 1 or "::" in value.names[0] else ("",)

    formulas = [formula, *map(effects_formula, terms)]
    shapes = {text: shape(evaluator.value(n)) for f in formulas for text, n in f.predictors.items()}
    if formula.response is not None:
        outcome = evaluator.value(formula.response)
        if categorical and isinstance(outcome, Matrix) and len(outcome.names) > 1:
            raise DataError(
                f"The response `{formula.response.label}` has several columns, and must be one "
                "that names each row's level. If they are counts, stack them with melt() and give "
                "the counts as frequency=."
            )
        if categorical:
            outcome = as_factor(outcome)
        shapes["~"] = shape(outcome) if isinstance(outcome, Factor) else ("",)
    inner = {
        text: Levels.of(as_factor(value), keep)
        for text, learnt in evaluator.memory.statistics.items()
        if learnt.get("levels") or learnt.get("categories")
        if (value := evaluator.values.get(text)) is not None and len(value) == size
    }
    return Census(*counts, shapes, inner=inner)


def no_rows(census: Census) -> DataError:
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
