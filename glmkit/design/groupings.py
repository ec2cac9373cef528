"""Groupings in a design: what is learnt of each, and how it is found in rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.data.table import Table
from glmkit.design.coding import Term, Variable, lay_out
from glmkit.design.groups import Groups, Members, column_members, crossing, value_members
from glmkit.design.learner import expression
from glmkit.design.rows import array_name
from glmkit.design.syntax import Syntax
from glmkit.errors import DataError, FormulaError
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.formulas import effects_formula
from glmkit.formula.labels import counted
from glmkit.formula.nodes import Call, Chain, Name, Node, Unary, variable_names
from glmkit.formula.roles import GroupTerm, crossed

_EVERYONE = Groups((pd.Index([0]),))


@dataclass(frozen=True, eq=False)
class Grouping:
    """A random term, an absorbed factor, the strata, or a keyword such as `id=`."""

    term: GroupTerm
    levels: Groups  # those of the rows used
    variables: tuple[Variable, ...] = ()  # before the bar of a random term
    # Only for a keyword: its levels in all the rows, before subset= and missing values.
    sampled: Groups | None = None

    @property
    def role(self) -> str:
        return self.term.role

    @property
    def label(self) -> str:
        return self.term.label

    @property
    def correlated(self) -> bool:
        """False for `||`, where each of the effects' columns varies on its own."""
        return self.term.correlated

    @property
    def effect_terms(self) -> tuple[Term, ...]:
        return self._effects[0]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the effects' columns. Only a random term has any."""
        return self._effects[1]

    def without_levels(self) -> "Grouping":
        """The same effects, for new rows that need not say which group they are in."""
        return replace(self, term=replace(self.term, keys=()), levels=_EVERYONE)

    @cached_property
    def _effects(self) -> tuple[tuple[Term, ...], tuple[str, ...]]:
        return lay_out(effects_formula(self.term), self.variables)


class Membership(NamedTuple):
    """One grouping in the rows of a block."""

    codes: Integers  # into Grouping.levels; -1 for a level that the fit has not seen
    effects: Floats  # Grouping.names x rows

    def take(self, rows: slice | Integers) -> "Membership":
        return Membership(self.codes[rows], self.effects[:, rows])


def keyword_terms(syntax: Syntax, given: Mapping[str, object], table: Table) -> list[GroupTerm]:
    """The groupings that keywords give, each as a column, an expression or an array."""
    keys = {
        keyword: _keyword_keys(keyword, given[keyword], table)
        for keyword in syntax.groups
        if given.get(keyword) is not None
    }
    return [
        GroupTerm(keyword, (*keys.get(syntax.within.get(keyword, ""), ()), *own))
        for keyword, own in keys.items()
    ]


def _keyword_keys(keyword: str, value: object, table: Table) -> tuple[Node, ...]:
    if not isinstance(value, str):
        return (array_name(keyword),)
    node = expression(value, table)
    if isinstance(node, Unary) and node.operator == "~":
        node = node.operand
    match node:
        case Chain(names, ("+" | "*" | "/", *_)) if all(isinstance(n, Name) for n in names):
            raise FormulaError(
                f"{keyword}= takes one grouping, not {node.text}. For the combinations of these "
                f"columns write {':'.join(n.text for n in names)}; for arithmetic, I({node.text})."
            )
    return crossed(node)


def given_arrays(given: Mapping[str, object], table: Table) -> dict[Node, object]:
    """The keywords that were given as arrays, paired with the table's rows."""
    return {
        array_name(keyword): table.aligned(values, f"{keyword}=")
        for keyword, values in given.items()
        if not (values is None or isinstance(values, str))
    }


def check_new_groups(evaluator: Evaluator, table: Table, terms: Sequence[GroupTerm]) -> None:
    """Refuse rows to predict for that do not say which level of a random term they are in."""
    keys = (key for term in terms if term.role == "random" for key in term.keys)
    for name in (name for key in keys for name in variable_names(key)):
        if name not in table and name not in evaluator.memory.constants:
            raise FormulaError(
                f'{table.absent(name)} To predict without groups, use random="marginal" for the '
                'mean over all groups, or random="zero" for a group whose effects are zero.'
            )


def find_members(
    evaluator: Evaluator, table: Table, terms: Sequence[GroupTerm], arrays: Mapping[Node, object]
) -> tuple[Members, ...]:
    """Each term's groups in these rows. Terms with the same factor share the work."""
    if not terms:
        return ()
    single: dict[Node, Members] = {}
    for key in dict.fromkeys(key for term in terms for key in term.keys):
        single[key] = _key_members(evaluator, table, plain_key(key), arrays)
        if (length := len(single[key].codes)) != table.size:
            raise DataError(
                f"{key.label.strip('`')} has {counted(length, 'value')}, "
                f"but the data has {table.size:,} rows."
            )
    distinct = dict.fromkeys(term.keys for term in terms)
    found = {
        keys: crossing([single[key] for key in keys] or [_all_in_one(table.size)])
        for keys in distinct
    }
    return tuple(found[term.keys] for term in terms)


def _all_in_one(size: int) -> Members:
    return Members(np.zeros(size, np.int32), _EVERYONE)


def plain_key(key: Node) -> Node:
    """A grouping is a factor already, and factor() would label and remember every level."""
    match key:
        case Call("factor" | "as.factor" | "C", (inner,), (None,)):
            return inner
    return key


def _key_members(
    evaluator: Evaluator, table: Table, key: Node, arrays: Mapping[Node, object]
) -> Members:
    if isinstance(key, Name):
        if key in arrays:
            return column_members(arrays[key], key.name)
        if key.name in table:
            evaluator.columns[key.name] = None
            return column_members(table.raw(key.name), key.name)
    return value_members(evaluator.value(key), key.label)


def check_ids(term: GroupTerm, groups: Groups) -> None:
    """Refuse text ids that are blank."""
    for key, column in zip(term.keys, groups.columns, strict=True):
        if isinstance(key, Name) and column.inferred_type == "string" and (column == "").any():
            raise DataError(
                f"The grouping {key.name!r} is blank in some rows. If those are missing, set them "
                "to None, or make it a Categorical if they are a group."
            )
