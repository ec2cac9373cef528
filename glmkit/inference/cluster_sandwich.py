"""The sandwich covariance for clusters (Liang and Zeger 1986), in one way or two."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg, sparse

from glmkit.arrays import Floats, Integers, Mask
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.predictors import combined
from glmkit.design.block import Block
from glmkit.design.layout import Coding
from glmkit.errors import DataError, LimitError
from glmkit.inference.clusters import Clusters
from glmkit.inference.sandwich import Scores, flagged, small_sample
from glmkit.inference.unmeasured import DOMINANT, lost_without, variance_shares, within_one_cluster
from glmkit.linalg.inverse import Inverse
from glmkit.sources.source import MemorySource, add

MAX_CLUSTER_CELLS = 200_000_000


class _Totals(NamedTuple):
    """The summed scores of some clusters."""

    keys: NDArray[np.uint64]
    dense: Floats  # clusters x rank
    cells: Coding  # clusters x cells of the absorbed factor, or None
    shares: Floats  # clusters x coefficients, of their variances; no columns unless partialled

    def joined(self, other: "_Totals") -> "_Totals":
        """Pool those of two partitions."""
        codes, keys = pd.factorize(np.append(self.keys, other.keys))
        pool = _pooling(codes, len(keys))
        cells = (
            None if self.cells is None else pool @ sparse.vstack([self.cells, other.cells], "csr")
        )
        dense, shares = np.vstack([self.dense, other.dense]), np.vstack([self.shares, other.shares])
        return _Totals(np.asarray(keys), pool @ dense, cells, pool @ shares)

    @property
    def dominant(self) -> NDArray[np.uint64]:
        """The keys of the clusters that may be all that fixes some coefficient."""
        return self.keys[(self.shares > DOMINANT).any(axis=1)]


class _TileTotals(NamedTuple):
    """Sums for a run of a way's clusters, or single rows with the cluster of each."""

    way: Clusters
    places: slice | Integers
    dense: Floats
    shares: Floats
    cells: Coding  # for all the clusters

    def for_all(self) -> _Totals:
        keys = self.way.keys
        if isinstance(self.places, slice) and len(self.dense) == len(keys):
            return _Totals(keys, self.dense, self.cells, self.shares)
        dense, shares = (np.zeros((a.shape[1], len(keys))).T for a in (self.dense, self.shares))
        self._add_to(dense, shares)
        return _Totals(keys, dense, self.cells, shares)

    def plus(self, other: "_TileTotals") -> "_TileTotals":
        """Add in place, or each tile would cost as much as there are clusters."""
        _, dense, cells, shares = self.for_all()
        other._add_to(dense, shares)
        return _TileTotals(self.way, slice(None), dense, shares, add(cells, other.cells))

    def _add_to(self, *totals: Floats) -> None:
        for total, own in zip(totals, (self.dense, self.shares), strict=True):
            if isinstance(self.places, slice):
                total[self.places] += own
                continue
            for column, values in zip(total.T, own.T, strict=True):
                np.add.at(column, self.places, values)


def _pooling(codes: Integers, count: int) -> sparse.csc_array:
    """Give the matrix that adds up the rows that have each code."""
    rows = len(codes)
    return sparse.csc_array((np.ones(rows), codes, np.arange(rows + 1)), (count, rows))


def clustered(
    model: Model, keys_of: Callable[[MemorySource], list[Clusters]], columns: list[str], kind: str
) -> tuple[Covariance, list[int]]:
    """Give the covariance for clusters in one or two ways, and the number of clusters in each."""
    scores, separated = Scores.at(model), model.solution.limit is not None
    informative = model.informative(model.problem.source.layout)
    shares = variance_shares(model, scores.inverse) if model.problem.is_partialled else None

    def merge(a: list[_Totals], b: list[_Totals]) -> list[_Totals]:
        return [one.joined(other) for one, other in zip(a, b, strict=True)]

    def portion_totals(rows: MemorySource) -> list[_Totals]:
        ways = keys_of(rows)
        if len(ways) == 2:  # rows that share both clusters would count twice
            ways.append(ways[0].crossed(ways[1]))

        all_count = rows.blocks[0].weights is None and not (separated or rows.changes)
        counted = None if all_count else np.empty(rows.size, bool)

        def by_cluster(block: Block) -> list[_TileTotals]:
            each, own = scores.by_row(block), None if shares is None else shares(block)
            if counted is not None:
                counted[block.start : block.start + len(block)] = informative(block) > 0
            return [_totals(scores, block, each, own, way) for way in ways]

        tiles = rows.sum(by_cluster, lambda a, b: list(map(_TileTotals.plus, a, b)))
        return [_occupied(each.for_all(), each.way, counted) for each in tiles]

    def finish(ways: list[_Totals]) -> tuple[Covariance, list[int], list[Floats], list[Any]]:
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
        suspects = [(i, key) for i, way in enumerate(ways[:2]) for key in way.dominant]
        return scores.covariance(core, cross, tuple(corner)), counts[:2], meats[:2], suspects

    scale = small_sample(model, 1) if kind == "HC1" else 1.0
    source = model.problem.source
    found, counts, meats, suspects = source.portions(portion_totals, merge, columns, finish)

    def marks(way: int, rows: MemorySource) -> Floats:
        return keys_of(rows)[way].marks()

    def members(way: int, key: np.uint64, rows: MemorySource) -> Mask:
        clusters = keys_of(rows)[way]
        return np.asarray(clusters.keys == key)[clusters.codes]

    inverse, extra = scores.inverse, scores.inverse.extra
    axes = [
        within_one_cluster(model, inverse, meat, partial(marks, way), columns)
        for way, meat in enumerate(meats)
    ]
    axes.append(lost_without(model, inverse, (partial(members, *s) for s in suspects), columns))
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
    cells = None if totals.cells is None else totals.cells[kept]
    return _Totals(totals.keys[kept], totals.dense[kept], cells, totals.shares[kept])


def _totals(
    scores: Scores, block: Block, each: list[Floats], shares: Floats | None, way: Clusters
) -> _TileTotals:
    codes, count = way.codes[block.start : block.start + len(block)].astype(np.int32), len(way.keys)
    if count * scores.rank > MAX_CLUSTER_CELLS:
        raise LimitError(
            f"{count:,} clusters times {scores.rank:,} coefficients is past the limit of "
            f'{MAX_CLUSTER_CELLS:,}. If each row is its own cluster, use vcov="HC1".'
        )
    cells = None
    if scores.levels is not None:
        shape = count, block.layout.groups[-1].cells
        entries = codes, block.codes[-1].astype(np.int32)
        by_part = [sparse.csr_array((score, entries), shape) for score in each[: scores.parts]]
        cells = sparse.hstack(by_part, "csr")
    shares = np.zeros((len(block), 0)) if shares is None else shares
    first, last = int(codes.min(initial=count - 1)), int(codes.max(initial=0))
    if last - first >= len(block):  # few of a cluster's rows are in any one tile
        by_row = combined(block, each, scores.roots)
        return _TileTotals(way, codes.astype(np.intp), by_row, shares, cells)
    codes, count = codes - first, max(last - first + 1, 0)
    pairs = zip(each, scores.roots, strict=False)
    dense = sum(block.totals(score, codes, count, root) for score, root in pairs)
    pooled = _pooling(codes, count) @ shares if shares.size else np.zeros((count, shares.shape[1]))
    return _TileTotals(way, slice(first, first + count), np.asarray(dense), pooled, cells)
