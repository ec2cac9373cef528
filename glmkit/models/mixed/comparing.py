"""What `anova` needs to compare mixed models with each other, and with `lm` and `glm` fits."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.core.parameters import Parameters
from glmkit.design import Design, Grouping
from glmkit.design.groupings import plain_key
from glmkit.formula.parser import parse
from glmkit.models.mixed.structure import FittedTerm
from glmkit.report import AnovaTable
from glmkit.report.numbers import Numbers
from glmkit.solvers.semidefinite import triangle

_INTERCEPT = ("(Intercept)",)


def variance_blocks(
    terms: Sequence[FittedTerm], correlated: Sequence[bool]
) -> tuple[Parameters, ...]:
    """Name the random terms' parameters. Only a variance of zero lies on a boundary."""
    variances, covariances = [], [np.zeros(0)]
    for term, has_covariances in zip(terms, correlated, strict=True):
        matrix, (rows, columns) = term.root @ term.root.T, triangle(len(term.root))
        variances.append(matrix.diagonal())
        if has_covariances:
            covariances.append(matrix[rows, columns][rows != columns])

    def block(name: str, parts: list[Floats], has_boundary: bool) -> Parameters:
        values = np.concatenate(parts)
        labels = tuple(f"{name} {i + 1}" for i in range(len(values)))
        se = np.full(len(values), np.nan)
        return Parameters(name, values, se, len(values), labels, has_boundary=has_boundary)

    blocks = block("variance", variances, True), block("covariance", covariances, False)
    return tuple(each for each in blocks if each.df)


def has_random_terms_of(larger: Design, smaller: Design) -> bool:
    """Tell whether one design's random terms can give any covariance that another's can."""
    return all(
        any(_holds(outer, term, names) or _cells(outer, term) for outer in larger.groupings)
        for term in smaller.groupings
        for names in ([term.names] if term.correlated else [(name,) for name in term.names])
    )


def tied_variances(larger: Design, smaller: Design) -> int:
    """Count the variances that one design has beyond another because that one makes them equal.

    Unlike a variance of zero, they lie on no boundary.
    """
    tied, terms = 0, smaller.groupings
    for outer in larger.groupings:
        shared = any(_INTERCEPT[0] in t.names and _holds(outer, t, _INTERCEPT) for t in terms)
        for term in terms:
            is_kept = any(_holds(other, term, term.names) for other in larger.groupings)
            if not is_kept and (cells := _cells(outer, term)):
                tied += cells - 1 - shared
    return tied


def _cells(outer: Grouping, term: Grouping) -> int:
    """Count the levels of f, if `term` is (1 | g:f) and `outer` gives each an effect within g."""
    keys, within = set(term.term.keys), set(outer.term.keys)
    if outer.role != term.role or term.names != _INTERCEPT or not within < keys:
        return 0
    inner = [plain_key(key).text for key in keys - within]
    for own in outer.effect_terms:
        if len(own.variables) == len(inner) == 1:
            factor = outer.variables[own.variables[0]]
            is_whole = outer.correlated or not any(own.contrasted)
            if is_whole and plain_key(parse(factor.name)).text == inner[0]:
                return len(factor.levels or ())
    return 0


def _holds(outer: Grouping, term: Grouping, names: Sequence[str]) -> bool:
    """Tell whether a term has these effects of another, and can correlate them."""
    if outer.role != term.role or set(outer.term.keys) != set(term.term.keys):
        return False
    if not outer.correlated:
        return len(names) == 1 and names[0] in outer.names
    # All the dummies of a factor add up to the intercept, and so give any other coding of it.
    spanned = {_variables(outer, own.variables) for own in outer.effect_terms}
    if any(
        own.variables
        and not any(own.contrasted)
        and all(outer.variables[v].levels for v in own.variables)
        for own in outer.effect_terms
    ):
        spanned.add(frozenset())
    return all(
        _variables(term, own.variables) in spanned
        for own in term.effect_terms
        if any(term.names[column] in set(names) - set(outer.names) for column in own.columns)
    )


def _variables(grouping: Grouping, positions: Sequence[int]) -> frozenset[str]:
    return frozenset(grouping.variables[position].name for position in positions)


def likelihood_table(
    models: Sequence[Model], tests: Mapping[str, Floats], notes: Sequence[str]
) -> AnovaTable:
    """Lay out likelihood-ratio tests as lme4 does."""
    rows = [f"Model {number}" for number in range(1, len(models) + 1)]
    columns: dict[str, Numbers] = {
        "npar": tests["#Df"],
        "AIC": [model.criterion(2) for model in models],
        "BIC": [model.criterion(math.log(model.nobs)) for model in models],
        "logLik": tests["LogLik"],
        "-2*log(L)": -2 * tests["LogLik"],
        **{name: tests[name] for name in ("Chisq", "Df", "Pr(>Chisq)")},
    }
    lines = (f"{row}: {model.design.formula}" for row, model in zip(rows, models, strict=True))
    return AnovaTable(heading=["Models:", *lines], rows=rows, columns=columns, notes=notes)
