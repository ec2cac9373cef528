"""Reaching the maximum when R's path does not: Newton steps that never raise the deviance.

Where the link allows invalid means, the steps are confined to the valid ones. If that fails, or
there may be several maxima, a logarithmic barrier keeps the path inside, and is then weakened
until the path reaches the boundary or an interior maximum.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.errors import ConvergenceError
from glmkit.families import Working
from glmkit.linalg.gram import Gram
from glmkit.linalg.inverse import Inverse, by_cholesky, eliminate, invert
from glmkit.linalg.rank import Rank
from glmkit.solvers.boundary import MAX_COLUMNS, WithinBounds
from glmkit.solvers.irls import Run, irls, settled
from glmkit.solvers.newton import Ascent, Point, maximise
from glmkit.solvers.starts import may_be_local, scattered_starts
from glmkit.solvers.task import RowTerms, Task, take_sums, weights_of

TermsAt = Callable[[Floats, bool], RowTerms]  # (coefficients, whether weights must be positive)


class NoValidMeans(ConvergenceError):
    """No coefficients give every row a valid mean."""


class RouteEnd(NamedTuple):
    """The end of one route."""

    coef: Floats
    deviance: float
    iterations: int
    converged: bool
    on_boundary: bool = False


def rescue(task: Task, run: Run, search: bool) -> tuple[Run, bool]:
    """Give the best of the climbs from where R's path stopped and from a flat start.

    With `search`, look for a better maximum too if there may be several. Also tells whether the
    climb converged.
    """
    task = Task(task.source, task.family, run.rank.kept, task.held)
    family, precise = task.family, not run.rank.inverse.accurate
    route = _with_barrier if family.can_reach_bounds else _unbounded
    flat = _flat_start(task)
    starts = [flat, *([] if run.coef is None else [run.coef])]
    if family.can_reach_bounds and run.inverse.extra is None and len(flat) <= MAX_COLUMNS:
        climb = _confined(task, min(starts, key=task.deviance), run.rank)
        if climb.converged and not may_be_local(task, climb.coef):
            return settled(task, run, climb.coef, climb.iterations, climb.on_boundary), True
    if family.canonical_ratio is not None or not task.source.is_small:  # one maximum
        starts = [min(starts, key=task.deviance)]
    climbs = [route(task, start, precise) for start in starts]
    if search and (not _best(climbs).converged or may_be_local(task, _best(climbs).coef)):
        wandered = irls(task, downhill=False).coef  # R's own path may end up somewhere better
        starts = [] if wandered is None else [wandered]
        if task.source.is_small and math.isfinite(task.deviance(flat)):
            starts += scattered_starts(task, flat)
        climbs += [route(task, start, precise) for start in starts]
    best = _best(climbs)
    if not math.isfinite(best.deviance):
        raise NoValidMeans(_no_valid_means(task))
    return settled(task, run, best.coef, best.iterations, best.on_boundary), best.converged


def _best(climbs: list[RouteEnd]) -> RouteEnd:
    return min(climbs, key=lambda climb: (not climb.converged, climb.deviance))


def _objective(task: Task, terms_at: TermsAt) -> Callable[[Floats], Point]:
    def evaluate(coef: Floats) -> Point:
        sums = take_sums(task.source, terms_at(coef, False), signed=True)

        def inverse() -> Inverse:
            assert sums.gram is not None
            exact = by_cholesky(eliminate(sums.gram, task.free))
            if exact is not None and (exact.extra is None or _levels_curve_down(sums.gram, task)):
                return exact
            row_terms = terms_at(coef, True)
            gram = take_sums(task.source, row_terms).gram
            assert gram is not None
            return invert(gram, task.free, task.source, weights_of(row_terms))

        return Point(-sums.deviance / 2, sums.score, inverse)

    return evaluate


def _levels_curve_down(gram: Gram, task: Task) -> bool:
    return bool((gram.diagonal()[task.free] > 0).all())


def _newton_terms(task: Task, precise: bool, barrier: float = 0.0) -> TermsAt:
    family, reach = task.family, _reach(task)

    def terms_at(coef: Floats, positive: bool) -> RowTerms:
        predictor = task.predictor(coef, precise)

        def row_terms(block: Block) -> Working:
            eta = predictor(block)
            deviance, weight, score = family.observed(eta, block.y, block.weights)
            if positive:
                weight = np.abs(weight) + 1e-10 * family.working(eta, block.y, block.weights).weight
            strength = barrier * (1.0 if block.weights is None else block.weights)
            for sign, slack in _slacks(task, eta) if barrier else ():
                # log(slack / (slack + reach)) is bounded above, so it pushes no row to infinity.
                near, far = 1 / slack, 1 / (slack + reach)
                deviance += 2 * float((strength * np.log1p(reach * near)).sum())
                score = score + sign * strength * (near - far)
                weight = weight + strength * (near - far) * (near + far)
            return Working(deviance, weight, score)

        return row_terms

    return terms_at


def _slacks(task: Task, eta: Floats) -> list[tuple[int, Floats]]:
    """Give the distance of each row from each finite bound, with the way that leads inside."""
    sides = zip((1, -1), task.family.bounds, strict=True)
    return [(sign, sign * (eta - bound)) for sign, bound in sides if math.isfinite(bound)]


def _reach(task: Task) -> float:
    """Give a typical distance from the bounds."""
    low, high = task.family.bounds
    return min(task.typical.predictor - low, high - task.typical.predictor)


def _enough(task: Task, deviance: float) -> float:
    return 1e-13 * (abs(deviance) + 1e-3 * task.floor(abs(deviance))) + 100 * task.typical.noise


def _climb(task: Task, start: Floats, terms_at: TermsAt, at_least: float = 0.0) -> Ascent:
    size = min(task.deviance(start), task.typical.deviance or math.inf)
    radius = 5 * (abs(task.typical.predictor) + (not task.family.link.exponent)) or math.inf

    def longest(step: Floats) -> float:
        """Where the surface is flat, a full step can land too far out ever to come back."""
        nonlocal radius
        share = radius / (task.typical_move(step) or 1)
        radius *= 2 if share < 1 else 1
        return share

    return maximise(_objective(task, terms_at), start, _enough(task, size) + at_least, longest)


def _unbounded(task: Task, start: Floats, precise: bool) -> RouteEnd:
    ascent = _climb(task, start, _newton_terms(task, precise))
    coef = ascent.parameters
    return RouteEnd(coef, task.deviance(coef), len(ascent.path) - 1, ascent.converged)


def _confined(task: Task, start: Floats, rank: Rank) -> RouteEnd:
    family, reach, precise = task.family, _reach(task), not rank.inverse.accurate
    centre = np.array([task.typical.predictor])
    usual = family.weight(family.link.means(centre), None)[0]

    def terms_at(coef: Floats, positive: bool) -> RowTerms:
        predictor = task.predictor(coef, precise)

        def row_terms(block: Block) -> Working:
            eta = predictor(block)
            deviance, weight, score = family.observed(eta, block.y, block.weights)
            # A response at the bound often has no curvature, which would leave a step endless.
            least = 1e-4 * np.minimum(family.weight(family.link.means(eta), None), usual)
            least *= 1.0 if block.weights is None else block.weights
            return Working(deviance, np.maximum(weight, least), score)

        return row_terms

    # The coefficients of columns far from zero cannot place a predictor any more finely.
    rounding = 1e-15 * max(reach * math.sqrt(rank.inflation), float(np.abs(start) @ rank.sizes))
    margin = max(1e-11 * reach, 10 * rounding)
    noise = usual * task.typical.weight * reach * margin
    enough = _enough(task, task.typical.deviance) + noise * rounding / margin
    objective, confine = _objective(task, terms_at), WithinBounds(task, margin, precise)
    ascent = maximise(objective, start, enough, None, 50, noise, confine)
    coef = ascent.parameters
    pressed = _closest(task, coef) < 100 * margin
    return RouteEnd(coef, -2 * ascent.point.value, len(ascent.path) - 1, ascent.converged, pressed)


def _with_barrier(task: Task, coef: Floats, precise: bool) -> RouteEnd:
    typical, reach = task.typical, _reach(task)
    unit = typical.deviance / typical.weight if typical.deviance > 0 else 1.0
    iterations, closest, ascent, converged = 0, [math.inf], None, False
    for barrier in unit * 10.0 ** np.arange(-2, -15, -2):
        terms_at = _newton_terms(task, precise, barrier)
        if ascent is not None:
            # The last barrier's curvature gives the step that lands on the new barrier's path.
            score = take_sums(task.source, terms_at(coef, False), gram=False).score
            guess = coef + ascent.point.invert().solve(score)
            coef = guess if task.deviance(guess) <= task.deviance(coef) else coef
        ascent = _climb(task, coef, terms_at, 1e-4 * barrier * typical.weight / task.rows)
        if not math.isfinite(ascent.point.value):
            return RouteEnd(coef, math.inf, iterations, False)
        coef, iterations = ascent.parameters, iterations + len(ascent.path) - 1
        # Within rounding error of the bounds, a climb can stall where the last one ended.
        converged = ascent.converged or (converged and barrier < 1e-9 * unit)
        closest.append(_closest(task, coef))
        if closest[-1] < 1e-11 * reach:
            break
    pressed = closest[-1] < min(1e-5 * reach, 0.5 * closest[-2])
    return RouteEnd(coef, task.deviance(coef), iterations, converged, pressed)


def _closest(task: Task, coef: Floats) -> float:
    predictor = task.predictor(coef)

    def least_slack(block: Block) -> float:
        return min(float(s.min(initial=math.inf)) for _, s in _slacks(task, predictor(block)))

    return task.source.sum(least_slack, min)


def _flat_start(task: Task) -> Floats:
    """Find coefficients that put every predictor near the typical one, and inside the bounds."""
    centre = task.typical.predictor
    coef = _pull_between(task, task.held, centre, centre)
    low, high = task.family.bounds
    for margin in (1e-1, 1e-3, 1e-6) if task.family.is_bounded else ():
        if _closest(task, coef) > 0:
            break
        coef = _pull_between(task, coef, low + margin * _reach(task), high - margin * _reach(task))
    return coef


def _pull_between(task: Task, start: Floats, low: float, high: float) -> Floats:
    """Minimise the squared distance of the predictors from an interval."""

    def terms_at(coef: Floats, positive: bool) -> RowTerms:
        predictor = task.predictor(coef)

        def row_terms(block: Block) -> Working:
            eta, used = predictor(block), block.copies > 0
            gap = (eta.clip(low, high) - eta) * used
            return Working(float(gap @ gap), used * (1e-6 + ((gap != 0) | (low == high))), gap)

        return row_terms

    steps = 2 if low == high else 50
    return maximise(_objective(task, terms_at), start, 0.0, iterations=steps).parameters


def _no_valid_means(task: Task) -> str:
    family = task.family
    low, high = family.mean_range
    return (
        f"No coefficients give every row a valid mean (between {low:g} and {high:g}) for the "
        f"{family.name} family with the {family.link.name} link. R's starting values, a flat "
        "start and a search for any valid start were tried. Add an intercept, check that the "
        "offset is on the link's scale, or use another link."
    )
