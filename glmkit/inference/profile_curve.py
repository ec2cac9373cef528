"""The root deviance as a function of one coefficient, and where it reaches a cutoff."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit.core.model import Model
from glmkit.core.problem import Problem
from glmkit.core.solution import Restriction, Solution
from glmkit.errors import ConvergenceError
from glmkit.solvers.rescue import NoValidMeans

_SEARCHES = 20
_FAR = 100  # usual changes, beyond which a profile that is level stays so


@dataclass(eq=False)
class Profile:
    """The fits in which one coefficient is held at some value."""

    model: Model
    column: int
    cutoff: float  # the root deviance at a limit

    @cached_property
    def problem(self) -> Problem:
        return self.model.problem.profiled_at(self.model.solution)

    @cached_property
    def usual_change(self) -> float:
        """A change in the coefficient that spreads the predictors by a half."""
        model, source = self.model, self.model.problem.source
        values = source.layout.expand(np.eye(1, len(model.solution.coef), self.column)[0])
        mean = source.sum(lambda block: float(block.copies @ block.times(values))) / model.nobs
        squares = source.sum(lambda block: float(block.copies @ (block.times(values) - mean) ** 2))
        spread = math.sqrt(squares / model.nobs)
        return 0.5 / (spread if spread > 1e-12 * abs(mean) else abs(mean))

    @cached_property
    def error(self) -> float:
        """The estimate's error, or a usual change if that cannot serve."""
        model, solution = self.model, self.model.solution
        if not math.isfinite(solution.estimates[self.column]):
            return self.usual_change
        error = math.sqrt(model.dispersion * solution.inverse.diagonal()[self.column])
        if solution.on_boundary:  # where the error can be 0
            return max(error, self.usual_change)
        return error

    @property
    def scale(self) -> float:
        """The size of the first steps."""
        return self.error

    def holding(self, value: float) -> Restriction:
        """Give the restriction to one value."""
        own = np.arange(len(self.model.solution.coef)) == self.column
        return Restriction(self.model.solution.kept & ~own, own * value)

    def fit(self, value: float, search: bool) -> Solution:
        """Maximise over the other parameters."""
        return self.problem.follow([self.model.solution], self.holding(value), search)

    def root(self, value: float, search: bool = False) -> float:
        """Give the root deviance. A search can find a higher maximum, and so a smaller one."""
        model, solution = self.model, self.model.solution
        try:
            held = self.fit(value, search)
        except NoValidMeans:
            return math.inf
        best = solution.objective if self.problem is model.problem else solution.deviance
        fall = (held.objective - best) / model.dispersion
        return math.inf if math.isnan(fall) else math.sqrt(max(fall, 0))

    def limit(self, side: int) -> float:
        """Give the lower limit for a side of -1, or the upper for 1."""
        estimate = float(self.model.solution.estimates[self.column])
        if not side * estimate < math.inf:  # it runs off that way, or even its sign is open
            return side * math.inf
        step = side * self.scale
        with suppress(ConvergenceError):  # one lost limit is no reason to lose the others
            if math.isfinite(estimate):
                return self.crossing(estimate, 0.0, self.cutoff * step, 10)
            for doublings in range(60):  # from 0 towards the estimate, to a value inside
                start = step * (1 - 2**doublings)
                if (root := self.root(start, search=True)) < self.cutoff:
                    return self.crossing(start, root, step, 1e3)
        return math.nan

    def crossing(self, start: float, root: float, step: float, patience: float) -> float:
        """Go from a value inside, whose root deviance is known, to the limit."""
        cutoff = self.cutoff
        return _zero_of(lambda at: self.root(at) - cutoff, start, root - cutoff, step, patience)


@dataclass(eq=False)
class Trace(Profile):
    """A profile with several maxima, each of which is followed from the fits made so far."""

    fits: list[Solution]

    @property
    def scale(self) -> float:
        """Where the likelihood is flat, an error says nothing of how far it stays so."""
        return min(self.error, 4 * self.usual_change)

    def fit(self, value: float, search: bool) -> Solution:
        near = [self.approach(value)] if search else self._guesses(value)
        held = self.problem.follow(near, self.holding(value), search)
        # Only the place is kept, since a covariance for each could fill the memory.
        held = replace(
            self.model.solution, coef=held.coef, family=held.family, objective=held.objective
        )
        self.fits = [fit for fit in self.fits if fit.coef[self.column] != value]
        self.fits.append(held)
        return held

    def _guesses(self, value: float) -> list[Solution]:
        """Give the nearest fit, the nearest inside the limit, and a line from that one."""
        column, highest = self.column, self.model.solution.objective + self.cutoff**2
        fits = sorted(self.fits, key=lambda fit: abs(fit.coef[column] - value))
        near = next(fit for fit in fits if fit.objective <= highest)
        guesses, gap = [near] if near is fits[0] else [near, fits[0]], value - near.coef[column]
        whole = self.model.solution
        if math.isinf(whole.estimates[column]) and whole not in guesses:
            guesses.append(whole)  # where it stopped on its way says nothing of how near it is
        for other in fits:
            change = other.coef - near.coef
            if abs(change[column]) > abs(gap) / 8 > 0:
                return [*guesses, replace(near, coef=near.coef + change * gap / change[column])]
        return guesses

    def approach(self, value: float) -> Solution:
        """Follow the maximum to any value, in steps that grow."""
        start = min((fit.coef[self.column] for fit in self.fits), key=lambda at: abs(at - value))
        step = math.copysign(abs(start) + 4 * self.scale, value - start)
        found = self.model.solution
        with suppress(ConvergenceError):
            while abs(step) < abs(value - start):
                found, step = self.fit(start + step, search=False), 4 * step
            found = self.fit(value, search=False)
        return found

    def crossing(self, start: float, root: float, step: float, patience: float) -> float:
        """Search at the limit, and go on from any higher maximum there."""
        error = 0.0 if self.model.solution.on_boundary else self.error
        for _ in range(_SEARCHES):
            # An estimate can lie far out where all is level, so the profile must get well past 0.
            patience = (abs(start) + _FAR * self.usual_change + error) / abs(step)
            start = super().crossing(start, root, step, patience)
            if math.isinf(start) or (root := self.root(start, search=True)) > self.cutoff - 1e-4:
                return start
        return math.nan


def _zero_of(
    excess: Callable[[float], float], start: float, height: float, step: float, patience: float
) -> float:
    """Go from a point inside to the limit. The root deviance is nearly linear, so secants suit.

    A profile that has levelled off after `patience` steps is taken never to reach the limit.
    """
    inside, outside = 0.0, math.inf  # as multiples of the step
    last, trial, failures = (0.0, height), 1.0, 0
    for attempt in range(200):
        try:
            now = excess(start + trial * step)
        except ConvergenceError:  # so far out that no fit is found, so look nearer
            failures, trial = failures + 1, inside + (trial - inside) / 4
            if failures > 3:
                raise
            continue
        inside, outside = (trial, outside) if now < 0 else (inside, trial)
        slope = (now - last[1]) / (trial - last[0])
        guess = trial - now / slope if 0 < slope < math.inf else math.nan
        # A secant's error is about the product of the last two.
        if abs(now) < 1e-9 or (
            abs(now) < 1e-4 and abs(now * last[1]) < 1e-8 and inside <= guess <= outside
        ):
            return start + (trial if math.isnan(guess) else guess) * step
        if outside - inside < 1e-11 * inside + 1e-14:
            break
        is_stale = attempt > 3 and max(now, last[1]) < 0 and not guess < outside < math.inf
        last = trial, now
        if math.isinf(outside):
            if trial > patience and not slope * trial > 1e-3:
                return math.copysign(math.inf, step)
            trial = min(guess, 4 * trial) if guess > trial else 4 * trial
        elif is_stale:  # that value may have been fitted at a lower maximum, so try it again
            trial, outside = outside, math.inf
        elif inside < guess < outside and (attempt < 8 or attempt % 2):
            trial = guess
        else:
            trial = (inside + outside) / 2
    return start + inside * step
