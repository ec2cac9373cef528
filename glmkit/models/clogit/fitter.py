"""`clogit`: conditional logistic regression."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmkit.arrays import Floats
from glmkit.core.reader import ResponseReader
from glmkit.design import Syntax
from glmkit.design.block import Block
from glmkit.errors import DataError, FormulaError, one_of
from glmkit.families import binomial
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.models.clogit.model import ConditionalLogit
from glmkit.models.clogit.problem import ConditionalProblem
from glmkit.options import ResidualType
from glmkit.preparing import Contrasts, Functions, PerRow, set_up

_SYNTAX = Syntax(roles=("strata",), intercept=False)


class ConditionalFit(Fit, model=ConditionalLogit):
    """A conditional logistic regression, as `clogit` returns.

    Examples
    --------
    >>> from glmkit import datasets
    >>> fit = clogit("case ~ spontaneous + strata(stratum)", datasets.load("infert"))
    >>> round(float(fit.fitted.sum()))  # the number of cases
    83
    """

    _model: ConditionalLogit

    @property
    def fitted(self) -> Any:
        """Each row's chance of being a case, given the number of cases in its stratum."""
        return self._model.matched.by_row(self._model.solution, lambda block, chances: chances)

    def residuals(self, type: ResidualType | None = None) -> Any:
        """Give the residual of each row used, about `fitted`.

        Parameters
        ----------
        type : {"response", "pearson"}, default "response"

        Returns
        -------
        Series

        Examples
        --------
        >>> pairs = {"y": [1, 0, 1, 0, 1, 0], "x": [1, 0, 1, 0, 0, 1], "s": [1, 1, 2, 2, 3, 3]}
        >>> clogit("y ~ x + strata(s)", pairs).residuals().round(2).tolist()
        [0.33, -0.33, 0.33, -0.33, 0.67, -0.67]
        """
        kind = one_of("type", type or "response", ("response", "pearson"))

        def residuals(block: Block, chances: Floats) -> Floats:
            if kind == "response":
                return block.y - chances
            variance = np.maximum(chances * (1 - chances), 1e-300)
            return (block.y - chances) * np.sqrt(
                (1 if block.trials is None else block.trials) / variance
            )

        return self._model.matched.by_row(self._model.solution, residuals)


@guided
def clogit(
    formula: str,
    data: object = None,
    *,
    frequency: PerRow = None,
    offset: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    start: ArrayLike | dict[str, float] | None = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> ConditionalFit:
    """Fit a logistic regression within matched sets, by the exact conditional likelihood.

    A stratum may have any numbers of cases and controls. Its rows may come in any order.

    Parameters
    ----------
    formula : str
        As in ``"case ~ exposure + strata(set)"``. The response is 0/1, boolean, two-level text or
        ``cbind(cases, controls)``. There is no intercept, and a column that is constant within
        every stratum has no estimate, though its interactions do.
    data, frequency, offset, subset, contrasts, start, functions, progress, threads : optional
        As in `glm`.

    Returns
    -------
    ConditionalFit

    Examples
    --------
    >>> from glmkit import datasets
    >>> fit = clogit("case ~ spontaneous + induced + strata(stratum)", datasets.load("infert"))
    >>> fit.coef.round(3).to_dict()
    {'spontaneous': 1.986, 'induced': 1.409}
    """
    family = binomial()
    setup = set_up(
        clogit,
        formula,
        data,
        family,
        syntax=_SYNTAX,
        reader=lambda design: ResponseReader.of(design, family, "clogit"),
        absorb=False,
        frequency=frequency,
        offset=offset,
        subset=subset,
        contrasts=contrasts,
        start=start,
        functions=functions,
        progress=progress,
        threads=threads,
    )
    if not setup.design.groupings:
        raise FormulaError(
            f"clogit() needs the matched sets, as in {setup.design.formula} + strata(set). "
            "For unmatched data use glm(..., family=binomial)."
        )
    strata = setup.design.groupings[0]
    problem = ConditionalProblem(setup.source, family, len(strata.levels), strata.label)
    if problem.census.uninformative == problem.census.strata:
        raise DataError(
            f"No stratum of {strata.label} has both a case and a control, so there is nothing to "
            "compare. Check that it names the matched sets, and not the people."
        )
    return ConditionalFit(setup.solve(ConditionalLogit, problem), setup.call)
