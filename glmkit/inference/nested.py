"""Tests between nested sets of a model's columns, all fitted to the same blocks."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Mask
from glmkit.core.covariance import Covariance, selection
from glmkit.core.model import Model
from glmkit.core.solution import Restriction, Solution
from glmkit.design import Term
from glmkit.inference.hypotheses import Hypothesis, beats, restricted, wald
from glmkit.inference.type_three import type_three
from glmkit.sources.progress import Progress

_SHORTCUT = 300  # dropped columns; for more, a pass over the rows is quicker


class Step(NamedTuple):
    """A smaller model beside a larger one."""

    smaller: Solution
    larger: Solution
    statistic: float  # Rao's at unit dispersion, or Wald's; NaN unless it was asked for
    df_error: float = math.inf  # the denominator's, if Wald's statistic is read as an F

    @property
    def df(self) -> float:
        return self.larger.df - self.smaller.df

    @property
    def change(self) -> float:
        """The fall in deviance: the likelihood-ratio statistic at unit dispersion."""
        return (
            float(np.maximum(self.smaller.objective - self.larger.objective, 0)) if self.df else 0.0
        )


def is_within(term: Term, other: Term) -> bool:
    """Tell whether one term is a margin of another."""
    return term.part == other.part and set(term.variables) < set(other.variables)


def effects(model: Model) -> list[Term]:
    """Give the terms other than intercepts."""
    return [term for term in model.terms if term.variables]


def droppable(model: Model) -> list[Term]:
    """Give the terms that are the margin of no other."""
    terms = effects(model)
    return [term for term in terms if not any(is_within(term, other) for other in terms)]


@dataclass(eq=False)
class Submodels:
    """Fits each set of columns once."""

    model: Model
    test: str | None = None  # "Rao" or "Wald" to have that statistic too
    covariance: Covariance | None = None  # for Wald's
    progress: Progress | None = None
    fits: bool = True  # without, a step holds only ranks and Wald's statistic
    _found: dict[bytes, Solution] = field(default_factory=dict)

    def fit(self, free: Mask) -> Solution:
        """Fit these columns alone."""
        if free.all():
            return self.model.solution
        if free.tobytes() not in self._found:
            self._found[free.tobytes()] = self._fit(free)
        return self._found[free.tobytes()]

    def _fit(self, free: Mask) -> Solution:
        whole = self.model.solution
        rank = int(np.count_nonzero(whole.kept & free))
        if not self.fits:
            return replace(whole, rank=rank)
        plain = self.model.is_quadratic and whole.kept.all() and whole.inverse.accurate
        if (
            plain and whole.rank - rank <= _SHORTCUT
        ):  # least squares needs no second look at the rows
            squares = whole.deviance + self._wald(Covariance(whole.inverse, math.inf), free)
            return replace(whole, rank=rank, deviance=squares, objective=squares)
        return restricted(self.model, Restriction.to(free), self.test == "Rao")

    def _wald(self, covariance: Covariance, free: Mask) -> float:
        solution = self.model.solution
        held = np.flatnonzero(solution.regular & ~free)  # an infinite estimate has no information
        return covariance.distance(selection(held, len(free)), solution.estimates[held])

    def step(self, smaller: Mask, larger: Mask) -> Step:
        """Compare two sets of columns."""
        step, problem = Step(self.fit(smaller), self.fit(larger), math.nan), self.model.rows
        if problem is not None and problem.has_several_maxima and beats(*step[:2]):
            step = step._replace(larger=problem.refit(step.smaller, Restriction.to(larger)))
        if self.progress is not None:
            self.progress.advance()
        if self.test == "Wald":
            covariance = self.covariance or self.model.covariance()
            statistic = self._wald(covariance, smaller) - self._wald(covariance, larger)
            solution = self.model.solution
            if (solution.kept & ~solution.regular & larger & ~smaller).any():
                statistic = math.nan
            tested = np.flatnonzero(solution.regular & larger & ~smaller)
            if tested.size:
                rows = selection(tested, len(larger))
                statistic *= covariance.joint_scale(rows)
                step = step._replace(df_error=covariance.df_joint(rows))
        elif self.test == "Rao" and self.model.is_quadratic:
            statistic = step.change
        elif self.test == "Rao":
            statistic = self.model.problem.score_statistic(step.smaller, larger)
        else:
            return step
        return step._replace(statistic=float(np.maximum(statistic, 0.0)) if step.df else 0.0)

    def sequential(self) -> list[Step]:
        """Add the terms in order."""
        terms = effects(self.model)
        sets = [~self.model.columns_of(*terms[i:]) for i in range(len(terms) + 1)]
        return list(map(self.step, sets, sets[1:]))

    def refitted(self) -> list[Step]:
        """Add the terms in order, with Wald's test of each in the fit that ends with it."""
        model, terms, steps = self.model, effects(self.model), []
        for i, term in enumerate(terms, 1):
            free = ~model.columns_of(*terms[i:])
            own = (
                model
                if free.all()
                else replace(model, solution=restricted(model, Restriction.to(free)))
            )
            fits = Submodels(own, "Wald", progress=self.progress, fits=False)
            steps.append(fits.step(free & ~model.columns_of(term), free))
        return steps

    def marginal(self, terms: list[Term], respect_margins: bool = False) -> list[Step]:
        """Test each term after all the others or, for type II, all that do not contain it."""
        model, steps = self.model, []
        for term in terms:
            above = [t for t in model.terms if respect_margins and is_within(term, t)]
            steps.append(self.step(~model.columns_of(term, *above), ~model.columns_of(*above)))
        return steps

    def uncoded(self, term: Term) -> Step:
        """Test a term after all the others as if every factor had sum-to-zero contrasts."""
        model, whole = self.model, self.model.solution
        matrix = type_three(model, term)
        if matrix is None:
            return self.marginal([term])[0]
        if self.progress is not None:
            self.progress.advance()
        smaller = replace(whole, rank=whole.rank - len(matrix), objective=math.nan)
        if not whole.kept[matrix.any(axis=0)].all():  # it averages over a cell with no data
            return Step(smaller, whole, math.nan)
        claim = Hypothesis(matrix, np.zeros(len(matrix)))
        if self.test == "Wald":
            covariance = self.covariance or model.covariance()
            return Step(smaller, whole, wald(model, claim, covariance), covariance.df_joint(matrix))
        rao = self.test == "Rao"
        smaller = restricted(model, Restriction.linear(whole.kept, *claim), rao)
        return Step(
            smaller, whole, model.problem.score_statistic(smaller, whole.kept) if rao else math.nan
        )
