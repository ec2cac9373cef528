"""Proximal Newton's method (Lee, Sun and Saunders, 2014) for a loss plus the elastic net."""

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.errors import ConvergenceError
from glmkit.models.glmnet.active_set import Penalty, minimise_quadratic
from glmkit.models.glmnet.loss import Loss

MAX_ITERATIONS = 200


class Descent:
    """Fits side by side, each with its coefficients and a quadratic model of its loss there."""

    def __init__(self, loss: Loss, start: Floats, fits_to_come: int = 1) -> None:
        self.loss, self.steps = loss, 0
        self.coef = np.tile(start, (len(loss.fits), 1))
        self.value, self.gradient = loss.at(self.coef, loss.fits)
        if not np.isfinite(self.value).all():
            raise _stuck()
        self.first_value, self.miss = self.value.copy(), np.zeros_like(self.coef)
        # A curvature is kept while it promises to finish within this many passes.
        self.patience = 1 + loss.curvature_cost / fits_to_come
        self.curvatures = loss.first_curvatures(start)
        # Along a path it is also renewed once its passes beyond the first have cost as much.
        self.budget = loss.curvature_cost if fits_to_come > 1 else np.inf
        self.spent = np.zeros(len(loss.fits))

    def minimise(self, penalty: Penalty, tolerance: Floats) -> None:
        """Step until each fit gains less than its `tolerance`, as a share of its first loss.

        The last step is taken on trust: `value` and `gradient` are then the quadratic model's.
        """
        fits, enough = self.loss.fits, tolerance * np.abs(self.first_value)
        if self.loss.family.is_linear:
            while (self._step(penalty, fits) > enough).any():
                enough = 10 * enough + 1e-300  # a repeat only undoes the damping
            return
        last, first = np.full(len(fits), np.inf), self.coef
        for iteration in range(MAX_ITERATIONS):
            before, ceiling = self.coef.copy(), self.value + penalty.value(self.coef)
            gain = self._step(penalty, fits)
            if not iteration:  # along a path, the model's first step misses as it did last time
                first = self.coef.copy()
                reach = np.abs(first - before) / 2
                moved = first + self.miss.clip(-reach, reach)
                self.coef = np.where((first * moved > 0) & (gain > enough)[:, None], moved, first)
            # Once the gain is down in the rounding error, it stops falling.
            going = (gain > enough[fits]) & (
                (gain < last) | (gain > 1e-17 * self.first_value[fits])
            )
            slow = gain * np.minimum(gain / last, 1) ** self.patience > enough[fits]
            fits, slow, last = fits[going], slow[going], gain[going]
            if not fits.size:
                self.miss = self.coef - first
                return
            target, self.coef[fits] = self.coef[fits], before[fits]
            self._move(penalty, fits, target, ceiling[fits] + 1e-6 * last)
            self.spent[fits] += iteration > 0
            slow |= self.spent[fits] >= self.budget
            if slow.any():
                stale = fits[slow]
                last[slow], self.spent[stale] = np.inf, 0
                for i, new in zip(
                    stale, self.loss.curvatures(self.coef[stale], stale), strict=True
                ):
                    self.curvatures[i] = new
        raise _stuck()

    def _step(self, penalty: Penalty, fits: Integers) -> Floats:
        """Go to the minimum of the quadratic model, and give each step's squared length in it."""
        curvatures, penalty = [self.curvatures[i] for i in fits], penalty.take(fits)
        coef, gradient = self.coef[fits], self.gradient[fits]
        target, slope = minimise_quadratic(curvatures, gradient, coef, penalty)
        step = target - coef
        self.steps += 1
        self.coef[fits], self.gradient[fits] = target, slope
        self.value[fits] += 0.5 * ((gradient + slope) * step).sum(axis=1)
        return np.asarray(((slope - gradient + penalty.ridge * step) * step).sum(axis=1))

    def _move(self, penalty: Penalty, fits: Integers, target: Floats, ceiling: Floats) -> None:
        """Go towards the target, halving the way until the objective is under the ceiling."""
        ceiling = ceiling + 1e-9 * np.abs(self.first_value[fits])
        for _ in range(60):
            value, gradient = self.loss.at(target, fits)
            fell = value + penalty.take(fits).value(target) < ceiling
            done = fits[fell]
            self.coef[done], self.value[done] = target[fell], value[fell]
            self.gradient[done] = gradient[fell]
            if fell.all():
                return
            fits, ceiling = fits[~fell], ceiling[~fell]
            target = (self.coef[fits] + target[~fell]) / 2
        raise _stuck()


def _stuck() -> ConvergenceError:
    return ConvergenceError(
        "The penalised fit did not converge: its minimum may lie at the edge of the means that "
        'the link allows. Use the link "log" or "logit", or a larger penalty.'
    )
