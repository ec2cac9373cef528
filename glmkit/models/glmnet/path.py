"""The elastic net at one penalty, or along a path (Friedman, Hastie and Tibshirani, 2010)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.block import Block
from glmkit.models.glmnet.active_set import Penalty
from glmkit.models.glmnet.descent import Descent
from glmkit.models.glmnet.loss import Loss

STEPS = 100
# The squared length of a last step, as a share of the null loss. The step leaves far less.
EXACT, ON_PATH, IN_FOLD = 1e-18, 1e-11, 1e-7
_LEAST_ALPHA = 1e-3  # no penalty makes a ridge zero, so its path starts where this one's would


class Path(NamedTuple):
    """The fits at a falling sequence of penalties."""

    penalties: Floats
    coefs: Floats  # penalties x fits x columns


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """A loss, and glmnet's penalty on the coefficients of its standardised columns."""

    loss: Loss
    alpha: float
    penalised: Mask
    kept: Mask  # all but the unpenalised columns that are aliased
    intercept: bool  # whether the first column is one
    standardize: bool

    @cached_property
    def spreads(self) -> Floats:
        """Each fit's standard deviation of each column, with 0 for a constant one."""
        means, squares, _ = self.loss.moments
        variances = squares - means**2
        return np.sqrt(np.where(variances > 1e-12 * squares, variances, 0.0))

    @cached_property
    def scales(self) -> Floats:
        """What multiplies each coefficient in the penalty."""
        return self.spreads if self.standardize else np.ones_like(self.spreads)

    @cached_property
    def shares(self) -> Floats:
        """Each column's share of the penalty. As in glmnet, they average 1 beside the intercept."""
        columns = len(self.penalised) - self.intercept
        return np.where(self.penalised, columns / int(self.penalised.sum()), 0.0)

    @cached_property
    def unit(self) -> Penalty:
        """The penalty of size 1."""
        ridge = (1 - self.alpha) * self.shares * self.scales**2
        if self.loss.family.is_linear and self.alpha < 1:
            ridge /= self._response_spreads()[:, None]
        free = self.kept & ((self.spreads > 0) | ~self.penalised)
        return Penalty(self.alpha * self.shares * self.scales, ridge, free)

    def fit(self, penalty: float, start: Floats) -> tuple[Floats, float, int]:
        """Give the coefficients at one penalty, their deviance, and the number of steps."""
        descent, exact = Descent(self.loss, start), np.full(1, EXACT)
        descent.minimise(self.unit.scaled(penalty), exact)
        loss, value = self.loss, descent.value
        if loss.family.is_linear:  # the quadratic model's value has lost the digits of a close fit
            value = loss.at(descent.coef, loss.fits)[0]
        return descent.coef[0], max(2 * float(loss.totals[0] * value[0]), 0.0), descent.steps

    def effective_df(self, penalty: float, coef: Floats) -> float:
        """Give the degrees of freedom (Zou, Hastie and Tibshirani, 2007)."""
        active = (coef != 0) | (self.kept & ~self.penalised)
        if self.alpha == 1:
            return float(active.sum())
        (curvature,) = self.loss.curvatures(coef[None], self.loss.fits)
        return curvature.effective_df(active, penalty * self.unit.ridge[0])

    def path(self, start: Floats, rows: float, given: Floats | None = None) -> Path:
        """Go from the least penalty that zeroes every coefficient until the fit stops improving.

        Penalties that are `given`, from the largest down, are all fitted.
        """
        descent, unit = Descent(self.loss, start, fits_to_come=5), self.unit
        # With few rows, the quadratic model is worse and passes are cheap.
        tolerance = np.where(self.loss.fits == 0, ON_PATH, IN_FOLD * np.clip(rows / 1e4, 0.01, 1))
        descent.minimise(unit._replace(free=unit.free & ~self.penalised), tolerance * 1e-4)
        shrunk = unit.free[0] & self.penalised
        pulls = np.abs(descent.gradient[0, shrunk]) / (self.shares * self.scales[0])[shrunk]
        largest = pulls.max(initial=0) * (1 + 1e-8) / max(self.alpha, _LEAST_ALPHA)
        wide = rows < len(start) - self.intercept
        steps = np.geomspace(1, 1e-2 if wide else 1e-4, STEPS)
        penalties = (largest or 1.0) * steps if given is None else given

        null, coefs, values = descent.value[0], list[Floats](), list[float]()
        for penalty in penalties:
            descent.minimise(unit.scaled(penalty), tolerance)
            coefs.append(descent.coef.copy())
            values.append(descent.value[0])
            if len(values) >= 5 and given is None:
                stalled = values[-2] - values[-1] <= 1e-5 * (null - values[-1])
                if stalled or values[-1] < 1e-3 * null:
                    break
        return Path(penalties[: len(coefs)], np.array(coefs))

    def _response_spreads(self) -> Floats:
        """glmnet standardises a Gaussian response too, so that its units do not change the mix."""
        loss = self.loss

        def moment(centre: float, power: int) -> Floats:
            def total(block: Block) -> Floats:
                y = block.y if block.offset is None else block.y - block.offset
                return np.asarray((y - centre) ** power @ loss.weights(block, loss.fits))

            return loss.source.sum(total) / loss.totals

        means = moment(0, 1) * self.intercept
        variances = moment(means[0], 2) - (means - means[0]) ** 2
        return np.sqrt(np.where(variances > 0, variances, 1.0))


def recentred(loss: Loss) -> tuple[Loss, Floats]:
    """Take its mean from each column, such as a date, that is too far from 0 to square.

    Gives what was taken. The intercept makes up for it.
    """
    layout = loss.source.layout
    means, squares = loss.moments.means[0], loss.moments.squares[0]
    far = squares - means**2 < 1e-4 * squares
    far &= np.isin(np.arange(layout.width), layout.columns[layout.rows > 0])
    centres = np.where(far, means, 0.0)
    if not far.any():
        return loss, centres
    shift = layout.expand(centres).numbers[:, None]
    source = loss.source.map(lambda block: replace(block, numbers=block.numbers - shift), keep=True)
    return replace(loss, source=source), centres
