"""The equations of weakly connected levels, such as firms that share few workers.

Repeated pairs of levels are pooled, and the Schur complement is formed if it is sparse. The
preconditioner adds to its diagonal an exact solve for neighbourhoods of levels (two-level
aggregation), without which news would cross the graph by one level in each step.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph

from glmkit.arrays import Floats, Integers, Mask
from glmkit.design.layout import Coding
from glmkit.models.absorbed.factors import Factors

Operator: TypeAlias = Callable[[Floats], Floats]

_NEIGHBOURHOODS = 400  # for each factor
_SPARSE = 30  # products in forming the complement, for each entry of the cross-tables
_ROUNDING = 1e-12  # of a level's weight


class Schur(NamedTuple):
    """S = B - C' diag(shares) C, where C crosses the largest factor with the other levels."""

    times: Operator
    precondition: Operator
    down: Operator  # C v
    up: Operator  # C'v


def reciprocal(values: Floats) -> Floats:
    """Give 1/x, or 0 for a level with no weight."""
    return np.divide(1.0, values, np.zeros(len(values)), where=values > 1e-300)


def pooled(table: Coding) -> sparse.csr_array:
    """Give a cross-table with one entry for each pair of levels that has any weight."""
    result = sparse.csr_array(table, copy=True)
    result.sum_duplicates()
    result.eliminate_zeros()
    return result


def compact_schur(
    shares: Floats,
    crosses: Sequence[Coding],
    pairs: Mapping[tuple[int, int], Coding],
    diagonal: Floats,
    free: Mask,
    factors: Factors,
) -> Schur:
    """Prepare for many steps. `factors` are all but the largest, and `pairs` their cross-tables."""
    tables = list(map(pooled, crosses))
    cross = sparse.csr_array(sparse.hstack(tables, format="csr"))
    own = own_block(pairs, diagonal, factors)
    scaled = sparse.csr_array(cross.T @ sparse.diags_array(shares))

    def implicit(rest: Floats) -> Floats:
        return np.asarray(own @ rest - scaled @ (cross @ rest))

    left = diagonal - shares @ cross.power(2)
    free = free & (left > _ROUNDING * diagonal)
    scale, members = reciprocal(left * free), _neighbourhoods(tables, free)
    times: Operator = implicit
    if np.square(np.diff(cross.indptr), dtype=float).sum() <= _SPARSE * cross.nnz:
        matrix = own - scaled @ cross
        times, coarse = matrix.dot, members.T @ matrix @ members
    else:
        coarse = members.T @ own @ members - (members.T @ scaled) @ (cross @ members)
    gather = sparse.csr_array(members.T)
    inverse = generalised_inverse(coarse.toarray(), gather @ diagonal)
    if max(factors.sizes) <= _NEIGHBOURHOODS:  # the solve is exact
        scale = 0 * scale

    def precondition(residual: Floats) -> Floats:
        return np.asarray(scale * residual + members @ np.dot(inverse, gather @ residual))

    return Schur(times, precondition, cross.dot, cross.T.dot)


def own_block(
    pairs: Mapping[tuple[int, int], Coding], diagonal: Floats, factors: Factors
) -> sparse.csr_array:
    if not pairs:
        return sparse.csr_array(sparse.diags_array(diagonal))
    blocks: list[list[Coding]] = [[None] * len(factors) for _ in factors.sizes]
    for i, span in enumerate(factors.spans):
        blocks[i][i] = sparse.diags_array(diagonal[span])
    for (i, j), table in pairs.items():
        blocks[i][j] = pooled(table)
        blocks[j][i] = blocks[i][j].T
    return sparse.csr_array(sparse.block_array(blocks, format="csr"))


def _neighbourhoods(tables: Sequence[sparse.csr_array], free: Mask) -> sparse.csr_array:
    """Give levels x neighbourhoods, each of which lies within one factor."""
    centres, start = [], 0
    for table in tables:
        nearest = _nearest_centres(table, free[start : start + table.shape[1]])
        centres.append(np.where(nearest >= 0, nearest + start, -1))
        start += table.shape[1]
    centre = np.concatenate(centres)
    levels = np.flatnonzero(free & (centre >= 0))
    distinct, columns = np.unique(centre[levels], return_inverse=True)
    return sparse.csr_array((np.ones(len(levels)), (levels, columns)), (len(free), len(distinct)))


def _nearest_centres(table: sparse.csr_array, free: Mask) -> Integers:
    """Choose some levels as centres, and give each level's nearest, or a negative number."""
    count = table.shape[1]
    if free.sum() <= _NEIGHBOURHOODS:
        return np.arange(count)
    # Two levels are neighbours if they come in turn in a row of the table.
    rows = np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))
    same = np.flatnonzero(rows[1:] == rows[:-1])
    ends = table.indices[same].astype(np.int32), table.indices[same + 1].astype(np.int32)
    graph = sparse.csr_array((np.ones(len(same)), ends), (count, count))
    centres = np.random.default_rng(0).choice(np.flatnonzero(free), _NEIGHBOURHOODS, replace=False)
    found = csgraph.dijkstra(
        graph, False, centres, return_predecessors=True, unweighted=True, min_only=True
    )
    return np.asarray(found[2])


def generalised_inverse(matrix: Floats, weights: Floats) -> Floats:
    """Invert over the pivots of a Cholesky factorisation that stand clear of rounding error."""
    scale = np.sqrt(reciprocal(weights))
    matrix, result = matrix * np.outer(scale, scale), np.zeros_like(matrix)
    if matrix.diagonal().max(initial=0) > _ROUNDING:
        factor, pivots, rank, _ = lapack.dpstrf(matrix, tol=10 * _ROUNDING)
        root = lapack.dtrtri(np.triu(factor[:rank, :rank]))[0]
        result[np.ix_(pivots[:rank] - 1, pivots[:rank] - 1)] = root @ root.T
    return np.asarray(result * np.outer(scale, scale))
