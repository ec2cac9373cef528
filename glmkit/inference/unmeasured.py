"""The directions in which a sandwich has no variance to measure.

If some combination of the columns is zero outside one cluster, the fit makes that cluster's score
for it zero, whatever the errors were. This is so for a cluster's own dummy, and for a level that
has one row. A sandwich then leaves out that part of the variance of any estimate that involves it.

Absorbed factors hide this, as when one state is treated in a difference in differences: partialling
spreads such a column over all the rows. There the test is to fit without the unit.
"""

from collections.abc import Callable, Iterable

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.model import Model
from glmkit.design.block import Block, Tables
from glmkit.linalg.gram import assemble
from glmkit.linalg.inverse import Inverse
from glmkit.linalg.rank import find_rank
from glmkit.sources.source import MemorySource

Marks = Callable[[MemorySource], Floats]  # a few numbers of no pattern x rows, shared in a cluster

MARKS = 3
_NOTABLE = 0.01  # share of a variance, in a row that has no residual
DOMINANT = 1 / 3  # a cluster with this share of a coefficient's variance may be all that fixes it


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


def variance_shares(model: Model, inverse: Inverse) -> Callable[[Block], Floats]:
    """Make the function that gives rows x coefficients: their shares of each one's variance."""
    scaled = inverse.root @ inverse.root.T / np.sqrt(inverse.diagonal()).clip(1e-150)
    influence, working = (
        model.problem.source.layout.expand(scaled),
        model.problem.working(model.solution),
    )

    def shares(block: Block) -> Floats:
        found = block.times(influence)
        found *= found
        found *= working(block).weight[:, None]
        return found

    return shares


def lost_without(
    model: Model,
    inverse: Inverse,
    units: Iterable[Callable[[MemorySource], Mask]],
    columns: list[str],
) -> Floats:
    """Give the directions, in the coordinates of `inverse.root`, that one of these units fixes."""
    root = inverse.root
    found = [np.zeros((root.shape[1], 0))]
    for unit in units:
        values, axes = np.linalg.eigh(
            root.T @ model.problem.information_without(unit, columns) @ root
        )
        found.append(axes[:, values < 1e-8])
    return np.hstack(found)


def within_exact_rows(model: Model, inverse: Inverse) -> Floats:
    """Give the directions of a partialled problem that rest on rows with no residual."""
    shares, working = variance_shares(model, inverse), model.problem.working(model.solution)
    floor = 1e-6 * model.dispersion

    def is_suspect(block: Block) -> Floats:
        _, weight, score = working(block)
        exact = np.flatnonzero((score**2 <= floor * weight) & (weight > 0))
        found = np.zeros(len(block))
        found[exact] = (shares(block.take(exact)) > _NOTABLE).any(axis=1)
        return found

    def suspects(rows: MemorySource) -> Mask:
        return rows.values(is_suspect) > 0

    has_some = model.problem.source.sum(lambda block: is_suspect(block).sum())
    return lost_without(model, inverse, [suspects] if has_some else [], [])
