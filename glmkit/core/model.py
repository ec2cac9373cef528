"""The contract: what a kind of model states, and all that shared code knows of it."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.core.covariance import Covariance
from glmkit.core.predictors import Predictors
from glmkit.core.problem import Problem, lacks
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.solution import Solution
from glmkit.core.statistics import Statistics, statistic
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.design import Design, Term
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import GlmkitError
from glmkit.families import Family, Link, as_link
from glmkit.families.records import restored_family, saved_family
from glmkit.report import LikelihoodSummary, LikelihoodText, Parameter, Report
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
class Model(Statistics):
    """A design, its solution and, unless it was loaded from a file, its rows.

    Each kind of model is a subclass with a `kind` of its own. The defaults suit one that is
    fitted by maximum likelihood, and whose family gives its mean.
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
    prediction_types: ClassVar[tuple[str, ...]] = ("response", "link", "terms")

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    # Its parameters

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self.design.names

    @property
    def parametric_count(self) -> int:
        """The number of leading coefficients that mean something singly, as a basis's do not."""
        return len(self.names)

    @property
    def terms(self) -> Sequence[Term]:
        """The terms that tests take as a whole, with any intercept."""
        return self.design.terms

    def members(self, term: Term) -> Sequence[Term]:
        """Give the design's terms that one of `terms` stands for: one in each equation."""
        return (term,)

    def columns_of(self, *terms: Term) -> Mask:
        """Mark the coefficients of some of `terms`."""
        chosen = np.zeros(len(self.names), bool)
        for member in (member for term in terms for member in self.members(term)):
            chosen[member.columns.start : member.columns.stop] = True
        return chosen

    @property
    def parameter_count(self) -> float:
        """The number that AIC counts."""
        return self.solution.df

    @property
    def sample_size(self) -> float:
        """The number whose log BIC charges for each parameter."""
        return self.nobs

    @property
    def df_residual(self) -> float:
        return self.nobs - self.solution.df

    @property
    def df_null(self) -> float:
        return self.nobs - sum(not term.variables for term in self.design.terms)

    @property
    def separated(self) -> list[Term]:
        """The terms with an infinite coefficient, less the intercepts if there are others."""
        limit = self.solution.limit
        if limit is None:
            return []
        terms = [term for term in self.terms if (limit.signs[self.columns_of(term)] != 0).any()]
        return [term for term in terms if term.variables] or terms

    # Its response

    def etas(self, layout: Layout) -> Callable[[Block], list[Floats]]:
        """Make the function that gives a block's linear predictor for each part of the formula."""
        masks = self.design.part_columns if self.design.parts > 1 else [None]
        parts = [self.solution.predictor(layout, i, mask) for i, mask in enumerate(masks)]
        return lambda block: [part(block) for part in parts]

    def predictors(self, layout: Layout) -> Predictors:
        """Say how the parameters that the covariance covers enter a block's predictors."""
        return Predictors.of(layout, self.design.part_columns, len(self.solution.auxiliary))

    def response(self) -> Quantities:
        """Give the mean or, for each level of a categorical outcome, its probability."""
        family = self.family

        def mean(etas: Sequence[Floats], auxiliary: Floats) -> Floats:
            return family.with_auxiliary(auxiliary).mean(etas)

        return {None: Quantity(mean, family.link)}

    def quantities(self, kind: str, counts: Sequence[int] | None = None) -> Quantities:
        """Give one of `prediction_types`. `counts` are those whose probabilities are wanted."""
        if kind == "link":
            return {None: Quantity.through(as_link("identity"))}
        return self.response()

    def variance(
        self, layout: Layout, covariance: Covariance
    ) -> Callable[[Block, Sequence[Floats]], Floats]:
        """Make the function that turns each row's slopes in the predictors into a variance."""
        return covariance.by_row(self.predictors(layout))

    def means(self, layout: Layout) -> Callable[[Block], Floats]:
        """Make the function that gives a block's expected responses, if each is one number."""
        etas, auxiliary, mean = self.etas(layout), self.solution.auxiliary, self.mean
        return lambda block: mean.value(etas(block), auxiliary)

    @property
    def mean(self) -> Quantity:
        """The response's mean, for work that cannot do with a probability for each level."""
        response = self.response()
        if None not in response:
            raise lacks("a response that is one number", "Use predict() for probabilities.")
        return response[None]

    def residuals(self, kind: str) -> Callable[[Block], Floats]:
        """Make the function that gives a block's residuals, each for one copy of its row."""
        return self.problem.residuals(self.solution, kind)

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

    @property
    def response_dispersion(self) -> float:
        """What multiplies the family's variance function."""
        return self.dispersion

    @property
    def shown_dispersion(self) -> float:
        """The dispersion that users see, with any part that the family holds within it."""
        return self.response_dispersion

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

    def people(self, block: Block) -> Floats:
        """Give each row's weight in an average over the population: a trial counts as one."""
        return block.copies * block.prior if self.family.takes_proportions else block.copies

    def informative(self, layout: Layout) -> Callable[[Block], Floats]:
        """Make the function that counts each row's observations that bear on finite estimates."""
        return lambda block: block.copies

    @property
    def ratio_name(self) -> str | None:
        """What the ratio of two responses on the link's scale is called, if it is one."""
        family = self.family
        if family.link.name != "log":
            return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(family.link.name)
        if family.takes_proportions or self.models_risk:
            return "risk ratio"
        return "rate ratio" if family.takes_counts else "mean ratio"

    @property
    def has_ratios(self) -> bool:
        """Whether the exponentials of the coefficients are ratios."""
        try:
            return bool(self.ratios_title())
        except GlmkitError:
            return False

    @property
    def gives_risks(self) -> bool:
        """Whether its response is a probability."""
        return self.family.takes_proportions or None not in self.response() or self.models_risk

    def ratios_title(self) -> str:
        """Name the exponentials of the coefficients."""
        if self.ratio_name is None:
            raise no_ratios(self.family.link)
        return self.ratio_name.capitalize() + "s"

    # Its inference

    @property
    def dispersion(self) -> float:
        """What the solution's inverse is multiplied by."""
        return 1.0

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

    def criterion(self, penalty: float) -> float:
        """Give AIC for a penalty of 2, and BIC for log(sample_size)."""
        return penalty * self.parameter_count - 2 * self.loglik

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

    # Its record

    @property
    def description(self) -> str:
        """What the heading of a test calls it."""
        return self.design.formula

    @property
    def title(self) -> str:
        """What a table of several fits calls it."""
        return self.family.name.partition("(")[0]

    def shown_parameters(self) -> list[Parameter]:
        """Give the single parameters that reports show beside the coefficients."""
        blocks = (block for block in self.solution.parameters if not block.labels)
        return [Parameter(b.name, float(b.estimate[0]), float(b.se[0])) for b in blocks]

    def glance(self) -> dict[str, float]:
        """Give the fit's statistics, under broom's names."""
        return {
            "null.deviance": self.null_deviance,
            "df.null": self.df_null,
            "logLik": self.loglik,
            "AIC": self.criterion(2),
            "BIC": self.criterion(math.log(self.sample_size)),
            "deviance": self.solution.deviance,
            "df.residual": self.df_residual,
            "nobs": self.nobs,
            **{each.name: each.estimate for each in self.shown_parameters()},
        }

    def summary(self, parts: SummaryParts) -> Report:
        """Lay out the summary."""
        parts.refuse_dispersion()
        return LikelihoodSummary(
            **parts.fields(),
            description=[f"{self.title.capitalize()} model with {self.family.link.name} link"],
            parameters=self.shown_parameters(),
            loglik=self.loglik,
            df=self.parameter_count,
            aic=self.criterion(2),
            iterations=self.solution.iterations,
        )

    def text(self, parts: TextParts) -> Report:
        """Lay out the short text that stands for the fit."""
        return LikelihoodText(
            **parts.fields(),
            parameters=self.shown_parameters(),
            loglik=self.loglik,
            df=self.parameter_count,
            deleted=self.missing,
        )

    def notes(self) -> Iterator[str]:
        """Give what can change a conclusion. It follows the fit into every table."""
        levels = self.design.response_levels
        if levels is not None and self.family.takes_proportions and len(levels) == 2:
            name = self.design.response_name
            yield f'The event is {name} = "{levels[1]}", against "{levels[0]}".'
        if self.solution.limit is not None:
            yield from self.separation_notes()

    def separation_notes(self) -> Iterator[str]:
        """Say that the likelihood is highest at infinity. The fitter also warns of it."""
        assert self.solution.limit is not None
        yield (
            "Note: the likelihood is highest at infinity in "
            f"{', '.join(term.label for term in self.separated)}, where a chance is 0 or 1 in "
            f"{self.solution.limit.rows:.0f} of {self.nobs} observations. "
            "NaN: it can go either way."
        )
        yield from self.reference_notes()
        yield "      Likelihood-ratio tests and profile intervals still hold."

    def reference_notes(self) -> Iterator[str]:
        """Say so if a factor's coefficients are all infinite because of its reference level."""
        assert self.solution.limit is not None
        signs, design = self.solution.limit.signs, self.design
        intercepts = {t.part: signs[t.columns.start] for t in design.terms if not t.variables}
        better: dict[int, Mask] = {}  # for each factor, the levels that would do in every equation
        for term in (term for term in design.terms if len(term.variables) == 1):
            (place,), own = term.variables, signs[term.columns]
            factor = design.variables[place]
            has_reference = factor.levels and factor.contrast.kind == "treatment"
            if has_reference and term.part in intercepts and (own != 0).all():
                better[place] = better.get(place, True) & (own == -intercepts[term.part])
        for place, levels in better.items():
            if levels.any():
                factor = design.variables[place]
                named = factor.column_suffixes(True)
                reference = next(level for level in factor.levels or () if level not in named)
                yield (
                    f'      The cause is the reference level, "{reference}". Choose another, as '
                    f'with relevel({factor.name}, ref = "{named[int(levels.argmax())]}").'
                )

    def model_based_notes(self) -> Iterator[str]:
        """Give the doubts about the model's own errors, which robust ones do not share."""
        return iter(())

    def summary_notes(self) -> Iterator[str]:
        """Give the remarks that belong under the summary alone."""
        return iter(())

    def warnings(self) -> Iterator[str]:
        """Give what the fitter warns of, so that a loop over many fits sees it."""
        if self.solution.limit is not None:
            notes = (note.strip().removeprefix("Note: ") for note in self.separation_notes())
            text = " ".join(notes)
            yield text[0].upper() + text[1:]

    def own_plots(self) -> Mapping[str, Callable[[Any], None]]:
        """Give, by name, what draws each of its own plots on some axes. They are the default."""
        return {}

    def panels(self, source: MemorySource, rng: np.random.Generator) -> Any:
        """Give what draws the diagnostic plots, if the usual `Panels` would not be valid."""
        return None

    def saved(self) -> dict[str, Any]:
        """Give the numbers that a file holds beside the design, solution and statistics."""
        return {}

    def restored(self, saved: Mapping[str, Any]) -> Self:
        """Complete a loaded model with what `saved` gave."""
        return self

    def saved_family(self) -> dict[str, Any]:
        """Describe the family for a file."""
        return saved_family(self.family)

    @classmethod
    def restored_family(cls, saved: Mapping[str, Any], link: Link | None) -> Family:
        """Undo `saved_family`. `link` is the user's own, if one was passed to `load`."""
        return restored_family(saved, link)

    def without_rows(self) -> Self:
        """Give a model that is light enough to send to workers, or to keep in a report."""
        known = {name: vars(self)[name] for name in statistic.names(type(self)) & vars(self).keys()}
        return replace(self, rows=None, recorded={**self.recorded, **known})

    @cached_property
    def profiles(self) -> dict[Hashable, Any]:
        """The profile limits and tests found so far, since each takes several fits."""
        return {}


def no_ratios(link: Link) -> GlmkitError:
    return GlmkitError(
        f"With the {link.name} link, the exponential of a coefficient is no ratio. Use "
        "confint() or marginal_effects(), or fit with the log or logit link."
    )
