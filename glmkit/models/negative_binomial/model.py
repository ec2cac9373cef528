"""`glm_nb`: negative binomial regression with theta estimated."""

import math
from dataclasses import replace

from numpy.typing import ArrayLike

from glmkit.families import LinkLike, poisson
from glmkit.methods.notes import POISSON_LIMIT
from glmkit.methods.summarising import SummaryChoices
from glmkit.models.glm import GlmFit
from glmkit.models.negative_binomial.problem import NegativeBinomialProblem
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.report import NegativeBinomialSummary, Report


class NegativeBinomialFit(GlmFit):
    """A negative binomial model, as `glm_nb` returns.

    Examples
    --------
    >>> glm_nb("y ~ 1", {"y": [2, 3, 2, 3]}).theta
    inf
    """

    _KIND = "negative binomial"

    @property
    def theta(self) -> float:
        """The variance is ``mu + mu**2 / theta``. Infinite if the counts are not overdispersed."""
        return self._shape()[0]

    @property
    def theta_se(self) -> float:
        """The standard error of theta."""
        return self._shape()[1]

    def _summary(self, choices: SummaryChoices) -> Report:
        return NegativeBinomialSummary(
            **self._glm_fields(choices, *([POISSON_LIMIT] if math.isinf(self.theta) else [])),
            theta=self.theta,
            theta_se=self.theta_se,
            loglik=self.loglik,
        )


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
        glm_nb, formula, data, replace(family, name="negative binomial"), link=link,
        weights=weights, frequency=frequency, offset=offset, exposure=exposure, subset=subset,
        contrasts=contrasts, start=start, functions=functions, progress=progress, threads=threads,
    )  # fmt: skip
    problem = NegativeBinomialProblem(setup.source, family)
    return NegativeBinomialFit(setup.solved(problem), setup.call)
