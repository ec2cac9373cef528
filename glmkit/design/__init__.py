"""Columns in, R's coding rules, and the designs that they give."""

from glmkit.data.table import Table, as_table
from glmkit.design.coding import Term, Variable
from glmkit.design.design import Design, Frame
from glmkit.design.from_names import design_from_names
from glmkit.design.groupings import Grouping, Membership
from glmkit.design.groups import Groups
from glmkit.design.learner import Partitions, per_row
from glmkit.design.learning import learn, learn_partitions
from glmkit.design.matrix import dense_matrix, model_matrix
from glmkit.design.scope import caller_scope, kept_scope
from glmkit.design.syntax import Syntax
from glmkit.formula.formulas import formula_terms, update_formula
from glmkit.formula.values import as_factor, numbers

__all__ = [
    "Design",
    "Frame",
    "Grouping",
    "Groups",
    "Membership",
    "Partitions",
    "Syntax",
    "Table",
    "Term",
    "Variable",
    "as_factor",
    "as_table",
    "caller_scope",
    "dense_matrix",
    "design_from_names",
    "formula_terms",
    "kept_scope",
    "learn",
    "learn_partitions",
    "model_matrix",
    "numbers",
    "per_row",
    "update_formula",
]
