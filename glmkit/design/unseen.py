"""Levels in new rows that the model has not seen."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from glmkit.arrays import Integers, Mask
from glmkit.design.coding import Variable
from glmkit.design.groupings import Grouping
from glmkit.design.groups import Members
from glmkit.errors import DataError, GlmkitError
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.formulas import Formula
from glmkit.formula.labels import listing
from glmkit.formula.levels import conformed
from glmkit.formula.values import Factor, Value, as_factor, missing

Unseen: TypeAlias = Literal["error", "nan", "reference"]
_REMEDY = 'give predict unseen="nan" or unseen="reference"'


class UnseenLevelError(DataError):
    """New rows have a level that the model has not seen. `problem` says so, without the remedy."""

    def __init__(self, problem: str, remedy: str = _REMEDY) -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy = problem, remedy

    def __str__(self) -> str:
        return f"{self.problem} To predict such rows, {self.remedy}."


def known_codes(value: Value, name: str, levels: tuple[str, ...], keep: Mask | None) -> Integers:
    """The value's codes among the model's levels. Any other level in a kept row is refused."""
    factor = as_factor(value)
    if factor.levels != levels:
        factor = conformed(factor, levels)
    if len(factor.levels) > len(levels):
        unseen = factor.codes >= len(levels)
        unseen &= ~missing(factor) if keep is None else keep
        if unseen.any():
            labels = [factor.levels[code] for code in np.unique(factor.codes[unseen])]
            raise _refusal(name, labels, f"It knows {listing(levels, 10)}")
    return factor.codes


def known_groups(
    grouping: Grouping, codes: Integers, found: Members, keep: Mask | None, unseen: Unseen
) -> Integers:
    """Deal with an absorbed factor's new levels. Other groupings have a meaning for those."""
    if grouping.role != "absorbed" or unseen == "nan":
        return codes
    new = codes < 0 if keep is None else (codes < 0) & keep
    if not new.any():
        return codes
    if unseen == "reference":
        return np.where(new, grouping.levels.order[0], codes).astype(np.int32)
    labels = found.groups.take(np.unique(found.codes[new])).labels
    raise _refusal(grouping.label, labels, "An absorbed level's effect comes from its own rows")


def _refusal(name: str, labels: Sequence[str], hint: str) -> UnseenLevelError:
    return UnseenLevelError(
        f"{name} has the level {listing(labels, 3)}, which the model has not seen. {hint}."
    )


def replace_unseen(
    evaluator: Evaluator, formula: Formula, variables: Sequence[Variable], unseen: Unseen
) -> None:
    """Make each factor's new levels missing, or its reference level, in what is evaluated."""
    for node, variable in zip(formula.predictors.values(), variables, strict=True):
        if variable.levels is not None:
            codes = conformed(as_factor(evaluator.value(node)), variable.levels).codes
            if (new := codes >= len(variable.levels)).any():
                is_random = any(node in term.covariates for term in formula.smooths)
                code = -1 if unseen == "nan" else _reference(variable, is_random)
                codes = np.where(new, code, codes)
                evaluator.values[node.text] = Factor(codes, variable.levels)


def _reference(variable: Variable, is_random: bool) -> int:
    if is_random:
        raise GlmkitError(
            f"{variable.name} has random effects, so it has no reference level to stand for a new "
            'one. Use unseen="nan", or lmer() or glmer(), which predict for new groups.'
        )
    if variable.contrast.kind != "treatment":
        raise GlmkitError(
            f"{variable.name} has {variable.contrast.kind} contrasts, so it has no reference level "
            'to stand for a new one. Use unseen="nan", or treatment contrasts.'
        )
    return int(variable.contrast.base)
