"""Conditional logistic regression (Breslow and Day 1980): odds ratios within matched sets."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance, selection
from glmkit.core.model import Model
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.solution import Restriction
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import GlmkitError
from glmkit.families import as_link, gaussian
from glmkit.inference.wald import wald_table
from glmkit.models.clogit.problem import ConditionalProblem
from glmkit.models.clogit.robust import by_sets
from glmkit.models.clogit.summary import ConditionalSummary, ConditionalText, OddsCoefficients
from glmkit.report import Report

_INSTEAD = (
    "Use ratios() or emmeans() for odds ratios, `fitted` for each row's chance of being a case in "
    'its own stratum, or predict() with type="risk" or "link" for the relative odds or their log.'
)


def no_probabilities(fix: str) -> GlmkitError:
    return GlmkitError(
        "Conditioning removes each stratum's baseline odds, so a conditional logit gives no "
        f"probability for a row by itself. {fix}"
    )


def _unknown_probability(etas: Sequence[Floats], auxiliary: Floats) -> Floats:
    raise no_probabilities(_INSTEAD)


class ConditionalLogit(Model):
    """Its one grouping is the strata. It predicts only relative odds."""

    kind = "clogit"
    default_interval = "wald"  # as in R
    has_implicit_intercept = True
    prediction_types = ("response", "link", "risk", "terms")

    @property
    def matched(self) -> ConditionalProblem:
        assert isinstance(self.problem, ConditionalProblem)
        return self.problem

    @statistic
    def nobs(self) -> int:
        return self.matched.census.people

    @statistic
    def events(self) -> int:
        return self.matched.census.cases

    @statistic
    def strata(self) -> list[int]:
        """The numbers of strata, of uninformative ones, and of the people in those."""
        census = self.matched.census
        return [census.strata, census.uninformative, census.uninformative_people]

    @statistic
    def concordance(self) -> list[float]:
        return list(self.matched.concordance(self.solution))

    @statistic
    def score_test(self) -> float:
        null = self.problem.solve(Restriction.to(np.zeros(len(self.names), bool)))
        return self.problem.score_statistic(null, self.solution.kept)

    @property
    def df_null(self) -> float:
        return self.nobs - self.strata[0]

    @property
    def df_residual(self) -> float:
        return self.df_null - self.solution.rank

    @property
    def sample_size(self) -> float:
        return self.events

    def etas(self, layout: Layout) -> Callable[[Block], list[Floats]]:
        # What is constant in a stratum is part of its baseline, so it adds nothing here.
        predictor = replace(self.solution, probe=None).predictor(layout)
        return lambda block: [predictor(block)]

    def response(self) -> Quantities:
        # Each row has a probability, so tables count events, but no fit can say what it is.
        return {None: Quantity(_unknown_probability, self.family.link)}

    def quantities(self, kind: str, counts: Sequence[int] | None = None) -> Quantities:
        if kind == "response":
            raise no_probabilities(_INSTEAD)
        if kind == "risk":  # the odds, relative to a row of zeros
            return {None: Quantity.through(as_link("log"))}
        return super().quantities(kind, counts)

    def residuals(self, kind: str) -> Callable[[Block], Floats]:
        raise no_probabilities("Use `fitted` and residuals(), which take each stratum as a whole.")

    def for_prediction(self, random: str | None, draws: bool = False) -> Model:
        """New rows need no stratum."""
        return replace(super().for_prediction(random), design=self.design.without_groupings())

    def for_means(self) -> Model:
        design = self.design.without_groupings()
        solution = replace(self.solution, family=gaussian("log"))
        return _RelativeOdds(design, solution, self.rows, self.missing, self.recorded)

    def require_distribution(self, purpose: str) -> None:
        raise no_probabilities(f"{purpose} needs one.")

    def own_sandwich(self, kind: str, cluster: object) -> Covariance:
        return by_sets(self, self.matched, kind, cluster)

    @property
    def likelihood_name(self) -> Hashable:
        return self.kind, self.matched.label

    @property
    def title(self) -> str:
        return "conditional logit"

    def glance(self) -> dict[str, float]:
        return {
            **super().glance(),
            "nevent": self.events,
            "n.strata": self.strata[0],
            "n.uninformative": self.strata[1],
            "concordance": self.concordance[0],
        }

    def _fields(self) -> dict[str, Any]:
        return {
            "nobs": self.nobs,
            "events": self.events,
            "df": self.solution.rank,
            "likelihood_ratio": max(self.null_deviance - self.solution.deviance, 0.0),
        }

    def summary(self, parts: SummaryParts) -> Report:
        parts.refuse_dispersion()
        kept = np.flatnonzero(self.solution.kept)
        rows, estimates = selection(kept, len(self.names)), self.solution.estimates[kept]
        return ConditionalSummary(
            **replace(parts, coefficients=OddsCoefficients(**vars(parts.coefficients))).fields(),
            **self._fields(),
            concordance=(self.concordance[0], self.concordance[1]),
            wald=parts.covariance.wald(rows, estimates) if kept.size else math.nan,
            score=self.score_test,
            df_test=parts.covariance.df,
        )

    def text(self, parts: TextParts) -> Report:
        table = wald_table(self, self.covariance())
        return ConditionalText(
            call=parts.call,
            coefficients=OddsCoefficients(self.names, *table[:4], aliased=parts.aliased),
            deleted=self.missing,
            notes=parts.notes,
            **self._fields(),
        )

    def separation_notes(self) -> Iterator[str]:
        yield (
            f"Note: the data are separated by {', '.join(t.label for t in self.separated)}: no "
            "stratum has a case and a control that go against it, so estimates go to infinity."
        )
        yield '      Likelihood-ratio tests and confint(method="profile") still hold.'

    def summary_notes(self) -> Iterator[str]:
        strata, uninformative, people = self.strata
        if uninformative:
            yield (
                f"Note: {uninformative:,} of the {strata:,} strata ({people:,} observations) have "
                "only cases or only controls, and so carry no information."
            )
        if not self.solution.kept.all():
            yield "Note: NA marks a column that the strata and the columns before it explain."


class _RelativeOdds(ConditionalLogit):
    """On a reference grid only ratios are of interest, so the relative odds serve as a response."""

    def quantities(self, kind: str, counts: Sequence[int] | None = None) -> Quantities:
        return super().quantities("risk" if kind == "response" else kind, counts)
