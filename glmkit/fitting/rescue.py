"""Reaching the maximum when R's path does not: Newton steps that never raise the deviance.

Where the link allows invalid means, a logarithmic barrier keeps the path inside, and is then
weakened until the path reaches the boundary or an interior maximum.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block
from glmkit.design.gram import Gram
from glmkit.errors import ConvergenceError
from glmkit.families import Working
from glmkit.fitting.inverse import Inverse, by_cholesky, eliminate, invert
from glmkit.fitting.irls import Run, irls, settled
from glmkit.fitting.newton import Ascent, Point, maximise
from glmkit.fitting.task import RowRule, Task, take_sums, weights_of

Rules = Callable[[Floats, bool], RowRule]  # (coefficients, whether weights must be positive)


class NoValidMeans(ConvergenceError):
    """No coefficients give every row a valid mean."""


class Climb(NamedTuple):
    """The end of one route."""

    coef: Floats
    deviance: float
    iterations: int
    converged: bool
    on_boundary: bool = False


def rescue(task: Task, run: Run) -> tuple[Run, bool]:
    """Give the best of the climbs from a flat start and from where R's path stopped.

    Also tells whether it converged.
    """
    task = Task(task.source, task.family, run.rank.kept, task.held)
    precise = not run.rank.inverse.accurate
    family, route = task.family, _with_barrier if task.family.is_bounded else _unbounded
    flat = _flat_start(task)
    starts = [flat] if run.coef is None else [run.coef, flat]
    if family.canonical_ratio is not None:  # one maximum, so the better start is enough
        starts = [min(starts, key=task.deviance)]
    elif task.source.is_small:  # with few rows there can be several
        starts += _other_starts(task, flat, run.rank.sizes)
    climbs = [route(task, start, precise) for start in starts]
    best = min(climbs, key=lambda climb: climb.deviance * (1 + 1e-9 * (not climb.converged)))
    if not math.isfinite(best.deviance):
        raise NoValidMeans(_no_valid_means(task))
    return settled(task, run, best.coef, best.iterations, best.on_boundary), best.converged


def _other_starts(task: Task, flat: Floats, sizes: Floats) -> list[Floats]:
    """Give the place where R ends up and, if the link has a pole, places on each side of it."""
    wandered = irls(task, downhill=False).coef
    starts = [] if wandered is None else [wandered]
    if task.family.has_pole:
        scale = np.divide(task.typical.predictor, sizes, np.zeros(len(sizes)), where=task.free)
        draws = np.random.default_rng(0).standard_t(3, (1000, len(sizes))) * 3
        starts += sorted(flat + draws * scale, key=task.deviance)[:12]
    return starts


def _objective(task: Task, rules: Rules) -> Callable[[Floats], Point]:
    def evaluate(coef: Floats) -> Point:
        sums = take_sums(task.source, rules(coef, False), signed=True)

        def inverse() -> Inverse:
            assert sums.gram is not None
            exact = by_cholesky(eliminate(sums.gram, task.free))
            if exact is not None and (exact.extra is None or _levels_curve_down(sums.gram, task)):
                return exact
            rule = rules(coef, True)
            gram = take_sums(task.source, rule).gram
            assert gram is not None
            return invert(gram, task.free, task.source, weights_of(rule))

        return Point(-sums.deviance / 2, sums.score, inverse)

    return evaluate


def _levels_curve_down(gram: Gram, task: Task) -> bool:
    return bool((gram.diagonal()[task.free] > 0).all())


def _newton_rules(task: Task, precise: bool, barrier: float = 0.0) -> Rules:
    family, reach = task.family, _reach(task)

    def rules(coef: Floats, positive: bool) -> RowRule:
        predictor = task.predictor(coef, precise)

        def rule(block: Block) -> Working:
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

        return rule

    return rules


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


def _climb(task: Task, start: Floats, rules: Rules) -> Ascent:
    size = min(task.deviance(start), task.typical.deviance or math.inf)
    return maximise(_objective(task, rules), start, _enough(task, size))


def _unbounded(task: Task, start: Floats, precise: bool) -> Climb:
    ascent = _climb(task, start, _newton_rules(task, precise))
    coef = ascent.parameters
    return Climb(coef, task.deviance(coef), len(ascent.path) - 1, ascent.converged)


def _with_barrier(task: Task, coef: Floats, precise: bool) -> Climb:
    typical, reach = task.typical, _reach(task)
    unit = typical.deviance / typical.weight if typical.deviance > 0 else 1.0
    iterations, closest, ascent = 0, [math.inf], None
    for barrier in unit * 10.0 ** np.arange(-2, -15, -2):
        rules = _newton_rules(task, precise, barrier)
        if ascent is not None:
            # The last barrier's curvature gives the step that lands on the new barrier's path.
            score = take_sums(task.source, rules(coef, False), gram=False).score
            guess = coef + ascent.point.invert().solve(score)
            coef = guess if task.deviance(guess) <= task.deviance(coef) else coef
        ascent = _climb(task, coef, rules)
        if not math.isfinite(ascent.point.value):
            return Climb(coef, math.inf, iterations, False)
        coef, iterations = ascent.parameters, iterations + len(ascent.path) - 1
        closest.append(_closest(task, coef))
        if closest[-1] < 1e-11 * reach:
            break
    assert ascent is not None
    pressed = closest[-1] < min(1e-5 * reach, 0.5 * closest[-2])
    return Climb(coef, task.deviance(coef), iterations, ascent.converged, pressed)


def _closest(task: Task, coef: Floats) -> float:
    predictor = task.predictor(coef)

    def of(block: Block) -> float:
        return min(float(s.min(initial=math.inf)) for _, s in _slacks(task, predictor(block)))

    return task.source.sum(of, min)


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

    def rules(coef: Floats, positive: bool) -> RowRule:
        predictor = task.predictor(coef)

        def rule(block: Block) -> Working:
            eta, used = predictor(block), block.copies > 0
            gap = (eta.clip(low, high) - eta) * used
            return Working(float(gap @ gap), used * (1e-6 + ((gap != 0) | (low == high))), gap)

        return rule

    steps = 2 if low == high else 50
    return maximise(_objective(task, rules), start, 0.0, iterations=steps).parameters


def _no_valid_means(task: Task) -> str:
    family = task.family
    low, high = family.mean_range
    return (
        f"No coefficients give every row a valid mean (between {low:g} and {high:g}) for the "
        f"{family.name} family with the {family.link.name} link. R's starting values, a flat "
        "start and a search for any valid start were tried. Add an intercept, check that the "
        "offset is on the link's scale, or use another link."
    )
