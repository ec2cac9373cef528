"""Type III hypotheses, which compare unweighted means of cells whatever the factors' coding."""

from functools import reduce

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.core.covariance import MAX_SQUARE
from glmkit.core.model import Model
from glmkit.design import Design, Term, Variable
from glmkit.errors import LimitError


def type_three(model: Model, term: Term) -> Floats | None:
    """Give L of the hypothesis L b = 0; None if it is just that the term's coefficients are 0."""
    design, members = model.design, model.members(term)
    pairs = [(member, other) for member in members for other in _bearing_on(design, member)]
    if len(pairs) == len(members):
        return None
    height = len(term.columns)
    if height * len(members) * len(model.names) > MAX_SQUARE**2 // 10:
        raise LimitError(
            f"The type 3 test of {term.label} has {height:,} equations in {len(model.names):,} "
            "coefficients, which is past the limit. Use type=2."
        )
    matrix = np.zeros((len(members), height, len(model.names)))
    for member, other in pairs:
        matrix[members.index(member)][:, other.columns] = _share(design, member, other)
    return matrix.reshape(-1, len(model.names))


def _bearing_on(design: Design, term: Term) -> list[Term]:
    """Give the terms that have its numbers, and each of the factors whose levels it compares."""

    def numbers(each: Term) -> set[int]:
        return {v for v in each.variables if design.variables[v].levels is None}

    compared = {
        v for v, contrasted in zip(term.variables, term.contrasted, strict=True) if contrasted
    }
    return [
        other
        for other in design.terms
        if other.part == term.part
        and numbers(other) == numbers(term)
        and compared <= set(other.variables)
    ]


def _share(design: Design, term: Term, other: Term) -> Floats:
    """Give what another term's coefficients add to the term's contrasts of cell means."""
    tested = dict(zip(term.variables, term.contrasted, strict=True))
    coded = dict(zip(other.variables, other.contrasted, strict=True))
    blocks: list[Floats] = [np.ones((1, 1))]
    for v in sorted(tested.keys() | coded.keys()):
        variable = design.variables[v]
        if variable.levels is None:
            blocks.append(np.eye(variable.width))
            continue
        cells = variable.coding(coded[v]) if v in coded else np.ones((len(variable.levels), 1))
        blocks.append(np.asarray(_comparisons(variable, tested.get(v)) @ cells))
    return reduce(lambda a, b: np.asarray(np.kron(a, b), float), reversed(blocks))


def _comparisons(factor: Variable, contrasted: bool | None) -> Floats:
    """Give the rows that average a factor's levels, keep them apart, or compare them."""
    count = len(factor.levels or ())
    if contrasted is None:
        return np.full((1, count), 1 / count)
    if not contrasted:
        return np.eye(count)
    coding = sparse.csr_array(factor.coding(True)).toarray()
    return np.asarray((coding - coding.mean(axis=0)).T)
