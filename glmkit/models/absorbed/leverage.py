"""The variance of a row's whole linear predictor, which gives its leverage too.

The partialled columns are orthogonal to the dummies, so it is x'Vx for them plus d'(D'WD)^- d.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import LimitError
from glmkit.linalg.inverse import Inverse
from glmkit.models.absorbed.connections import Connections
from glmkit.models.absorbed.equations import NormalEquations
from glmkit.models.absorbed.schur import generalised_inverse, own_block, pooled
from glmkit.models.absorbed.within import Within

MAX_LEVELS = 3_000  # beside those of the largest factor
MAX_PAIRS = 50_000_000  # of one of those with one of the largest factor's

RowValues = Callable[[Block], Floats]


@dataclass(frozen=True, eq=False, kw_only=True)
class FullInverse(Inverse):
    """The slopes' covariance, whose `quadratic` counts the effects as well."""

    effect_variances: Callable[[], RowValues]  # called on first need, as it can be slow or refuse
    within: Within

    def quadratic(self, layout: Layout) -> RowValues:
        effect_variances, whitened = self.effect_variances(), self.within.times(self.root, layout)

        def variance(block: Block) -> Floats:
            squares = [(whitened(part) ** 2).sum(axis=1) for part in block.pieces(len(self.root))]
            return np.asarray(np.concatenate(squares) + effect_variances(block))

        return variance


def is_tractable(connections: Connections) -> bool:
    largest, *others = (connections.factors.sizes[j] for j in connections.needed)
    return sum(others) <= MAX_LEVELS and largest * sum(others) <= MAX_PAIRS


def dummy_variances(equations: NormalEquations) -> RowValues:
    """Make the function that gives d'(D'WD)^- d for each row's dummies d."""
    if not is_tractable(equations.connections):
        raise LimitError(
            "Leverage and the errors of predictions need the covariance of the absorbed effects. "
            f"Its limits are {MAX_LEVELS:,} levels beside those of the largest factor, and "
            f'{MAX_PAIRS:,} for the product of the two counts. Use vcov="HC1" or cluster= for '
            "robust errors, and predict without them."
        )
    largest, *others = equations.connections.needed
    shares, spans = equations.shares, equations.others.spans
    if not others:
        return lambda block: shares.take(block.groupings[largest].codes)
    cross = sparse.csr_array(sparse.hstack(list(map(pooled, equations.crosses))))
    means = sparse.csr_array(sparse.diags_array(shares) @ cross)
    totals = equations.totals[equations.rest]
    schur = own_block(equations.pairs, totals, equations.others) - cross.T @ means
    inverse = generalised_inverse(schur.toarray(), totals)
    mixed = np.asarray(means @ inverse)
    own = shares + sparse.csr_array(means.multiply(mixed)) @ np.ones(len(inverse))

    def variance(block: Block) -> Floats:
        first = block.groupings[largest].codes
        levels = [
            span.start + block.groupings[j].codes for span, j in zip(spans, others, strict=True)
        ]
        total: Floats = own.take(first)
        for level in levels:
            total += sum(inverse[level, other] for other in levels) - 2 * mixed[first, level]
        return total

    return variance
