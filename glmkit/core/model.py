"""The contract: what a kind of model states, and all that shared code knows of it."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.core.covariance import Covariance
from glmkit.core.model_record import ModelRecord
from glmkit.core.problem import Problem, lacks
from glmkit.core.solution import Solution
from glmkit.core.statistics import statistic
from glmkit.design import Design, Term
from glmkit.errors import GlmkitError
from glmkit.report import Report
from glmkit.sources.source import MemorySource

KINDS: dict[str, type["Model"]] = {}  # by the name in a saved file


class Comparison(Enum):
    """How two nested fits compare."""

    SQUARES = auto()  # by exact F tests on sums of squares
    DEVIANCE = auto()
    LIKELIHOOD = auto()  # deviances do not compare, as each fit has its own shape
    PENALISED = auto()  # only as restrictions of the larger fit, which share its penalty
    WALD = auto()  # there is no likelihood


@dataclass(frozen=True, eq=False)
class Model(ModelRecord):
    """A design, its solution and, unless it was loaded from a file, its rows.

    Each kind of model is a subclass with a `kind` of its own. The defaults suit one that is
    fitted by maximum likelihood, and whose family gives its mean. This class has its inference,
    and its bases have its parameters, response and record.
    """

    design: Design
    solution: Solution
    rows: Problem | None
    missing: int = 0  # rows dropped for missing values
    recorded: Mapping[str, Any] = field(default_factory=dict)  # statistics, in place of the rows

    kind: ClassVar[str]
    comparison: ClassVar[Comparison] = Comparison.LIKELIHOOD
    why_wald: ClassVar[str] = "has no likelihood"  # if that is how its fits compare
    default_interval: ClassVar[str] = "profile"
    default_anova: ClassVar[int] = 1  # the type of its tests of terms
    default_residuals: ClassVar[str] = "pearson"
    default_plots: ClassVar[tuple[str, ...]] = ("residuals", "quantile", "rootogram", "calibration")
    more_plots: ClassVar[tuple[str, ...]] = ()  # that its `panels` add to the usual ones
    has_implicit_intercept: ClassVar[bool] = False  # thresholds or strata in place of a column
    has_errors: ClassVar[bool] = True  # without, `summary` and `tidy` give the estimates alone
    has_sampling_weights: ClassVar[bool] = False  # which are not trials or precisions
    refits_in_sequence: ClassVar[bool] = False  # whether type 1 Wald tests fit each smaller model
    # Clustered errors are then HC1 by default, and two ways share the G/(G - 1) of the smaller.
    follows_fixest: ClassVar[bool] = False
    saves_groups: ClassVar[bool] = False  # whether prediction needs the groups' labels

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    # The models that stand in for it

    def for_prediction(self, random: str | None, draws: bool = False) -> "Model":
        """Give the model that treats any random effects as asked. `draws` are of new responses."""
        if random is not None:
            raise lacks("random effects", "Leave out random=, which is for lmer() and glmer().")
        return self

    def for_simulation(self, random: str | None) -> "Model":
        """Give the model that new responses for the rows used are drawn from."""
        return self.for_prediction(random, draws=True)

    def redrawn(self, source: MemorySource, rng: np.random.Generator, count: int) -> Floats | None:
        """Give count x rows: what each simulated data set adds to the predictor, if anything."""
        return None

    def for_means(self) -> "Model":
        """Give the model that predicts for rows that are in no group."""
        return self

    def for_grid(self) -> "Model":
        """Give it for a reference grid, whose means are in proportion to any exposure."""
        return self.for_means()

    def for_averages(self) -> "Model":
        """Give the model whose predictions are averaged over the rows used."""
        return self

    def for_margins(self) -> "Model":
        """Give it for averages that are reported themselves, and not only their differences."""
        return self.for_averages()

    def for_scores(self, kind: str, clustering: Any = None) -> "Model":
        """Give the model whose columns and scores make a kind of sandwich, by any `Clustering`."""
        return self

    # Its inference

    @property
    def has_distribution(self) -> bool:
        """Whether the family describes more of the response than its mean."""
        return self.comparison is not Comparison.WALD

    def require_distribution(self, purpose: str) -> None:
        """For work that needs more of the response than its mean."""
        if not self.has_distribution:
            raise GlmkitError(
                f"{purpose} needs the response's distribution, and this model has no likelihood."
            )
        if self.is_rate:
            raise GlmkitError(
                f"{purpose} needs counts, and `{self.design.response_name}` holds weighted rates. "
                "Fit the counts with exposure=, which gives the same estimates."
            )

    @property
    def df_test(self) -> float:
        """The degrees of freedom of the dispersion: infinite if it is known."""
        return math.inf

    @property
    def is_quadratic(self) -> bool:
        """Whether the objective is exactly quadratic, so that every kind of test is Wald's."""
        return False

    def model_based(self) -> Covariance:
        """Give the covariance that takes the model to be true."""
        return Covariance(self.solution.inverse, self.df_test, self.dispersion)

    def covariance(self) -> Covariance:
        """Give the default covariance."""
        return self.model_based()

    def own_sandwich(self, kind: str, cluster: object) -> Covariance | None:
        """Give the robust covariance that `vcov=` names, if the rows are not this model's units."""
        return None

    def design_variance(self) -> Callable[[Floats], float] | None:
        """Make the function that gives a total's variance under a sampling design, if any.

        It takes each cluster's part of the total, by code, or each row's if there are no clusters.
        """
        return None

    def penalty_variances(self) -> Floats | None:
        """Give what a penalty adds to the variance of each coefficient's score, for sandwiches."""
        return None

    def coefficient_tests(self) -> tuple[Floats, Floats] | None:
        """Give each coefficient's statistic and p-value, if the default tests are not Wald's."""
        return None

    def term_tests(self) -> Report | None:
        """Give the table for `anova` and `drop1`, if the terms have tests of their own."""
        return None

    def f_tests(self, kind: int, terms: Sequence[Term]) -> Report | None:
        """Give F tests of type 1, 2 or 3, if it has some that rest on no sums of squares."""
        return None

    def scaled_objective(self, solution: Solution) -> float:
        """Give -2 log-likelihood of a model for the same rows, up to a constant."""
        return solution.objective / self.dispersion

    @property
    def likelihood_name(self) -> Hashable:
        """What two fits must share for one to contain the other."""
        return self.kind, self.family.link

    @property
    def likelihood_basis(self) -> Hashable:
        """What fits to one response must share for their AIC and BIC to compare."""
        is_discrete = self.family.takes_counts or self.gives_risks
        return is_discrete, self.sample_size

    def for_profile(self) -> "Model":
        """Give the fit whose likelihood is profiled for intervals."""
        return self

    def for_comparison(self, others: Sequence["Model"]) -> "Model":
        """Give the fit whose likelihood compares with those of the others."""
        return self

    @property
    def samples(self) -> Sequence["Model"]:
        """The fits to whose rows a table's counts refer: several, if they were pooled."""
        return (self,)

    def check_resampling(self) -> None:
        """Refuse the bootstrap, if samples of the rows or groups would not be like the data."""

    def replicate_keywords(self, originals: Integers) -> dict[str, Any]:
        """Give any keywords to change for a sample whose rows are copies of these observations."""
        return {}

    def may_contain(self, other: "Model") -> bool:
        """Tell whether it has all that another fit has, leaving their columns aside."""
        return all(self.solution.block(block.name) for block in other.solution.parameters)

    def added_boundaries(self, smaller: "Model") -> float:
        """Count the parameters that a fit within this one holds at the edge of their range."""
        own, theirs = (
            sum(block.df for block in model.solution.parameters if block.has_boundary)
            for model in (self, smaller)
        )
        return own - theirs

    def comparison_table(
        self, models: Sequence["Model"], tests: Mapping[str, Floats], notes: Sequence[str]
    ) -> Report | None:
        """Lay out likelihood-ratio tests between fits, if R has its own way for this kind."""
        return None

    def without_rows(self) -> Self:
        """Give a model that is light enough to send to workers, or to keep in a report."""
        known = {name: vars(self)[name] for name in statistic.names(type(self)) & vars(self).keys()}
        return replace(self, rows=None, recorded={**self.recorded, **known})

    @cached_property
    def profiles(self) -> dict[Hashable, Any]:
        """The profile limits and tests found so far, since each takes several fits."""
        return {}
