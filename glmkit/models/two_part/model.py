"""Zero-inflated and hurdle models, as pscl reports them."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.core.model_response import no_ratios
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.core.tails import two_sided
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import LimitError
from glmkit.families import Family, Link, as_link
from glmkit.families.records import restored_link, saved_link
from glmkit.models.negative_binomial.model import POISSON_LIMIT
from glmkit.models.two_part.family import TwoPartFamily
from glmkit.report import Coefficients, LikelihoodText, Parameter, Report, Residuals, TwoPartSummary

_MOST_COUNTS = 10_000


class TwoPart(Model):
    """A linear predictor for the counts, and one for their zeros."""

    kind = "two-part"
    prediction_types = ("response", "link", "count", "zero", "prob")

    @property
    def family(self) -> TwoPartFamily:
        assert isinstance(self.solution.family, TwoPartFamily)
        return self.solution.family

    @property
    def theta(self) -> Parameter:
        if not self.solution.parameters:
            raise AttributeError('A Poisson model has no theta. Fit it with dist="negbin".')
        return self.shown_parameters()[0]

    @statistic
    def largest_response(self) -> float:
        return self.problem.source.sum(lambda block: float(block.y.max(initial=0)), max)

    @statistic
    def pearson_quartiles(self) -> list[float]:
        return self.quartiles("pearson")

    def quantities(self, kind: str, counts: Sequence[int] | None = None) -> Quantities:
        family = self.family

        def family_quantity(function: Callable[..., Floats], scale: Link) -> Quantity:
            return Quantity(
                lambda etas, shape: function(family.with_auxiliary(shape), etas=etas), scale
            )

        if kind == "count":
            return {None: Quantity.through(family.link)}
        if kind == "zero" and family.hurdle:  # pscl's is the mean over the count part's mean
            return {None: family_quantity(TwoPartFamily.share, family.link)}
        if kind == "zero":
            return {None: Quantity.through(family.zero_link, 1)}
        if kind != "prob":
            return super().quantities(kind)
        if counts is None and self.largest_response > _MOST_COUNTS:
            raise LimitError(f"The counts go past {_MOST_COUNTS:,}. Choose some with counts=.")
        return {
            count: family_quantity(partial(TwoPartFamily.mass, count=count), as_link("logit"))
            for count in counts or range(round(self.largest_response) + 1)
        }

    def for_grid(self) -> Model:
        if not (self.family.hurdle and "exposure" in self.design.keywords):
            return self
        return _HurdleRates(self.design, self.solution, self.rows, self.missing, self.recorded)

    def informative(self, layout: Layout) -> Callable[[Block], Floats]:
        if self.solution.limit is None:
            return super().informative(layout)
        means = self.means(layout)
        return lambda block: block.copies * (means(block) != 0)

    def ratios_title(self) -> str:
        link = self.family.zero_link
        if link.name not in ("logit", "cloglog"):
            raise no_ratios(link)
        return (
            f"Rate ratios (count) and {'odds' if link.name == 'logit' else 'hazard'} ratios (zero)"
        )

    @property
    def likelihood_name(self) -> Hashable:
        return self.family.name, self.family.zero_link

    @property
    def title(self) -> str:
        return f"{self.family.name} negbin" if self.solution.parameters else self.family.name

    def summary(self, parts: SummaryParts) -> Report:
        parts.refuse_dispersion()
        negbin, design = bool(self.solution.parameters), self.design
        count, zero = map(partial(_part, parts.coefficients), design.prefixes, design.part_columns)
        return TwoPartSummary(
            call=parts.call,
            deleted=parts.deleted,
            notes=parts.notes,
            hurdle=self.family.hurdle,
            dist="negbin" if negbin else "poisson",
            link=self.family.zero_link.name,
            residuals=None if parts.show_residuals is False else Residuals(self.pearson_quartiles),
            count=self._with_log_theta(count, parts) if negbin else count,
            zero=zero,
            theta=self.theta.estimate if negbin else None,
            loglik=self.loglik,
            df=self.parameter_count,
            iterations=self.solution.iterations,
        )

    def _with_log_theta(self, table: Coefficients, parts: SummaryParts) -> Coefficients:
        log, covariance = math.log(self.theta.estimate), parts.covariance
        se = math.sqrt(covariance.diagonal()[-1]) if math.isfinite(log) else math.nan
        row = {"estimate": log, "se": se, "statistic": log / se, "aliased": False}
        row["p"] = float(two_sided(log / se, covariance.df))
        longer: dict[str, Any] = {k: np.append(getattr(table, k), v) for k, v in row.items()}
        return replace(table, names=[*table.names, "Log(theta)"], **longer)

    def text(self, parts: TextParts) -> Report:
        return LikelihoodText(
            **parts.fields(),
            parameters=[replace(each, name="Theta") for each in self.shown_parameters()],
            loglik=self.loglik,
            df=self.parameter_count,
            deleted=self.missing,
        )

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.family.hurdle and math.isnan(self.pearson):
            yield (
                "Note: some rows are unlike any with a positive count, as in a level that has "
                "only zeros, so their means and residuals are NaN."
            )
        if self.solution.on_boundary:
            yield (
                "Note: theta has gone to 0, where counts follow a logarithmic series. Theta and "
                "the count part's intercept mean nothing there; the other results hold."
            )

    def summary_notes(self) -> Iterator[str]:
        if self.solution.parameters and math.isinf(self.theta.estimate):
            yield POISSON_LIMIT

    def saved_family(self) -> dict[str, Any]:
        own = {"zero_link": saved_link(self.family.zero_link), "shape": self.family.shape}
        return super().saved_family() | own

    @classmethod
    def restored_family(cls, saved: Mapping[str, Any], link: Link | None) -> Family:
        zero_link = restored_link(saved["zero_link"], link)
        return TwoPartFamily.of(saved["name"] == "hurdle", zero_link).at(saved["shape"])


class _HurdleRates(TwoPart):
    """A hurdle's mean is not in proportion to the exposure, as a positive count is at least 1.

    So its rate is that at the mean exposure, whatever the unit. A third predictor, the offset,
    says how much exposure the rate is wanted for.
    """

    def etas(self, layout: Layout) -> Callable[[Block], list[Floats]]:
        parts = super().etas(layout)
        return lambda block: [*parts(block), _offset(block)]

    def quantities(self, kind: str, counts: Sequence[int] | None = None) -> Quantities:
        found = super().quantities(kind, counts)
        return found if kind == "response" else {k: _of_two_parts(q) for k, q in found.items()}

    def response(self) -> Quantities:
        total = self.problem.source.sum(lambda block: float(block.copies @ np.exp(_offset(block))))
        mean, typical = super().response()[None], math.log(total / self.nobs)

        def value(etas: Sequence[Floats], shape: Floats) -> Floats:
            count, zero, excess = etas[0], etas[1], etas[2] - typical
            return np.asarray(mean.value([count - excess, zero], shape) * np.exp(excess))

        def gradient(etas: Sequence[Floats], shape: Floats) -> list[Floats]:
            count, zero, excess = etas[0], etas[1], etas[2] - typical
            return [slope * np.exp(excess) for slope in mean.slopes([count - excess, zero], shape)]

        return {None: Quantity(value, mean.scale, gradient)}


def _offset(block: Block) -> Floats:
    return np.zeros(len(block)) if block.offset is None else block.offset


def _of_two_parts(quantity: Quantity) -> Quantity:
    return replace(quantity, gradient=lambda etas, shape: quantity.slopes(etas[:2], shape))


def _part(table: Coefficients, prefix: str, own: Any) -> Coefficients:
    fields = ("estimate", "se", "statistic", "p", "aliased")
    chosen: dict[str, Any] = {name: np.asarray(getattr(table, name))[own] for name in fields}
    names = [name.removeprefix(prefix) for name in np.array(table.names)[own]]
    return replace(table, names=names, **chosen)
