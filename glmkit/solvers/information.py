"""The information of a likelihood with several linear predictors, and its inverse.

Each pair of predictors gives an X'WX. A large factor gives each of its levels a small block, one
row for each part that holds the factor, and a Schur complement takes those blocks out.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask
from glmkit.core.predictors import Predictors, combined
from glmkit.design.block import Block
from glmkit.design.layout import Combination, Layout
from glmkit.linalg.gram import assemble
from glmkit.linalg.inverse import Inverse
from glmkit.linalg.rank import generic_weights
from glmkit.solvers.newton import uphill_inverse

Curvatures = dict[tuple[int, int], Floats]  # second derivatives, by pair of predictors i <= j

_LONGEST_STEP = 3.0  # in the coefficient of one level of a large factor


class Distinct(NamedTuple):
    """The same blocks with each column once, though several parts may have it."""

    layout: Layout  # a large factor has a column for each cell
    places: Integers  # of the model's columns; -1 for a large factor's

    @classmethod
    def of(cls, layout: Layout) -> "Distinct":
        places = np.full(layout.width, -1)
        places[layout.columns] = layout.rows
        width, groups = layout.height, []
        for group in layout.groups:
            if layout.absorbs and group is layout.groups[-1]:
                coding = sparse.eye_array(group.cells, format="csr")
            else:
                keys = (group.transposed @ generic_weights(group.cells)).round(12)
                _, first, place = np.unique(keys, return_index=True, return_inverse=True)
                coding, places[group.columns] = group.coding[:, first], width + place
            groups.append(replace(group, coding=coding, columns=width + np.arange(coding.shape[1])))
            width += coding.shape[1]
        rows = np.arange(layout.height)
        return cls(Layout(width, layout.height, (), rows, rows, (*groups,), layout.absorbs), places)


class Hessian(NamedTuple):
    """That of minus the log-likelihood, in the dense directions and a large factor's levels."""

    dense: Floats
    cross: Floats  # cells x parts x dense directions
    cells: Floats  # cells x parts x parts


@dataclass(frozen=True, eq=False)
class Information(ABC):
    """Sums the rows' curvatures, and inverts the total over the free parameters."""

    predictors: Predictors
    parts: int  # the other predictors are auxiliary parameters
    free: Mask  # of all the parameters

    @abstractmethod
    def sums(self, block: Block, second: Curvatures) -> Any:
        """Give what a block adds."""

    @abstractmethod
    def _fill(self, sums: Any) -> Hessian: ...

    @abstractmethod
    def _spread(self, root: Floats) -> Floats:
        """Turn vectors in the dense directions into vectors of parameters."""

    @cached_property
    def _levels(self) -> Integers:
        """Cells x parts: the large factor's free coefficients, or -1."""
        layout = self.predictors.layout
        if not layout.absorbs:
            return np.zeros((0, self.parts), np.intp)
        return level_columns(layout, [m & self.free for m in self.predictors.masks[: self.parts]])

    def _zeros(self, directions: int) -> Hessian:
        shape = self._levels.shape
        shapes = (directions, directions), (*shape, directions), (*shape, self.parts)
        return Hessian(*map(np.zeros, shapes))

    def invert(self, sums: Any, score: Floats) -> Inverse:
        """Give a positive definite inverse, which is exact at a maximum."""
        hessian, levels = self._fill(sums), self._levels
        used = levels >= 0
        if not used.any():
            small = uphill_inverse(hessian.dense)
            return Inverse(self._spread(small.root), accurate=small.accurate)
        roots = _cell_roots(hessian.cells, used, score[levels] * used)
        whitened = roots.transpose(0, 2, 1) @ hessian.cross
        flat = whitened.reshape(levels.size, -1)
        small = uphill_inverse(hessian.dense - flat.T @ flat)
        root = self._spread(small.root)
        root[levels[used]] -= (roots @ whitened)[used] @ small.root
        cell, part, axis = np.nonzero(roots)
        places = cell * self.parts + axis, levels[cell, part]
        blocks = sparse.csr_array((roots[cell, part, axis], places), (levels.size, len(root)))
        return Inverse.with_blocks(root, blocks, small.accurate)


@dataclass(frozen=True, eq=False)
class ByTables(Information):
    """Sums X'WX for each pair of predictors, with factors as codes."""

    distinct: Distinct

    @cached_property
    def _columns(self) -> list[Integers]:
        """The free parameters of each predictor, apart from the large factor's."""
        dense = self.free.copy()
        dense[: len(self.distinct.places)] &= self.distinct.places >= 0
        return [np.flatnonzero(dense & mask) for mask in self.predictors.masks]

    @cached_property
    def _spans(self) -> list[tuple[slice, Integers]]:
        """Where each predictor's parameters lie in the Hessian, and among the distinct columns."""
        places = np.append(self.distinct.places, np.zeros(len(self.free), np.intp))
        ends = np.cumsum([len(columns) for columns in self._columns])
        return [
            (slice(end - len(columns), end), places[columns])
            for columns, end in zip(self._columns, ends, strict=True)
        ]

    @cached_property
    def _order(self) -> Integers:
        return np.concatenate(self._columns)

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return [(i, j) for j in range(len(self.predictors.masks)) for i in range(j + 1)]

    def sums(self, block: Block, second: Curvatures) -> Any:
        def pair(i: int, j: int) -> Any:
            weight = second.get((i, j))
            if weight is None:
                return None
            if j >= self.parts:
                return block.transposed(-weight)
            return block.tables(-weight, signed=i != j or weight.max(initial=0) > 0)

        return tuple(pair(i, j) for i, j in self._pairs)

    def _fill(self, sums: Any) -> Hessian:
        layout, hessian = self.distinct.layout, self._zeros(len(self._order))
        for (i, j), each in zip(self._pairs, sums, strict=True):
            if each is None:
                continue
            (rows, own), (columns, other) = self._spans[i], self._spans[j]
            if j < self.parts:
                matrix, _, absorbed = assemble(layout, each)
                piece = matrix[own[:, None], other]
                if absorbed is not None:
                    hessian.cells[:, i, j] = hessian.cells[:, j, i] = absorbed.diagonal
                    hessian.cross[:, i, columns] = absorbed.cross[:, other]
                    hessian.cross[:, j, rows] = absorbed.cross[:, own]
            else:
                piece = layout.contract(each)[own, None]
                if layout.absorbs and i < self.parts:
                    hessian.cross[:, i, columns] = each.cells[-1][:, None]
            hessian.dense[rows, columns], hessian.dense[columns, rows] = piece, piece.T
        return hessian

    def _spread(self, root: Floats) -> Floats:
        result = np.zeros((len(self.free), root.shape[1]))
        result[self._order] = root
        return result


@dataclass(frozen=True, eq=False)
class AtOnce(ByTables):
    """The same in one product, for so few rows that the number of calls is what counts."""

    @cached_property
    def _places(self) -> tuple[Integers, Integers, Integers]:
        """For each entry of the Hessian: its pair of predictors, and its two columns."""
        owner = np.repeat(np.arange(len(self._columns)), [len(each) for each in self._columns])
        later, earlier = np.maximum.outer(owner, owner), np.minimum.outer(owner, owner)
        columns = np.concatenate([places for _, places in self._spans])
        return later * (later + 1) // 2 + earlier, columns[:, None], columns

    def sums(self, block: Block, second: Curvatures) -> Floats:
        none = np.zeros(len(block))
        weights = np.array([second.get(pair, none) for pair in self._pairs])
        return (weights[:, None] * block.numbers) @ block.numbers.T

    def invert(self, sums: Floats, score: Floats) -> Inverse:
        small = uphill_inverse(-sums[self._places])
        return Inverse(self._spread(small.root), None, small.accurate)


@dataclass(frozen=True, eq=False)
class Tied(ByTables):
    """The same, for coefficients that move together."""

    basis: Floats  # parameters x directions

    def _fill(self, sums: Any) -> Hessian:
        hessian, basis = super()._fill(sums), self.basis[self._order]
        return hessian._replace(dense=basis.T @ hessian.dense @ basis)

    def _spread(self, root: Floats) -> Floats:
        return self.basis @ root


@dataclass(frozen=True, eq=False)
class ByBasis(Information):
    """Sums the information in given directions, in which close columns keep their digits."""

    basis: Floats  # parameters x directions, beside the free levels of a large factor

    @cached_property
    def _roots(self) -> list[Combination]:
        return self.predictors.expand(self.basis)

    def sums(self, block: Block, second: Curvatures) -> Hessian:
        hessian, none = self._zeros(self.basis.shape[1]), np.zeros(len(block))
        cells = len(self._levels)
        for i, root in enumerate(self._roots):
            row = [second.get((min(i, j), max(i, j)), none) for j in range(len(self._roots))]
            hessian.dense[:] -= np.dot(block.times(root).T, combined(block, row, self._roots))
            for j, weight in enumerate(row if cells and i < self.parts else ()):
                hessian.cross[:, i] -= block.totals(weight, block.codes[-1], cells, self._roots[j])
                if j < self.parts:
                    hessian.cells[:, i, j] = -np.bincount(block.codes[-1], weight, cells)
        return hessian

    def _fill(self, sums: Hessian) -> Hessian:
        return sums

    def _spread(self, root: Floats) -> Floats:
        return self.basis @ root


def level_columns(layout: Layout, parts: Sequence[Mask]) -> Integers:
    """Give cells x parts: the large factor's coefficient for each cell in each part, or -1."""
    group = layout.groups[-1]
    cells, columns = sparse.coo_array(group.coding).coords
    owned, result = group.columns[columns], np.full((group.cells, len(parts)), -1)
    for part, mask in enumerate(parts):
        result[cells[mask[owned]], part] = owned[mask[owned]]
    return result


def _cell_roots(blocks: Floats, used: Mask, scores: Floats) -> Floats:
    """Give a root of the inverse of each cell's block, in the parts that it uses.

    A level has few rows, so far from the maximum its block can be flat or curve the wrong way.
    It gets the curvature that makes its step short and uphill, and so holds no other level back.
    """
    both = used[:, :, None] & used[:, None, :]
    values, axes = np.linalg.eigh(np.where(both, blocks, np.eye(used.shape[1])))
    least = np.abs(np.einsum("cp,cpa->ca", scores, axes)) / _LONGEST_STEP
    values = np.maximum(np.abs(values), least + 1e-12 * np.abs(values).max(axis=1, keepdims=True))
    return np.asarray(axes * used[:, :, None] / np.sqrt(values + 1e-100)[:, None, :])
