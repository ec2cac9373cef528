"""`zeroinfl` and `hurdle`: counts whose zeros have a model of their own."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from numpy.typing import ArrayLike

from glmkit.core.reader import ResponseReader
from glmkit.design import Syntax
from glmkit.errors import DataError, one_of
from glmkit.families import LinkLike
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.models.two_part.family import TwoPartFamily
from glmkit.models.two_part.model import TwoPart
from glmkit.models.two_part.problem import TwoPartProblem
from glmkit.options import CountDistribution
from glmkit.preparing import Contrasts, Functions, PerRow, set_up


class TwoPartFit(Fit, model=TwoPart):
    """A zero-inflated or hurdle model. Its coefficients' names start with count_ or zero_.

    Examples
    --------
    >>> list(hurdle("y ~ 1", {"y": [0, 0, 1, 2, 3, 5]}).coef.index)
    ['count_(Intercept)', 'zero_(Intercept)']
    """

    _model: TwoPart

    @property
    def theta(self) -> float:
        """The negative binomial's theta. A Poisson model has none."""
        return self._model.theta.estimate

    @property
    def theta_se(self) -> float:
        """The standard error of theta."""
        return self._model.theta.se


def _fit(fitter: Callable[..., Any], formula: str, data: object, **keywords: Any) -> TwoPartFit:
    negbin = one_of("dist", keywords["dist"], get_args(CountDistribution)) == "negbin"
    family = TwoPartFamily.of(fitter is hurdle, keywords["link"] or "logit")
    if family.zero_link.mean_range != (0, 1):
        one_of("link", family.zero_link.name, ("logit", "probit", "cloglog", "cauchit"))
    reader = partial(ResponseReader.of, family=family, whole_for=fitter.__name__)
    syntax = Syntax(prefixes=("count_", "zero_"))
    setup = set_up(fitter, formula, data, family, syntax=syntax, reader=reader, **keywords)
    problem = TwoPartProblem(setup.source, family, setup.design.part_columns, negbin)
    problem.require_rows()
    zeros = setup.source.sum(lambda block: float(block.copies @ (block.y == 0)))
    if zeros in (0, problem.counts.observations):
        raise DataError(
            f"The response `{setup.design.response_name}` has {'only' if zeros else 'no'} zeros, "
            f"and {fitter.__name__}() needs both zeros and positive counts. Use glm() or glm_nb()."
        )
    return TwoPartFit(setup.solve(TwoPart, problem), setup.call)


@guided
def zeroinfl(
    formula: str,
    data: object = None,
    *,
    dist: CountDistribution = "poisson",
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
        zeroinfl,
        formula,
        data,
        dist=dist,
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


@guided
def hurdle(
    formula: str,
    data: object = None,
    *,
    dist: CountDistribution = "poisson",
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
        hurdle,
        formula,
        data,
        dist=dist,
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
