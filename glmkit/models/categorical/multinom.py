"""`multinom`: regression for a response with unordered levels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from glmkit.design import Design, Syntax
from glmkit.errors import DataError
from glmkit.families import as_link
from glmkit.formula.labels import listing
from glmkit.formula.levels import positions
from glmkit.habits import guided
from glmkit.models.categorical.family import MultinomialFamily
from glmkit.models.categorical.model import (
    CategoricalFit,
    check_levels,
    level_reader,
)
from glmkit.models.categorical.multinomial import Multinomial
from glmkit.models.categorical.multinomial_problem import MultinomialProblem
from glmkit.preparing import Contrasts, Functions, PerRow, set_up

MAX_UNORDERED_LEVELS = 100
_MANY_LEVELS = 20


class MultinomialFit(CategoricalFit, model=Multinomial):
    """A multinomial model, as `multinom` returns. Its coefficients are named ``level:term``.

    Examples
    --------
    >>> list(multinom("y ~ 1", {"y": ["a", "b", "c"]}).coef.index)
    ['b:(Intercept)', 'c:(Intercept)']
    """


@guided
def multinom(
    formula: str,
    data: object = None,
    *,
    ref: object = None,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    start: ArrayLike | dict[str, float] | None = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> MultinomialFit:
    """Fit a multinomial logit model to a response with unordered levels, as nnet's ``multinom``.

    Parameters
    ----------
    formula : str
        Its response is text, a Categorical, or numbers that stand for levels.
    ref : str or number, optional
        The level against which the others' log odds are modelled. The default is the first.
    offset : array or str, optional
        It is added to the log odds of every level but `ref`.
    data, weights, frequency, subset, contrasts, start, functions, progress, threads
        As in `glm`.

    Returns
    -------
    MultinomialFit

    Examples
    --------
    >>> from glmkit import datasets
    >>> fit = multinom("race ~ smoke", datasets.load("birthwt"), ref=3)
    >>> fit.coef.round(2).to_dict()
    {'1:(Intercept)': -0.22, '1:smoke': 1.69, '2:(Intercept)': -1.23, '2:smoke': 1.05}
    """
    family = MultinomialFamily.of("multinomial", as_link("logit"))
    setup = set_up(
        multinom,
        formula,
        data,
        family,
        syntax=Syntax(categorical=True, equations=partial(_equations, ref)),
        reader=partial(level_reader, "multinom", MAX_UNORDERED_LEVELS),
        absorb=False,
        ref=ref,
        weights=weights,
        frequency=frequency,
        offset=offset,
        subset=subset,
        contrasts=contrasts,
        start=start,
        functions=functions,
        progress=progress,
        threads=threads,
    )
    levels = setup.design.response_levels or ()
    family = replace(family, levels=len(levels), reference=_reference(ref, levels))
    problem = MultinomialProblem(setup.source, family, setup.design.part_columns)
    _refuse_measurement(setup.design, problem)
    return MultinomialFit(setup.solve(Multinomial, problem), setup.call)


def _refuse_measurement(design: Design, problem: MultinomialProblem) -> None:
    """With a level for almost every row, each is separated from the rest, and slowly."""
    levels = problem.family.levels
    if levels <= _MANY_LEVELS:
        return
    size = problem.source.sum(lambda block: float(np.maximum(block.prior, block.copies).sum()))
    if size < 2 * levels:
        raise DataError(
            f"The response `{design.response_name}` has {levels} distinct values in {size:.0f} "
            "observations, which is too few for an equation each. Group them, as with cut(); for "
            "a measurement, use lm() or glm()."
        )


def _equations(ref: object, levels: tuple[str, ...]) -> tuple[str, ...]:
    check_levels("multinom", MAX_UNORDERED_LEVELS, levels)
    reference = _reference(ref, levels)
    return tuple(f"{level}:" for i, level in enumerate(levels) if i != reference)


def _reference(ref: object, levels: Sequence[str]) -> int:
    if ref is None:
        return 0
    label = str(ref).upper() if isinstance(ref, bool | np.bool_) else str(ref)
    (place,) = positions([label], levels)
    if place < 0:
        raise DataError(f"ref={ref!r} is no level of the response. Use {listing(levels, 20)}.")
    return place
