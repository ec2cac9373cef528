"""The penalised generalized linear model: estimates and predictions, and no errors."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison, Model
from glmkit.core.statistics import statistic
from glmkit.core.summary import TextParts
from glmkit.errors import GlmkitError
from glmkit.models.generalized.model import Generalized
from glmkit.models.glmnet.folds import Validation
from glmkit.models.glmnet.path import Path
from glmkit.models.glmnet.problem import Choice, NetProblem, NetSolution, no_errors
from glmkit.models.glmnet.reports import NetSummary
from glmkit.report import PlainTable, Report


class Shrunken(Generalized):
    """A lasso, ridge or elastic net."""

    kind = "glmnet"
    comparison: ClassVar[Comparison] = Comparison.WALD
    why_wald = "is biased by its penalty"
    default_interval = "wald"
    has_errors = False

    @property
    def penalty(self) -> float:
        return self.shown_parameters()[0].estimate

    @property
    def alpha(self) -> float:
        return self.shown_parameters()[1].estimate

    @property
    def title(self) -> str:
        return {0.0: "ridge", 1.0: "lasso"}.get(self.alpha, "elastic net")

    @property
    def df_residual(self) -> float:
        return self.nobs - self.solution.df

    @property
    def dispersion(self) -> float:
        if self.family.fixed_dispersion:
            return 1.0
        return self.pearson / self.df_residual if self.df_residual > 0 else math.nan

    @property
    def has_distribution(self) -> bool:
        return True

    @property
    def is_quadratic(self) -> bool:
        return False

    def term_tests(self) -> Report | None:
        raise no_errors()

    def model_based(self) -> Covariance:
        raise no_errors()

    def for_comparison(self, others: Sequence[Model]) -> Model:
        raise no_errors()

    def replicate_keywords(self, originals: Integers) -> dict[str, Any]:
        choice = self._net.penalty
        if isinstance(choice, Choice) and choice.folds.by_group is None:
            return {"folds": choice.folds.for_copies(originals)}
        return {}

    @property
    def _net(self) -> NetProblem:
        assert isinstance(self.problem, NetProblem)
        return self.problem

    @cached_property
    def path(self) -> Path:
        """The fits that cross-validation chose among or, at a given penalty, glmnet's path."""
        known = self.solution.path if isinstance(self.solution, NetSolution) else None
        return known or self._net.path()

    @statistic
    def curve(self) -> list[list[float]]:
        """The penalties, mean held-out deviances, their errors, and the nonzero coefficients."""
        solution = self.solution
        if not isinstance(solution, NetSolution) or solution.validation is None:
            return []
        counts = np.count_nonzero(self.path.coefs[:, 0, self.design.intercept :], axis=1)
        return [part.tolist() for part in (self.path.penalties, *solution.validation, counts)]

    def validated(self) -> tuple[Floats, Validation, Floats]:
        """Give `curve` as arrays, or refuse."""
        if not self.curve:
            raise GlmkitError(
                "The penalty was given, so there was no cross-validation. Fit without penalty=."
            )
        penalties, mean, se, counts = np.array(self.curve)
        return penalties, Validation(mean, se), counts

    def text(self, parts: TextParts) -> NetSummary:
        mix = f" (alpha = {self.alpha:g})" if 0 < self.alpha < 1 else ""
        return NetSummary(
            call=parts.call,
            description=f"{self.title.capitalize()}{mix} at penalty {self.penalty:.4g}: "
            f"{self.family.name} family, {self.family.link.name} link",
            names=parts.names,
            estimate=parts.estimate,
            deviance_explained=1 - self.solution.deviance / (self.null_deviance or math.nan),
            nobs=self.nobs,
            validation=self._choices() if self.curve else None,
            deleted=self.missing,
            notes=parts.notes,
        )

    def _choices(self) -> PlainTable:
        penalties, found, counts = self.validated()
        steps = [found.best, found.simplest]
        columns = {"Penalty": penalties, "Deviance": found.mean, "SE": found.se, "Nonzero": counts}
        return PlainTable(
            title="Cross-validation:",
            rows=["min", "1se"],
            columns={name: values[steps] for name, values in columns.items()},
            digits=4,
        )

    def model_based_notes(self) -> Iterator[str]:
        yield "Note: the penalty biases these estimates, so they have no standard errors."

    def own_plots(self) -> dict[str, Callable[[Any], None]]:
        from glmkit.models.glmnet import plots

        def path(ax: Any) -> None:
            first, spreads = int(self.design.intercept), self._net.spreads
            coefs = (self.path.coefs[:, 0] * spreads)[:, first:]
            plots.path(ax, self.path.penalties, coefs, self.names[first:], self.penalty)

        def validation(ax: Any) -> None:
            penalties, found, _ = self.validated()
            plots.validation(
                ax, penalties, *found, penalties[[found.best, found.simplest]].tolist()
            )

        if not self.curve:
            return {"path": path}
        # A loaded model has its validation curve, but no path.
        return ({} if self.rows is None else {"path": path}) | {"validation": validation}
