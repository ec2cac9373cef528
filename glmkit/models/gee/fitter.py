"""`geeglm`: generalized estimating equations."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmkit.arrays import Integers
from glmkit.design import Grouping, Syntax
from glmkit.errors import DataError, GlmkitError, LimitError, one_of
from glmkit.families import FamilyLike, as_family, gaussian
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.models.gee.correlations import CORRELATIONS, Correlation
from glmkit.models.gee.model import Marginal
from glmkit.models.gee.problem import GeeProblem, Separated
from glmkit.models.generalized.model import Generalized
from glmkit.options import Corstr
from glmkit.preparing import Contrasts, Functions, PerRow, family_in_either_place, set_up

MAX_UNSTRUCTURED_WAVES = 50
_SYNTAX = Syntax(groups=("id", "waves"))


class GeeFit(Fit, model=Marginal):
    """A marginal model, as `geeglm` returns.

    Examples
    --------
    >>> from glmkit import datasets
    >>> trial = datasets.load("respiratory")
    >>> fit = geeglm("outcome ~ treat", trial, id="id", corstr="exchangeable")
    >>> fit.alpha.round(3).to_dict(), round(fit.qic, 1)
    ({'alpha': 0.496}, 113.2)
    """

    _model: Marginal

    @property
    def alpha(self) -> "pd.Series[float]":
        """The working correlation's parameters. NaN for two waves that no cluster has both of."""
        return pd.Series(self._model.alpha, self._model.alpha_names, float)

    @property
    def qic(self) -> float:
        """The quasi-likelihood information criterion, which stands in for AIC: lower is better."""
        return self._model.qic


@family_in_either_place
@guided
def geeglm(
    formula: str,
    data: object = None,
    family: FamilyLike = gaussian,
    *,
    id: PerRow = None,
    waves: PerRow = None,
    corstr: Corstr = "independence",
    weights: PerRow = None,
    offset: PerRow = None,
    exposure: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    start: ArrayLike | dict[str, float] | None = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> GeeFit:
    """Fit a marginal model to clustered rows, by generalized estimating equations.

    The coefficients describe the population's means. Their errors are robust, and so hold even if
    the working correlation is wrong. Tests use t and F on clusters - 1 degrees of freedom.

    Parameters
    ----------
    formula, data, family
        As in `glm`.
    id : str or array
        The cluster of each row, of any dtype. The rows may come in any order.
    waves : str or array, optional
        The visit of each row: numbers, dates or a Categorical. "ar1" and "unstructured" need it.
        A cluster may miss any visits. Each distinct value is one step after the one before.
    corstr : {"independence", "exchangeable", "ar1", "unstructured"}
        The working correlation.
    weights, offset, exposure, subset, contrasts, start, functions, progress, threads : optional
        As in `glm`.

    Returns
    -------
    GeeFit

    Raises
    ------
    GlmkitError
        If the data are separated, or two rows of a cluster are in one wave.

    Examples
    --------
    >>> from glmkit import binomial, datasets
    >>> trial = datasets.load("respiratory")
    >>> visits = {"id": "id", "waves": "visit", "corstr": "ar1"}
    >>> fit = geeglm("outcome ~ treat", trial, family=binomial, **visits)
    >>> fit.se.round(3).to_dict()
    {'(Intercept)': 0.228, 'treatP': 0.315}
    """
    family, kind = as_family(family), CORRELATIONS[one_of("corstr", corstr, CORRELATIONS)]
    if id is None:
        raise GlmkitError('geeglm() needs the cluster of each row, as in id="patient".')
    if kind.needs_waves and waves is None:
        raise GlmkitError(
            f'corstr="{corstr}" needs the visit of each row, as in waves="visit". The order of '
            "the rows cannot show which visits were missed."
        )
    setup = set_up(
        geeglm,
        formula,
        data,
        family,
        syntax=_SYNTAX,
        family=family,
        id=id,
        waves=waves,
        corstr=corstr,
        weights=weights,
        offset=offset,
        exposure=exposure,
        subset=subset,
        contrasts=contrasts,
        start=start,
        functions=functions,
        progress=progress,
        threads=threads,
    )
    groupings = setup.design.groupings
    places = _places(groupings[1], kind) if kind.needs_waves else None
    correlation = kind(0 if places is None else int(places.max()) + 1)
    problem = GeeProblem(setup.source, family, correlation, len(groupings[0].levels), places)
    _check_clusters(problem, *groupings)
    try:
        return GeeFit(setup.solve(Marginal, problem), setup.call)
    except Separated as error:
        terms = Generalized(setup.design, error.solution, problem.glm).separated
        raise DataError(
            f"The data are separated by {', '.join(term.label for term in terms)}, so the "
            "estimating equations have no finite solution. Pool or leave out the levels that have "
            "only one outcome; glm() shows which they are."
        ) from None


def _places(waves: Grouping, kind: type[Correlation]) -> Integers:
    """Give each wave's place in time."""
    times, name = waves.levels.columns[-1], waves.label.strip("`")
    if kind.uses_lags and isinstance(times, pd.CategoricalIndex):
        return np.asarray(times.codes, np.int32)
    if kind.uses_lags and times.inferred_type == "string":
        raise DataError(
            f"{name} holds text, such as {times[0]!r}, and AR(1) needs the order of the waves. "
            "Give numbers, dates, or a Categorical with its categories in order."
        )
    if not kind.uses_lags and len(times) > MAX_UNSTRUCTURED_WAVES:
        raise LimitError(
            f"{name} has {len(times):,} distinct values, and an unstructured correlation takes up "
            f'to {MAX_UNSTRUCTURED_WAVES}. Number the visits, or use corstr="ar1".'
        )
    return np.argsort(waves.levels.order).astype(np.int32)


def _check_clusters(problem: GeeProblem, ids: Grouping, waves: Grouping | None = None) -> None:
    problem.require_rows()
    if problem.sizes[0] < 2:
        raise DataError("id= puts every row in one cluster. Robust errors need at least two.")
    if waves is not None and (repeated := problem.repeated_visits()):
        code, place = repeated[0]
        who = ids.levels.take(np.array([code]))
        when = waves.levels.take(np.flatnonzero(problem.places == place))
        raise DataError(
            f"Two rows have id {who.labels[0]} and wave {when.labels[0]}. If the ids start again "
            'in each centre, write id="centre:id"; if visits were repeated, use '
            'corstr="exchangeable".'
        )
