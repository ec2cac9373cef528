"""Block Cholesky of Z'WZ + Sigma^-1: the chain of nested factors in turn, then the crossed block.

Each factor's Sigma is given by a root Lambda, and only Lambda' A Lambda + I is ever factorised
(Bates et al. 2015), so Sigma may be singular. The selected inverse is Takahashi's recursion.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from glmkit.arrays import Floats
from glmkit.linalg.grouped import GroupedGram, SelectedInverse
from glmkit.linalg.pattern import Pattern, Stage
from glmkit.linalg.stacks import (
    cholesky_solve,
    identity_plus,
    product,
    sums_by,
    total_square,
    transpose,
)

# Below this signal-to-noise ratio, dividing by a crossed factor's Sigma would cost 6 digits.
_FAINT = 1e-6
_STRIP = 64


class Eliminated(NamedTuple):
    """A stage's rows of the matrix, as the earlier stages left them, and of its Cholesky factor."""

    stage: Stage
    strip: Floats  # own effects x (own effects, then later stages') x levels
    linked: Floats  # own effects x links
    whitener: Floats  # F for each level, where F'F = (own block + Sigma^-1)^-1
    white_later: Floats  # F times the strip's part for the later stages
    white_linked: Floats  # F linked


@dataclass(frozen=True, eq=False)
class GroupedCholesky:
    """The factorisation. Its inverse C is the conditional covariance of the random effects."""

    pattern: Pattern
    roots: Sequence[Floats]
    steps: Sequence[Eliminated]
    reduced: Floats  # the crossed block, once the chain is eliminated
    lower: Floats  # the Cholesky factor of Lambda' reduced Lambda + I
    log_determinant: float  # of Lambda' Z'WZ Lambda + I

    def solve(self, vectors: Floats) -> Floats:
        """Multiply by C a vector of all the effects, or k x effects."""
        if vectors.ndim == 1:
            return np.asarray(self.solve(vectors[None])[0])
        pattern, result = self.pattern, np.empty(vectors.shape)
        whitened, tail = self._forward(vectors)
        if pattern.crossed:
            scaled = _scale_rows(pattern, self.roots, tail.T.copy())
            scaled = np.ascontiguousarray(lapack.dpotrs(self.lower, scaled, lower=True)[0])
            tail = _scale_rows(pattern, [root.T for root in self.roots], scaled).T
            result[:, pattern.tail] = tail
        later = np.empty(0)
        for step, white in zip(reversed(self.steps), reversed(whitened), strict=True):
            stage = step.stage
            if stage.links is not None:
                white -= stage.links.times(step.white_linked, tail)
            if stage.parents is not None:
                later = stage.parents.spread(later)
                white -= product(later, transpose(step.white_later))
            own = product(white, step.whitener, out=pattern.view(result, stage.factor))
            later = own if stage.parents is None else np.concatenate([own, later], axis=1)
        return result

    def quadratic(self, vectors: Floats) -> Floats:
        """Give V C V' for k x effects, which takes only half of a solve."""
        whitened, tail = self._forward(vectors)
        if self.pattern.crossed:
            scaled = _scale_rows(self.pattern, self.roots, tail.T.copy())
            whitened.append(lapack.dtrtrs(self.lower, scaled, lower=True)[0].T)
        flat = (white.reshape(len(vectors), -1) for white in whitened)
        return np.asarray(sum(np.dot(white, white.T) for white in flat))

    def _forward(self, vectors: Floats) -> tuple[list[Floats], Floats]:
        """Forward substitution: each stage's result, and what is left for the crossed block."""
        whitened, tail, taken = [], vectors[:, self.pattern.tail], None
        for step in self.steps:
            stage, width = step.stage, len(step.strip)
            own = self.pattern.view(vectors, stage.factor)
            own = own if taken is None else own - taken[:, :width]
            whitened.append(product(own, transpose(step.whitener)))
            if stage.links is not None:
                tail = tail - stage.links.transposed(step.white_linked, whitened[-1])
            if stage.parents is not None:
                more = product(whitened[-1], step.white_later)
                taken = stage.parents.totals(more if taken is None else more + taken[:, width:])
        return whitened, tail

    def selected_inverse(self) -> SelectedInverse:
        """Give C on the pattern of Z'WZ, working back from the crossed block."""
        crossed, blocks, slopes = self._crossed_inverse()
        nested = linked = np.empty(0)
        for step in reversed(self.steps):
            nested, linked, slope = _extend_inverse(step, nested, linked, crossed)
            width = len(step.strip)
            blocks[step.stage.factor], slopes[step.stage.factor] = nested[:width, :width], slope
        factors = range(len(self.roots))
        return SelectedInverse(
            self.pattern,
            nested,
            linked,
            crossed,
            tuple(blocks[factor] for factor in factors),
            tuple(slopes[factor] for factor in factors),
        )

    def _crossed_inverse(self) -> tuple[Floats, dict[int, Floats], dict[int, Floats]]:
        pattern = self.pattern
        if not pattern.crossed:
            return self.lower, {}, {}
        spherical = _mirrored(lapack.dpotri(self.lower, lower=True)[0].T)
        unexplained = {
            f: _level_blocks(pattern, f, spherical).sum(axis=-1) for f in pattern.crossed
        }
        inverse = _scale_square(pattern, [root.T for root in self.roots], spherical)
        blocks, slopes = {}, {}
        for factor in pattern.crossed:
            span, root = pattern.span_in_tail(factor), self.roots[factor]
            width, levels = len(root), pattern.levels[factor]
            blocks[factor] = _level_blocks(pattern, factor, inverse).copy()
            total = _level_blocks(pattern, factor, self.reduced).sum(axis=-1)
            if np.linalg.eigvalsh(root.T @ total @ root)[0] > _FAINT * levels:
                undo = np.linalg.inv(root)
                slopes[factor] = undo.T @ (levels * np.eye(width) - unexplained[factor]) @ undo
            else:
                rows = self.reduced[span]
                explained = (rows @ inverse).reshape(width, -1) @ rows.reshape(width, -1).T
                slopes[factor] = total - explained
        return inverse, blocks, slopes


def factorise_groups(gram: GroupedGram, roots: Sequence[Floats]) -> GroupedCholesky | None:
    """Factorise, given each factor's Lambda. Gives None if the matrix is not positive definite."""
    pattern, nested, linked = gram.pattern, gram.nested, gram.linked
    reduced, steps, log_determinant = gram.crossed.copy(), [], 0.0
    for stage in pattern.chain:
        root = roots[stage.factor]
        width = len(root)
        spherical = identity_plus(root, nested[:width, :width])
        solved = cholesky_solve(spherical, root.T[:, :, None].repeat(nested.shape[-1], axis=-1))
        if solved is None:
            return None
        whitener, log_determinant = solved[0], log_determinant + solved[1]
        later = product(whitener, nested[:width, width:])
        white_linked = own_linked = linked[:width]
        if stage.links is not None:
            white_linked = _times_links(stage, whitener, own_linked)
            stage.links.subtract_square(white_linked, reduced)
        steps.append(Eliminated(stage, nested[:width], own_linked, whitener, later, white_linked))
        if stage.parents is not None:
            nested = stage.parents.totals(nested[width:, width:] - product(transpose(later), later))
        if stage.parent_links is not None:
            explained = _times_links(stage, transpose(later), white_linked)
            linked = stage.parent_links.totals(linked[width:] - explained)

    lower = reduced
    if pattern.crossed:
        matrix = _scale_square(pattern, roots, _mirrored(reduced).copy())
        matrix[np.diag_indices_from(matrix)] += 1
        lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            return None
        log_determinant += 2 * float(np.log(lower.diagonal()).sum())
    return GroupedCholesky(pattern, roots, steps, reduced, lower, log_determinant)


def _extend_inverse(
    step: Eliminated, nested: Floats, linked: Floats, crossed: Floats
) -> tuple[Floats, Floats, Floats]:
    """Add a stage to the selected inverse of the later ones, and give the stage's slope.

    With A its own block, B the rest of its strip, K = (A + Sigma^-1)^-1 and C the later inverse,
    the stage's blocks are K + K B C B' K and -K B C. The slope is the sum over its levels of
    A - A K A - (I - A K) B C B' (I - K A), which has no need of Sigma^-1.
    """
    stage, width = step.stage, len(step.strip)
    white_own, rest = product(step.whitener, step.strip[:, :width]), step.strip[:, width:]
    alone = product(transpose(step.whitener), step.whitener)
    slope = step.strip[:, :width].sum(axis=-1) - total_square(white_own)
    if stage.parents is None and stage.links is None:
        return alone, step.linked, slope

    # B C has a part beside the later stages and a part on the links.
    nested = rest[:0] if stage.parents is None else stage.parents.spread(nested)
    beside, on_links, middle = product(rest, nested), step.linked, np.zeros_like(alone)
    if stage.links is not None:
        on_links = stage.links.selected_product(step.linked, crossed)
        if stage.parent_links is not None:
            linked = stage.parent_links.spread(linked)
            on_links += _times_links(stage, rest, linked)
            beside += _link_products(stage, step.linked, linked)
        middle = _link_products(stage, on_links, step.linked)
        on_links = -_times_links(stage, alone, on_links)
    middle += product(beside, transpose(rest))

    left_over = np.eye(width)[:, :, None] - product(transpose(white_own), step.whitener)
    slope -= np.einsum("ijl,kjl->ik", product(left_over, middle), left_over)
    own, beside = alone + product(product(alone, middle), alone), -product(alone, beside)
    nested = np.concatenate([np.hstack([own, beside]), np.hstack([transpose(beside), nested])])
    return nested, on_links if stage.parent_links is None else np.vstack([on_links, linked]), slope


def _times_links(stage: Stage, matrices: Floats, values: Floats) -> Floats:
    """Multiply each link's values by its level's matrix."""
    assert stage.links is not None
    return np.asarray(np.einsum("ijl,jl->il", matrices.take(stage.links.levels, axis=-1), values))


def _link_products(stage: Stage, a: Floats, b: Floats) -> Floats:
    """Give the sum of a b' over each level's links."""
    assert stage.links is not None
    return sums_by(stage.links.levels, stage.links.shape[0], a[:, None] * b)


def _level_blocks(pattern: Pattern, factor: int, square: Floats) -> Floats:
    """Give effects x effects x levels: a crossed factor's diagonal blocks."""
    span, shape = pattern.span_in_tail(factor), (pattern.widths[factor], pattern.levels[factor])
    return square[span, span].reshape(2 * shape).diagonal(axis1=1, axis2=3)


def _scale_rows(pattern: Pattern, roots: Sequence[Floats], matrix: Floats) -> Floats:
    """Overwrite a matrix, which has a row for each crossed effect, with Lambda' matrix."""
    for factor in pattern.crossed:
        rows, root = matrix[pattern.span_in_tail(factor)], roots[factor]
        if len(root) == 1:
            rows *= root[0, 0]
        else:
            rows[:] = (root.T @ rows.reshape(len(root), -1)).reshape(rows.shape)
    return matrix


def _scale_square(pattern: Pattern, roots: Sequence[Floats], square: Floats) -> Floats:
    """Overwrite a square with Lambda' square Lambda."""
    if (root := roots[pattern.crossed[0]]).size == len(pattern.crossed) == 1:
        square *= root[0, 0] ** 2
        return square
    return _scale_rows(pattern, roots, _scale_rows(pattern, roots, square).T).T


def _mirrored(square: Floats) -> Floats:
    """Overwrite the lower triangle with the upper, in strips that stay in the cache."""
    below = np.tri(min(len(square), _STRIP), k=-1, dtype=bool)
    for start in range(0, len(square), _STRIP):
        own, later = slice(start, start + _STRIP), slice(start + _STRIP, None)
        corner = square[own, own]
        np.copyto(corner, corner.T, where=below[: len(corner), : len(corner)])
        square[later, own] = square[own, later].T
    return square
