"""The errors of the conditional modes, and of the predictions that use them.

Given the coefficients, the effects have covariance C = (Z'WZ + Sigma^-1)^-1, and their modes move
by -S with the coefficients, where S = C Z'WX. So x'beta + z'b has the error variance
(x - S'z)'V(x - S'z) + z'Cz (Henderson 1975), with the variance components taken as known.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.core.covariance import Covariance
from glmkit.core.statistics import needs_rows
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import LimitError
from glmkit.linalg.elimination import GroupedCholesky, factorise_groups
from glmkit.linalg.grouped import GroupedGram, GroupedRows, SelectedInverse
from glmkit.linalg.pattern import Pattern
from glmkit.models.mixed.problem import MixedProblem
from glmkit.models.mixed.solution import MixedSolution
from glmkit.models.mixed.structure import RandomStructure
from glmkit.sources.source import MemorySource

MAX_SHIFTS = 200_000_000
_CACHED = 2**21  # numbers in one batch of solves


@dataclass(frozen=True, eq=False)
class ConditionalErrors:
    """For the whitened effects. A saved file has no `joint`, which tells which levels met."""

    structure: RandomStructure
    blocks: tuple[Floats, ...]  # of C: for each factor, effects x effects x levels
    shifts: tuple[Floats, ...]  # S': for each factor, coefficients x effects x levels
    joint: tuple[GroupedCholesky, SelectedInverse] | None = None

    @classmethod
    def at(cls, problem: MixedProblem, solution: MixedSolution) -> "ConditionalErrors":
        """Factorise at the estimates."""
        structure, layout = problem.structure, problem.source.layout
        pattern, precisions = structure.pattern, problem.precisions(solution)
        if layout.width * pattern.size > MAX_SHIFTS:
            raise LimitError(
                f"The errors of {pattern.size:,} random effects beside {layout.width:,} fixed ones "
                f"are past the limit of {MAX_SHIFTS:,} for their product."
            )
        identity = layout.expand(np.eye(layout.width))

        def products(rows: MemorySource) -> tuple[GroupedGram, Floats]:
            gram, border = GroupedGram.zeros(pattern), np.zeros((layout.width, pattern.size))
            for block in rows.each(lambda block: block):
                for piece in block.pieces(layout.width):
                    placed, effects = structure.rows(piece), structure.effects(piece)
                    weight = precisions(piece)
                    placed.gram(effects, weight, onto=gram)
                    placed.totals(effects, piece.times(identity).T * weight, onto=border)
            return gram, border

        roots = [np.zeros((width, width)) for width in pattern.widths]
        for placed, term in zip(structure.terms, solution.terms, strict=True):
            own = placed.effects
            roots[placed.factor][own, own] = np.linalg.solve(placed.whitener, term.root)
        with problem.source.working(), np.errstate(all="ignore"):
            gram, border = problem.source.portions(products)
        cholesky = factorise_groups(gram, roots)
        assert cholesky is not None
        inverse, shifts = cholesky.selected_inverse(), cholesky.solve(border)
        by_factor = tuple(pattern.view(shifts, factor) for factor in range(len(roots)))
        return cls(structure, inverse.blocks, by_factor, (cholesky, inverse))

    def of_modes(self, term: int) -> Floats:
        """Give levels x effects: a term's conditional standard deviations, in the user's units."""
        factor, own, whitener, _ = self.structure.terms[term]
        squares = np.einsum("ri,ijl,rj->lr", whitener, self.blocks[factor][own, own], whitener)
        return np.asarray(np.sqrt(squares.clip(0)))

    def of_predictors(self, layout: Layout, covariance: Covariance) -> Callable[[Block], Floats]:
        """Make the function that gives each row's error variance, leaving unseen levels aside."""
        if self.joint is None and len(self.blocks) > 1:
            raise needs_rows()
        sides = [side[: layout.width] for side in covariance.factors[:2]]
        fixed = [layout.expand(side) for side in sides]
        moved = [[np.einsum("pql,pk->qlk", s, side) for s in self.shifts] for side in sides]

        def in_piece(block: Block) -> Floats:
            codes = self.structure.rows(block).codes
            effects = [
                z * (c >= 0) for z, c in zip(self.structure.effects(block), codes, strict=True)
            ]
            products = [block.times(side) for side in fixed]
            for product, shifts in zip(products, moved, strict=True):
                for z, code, shift in zip(effects, codes, shifts, strict=True):
                    product -= np.einsum("qn,qnk->nk", z, shift[:, code])
            return np.asarray(2 * np.einsum("nk,nk->n", *products) + self._own(codes, effects))

        return lambda block: np.concatenate(list(map(in_piece, block.pieces(sides[0].shape[1]))))

    def _own(self, codes: Sequence[Integers], effects: Sequence[Floats]) -> Floats:
        """Give z'Cz."""
        total = np.zeros(len(codes[0]))
        for z, code, blocks in zip(effects, codes, self.blocks, strict=True):
            total += np.einsum("in,ijn,jn->n", z, blocks[..., code], z)
        if self.joint is None or len(codes) == 1:
            return total
        cholesky, inverse = self.joint
        met = _have_met(cholesky.pattern, codes)
        placed = GroupedRows(cholesky.pattern, [code[met] for code in codes])
        total[met] = placed.quadratic([z[:, met] for z in effects], inverse)
        by_size = np.argsort(cholesky.pattern.levels)
        for few, many in combinations(by_size, 2):
            rows = np.flatnonzero(~met & (codes[few] >= 0) & (codes[many] >= 0))
            between = _between(cholesky, few, many, codes[few][rows], codes[many][rows])
            total[rows] += 2 * np.einsum(
                "in,nij,jn->n", effects[few][:, rows], between, effects[many][:, rows]
            )
        return total


def _have_met(pattern: Pattern, codes: Sequence[Integers]) -> Mask:
    """Mark the rows whose levels lie on the pattern, so that the selected inverse covers them."""
    met: Mask = np.all([code >= 0 for code in codes], axis=0)
    for child, parent in zip(pattern.chain, pattern.chain[1:], strict=False):
        assert child.parents is not None
        met &= child.parents.codes[codes[child.factor]] == codes[parent.factor]
    first = pattern.chain[0]
    if first.links is not None:
        cells = codes[first.factor] * first.links.shape[1] + pattern.crossed_columns(codes)
        places = np.searchsorted(first.links.cells, cells).clip(max=len(first.links) - 1)
        met &= (first.links.cells[places] == cells).all(axis=0)
    return met


def _between(
    cholesky: GroupedCholesky, one: int, other: int, ones: Integers, others: Integers
) -> Floats:
    """Give pairs x effects x effects: the blocks of C between pairs of two factors' levels."""
    pattern = cholesky.pattern
    result = np.empty((len(ones), pattern.widths[one], pattern.widths[other]))
    levels, places = np.unique(ones, return_inverse=True)
    step = max(_CACHED // pattern.size, 1)
    for first in range(0, len(levels), step):
        some = levels[first : first + step]
        rows = np.flatnonzero((places >= first) & (places < first + step))
        for effect in range(pattern.widths[one]):
            units = np.zeros((len(some), pattern.size))
            pattern.view(units, one)[np.arange(len(some)), effect, some] = 1
            solved = pattern.view(cholesky.solve(units), other)
            result[rows, effect] = solved[places[rows] - first, :, others[rows]]
    return result
