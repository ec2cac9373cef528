"""Fisher scoring for large data, by the cheapest route to the converged maximum.

It starts from a sample, and forms X'WX only when the old one has become a poor guide; between
those passes, L-BFGS corrects the old one (Nocedal and Wright 2006, algorithm 7.4). It ends when the
estimates are within 1e-4 of their standard errors, and the errors within 1e-4 of their size.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.layout import Layout
from glmkit.linalg.inverse import MAX_INFLATION, Inverse, by_cholesky, eliminate, invert
from glmkit.linalg.rank import Rank
from glmkit.solvers.extrapolation import extrapolated
from glmkit.solvers.irls import Closing, Run, begin, irls
from glmkit.solvers.passes import Need, Pass, take_pass, typical_largest
from glmkit.solvers.pilot import Pilot, pilot_fit
from glmkit.solvers.task import Task, weights_of

TOLERANCE = 1e-4
_WEIGHT_CHANGE = 1.9 * TOLERANCE  # since X'WX was formed; the errors change by half as much at most
_SINGLE_COLUMNS = 32  # with fewer, single precision saves nothing
_SINGLE_INFLATION = 1e3  # beyond this, it leaves too few digits even for a step
_MAX_PASSES = 40
_MAX_RISES = 4  # steps that are invalid, or longer than the last
# A secant from far out can all but stop the steps, which would look like convergence. So the
# secants are forgotten if they leave less than this share of a plain step's gain.
_LEAST_GAIN = 0.2

GivesUp = Callable[[Run], bool]


def large_irls(task: Task, start: Floats | None = None, gives_up: GivesUp | None = None) -> Run:
    """Do the work of `irls`. If the short route fails, take R's, whose end is rough."""
    pilot = pilot_fit(task) if start is None else None
    if pilot is None or task.source.is_in_memory:
        scoring = _Scoring.begun(task, start, pilot)
    elif isinstance(reached := extrapolated(task, pilot, TOLERANCE), Run):
        return reached
    else:
        last, passes = reached
        scoring = _Scoring(task, last.coef, taken=last, earlier=passes - 1)
    return scoring.run(gives_up) or replace(irls(task, start, gives_up=gives_up), is_rough=True)


@dataclass(eq=False)
class _Scoring:
    """The state between passes. A step's `move` is the most that it changes a row's weight by."""

    task: Task
    coef: Floats
    need: Need = Need.EVERYTHING  # of the next pass
    inverse: Inverse = field(default_factory=lambda: Inverse(np.zeros((0, 0))))
    weight: float = math.nan  # the total of the rows'
    rank: Rank | None = None  # None until X'WX has been formed from all the rows
    may_round: bool = False  # whether single precision will do for X'WX
    secants: list[tuple[Floats, Floats]] = field(default_factory=list)  # steps, and falls in score
    taken: Pass | None = None  # the first pass, if another route has taken it already
    earlier: int = 0  # that route's other passes

    @classmethod
    def begun(cls, task: Task, start: Floats | None, pilot: Pilot | None = None) -> "_Scoring":
        if start is not None:
            return cls(task, np.where(task.free, start, task.held))
        if pilot is not None:
            coef, inverse, weight, inflation, error, *_ = pilot
            rank = None
        else:
            _, sums, rank = begin(task, None)
            inverse, weight, inflation, error = rank.inverse, rank.weight, rank.inflation, 1.0
            coef = task.held + inverse.solve(sums.score)
        may_round = task.source.layout.height >= _SINGLE_COLUMNS and inflation < _SINGLE_INFLATION
        scoring = cls(task, coef, Need.SCORE, inverse, weight, rank, may_round)
        scoring.need = scoring._next_need(error, scoring._rate(1.5 * error))
        return scoring

    def run(self, gives_up: GivesUp | None) -> Run | None:
        """Go to the maximum; give None if a step is invalid or the steps do not settle."""
        anchor: Pass | None = None  # the last pass that found everything, if X'WX is from there
        step, score = np.zeros((2, len(self.coef)))
        deviance, last_move, last_size, slow, rises = math.nan, math.inf, math.inf, 0, 0
        for count in range(1, _MAX_PASSES + 1):
            if (found := self._take_pass()) is None:
                if count == 1 or (rises := rises + 1) > _MAX_RISES:
                    break
                step = step / 2
                self.coef = self.coef - step
                continue
            deviance -= float(step @ (score + found.score))  # by the trapezium rule
            if self.need is Need.EVERYTHING:
                anchor, deviance = found, found.deviance
            elif found.gram is not None:
                anchor = None
            if found.gram is None and step @ (score - found.score) > 0:
                self.secants.append((step, score - found.score))

            score = found.score
            step, move = self._step(score)
            if not math.isfinite(move):
                break
            self.coef = self.coef + step
            size, is_current = self._in_errors(step, anchor), False
            if anchor is not None and move < 3 * _WEIGHT_CHANGE:
                change = anchor.change(self.task, self.coef, _WEIGHT_CHANGE)
                is_current = change < _WEIGHT_CHANGE
                move = move if is_current or anchor is not found else max(move, change)
                if is_current and self._error_left(size, last_size) < TOLERANCE:
                    closing = Closing(deviance - float(step @ score), anchor.pearson)
                    return replace(self._run(anchor.coef, count), closing=closing)

            rate = move / last_move
            slow, rises = (slow + 1) * (rate > 0.5), rises + (rate > 1.5)
            if gives_up is not None and slow >= 3 and self.need is not Need.SCORE:
                if gives_up(run := self._run(found.coef, count)):  # on the way to infinity
                    return run
                gives_up = None
            if rises > _MAX_RISES or slow > (15 if self.task.family.canonical_ratio is None else 6):
                break
            if found.gram is not None or count == 1:  # Newton's method squares the error
                rate = self._rate(move)
            self.need = Need.SCORE if is_current else self._next_need(move * rate, rate)
            last_move, last_size = move, size
        return None

    def _run(self, previous: Floats, passes: int) -> Run:
        assert self.rank is not None
        return Run(self.rank, self.coef, previous, self.inverse, self.earlier + passes)

    def _rate(self, move: float) -> float:
        """Guess the factor by which moves shrink, with an X'WX that is this move out of date."""
        if not self.task.source.layout.groups:
            move = min(move, 1)  # over many numeric columns, the weights' errors average out
        return move / 3 + 0.01 * (self.task.family.canonical_ratio is None)

    def _next_need(self, move: float, rate: float) -> Need:
        """Choose the next pass, given the move expected of it, and the rate at which the moves
        would shrink without a new X'WX."""
        source = self.task.source
        # The move is a guess, and one more score costs less than finding everything twice.
        if move < 0.7 * _WEIGHT_CHANGE or not source.is_in_memory:
            return Need.EVERYTHING
        if self.task.family.has_constant_weights:
            return Need.GRAM if self.rank is None else Need.SCORE
        gram_cost = _gram_cost(source.layout) / (1.5 if self.may_round else 1)
        newton = min(self._rate(move), 0.3)
        if _passes(move, rate) <= gram_cost + 1 + _passes(move * newton, newton):
            return Need.SCORE
        return Need.ROUGH_GRAM if self.may_round else Need.GRAM

    def _in_errors(self, step: Floats, anchor: Pass | None) -> float:
        """Give the largest change that a step makes to an estimate, in its standard errors."""
        dispersion = 1.0
        if not self.task.family.fixed_dispersion:
            dispersion = math.nan if anchor is None else anchor.pearson / self.task.rows
        variances = self.inverse.diagonal() * dispersion
        return math.sqrt(np.max(step**2 / variances, where=variances != 0, initial=0))

    def _error_left(self, size: float, last_size: float) -> float:
        """Estimate, with a margin, the next step's size from those of the last two."""
        if self.task.family.canonical_ratio is not None:  # scoring is Newton's method
            return size * _WEIGHT_CHANGE
        return size * (min(5 * size / last_size, 3) if last_size < math.inf else 2)

    def _take_pass(self) -> Pass | None:
        """Take the next pass, and invert X'WX if it was formed; None if the means are invalid."""
        task, rank = self.task, self.rank
        is_known = rank is not None and task.family.has_constant_weights
        precise = not self.inverse.accurate
        found = self.taken or take_pass(task, self.coef, self.need, precise, not is_known)
        gram, self.taken = found.gram, None
        if not math.isfinite(found.score.sum() + (0 if gram is None else gram.matrix.trace())):
            return None
        if gram is None:
            return found
        free, squares = task.free if rank is None else rank.kept, gram.diagonal()
        is_rough = self.need is Need.ROUGH_GRAM
        inverse, inflation = None, 10 * _SINGLE_INFLATION if is_rough else MAX_INFLATION
        if (squares[free] > 1e-200).all():
            inverse = by_cholesky(eliminate(gram, free), inflation)
        if inverse is None and is_rough:
            self.need, self.may_round = Need.GRAM, False
            return self._take_pass()
        if inverse is None and rank is None:
            self._drop_aliased()
            return self._take_pass()
        if inverse is None:
            inverse = invert(gram, free, task.source, weights_of(task.scoring(self.coef)))
        if rank is None:
            self.rank = Rank(free, inverse, None, np.sqrt(squares / found.weight), found.weight)
        self.inverse, self.weight, self.secants = inverse, found.weight, []
        return found

    def _drop_aliased(self) -> None:
        """Find the rank as a small fit does, and keep the predictor without the dropped columns."""
        self.rank = rank = begin(self.task, None)[2]
        self.inverse = rank.inverse
        if rank.null is not None:
            dropped = self.task.free & ~rank.kept
            own = rank.null[np.flatnonzero(dropped)]  # one entry in each row and column
            shares = (own.T @ self.coef[dropped]) / own.power(2).sum(axis=0)
            self.coef = np.where(dropped, 0.0, self.coef - rank.null @ shares)

    def _step(self, score: Floats) -> tuple[Floats, float]:
        """Give the next step, and about what its move is."""
        shares, left = [], score
        for step, fall in reversed(self.secants):
            shares.append(step @ left / (step @ fall))
            left = left - shares[-1] * fall
        result = self.inverse.solve(left)
        for step, fall in self.secants:
            result += (shares.pop() - fall @ result / (step @ fall)) * step
        plain = self.inverse.solve(score) if self.secants else result
        if result @ score < _LEAST_GAIN * (plain @ score):
            result, self.secants = plain, []
        move = typical_largest(self.task, result, abs(result.dot(score)) / self.weight)
        family, extra = self.task.family, self.inverse.extra
        is_log_linear = family.canonical_ratio is not None and family.link.exponent == 0
        if extra is not None and extra.any() and is_log_linear and self.need is not Need.SCORE:
            # A level whose total is 1 + d times its fitted one is fitted by a step of log(1 + d).
            levels = extra > 0
            gaps = result[levels] - np.median(result[levels])
            result[levels] += np.log1p(gaps.clip(-0.7)) - gaps.clip(-0.7)
        elif move > 3:  # scoring overshoots a mean that is far too small
            result *= math.log1p(move) / move
        return result, move


def _gram_cost(layout: Layout) -> float:
    """Give the cost of X'WX, as a multiple of that of the score."""
    return 1 + layout.height / 20 + len(layout.groups) / 4


def _passes(move: float, rate: float) -> float:
    """Count the passes that it takes for the moves to become small enough."""
    if not move > _WEIGHT_CHANGE:
        return 0
    return math.ceil(math.log(_WEIGHT_CHANGE / move, rate)) if 0 < rate < 0.6 else math.inf
