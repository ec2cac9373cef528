"""`betareg`: regression for proportions that are measured, not counted."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from glmkit.core.reader import ResponseReader
from glmkit.design import Design, Syntax
from glmkit.design.block import Block
from glmkit.errors import DataError
from glmkit.families import LinkLike, as_link
from glmkit.families.links import probability_link
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.models.beta.family import BetaFamily
from glmkit.models.beta.model import Beta, has_one_precision
from glmkit.models.beta.problem import BetaProblem
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.sources.source import Change


@guided
def betareg(
    formula: str,
    data: object = None,
    *,
    link: LinkLike | None = None,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    start: ArrayLike | dict[str, float] | None = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> Fit:
    """Fit a beta regression to a response between 0 and 1, as R's ``betareg`` does.

    The response has the variance ``mu * (1 - mu) / (1 + phi)``. Standard errors come from the
    expected information.

    Parameters
    ----------
    formula : str
        ``"y ~ mean terms | precision terms"``. The precision's terms model log(phi). Without
        any, the last coefficient is phi itself.
    link : {"logit", "probit", "cloglog", "cauchit"} or Link, default "logit"
        Of the mean.
    offset : array or str, optional
        For the mean. Either part may also have an ``offset()``.
    data, weights, frequency, subset, contrasts, start, functions, progress, threads
        As in `glm`.

    Returns
    -------
    Fit

    Examples
    --------
    >>> data = {"y": [0.1, 0.3, 0.25, 0.6, 0.7], "x": [1, 2, 3, 4, 5]}
    >>> betareg("y ~ x", data).coef.round(2).to_dict()
    {'(Intercept)': -2.69, 'x': 0.71, '(phi)': 43.42}
    """
    family = BetaFamily.of(probability_link(link or "logit"))
    setup = set_up(
        betareg,
        formula,
        data,
        family,
        syntax=Syntax(prefixes=("", "(phi)_"), constant_second=True),
        reader=partial(_reader, family),
        link=link,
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
    if has_one_precision(setup.design):
        family = replace(family, precision_link=as_link("identity"))
    problem = BetaProblem(setup.source, family, setup.design.part_columns)
    return Fit(setup.solve(Beta, problem), setup.call)


def _reader(family: BetaFamily, design: Design) -> Change:
    return partial(_checked, ResponseReader.of(design, family))


def _checked(reader: ResponseReader, block: Block) -> Block:
    block = reader(block)
    y = block.y if block.idle is None else np.where(block.copies > 0, block.y, 0.5)
    low, high = y.min(initial=0.5), y.max(initial=0.5)
    if low < 0 or high > 1:
        raise DataError(
            f"The response `{reader.name}` holds {low if low < 0 else high:g}, but betareg() needs "
            "values between 0 and 1. Divide a percentage by 100."
        )
    if low == 0 or high == 1:
        raise DataError(
            f"The response `{reader.name}` holds an exact {0 if low == 0 else 1}, which a beta "
            "distribution cannot give. Use glm(..., family=quasibinomial), which takes 0 and 1."
        )
    return replace(block, y=y)
