"""The search for a generalized mixed model's maximum, and for enough quadrature points."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import ConvergenceError
from glmkit.families import Family
from glmkit.models.mixed.hermite import MAX_POINTS, ladder
from glmkit.models.mixed.marginal import FEW_ROWS, MarginalDeviance, MarginalLikelihood
from glmkit.solvers.newton import uphill_inverse
from glmkit.solvers.semidefinite import Chart, Variances
from glmkit.solvers.variances import Minimum, minimise

_RUN_OFF = 60  # iterations: a search that fails after so many would do so from any start
_SHARPEST = 1e12  # past this, rounding error reaches the standard errors
_COLLISIONS = 30  # with the edge of a link's range: a search that has more is creeping along it
_MODEST = 21  # points
_UNSETTLED = 0.05  # of the log-likelihood: with more left at the top of the ladder, there is no fit


class Maximum(NamedTuple):
    """Where the search ended."""

    at: Variances
    value: float  # the deviance
    modes: Floats
    root: Floats  # of the covariance of `at.vector`
    iterations: int
    unsettled: float  # what more points would change in the log-likelihood, if anything


class _Rung(NamedTuple):
    points: int
    finer: int
    unsettled: float


def maximise(
    likelihood: MarginalLikelihood, starts: Sequence[Variances], searches: int, settle: bool
) -> Maximum:
    """Search from the first start, and from up to `searches` while the best is on the boundary.

    With `settle`, the likelihood is left with so many points that more change nothing.
    """
    family = likelihood.conditional.family
    if settle:
        best, unsettled = _with_enough_points(likelihood, starts, searches)
        if best.converged and unsettled < _UNSETTLED:
            return _confirmed(likelihood, best, unsettled)
        if not family.is_bounded:
            raise _no_maximum(family, best.point)
        # No rule integrates well across the edge of a link's range. Laplace's needs only the mode.
        likelihood.points, likelihood.exact_points = 1, None
    best = _best_of(likelihood, starts, searches)
    if not best.converged:
        raise _no_maximum(family, best.point)
    return _confirmed(likelihood, best, 0.0)


def _confirmed(
    likelihood: MarginalLikelihood, best: Minimum[MarginalDeviance], unsettled: float
) -> Maximum:
    """Take the Hessian, and check by it that the search has not merely stalled."""
    point, modes = likelihood(best.at), likelihood.modes()
    if not math.isfinite(point.value) or point.sharpness > _SHARPEST:
        raise _no_maximum(likelihood.conditional.family, best.point)
    hessian, directions = likelihood.curvature(best.at, point)
    if np.isfinite(hessian).all():
        root = directions @ uphill_inverse(hessian / 2).root
        if np.linalg.norm(point.gradient @ root) < 0.1:  # twice Newton's step, in standard errors
            return Maximum(best.at, point.value, modes, root, best.iterations, unsettled)
    raise _no_maximum(likelihood.conditional.family, point)


def _best_of(
    likelihood: MarginalLikelihood, starts: Sequence[Variances], searches: int, enough: float = 0.0
) -> Minimum[MarginalDeviance]:
    # Of the deviance. Estimates end within 1e-4 of their errors, or 1e-6 where that is cheap.
    enough = enough or (1e-8 if likelihood.rows > FEW_ROWS else 1e-12)
    best = _descend(likelihood, starts[0], enough)
    for done, start in enumerate(starts[1:], 1):
        is_final = best.converged and (done >= searches or not best.at.is_singular)
        if is_final or (not best.converged and best.iterations > _RUN_OFF):
            break
        found = _descend(likelihood, start, enough)
        margin = 1e-3 if found.converged and not best.converged else -1e-6
        if found.point.value < best.point.value + margin:
            best = found
    return best


def _descend(
    likelihood: MarginalLikelihood, start: Variances, enough: float
) -> Minimum[MarginalDeviance]:
    """Go to the nearest maximum, unless the edge of the link's range is in the way."""
    if not likelihood.conditional.family.is_bounded:
        return minimise(likelihood, start, enough)
    collisions = 0

    def evaluate(at: Variances) -> MarginalDeviance:
        nonlocal collisions
        point = likelihood(at) if collisions < _COLLISIONS else MarginalDeviance.invalid(at)
        collisions += math.isinf(point.value)
        return point

    found = minimise(evaluate, start, enough)
    return found if collisions < _COLLISIONS else replace(found, converged=False)


def _with_enough_points(
    likelihood: MarginalLikelihood, starts: Sequence[Variances], searches: int
) -> tuple[Minimum[MarginalDeviance], float]:
    near = _best_of(likelihood, starts, 1, enough=1.0)  # Laplace's maximum is cheap
    at = near.at if near.converged else starts[0]
    rung, others = _climb(likelihood, at, 1, _MODEST), starts[1:]
    if rung.unsettled:  # it may also be far off, at a variance that would need too many points
        likelihood.points = rung.points
        near = _descend(likelihood, at, 1.0)
        at, bounded = near.at, likelihood.conditional.family.is_bounded
        rung = _climb(likelihood, at, rung.points, 2 * _MODEST + 3 if bounded else MAX_POINTS)
        if bounded and rung.unsettled:
            return near, math.inf
    while True:
        likelihood.points, likelihood.exact_points = rung.points, rung.finer
        best = _best_of(likelihood, [at, *others], searches)
        if best.converged and not rung.unsettled and _are_near(best.at, at):
            return best, 0.0
        at, others, used = best.at, (), rung.points
        rung = _climb(likelihood, at, used, MAX_POINTS)
        if rung.points == used:
            likelihood.points = used
            return best, rung.unsettled


def _are_near(a: Variances, b: Variances) -> bool:
    """Tell whether the integrands have much the same shapes at two sets of parameters."""
    pairs = ((x @ x.T, y @ y.T) for x, y in zip(a.roots, b.roots, strict=True))
    return all(np.linalg.norm(x - y) <= 0.15 * np.linalg.norm(y) for x, y in pairs)


def _climb(likelihood: MarginalLikelihood, at: Variances, least: int, most: int) -> _Rung:
    """Add points until more move neither the likelihood nor its maximum."""
    pattern = likelihood.structure.pattern
    rungs = [points for points in ladder(pattern.widths[0]) if least <= points <= most]
    likelihood.points = rungs[0]
    coarse = likelihood(at)
    if not math.isfinite(coarse.value):
        return _Rung(rungs[0], rungs[1], math.inf)
    chart = Chart.at(at, coarse.gradient)
    curvature = chart.curvature(coarse.information)[np.ix_(chart.on_face, chart.on_face)]
    scale = np.sqrt(np.abs(curvature.diagonal())).clip(1e-150)
    face = chart.jacobian[:, chart.on_face] / scale
    inverse = np.linalg.pinv(curvature / np.outer(scale, scale), hermitian=True)
    for fewer, more in pairwise(rungs):
        likelihood.points = more
        fine = likelihood(at, rough=False)
        change, pull = abs(fine.value - coarse.value) / 2, (fine.gradient - coarse.gradient) @ face
        still = pull @ inverse @ pull < 2e-6  # a thousandth of a standard error
        if still and change < min(1e-3, 1e-6 * pattern.levels[0]):
            return _Rung(fewer, more, 0.0)
        coarse = fine
    return _Rung(rungs[-2], rungs[-1], change)


def _no_maximum(family: Family, point: MarginalDeviance) -> ConvergenceError:
    if point.sharpness > _SHARPEST:
        return ConvergenceError(
            "No maximum was found to enough digits: each group is all but fitted exactly, with its "
            "mean known a million times more closely than the groups differ. If huge counts are "
            'amounts, such as money, use glmer_nb() or family=Gamma(link="log"). Otherwise try a '
            "simpler random term, or make the groups fixed effects in glm()."
        )
    if family.is_bounded:
        return ConvergenceError(
            f"No maximum was found: with the {family.link.name} link, the random effects take "
            "some means to the edge of their range, where the likelihood ends. Use the logit link "
            "for proportions, or the log link for counts and amounts."
        )
    return ConvergenceError(
        "No maximum was found: the likelihood goes on rising as a variance grows or as the "
        "dispersion shrinks. That happens when each group's responses can be fitted exactly. "
        "Try a simpler random term, or geeglm(), which needs no variance between groups."
    )
