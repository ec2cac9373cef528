"""`from_coefficients`: a model that someone else fitted, to predict from."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NoReturn

import numpy as np
import pandas as pd

from glmkit.core.call import Echo, quoted
from glmkit.core.model import Model
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.solution import Solution
from glmkit.core.summary import TextParts
from glmkit.design import design_from_names
from glmkit.errors import GlmkitError
from glmkit.families import FamilyLike, as_family, describe_family, gaussian
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.linalg.inverse import Inverse
from glmkit.preparing import Functions
from glmkit.report import FitText, Report


class Published(Model):
    """Coefficients alone."""

    kind = "published"

    def response(self) -> Quantities:
        return {None: Quantity.through(self.family.link)}

    def model_based(self) -> NoReturn:
        raise GlmkitError(
            "A model from published coefficients has no covariance, so it gives predictions but "
            "no errors, intervals or tests."
        )

    def text(self, parts: TextParts) -> Report:
        return FitText(**parts.fields())


class PublishedFit(Fit, model=Published):
    """Coefficients without data or standard errors, as `from_coefficients` returns.

    Examples
    --------
    >>> from_coefficients("~ 0 + dose", {"dose": 2.5}).predict({"dose": [2]}).tolist()
    [5.0]
    """

    @property
    def se(self) -> "pd.Series[float]":
        """NaN, as there are none."""
        return self._by_coefficient(np.full(len(self._names), np.nan))


@guided
def from_coefficients(
    formula: str,
    coefficients: Mapping[str, float],
    *,
    family: FamilyLike = gaussian,
    levels: Mapping[str, Sequence[object]] | None = None,
    functions: Functions = None,
) -> PublishedFit:
    """Make a model from published coefficients, to predict from.

    Parameters
    ----------
    formula : str
        It needs no response. Anything learnt from data must be written out, such as knots.
    coefficients : dict or Series
        On the scale of the link, under R's names.
    family : family, default gaussian
        Its link turns the linear predictor into the mean.
    levels : dict, optional
        For each factor, all its levels with the reference first. No coefficient names that one.
    functions : dict, optional
        Functions of your own that the formula may call.

    Returns
    -------
    PublishedFit

    Examples
    --------
    >>> model = from_coefficients("~ age", {"(Intercept)": 0.5, "age": 0.02}, family="binomial")
    >>> model.predict({"age": [30, 40]}).round(3).tolist()
    [0.75, 0.786]
    """
    if not isinstance(coefficients, Mapping | pd.Series):
        raise GlmkitError('Give the coefficients by name, as in {"(Intercept)": 0.5, "age": 0.02}.')
    values = {str(name): value for name, value in coefficients.items()}
    family = as_family(family)
    for name, value in values.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise GlmkitError(f"The coefficient {name!r} is {value!r}. It must be a finite number.")
    design = design_from_names(formula, values, levels=levels, functions=functions)
    coef, width = np.array([values[name] for name in design.names], float), len(values)
    inverse = Inverse(np.zeros((width, 0)))
    solution = Solution(family, coef, np.ones(width, bool), width, inverse, math.nan, math.nan, 0)
    call = Echo(f"from_coefficients({quoted(design.formula)}, family={describe_family(family)})")
    return PublishedFit(Published(design, solution, None), call)
