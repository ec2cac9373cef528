"""`glm_nb`: negative binomial regression with theta estimated."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from glmkit.arrays import Floats
from glmkit.core.model import Comparison, Model
from glmkit.core.summary import SummaryParts
from glmkit.families import LinkLike, poisson
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.models.absorbed.model import ABSORBING, Absorbed, AbsorbedFit, absorbed_problem
from glmkit.models.generalized.model import Generalized
from glmkit.models.negative_binomial.problem import (
    AbsorbedNegativeBinomialProblem,
    NegativeBinomialProblem,
)
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.report import NegativeBinomialSummary, Report
from glmkit.report.comparisons import NegativeBinomialTests

POISSON_LIMIT = (
    "Note: the counts are not overdispersed, so theta is infinite: this is the Poisson fit."
)


class NegativeBinomial(Generalized):
    """As in MASS, the coefficients' errors take theta as known."""

    kind = "negative binomial"
    comparison = Comparison.LIKELIHOOD

    def summary(self, parts: SummaryParts) -> Report:
        (theta,) = self.shown_parameters()
        return NegativeBinomialSummary(
            **self.summary_fields(parts),
            theta=theta.estimate,
            theta_se=theta.se,
            loglik=self.loglik,
        )

    def summary_notes(self) -> Iterator[str]:
        if math.isinf(self.shown_parameters()[0].estimate):
            yield POISSON_LIMIT

    def comparison_table(
        self, models: Sequence[Model], tests: Mapping[str, Floats], notes: Sequence[str]
    ) -> Report | None:
        if not all(isinstance(model, NegativeBinomial) for model in models):
            return None
        table = NegativeBinomialTests.of(
            [model.design.formula for model in models],
            [model.shown_parameters()[0].estimate for model in models],
            [model.df_residual for model in models],
            *(tests[name] for name in ("LogLik", "Df", "Chisq", "Pr(>Chisq)")),
        )
        return replace(table, notes=notes)


class NegativeBinomialFit(Fit, model=NegativeBinomial):
    """A negative binomial model, as `glm_nb` returns.

    Examples
    --------
    >>> glm_nb("y ~ 1", {"y": [2, 3, 2, 3]}).theta
    inf
    """

    @property
    def theta(self) -> float:
        """The variance is ``mu + mu**2 / theta``. Infinite if the counts are not overdispersed."""
        return self._model.shown_parameters()[0].estimate

    @property
    def theta_se(self) -> float:
        """The standard error of theta."""
        return self._model.shown_parameters()[0].se


class AbsorbedNegativeBinomial(Absorbed, NegativeBinomial):
    kind = "absorbed negative binomial"


class AbsorbedNegativeBinomialFit(AbsorbedFit, NegativeBinomialFit, model=AbsorbedNegativeBinomial):
    """A negative binomial model with absorbed factors."""


@guided
def glm_nb(
    formula: str,
    data: object = None,
    *,
    link: LinkLike | None = None,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    exposure: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    start: ArrayLike | dict[str, float] | None = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> NegativeBinomialFit:
    """Fit a negative binomial model, with theta by maximum likelihood, as MASS's `glm.nb` does.

    Parameters
    ----------
    link : str or Link, default "log"
    formula, data, weights, frequency, offset, exposure, subset, contrasts, start, functions
        As in `glm`.
    progress, threads
        As in `glm`.

    Returns
    -------
    NegativeBinomialFit

    Examples
    --------
    >>> from glmkit import datasets
    >>> fit = glm_nb("number ~ treat + age", datasets.load("polyps"))
    >>> round(fit.theta, 3), round(fit.theta_se, 3)
    (1.719, 0.607)
    """
    family = poisson(link or "log")
    setup = set_up(
        glm_nb,
        formula,
        data,
        replace(family, name="negative binomial"),
        link=link,
        weights=weights,
        frequency=frequency,
        offset=offset,
        exposure=exposure,
        subset=subset,
        contrasts=contrasts,
        start=start,
        functions=functions,
        progress=progress,
        threads=threads,
        syntax=ABSORBING,
    )
    if setup.design.groupings:
        absorbed = absorbed_problem(AbsorbedNegativeBinomialProblem, setup, family)
        model = setup.solve(AbsorbedNegativeBinomial, absorbed)
        return AbsorbedNegativeBinomialFit(model, setup.call)
    problem = NegativeBinomialProblem(setup.source, family)
    return NegativeBinomialFit(setup.solve(NegativeBinomial, problem), setup.call)
