"""A generalized linear model with penalised columns, as a problem."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.parameters import Parameters
from glmkit.core.solution import Solution
from glmkit.design.block import Block, Tables
from glmkit.errors import ConvergenceError, DataError, GlmkitError
from glmkit.linalg.gram import Gram, assemble
from glmkit.models.gam.centring import Centring
from glmkit.models.gam.fitting import Converged, SmoothingStart, fit_smooths, theta_of, with_theta
from glmkit.models.gam.reml import Smoothed
from glmkit.solvers.glm import GlmProblem
from glmkit.solvers.maximum import fit_glm
from glmkit.solvers.separation import without_separated
from glmkit.solvers.task import Task
from glmkit.sources.joining import joined
from glmkit.sources.source import MemorySource, Source

_PILOT_ROWS = 12_000  # at least; with many more than this, a fit to so many comes first


@dataclass(frozen=True, eq=False)
class GamSolution(Solution):
    """`inverse` is that of X'WX + S with the expected W: the posterior covariance.

    `chosen` and `final` are in the columns that were fitted, which may be centred.
    """

    chosen: Smoothed = field(kw_only=True)  # the REML criterion at its minimum
    final: Smoothed = field(kw_only=True)  # the same with the expected W


@dataclass(frozen=True, eq=False)
class GamProblem(GlmProblem):
    """Every solve chooses its own smoothness and, with `estimates_theta`, its own theta."""

    diagonals: Floats  # of the penalties: smoothing parameters x columns
    estimates_theta: bool = False
    has_random_effects: bool = False

    can_reweight = False

    def scores(self, solution: Solution) -> Callable[[Block], Sequence[Floats]]:
        if self.has_random_effects:
            raise GlmkitError(
                "Robust errors would take the random effects as fixed, and so be too small. Use "
                'the model\'s own errors, or cluster= in place of the bs = "re" term.'
            )
        return super().scores(solution)

    def maximise(self, task: Task, start: Floats | None) -> Solution:
        with task.source.working(), np.errstate(all="ignore"):
            base, begin = self._pilot(task) or self._begin(task)
            penalised = self.diagonals.any(axis=0)
            task = replace(task, free=base.kept | penalised)
            if base.limit is not None:  # no penalty changes which rows are separated
                source = without_separated(task.source, base.limit.direction)
                task = replace(task, source=source, free=base.limit.finite | penalised)
            centring = None
            if not base.inverse.accurate:
                centring = Centring.within(task.source, task.free & ~penalised)
                task = replace(task, source=centring.applied(task.source))
                begin = begin._replace(coef=centring.forward(begin.coef))
            # With many rows the deviance is all but quadratic, so a last step leaves very little.
            enough = 1e-6 if begin.penalties is None or self.estimates_theta else 0.1
            found = fit_smooths(task, self.diagonals, begin, self.estimates_theta, enough)
            solution = self._solution(replace(task, family=found.family), base, found)
        if centring is None:
            return solution
        inverse = replace(
            solution.inverse, root=centring.back(solution.inverse.root), accurate=False
        )
        return replace(solution, coef=centring.back(solution.coef), inverse=inverse)

    def _begin(self, task: Task) -> tuple[Solution, SmoothingStart]:
        """Fit the unpenalised columns, which shows what is aliased and what is infinite."""
        layout, flat = task.source.layout, np.zeros(len(task.free))
        if task.family.canonical_ratio is None or task.family.is_bounded:
            flat[layout.columns[layout.rows == 0]] = task.typical.predictor
        free = task.free & ~self.diagonals.any(axis=0)
        base = fit_glm(replace(task, free=free), flat if flat.any() else None)
        if not base.rank:
            self.require_rows()
        if not task.family.fixed_dispersion and task.rows <= base.rank:
            raise DataError(
                f"The model has {base.rank} unpenalised coefficients and {task.rows:.0f} rows, "
                "which leaves none to judge smoothness by. Use fewer terms."
            )
        coef = (base.coef + flat) / 2 if base.on_boundary else base.coef  # a step needs room
        return base, SmoothingStart(
            coef, with_theta(task.family, 2.0) if self.estimates_theta else task.family
        )

    def _pilot(self, task: Task) -> tuple[Solution, SmoothingStart] | None:
        """Start from a fit to some of the rows. If they are regular, so are all the rows."""
        source = task.source
        if not isinstance(source, MemorySource) or task.family.is_bounded:
            return None
        step = sum(map(len, source.blocks)) // max(_PILOT_ROWS, 200 * source.layout.width)
        if step < 4:
            return None
        few = replace(task, source=_thinned(source, step))
        try:
            base, begin = self._begin(few)
            if base.limit is not None or base.probe is not None:
                return None
            fit, family, *_ = fit_smooths(few, self.diagonals, begin, self.estimates_theta, 1e-2)
        except ConvergenceError:
            return None
        # What looks straight in a few rows may be curved in all of them.
        return base, SmoothingStart(fit.coef, family, fit.penalties, np.minimum(fit.logs, 6.0))

    def _solution(self, task: Task, base: Solution, found: Converged) -> GamSolution:
        chosen, family = found.fit, found.family
        final, deviance, pearson = chosen, max(chosen.deviance, 0.0), math.nan
        if family.canonical_ratio is None or not family.fixed_dispersion:
            deviance, pearson, gram = _closing(task, chosen.coef)
            if gram is not None:
                final = Smoothed(chosen.at._replace(gram=gram), chosen.penalties, chosen.logs)
        kept = base.kept | chosen.penalties.penalised
        # The penalties give back the degrees of freedom that they keep the columns from using.
        labels = tuple(f"sp{i + 1}" for i in range(len(chosen.logs)))
        smoothing = (
            np.exp(chosen.logs),
            np.full(len(labels), math.nan),
            -float(chosen.penalty @ final.inverse.diagonal()),
        )
        parameters = [Parameters("smoothing", *smoothing, labels)] if labels else []
        if self.estimates_theta:
            parameters.append(Parameters.shape("theta", theta_of(family), math.nan, False))
        limit = base.limit and base.limit._replace(finite=task.free)
        return GamSolution(
            family,
            chosen.coef,
            kept,
            int(np.count_nonzero(kept)),
            final.inverse,
            deviance,
            objective=deviance,
            iterations=found.iterations,
            pearson=pearson,
            probe=base.probe,
            limit=limit,
            parameters=tuple(parameters),
            chosen=chosen,
            final=final,
        )


def _thinned(source: MemorySource, step: int) -> Source:
    """Keep one row in `step`. The rows are chosen before their bases are made."""
    rows = joined([block.take(slice(None, None, step)) for block in source.blocks])
    return replace(source, blocks=(rows,)).map(lambda block: block, keep=True)


def _closing(task: Task, coef: Floats) -> tuple[float, float, Gram | None]:
    """Give the deviance, Pearson's statistic and, if it is not the observed one, the expected X'WX.

    The statistic has Fletcher's (2012) correction for skewness, as in mgcv.
    """
    family, predictor = task.family, task.predictor(coef)

    def sums(block: Block) -> tuple[float, float, Floats, Tables | None]:
        eta, y, weights = predictor(block), block.y, block.weights
        means = family.link.means(eta)
        squares = (y - means.mu) ** 2 / family.variance.value(means) * block.prior
        skews = (y - means.mu) * family.variance.log_slope(means)
        skew = np.array([block.copies @ skews, block.copies.sum()])
        tables = None if family.canonical_ratio else block.tables(family.weight(means, weights))
        return family.deviance(eta, y, weights), float(block.copies @ squares), skew, tables

    deviance, pearson, skew, tables = task.source.sum(sums)
    gram = None if tables is None else assemble(task.source.layout, tables)
    return deviance, pearson / (1 + max(skew[0] / skew[1], -0.9)), gram
