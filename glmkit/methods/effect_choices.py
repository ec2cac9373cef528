"""How a table's effects are estimated, and which of a fit's coefficients it shows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.design import Term
from glmkit.methods.covariances import chosen_covariance, table_notes
from glmkit.methods.effect_table import TabledEffect
from glmkit.methods.intervals import interval_method, limits, matching_tests
from glmkit.options import IntervalMethod, VcovKind

if TYPE_CHECKING:
    from glmkit.fit import Fit

_METHOD_NAMES = {"profile": "from the profile likelihood", "wald": "Wald's"}


class Errors(TypedDict):
    """The keywords that choose a covariance."""

    vcov: VcovKind | None
    cluster: object
    lags: int | None


@dataclass(frozen=True, eq=False)
class Choices:
    """What holds for a fit's effects, and for those of the fits that are made from it."""

    exponentiate: bool
    level: float
    method: IntervalMethod | None
    errors: Errors

    @classmethod
    def read(
        cls,
        model: Model,
        exponentiate: bool | None,
        level: float,
        method: IntervalMethod | None,
        errors: Errors,
    ) -> Choices:
        if exponentiate:
            model.ratios_title()  # refuses a link that gives no ratio
        ratios = model.has_ratios if exponentiate is None else exponentiate
        return cls(ratios, level, method, errors)

    def has_errors(self, model: Model) -> bool:
        """Tell whether to give errors. A model that has none refuses any that are asked for."""
        return model.has_errors or any(each is not None for each in self.errors.values())

    def inference(self, fit: Fit) -> tuple[IntervalMethod, Covariance]:
        covariance = chosen_covariance(fit, **self.errors)
        method = self.method or ("wald" if fit._model.rows is None else None)
        return interval_method(fit, method, covariance), covariance

    def effects(self, fit: Fit, columns: list[int]) -> dict[int, TabledEffect]:
        """Give the effects of some coefficients."""
        found = np.full((len(columns), 4), np.nan)
        found[:, 0] = fit._model.solution.estimates[columns]
        if self.has_errors(fit._model) and columns:
            method, covariance = self.inference(fit)
            found[:, 1:3] = limits(fit, columns, self.level, method, covariance)
            found[:, 3] = matching_tests(fit, columns, method, covariance)[1]
        if self.exponentiate:
            with np.errstate(over="ignore"):
                found[:, :3] = np.exp(found[:, :3])
        return {j: TabledEffect(*each) for j, each in zip(columns, found.tolist(), strict=True)}

    def left_out(self, model: Model) -> list[Term]:
        """Give the terms whose coefficients mean nothing singly, or are not these ratios."""
        last = model.parametric_count if self.exponentiate else len(model.names)
        return [t for t in model.design.terms if t.smooth is not None or t.columns.start >= last]

    def left_out_notes(self, model: Model) -> list[str]:
        labels = [term.label for term in self.left_out(model) if term.variables]
        return [f"The model also has {', '.join(labels)}: see summary()."] if labels else []

    def fields(self, fit: Fit) -> dict[str, Any]:
        """Give the fields of an `EffectTable` that say what its effects are."""
        model, name, notes = fit._model, "Estimate", []
        if self.exponentiate:
            title = model.ratios_title().rstrip(",")
            is_one_kind = title.lower().count("ratios") == 1
            name = (model.ratio_name or "ratio").capitalize() if is_one_kind else "Ratio"
            notes += [] if title == f"{name}s" else [f"{title}."]
        if self.has_errors(model):
            method, covariance = self.inference(fit)
            name += f" ({100 * self.level:g}% CI)"
            notes.append(f"Intervals and p-values are {_METHOD_NAMES[method]}.")
            notes += table_notes(model, covariance)
        else:
            notes += model.notes()
        return {"null": float(self.exponentiate), "heading": name, "notes": notes}
