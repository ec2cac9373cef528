"""Firth's fit as logistf reports it: tests and intervals from the penalised likelihood."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Comparison
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts
from glmkit.core.tails import chi2_tail, critical
from glmkit.inference.nested import Submodels, effects
from glmkit.inference.profile import profile_limits, signed_root
from glmkit.models.generalized.model import Generalized
from glmkit.report import LikelihoodSummary, ProfileCoefficients, Report


class Firth(Generalized):
    """The likelihood times the Jeffreys prior (Firth 1993; Heinze and Schemper 2002)."""

    kind = "firth"
    comparison = Comparison.PENALISED

    @property
    def likelihood_name(self) -> Hashable:
        return self.kind, super().likelihood_name

    @statistic
    def penalised_tests(self) -> list[float]:
        """The likelihood-ratio statistic of each coefficient, and then of all the terms."""
        each = [signed_root(self, column) ** 2 for column in range(len(self.names))]
        null = ~self.columns_of(*effects(self))
        return [*each, Submodels(self).step(null, null | True).change]

    @statistic
    def profile_limits(self) -> list[list[float]]:
        """The lower and the upper 95% limits, which the summary shows."""
        found = [profile_limits(self, column, critical(0.95)) for column in range(len(self.names))]
        return [[each[side] for each in found] for side in (0, 1)]

    def coefficient_tests(self) -> tuple[Floats, Floats]:
        statistics = np.where(self.solution.kept, self.penalised_tests[:-1], np.nan)
        return np.sign(self.solution.coef) * np.sqrt(statistics), chi2_tail(statistics, 1)

    def summary(self, parts: SummaryParts) -> Report:
        parts.refuse_dispersion()
        table, family = parts.coefficients, self.family
        *statistics, whole = self.penalised_tests
        lower, upper = self.profile_limits
        coefficients = ProfileCoefficients(
            table.names,
            table.estimate,
            table.se,
            statistics,
            table.p,
            aliased=table.aliased,
            lower=lower,
            upper=upper,
        )
        details = ["Limits and p-values are from the profile penalized likelihood."]
        if (df := self.df_null - self.df_residual) > 0:
            p = float(chi2_tail(whole, df))
            details.append(
                f"Likelihood ratio test={whole:.7g} on {df} df, p={p:.7g}, n={self.nobs}"
            )
        return LikelihoodSummary(
            **replace(parts, coefficients=coefficients).fields(),
            description=[f"Model fitted by Penalized ML: {family.name}, {family.link.name} link"],
            details=details,
            loglik=self.loglik,
            df=self.parameter_count,
            iterations=self.solution.iterations,
        )
