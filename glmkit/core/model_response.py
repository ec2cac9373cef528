"""The part of the contract that turns a model's linear predictors into what it predicts."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model_parameters import ModelParameters
from glmkit.core.predictors import Predictors
from glmkit.core.problem import lacks
from glmkit.core.quantity import Quantities, Quantity
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import GlmkitError
from glmkit.families import Link, as_link


class ModelResponse(ModelParameters):
    """The quantities that a model predicts, their spread, and what their ratios are called."""

    prediction_types: ClassVar[tuple[str, ...]] = ("response", "link", "terms")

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
    def response_dispersion(self) -> float:
        """What multiplies the family's variance function."""
        return self.dispersion

    @property
    def shown_dispersion(self) -> float:
        """The dispersion that users see, with any part that the family holds within it."""
        return self.response_dispersion

    @property
    def dispersion(self) -> float:
        """What the solution's inverse is multiplied by."""
        return 1.0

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


def inverse_link(model: ModelResponse) -> Quantities:
    """Serve as `response` where the mean is the inverse link, which has an exact gradient."""
    return {None: Quantity.through(model.family.link, 0, model.family.bounds)}


def no_ratios(link: Link) -> GlmkitError:
    return GlmkitError(
        f"With the {link.name} link, the exponential of a coefficient is no ratio. Use "
        "confint() or marginal_effects(), or fit with the log or logit link."
    )
