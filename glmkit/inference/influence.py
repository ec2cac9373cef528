"""How much each row, and each term's overlap with the others, affects a fit."""

from collections.abc import Callable

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design import Term
from glmkit.design.block import Block
from glmkit.errors import GlmkitError, LimitError
from glmkit.formula.labels import listing
from glmkit.formula.limits import MAX_CELLS


def leverage(model: Model) -> Callable[[Block], Floats]:
    """Make the function that gives the hat value of one copy of each row."""
    problem = model.problem
    working = problem.working(model.solution)
    quadratic = problem.information(model.solution).quadratic(problem.source.layout)

    def hat_values(block: Block) -> Floats:
        hat = working(block).weight * quadratic(block)
        if block.frequency is not None:
            hat /= block.frequency
        hat[hat > 1 - 1e-10] = 1.0
        return hat

    return hat_values


def influence_measures(model: Model, dfbetas: bool) -> Callable[[Block], dict[str, Floats]]:
    """Make the function that gives R's measures, with NaN for rows of leverage 1."""
    problem = model.problem
    solution = model.solution
    names = model.design.names
    hats, dispersion, df = leverage(model), model.dispersion, min(model.df_test, model.df_residual)
    deviances, pearsons = (problem.residuals(solution, kind) for kind in ("deviance", "pearson"))
    # R rescales the studentised residuals of every family but the binomial and the Poisson.
    rescales = not model.family.fixed_dispersion or bool(model.shown_parameters())
    used = model.nobs - model.df_residual  # the sum of the hat values
    changes = _changes(model) if dfbetas else None

    def measure(block: Block) -> dict[str, Floats]:
        hat, deviance, pearson = hats(block), deviances(block), pearsons(block)
        rest = np.where(hat < 1, 1 - hat, np.nan)
        left_out = np.sqrt((solution.deviance - deviance**2 / rest) / ((df - 1) or np.nan))
        student = np.copysign(np.sqrt(deviance**2 + hat * pearson**2 / rest), deviance)
        measures = {
            "hat": hat,
            "cooks_d": (pearson / rest) ** 2 * hat / (dispersion * used),
            "std_resid": deviance / np.sqrt(dispersion * rest),
            "student_resid": student / left_out if rescales else student,
        }
        if changes is not None:
            columns = changes(block).T * (deviance / (rest * left_out))
            measures |= {f"dfbetas_{name}": each for name, each in zip(names, columns, strict=True)}
        return measures

    return measure


def _changes(model: Model) -> Callable[[Block], Floats]:
    """Make the function that gives V x sqrt(w), in standard errors at unit dispersion."""
    problem, width = model.problem, len(model.design.names)
    if max(model.nobs, width) * width > MAX_CELLS:
        raise LimitError(
            f"dfbetas for {model.nobs:,} rows and {width:,} coefficients are past the limit of "
            f"{MAX_CELLS:,} numbers. Cook's distance gives one figure for each row."
        )
    inverse = problem.information(model.solution)
    working = problem.working(model.solution)
    sizes = np.sqrt(np.where(model.solution.regular, inverse.diagonal(), np.nan))
    scaled = problem.times(model.solution, inverse.matrix() / sizes)
    return lambda b: scaled(b) * np.sqrt(working(b).weight / b.occurrences)[:, None]


def inflation(model: Model) -> dict[Term, float]:
    """Give Fox and Monette's generalized variance inflation factor of each term."""
    terms = [term for term in model.design.terms if term.variables and term.columns]
    if model.design.parts > 1 or len(terms) < 2:
        raise GlmkitError("vif() compares the terms of a one-part formula, and needs two or more.")
    columns = np.flatnonzero(model.columns_of(*terms))
    if lacking := [model.design.names[j] for j in columns if not model.solution.regular[j]]:
        raise GlmkitError(
            f"{listing(lacking)} is aliased or infinite, so it has no variance to inflate. "
            "Drop it from the model first."
        )
    matrix = model.covariance().matrix(columns)
    matrix /= np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    precision, found = np.linalg.inv(matrix), {}
    for term in terms:
        own = np.ix_(*[model.columns_of(term)[columns]] * 2)
        found[term] = float(np.exp(sum(np.linalg.slogdet(m[own])[1] for m in (matrix, precision))))
    return found
