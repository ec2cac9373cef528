"""`glm_betabin`: regression for overdispersed proportions."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.core.model_response import inverse_link
from glmkit.core.reader import ResponseReader
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import DataError
from glmkit.families import Family, Link, LinkLike
from glmkit.families.records import restored_link
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.models.beta_binomial.family import BetaBinomialFamily
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.report import Parameter
from glmkit.solvers.likelihood_problem import LikelihoodProblem


class BetaBinomialModel(Model):
    """It is fitted in the beta's precision, and reported in the correlation rho."""

    kind = "beta-binomial"

    response = inverse_link

    def informative(self, layout: Layout) -> Callable[[Block], Floats]:
        limit = self.solution.limit
        return super().informative(layout) if limit is None else limit.unseparated(layout)

    @property
    def likelihood_name(self) -> Hashable:
        return "proportions", self.family.link

    def shown_parameters(self) -> list[Parameter]:
        (precision,) = super().shown_parameters()
        rho = 1 / (1 + precision.estimate)
        return [Parameter("rho", rho, precision.se * rho**2, "Intra-class correlation rho")]

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.solution.on_boundary:
            yield "Note: rho has gone to 1, as each row's trials are all alike."

    def summary_notes(self) -> Iterator[str]:
        if self.shown_parameters()[0].estimate == 0:
            yield (
                "Note: the proportions are not overdispersed, so rho is 0: this is the binomial "
                "fit."
            )

    def saved_family(self) -> dict[str, Any]:
        return super().saved_family() | {"shape": super().shown_parameters()[0].estimate}

    @classmethod
    def restored_family(cls, saved: Mapping[str, Any], link: Link | None) -> Family:
        return BetaBinomialFamily.of(restored_link(saved["link"], link)).at(saved["shape"])


class BetaBinomialFit(Fit, model=BetaBinomialModel):
    """A beta-binomial model, as `glm_betabin` returns.

    Examples
    --------
    >>> glm_betabin("cbind(y, 10 - y) ~ 1", {"y": [4, 5, 5, 6]}).rho
    0.0
    """

    @property
    def rho(self) -> float:
        """The correlation between the trials of one row. 0 if they are not overdispersed."""
        return self._model.shown_parameters()[0].estimate

    @property
    def rho_se(self) -> float:
        """The standard error of rho; NaN when that is 0."""
        return self._model.shown_parameters()[0].se


@guided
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
    reader = partial(ResponseReader.of, family=family, whole_for="glm_betabin")
    setup = set_up(
        glm_betabin,
        formula,
        data,
        family,
        reader=reader,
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
    )
    problem = LikelihoodProblem(setup.source, family, setup.design.part_columns, True)
    problem.require_rows()
    if not setup.source.sum(lambda block: bool((block.sizes * (block.copies > 0) > 1).any())):
        raise DataError(
            f"Every row of `{setup.design.response_name}` is a single trial, which shows nothing "
            "of overdispersion. Group them as cbind(successes, failures), or use glm() with "
            "cluster=."
        )
    return BetaBinomialFit(setup.solve(BetaBinomialModel, problem), setup.call)
