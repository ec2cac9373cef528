"""A cumulative link model, as MASS reports it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.core.model_response import no_ratios
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.solution import Solution
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.core.tails import two_sided
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.families import Family, Link
from glmkit.families.records import restored_link
from glmkit.models.categorical.family import OrdinalFamily
from glmkit.models.categorical.model import Categorical, limits_of
from glmkit.models.categorical.ordinal_solution import OrdinalSolution, split
from glmkit.models.categorical.reports import OrdinalSummary, OrdinalText
from glmkit.report import Coefficients, Report

_LIMIT_VECTORS = ("signs", "direction", "probe", "finite")


class Ordinal(Categorical):
    """One linear predictor, cut by thresholds. Its coefficients are the slopes."""

    solution: OrdinalSolution

    kind = "ordinal"
    plural = "ordinal regression models"
    has_implicit_intercept = True
    prediction_types = ("response", "link", "latent", "terms")

    @property
    def family(self) -> OrdinalFamily:
        assert isinstance(self.solution.family, OrdinalFamily)
        return self.solution.family

    @property
    def df_null(self) -> float:
        return self.nobs - len(self.family.thresholds)

    def etas(self, layout: Layout) -> Callable[[Block], list[Floats]]:
        whole, predictors = self.solution.whole, self.predictors(layout)
        slopes, *thresholds = (mask.astype(float) for mask in predictors.masks)
        # Whether a row is estimable depends on the thresholds, as it would on an intercept.
        against = slopes - thresholds[0]
        finite = replace(whole, coef=whole.coef * slopes, limit=None)
        eta = finite.predictor(predictors.layout, 0, against)
        if whole.limit is None:
            return lambda block: [eta(block)]
        margins = [slopes, *(threshold - slopes for threshold in thresholds)]
        limits = limits_of(whole, predictors.layout, margins)
        return lambda block: [eta(block), *limits(block)]

    def quantities(self, kind: str, counts: Sequence[int] | None = None) -> Quantities:
        if kind not in ("link", "latent"):
            return super().quantities(kind)
        thresholds = np.array(self.family.thresholds)
        share = 1 / len(thresholds) if kind == "latent" else 0.0  # emmeans centres them on 0

        def value(etas: Sequence[Floats], auxiliary: Floats) -> Floats:
            limit = -sum(etas[2:]) if share else sum(etas[1:2])
            return np.asarray(etas[0] - share * thresholds.sum() + limit)

        def gradient(etas: Sequence[Floats], auxiliary: Floats) -> list[Floats]:
            ones = np.ones(len(etas[0]))
            return [ones, *(-share * ones for _ in thresholds)]

        return {None: Quantity(value, gradient=gradient)}

    @staticmethod
    def residual_signs(chances: Floats, levels: Integers) -> Floats:
        sides = np.sign(levels - np.arange(len(chances))[:, None])
        return np.where((sides * chances).sum(axis=0) < 0, -1.0, 1.0)

    def ratios_title(self) -> str:
        if self.family.link.name != "logit":
            raise no_ratios(self.family.link)
        return "Cumulative odds ratios of a higher level"

    def reference_notes(self) -> Iterator[str]:
        if not np.isfinite(self.solution.parameters[0].estimate).all():
            yield (
                "      Some thresholds are infinite too. If the cause is a factor's reference "
                "level, choose another with relevel()."
            )

    def _shared_fields(self) -> dict[str, Any]:
        return {"deviance": self.solution.deviance, "aic": self.criterion(2)}

    def summary(self, parts: SummaryParts) -> Report:
        parts.refuse_dispersion()
        (block,), covariance = self.solution.parameters, parts.covariance
        variances = covariance.diagonal()[len(self.names) :]
        se = np.sqrt(np.where(np.isfinite(block.estimate) & (variances >= 0), variances, np.nan))
        statistic = block.estimate / se
        p, test = two_sided(statistic, covariance.df), parts.coefficients.test
        thresholds = Coefficients(block.labels, block.estimate, se, statistic, p, test)
        return OrdinalSummary(**parts.fields(), thresholds=thresholds, **self._shared_fields())

    def text(self, parts: TextParts) -> Report:
        (block,) = self.solution.parameters
        thresholds = dict(zip(block.labels, block.estimate, strict=True))
        fields = parts.fields() | self._shared_fields()
        return OrdinalText(**fields, thresholds=thresholds, deleted=self.missing)

    def saved(self) -> dict[str, Any]:
        """Give the thresholds' part of the aliasing and the separation."""
        whole, own = self.solution.whole, slice(len(self.names), None)
        saved = {} if whole.probe is None else {"aliased": whole.probe[own]}
        if (limit := whole.limit) is not None:
            saved |= {name: getattr(limit, name)[own] for name in _LIMIT_VECTORS}
            saved["rays"] = limit.rays[own].toarray()
        return saved

    def restored(self, saved: Mapping[str, Any]) -> Self:
        slopes: Solution = self.solution
        thresholds, limit = self.family.thresholds, slopes.limit
        if limit is not None:
            longer: dict[str, Any] = {
                name: np.append(getattr(limit, name), saved[name]) for name in _LIMIT_VECTORS
            }
            rays = sparse.vstack([limit.rays, sparse.csc_array(np.array(saved["rays"], float))])
            limit = limit._replace(**longer, rays=sparse.csc_array(rays))
        whole = replace(
            slopes,
            coef=np.append(slopes.coef, thresholds),
            kept=np.append(slopes.kept, np.ones(len(thresholds), bool)),
            rank=slopes.rank + len(thresholds),
            probe=None if slopes.probe is None else np.append(slopes.probe, saved["aliased"]),
            limit=limit,
            parameters=(),
        )
        return replace(self, solution=split(whole, slopes.parameters[0].labels))

    def saved_family(self) -> dict[str, Any]:
        return super().saved_family() | {"thresholds": self.family.thresholds}

    @classmethod
    def restored_family(cls, saved: Mapping[str, Any], link: Link | None) -> Family:
        own = restored_link(saved["link"], link)
        return OrdinalFamily.of(saved["name"], own, thresholds=tuple(saved["thresholds"]))
