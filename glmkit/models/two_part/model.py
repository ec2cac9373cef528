"""`zeroinfl` and `hurdle`: counts whose zeros have a model of their own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmkit.core.covariance import wald_table
from glmkit.core.tails import two_sided
from glmkit.design.design import PART_PREFIXES
from glmkit.errors import DataError, one_of
from glmkit.families import LinkLike
from glmkit.families.likelihood import TwoPartFamily
from glmkit.fit import Fit
from glmkit.methods.notes import POISSON_LIMIT
from glmkit.methods.summarising import SummaryChoices
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.report import Coefficients, LikelihoodText, Parameter, Report, TwoPartSummary
from glmkit.solvers.likelihood_problem import LikelihoodProblem


class TwoPartFit(Fit):
    """A zero-inflated or hurdle model. Its coefficients' names start with count_ or zero_.

    Examples
    --------
    >>> list(hurdle("y ~ 1", {"y": [0, 0, 1, 2, 3, 5]}).coef.index)
    ['count_(Intercept)', 'zero_(Intercept)']
    """

    _KIND = "two-part"
    _RESIDUALS = "pearson"

    @property
    def theta(self) -> float:
        """The negative binomial's theta. A Poisson model has none."""
        return self._shape()[0]

    @property
    def theta_se(self) -> float:
        """The standard error of theta."""
        return self._shape()[1]

    def _summary(self, choices: SummaryChoices) -> Report:
        choices.refuse_dispersion()
        model, family, extra = self._model, self.family, self._model.solution.extra
        assert isinstance(family, TwoPartFamily)
        table = np.array(wald_table(model, choices.covariance))
        tables = list[Coefficients]()
        for prefix, own in zip(PART_PREFIXES, model.design.part_columns, strict=True):
            names = [name.removeprefix(prefix) for name in self._names[own]]
            numbers, aliased = table[:, own], ~model.solution.kept[own]
            if extra is not None and not tables:
                finite, log = math.isfinite(self.theta), math.log(self.theta)
                se = math.sqrt(choices.covariance.diagonal()[-1]) if finite else math.nan
                numbers = np.column_stack(
                    [numbers, [log, se, log / se, float(two_sided(log / se))]]
                )
                names, aliased = [*names, "Log(theta)"], np.append(aliased, False)
            estimate, error, statistic, p = numbers
            tables.append(Coefficients(names, estimate, error, statistic, p, "z", aliased))
        fields = self._summary_fields(
            choices, *[POISSON_LIMIT] * (extra is not None and math.isinf(extra[0]))
        )
        del fields["coefficients"]
        return TwoPartSummary(
            **fields,
            hurdle=family.hurdle,
            dist="poisson" if extra is None else "negbin",
            link=family.zero_link.name,
            residuals=None
            if choices.show_residuals is False
            else self._residual_summary("pearson", False),
            count=tables[0],
            zero=tables[1],
            theta=None if extra is None else self.theta,
            loglik=self.loglik,
            df=model.parameters,
            iterations=self.iterations,
        )

    def _text(self) -> Report:
        shapes = [] if self._model.solution.extra is None else [Parameter("Theta", self.theta)]
        return LikelihoodText(**self._likelihood_fields(), parameters=shapes)


def _fit(fitter: Callable[..., Any], formula: str, data: object, **keywords: Any) -> TwoPartFit:
    negbin = one_of("dist", keywords["dist"], ("poisson", "negbin")) == "negbin"
    family = TwoPartFamily.of(fitter is hurdle, keywords["link"] or "logit")
    if family.zero_link.mean_range != (0, 1):
        one_of("link", family.zero_link.name, ("logit", "probit", "cloglog", "cauchit"))
    setup = set_up(fitter, formula, data, family, parts=2, **keywords)
    problem = LikelihoodProblem(setup.source, family, setup.design.part_columns, negbin)
    problem.require_rows()
    zeros = setup.source.sum(lambda block: float(block.copies @ (block.y == 0)))
    if zeros in (0, problem.counts.observations):
        raise DataError(
            f"The response `{setup.design.response_name}` has {'only' if zeros else 'no'} zeros, "
            f"and {fitter.__name__}() needs both zeros and positive counts. Use glm() or glm_nb()."
        )
    return TwoPartFit(setup.solved(problem), setup.call)


def zeroinfl(
    formula: str,
    data: object = None,
    *,
    dist: str = "poisson",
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
) -> TwoPartFit:
    """Fit a zero-inflated model, as pscl does: some rows are zero whatever their count would be.

    Parameters
    ----------
    formula : str
        ``"y ~ count terms | zero terms"``. Without the ``|``, both parts have the same terms.
        The zero part models the chance of an extra zero.
    dist : {"poisson", "negbin"}, default "poisson"
    link : str or Link, default "logit"
        Of the zero part. The count part has the log link.
    offset, exposure : array or str, optional
        For the count part. Either part may also have an ``offset()``.
    data, weights, frequency, subset, contrasts, start, functions, progress, threads
        As in `glm`.

    Returns
    -------
    TwoPartFit

    Examples
    --------
    >>> from glmkit import datasets
    >>> zeroinfl("art ~ ment | ment", datasets.load("biochemists")).coef.round(3).tolist()
    [0.542, 0.018, -0.634, -0.127]
    """
    return _fit(
        zeroinfl, formula, data, dist=dist, link=link, weights=weights, frequency=frequency,
        offset=offset, exposure=exposure, subset=subset, contrasts=contrasts, start=start,
        functions=functions, progress=progress, threads=threads,
    )  # fmt: skip


def hurdle(
    formula: str,
    data: object = None,
    *,
    dist: str = "poisson",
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
) -> TwoPartFit:
    """Fit a hurdle model, as pscl does: one part for any count at all, and one for its size.

    Parameters
    ----------
    formula : str
        As in `zeroinfl`, but the zero part models the chance of a positive count.
    data, dist, link, weights, frequency, offset, exposure, subset, contrasts, start, functions
        As in `zeroinfl`.
    progress, threads
        As in `glm`.

    Returns
    -------
    TwoPartFit

    Examples
    --------
    >>> from glmkit import datasets
    >>> round(hurdle("art ~ ment", datasets.load("biochemists"), dist="negbin").theta, 2)
    1.68
    """
    return _fit(
        hurdle, formula, data, dist=dist, link=link, weights=weights, frequency=frequency,
        offset=offset, exposure=exposure, subset=subset, contrasts=contrasts, start=start,
        functions=functions, progress=progress, threads=threads,
    )  # fmt: skip
