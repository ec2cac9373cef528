"""`glm_betabin`: regression for overdispersed proportions."""

import math

from numpy.typing import ArrayLike

from glmkit.errors import DataError
from glmkit.families import LinkLike
from glmkit.families.likelihood import BetaBinomialFamily
from glmkit.fit import Fit
from glmkit.methods.summarising import SummaryChoices
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.report import LikelihoodSummary, LikelihoodText, Parameter, Report
from glmkit.solvers.likelihood_problem import LikelihoodProblem


class BetaBinomialFit(Fit):
    """A beta-binomial model, as `glm_betabin` returns.

    Examples
    --------
    >>> glm_betabin("cbind(y, 10 - y) ~ 1", {"y": [4, 5, 5, 6]}).rho
    0.0
    """

    _KIND = "beta-binomial"
    _RESIDUALS = "pearson"

    @property
    def rho(self) -> float:
        """The correlation between the trials of one row. 0 if they are not overdispersed."""
        return 1 / (1 + self._shape()[0])

    @property
    def rho_se(self) -> float:
        """The standard error of rho; NaN when that is 0."""
        return self._shape()[1] * self.rho**2

    def _summary(self, choices: SummaryChoices) -> Report:
        choices.refuse_dispersion()
        note = "Note: the proportions are not overdispersed, so rho is 0: this is the binomial fit."
        return LikelihoodSummary(
            **self._summary_fields(choices, *[note] * math.isinf(self._shape()[0])),
            description=[f"Beta-binomial model with {self.family.link.name} link"],
            parameters=[Parameter("Intra-class correlation rho", self.rho, self.rho_se)],
            loglik=self.loglik,
            df=self._model.parameters,
            aic=self.aic,
            iterations=self.iterations,
        )

    def _text(self) -> Report:
        return LikelihoodText(**self._likelihood_fields(), parameters=[Parameter("rho", self.rho)])


def glm_betabin(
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
) -> BetaBinomialFit:
    """Fit a beta-binomial model, as aod's ``betabin`` does.

    The variance of a row's events is the binomial's times ``1 + (trials - 1) * rho``. Standard
    errors come from the observed information.

    Parameters
    ----------
    formula : str
        Its response is ``cbind(successes, failures)``, or a proportion with trials as `weights`.
    link : str or Link, default "logit"
    data, weights, frequency, offset, exposure, subset, contrasts, start, functions
        As in `glm`.
    progress, threads
        As in `glm`.

    Returns
    -------
    BetaBinomialFit

    Examples
    --------
    >>> from glmkit import datasets
    >>> fit = glm_betabin("cbind(Deaths, Total - Deaths) ~ Treatment", datasets.load("betablocker"))
    >>> round(fit.rho, 4)
    0.0189
    """
    family = BetaBinomialFamily.of(link or "logit")
    setup = set_up(
        glm_betabin, formula, data, family, link=link, weights=weights, frequency=frequency,
        offset=offset, exposure=exposure, subset=subset, contrasts=contrasts, start=start,
        functions=functions, progress=progress, threads=threads,
    )  # fmt: skip
    problem = LikelihoodProblem(setup.source, family, setup.design.part_columns, True)
    problem.require_rows()
    if not setup.source.sum(lambda block: bool((block.sizes * (block.copies > 0) > 1).any())):
        raise DataError(
            f"Every row of `{setup.design.response_name}` is a single trial, which shows nothing "
            "of overdispersion. Group them as cbind(successes, failures), or use glm() with "
            "cluster=."
        )
    return BetaBinomialFit(setup.solved(problem), setup.call)
