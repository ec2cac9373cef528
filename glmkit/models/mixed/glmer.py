"""`glmer` and `glmer_nb`: generalized linear mixed models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from glmkit.design import Syntax
from glmkit.errors import FormulaError, GlmkitError, LimitError, whole_number
from glmkit.families import Family, FamilyLike, LinkLike, as_family, poisson
from glmkit.families.distributions import GammaDistribution
from glmkit.habits import guided
from glmkit.models.generalized.fractional import check_successes, no_likelihood
from glmkit.models.mixed.conditional import (
    Conditional,
    GammaConditional,
    NegativeBinomialConditional,
    quickest,
)
from glmkit.models.mixed.fit import MixedFit
from glmkit.models.mixed.generalized_checks import check_groupings, check_size
from glmkit.models.mixed.generalized_model import GeneralizedMixed, NegativeBinomialMixed
from glmkit.models.mixed.generalized_problem import GeneralizedProblem
from glmkit.models.mixed.hermite import MAX_NODES, MAX_POINTS
from glmkit.models.mixed.structure import RandomStructure
from glmkit.preparing import Contrasts, Functions, PerRow, Setup, family_in_either_place, set_up
from glmkit.sources.source import MemorySource

_SYNTAX = Syntax(roles=("random",))


class NegativeBinomialMixedFit(MixedFit, model=NegativeBinomialMixed):
    """A negative binomial mixed model, as `glmer_nb` returns.

    Examples
    --------
    >>> glmer_nb("y ~ (1 | g)", {"y": [2, 3, 8, 9], "g": list("aabb")}).theta
    inf
    """

    @property
    def theta(self) -> float:
        """Given the random effects, the variance is ``mu + mu**2 / theta``."""
        return self._model.shown_parameters()[0].estimate

    @property
    def theta_se(self) -> float:
        """The standard error of theta."""
        return self._model.shown_parameters()[0].se


@family_in_either_place
@guided
def glmer(
    formula: str,
    data: object = None,
    family: FamilyLike | None = None,
    *,
    nAGQ: int | None = None,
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
) -> MixedFit:
    """Fit a generalized linear mixed model by maximum likelihood.

    Parameters
    ----------
    formula : str
        With lme4's random terms, such as ``(1 | g)``, ``(1 + x | g)`` or ``(1 | a/b)``.
    family : Family, callable or str
        `binomial`, `poisson` or `Gamma`, with any link; or `negative_binomial` at a known theta.
    nAGQ : int, optional
        The points of adaptive Gauss-Hermite quadrature for each effect; 1 is Laplace's
        approximation, lme4's default. With one grouping factor and up to two effects, the
        default is so many that more change nothing. Otherwise it is 1.
    frequency : array or str, optional
        How many times each row occurs, all in the same groups.
    data, weights, offset, exposure, subset, contrasts, start, functions, progress, threads
        As in `glm`.

    Returns
    -------
    MixedFit

    Examples
    --------
    >>> from glmkit import datasets
    >>> deaths = "cbind(Deaths, Total - Deaths) ~ Treatment + (1 | Center)"
    >>> glmer(deaths, datasets.load("betablocker"), family="binomial").coef.round(4).tolist()
    [-2.1962, -0.2609]
    """
    chosen = _chosen_family(family)
    setup = _set_up(
        glmer,
        formula,
        data,
        chosen,
        family=as_family(family),
        nAGQ=nAGQ,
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
    if check_successes(setup.source, chosen)():
        raise no_likelihood(setup.design, "the random effects' variances")
    known = chosen.fixed_dispersion
    conditional = quickest(chosen, setup.source) if known else GammaConditional(chosen)
    return MixedFit(setup.solve(GeneralizedMixed, _problem(setup, conditional, nAGQ)), setup.call)


@guided
def glmer_nb(
    formula: str,
    data: object = None,
    *,
    link: LinkLike | None = None,
    nAGQ: int | None = None,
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
) -> NegativeBinomialMixedFit:
    """Fit a negative binomial mixed model, with theta estimated along with the rest.

    Parameters
    ----------
    link : str or Link, default "log"
    formula, data, nAGQ, weights, frequency, offset, exposure, subset, contrasts, start
        As in `glmer`.
    functions, progress, threads
        As in `glm`.

    Returns
    -------
    NegativeBinomialMixedFit

    Examples
    --------
    >>> from glmkit import datasets
    >>> fit = glmer_nb("art ~ ment + (1 | kid5)", datasets.load("biochemists"))
    >>> round(fit.theta, 1)
    2.1
    """
    family = replace(poisson(link or "log"), name="negative binomial")
    setup = _set_up(
        glmer_nb,
        formula,
        data,
        family,
        link=link,
        nAGQ=nAGQ,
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
    problem = _problem(setup, NegativeBinomialConditional(family), nAGQ)
    return NegativeBinomialMixedFit(setup.solve(NegativeBinomialMixed, problem), setup.call)


def _chosen_family(given: FamilyLike | None) -> Family:
    if given is None:
        raise GlmkitError(
            "glmer() needs family=binomial, poisson or Gamma. For a normal response use lmer()."
        )
    family = as_family(given)
    distribution = family.distribution
    if distribution is None:
        raise GlmkitError(
            f"glmer() needs a likelihood, and the {family.name} family has none. For "
            "overdispersion use glmer_nb(), or add a random intercept for each row."
        )
    if distribution.discrete:
        return replace(family, fixed_dispersion=True)
    if not isinstance(distribution, GammaDistribution):
        raise GlmkitError(
            f"glmer() fits the binomial, Poisson and Gamma families, not {family.name}. For a "
            "normal response use lmer()."
        )
    return family


def _set_up(
    fitter: Callable[..., Any], formula: str, data: object, family: Family, /, **keywords: Any
) -> Setup:
    if keywords["nAGQ"] is not None:
        whole_number("nAGQ", keywords["nAGQ"], 1, MAX_POINTS)
    setup = set_up(fitter, formula, data, family, syntax=_SYNTAX, **keywords)
    if not setup.design.groupings:
        raise FormulaError(
            f"{fitter.__name__}() needs a random term, such as (1 | group). Without one, use "
            f"{fitter.__name__.replace('glmer', 'glm')}()."
        )
    return setup


def _problem(setup: Setup, conditional: Conditional, points: int | None) -> GeneralizedProblem:
    source, groupings = setup.source, setup.design.groupings
    factors = list(dict.fromkeys(grouping.label for grouping in groupings))
    effects = sum(len(grouping.names) for grouping in groupings)
    named = f"{len(factors)}: {', '.join(factors)}"
    if len(factors) > 1 and not isinstance(source, MemorySource):
        raise GlmkitError(
            f"On Dask, {setup.call.fitter.__name__}() takes one grouping factor, and this model "
            f"has {named}. Bring the data into memory with .compute()."
        )
    if len(factors) > 1 and (points or 1) > 1:
        raise GlmkitError(
            f"Quadrature (nAGQ={points}) needs one grouping factor, and this model has {named}. "
            "Leave nAGQ out, for Laplace's approximation."
        )
    if int(points or 1) ** effects > MAX_NODES:
        raise LimitError(
            f"nAGQ={points} for each of {effects} effects is past the limit of {MAX_NODES:,} nodes."
        )
    check_size(source.layout.width, len(source.index) if isinstance(source, MemorySource) else 0)
    structure = RandomStructure.learn(groupings, source)
    if points is None and (len(factors) > 1 or effects > 2):
        points = 1
    problem = GeneralizedProblem(source, structure, groupings, conditional, points)
    problem.require_rows()
    check_groupings(source, conditional.family, groupings, structure)
    return problem
