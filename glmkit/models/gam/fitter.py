"""`gam`: generalized additive models, with the smoothness chosen by REML."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design import Design, Syntax
from glmkit.errors import GlmkitError
from glmkit.families import Family, FamilyLike, as_family, gaussian, poisson, quasibinomial
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.models.gam.fitting import theta_of, with_theta
from glmkit.models.gam.model import Additive, FractionalAdditive
from glmkit.models.gam.problem import GamProblem
from glmkit.models.generalized.fractional import check_successes, no_likelihood
from glmkit.preparing import Contrasts, Functions, PerRow, family_in_either_place, set_up


class GamFit(Fit, model=Additive):
    """A generalized additive model, as `gam` returns.

    `coef` has the parametric coefficients first, and then those of each smooth's basis.

    Examples
    --------
    >>> from glmkit import datasets
    >>> gam("bwt ~ s(age) + smoke", datasets.load("birthwt")).edf.round(2).to_dict()
    {'s(age)': 2.53}
    """

    _model: Additive

    @property
    def edf(self) -> "pd.Series[float]":
        """The effective degrees of freedom of each smooth. 1 is a straight line."""
        labels = [term.label for term in self._model.smooths]
        return pd.Series([edf for edf, _ in self._model.term_dfs], labels, float)

    @property
    def theta(self) -> float:
        """The negative binomial's: the variance is ``mu + mu**2 / theta``. Otherwise NaN."""
        theta = theta_of(self.family)
        return math.nan if math.isinf(theta) else theta


@family_in_either_place
@guided
def gam(
    formula: str,
    data: object = None,
    family: FamilyLike = gaussian,
    *,
    knots: Mapping[str, Sequence[float]] | None = None,
    method: Literal["REML"] | None = None,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    exposure: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> GamFit:
    """Fit a generalized additive model, as mgcv's ``gam(method = "REML")`` does.

    Parameters
    ----------
    formula : str
        An R formula, with smooths: ``s(x, k = 10, bs = "tp", by = g)``, ``s(x, z)`` and
        ``te(x, z)``. The bases are "tp", "cr", "cc", "ps" and "re".
    family : family, default gaussian
        Any that `glm` takes, or "nb" for a negative binomial whose theta is estimated.
    knots : dict, optional
        For a covariate of a "cr", "cc" or "ps" smooth: its two ends, such as a cycle's, or all its
        knots.
    method : {"REML"}, optional
        There is no other.
    data, weights, frequency, offset, exposure, subset, contrasts, functions, progress, threads
        As in `glm`.

    Returns
    -------
    GamFit

    Examples
    --------
    >>> from glmkit import binomial, datasets
    >>> fit = gam("low ~ s(lwt) + smoke", datasets.load("birthwt"), family=binomial)
    >>> round(fit.coef["smoke"].item(), 3), fit.edf.round(1).tolist()
    (0.677, [1.0])
    """
    if method not in (None, "REML"):
        raise GlmkitError(f"gam() chooses smoothness by REML alone, not {method!r}. Omit method=.")
    estimates_theta = getattr(family, "__name__", family) in ("nb", "negative_binomial")
    chosen = poisson() if estimates_theta else _with_known_theta(as_family(family))
    setup = set_up(
        gam,
        formula,
        data,
        replace(chosen, name="negative binomial") if estimates_theta else chosen,
        syntax=Syntax(roles=("smooth",), knots=_knots(knots)),
        family="nb" if estimates_theta else as_family(family),
        knots=knots,
        method=method,
        weights=weights,
        frequency=frequency,
        offset=offset,
        exposure=exposure,
        subset=subset,
        contrasts=contrasts,
        functions=functions,
        progress=progress,
        threads=threads,
    )
    random = any(term.smooth and not term.curve for term in setup.design.terms)
    kind = Additive
    if check_successes(setup.source, chosen)():
        if random:
            raise no_likelihood(setup.design, 'a bs = "re" term, unless family=quasibinomial')
        kind, chosen = FractionalAdditive, quasibinomial(chosen.link)
    problem = GamProblem(setup.source, chosen, _diagonals(setup.design), estimates_theta, random)
    return GamFit(setup.solve(kind, problem), setup.call)


def _with_known_theta(family: Family) -> Family:
    """As in mgcv, a theta that is given accounts for all the dispersion."""
    theta = theta_of(family)
    return family if math.isinf(theta) else with_theta(family, theta)


def _knots(given: Any) -> dict[str, Sequence[float]]:
    try:
        knots = {str(name): np.array(values, float) for name, values in dict(given or {}).items()}
        if all(values.ndim == 1 and np.isfinite(values).all() for values in knots.values()):
            return {name: values.tolist() for name, values in knots.items()}
    except (TypeError, ValueError):
        pass
    raise GlmkitError(
        f'knots= takes numbers by covariate, as in {{"hour": [0, 24]}}; got {given!r}.'
    )


def _diagonals(design: Design) -> Floats:
    """Give smoothing parameters x coefficients: the diagonal of each penalty."""
    rows = []
    for term in design.terms:
        for penalty in term.smooth.penalties if term.smooth else ():
            if penalty.any():
                rows.append(np.zeros(len(design.names)))
                rows[-1][term.columns] = penalty
    return np.reshape(rows, (len(rows), len(design.names)))
