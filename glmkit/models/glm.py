"""`glm`: generalized linear models, by maximum likelihood or Firth's method."""

from typing import Literal

from numpy.typing import ArrayLike

from glmkit.errors import GlmkitError
from glmkit.families import Family, FamilyLike, as_family, gaussian
from glmkit.families.naming import unknown_power
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.models.absorbed.model import (
    ABSORBING,
    Absorbed,
    AbsorbedFit,
    AbsorbedFractional,
    absorbed_problem,
)
from glmkit.models.absorbed.problem import AbsorbedProblem
from glmkit.models.firth.model import Firth
from glmkit.models.firth.problem import FirthProblem
from glmkit.models.generalized.fractional import (
    FractionalBinomial,
    check_successes,
    no_likelihood,
)
from glmkit.models.generalized.model import Generalized
from glmkit.models.tweedie.model import fit_tweedie
from glmkit.preparing import Contrasts, Functions, PerRow, family_in_either_place, set_up
from glmkit.solvers.glm import GlmProblem


@family_in_either_place
@guided
def glm(
    formula: str,
    data: object = None,
    family: FamilyLike = gaussian,
    *,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    exposure: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    start: ArrayLike | dict[str, float] | None = None,
    method: Literal["ml", "firth"] | None = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> Fit:
    """Fit a generalized linear model.

    `weights`, `frequency`, `offset`, `exposure` and `subset` each take an array, or an R
    expression over the data such as ``"1/dist^2"``. Rows with missing values are dropped.

    Parameters
    ----------
    formula : str
        An R formula. A binomial response is 0/1, boolean, two-level text (the second level is
        the event), ``cbind(successes, failures)``, or a proportion with its trials as `weights`.
        Factors after a bar are absorbed, as in ``y ~ x | firm + year``.
    data : DataFrame, dict or table, optional
        pandas, polars, Arrow or Dask. Other names are looked up in the caller's variables.
    family : family, default gaussian
        As in R: ``binomial``, ``binomial()``, ``binomial(link="probit")`` or ``"binomial"``.
        ``tweedie()`` has its power estimated. It may also come before `data`, as in R.
    weights : array or str, optional
        R's prior weights. They divide a row's variance and do not add observations.
    frequency : array or str, optional
        How many times each row occurs. Every result equals that of repeating the rows.
    offset : array or str, optional
        Added to the linear predictor, like ``offset()`` in the formula.
    exposure : array or str, optional
        Time or population at risk: its log is added to the offset.
    subset : array or str, optional
        The rows to use.
    contrasts : str or dict, optional
        "treatment", "sum", "helmert", "poly" or a matrix, for each named factor.
    start : array or dict, optional
        Coefficients to start from. No fit needs them.
    method : {"ml", "firth"}, optional
        "firth" reduces bias and keeps binomial and Poisson estimates finite under separation.
    functions : dict, optional
        Functions of your own that the formula may call.
    progress : bool, default True
        Whether work that lasts over two seconds shows a bar.
    threads : int, optional
        The default is one for each core, up to 8. Results are identical for any number.

    Returns
    -------
    Fit

    Raises
    ------
    GlmkitError
        For input that the model cannot use; `ConvergenceError` if no maximum is found.

    Examples
    --------
    >>> from glmkit import binomial, datasets
    >>> trial = datasets.load("betablocker")
    >>> fit = glm("cbind(Deaths, Total - Deaths) ~ Treatment", trial, family=binomial)
    >>> fit.coef.round(4).to_dict()
    {'(Intercept)': -2.1971, 'TreatmentTreated': -0.2574}
    """
    open_power = unknown_power(family)
    family = open_power or as_family(family)
    if method not in (None, "ml", "firth"):
        raise GlmkitError(f'There is no method {method!r}. Use "ml" (the default) or "firth".')
    if method == "firth":
        _check_firth(family)
    setup = set_up(
        glm,
        formula,
        data,
        family,
        family=family,
        weights=weights,
        frequency=frequency,
        offset=offset,
        exposure=exposure,
        subset=subset,
        contrasts=contrasts,
        start=start,
        method=method,
        functions=functions,
        progress=progress,
        threads=threads,
        syntax=ABSORBING,
    )
    if open_power is not None:
        return fit_tweedie(setup, family)
    is_fractional = check_successes(setup.source, family)
    if setup.design.groupings:
        if method == "firth":
            raise GlmkitError(
                "Firth's penalty needs a column for every level. Write the absorbed factors as "
                "ordinary terms, or use clogit() for a binary response."
            )
        problem = absorbed_problem(AbsorbedProblem, setup, family)
        model = setup.solve(AbsorbedFractional if is_fractional() else Absorbed, problem)
        return AbsorbedFit(model, setup.call)
    if method == "firth" and is_fractional():
        raise no_likelihood(setup.design, "Firth's method to penalise")
    if method == "firth":
        return Fit(setup.solve(Firth, FirthProblem(setup.source, family)), setup.call)
    plain = GlmProblem(setup.source, family)
    solution = setup.solution(plain)
    kind = FractionalBinomial if is_fractional() else Generalized
    return Fit(setup.model(kind, plain, solution), setup.call)


def _check_firth(family: Family) -> None:
    if not family.fixed_dispersion or family.is_bounded:
        raise GlmkitError(
            'method="firth" is for the binomial family with the logit, probit, cloglog or cauchit '
            f"link and the Poisson with the log link, not {family.name} with {family.link.name}."
        )
