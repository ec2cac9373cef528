"""Read the contrasts= keyword."""

from collections.abc import Mapping, Sequence

import pandas as pd

from glmkit.data.dtypes import to_value
from glmkit.design.learner import Learner
from glmkit.errors import DataError, FormulaError
from glmkit.formula.arguments import Argument
from glmkit.formula.contrasts import CONTRAST_NAMES, Contrast, numbering
from glmkit.formula.factors import read_contrast
from glmkit.formula.labels import listing
from glmkit.formula.levels import Levels, positions
from glmkit.formula.nodes import Name, Node, variable_names
from glmkit.formula.parser import parse
from glmkit.formula.values import Matrix, labels_of, numbers


def chosen_contrasts(
    contrasts: object, shapes: Sequence[tuple[Node, object]], learner: Learner
) -> dict[str, Contrast]:
    """The contrasts that the user chose, by the text of each factor."""
    factors = [(node, shape) for node, shape in shapes if isinstance(shape, Levels)]
    if isinstance(contrasts, str):
        return {
            node.text: _contrast(contrasts, node, levels, learner)
            for node, levels in factors
            if levels.contrast is None
        }
    if not isinstance(contrasts, Mapping):
        raise FormulaError('contrasts= takes a name such as "sum", or a dict such as {"g": "sum"}.')
    chosen = {}
    for key, choice in contrasts.items():
        named = Name(str(key)) if str(key) in learner.table else parse(str(key))
        found = [factor for factor in factors if factor[0] == named]
        column = [learner.table.find(str(key)) or str(key)]
        found = found or [f for f in factors if _columns(learner, f[0]) == column]
        for node, levels in found:
            chosen[node.text] = _contrast(choice, node, levels, learner)
        # A column that the formula leaves out is no mistake: update() passes the keyword on.
        absent = any(name not in learner.table for name in variable_names(named))
        if not found and (absent or any(node == named for node, _ in shapes)):
            raise FormulaError(
                f"contrasts= names {key!r}, which is not a factor in the formula. "
                f"The factors are: {listing(node.label for node, _ in factors) or 'none'}."
            )
    return chosen


def _columns(learner: Learner, node: Node) -> list[str | None]:
    return [learner.table.find(name) for name in learner.reads(node)]


def _contrast(choice: object, node: Node, levels: Levels, learner: Learner) -> Contrast:
    if isinstance(choice, str):
        if choice not in CONTRAST_NAMES and "(" not in choice:
            raise FormulaError(
                f"{choice!r} names no contrasts. "
                "Use treatment, sum, helmert, poly or SAS, or give a matrix."
            )
        return read_contrast(Argument(learner, parse(choice), per_row=False))
    name = f"The contrast matrix for {node.label}"
    if isinstance(choice, pd.DataFrame | pd.Series) and not isinstance(choice.index, pd.RangeIndex):
        labels = [str(label) for label in labels_of(to_value(choice.index, name))]
        rows = positions(levels.in_use(), labels)
        if -1 in rows:
            raise DataError(f"{name} has no row for the level {levels.in_use()[rows.index(-1)]!r}.")
        choice = choice.iloc[rows]
    value = to_value(choice, name)
    if isinstance(value, Matrix):
        return Contrast.from_matrix(value.values.T, value.names)
    return Contrast.from_matrix(numbers(value, name)[:, None], numbering(1))
