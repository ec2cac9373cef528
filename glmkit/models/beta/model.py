"""A beta regression, as betareg reports it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.core.model_response import no_ratios
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.design import Design
from glmkit.design.block import Block
from glmkit.errors import one_of
from glmkit.families import Family, Link, as_link
from glmkit.families.records import restored_link
from glmkit.models.beta.family import BetaFamily
from glmkit.models.beta.reports import BetaSummary, BetaText
from glmkit.report import Report, Residuals


def has_one_precision(design: Design) -> bool:
    """Tell whether all the rows share a precision, which then has the identity link."""
    own = [term for term in design.terms if term.part]
    return len(own) == 1 and not own[0].variables and not design.parsed.parts[1].offsets


class Beta(Model):
    """A linear predictor for the mean of a proportion, and one for its precision."""

    kind = "beta"
    default_interval = "wald"
    default_residuals = "quantile"
    default_plots = ("residuals", "quantile", "calibration")
    prediction_types = ("response", "link", "precision", "variance")

    @property
    def family(self) -> BetaFamily:
        assert isinstance(self.solution.family, BetaFamily)
        return self.solution.family

    @property
    def names(self) -> tuple[str, ...]:
        names = self.design.names
        return (*names[:-1], "(phi)") if has_one_precision(self.design) else names

    @property
    def parametric_count(self) -> int:
        return int(self.design.part_columns[0].sum())  # the precision's have no odds ratios

    def response(self) -> Quantities:
        # As in emmeans, the means themselves are averaged.
        return {None: replace(Quantity.through(self.family.link), predictor=None)}

    def quantities(self, kind: str, counts: Sequence[int] | None = None) -> Quantities:
        family, log = self.family, as_link("log")
        if kind == "precision":
            phi = Quantity.through(family.precision_link, 1)
            return {None: replace(phi, scale=log, predictor=None)}
        if kind == "variance":
            return {None: Quantity(lambda etas, _: family.spread(etas, np.ones(1)), log)}
        return super().quantities(kind)

    def residuals(self, kind: str) -> Callable[[Block], Floats]:
        kind = one_of("type", kind, ("quantile", "pearson", "deviance", "response"))
        if kind in ("pearson", "response"):
            return super().residuals(kind)
        family, etas = self.family, self.etas(self.problem.source.layout)

        def quantile(block: Block) -> Floats:
            (a, b), y = family.shapes(etas(block)), block.y
            below, above = special.betainc(a, b, y), special.betainc(b, a, 1 - y)
            normal = special.ndtri(np.minimum(below, above)) * np.sign(above - below)
            return np.asarray(normal * np.sqrt(block.prior))

        def deviance(block: Block) -> Floats:
            (eta, precision), y = etas(block), block.y
            exact = family.link.link(y)
            own, best = (family.derivatives([e, precision], y, y).value for e in (eta, exact))
            return np.asarray(np.sign(exact - eta) * np.sqrt(2 * np.abs(best - own) * block.prior))

        return quantile if kind == "quantile" else deviance

    @statistic
    def residual_quartiles(self) -> list[float]:
        return self.quartiles("quantile")

    @statistic
    def pseudo_r_squared(self) -> float:
        """The squared weighted correlation of the linear predictor with the linked response."""
        source, link = self.problem.source, self.family.link
        etas = self.etas(source.layout)

        def products(block: Block) -> Floats:
            columns = np.array([np.ones(len(block)), etas(block)[0], link.link(block.y)])
            columns[:, block.copies == 0] = 0
            return np.asarray(np.dot(columns * block.copies * block.prior, columns.T))

        sums = source.sum(products)
        (fitted, both), (_, seen) = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:]) / sums[0, 0]
        return float(both**2 / (fitted * seen)) if fitted > 1e-12 * sums[1, 1] else np.nan

    def ratios_title(self) -> str:
        if self.family.link.name != "logit":
            raise no_ratios(self.family.link)
        return "Ratios of the mean's odds"

    def glance(self) -> dict[str, float]:
        return {"pseudo.r.squared": self.pseudo_r_squared, **super().glance()}

    def _shared_fields(self) -> dict[str, Any]:
        return {"links": [link.name for link in self.family.links], "split": self.parametric_count}

    def summary(self, parts: SummaryParts) -> Report:
        parts.refuse_dispersion()
        return BetaSummary(
            **parts.fields(),
            **self._shared_fields(),
            residuals=None if parts.show_residuals is False else Residuals(self.residual_quartiles),
            loglik=self.loglik,
            df=self.parameter_count,
            pseudo_r_squared=self.pseudo_r_squared,
            iterations=self.solution.iterations,
        )

    def text(self, parts: TextParts) -> Report:
        return BetaText(**parts.fields(), **self._shared_fields())

    def saved_family(self) -> dict[str, Any]:
        return super().saved_family() | {"precision_link": self.family.precision_link.name}

    @classmethod
    def restored_family(cls, saved: Mapping[str, Any], link: Link | None) -> Family:
        return BetaFamily.of(restored_link(saved["link"], link), as_link(saved["precision_link"]))

    @property
    def gives_risks(self) -> bool:
        return False  # its means are shares, and no row is an event
