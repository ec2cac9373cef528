"""Linear hypotheses: reading them from text or a matrix, and testing them."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.solution import NONZERO, Restriction, Solution
from glmkit.errors import FormulaError, GlmkitError, warn
from glmkit.formula.labels import listing
from glmkit.formula.nodes import Chain, Name, Node, Number, Unary
from glmkit.formula.parser import parse
from glmkit.inference.profile import start_for
from glmkit.solvers.rescue import NoValidMeans

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class Hypothesis(NamedTuple):
    """The claim that matrix @ parameters = values."""

    matrix: Floats
    values: Floats

    def describe(self, names: Sequence[str]) -> list[str]:
        """Write each row as an equation."""
        lines = []
        for row, value in zip(self.matrix, self.values, strict=True):
            terms = (
                ("- " if size < 0 else "+ ")
                + (name if abs(size) == 1 else f"{abs(size):.15g} {name}")
                for size, name in zip(row.tolist(), names, strict=True)
                if size
            )
            lines.append(f"{' '.join(terms).removeprefix('+ ')} = {value + 0:.15g}")
        return lines


def read_hypothesis(given: object, values: object, names: Sequence[str]) -> Hypothesis:
    """Read equations, a dict of values by name, or a matrix with its right side."""
    texts = [given] if isinstance(given, str) else given
    written = isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts)
    if (written or isinstance(given, Mapping)) and values is not None:
        raise GlmkitError("rhs= goes with a matrix. Write other values into the hypothesis itself.")
    if written and isinstance(texts, Sequence):
        rows = np.array([row for text in texts for row in _equations(text, names)])
        given, values = rows[:, :-1], -rows[:, -1]
    elif isinstance(given, Mapping):
        values = [given[name] for name in given]
        given = pd.DataFrame(np.eye(len(given)), columns=list(given))
    if isinstance(given, pd.DataFrame):
        if unknown := [str(name) for name in given.columns if name not in names]:
            raise GlmkitError(
                f"There is no coefficient {listing(unknown)}. Use {listing(names, 20)}."
            )
        given = given.reindex(columns=list(names), fill_value=0.0)
    try:
        matrix = np.atleast_2d(np.array(given, float))
        right = np.broadcast_to(np.array(0.0 if values is None else values, float), len(matrix))
    except (TypeError, ValueError):
        matrix, right = np.empty((0, 0)), np.empty(0)
    if (
        matrix.shape[1:] != (len(names),)
        or not len(matrix)
        or not np.isfinite(matrix.sum() + right.sum())
    ):
        raise GlmkitError(
            f'A hypothesis is text such as "{names[-1] if names else "x"} = 0", or a matrix of '
            f"numbers with {len(names)} columns, and one number in rhs= for each of its rows."
        )
    return _independent(Hypothesis(matrix, right))


def _independent(hypothesis: Hypothesis) -> Hypothesis:
    """Leave out the equations that the earlier ones imply."""
    matrix, values = hypothesis
    lengths = np.abs(matrix).max(axis=1)
    if not lengths.all():
        raise GlmkitError("One of the equations involves no coefficient. Leave it out.")
    scaled = np.column_stack([matrix[:, matrix.any(axis=0)], values]) / lengths[:, None]
    rank = np.linalg.matrix_rank(scaled[:, :-1])
    if rank == len(matrix):
        return hypothesis
    if np.linalg.matrix_rank(scaled) > rank:
        raise GlmkitError("The equations contradict each other. Leave one of them out.")
    kept: list[int] = []
    for i in range(len(matrix)):
        kept += [i] if np.linalg.matrix_rank(scaled[[*kept, i], :-1]) > len(kept) else []
    return Hypothesis(matrix[kept], values[kept])


def _equations(text: str, names: Sequence[str]) -> list[Floats]:
    """Give each equation's multipliers, then its constant. Names may hold any character."""
    present = sorted((name for name in names if name in text), key=len, reverse=True)
    known = "|".join(map(re.escape, present)) or "(?!)"
    token = re.compile(rf"\s*(?:`({known})`|({known})(?![\w.])|({_NUMBER})|(==?|[-+*/(),;])|$)")
    plain, place, after_number = [], 0, False
    while place < len(text):
        match = token.match(text, place)
        if match is None:
            raise FormulaError(
                f"Cannot read {text[place:].strip()[:40]!r} in the hypothesis. "
                f"The coefficients are {listing(names, 20)}."
            )
        if name := match[1] or match[2]:
            plain.append(f"{'*' if after_number else ''}b{names.index(name)}")
        else:
            plain.append(match[3] or (match[4] or "")[:1])
        place, after_number = match.end(), bool(match[3])
    rows = []
    try:
        for equation in re.split("[,;]", " ".join(plain)):
            sides = [_linear(parse(side), len(names)) for side in equation.split("=")]
            rows += [a - b for a, b in itertools.pairwise(sides)] or sides
    except FormulaError:
        raise FormulaError(
            f'{text!r} is not a linear hypothesis. Write equations such as "a = 0" or "a - 2*b = '
            '1".'
        ) from None
    return rows


def _linear(node: Node, width: int) -> Floats:
    match node:
        case Number(value):
            return np.append(np.zeros(width), value)
        case Name(name):
            return np.eye(1, width + 1, int(name[1:])).ravel()
        case Unary(operator, operand):
            return _linear(operand, width) * (-1 if operator == "-" else 1)
        case Chain():
            total = _linear(node.operands[0], width)
            for operator, operand in node.steps:
                other = _linear(operand, width)
                if operator == "*" and not total[:-1].any():
                    total, other = other, total
                if operator in "+-":
                    total = total + (other if operator == "+" else -other)
                elif operator in "*/" and not other[:-1].any() and (other[-1] or operator == "*"):
                    total = total * other[-1] if operator == "*" else total / other[-1]
                else:
                    raise FormulaError
            return total
    raise FormulaError


def statistic(model: Model, hypothesis: Hypothesis, kind: str, covariance: Covariance) -> float:
    """Give the chi-squared statistic of the Wald, score or likelihood-ratio test."""
    solution = model.solution
    matrix, values = hypothesis
    if aliased := [model.names[j] for j in np.flatnonzero(matrix.any(axis=0) & ~solution.kept)]:
        raise GlmkitError(f"{listing(aliased)} is aliased, so it has no estimate to test.")
    if kind == "wald":
        return wald(model, hypothesis, covariance)
    try:
        null = restricted(model, Restriction.linear(solution.kept, matrix, values), kind == "score")
    except NoValidMeans:
        return np.inf  # no valid means satisfy the hypothesis
    if kind == "score":
        change = model.problem.score_statistic(null, solution.kept)
    else:
        change = max(null.objective - solution.objective, 0.0)
    return change / (model.dispersion or np.nan)


def wald(model: Model, hypothesis: Hypothesis, covariance: Covariance) -> float:
    """Give Wald's statistic, or NaN if the hypothesis is about an infinite estimate."""
    matrix, values = hypothesis
    limit = model.solution.limit
    if limit is not None and np.abs(matrix @ limit.probe).max() >= NONZERO:
        return np.nan
    return covariance.wald(matrix, matrix @ model.solution.coef - values)


def restricted(model: Model, restriction: Restriction, for_score: bool = False) -> Solution:
    """Fit a sub-model. A small one takes R's path, so that it prints R's digits.

    So does any `for_score`: that statistic follows the last digits of where the fit stops.
    """
    problem = model.problem
    if (for_score or problem.source.is_small) and not problem.has_several_maxima:
        return problem.solve(restriction)
    smaller = problem.refit(start_for(model, restriction), restriction)
    if problem.has_several_maxima and beats(smaller, model.solution):
        start = ", ".join(f"{value:.6g}" for value in smaller.coef)
        warn(
            "A sub-model fits better than the model itself, which is therefore not at its highest "
            f"maximum. Fit it again with start=[{start}]."
        )
    return smaller


def beats(smaller: Solution, larger: Solution) -> bool:
    """Tell whether a sub-model has the higher likelihood, by more than rounding error."""
    return smaller.objective < larger.objective - 1e-5 - 1e-12 * abs(larger.objective)
