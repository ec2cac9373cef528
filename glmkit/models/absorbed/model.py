"""What absorbed factors change in a generalized linear model."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar, Self, TypeVar

import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.problem import lacks
from glmkit.core.statistics import statistic
from glmkit.design import Syntax
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.families import Family
from glmkit.fit import Fit
from glmkit.formula.labels import listing
from glmkit.inference.clusters import Clustering
from glmkit.inference.grid import predictor_columns
from glmkit.inference.typical_values import row_columns
from glmkit.models.absorbed.factors import Factors
from glmkit.models.absorbed.fixef import level_effects
from glmkit.models.absorbed.problem import AbsorbedProblem
from glmkit.models.absorbed.robust import Slopes
from glmkit.models.absorbed.separation import infinite_sides
from glmkit.models.absorbed.solution import AbsorbedEffects, AbsorbedSolution
from glmkit.models.generalized.fractional import FractionalBinomial
from glmkit.models.generalized.model import Generalized
from glmkit.preparing import Setup
from glmkit.sources.threads import thread_count

P = TypeVar("P", bound=AbsorbedProblem)

ABSORBING = Syntax(roles=("absorbed",))


def absorbed_problem(kind: type[P], setup: Setup, family: Family) -> P:
    factors = Factors(tuple(len(grouping.levels) for grouping in setup.design.groupings))
    return kind.on(setup.source, family, factors, thread_count(setup.call.keywords.get("threads")))


class Absorbed(Generalized):
    """The dummy-variable fit, whose coefficients are only the slopes."""

    solution: AbsorbedSolution
    rows: AbsorbedProblem | None

    kind = "absorbed glm"
    default_plots: ClassVar[tuple[str, ...]] = ("residuals", "qq", "scale_location")
    has_implicit_intercept = True
    saves_groups = True
    follows_fixest = True

    @property
    def problem(self) -> AbsorbedProblem:
        problem = super().problem
        assert isinstance(problem, AbsorbedProblem)
        return problem

    @property
    def df_residual(self) -> float:
        return self.nobs - self.solution.rank - self.solution.effects.rank

    @property
    def df_null(self) -> float:
        return self.nobs - 1

    def informative(self, layout: Layout) -> Callable[[Block], Floats]:
        effects = self.solution.effects
        if self.solution.limit is None or math.isinf(self.family.variance.mean_range[0]):
            return lambda block: block.copies
        sides = infinite_sides(effects.escapes, effects.factors, layout)
        return lambda block: block.copies * (sides(block) == 0)

    @statistic
    def df_dispersion(self) -> float:
        solution, source = self.solution, self.problem.source
        if solution.limit is None:
            return self.df_residual
        informative = self.informative(source.layout)
        rows = source.sum(lambda block: float(informative(block).sum()))
        return rows - int(solution.limit.finite.sum()) - solution.effects.finite_rank

    def variance(
        self, layout: Layout, covariance: Covariance
    ) -> Callable[[Block, Sequence[Floats]], Floats]:
        if covariance.label is not None:
            raise lacks(
                "a robust covariance of the absorbed effects",
                "Predict with the model's own errors, or write the factors as ordinary terms.",
            )
        quadratic = self.problem.information(self.solution).quadratic(layout)
        return lambda block, slopes: covariance.scale * slopes[0] ** 2 * quadratic(block)

    def for_means(self) -> Model:
        raise lacks(
            "an intercept, for a mean that is in no level of the absorbed factors",
            "Use test() for contrasts of the slopes, or write the factors as ordinary terms.",
        )

    def for_margins(self) -> Model:
        instead = "marginal_effects()" if self.family.link.exponent == 1 else "ratios()"
        raise lacks(
            "the covariance of the absorbed effects, on which an average mean depends",
            f"Use {instead}, or write the factors as ordinary terms.",
        )

    def for_averages(self) -> Model:
        if self.family.link.exponent != 1:
            raise lacks(
                "the covariance of the absorbed effects, on which a mean's slope depends",
                "Use ratios(), or write the factors as ordinary terms.",
            )
        keys = set(row_columns(self.design, self.design.grouping_nodes))
        if shared := [name for name in predictor_columns(self.design) if name in keys]:
            raise lacks(
                f"the covariance of the absorbed effects, as {shared[0]} is also a predictor",
                "Use test() for contrasts of the slopes.",
            )
        return self

    def for_scores(self, kind: str, clustering: Clustering | None = None) -> Model:
        return Slopes(self, self.problem, self.solution).for_scores(kind, clustering)

    def may_contain(self, other: Model) -> bool:
        own = [set(grouping.term.keys) for grouping in self.design.groupings]
        theirs = (set(grouping.term.keys) for grouping in other.design.groupings)
        return super().may_contain(other) and all(any(a <= b for b in own) for a in theirs)

    @statistic
    def removed_rows(self) -> int:
        """The observations in separated levels."""
        return round(self.problem.removed_rows)

    def notes(self) -> Iterator[str]:
        groupings, effects = self.design.groupings, self.solution.effects
        used = effects.kept_levels
        each = (f"{g.label} ({_count(n, 'level')})" for g, n in zip(groupings, used, strict=True))
        yield f"Absorbed: {', '.join(each)}."
        if self.removed_rows:
            counts = [(g.label, len(g.levels) - n) for g, n in zip(groupings, used, strict=True)]
            levels = " and ".join(f"{_count(n, 'level')} of {label}" for label, n in counts if n)
            always = "all 0 or all 1" if self.family.takes_proportions else "all 0"
            yield (
                f"Note: {_count(self.removed_rows, 'observation')} removed, in {levels} whose "
                f"responses are {always}."
            )
        if aliased := list(compress(self.names, ~self.solution.kept)):
            named = listing(aliased)
            yield f"Note: explained by the factors and earlier terms, so dropped: {named}."
        yield from super().notes()

    def factor_sizes(self) -> dict[str, int]:
        labels = (grouping.label for grouping in self.design.groupings)
        absorbed = zip(labels, self.solution.effects.kept_levels, strict=True)
        return super().factor_sizes() | dict(absorbed)

    def separation_notes(self) -> Iterator[str]:
        causes = ", ".join(term.label for term in self.separated)
        yield self.separated_by(causes or "the absorbed factors together")
        yield "      The finite estimates are those of the other observations."

    def warnings(self) -> Iterator[str]:
        if self.solution.limit is None or self.separated:  # infinite effects harm no slope
            yield from super().warnings()

    def saved(self) -> dict[str, Any]:
        return {**super().saved(), "effects": self.solution.effects.saved()}

    def restored(self, saved: Mapping[str, Any]) -> Self:
        factors = Factors(tuple(len(grouping.levels) for grouping in self.design.groupings))
        effects = AbsorbedEffects.restored(saved["effects"], factors, len(self.names))
        return replace(self, solution=AbsorbedSolution(**vars(self.solution), effects=effects))


class AbsorbedFractional(Absorbed, FractionalBinomial):
    kind = "absorbed fractional binomial"


class AbsorbedFit(Fit, model=Absorbed):
    """A fit with absorbed factors, as in ``y ~ x | firm + year``.

    Examples
    --------
    >>> from glmkit import lm
    >>> panel = {"y": [1, 3, 2, 5, 7, 8], "x": [0, 1, 0, 1, 1, 2], "firm": list("aabbcc")}
    >>> lm("y ~ x | firm", panel).coef.round(2).to_dict()
    {'x': 2.0}
    """

    _model: Absorbed

    def fixef(self) -> "dict[str, pd.Series[float]]":
        """Give the effects of the absorbed factors' levels.

        The first factor takes the intercept's place. In each later one, the first level of each
        set of connected levels is zero. Only differences within such a set have a meaning.

        Returns
        -------
        dict of Series
            By factor, in R's order of levels. A separated level's effect is infinite, and it is
            NaN for a level whose rows were all removed for other reasons.

        Examples
        --------
        >>> from glmkit import lm
        >>> panel = {"y": [1, 3, 2, 5, 7, 8], "x": [0, 1, 0, 1, 1, 2], "firm": list("aabbcc")}
        >>> lm("y ~ x | firm", panel).fixef()["firm"].round(2).to_dict()
        {'a': 1.0, 'b': 2.5, 'c': 4.5}
        """
        return level_effects(self._model.design.groupings, self._model.solution.effects)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
