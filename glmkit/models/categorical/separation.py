"""Separation, for an outcome with several levels (Albert and Anderson 1984).

A row fits better as certain differences between its linear predictors grow: its own level's less
each other level's, or the distance to each threshold beside it. Each such margin is like one
binary row, so the search for a way to infinity is the same linear programme as in `glm`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask
from glmkit.core.predictors import Predictors
from glmkit.core.solution import NONZERO, Limit
from glmkit.design.block import Block
from glmkit.design.layout import Coding, Group, Layout
from glmkit.families import Link
from glmkit.solvers.climbing import Squares
from glmkit.solvers.cone import Cone
from glmkit.solvers.separation import limit_signs
from glmkit.sources.source import Source

_NEAR = 1e-3  # a chance this small may be on its way to 0


@dataclass(frozen=True, eq=False)
class MarginRows:
    """Turns a block into one with a row for each margin of each of its rows."""

    predictors: Predictors
    weights: Floats  # kinds of margin x predictors: +1, -1 or 0
    kinds: Integers  # margins x outcome levels: the kinds that a row of each level has

    @cached_property
    def layout(self) -> Layout:
        """Every column becomes a slope, whose coefficient depends on the kind of margin."""
        stored = self.predictors.layout
        signs = self.weights @ np.array(self.predictors.masks, float)  # kinds x parameters

        def by_kind(coding: Coding, columns: Integers) -> Group:
            pieces = [sparse.csr_array(coding) * sign[columns] for sign in signs]
            whole = sparse.csr_array(sparse.vstack(pieces, format="csr"))
            return Group((), (whole.shape[0],), (), whole, columns)

        numbers = (stored.columns[stored.rows == row] for row in np.unique(stored.rows))
        groups = [by_kind(np.ones((1, len(columns))), columns) for columns in numbers]
        groups += [by_kind(group.coding, group.columns) for group in stored.groups]
        none = np.zeros(0, np.intp)
        return Layout(stored.width, 1, (), none, none, tuple(groups))

    def __call__(self, block: Block) -> Block:
        stored, count = self.predictors.layout, len(self.kinds)
        kinds = self.kinds[:, block.y.astype(np.intp)]
        codes = [kinds.ravel()] * len(np.unique(stored.rows))
        codes += [
            (kinds * group.cells + own).ravel()
            for group, own in zip(stored.groups, block.codes, strict=True)
        ]
        slopes = [*block.numbers[np.unique(stored.rows)], *block.slopes]
        offset = np.zeros(kinds.shape)
        for weights, own in zip(self.weights.T, block.offsets, strict=False):
            offset += 0 if own is None else weights[kinds] * own
        return Block(
            self.layout,
            np.ones((1, kinds.size)),
            tuple(codes),
            tuple(None if slope is None else np.tile(slope, count) for slope in slopes),
            (offset.ravel(),),
            np.ones(kinds.size),
            (block.copies * np.abs(self.weights).max(axis=1)[kinds]).ravel(),
        )


def find_limit(
    source: Source, margins: MarginRows, link: Link, parameters: Floats, free: Mask
) -> Limit | None:
    """Describe the supremum over all the parameters, if these are on their way to one."""
    far = np.abs(link.link(np.array([_NEAR, 1 - _NEAR]))).min()
    rows = source.map(margins, margins.layout)
    fitted = margins.layout.expand(parameters)

    def counted(block: Block) -> Mask:
        return block.prior > 0

    def sides(block: Block) -> Floats:
        return np.asarray(counted(block) & (block.predictor(fitted) > far), float)

    if not rows.sum(lambda block: bool(sides(block).any())):
        return None
    near = Squares.of(rows, lambda block: counted(block) & (sides(block) == 0)).rank(free)
    if near.null is None:
        return None
    sizes = Squares.of(rows, counted).sizes
    cone = Cone(rows, sides, near.null, sizes, parameters * free)
    direction = cone.interior()
    if direction is None:
        return None
    way = margins.layout.expand(direction)

    def moved(block: Block) -> Mask:
        return counted(block) & (np.abs(block.times(way)) > NONZERO)

    def observations(block: Block) -> float:
        return float((block.prior * moved(block)).reshape(len(margins.kinds), -1).max(axis=0).sum())

    rest = Squares.of(rows, lambda block: counted(block) & ~moved(block)).rank(free)
    if rest.null is None:  # the direction moved rows by no more than rounding error
        return None
    if rest.null.shape != near.null.shape:
        cone = Cone(rows, sides, rest.null, sizes, parameters * free)
    rays = cone.rays(direction)
    signs = limit_signs(rest.null, rays, sizes)
    return Limit(signs, direction, rays, cone.probe, rest.kept, rows.sum(observations))
