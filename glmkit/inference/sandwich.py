"""What all sandwich covariances share, and HC0 to HC3, as R's sandwich package defines them.

Scores are summed in the coordinates in which the information is the identity. Squaring them in
the model's own would lose twice as many digits when columns are close to dependent.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, row_squares
from glmkit.core.covariance import Corner, Covariance, diagonal_matrix
from glmkit.core.model import Model
from glmkit.core.predictors import combined
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.errors import GlmkitError
from glmkit.inference.influence import leverage
from glmkit.inference.unmeasured import within_exact_rows, without_scores
from glmkit.linalg.inverse import Inverse
from glmkit.solvers.information import level_columns

ONE_CLUSTER = "a single cluster, as when it alone is treated or when the clusters are also a term"
ONE_ROW = "a level with one row or one outcome"


@dataclass(frozen=True, eq=False)
class Scores:
    """What turns blocks into scores in those coordinates. It holds no rows of its own."""

    inverse: Inverse
    roots: list[Combination]
    levels: sparse.csr_array | None  # the absorbed factor's cells, part by part, x parameters
    parts: int
    by_row: Callable[[Block], list[Floats]]
    prior: Floats | float = 0.0  # a penalty's share of the meat, which allows for its bias

    @classmethod
    def at(cls, model: Model, dense: bool = False) -> "Scores":
        problem, layout = model.problem, model.problem.source.layout
        inverse, levels = problem.information(model.solution), None
        own, parts = inverse.level_root, model.design.part_columns
        if own is not None and dense:
            inverse = inverse.dense()
        elif own is not None:
            columns = level_columns(layout, parts).T.ravel()
            levels = sparse.csr_array(((own.T @ own).tocsr()[columns]) * (columns >= 0)[:, None])
        scores = problem.scores(model.solution)
        roots = model.predictors(layout).expand(inverse.root)
        penalty = model.penalty_variances()
        prior = 0.0 if penalty is None else (inverse.root.T * penalty) @ inverse.root
        return cls(inverse, roots, levels, len(parts), lambda block: list(scores(block)), prior)

    @property
    def rank(self) -> int:
        return int(self.inverse.root.shape[1])

    def covariance(self, core: Floats, cross: Floats | float, corner: Corner) -> Covariance:
        half = self.inverse.root @ (core + self.prior) / 2 + cross
        return Covariance(self.inverse, math.inf, half=half, corner=corner)


def _level_variances(corner: Corner) -> Floats | None:
    return np.asarray(corner[0][1].power(2).sum(axis=0)) if corner else None


def flagged(covariance: Covariance, unmeasured: Inverse, cause: str = ONE_CLUSTER) -> Covariance:
    """Withhold the errors that rest on scores which are zero by construction."""
    if not unmeasured.diagonal().any():
        return covariance
    note = (
        f"Note: a robust error is NaN where an estimate rests on {cause}, whose score is zero by "
        "construction, so that there is no variance to measure and no test."
    )
    return replace(covariance, unmeasured=unmeasured, notes=(note,))


def by_rows(
    model: Model, scores: Scores, core: Floats, cross: Floats | float, corner: Corner
) -> Covariance:
    """Make a covariance for which each row is a unit."""
    unmeasured = without_scores(
        model, scores.inverse, core + scores.prior, _level_variances(corner)
    )
    if model.problem.is_partialled and (axes := within_exact_rows(model, scores.inverse)).size:
        unmeasured = Inverse(np.hstack([unmeasured.root, scores.inverse.root @ axes]))
    return flagged(scores.covariance(core, cross, corner), unmeasured, ONE_ROW)


def heteroskedastic(model: Model, kind: str) -> Covariance:
    """Give HC0, HC1, HC2 or HC3."""
    scores = Scores.at(model)
    power = {"HC2": 0.5, "HC3": 1.0}.get(kind)
    weights = None if power is None else model.problem.working(model.solution)
    hat = None if power is None or scores.levels is None else leverage(model)

    def meat(block: Block) -> tuple[Floats, Floats, Floats, int]:
        each = [s / np.sqrt(block.occurrences) for s in scores.by_row(block)]
        core = 0.0
        certain = 0
        own = None if weights is None else weights(block).weight / block.occurrences
        hats = None if hat is None else hat(block)
        for piece in block.pieces(scores.rank):
            rows = slice(piece.start - block.start, piece.start - block.start + len(piece))
            if own is None or power is None:
                whitened = combined(piece, [score[rows] for score in each], scores.roots)
            else:
                whitened = piece.times(scores.roots[0])
                rest = 1 - own[rows] * row_squares(whitened) if hats is None else 1 - hats[rows]
                certain += int(np.count_nonzero(rest < 1e-10))
                each[0][rows] /= rest**power
                whitened *= each[0][rows, None]
            core += np.dot(whitened.T, whitened)
        if scores.levels is None:
            return np.asarray(core), np.zeros(0), np.zeros(0), int(certain)
        return np.asarray(core), *_by_level(scores, block, each), int(certain)

    core, cross, squares, certain = model.problem.source.sum(meat)
    if certain:
        raise GlmkitError(
            f"{kind} divides by 1 - leverage, and {certain:,} of the rows have a leverage of 1, "
            'as the only row of a level does. Use vcov="HC1", or pool such levels.'
        )
    scale = small_sample(model, 0) if kind == "HC1" else 1.0
    if scores.levels is None:
        return by_rows(model, scores, scale * core, 0.0, ())
    corner = sparse.csr_array(_cell_root(squares) @ scores.levels)
    cross = scale * (scores.levels.T @ cross)
    return by_rows(model, scores, scale * core, cross, ((scale, corner),))


def _by_level(scores: Scores, block: Block, each: list[Floats]) -> tuple[Floats, Floats]:
    """Sum the levels' scores times the dense ones, and times their own: cells x parts x parts."""
    codes, cells = block.codes[-1].astype(np.int32), block.layout.groups[-1].cells
    pairs, own = list(zip(each, scores.roots, strict=False)), each[: scores.parts]
    cross = [sum(block.totals(a * b, codes, cells, root) for b, root in pairs) for a in own]
    squares = [[np.bincount(codes, a * b, cells) for b in own] for a in own]
    return np.vstack(cross), np.transpose(squares)


def _cell_root(squares: Floats) -> sparse.csr_array:
    """Give the A, with its columns part by part, for which A'A has each cell's square."""
    values, axes = np.linalg.eigh(squares)
    roots = (axes * np.sqrt(values.clip(0))[:, None, :]).T
    return sparse.csr_array(sparse.bmat([list(map(diagonal_matrix, row)) for row in roots]))


def small_sample(model: Model, lost: int) -> float:
    """Give n / (n - p), less some observations. Separated rows and their columns take no part."""
    source, limit = model.problem.source, model.solution.limit
    intercepts = len(model.solution.auxiliary) if model.has_implicit_intercept else 0
    if limit is None:
        used = min(model.solution.rank, model.solution.df)  # a penalty makes it fewer
        return (model.nobs - lost) / (model.nobs - used - intercepts or math.nan)
    informative = model.informative(source.layout)
    rows = source.sum(lambda block: float(informative(block).sum()))
    return (rows - lost) / (rows - int(limit.finite.sum()) - intercepts or math.nan)
