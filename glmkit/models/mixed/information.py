"""The information about the coefficients in a model with one grouping factor, in closed form.

Differences of the gradient would cost a pass over the rows for each coefficient.
"""

import numpy as np

from glmkit.arrays import Floats
from glmkit.linalg.stacks import product, transpose
from glmkit.models.mixed.hermite import Rule
from glmkit.models.mixed.one_factor import Integrands, Mode


def conditional_root(integrands: Integrands, mode: Mode) -> Floats:
    """Give a root of C = (Z'WZ + Sigma^-1)^-1 for each group."""
    return np.asarray(np.einsum("rs,scg->rcg", integrands.factor, mode.root))


def working_information(integrands: Integrands, mode: Mode) -> Floats:
    """Give X'WX - X'WZ C Z'WX, which leaves out how the weights change."""
    x = integrands.x
    weighted = x * mode.rows.weight
    explained = product(transpose(integrands.totals(weighted)), conditional_root(integrands, mode))
    return np.asarray(np.dot(weighted, x.T) - _square(explained))


def laplace_information(integrands: Integrands, mode: Mode) -> Floats:
    """Give minus the exact Hessian of Laplace's approximation."""
    block, conditional, rows = integrands.block, integrands.conditional, mode.rows
    root = conditional_root(integrands, mode)
    covariance = product(root, transpose(root))

    def smoothed(values: Floats) -> Floats:
        return integrands.along(np.einsum("rcg,cg->rg", covariance, integrands.totals(values)))

    slope = conditional.weight_slope(mode.eta, rows)
    curvature = conditional.weight_curvature(mode.eta, rows, block.y, block.weights)
    leverage = integrands.quadratic(covariance)
    weight = (leverage * curvature - slope * smoothed(slope * leverage)) / 2
    moves = np.empty_like(integrands.x)  # of eta with each coefficient, once the modes follow
    turns = np.empty((len(moves), *root.shape))  # of the curvature, relative to itself
    for j, column in enumerate(integrands.x):
        moves[j] = column - smoothed(rows.weight * column)
        turns[j] = product(transpose(root), product(integrands.gram(slope * moves[j]), root))
    weighted = integrands.x * rows.weight + moves * weight
    return np.asarray(np.dot(weighted, moves.T) - _square(turns) / 2)


def louis_information(integrands: Integrands, mode: Mode, rule: Rule, logs: Floats) -> Floats:
    """Give the expected information given the effects, less the variance of the score.

    This is Louis's (1982) formula, which is exact once the rule is. `logs` are the integrals'.
    """
    x, runs = integrands.x, integrands.block.runs
    total = np.exp(logs - mode.laplace)
    weight, mean = np.zeros(len(integrands.block)), np.zeros((len(x), len(runs)))
    squares = np.zeros((len(x), len(x)))
    for _, _, rows, mass in integrands.batches(mode, rule):
        share = mass / total
        weight += np.einsum("kn,kn->n", runs.spread(share), rows.weight)
        scores = np.empty((len(x), *share.shape))
        for j, column in enumerate(x):
            scores[j] = runs.sum(rows.score * column)
        mean += np.einsum("pkg,kg->pg", scores, share)
        squares += _square(scores * np.sqrt(share))
    return np.asarray(np.dot(x * weight, x.T) - squares + _square(mean))


def _square(values: Floats) -> Floats:
    """Give the products of the first axis with itself, summed over the others."""
    flat = values.reshape(len(values), np.prod(values.shape[1:]))
    return np.asarray(np.dot(flat, flat.T))
