"""Profile-likelihood limits, solved for rather than interpolated."""

import math

import numpy as np

from glmkit.core.model import Model
from glmkit.core.solution import Restriction, Solution
from glmkit.core.tails import critical
from glmkit.errors import ConvergenceError
from glmkit.inference.profile_curve import Profile, Trace

_USUAL = critical(0.95, math.inf)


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
            profile = Profile(model, column, _USUAL)
            if model.problem.needs_search(model.solution):
                profile = _trace_towards(model, column, 0.0)
            root = profile.root(0.0, search=True)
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


def start_for(model: Model, restriction: Restriction) -> Solution:
    """Give the fit from which to search for a sub-model's maximum.

    Of several maxima, a test of one coefficient must find any that its interval has followed.
    """
    solution = model.solution
    held = np.flatnonzero(solution.kept & ~restriction.free)
    if len(held) != 1 or not model.problem.needs_search(solution):
        return solution
    column, value = int(held[0]), float(restriction.values[held[0]])
    return _trace_towards(model, column, value).approach(value)


def _solved_limits(model: Model, column: int, cutoff: float) -> tuple[float, float]:
    solution, dispersion = model.solution, model.dispersion
    if not solution.kept[column] or math.isnan(dispersion + cutoff):
        return math.nan, math.nan
    estimate = float(solution.estimates[column])
    if dispersion == 0:
        return estimate, estimate
    if not model.problem.needs_search(solution):
        profile = Profile(model, column, cutoff)
        return profile.limit(-1), profile.limit(1)

    def limit(side: int) -> float:
        usual, fits = _usual_trace(model, column, side)
        return usual if cutoff == _USUAL else Trace(model, column, cutoff, [*fits]).limit(side)

    return limit(-1), limit(1)


def _trace_towards(model: Model, column: int, value: float) -> Trace:
    side = -1 if value < model.solution.estimates[column] else 1
    return Trace(model, column, _USUAL, [*_usual_trace(model, column, side)[1]])


def _usual_trace(model: Model, column: int, side: int) -> tuple[float, tuple[Solution, ...]]:
    """Give a 95% limit and the fits that found it, from which tests and other levels go on."""
    key = "trace", column, side
    if key not in model.profiles:
        trace = Trace(model, column, _USUAL, [model.solution])
        model.profiles[key] = trace.limit(side), tuple(trace.fits)
    found: tuple[float, tuple[Solution, ...]] = model.profiles[key]
    return found
