"""Sandwich covariances, as R's sandwich package defines them.

Scores are summed in the coordinates in which the information is the identity. Squaring them in
the model's own would lose twice as many digits when columns are close to dependent.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg, sparse

from glmkit.arrays import Floats, Mask
from glmkit.core.covariance import Corner, Covariance, diagonal_matrix
from glmkit.core.model import Model
from glmkit.core.predictors import combined
from glmkit.design.block import Block
from glmkit.design.layout import Coding, Combination
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.inference.clusters import Clusters
from glmkit.inference.influence import leverage
from glmkit.inference.unmeasured import within_one_cluster, without_scores
from glmkit.linalg.inverse import Inverse
from glmkit.solvers.information import level_columns
from glmkit.sources.source import MemorySource, add

MAX_SERIAL_COLUMNS = 2_000
MAX_CLUSTER_CELLS = 200_000_000
_SERIAL_CELLS = 2_000_000  # repeated scores that are written out at a time
ONE_CLUSTER = "a single cluster, as when the clusters are also a term"
ONE_ROW = "a level with one row or one outcome"


@dataclass(frozen=True, eq=False)
class _Scores:
    """What turns blocks into scores in those coordinates. It holds no rows of its own."""

    inverse: Inverse
    roots: list[Combination]
    levels: sparse.csr_array | None  # the absorbed factor's cells, part by part, x parameters
    parts: int
    by_row: Callable[[Block], list[Floats]]
    prior: Floats | float = 0.0  # a penalty's share of the meat, which allows for its bias

    @classmethod
    def at(cls, model: Model, dense: bool = False) -> "_Scores":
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


def _by_rows(
    model: Model, scores: _Scores, core: Floats, cross: Floats | float, corner: Corner
) -> Covariance:
    """Make a covariance for which each row is a unit."""
    unmeasured = without_scores(
        model, scores.inverse, core + scores.prior, _level_variances(corner)
    )
    return flagged(scores.covariance(core, cross, corner), unmeasured, ONE_ROW)


def heteroskedastic(model: Model, kind: str) -> Covariance:
    """Give HC0, HC1, HC2 or HC3."""
    scores = _Scores.at(model)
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
                if hats is None:
                    rest = 1 - own[rows] * np.einsum("ij,ij->i", whitened, whitened)
                else:
                    rest = 1 - hats[rows]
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
    scale = _small_sample(model, 0) if kind == "HC1" else 1.0
    if scores.levels is None:
        return _by_rows(model, scores, scale * core, 0.0, ())
    corner = sparse.csr_array(_cell_root(squares) @ scores.levels)
    cross = scale * (scores.levels.T @ cross)
    return _by_rows(model, scores, scale * core, cross, ((scale, corner),))


def _by_level(scores: _Scores, block: Block, each: list[Floats]) -> tuple[Floats, Floats]:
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


def _small_sample(model: Model, lost: int) -> float:
    """Give n / (n - p), less some observations. Separated rows and their columns take no part."""
    source, limit = model.problem.source, model.solution.limit
    intercepts = len(model.solution.auxiliary) if model.has_implicit_intercept else 0
    if limit is None:
        used = min(model.solution.rank, model.solution.df)  # a penalty makes it fewer
        return (model.nobs - lost) / (model.nobs - used - intercepts or math.nan)
    informative = model.informative(source.layout)
    rows = source.sum(lambda block: float(informative(block).sum()))
    return (rows - lost) / (rows - int(limit.finite.sum()) - intercepts or math.nan)


class _Totals(NamedTuple):
    """The summed scores of some clusters."""

    keys: NDArray[np.uint64]
    dense: Floats  # clusters x rank
    cells: Coding  # clusters x cells of the absorbed factor, or None

    def joined(self, other: "_Totals") -> "_Totals":
        if self.keys is other.keys:
            return _Totals(self.keys, *add(self[1:], other[1:]))
        codes, keys = pd.factorize(np.append(self.keys, other.keys))
        count = len(codes)
        pool = sparse.csc_array((np.ones(count), codes, np.arange(count + 1)), (len(keys), count))
        cells = (
            None if self.cells is None else pool @ sparse.vstack([self.cells, other.cells], "csr")
        )
        return _Totals(np.asarray(keys), pool @ np.vstack([self.dense, other.dense]), cells)


def clustered(
    model: Model, keys_of: Callable[[MemorySource], list[Clusters]], columns: list[str], kind: str
) -> tuple[Covariance, list[int]]:
    """Give the covariance for clusters in one or two ways, and the number of clusters in each."""
    scores, separated = _Scores.at(model), model.solution.limit is not None
    informative = model.informative(model.problem.source.layout)

    def merge(a: list[_Totals], b: list[_Totals]) -> list[_Totals]:
        return [one.joined(other) for one, other in zip(a, b, strict=True)]

    def of_portion(rows: MemorySource) -> list[_Totals]:
        ways = keys_of(rows)
        if len(ways) == 2:  # rows that share both clusters would count twice
            ways.append(ways[0].crossed(ways[1]))

        def by_cluster(block: Block) -> list[_Totals]:
            each = scores.by_row(block)
            return [_totals(scores, block, each, way) for way in ways]

        all_count = rows.blocks[0].weights is None and not (separated or rows.changes)
        counted = None if all_count else rows.values(informative) > 0
        return [
            _occupied(totals, way, counted)
            for totals, way in zip(rows.sum(by_cluster, merge), ways, strict=True)
        ]

    def finish(ways: list[_Totals]) -> tuple[Covariance, list[int], list[Floats]]:
        counts = [len(way.keys) for way in ways]
        if min(counts) < 2:
            raise DataError("cluster= puts every row in one cluster. It needs at least two.")
        core, cross, corner = np.zeros((scores.rank, scores.rank)), 0.0, []
        meats = [np.dot(way.dense.T, way.dense) for way in ways]
        for way, meat, count, sign in zip(ways, meats, counts, (1, 1, -1), strict=False):
            size = min(counts) if model.follows_fixest else count
            weight = sign * scale * size / (size - 1)
            core += weight * meat
            if way.cells is not None:
                corner.append((weight, sparse.csr_array(way.cells @ scores.levels)))
                cross += weight * (corner[-1][1].T @ way.dense)
        return scores.covariance(core, cross, tuple(corner)), counts[:2], meats[:2]

    scale = _small_sample(model, 1) if kind == "HC1" else 1.0
    found, counts, meats = model.problem.source.portions(of_portion, merge, columns, finish)

    def marks(way: int, rows: MemorySource) -> Floats:
        return keys_of(rows)[way].marks()

    inverse, extra = scores.inverse, scores.inverse.extra
    axes = [
        within_one_cluster(model, inverse, meat, partial(marks, way), columns)
        for way, meat in enumerate(meats)
    ]
    if extra is not None:
        squares = [np.asarray(part.power(2).sum(axis=0)) for _, part in found.corner[:2]]
        extra = np.where(np.min(squares, axis=0) <= 1e-9 * model.dispersion * extra, extra, 0.0)
    unmeasured = Inverse(inverse.root @ linalg.orth(np.hstack(axes), 1e-6), extra)
    return replace(flagged(found, unmeasured), df=min(counts) - 1), counts


def within_groups(model: Model, covariance: Covariance, meat: Floats, grouping: int) -> Covariance:
    """Withhold the errors that rest on one group, for a model with clusters of its own."""
    keys = np.arange(len(model.design.groupings[grouping].levels), dtype=np.uint64)

    def marks(rows: MemorySource) -> Floats:
        codes = np.concatenate(rows.each(lambda block: block.groupings[grouping].codes))
        return Clusters(codes, pd.util.hash_array(keys)).marks()

    axes = within_one_cluster(model, covariance.inverse, meat, marks, [])
    return flagged(covariance, Inverse(covariance.inverse.root @ axes))


def _occupied(totals: _Totals, way: Clusters, counted: Mask | None) -> _Totals:
    """Leave out the clusters that have no row of positive weight, which must not be counted."""
    seen = np.zeros(len(way.keys), bool)
    seen[way.codes if counted is None else way.codes[counted]] = True
    if seen.all():
        return totals
    kept = np.flatnonzero(np.isin(totals.keys, way.keys[seen]))
    return _Totals(
        totals.keys[kept], totals.dense[kept], None if totals.cells is None else totals.cells[kept]
    )


def _totals(scores: _Scores, block: Block, each: list[Floats], way: Clusters) -> _Totals:
    codes, distinct = way.codes[block.start : block.start + len(block)], way.keys
    if len(distinct) > len(block):  # most clusters are in other tiles
        codes, own = pd.factorize(codes)
        distinct = distinct[own]
    groups, count = codes.astype(np.int32), len(distinct)
    if count * scores.rank > MAX_CLUSTER_CELLS:
        raise LimitError(
            f"{count:,} clusters times {scores.rank:,} coefficients is past the limit of "
            f'{MAX_CLUSTER_CELLS:,}. If each row is its own cluster, use vcov="HC1".'
        )
    pairs = zip(each, scores.roots, strict=False)
    dense = sum(block.totals(score, groups, count, root) for score, root in pairs)
    cells = None
    if scores.levels is not None:
        shape, places = (
            (count, block.layout.groups[-1].cells),
            (groups, block.codes[-1].astype(np.int32)),
        )
        by_part = [sparse.csr_array((score, places), shape) for score in each[: scores.parts]]
        cells = sparse.hstack(by_part, "csr")
    return _Totals(distinct, np.asarray(dense), cells)


class _Run(NamedTuple):
    """Consecutive scores: the sum of squares of their windows' totals, and their two ends."""

    squares: Floats
    head: Floats
    tail: Floats


def _run(scores: Floats, lags: int) -> _Run:
    totals = np.cumsum(np.pad(scores, ((1, 0), (0, 0))), axis=0)
    windows = totals[lags + 1 :] - totals[: max(len(totals) - lags - 1, 0)]
    tail = scores[max(len(scores) - lags, 0) :]
    return _Run(np.dot(windows.T, windows), scores[:lags].copy(), tail.copy())


def _joined(lags: int, a: _Run, b: _Run) -> _Run:
    seam = _run(np.vstack([a.tail, b.head]), lags).squares
    head = _run(np.vstack([a.head, b.head]), lags).head
    tail = np.vstack([a.tail, b.tail])
    return _Run(a.squares + seam + b.squares, head, tail[max(len(tail) - lags, 0) :])


def _repeated(scores: Floats, copies: Floats, lags: int) -> _Run:
    """Give the run of rows that each occur many times, without writing all the copies out.

    Once a row fills a window, each further copy adds just one more such window.
    """
    written = np.minimum(copies, lags + 1).astype(int)
    batches = np.cumsum(written) * scores.shape[1] // _SERIAL_CELLS
    cuts = np.flatnonzero(np.diff(batches)) + 1
    pairs = zip(np.split(scores, cuts), np.split(written, cuts), strict=True)
    runs = (_run(rows.repeat(times, 0), lags) for rows, times in pairs)
    run, filled = reduce(partial(_joined, lags), runs), (lags + 1) * scores
    return run._replace(squares=run.squares + (filled.T * (copies - written)) @ filled)


def newey_west(model: Model, lags: int) -> Covariance:
    """Give the covariance for serial correlation in the order of the rows, with no prewhitening.

    Bartlett's weights are those of adding up the scores in every window of lags + 1 rows.
    """
    if not model.problem.source.has_fixed_order:
        raise DataError(
            "lags= needs the rows in order of time, and this Dask frame's order is not fixed: it "
            "comes from a shuffle, a join, or a sort with ties. Sort it by columns that identify "
            'the rows, as in sort_values(["time", "id"]), and fit again.'
        )
    if len(model.solution.coef) > MAX_SERIAL_COLUMNS:
        raise LimitError(
            f"Newey-West errors take up to {MAX_SERIAL_COLUMNS:,} coefficients, and the fit has "
            f"{len(model.solution.coef):,}. For a panel, use cluster= instead."
        )
    scores, join = _Scores.at(model, dense=True), partial(_joined, lags)

    def windows(block: Block) -> _Run:
        def runs(piece: Block) -> _Run:
            rows = combined(
                piece, [s / piece.occurrences for s in scores.by_row(piece)], scores.roots
            )
            return (
                _run(rows, lags) if piece.weights is None else _repeated(rows, piece.copies, lags)
            )

        return reduce(join, map(runs, block.pieces(scores.rank)))

    nothing = _run(np.zeros((lags, scores.rank)), lags)
    whole = join(join(nothing, model.problem.source.sum(windows, join)), nothing)
    return _by_rows(model, scores, whole.squares / (lags + 1), 0.0, ())
