"""A baseline-category logit model, as nnet reports it."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.design import Term
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.families import Family, Link, as_link
from glmkit.models.categorical.family import MultinomialFamily
from glmkit.models.categorical.model import Categorical, limits_of
from glmkit.models.categorical.reports import MultinomialSummary, MultinomialText
from glmkit.report import Report


class Multinomial(Categorical):
    """An equation for each level but the reference. A term is tested in all of them at once."""

    kind = "multinomial"
    plural = "Multinomial Models"
    prediction_types = ("response", "link")

    @property
    def family(self) -> MultinomialFamily:
        assert isinstance(self.solution.family, MultinomialFamily)
        return self.solution.family

    @cached_property
    def terms(self) -> Sequence[Term]:
        first, prefix = (t for t in self.design.terms if not t.part), self.design.prefixes[0]
        return [replace(term, label=term.label.removeprefix(prefix)) for term in first]

    def members(self, term: Term) -> Sequence[Term]:
        return [each for each in self.design.terms if each.variables == term.variables]

    def etas(self, layout: Layout) -> Callable[[Block], list[Floats]]:
        solution, masks, family = self.solution, self.design.part_columns, self.family
        finite = replace(solution, limit=None)
        parts = [finite.predictor(layout, i, mask) for i, mask in enumerate(masks)]
        logits = np.insert(np.array(masks, float), family.reference, 0, axis=0)
        margins = [] if solution.limit is None else [logits[k] - logits[j] for j, k in family.pairs]
        limits = limits_of(solution, layout, margins)
        return lambda block: [*(part(block) for part in parts), *limits(block)]

    def quantities(self, kind: str, counts: Sequence[int] | None = None) -> Quantities:
        if kind != "link":
            return super().quantities(kind)
        family = self.family

        def log_odds(equation: int, level: int) -> Quantity:
            low, high = sorted([level, family.reference])
            place, sign = (
                family.levels - 1 + family.pairs.index((low, high)),
                (-1, 1)[level == high],
            )

            def value(etas: Sequence[Floats], auxiliary: Floats) -> Floats:
                return etas[equation] + sign * sum(etas[place : place + 1])

            def gradient(etas: Sequence[Floats], auxiliary: Floats) -> list[Floats]:
                return [np.full(len(etas[0]), float(i == equation)) for i in range(equation + 1)]

            return Quantity(value, gradient=gradient)

        return {self.outcomes[k]: log_odds(i, k) for i, k in enumerate(family.equations)}

    @property
    def default_interval(self) -> str:  # type: ignore[override]
        """Wald's, as in nnet, unless an estimate is infinite and so has none."""
        return "wald" if self.solution.limit is None else "profile"

    @property
    def likelihood_name(self) -> Hashable:
        return self.kind, self.has_offset and self.family.reference  # an offset is against it

    def notes(self) -> Iterator[str]:
        reference = (self.design.response_levels or ())[self.family.reference]
        yield f'The odds of each level are against {self.design.response_name} = "{reference}".'
        yield from super().notes()

    def _shared_fields(self) -> dict[str, Any]:
        levels = [prefix.removesuffix(":") for prefix in self.design.prefixes]
        return {"levels": levels, "deviance": self.solution.deviance, "aic": self.criterion(2)}

    def summary(self, parts: SummaryParts) -> Report:
        parts.refuse_dispersion()
        return MultinomialSummary(**parts.fields(), **self._shared_fields())

    def text(self, parts: TextParts) -> Report:
        return MultinomialText(**parts.fields(), **self._shared_fields(), deleted=self.missing)

    def saved_family(self) -> dict[str, Any]:
        own = {"levels": self.family.levels, "reference": self.family.reference}
        return super().saved_family() | own

    @classmethod
    def restored_family(cls, saved: Mapping[str, Any], link: Link | None) -> Family:
        own = {name: saved[name] for name in ("levels", "reference")}
        return MultinomialFamily.of(saved["name"], as_link("logit"), **own)
