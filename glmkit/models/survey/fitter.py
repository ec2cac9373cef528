"""`svyglm`: generalized linear models for complex surveys."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmkit.arrays import Floats
from glmkit.core.call import KeptData
from glmkit.design import Syntax
from glmkit.design.block import Block
from glmkit.errors import DataError, GlmkitError, one_of
from glmkit.families import FamilyLike, as_family, gaussian
from glmkit.fit import Fit
from glmkit.formula.nodes import Name, variable_names
from glmkit.habits import guided
from glmkit.models.survey.model import Surveyed
from glmkit.models.survey.problem import SurveyProblem, sampling_weights
from glmkit.models.survey.sample import LONELY, Sampling, Sizes, multipliers, strata_of
from glmkit.options import LonelyPsu
from glmkit.preparing import Contrasts, Functions, PerRow, Setup, family_in_either_place, set_up
from glmkit.sources.source import Source

_SYNTAX = Syntax(groups=("strata", "cluster"), within={"cluster": "strata"}, numbers=("fpc",))


@family_in_either_place
@guided
def svyglm(
    formula: str,
    data: object = None,
    family: FamilyLike = gaussian,
    *,
    weights: PerRow = None,
    cluster: PerRow = None,
    strata: PerRow = None,
    fpc: PerRow = None,
    lonely_psu: LonelyPsu | None = None,
    offset: PerRow = None,
    exposure: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    start: ArrayLike | dict[str, float] | None = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> Fit:
    """Fit a generalized linear model to a survey, with the errors that its design gives.

    Give every row of the sample. Those that `subset` or missing values leave out still count in
    the design, as they must for the errors to be right.

    Parameters
    ----------
    formula, data, family
        As in `glm`. `binomial` and `quasibinomial` give the same fit.
    weights : str or array
        The sampling weights: how many in the population each row stands for. Without them, each
        stratum's are the inverse of the sampling fraction that `fpc` gives.
    cluster : str or array, optional
        The primary sampling units. Their labels may start again in each stratum. Without it,
        each row was sampled by itself.
    strata : str or array, optional
        The strata of the first stage.
    fpc : str or array, optional
        The number of clusters in the stratum's population, or the share of them that was sampled.
    lonely_psu : {"adjust", "average", "certainty", "remove"}, optional
        What to do with a stratum that has one cluster, as in R. By default it is an error.
    offset, exposure, subset, contrasts, start, functions, progress, threads : optional
        As in `glm`.

    Returns
    -------
    Fit
        Its `df_residual` is the design's, and its tests are Wald's.

    Examples
    --------
    >>> from glmkit import datasets
    >>> schools = datasets.load("apistrat")
    >>> fit = svyglm("api00 ~ meals", schools, weights="pw", strata="stype", fpc="fpc")
    >>> fit.se.round(3).to_dict(), fit.df_residual
    ({'(Intercept)': 8.443, 'meals': 0.168}, 196)
    """
    weights, cluster, strata, fpc = map(_without_tilde, (weights, cluster, strata, fpc))
    if isinstance(cluster, str) and cluster in ("0", "1"):  # R's way to say that there are none
        cluster = None
    if isinstance(cluster, str) and re.fullmatch(r"[\w.]+( *\+ *[\w.]+)+", cluster):
        first = cluster.partition("+")[0].strip()
        raise GlmkitError(
            f'Give only the first stage of sampling, as in cluster="{first}". '
            "The variation between its units takes in that of the later stages."
        )
    family, rule = as_family(family), one_of("lonely_psu", lonely_psu or "fail", LONELY)
    if weights is None and fpc is None:
        raise GlmkitError(
            'svyglm() needs the sampling weights, as in weights="wt". If every row had the same '
            "chance of being sampled, give weights=1."
        )
    sample: dict[str, Any] = {"cluster": cluster, "strata": strata, "fpc": fpc}
    setup = set_up(
        svyglm,
        formula,
        data,
        family,
        syntax=_SYNTAX,
        family=family,
        weights=weights,
        **sample,
        lonely_psu=lonely_psu,
        offset=offset,
        exposure=exposure,
        subset=subset,
        contrasts=contrasts,
        start=start,
        functions=functions,
        progress=progress,
        threads=threads,
    )
    sampling = Sampling.of(setup.design)
    sizes = _whole_sample(setup, sampling)
    source = _weighted(setup.source, sampling, 1 / sizes.fraction if weights is None else None)
    problem = SurveyProblem(source, family, sizes.sampled, multipliers(sampling, sizes, rule))
    return Fit(setup.solve(Surveyed, problem), setup.call)


def _without_tilde(value: PerRow) -> PerRow:
    """Take a variable as `svydesign` does, in a formula such as ~psu."""
    return value.strip().removeprefix("~").strip() if isinstance(value, str) else value


def _whole_sample(setup: Setup, sampling: Sampling) -> Sizes:
    """Give the sizes of the fit's strata, counting the rows that it leaves out."""
    call, has_fpc = setup.call, "fpc" in setup.call.keywords
    if not setup.missing and "subset" not in call.keywords:
        return Sizes.of(sampling, setup.source, has_fpc)
    # Whether a row has a response is known for all of them.
    assert setup.design.parsed.response is not None
    response = Name(next(iter(variable_names(setup.design.parsed.response))))
    given = {k: v for k, v in call.keywords.items() if k in (*_SYNTAX.keywords, "functions")}
    data = KeptData(call.data, call.data_name, call.scope)
    whole = set_up(svyglm, f"is.na({response.text}) ~ 1", data, gaussian(), syntax=_SYNTAX, **given)
    if whole.missing:
        names = " or ".join(f"{name}=" for name in given if name in _SYNTAX.keywords)
        raise DataError(
            f"{names} is missing in {whole.missing:,} of the rows, so they have no place in the "
            "design. Fill it in or, if they were not sampled, remove them."
        )
    everyone = Sampling.of(whole.design)
    sizes = Sizes.of(everyone, whole.source, has_fpc)
    if everyone.strata is None or sampling.strata is None:
        return sizes
    own = everyone.strata.find(sampling.strata)
    return Sizes(sizes.sampled[own], sizes.fraction[own])


def _weighted(source: Source, sampling: Sampling, by_stratum: Floats | None) -> Source:
    """Scale the weights to a mean of 1, as R does, so that their unit does not matter."""
    stratified = sampling.strata is not None

    def relative(block: Block) -> Floats | float:
        return 1.0 if by_stratum is None else by_stratum[strata_of(block, stratified)]

    def totals(block: Block) -> Floats:
        return np.array([(sampling_weights(block) * relative(block)).sum(), block.copies.sum()])

    total, rows = source.sum(totals)
    unit = rows / total if total else 1.0
    return source.map(
        lambda block: replace(block, weights=block.prior * (relative(block) * unit)), keep=True
    )
