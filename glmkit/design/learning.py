"""Learn a design from a formula and data. Data in memory is the case of one partition."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from glmkit.arrays import Mask
from glmkit.data.table import as_table
from glmkit.design.census import Census, Shape, no_rows, take_census
from glmkit.design.choices import chosen_contrasts
from glmkit.design.coding import Variable, lay_out
from glmkit.design.design import OFFSET_KEYWORDS, Design, Frame, select_rows
from glmkit.design.dot import without_dot
from glmkit.design.groupings import (
    Grouping,
    check_ids,
    find_members,
    given_arrays,
    keyword_terms,
    plain_key,
)
from glmkit.design.groups import Members
from glmkit.design.learner import Learner, Partitions, expression, given_value, names_in
from glmkit.design.own_functions import check_row_by_row, own_functions
from glmkit.design.rows import Selection, array_name
from glmkit.design.scope import NO_SCOPE
from glmkit.design.smooth_learning import lay_out_smooths, learn_smooths
from glmkit.design.syntax import PLAIN, Syntax
from glmkit.errors import DataError, FormulaError
from glmkit.formula.contrasts import TREATMENT, Contrast
from glmkit.formula.evaluate import Evaluator, Memory
from glmkit.formula.formulas import Formula, effects_formula
from glmkit.formula.levels import Levels
from glmkit.formula.nodes import Call, Name, Node
from glmkit.formula.roles import GroupTerm
from glmkit.immutable import immutable

# With more, making the design is no part of the time, and its levels can be many.
_FEW_ROWS = 20_000


def learn(
    formula: str,
    data: object,
    *,
    contrasts: object = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    scope: Mapping[str, object] = NO_SCOPE,
    syntax: Syntax = PLAIN,
    need_response: bool = True,
    **given: object,
) -> tuple[Design, Frame]:
    """Learn a design from data in memory, and evaluate its rows.

    `given` holds the keywords with a value for each row, such as `weights` and `subset`.

    >>> design, frame = learn("y ~ log(x) + g", {"y": [1, 2, 4], "x": [1, 2, 3], "g": list("aba")})
    >>> design.names
    ('(Intercept)', 'log(x)', 'gb')
    """
    texts = (text for text in (formula, *given.values()) if isinstance(text, str))
    learner = Learner(as_table(data, names_in(texts)), Memory(), scope)
    with np.errstate(all="ignore"):
        request = _evaluate(learner, formula, given, functions, syntax, need_response)
        census, selection, members = request.survey(learner)
        design = _design_seen_before(learner, request, census, contrasts)
        frame = design.frame(learner, learner.table, request.keywords, selection, True, members)
        return design, frame


def learn_partitions(
    formula: str,
    partitions: Partitions,
    *,
    contrasts: object = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    scope: Mapping[str, object] = NO_SCOPE,
    syntax: Syntax = PLAIN,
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
        request = _evaluate(learner, formula, given, functions, syntax, True)
        keywords = request.keywords
        for node in [*request.variables, *request.keys, *keywords.values()]:
            # On no rows, only a constant has values. One offset or weight may serve every row.
            if len(learner.value(node)) > (0 if node is keywords.get("subset") else 1):
                raise DataError(
                    f"On partitioned data, {node.label} must be computed from the data's columns."
                )
        census = learner.reduce(request.census, Census.merge)
        return _design(learner, request, census, contrasts), census.kept, census.missing


@immutable
class _Request:
    """A formula and its keywords, read but not yet applied to rows."""

    formula: Formula
    keywords: dict[str, Node]  # those that are not groupings
    terms: tuple[GroupTerm, ...]  # the formula's groupings, and then those of keywords
    arrays: dict[Node, object]  # groupings that were given as arrays
    syntax: Syntax

    @property
    def variables(self) -> list[Node]:
        """All that is evaluated in the formula, apart from the grouping factors."""
        formula = self.formula
        nodes = [] if formula.response is None else [formula.response]
        nodes += [*formula.predictors.values(), *formula.removed, *formula.offsets]
        return nodes + [n for t in self.terms for n in effects_formula(t).predictors.values()]

    @property
    def keys(self) -> list[Node]:
        """The variables of the grouping factors."""
        keys = (plain_key(key) for term in self.terms for key in term.keys)
        return [key for key in keys if key not in self.arrays]

    def survey(self, evaluator: Evaluator) -> tuple[Census, Selection, list[Members]]:
        """Choose the rows of one table, and see what they hold."""
        table, formula, terms = as_table(evaluator.table), self.formula, self.terms
        found = find_members(evaluator, table, terms, self.arrays)
        pairs = list(zip(terms, found, strict=True))
        selection = select_rows(evaluator, table.size, formula, self.keywords, True, pairs)
        census = take_census(evaluator, formula, selection, terms, self.syntax.categorical)
        members = [each.among(selection.keep) for each in found]
        if members:
            sampled = tuple(each.groups for each in found[len(formula.group_terms) :])
            census = replace(census, groups=tuple(m.groups for m in members), sampled=sampled)
        return census, selection, members

    def census(self, evaluator: Evaluator) -> Census:
        return self.survey(evaluator)[0]

    def kept(self, evaluator: Evaluator) -> Mask | None:
        """The rows that a formula with no groupings uses; None for all."""
        return select_rows(evaluator, evaluator.table.size, self.formula, self.keywords, True).keep


def _evaluate(
    learner: Learner,
    text: str,
    given: Mapping[str, object],
    functions: Mapping[str, Callable[..., Any]] | None,
    syntax: Syntax,
    need_response: bool,
) -> _Request:
    """Read the formula and the keywords and evaluate them once, which learns their statistics."""
    formula = syntax.read(text)
    if need_response and formula.response is None:
        raise FormulaError(f"{formula.text} has no response. Name it before the ~.")
    if formula.has_dot:
        formula = without_dot(formula, learner)
    keywords = {
        keyword: expression(value, learner.table) if isinstance(value, str) else array_name(keyword)
        for keyword, value in given.items()
        if value is not None and keyword not in syntax.groups
    }
    terms, arrays = formula.group_terms, {}
    if syntax.groups:
        terms = (*terms, *keyword_terms(syntax, given, learner.table))
        arrays = given_arrays({name: given.get(name) for name in syntax.groups}, learner.table)
    request = _Request(formula, keywords, terms, arrays, syntax)
    nodes = request.variables
    for key in request.keys:
        if isinstance(key, Name) and learner.in_data(key.name):
            learner.columns[key.name] = None
        else:
            nodes.append(key)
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
    if learner.memory.functions:
        for node in [*nodes, *(keywords[k] for k in OFFSET_KEYWORDS if k in keywords)]:
            if node is not formula.response:
                check_row_by_row(learner, node)
    return request


def _admit(
    learner: Learner, functions: Mapping[str, Callable[..., Any]], nodes: list[Node]
) -> None:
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


def _design_seen_before(
    learner: Learner, request: _Request, census: Census, contrasts: object
) -> Design:
    """Give the same design again to a loop of fits, where it rests on the levels alone."""
    memory, formula, shapes = learner.memory, request.formula, census.shapes
    has_learnt = memory.statistics or memory.constants or memory.functions or learner.borrowed
    is_plain = not (has_learnt or request.terms or formula.smooths) and contrasts is None
    if shapes is None or not is_plain or census.size > _FEW_ROWS:
        return _design(learner, request, census, contrasts)
    keywords = [(keyword, node.text) for keyword, node in request.keywords.items()]
    slot = _slot(formula.text, request.syntax, *shapes.values(), *learner.columns, *keywords)
    if not slot:
        slot.append(_design(learner, request, census, None))
    return slot[0]


@lru_cache(maxsize=16)
def _slot(*key: Hashable) -> list[Design]:
    return []


def _design(learner: Learner, request: _Request, census: Census, contrasts: object) -> Design:
    if census.shapes is None:
        raise no_rows(census)
    formula, syntax = request.formula, request.syntax
    outcome, response_levels = census.shapes.get("~"), None
    if isinstance(outcome, Levels):
        declares_two = outcome.sorting == "given" and len(outcome.labels) == 2
        declares_two &= not syntax.categorical
        response_levels = outcome.labels if declares_two else outcome.in_use()
    learner.memory.fitted_levels.update({text: found.used for text, found in census.inner.items()})
    shapes = [(node, census.shapes[text]) for text, node in formula.predictors.items()]
    chosen = {} if contrasts is None else chosen_contrasts(contrasts, shapes, learner)
    variables = tuple(
        _variable(node, learner, shape, chosen.get(node.text)) for node, shape in shapes
    )
    prefixes = syntax.equations(response_levels or ()) if syntax.equations else syntax.prefixes
    implied_intercept = not syntax.intercept or any(t.role == "absorbed" for t in request.terms)
    laid_out = lay_out(formula, variables, prefixes, implied_intercept)
    if formula.smooths:
        smooths = learn_smooths(learner, formula, variables, request.kept, syntax.knots)
        laid_out = lay_out_smooths(formula, variables, smooths, *laid_out)
    return Design(
        formula,
        variables,
        *laid_out,
        prefixes,
        response_levels,
        request.keywords,
        learner.memory,
        tuple(learner.columns),
        tuple(learner.borrowed),
        _groupings(learner, request.terms, census, census.shapes),
        implied_intercept,
        repeated=syntax.equations is not None,
    )


def _groupings(
    learner: Learner, terms: Sequence[GroupTerm], census: Census, shapes: Mapping[str, Shape]
) -> tuple[Grouping, ...]:
    sampled = [*[None] * (len(terms) - len(census.sampled)), *census.sampled]
    groupings = []
    for term, groups, in_all_rows in zip(terms, census.groups, sampled, strict=True):
        check_ids(term, groups)
        predictors = effects_formula(term).predictors.items()
        variables = tuple(_variable(node, learner, shapes[text], None) for text, node in predictors)
        groupings.append(Grouping(term, groups, variables, in_all_rows))
    return tuple(groupings)


def _variable(node: Node, learner: Learner, shape: Shape, contrast: Contrast | None) -> Variable:
    reads = (node.name,) if isinstance(node, Name) else learner.reads(node)
    if not isinstance(shape, Levels):
        return Variable(node.label, reads, None, shape)
    levels = shape.in_use()
    if len(levels) < 2:
        raise DataError(
            f"{node.label} has only one level, {levels[0]!r}, in the rows used, so it has no "
            "effect to estimate. Leave it out of the formula."
        )
    contrast = contrast or shape.contrast or TREATMENT
    return Variable(node.label, reads, levels, contrast=contrast.checked(node.label, levels))
