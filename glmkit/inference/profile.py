"""Profile-likelihood limits, solved for rather than interpolated."""

import math
from collections.abc import Callable

import numpy as np

from glmkit.errors import ConvergenceError
from glmkit.fitting.rescue import NoValidMeans
from glmkit.fitting.solution import Restriction
from glmkit.inference.model import Model

Drop = Callable[[float], float]  # twice the fall of the log-likelihood at a parameter's value


def profile_limits(model: Model, column: int, cutoff: float) -> tuple[float, float]:
    """Give the values of a coefficient at which its signed root deviance reaches the cutoff."""
    solution, dispersion = model.solution, model.dispersion
    if not solution.kept[column] or math.isnan(dispersion):
        return math.nan, math.nan
    estimate = float(solution.estimates[column])
    if dispersion == 0:
        return estimate, estimate
    if math.isnan(estimate):  # separation leaves even its sign open
        return -math.inf, math.inf
    problem, own = model.problem.for_profile(solution), np.arange(len(solution.coef)) == column
    best = solution.objective if problem is model.problem else solution.deviance

    def drop(value: float) -> float:
        try:
            held = problem.refit(solution, Restriction(solution.kept & ~own, own * value))
        except NoValidMeans:
            return math.inf
        return (held.objective - best) / dispersion

    if math.isfinite(estimate) and not solution.on_boundary:
        scale = math.sqrt(dispersion * solution.inverse.diagonal()[column])
    else:
        size = model.problem.source.layout.expand(own.astype(float))
        squares = problem.source.sum(lambda block: float(block.copies @ block.times(size) ** 2))
        scale = math.sqrt(model.nobs / squares) / 2
    return limits(drop, estimate, scale, cutoff)


def limits(drop: Drop, estimate: float, scale: float, cutoff: float) -> tuple[float, float]:
    """Solve drop = cutoff ** 2 on each side of an estimate whose error is about `scale`."""

    def excess(value: float) -> float:
        fall = drop(value)
        return math.inf if math.isnan(fall) else math.sqrt(max(fall, 0)) - cutoff

    if math.isfinite(estimate):
        lower, upper = (_root(excess, estimate, -cutoff, s * cutoff * scale) for s in (-1, 1))
        return lower, upper
    inside, step = 0.0, math.copysign(scale, estimate)
    for _ in range(60):
        if (height := excess(inside)) < 0:
            bound = _root(excess, inside, height, -step)
            return min(bound, estimate), max(bound, estimate)
        inside, step = inside + step, 2 * step
    raise ConvergenceError("The profile likelihood never came close to its supremum.")


def _root(excess: Callable[[float], float], start: float, height: float, step: float) -> float:
    """Go from a point inside to the limit. The root deviance is nearly linear, so secants suit."""
    inside, outside = 0.0, math.inf  # as multiples of the step
    last, trial = (0.0, height), 1.0
    for attempt in range(200):
        now = excess(start + trial * step)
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
            if trial > 1e4 and not slope * trial > 1e-3:  # the likelihood has levelled off
                return math.copysign(math.inf, step)
            trial = min(guess, 4 * trial) if guess > trial else 4 * trial
        elif inside < guess < outside and (attempt < 8 or attempt % 2):
            trial = guess
        else:
            trial = (inside + outside) / 2
    return start + inside * step
