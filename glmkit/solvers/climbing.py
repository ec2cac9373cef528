"""What Newton's method needs on rows: a measure of its steps, and a quick place to start."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block, Tables
from glmkit.linalg.gram import Gram, assemble
from glmkit.linalg.inverse import MAX_INFLATION, Inverse
from glmkit.linalg.rank import Rank, find_rank
from glmkit.solvers.newton import Ascent, Point, maximise
from glmkit.solvers.pilot import sample_of
from glmkit.solvers.task import refuse_overflow
from glmkit.sources.source import Source, add

T = TypeVar("T")
RowFilter = Callable[[Block], Mask]

_ITERATIONS = 150
_SAMPLED = 16_000  # rows; with fewer, a pass costs about as much in calls as in arithmetic
_FEW_CELLS = 100  # the tables of more would cost too much to add up piece by piece
_NEGLIGIBLE = 2e-6  # a move in the predictors, which changes the errors by less than that share
_SETTLED = 1e5  # the rows' total variance; on the way to infinity it passes 1e6


def counted(block: Block) -> Mask:
    """Mark the rows that have a weight."""
    return block.copies > 0


@dataclass(frozen=True, eq=False)
class Squares:
    """X'X over some of the rows, with no weights."""

    source: Source
    rows: RowFilter
    gram: Gram
    count: float

    @classmethod
    def of(cls, source: Source, rows: RowFilter) -> "Squares":
        def tables(block: Block) -> Tables:
            chosen = rows(block)
            return block.tables(None if chosen.all() else chosen.astype(float))

        sums = source.sum(tables)
        gram = assemble(source.layout, sums)
        if not np.isfinite(gram.diagonal()).all():
            raise refuse_overflow()
        return cls(source, rows, gram, sums.numbers[0, 0])

    @property
    def sizes(self) -> Floats:
        """The root mean square of each column."""
        return np.sqrt(self.gram.diagonal() / self.count)

    def rank(self, free: Mask) -> Rank:
        """Find the columns of one part that these rows can tell apart."""
        rows = self.rows
        return find_rank(self.gram, free, self.source, lambda b: rows(b).astype(float), self.count)

    def flattened(self, free: Mask, held: Floats, part: int = 0) -> Floats:
        """Give the coefficients that bring a predictor nearest to 0, given `held` and offsets."""
        layout, rows = self.source.layout, self.rows
        coef = layout.expand(held)
        sums = self.source.sum(
            lambda block: block.transposed(block.predictor(coef, part) * rows(block))
        )
        if not (totals := layout.contract(sums)).any():
            return held
        return held - self.rank(free).inverse.solve(totals)

    def centred(self, directions: Floats, rank: Rank) -> Floats | None:
        """Take from some directions what a rank's columns explain, or give None if that is not
        so nearly all of one as to cost digits."""
        rest = directions - rank.inverse.solve(self.gram.times(directions))
        is_close = self.mean_squares(directions) > MAX_INFLATION * self.mean_squares(rest)
        return rest if is_close.any() else None

    def mean_squares(self, vectors: Floats) -> Floats:
        """Give the mean square of X v for each column v, which must lie in one part."""
        matrix, columns, absorbed = self.gram
        dense = vectors[columns]
        total = (dense * (matrix @ dense)).sum(axis=0)
        if absorbed is not None:
            levels = vectors[absorbed.columns]
            total += absorbed.diagonal @ levels**2 + 2 * (levels * (absorbed.cross @ dense)).sum(0)
        return np.asarray(np.abs(total) / (self.count or 1))

    def variance(self, inverse: Inverse, part: Mask) -> float:
        """Give the variance of a part's linear predictor, averaged over the rows."""
        dense = self.mean_squares(inverse.root[: len(part)] * part[:, None]).sum()
        if inverse.extra is None:
            return float(dense)
        levels = (inverse.extra[: len(part)] * part) @ self.gram.diagonal()
        return float(dense + levels / self.count)

    def is_settled(self, inverse: Inverse, parts: Sequence[Mask], weight: float) -> bool:
        """Tell whether the predictors vary too little for any to be on its way to infinity."""
        return inverse.accurate and all(
            self.variance(inverse, p) * weight < _SETTLED for p in parts
        )


def climb(
    evaluate: Callable[[Floats], Point],
    start: Floats,
    enough: float,
    size: Callable[[Floats], float],
) -> Ascent:
    """Take Newton's steps, given the `size` of the move that one makes in the predictors."""
    stride = _Stride(size, enough, max(2.0, size(start) / 4), start, start)

    def unless_arrived(parameters: Floats) -> Point:
        return stride.arrival or evaluate(parameters)

    return maximise(
        unless_arrived, start, enough, stride.longest, _ITERATIONS, propose=stride.propose
    )


@dataclass(eq=False)
class _Stride:
    """The length of the steps: a trust region, since far out a likelihood is flat.

    On the way to a supremum at infinity each step gains 1/e of the last, and then several are
    taken in one leap.
    """

    size: Callable[[Floats], float]
    enough: float
    reach: float
    before: Floats  # where the last step began
    expected: Floats  # where it ends, unless it was halved
    gain: float = math.inf
    leap: float = 1.0
    arrival: Point | None = None  # where a last step ends that is too short to be worth a pass

    def propose(self, parameters: Floats, point: Point) -> Floats:
        if (parameters != self.expected).any():
            self.reach = max(1.5 * self.size(parameters - self.before), self.reach / 8)
        inverse = point.invert()
        step = inverse.solve(point.score)
        gain = float(step @ point.score)
        if gain <= 100 * self.enough and self.size(step) < _NEGLIGIBLE:
            self.arrival = Point(point.value + gain / 2, 0 * point.score, lambda: inverse)
        steady = 0.8 * self.gain < gain * math.exp(self.leap) < 1.25 * self.gain
        leaps = steady and 9 * self.enough < gain < 0.05
        self.leap = min(math.log(gain / self.enough) + 0.5, 8) if leaps else 1.0
        self.gain, self.before = gain, parameters
        return step * self.leap

    def longest(self, step: Floats) -> float:
        share = min(self.reach * self.leap / (self.size(step) or 1e-9), 1.0)
        if share < 1:
            self.reach *= 2
        self.expected = self.before + share * step
        return share


def thinned(source: Source) -> Source | None:
    """Give a sample of the rows, if there are so many that its maximum is near the whole's."""
    sampled = sample_of(source) if source.size >= _SAMPLED else None
    return None if sampled is None else sampled[0]


def sum_in_pieces(source: Source, function: Callable[[Block], T]) -> T:
    """Add up a function that reads a block many times, on pieces that stay in the cache."""
    layout = source.layout
    if source.is_small or sum(group.cells for group in layout.groups) > _FEW_CELLS:
        return source.sum(function)

    def by_piece(block: Block) -> T:
        pieces = block.pieces(max(layout.height * 2 // 3, 8))
        copies = (replace(piece, numbers=np.ascontiguousarray(piece.numbers)) for piece in pieces)
        total: T = reduce(add, map(function, copies))
        return total

    return source.sum(by_piece)
