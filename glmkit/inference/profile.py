"""Profile-likelihood limits, solved for rather than interpolated."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from glmkit.core.model import Model
from glmkit.core.problem import Problem
from glmkit.core.solution import Restriction, Solution
from glmkit.errors import ConvergenceError
from glmkit.solvers.rescue import NoValidMeans

Drop = Callable[[float], float]  # twice the fall of the log-likelihood at a parameter's value

_SEARCHES = 10


def profile_limits(model: Model, column: int, cutoff: float) -> tuple[float, float]:
    """Give the values of a coefficient at which its signed root deviance reaches the cutoff."""
    key = "limits", column, cutoff
    if key not in model.profiles:
        model.profiles[key] = _solved_limits(model, column, cutoff)
    found: tuple[float, float] = model.profiles[key]
    return found


def signed_root(model: Model, column: int) -> float:
    """Give the signed root deviance at zero: the test that agrees with the profile's limits."""
    estimate, key = model.solution.estimates[column], ("test", column)
    if not (model.solution.kept[column] and model.dispersion > 0):
        return math.nan
    if key not in model.profiles:
        try:
            root = math.sqrt(max(_Profile(model, column, math.inf).searched(0.0), 0.0))
        except ConvergenceError:
            root = math.nan
        model.profiles[key] = -root if estimate < 0 else root
    return float(model.profiles[key])


def solve_together(model: Model, columns: list[int], cutoff: float | None) -> None:
    """Find at once what can be of `profile_limits` or, with no cutoff, of `signed_root`."""
    solution = model.solution
    keys = {j: ("test", j) if cutoff is None else ("limits", j, cutoff) for j in columns}
    wanted = np.array([j for j in keys if solution.kept[j] and keys[j] not in model.profiles])
    if not (wanted.size and model.dispersion > 0):
        return
    joint = model.problem.profiled_at(solution).joint_profiles(solution, model.dispersion)
    if joint is None:
        return
    if cutoff is None:
        found = np.copysign(np.sqrt(joint.statistics(wanted)), solution.coef[wanted])
    else:
        found = joint.limits(wanted, cutoff)
    for column, value in zip(wanted, found.tolist(), strict=True):
        if np.isfinite(value).all():
            model.profiles[keys[column]] = value if cutoff is None else tuple(value)


def _solved_limits(model: Model, column: int, cutoff: float) -> tuple[float, float]:
    solution, dispersion = model.solution, model.dispersion
    if not solution.kept[column] or math.isnan(dispersion + cutoff):
        return math.nan, math.nan
    estimate = float(solution.estimates[column])
    if dispersion == 0:
        return estimate, estimate
    if math.isnan(estimate):  # separation leaves even its sign open
        return -math.inf, math.inf
    scale = math.sqrt(dispersion * solution.inverse.diagonal()[column])
    if math.isinf(estimate):
        scale = _usual_change(model, column)
    elif solution.on_boundary:  # where the error can be 0
        scale = max(scale, _usual_change(model, column))
    profile = _Profile(model, column, cutoff)
    searched = profile.searched if profile.problem.has_several_maxima else None
    return limits(profile.drop, estimate, scale, cutoff, searched)


def _usual_change(model: Model, column: int) -> float:
    """Give a change in a coefficient that spreads the predictors by a half."""
    source = model.problem.source
    values = source.layout.expand(np.eye(1, len(model.solution.coef), column)[0])
    mean = source.sum(lambda block: float(block.copies @ block.times(values))) / model.nobs
    squares = source.sum(lambda block: float(block.copies @ (block.times(values) - mean) ** 2))
    spread = math.sqrt(squares / model.nobs)
    return 0.5 / (spread if spread > 1e-12 * abs(mean) else abs(mean))


@dataclass(eq=False)
class _Profile:
    """The fits in which one coefficient is held at some value."""

    model: Model
    column: int
    cutoff: float
    inside: list[Solution] = field(default_factory=list)  # those to follow, of several maxima

    @cached_property
    def problem(self) -> Problem:
        return self.model.problem.profiled_at(self.model.solution)

    def drop(self, value: float) -> float:
        """Follow the maximum out from the nearest value that is known to lie inside."""
        known = [self.model.solution, *self.inside]
        near = min(known, key=lambda fit: abs(fit.coef[self.column] - value))
        return self._from(near, value, search=False)

    def searched(self, value: float) -> float:
        """Look for the highest maximum, as the likelihood-ratio test does."""
        self.inside.clear()
        return self._from(self.model.solution, value, search=True)

    def _from(self, near: Solution, value: float, search: bool) -> float:
        model, problem, solution = self.model, self.problem, self.model.solution
        own = np.arange(len(solution.coef)) == self.column
        try:
            held = problem.follow(near, Restriction(solution.kept & ~own, own * value), search)
        except NoValidMeans:
            return math.inf
        best = solution.objective if problem is model.problem else solution.deviance
        fall = (held.objective - best) / model.dispersion
        if problem.has_several_maxima and fall < self.cutoff**2:
            self.inside.append(held)
        return fall


def limits(
    drop: Drop, estimate: float, scale: float, cutoff: float, searched: Drop | None = None
) -> tuple[float, float]:
    """Solve drop = cutoff ** 2 on each side of an estimate whose error is about `scale`.

    `searched` is a slower `drop` that finds higher maxima. Each limit is checked with it.
    """

    def excess(value: float, by: Drop = drop) -> float:
        fall = by(value)
        return math.inf if math.isnan(fall) else math.sqrt(max(fall, 0)) - cutoff

    def root(start: float, height: float, step: float, patience: float) -> float:
        origin = start
        try:
            for _ in range(_SEARCHES):
                start = _root(excess, start, height, step, patience)
                if not (searched and math.isfinite(start)):
                    break
                if (height := excess(start, searched)) > -1e-4:
                    # A profile is continuous. A jump so far out is a maximum that was lost.
                    if 1e-2 < height < math.inf and (start - origin) / step > patience:
                        return math.copysign(math.inf, step)
                    break
            else:  # each search has found a fit that lies inside, ever further out
                return math.copysign(math.inf, step)
            return start
        except ConvergenceError:  # one lost limit is no reason to lose the others
            return math.nan

    if math.isfinite(estimate):
        return root(estimate, -cutoff, -cutoff * scale, 10), root(
            estimate, -cutoff, cutoff * scale, 10
        )
    inside, step, bound = 0.0, math.copysign(scale, estimate), math.nan
    with suppress(ConvergenceError):
        for _ in range(60):
            if (height := excess(inside, searched or drop)) < 0:
                bound = root(inside, height, -step, 100 if searched else 1e3)
                break
            inside, step = inside + step, 2 * step
    return (bound, estimate) if estimate > 0 else (estimate, bound)


def _root(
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
        last = trial, now
        if math.isinf(outside):
            if trial > patience and not slope * trial > 1e-3:
                return math.copysign(math.inf, step)
            trial = min(guess, 4 * trial) if guess > trial else 4 * trial
        elif inside < guess < outside and (attempt < 8 or attempt % 2):
            trial = guess
        else:
            trial = (inside + outside) / 2
    return start + inside * step
