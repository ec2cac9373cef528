"""The sandwich covariance for serial correlation (Newey and West 1987)."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.predictors import combined
from glmkit.design.block import Block
from glmkit.errors import DataError, LimitError
from glmkit.inference.sandwich import Scores, by_rows

MAX_SERIAL_COLUMNS = 2_000
_SERIAL_CELLS = 2_000_000  # repeated scores that are written out at a time


class _Stretch(NamedTuple):
    """Consecutive scores: the sum of squares of their windows' totals, and their two ends."""

    squares: Floats
    head: Floats
    tail: Floats


def _stretch(scores: Floats, lags: int) -> _Stretch:
    totals = np.cumsum(np.pad(scores, ((1, 0), (0, 0))), axis=0)
    windows = totals[lags + 1 :] - totals[: max(len(totals) - lags - 1, 0)]
    tail = scores[max(len(scores) - lags, 0) :]
    return _Stretch(np.dot(windows.T, windows), scores[:lags].copy(), tail.copy())


def _joined(lags: int, a: _Stretch, b: _Stretch) -> _Stretch:
    seam = _stretch(np.vstack([a.tail, b.head]), lags).squares
    head = _stretch(np.vstack([a.head, b.head]), lags).head
    tail = np.vstack([a.tail, b.tail])
    return _Stretch(a.squares + seam + b.squares, head, tail[max(len(tail) - lags, 0) :])


def _repeated(scores: Floats, copies: Floats, lags: int) -> _Stretch:
    """Give the stretch of rows that each occur many times, without writing all the copies out.

    Once a row fills a window, each further copy adds just one more such window.
    """
    written = np.minimum(copies, lags + 1).astype(int)
    batches = np.cumsum(written) * scores.shape[1] // _SERIAL_CELLS
    cuts = np.flatnonzero(np.diff(batches)) + 1
    pairs = zip(np.split(scores, cuts), np.split(written, cuts), strict=True)
    stretches = (_stretch(rows.repeat(times, 0), lags) for rows, times in pairs)
    whole, filled = reduce(partial(_joined, lags), stretches), (lags + 1) * scores
    return whole._replace(squares=whole.squares + (filled.T * (copies - written)) @ filled)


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
    scores, join = Scores.at(model, dense=True), partial(_joined, lags)

    def windows(block: Block) -> _Stretch:
        def stretches(piece: Block) -> _Stretch:
            rows = combined(
                piece, [s / piece.occurrences for s in scores.by_row(piece)], scores.roots
            )
            return (
                _stretch(rows, lags)
                if piece.weights is None
                else _repeated(rows, piece.copies, lags)
            )

        return reduce(join, map(stretches, block.pieces(scores.rank)))

    nothing = _stretch(np.zeros((lags, scores.rank)), lags)
    whole = join(join(nothing, model.problem.source.sum(windows, join)), nothing)
    return by_rows(model, scores, whole.squares / (lags + 1), 0.0, ())
