"""`LinearModel`, which combines an intercept with the effects of its predictors."""

import math
from collections.abc import Callable
from copy import copy
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.data.results import in_library_of
from glmkit.design.design import OFFSET_KEYWORDS
from glmkit.errors import DataError, FormulaError, GlmkitError
from glmkit.families import as_link
from glmkit.fit import Fit
from glmkit.rules.effects import Rules
from glmkit.rules.population import Population
from glmkit.rules.predictor import Predictor, as_number
from glmkit.rules.translating import expressible_link, translate

_LARGEST_TABLE = 2**13  # Stays in cache, and is indexed by 16 bits.


class LinearModelType(Enum):
    """How a `LinearModel` combines its intercept and effects.

    ``ADDITIVE`` adds them and ``MULTIPLICATIVE`` multiplies them. ``LOGISTIC`` multiplies
    baseline odds by odds ratios and gives a probability. ``CUSTOM`` is the type of the models
    that `LinearModel.custom` makes.

    Examples
    --------
    >>> LinearModel(LinearModelType.LOGISTIC, 3.0).predict(pd.DataFrame(index=[0])).item()
    0.75
    """

    ADDITIVE = auto()
    LOGISTIC = auto()
    MULTIPLICATIVE = auto()
    CUSTOM = auto()


_TYPES = {
    as_link("identity"): LinearModelType.ADDITIVE,
    as_link("log"): LinearModelType.MULTIPLICATIVE,
    as_link("logit"): LinearModelType.LOGISTIC,
}


class LinearModel:
    """A model written as rules, to apply to a population again and again.

    Parameters
    ----------
    lm_type : LinearModelType
        How the effects are combined.
    intercept : float
        The value before any effect. For a logistic model, the baseline odds.
    *predictors : Predictor
        Any number of predictors. For a logistic model, their effects are odds ratios.

    Examples
    --------
    >>> risk = LinearModel(
    ...     LinearModelType.MULTIPLICATIVE, 0.01, Predictor("age").when("<5", 10).when("<10", 2)
    ... )
    >>> risk.predict(pd.DataFrame({"age": [3, 7, 40]})).tolist()
    [0.1, 0.02, 0.01]
    """

    _refused: frozenset[str] = frozenset()  # keywords of a fit's predict that these rules lack

    def __init__(self, lm_type: LinearModelType, intercept: float, *predictors: Predictor) -> None:
        if not isinstance(lm_type, LinearModelType) or lm_type is LinearModelType.CUSTOM:
            raise FormulaError(
                "The first argument must be LinearModelType.ADDITIVE, .MULTIPLICATIVE or "
                f".LOGISTIC, not {lm_type!r}. For a function, use LinearModel.custom."
            )
        for predictor in predictors:
            if not isinstance(predictor, Predictor):
                raise FormulaError(
                    f"Expected a Predictor, not {predictor!r}. Unpack a list of them with *."
                )
        self._lm_type: LinearModelType = lm_type
        self._intercept = as_number(intercept, "The intercept")
        self._predictors = tuple(map(copy, predictors))
        self._combine: np.ufunc = np.add if lm_type is LinearModelType.ADDITIVE else np.multiply
        self._no_effect = float(self._combine.identity)
        self._check_odds(self._intercept, "The intercept")
        for predictor in predictors:
            for _, effect in predictor.rules.lines():
                if isinstance(effect, float):
                    self._check_odds(effect, f"An effect of {predictor!r}")
        with np.errstate(all="ignore"):
            self._tabulate([predictor.rules for predictor in predictors])

    @staticmethod
    def multiplicative(*predictors: Predictor) -> "LinearModel":
        """Make a multiplicative model with an intercept of 1.

        Examples
        --------
        >>> LinearModel.multiplicative(Predictor("smokes").when(True, 2.5)).intercept
        1.0
        """
        return LinearModel(LinearModelType.MULTIPLICATIVE, 1.0, *predictors)

    @staticmethod
    def custom(predict_function: Callable[..., Any], **attributes: Any) -> "LinearModel":
        """Make a model whose ``predict`` is a function ``(self, df, rng=None, **externals)``.

        The keywords become attributes of the model, which the function gets as ``self``.

        Examples
        --------
        >>> def predict(self, df, rng=None, **externals):
        ...     return self.slope * df["age"]
        >>> LinearModel.custom(predict, slope=0.5).predict(pd.DataFrame({"age": [8]})).tolist()
        [4.0]
        """
        return _CustomModel(predict_function, attributes)

    @staticmethod
    def from_fit(fit: Fit) -> "LinearModel":
        """Turn a fit with the identity, log or logit link into rules that predict the same.

        A row with a missing value or an unseen level predicts NaN. As in the fit's own
        ``predict``, `exposure` and `offset` replace those that it was fitted with.

        Raises
        ------
        GlmkitError
            Naming any term that rules cannot express, such as a spline.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("number ~ treat", datasets.load("polyps"), family="poisson")
        >>> LinearModel.from_fit(fit).predict(pd.DataFrame({"treat": ["drug"]})).round(2).tolist()
        [9.89]
        """
        if not isinstance(fit, Fit):
            raise GlmkitError(f"from_fit() needs a fitted model, not {type(fit).__name__}.")
        link = expressible_link(fit._model, _TYPES)
        kind, design = _TYPES[link], fit._model.design
        multiplies = kind is not LinearModelType.ADDITIVE
        intercept, predictors = translate(fit._model, multiplies)
        rules = LinearModel(kind, math.exp(intercept) if multiplies else intercept, *predictors)
        rules._refused = frozenset(OFFSET_KEYWORDS) - design.keywords.keys()
        return rules

    @property
    def lm_type(self) -> LinearModelType:
        """How the effects are combined."""
        return self._lm_type

    @property
    def intercept(self) -> float:
        """The value before any effect."""
        return self._intercept

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        """Copies of the predictors, as they were when the model was built."""
        return tuple(map(copy, self._predictors))

    def predict(
        self,
        df: object,
        rng: np.random.RandomState | np.random.Generator | None = None,
        squeeze_single_row_output: bool = True,
        **externals: Any,
    ) -> Any:
        """Give the model's value for each row, or draw an outcome with that probability.

        Parameters
        ----------
        df : DataFrame
            The population, in pandas, polars or Arrow.
        rng : RandomState or Generator, optional
            Draw one uniform number for each row, and give True where it is below the value.
        squeeze_single_row_output : bool, default True
            With `rng` and a frame of one row, give the outcome itself rather than a Series.
        **externals
            Values that are not in the frame: one for everyone, or one for each row.

        Returns
        -------
        Series or bool
            Floats, or booleans if `rng` is given, on the index of `df`; in polars or Arrow
            if `df` is.

        Examples
        --------
        >>> model = LinearModel.multiplicative(Predictor("year", external=True).when("<2010", 0))
        >>> people = pd.DataFrame(index=["a", "b"])
        >>> model.predict(people, year=2005).tolist()
        [0.0, 0.0]
        >>> model.predict(people, np.random.default_rng(1), year=2020).tolist()
        [True, True]
        """
        population = self._population(df, externals)
        with np.errstate(all="ignore"):
            values = self._values(population)
        if len(values) != population.size:
            values = values.repeat(population.size)
        if rng is None:
            return in_library_of(df, pd.Series(values, index=population.index, copy=False))
        outcomes = _uniform(rng, values, population) < values
        if population.size == 1 and squeeze_single_row_output:
            return outcomes[0]
        return in_library_of(df, pd.Series(outcomes, index=population.index, copy=False))

    def explain(self, df: object, **externals: Any) -> Any:
        """Show the intercept and each predictor's effect on each row.

        A row's sum is the value of an additive model. Its product is the value of a
        multiplicative model, or the odds of a logistic one.

        Examples
        --------
        >>> model = LinearModel(LinearModelType.ADDITIVE, 1, Predictor("age").when("<5", 0.5))
        >>> model.explain(pd.DataFrame({"age": [3, 40]}))
           (Intercept)  age
        0          1.0  0.5
        1          1.0  0.0
        """
        population = self._population(df, externals)
        with np.errstate(all="ignore"):
            effects = [self._effects(each.rules, population) for each in self._predictors]
        columns = np.broadcast_arrays(np.full(population.size, self._intercept), *effects)
        table = pd.DataFrame(np.column_stack(columns), population.index, self._labels())
        return in_library_of(df, table)

    def _population(self, df: object, externals: dict[str, Any]) -> Population:
        for keyword in self._refused & externals.keys():
            raise GlmkitError(
                f"These rules come from a fit with no {keyword}=, so they would ignore it. Set the "
                f"columns of its offset() in the frame, or fit with {keyword}=."
            )
        return Population(df, externals)

    def _tabulate(self, rules: list[Rules]) -> None:
        """Work out the result of every combination of the leading predictors' fixed effects.

        A prediction then needs only small integers for each row, and one look-up. The effects
        are combined in the order given, so the table changes no digit of the result.
        """
        table = np.array([self._intercept])
        self._tabulated: list[tuple[Rules, Any]] = []
        for each in rules:
            outcomes = each.outcomes(self._no_effect)
            is_fixed = all(isinstance(outcome, float) for outcome in outcomes)
            if not is_fixed or len(table) * len(outcomes) > _LARGEST_TABLE:
                break
            self._tabulated.append((each, np.array(len(table), dtype=np.uint16)))
            table = self._combine(table, np.array(outcomes)[:, np.newaxis]).ravel()
        self._remaining = rules[len(self._tabulated) :]
        self._table = table if self._remaining else self._response(table)

    def _values(self, population: Population) -> Floats:
        cells = np.zeros(population.size, dtype=np.uint16)
        for rules, stride in self._tabulated:
            cells += np.multiply(rules.choose(population), stride, dtype=np.uint16)
        values = self._table[cells]
        if not self._remaining:
            return values
        for rules in self._remaining:
            self._combine(values, self._effects(rules, population), out=values)
        return self._response(values)

    def _effects(self, rules: Rules, population: Population) -> Floats:
        effects = rules.effects(population, self._no_effect)
        if self._lm_type is LinearModelType.LOGISTIC and (effects < 0).any():
            self._check_odds(np.nanmin(effects), f"An effect of {rules.subject or 'a Predictor'}")
        return effects

    def _check_odds(self, value: float, what: str) -> None:
        if self._lm_type is LinearModelType.LOGISTIC and value < 0:
            raise FormulaError(
                f"{what} is {value:g}, but a logistic model takes odds and odds ratios, which "
                "cannot be negative. If it is a log odds, use its exp()."
            )

    def _response(self, values: Floats) -> Floats:
        if self._lm_type is not LinearModelType.LOGISTIC:
            return values
        return np.where(values == np.inf, 1.0, values / (1 + values))

    def _labels(self) -> list[str]:
        """A distinct heading for the intercept and each predictor."""
        labels = ["(Intercept)"]
        for number, predictor in enumerate(self._predictors, start=1):
            label = predictor.property_name or f"predictor {number}"
            labels.append(f"{label} ({number})" if label in labels else label)
        return labels

    def __repr__(self) -> str:
        is_logistic = self._lm_type is LinearModelType.LOGISTIC
        intercept, *labels = self._labels()
        rows = [("Predictor", "Condition", "Odds ratio" if is_logistic else "Effect")]
        rows.append((intercept, "baseline odds" if is_logistic else "", f"{self._intercept:.7g}"))
        for label, predictor in zip(labels, self._predictors, strict=True):
            heading = f"{label} (external)" if predictor.external else label
            for condition, effect in predictor.rules.lines() or [("always", self._no_effect)]:
                shown = f"{effect:.7g}" if isinstance(effect, float) else str(effect)
                rows.append((heading, condition, shown))
                heading = ""
        first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines = [
            f"{name:{first}}  {condition:{second}}  {shown}" for name, condition, shown in rows
        ]
        return "\n".join([f"{self._lm_type.name.capitalize()} model", *lines])


class _CustomModel(LinearModel):
    """A model that hands each call to a user's function."""

    def __init__(self, function: Callable[..., Any], attributes: dict[str, Any]) -> None:
        if not callable(function):
            raise FormulaError(f"LinearModel.custom needs a function, not {function!r}.")
        self._lm_type = LinearModelType.CUSTOM
        self._intercept = np.nan
        self._predictors = ()
        self._function = function
        for name, value in attributes.items():
            if hasattr(self, name):
                raise FormulaError(f"A LinearModel already has {name!r}. Choose another name.")
            setattr(self, name, value)

    def predict(self, df: object, *arguments: Any, **keywords: Any) -> Any:
        return self._function(self, df, *arguments, **keywords)

    def explain(self, df: object, **externals: Any) -> Any:
        raise FormulaError("A custom model has no predictors to explain. Call predict.")

    def __repr__(self) -> str:
        return f"Custom model: {getattr(self._function, '__name__', self._function)}"


def _uniform(rng: Any, probabilities: Floats, population: Population) -> Floats:
    """One uniform number for each row, drawn only once it is known that all can be used."""
    draw = getattr(rng, "random_sample", None) or getattr(rng, "random", None)
    if draw is None:
        raise DataError(f"rng must be a NumPy Generator or RandomState, not {rng!r}.")
    if (unknown := np.isnan(probabilities)).any():
        raise DataError(
            f"Row {population.index[unknown].tolist()[0]!r} has no probability (NaN), so no "
            "outcome can be drawn. explain(df) shows which predictor is the cause: give missing "
            "values an effect there, or leave such rows out."
        )
    return np.asarray(draw(population.size))
