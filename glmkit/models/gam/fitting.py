"""Penalised Newton steps for the coefficients, each with the smoothness that REML then prefers."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.block import Block, Tables
from glmkit.design.layout import Combination
from glmkit.errors import ConvergenceError
from glmkit.families import Family, negative_binomial
from glmkit.families.distributions import Counts
from glmkit.linalg.gram import assemble
from glmkit.linalg.inverse import Inverse
from glmkit.models.gam.reml import Expansion, Penalties, Smoothed
from glmkit.models.gam.saturated import dispersion_df
from glmkit.solvers.task import Task

MAX_ITERATIONS = 200
MAX_THETA = 1e8
_AMPLE = 2000  # scaled deviance for each column, beyond which W's drift changes nothing
_FINE = 1e-6  # what the search may leave of -2 REML
_STEP = 1e-4  # of central differences


class SmoothingStart(NamedTuple):
    """Where the iterations begin. Without `penalties`, the smoothness is yet to be guessed."""

    coef: Floats
    family: Family
    penalties: Penalties | None = None
    logs: Floats | None = None


class Converged(NamedTuple):
    fit: Smoothed
    family: Family
    iterations: int
    observed: bool  # whether the criterion's W was the observed information


@dataclass(frozen=True, eq=False)
class Passes:
    """The sums over the rows that the iterations need."""

    task: Task
    observed: bool = True  # whether W is the observed information, as Laplace's method has it

    def expand(self, coef: Floats, last: Smoothed | None) -> Expansion:
        """Take a pass. The last fit gives the leverages and the dispersion, which lag one step."""
        source, family = self.task.source, self.task.family
        predictor, layout = self.task.predictor(coef), source.layout
        row_terms = family.observed if self.observed else family.working
        varies = not family.is_linear and (self.observed or not family.has_constant_weights)
        quadratic, dispersion = None, None if last is None else last.dispersion
        if varies and last and last.objective < _AMPLE * len(coef) * last.dispersion:
            quadratic = last.inverse.quadratic(layout)

        def sums(block: Block) -> tuple[float, Combination, Tables, Combination | None, float]:
            eta, y, weights = predictor(block), block.y, block.weights
            deviance, weight, score = row_terms(eta, y, weights)
            drift = None
            if quadratic is not None:
                if family.canonical_ratio is None and self.observed:
                    step = _STEP * (np.abs(eta) if family.link.exponent else 1.0) + 1e-300
                    up, down = (row_terms(eta + each, y, weights).weight for each in (step, -step))
                    slope = (up - down) / (2 * step)
                else:
                    slope = weight * family.weight_drift(eta)
                drift = block.transposed(slope * quadratic(block))
            tables = block.tables(weight, signed=bool(weight.min(initial=0) < 0))
            df = 0.0 if family.fixed_dispersion else dispersion_df(family, block, dispersion)
            return deviance, block.transposed(score), tables, drift, df

        deviance, score, tables, drift, df = source.sum(sums)
        return Expansion(
            coef,
            deviance,
            layout.contract(score),
            assemble(layout, tables),
            np.zeros(len(coef)) if drift is None else layout.contract(drift),
            None if family.fixed_dispersion else df,
        )

    def advance(self, fit: Smoothed) -> Expansion:
        """Go to a fit's coefficients, or as far towards them as lowers the penalised deviance."""
        start = fit.at
        ceiling = (start.deviance + fit.penalty @ start.coef**2) + 1e-10 * abs(start.deviance)
        for halvings in range(40):
            coef = start.coef + (fit.coef - start.coef) / 2**halvings
            found = self.expand(coef, fit)
            if found.deviance + fit.penalty @ coef**2 <= ceiling:
                return found
        raise _not_converged(self.task.family)

    def better_theta(self, at: Expansion, inverse: Inverse) -> tuple["Passes", float]:
        """Take a Newton step in the log of theta. Gives the fall in -2 REML that it promises."""
        family, layout = self.task.family, self.task.source.layout
        theta = theta_of(family)
        predictor, quadratic = self.task.predictor(at.coef), inverse.quadratic(layout)
        shift = layout.expand(inverse.solve(at.drift))
        thetas = theta * np.exp([-0.01, 0, 0.01])
        families = [with_theta(family, each) for each in thetas]

        def criterion(block: Block) -> Floats:
            """-2 loglik, and what theta does to log|X'WX + S| through W and the coefficients."""
            eta, y, weights = predictor(block), block.y, block.prior * block.copies
            variances, moved = quadratic(block), block.times(shift)
            terms = (each.observed(eta, y, weights) for each in families)
            found = [rows.deviance + rows.weight @ variances + rows.score @ moved for rows in terms]
            distinct, codes = np.unique(y, return_inverse=True)
            totals = np.bincount(codes, weights, len(distinct)).astype(float)
            saturated = [Counts(each).saturated(distinct, totals, 1.0).sum() for each in thetas]
            return np.asarray(np.array(found) - 2 * np.array(saturated))

        below, here, above = self.task.source.sum(criterion)
        slope, curvature = (above - below) / 0.02, (above - 2 * here + below) / 1e-4
        step = -slope / max(abs(curvature), abs(slope) / 2, 1e-9)
        step = min(step, math.log(MAX_THETA / theta))
        task = replace(self.task, family=with_theta(family, theta * math.exp(step)))
        return replace(self, task=task), float(-step * slope)


def fit_smooths(
    task: Task, diagonals: Floats, start: SmoothingStart, estimates_theta: bool, enough: float
) -> Converged:
    """Find the smoothness that REML prefers, with a second search if the first leaves doubt.

    It does if there is a deeper valley, or if a poor start made it give up the observed W.
    """
    first = _settle(task, diagonals, start, estimates_theta, enough)
    fit, deeper = first.fit, first.fit.deeper()
    if deeper is None and first.observed:
        return first
    start = SmoothingStart(fit.at.coef, first.family, fit.penalties, (deeper or fit).logs)
    try:
        second = _settle(task, diagonals, start, estimates_theta, enough)
    except ConvergenceError:
        return first
    return second._replace(iterations=first.iterations + second.iterations)


def _settle(
    task: Task, diagonals: Floats, start: SmoothingStart, estimates_theta: bool, enough: float
) -> Converged:
    """Iterate until the coefficients, the smoothing parameters and any theta have all settled.

    They have when a step's squared length, in standard errors, is less than `enough`.
    """
    passes = Passes(replace(task, family=start.family))
    at = passes.expand(start.coef, None)
    penalties = start.penalties or Penalties.balanced(diagonals, task.free, at.gram)
    logs = np.zeros(len(diagonals)) if start.logs is None else start.logs
    gain, theta_gain, damping = 10.0, math.inf if estimates_theta else 0.0, _Damping()
    for iteration in range(1, MAX_ITERATIONS + 1):
        fit = Smoothed(at, penalties, logs)
        if math.isinf(fit.value):
            if not passes.observed:
                raise _not_converged(passes.task.family)
            passes = replace(passes, observed=False)  # the likelihood is not concave here
            at = passes.expand(at.coef, None)
            continue
        # The expansion is trusted for the smoothness only once the coefficients are near.
        searched = task.family.is_linear or fit.gain < max(0.1 * fit.objective, fit.dispersion)
        if searched:
            tolerance = _FINE if task.family.is_linear else max(min(gain, 10) * 1e-3, _FINE)
            fit = fit.best(tolerance)
            gain = fit.gain / fit.dispersion
            exact = fit.objective < 1e-24 * (at.gram.diagonal() @ fit.coef**2)
            if (iteration > 1 and max(gain, theta_gain) < enough) or exact:
                fit = fit if tolerance == _FINE else fit.best(_FINE)
                return Converged(fit.rounded(), passes.task.family, iteration, passes.observed)
            fit = damping.applied(fit, logs)
        at, logs = passes.advance(fit), fit.logs
        if estimates_theta and searched:
            passes, theta_gain = passes.better_theta(at, fit.inverse)
            at = passes.expand(at.coef, fit)
    raise _not_converged(passes.task.family)


class _Damping:
    """Shortens the changes in the smoothing parameters if they swing to and fro."""

    def __init__(self) -> None:
        self.share, self.last = 1.0, np.zeros(1)

    def applied(self, fit: Smoothed, before: Floats) -> Smoothed:
        change = fit.logs - before
        swings = (change * self.last).sum() < -0.5 * (self.last**2).sum()
        self.share = self.share / 2 if swings else min(1.25 * self.share, 1.0)
        self.last = change
        if self.share == 1:
            return fit
        shorter = Smoothed(fit.at, fit.penalties, before + self.share * change)
        return fit if math.isinf(shorter.value) else shorter


def with_theta(family: Family, theta: float) -> Family:
    """Give the negative binomial whose dispersion theta accounts for."""
    return replace(negative_binomial(theta, family.link), fixed_dispersion=True)


def theta_of(family: Family) -> float:
    return float(getattr(family.variance, "theta", math.inf))


def _not_converged(family: Family) -> ConvergenceError:
    return ConvergenceError(
        f"The smooths did not converge for the {family.name} family with the {family.link.name} "
        "link. A mean may be at the edge of what the link allows, or a smooth may separate the "
        'outcomes. Try the link "log" or "logit", a lower k, or fewer smooths.'
    )
