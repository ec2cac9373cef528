"""Coefficients whose likelihood is highest at infinity.

Newton's method walks such rows out until nothing is left to gain. A direction that moves only
those rows, outwards, and loses nothing when it is followed to the end, is the way to the supremum.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.core.solution import NONZERO, Limit
from glmkit.design.block import Block
from glmkit.linalg.rank import generic_weights
from glmkit.solvers.climbing import RowFilter, Squares
from glmkit.solvers.cone import Cone
from glmkit.solvers.likelihood import Likelihood, weighted
from glmkit.solvers.separation import limit_signs


def find_limit(
    likelihood: Likelihood, parameters: Floats, value: float, sizes: Floats
) -> Limit | None:
    """Describe the supremum, if the parameters that give this value are on their way to it.

    `sizes` is the root mean square of each column.
    """
    search = _Search(likelihood, parameters, value, sizes, np.zeros(len(likelihood.free)))
    parts = range(len(likelihood.parts))
    rays = [found for part in reversed(parts) if (found := search.rays(part)) is not None]
    if not rays:
        return None
    source, free = likelihood.source, likelihood.free
    ranks = [
        Squares.of(source, search.open_rows(p)).rank(free & likelihood.parts[p]) for p in parts
    ]
    nulls = [rank.null for rank in ranks if rank.null is not None]
    if not nulls:
        return None
    null, every = (sparse.csc_array(sparse.hstack(each, format="csc")) for each in (nulls, rays))
    null = sparse.csc_array(null / abs(null * sizes[:, None]).max(axis=0).toarray().ravel())
    moves = search.moves()
    rows = source.sum(lambda block: float(block.copies @ np.any(moves(block), axis=0)))
    finite = np.any([rank.kept for rank in ranks], axis=0)
    probe = null @ generic_weights(null.shape[1])
    return Limit(limit_signs(null, every, sizes), search.direction, every, probe, finite, rows)


@dataclass(eq=False)
class _Search:
    likelihood: Likelihood
    parameters: Floats
    value: float
    sizes: Floats
    direction: Floats  # what has been found so far

    def moves(self, more: Floats | float = 0.0) -> Callable[[Block], list[Floats]]:
        """Make the function that gives, for each part, the way that each row goes, or 0."""
        layout, direction = self.likelihood.source.layout, self.direction + more
        parts = [layout.expand(direction * part) for part in self.likelihood.parts]

        def ways(block: Block) -> list[Floats]:
            return [np.sign(move) * (np.abs(move) > NONZERO) for move in map(block.times, parts)]

        return ways

    def open_rows(self, part: int) -> RowFilter:
        """Mark the rows that still say something about a part."""
        family, moves = self.likelihood.family, self.moves()
        return lambda block: (block.copies > 0) & family.informs(part, block.y, moves(block))

    def rays(self, part: int) -> sparse.csc_array | None:
        """Look for a way to infinity in one part, among the far rows and then the farthest."""
        for nearness in (1e-4, 1e-7):
            cone = self._cone(part, nearness)
            if cone is None:
                return None
            direction = cone.interior()
            if direction is not None and self._loses_nothing(direction):
                self.direction = self.direction + direction
                return cone.rays(direction)
        return None

    def _cone(self, part: int, nearness: float) -> Cone | None:
        """Give the directions that move only a part's far rows, and those outwards."""
        likelihood, source = self.likelihood, self.likelihood.source
        free, rows = likelihood.free & likelihood.parts[part], self.open_rows(part)
        sides = self._sides(part, rows, nearness)
        if not source.sum(lambda block: np.count_nonzero(sides(block))):
            return None
        null = Squares.of(source, lambda block: rows(block) & (sides(block) == 0)).rank(free).null
        guess = self.parameters[: len(free)] * free
        return None if null is None else Cone(source, sides, null, self.sizes, guess)

    def _sides(self, part: int, rows: RowFilter, nearness: float) -> Callable[[Block], Floats]:
        family = self.likelihood.family_at(self.parameters)
        etas = self.likelihood.etas(self.parameters)
        return lambda block: family.far_side(part, etas(block)[part], nearness) * rows(block)

    def _loses_nothing(self, direction: Floats) -> bool:
        likelihood, moves = self.likelihood, self.moves(direction)
        family = likelihood.family_at(self.parameters)
        etas = likelihood.etas(self.parameters)

        def far_value(block: Block) -> float:
            far = [eta + 20 * move for eta, move in zip(etas(block), moves(block), strict=True)]
            return float(weighted(block, family, far).value.sum())

        return likelihood.source.sum(far_value) > self.value - 1e-7 - 1e-13 * abs(self.value)
