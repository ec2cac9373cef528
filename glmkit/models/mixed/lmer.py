"""`lmer`: linear mixed models."""

import numpy as np

from glmkit.design import Syntax
from glmkit.errors import FormulaError, GlmkitError
from glmkit.families import as_family
from glmkit.habits import guided
from glmkit.models.mixed.fit import MixedFit
from glmkit.models.mixed.linear_model import LinearMixed
from glmkit.models.mixed.linear_problem import LinearProblem
from glmkit.preparing import Contrasts, Functions, PerRow, set_up


@guided
def lmer(
    formula: str,
    data: object = None,
    *,
    REML: bool = True,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> MixedFit:
    """Fit a linear mixed model, with Satterthwaite's degrees of freedom for its tests.

    Parameters
    ----------
    formula : str
        With one or more of lme4's random terms, such as ``(1 | g)``, ``(1 + x | g)``,
        ``(x || g)`` or ``(1 | a/b)``.
    REML : bool, default True
        Restricted maximum likelihood, whose variances allow for the fixed effects that were
        estimated. False gives maximum likelihood.
    weights : str or array, optional
        A row's residual variance is sigma squared over its weight.
    frequency : str or array, optional
        How many times each row occurs, within the same groups.
    data, offset, subset, contrasts, functions, progress, threads
        As in `glm`.

    Returns
    -------
    MixedFit

    Examples
    --------
    >>> fit = lmer("y ~ 1 + (1 | g)", {"y": [1, 3, 4, 6, 7, 9], "g": list("aabbcc")})
    >>> fit.varcorr().to_frame()["vcov"].round(3).tolist()
    [8.0, 2.0]
    >>> fit.tidy()["df"].round(3).tolist()
    [2.0]
    """
    if not isinstance(REML, bool | np.bool_):
        raise GlmkitError(f"REML must be True or False; got {REML!r}.")
    setup = set_up(
        lmer,
        formula,
        data,
        as_family("gaussian"),
        syntax=Syntax(roles=("random",)),
        REML=None if REML else False,
        weights=weights,
        frequency=frequency,
        offset=offset,
        subset=subset,
        contrasts=contrasts,
        functions=functions,
        progress=progress,
        threads=threads,
    )
    if not setup.design.groupings:
        raise FormulaError(
            "lmer() needs a random term, such as (1 | group). Without one, use lm()."
        )
    problem = LinearProblem.on(setup.source, setup.design.groupings, bool(REML))
    return MixedFit(setup.solve(LinearMixed, problem), setup.call)
