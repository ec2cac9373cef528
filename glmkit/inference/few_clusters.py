"""Clustered errors that allow for each cluster's leverage: CR2, with its df, and CR3.

Let Z be the model matrix and e the residuals, whitened so that Z'Z = I. CR2 (Bell and McCaffrey
2002) multiplies a cluster's residuals by (I - Z_g Z_g')^(-1/2), and CR3 by the whole inverse. Both
are unchanged by a rotation of the cluster's rows, so a QR decomposition first cuts those down to
one more than the columns, and no matrix as large as a cluster is ever formed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.problem import lacks
from glmkit.design.block import Block
from glmkit.design.layout import Coding
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.inference.clusters import Clustering
from glmkit.inference.sandwich import flagged
from glmkit.linalg.inverse import Inverse
from glmkit.sources.grouped import Runs
from glmkit.sources.source import MemorySource

POWERS = {"HC2": 0.5, "HC3": 1.0}
FEW = 30  # clusters
MAX_CELLS = 100_000_000
_FULL_LEVERAGE = 1e-9  # of 1 - leverage
_BATCH = 2**21  # numbers in a temporary array


class ClusterRows(NamedTuple):
    """Rows of [Z e] with their clusters' keys, in parts that have yet to be put together."""

    keys: Sequence[NDArray[Any]]
    rows: Sequence[Floats]

    def joined(self, other: "ClusterRows") -> "ClusterRows":
        """Add more rows, and reduce them whenever their number has doubled."""
        both = ClusterRows([*self.keys, *other.keys], [*self.rows, *other.rows])
        return both.reduced() if sum(map(len, both.keys)) > 2 * len(both.keys[0]) else both

    def reduced(self) -> "ClusterRows":
        """Rotate each cluster into no more rows than columns. A cluster's rows come together."""
        keys = np.concatenate(self.keys)
        order = np.argsort(keys, kind="stable")
        runs, width = Runs.of(keys[order]), self.rows[0].shape[1]
        if (cells := np.minimum(runs.sizes, width).sum() * width) > MAX_CELLS:
            raise LimitError(
                f"With {len(runs):,} clusters and {width - 1:,} coefficients, this needs "
                f'{cells:,} numbers, and the limit is {MAX_CELLS:,}. Use vcov="HC1".'
            )
        rows = np.concatenate(self.rows)
        new_keys, new_rows = [keys[:0]], [rows[:0]]
        for members in (order[places] for places in runs.by_size()):
            own = rows[members]
            own = np.asarray(np.linalg.qr(own, mode="r")) if members.shape[1] > width else own
            new_keys.append(np.repeat(keys[members[:, 0]], own.shape[1]))
            new_rows.append(own.reshape(-1, width))
        return ClusterRows([np.concatenate(new_keys)], [np.concatenate(new_rows)])


@dataclass(frozen=True, eq=False)
class Leverages:
    """Each cluster's rows, rotated so that its block of the hat matrix is diagonal."""

    root: Floats  # from whitened coordinates to the coefficients
    runs: Runs
    z: Floats  # columns x rows
    residuals: Floats

    @classmethod
    def of(cls, clusters: ClusterRows, root: Floats) -> "Leverages":
        (keys,), (rows,) = clusters.reduced()
        runs = Runs.of(keys)
        for members in runs.by_size():
            own = rows[members]
            axes = np.linalg.eigh(own[..., :-1] @ own[..., :-1].transpose(0, 2, 1))[1]
            rows[members] = axes.transpose(0, 2, 1) @ own
        return cls(root, runs, rows[:, :-1].T, rows[:, -1])

    @cached_property
    def inflation(self) -> Floats:
        """1 / (1 - leverage), or 0 where a cluster alone fixes a coefficient, as its dummy does.

        That is the Moore-Penrose inverse of Pustejovsky and Tipton (2018).
        """
        rest = 1 - np.einsum("ij,ij->j", self.z, self.z)
        return np.where(rest > _FULL_LEVERAGE, 1 / np.maximum(rest, _FULL_LEVERAGE), 0.0)

    def meat(self, kind: str) -> Floats:
        """Give the sum of squares of the clusters' adjusted scores."""
        scores = self.runs.sum(self.z * (self.residuals * self.inflation ** POWERS[kind]))
        return np.asarray(np.dot(scores, scores.T))

    def each(self, rows: Coding) -> Floats:
        """Give Satterthwaite's degrees of freedom of each contrast's CR2 variance.

        That variance is a sum of squares of one term for each cluster. If the working model holds,
        they have a covariance P, and the df are trace(P)^2 / trace(P^2).
        """
        contrasts = rows @ self.root[: rows.shape[1]]
        step = max(_BATCH // (len(self.z) * len(self.runs) + len(self.residuals)), 1)
        df = np.empty(len(contrasts))
        for start in range(0, len(contrasts), step):
            loads, shared = self._loads(contrasts[start : start + step])
            own = self.runs.sum(loads**2)
            squares = (own**2).sum(axis=1) + _between_clusters(shared, shared, shared, shared)
            with np.errstate(invalid="ignore"):
                df[start : start + step] = own.sum(axis=1) ** 2 / squares
        return df

    def joint(self, rows: Coding) -> float:
        """Give the denominator's df of Tipton and Pustejovsky's (2015) Hotelling test.

        It matches the total variance of the contrasts' CR2 covariance with a Wishart's.
        """
        contrasts, count = rows @ self.root[: rows.shape[1]], rows.shape[0]
        loads = self._loads(contrasts)[0]
        try:
            contrasts = np.linalg.solve(np.linalg.cholesky(np.dot(loads, loads.T)), contrasts)
        except np.linalg.LinAlgError:
            return np.nan
        loads, shared = self._loads(contrasts)
        variance, trace = 0.0, self.runs.sum((loads**2).sum(axis=0))
        for load, one in zip(loads, shared[:, None], strict=True):
            variance += (self.runs.sum(load * loads) ** 2).sum()
            variance += _between_clusters(one, shared, shared, one).sum()
            variance += _between_clusters(one, one, shared, shared).sum()
        df = count * (count + 1) / (variance + trace @ trace) - count + 1
        return float(df) if df > 0 else np.nan

    def _loads(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Give each row's weight in each contrast, and the vectors b with P_gh = -b_g'b_h."""
        loads = np.dot(contrasts, self.z) * (self.inflation > 0)
        inflated = (loads * np.sqrt(self.inflation)).T
        shared = [inflated[rows].swapaxes(1, 2) @ self.z.T[rows] for rows in self.runs.by_size()]
        return loads, np.ascontiguousarray(np.concatenate(shared).swapaxes(0, 1))


def _between_clusters(a: Floats, b: Floats, c: Floats, d: Floats) -> Floats:
    """Sum (a_g'b_h)(c_g'd_h) over clusters g != h. Each is contrasts x clusters x columns."""
    clusters, columns = a.shape[1:]
    if clusters <= max(columns, 32):
        products = (a @ b.swapaxes(1, 2)) * (c @ d.swapaxes(1, 2))
        return np.asarray((products * (1 - np.eye(clusters))).sum(axis=(1, 2)))
    every = ((a.swapaxes(1, 2) @ c) * (b.swapaxes(1, 2) @ d)).sum(axis=(1, 2))
    return np.asarray(every - ((a * b).sum(axis=2) * (c * d).sum(axis=2)).sum(axis=1))


def pointer(clusters: int) -> tuple[str, ...]:
    """Give the note for a plain clustered covariance that rests on few clusters."""
    if clusters >= FEW:
        return ()
    return (
        f"Note: with only {clusters} clusters these errors tend to be too small. "
        'Use vcov="HC2" for CR2 errors, which allow for that.',
    )


def adjusted(clusters: ClusterRows, inverse: Inverse, kind: str, by: str) -> Covariance:
    """Give CR2 or CR3, from rows in the coordinates of the inverse's root."""
    leverages = Leverages.of(clusters, inverse.root)
    count, is_cr2 = len(leverages.runs), kind == "HC2"
    if count < 2:
        raise DataError("cluster= puts every row in one cluster. It needs at least two.")
    label = f"clustered ({kind.replace('HC', 'CR')}) by {by} ({count:,} clusters)"
    found = Covariance(
        inverse,
        count - 1,
        half=inverse.root @ leverages.meat(kind) / 2,
        label=f"{label}, with Satterthwaite's df" if is_cr2 else label,
        contrast_df=leverages if is_cr2 else None,
        hotelling=is_cr2,
    )
    return flagged(found, Inverse(inverse.root @ leverages.z[:, leverages.inflation == 0]))


def by_clustering(model: Model, clustering: Clustering, kind: str) -> Covariance:
    """Give CR2 or CR3 for a generalized linear model, with the working weights as known."""
    problem = model.problem
    if len(clustering.ways) > 1:
        raise GlmkitError(f'vcov="{kind}" takes one way of clustering. For two, use "HC1".')
    if not problem.has_leverage or model.penalty_variances() is not None:
        raise lacks("each cluster's leverage", 'Use cluster= with vcov="HC0" or "HC1".')
    inverse, working = problem.information(model.solution).dense(), problem.working(model.solution)
    rank = inverse.root.shape[1]
    root = problem.source.layout.expand(inverse.root[: problem.source.layout.width])

    def portion_rows(rows: MemorySource) -> ClusterRows:
        (clusters,) = clustering.of_rows(rows)

        def whitened(piece: Block) -> ClusterRows:
            _, weight, score = working(piece)
            used = np.flatnonzero(weight)
            roots = np.sqrt(weight[used])
            own = np.column_stack([piece.times(root)[used] * roots[:, None], score[used] / roots])
            return ClusterRows([clusters.keys[clusters.codes[piece.start + used]]], [own])

        def in_pieces(block: Block) -> ClusterRows:
            return reduce(ClusterRows.joined, map(whitened, block.pieces(rank))).reduced()

        return rows.sum(in_pieces, ClusterRows.joined)

    found = problem.source.portions(portion_rows, ClusterRows.joined, clustering.columns)
    return adjusted(found, inverse, kind, clustering.labels[0])
