"""The directions in which a sandwich has no variance to measure.

If some combination of the columns is zero outside one cluster, the fit makes that cluster's score
for it zero, whatever the errors were. This is so for a cluster's own dummy, and for a level that
has one row. A sandwich then leaves out that part of the variance of any estimate that involves it.
"""

from collections.abc import Callable

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design.block import Tables
from glmkit.linalg.gram import assemble
from glmkit.linalg.inverse import Inverse
from glmkit.linalg.rank import find_rank
from glmkit.sources.source import MemorySource

Marks = Callable[[MemorySource], Floats]  # a few numbers of no pattern x rows, shared in a cluster

MARKS = 3


def without_scores(model: Model, inverse: Inverse, meat: Floats, levels: Floats | None) -> Inverse:
    """Give the part of an inverse in which the rows' own scores are zero.

    `meat` is in the coordinates of `inverse.root`; `levels` is its diagonal for an absorbed factor.
    """
    values, axes = np.linalg.eigh(np.nan_to_num(meat))
    floor = 1e-9 * max(values.max(initial=0), model.dispersion)
    extra = inverse.extra
    if extra is not None and levels is not None:
        extra = np.where(levels <= floor * extra, extra, 0.0)
    return Inverse(inverse.root @ axes[:, values <= floor], extra)


def within_one_cluster(
    model: Model, inverse: Inverse, meat: Floats, marks: Marks, columns: list[str]
) -> Floats:
    """Give orthonormal directions, in the coordinates of `inverse.root`, that one cluster fixes.

    Few clusters also leave the meat singular, so the design decides. A combination lies in one
    cluster just when it stays in the columns' span on being multiplied by the clusters' marks.
    """
    values = np.linalg.eigvalsh(np.nan_to_num(meat))
    if not values.size or values[0] > 1e-5 * max(values[-1], model.dispersion):
        return np.zeros((len(meat), 0))
    source = model.problem.source
    informative = model.informative(source.layout)

    def weighted_tables(rows: MemorySource) -> tuple[Tables, ...]:
        drawn = marks(rows)
        powers = np.vstack([np.ones(drawn.shape[1]), (drawn**2).sum(axis=0), drawn])
        return rows.sum(
            lambda block: tuple(
                block.tables(informative(block) * each[block.start : block.start + len(block)])
                for each in powers
            )
        )

    tables = source.portions(weighted_tables, columns=columns)
    plain, squared, *marked = (assemble(source.layout, each) for each in tables)
    found = []
    for part in model.design.part_columns:
        free = part & model.solution.kept
        own = find_rank(plain, free, source, informative, tables[0].numbers[0, 0]).inverse
        products = [gram.times(own.root) for gram in marked]
        left = own.root.T @ squared.times(own.root) - sum(p.T @ own.solve(p) for p in products)
        values, axes = np.linalg.eigh(left)
        found.append(own.root @ axes[:, values < 1e-9])
    directions = np.hstack(found)
    directions = np.pad(directions, ((0, len(inverse.root) - len(directions)), (0, 0)))
    dense = slice(None) if inverse.extra is None else inverse.extra == 0
    scale = np.sqrt(inverse.diagonal()[dense, None]).clip(1e-150)
    whitened = np.linalg.lstsq(inverse.root[dense] / scale, directions[dense] / scale)[0]
    return np.asarray(np.linalg.qr(whitened)[0])
