"""Responses drawn from the fitted distribution."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError, LimitError, random_generator, whole_number
from glmkit.formula.limits import MAX_CELLS
from glmkit.inference.prediction import draws
from glmkit.methods.predicting import as_levels
from glmkit.options import RandomView
from glmkit.sources.source import MemorySource

if TYPE_CHECKING:
    from glmkit.fit import Fit


def simulate(
    fit: Fit,
    n: int = 1,
    rng: np.random.Generator | int | None = None,
    *,
    random: RandomView | None = None,
) -> pd.DataFrame:
    """Draw new responses for the rows used, from the fitted distribution.

    Parameters
    ----------
    n : int, default 1
        The number of simulated data sets.
    rng : Generator or int, optional
        A random generator, or a seed for one.
    random : {"marginal", "conditional", "zero"}, default "marginal"
        For a mixed model: with new random effects in each data set, the fitted ones, or none.

    Returns
    -------
    DataFrame
        The columns ``sim_1``, ``sim_2`` and so on. A ``cbind()`` response gives numbers of
        successes, any other binomial one 0 or 1, and an ordinal or multinomial one its levels.
        A row with a frequency comes that many times.

    Examples
    --------
    >>> from glmkit import datasets, glm_nb
    >>> glm_nb("number ~ treat", datasets.load("polyps")).simulate(3, rng=1).shape
    (20, 3)
    """
    model, source = fit._model.for_simulation(random), fit._model.problem.source
    n = whole_number("n", n, 1)
    if not isinstance(source, MemorySource):
        raise GlmkitError("simulate() needs its rows in memory. Draw from predict() instead.")
    if n * fit.nobs > MAX_CELLS:
        raise LimitError(f"{n:,} draws of {fit.nobs:,} rows are past the limit of {MAX_CELLS:,}.")
    with np.errstate(all="ignore"):
        places, values = draws(model, source, random_generator(rng), n)
    names = [f"sim_{i + 1}" for i in range(n)]
    drawn = pd.DataFrame(values.T, source.index[places], names, copy=False)
    response = model.response()
    return drawn if None in response else drawn.apply(as_levels, levels=list(response))
