"""`Predictor`, with which users write their rules."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from glmkit.errors import FormulaError
from glmkit.rules.effects import Applied, Case, Computed, Effect, Rules
from glmkit.rules.expressions import Constant, Flag, Reference, Relation
from glmkit.rules.parsing import parse_condition, parse_effect


class Predictor:
    """The effect of one characteristic, as a list of rules of which the first match wins.

    `when`, `otherwise` and `apply` add to the predictor and return it. A model keeps the
    rules as they were when it was built.

    Parameters
    ----------
    property_name : str, optional
        The column that the conditions are about. Without it, each condition names its own.
    external : bool, default False
        Take the value from the keyword of this name in ``predict``, not from the frame.
    conditions_are_mutually_exclusive : bool, optional
        A hint that is accepted and never changes a result.
    conditions_are_exhaustive : bool, default False
        A row that matches no condition gets the effect 0, where otherwise the predictor would
        leave it alone. In a multiplicative or logistic model, that row's value is then 0.

    Examples
    --------
    >>> Predictor("age").when("<5", 3.0).when("<15", 1.5).otherwise(1.0)
    Predictor('age').when('<5', 3.0).when('<15', 1.5).otherwise(1.0)
    >>> Predictor().when('sex == "F" & ~urban', 1.4)
    Predictor().when('sex == "F" & ~urban', 1.4)
    """

    def __init__(
        self,
        property_name: str | None = None,
        external: bool = False,
        conditions_are_mutually_exclusive: bool | None = None,
        conditions_are_exhaustive: bool | None = False,
    ) -> None:
        if property_name is None and external:
            raise FormulaError('An external needs a name: Predictor("year", external=True).')
        if not isinstance(property_name, str | None):
            raise FormulaError(f"A Predictor's name must be text, not {property_name!r}.")
        self.property_name = property_name
        self.external = external
        self.conditions_are_mutually_exclusive = conditions_are_mutually_exclusive
        self.conditions_are_exhaustive = conditions_are_exhaustive
        subject = None
        if property_name is not None:
            subject = Reference(str(property_name), "external" if external else "column")
        self.rules = Rules(subject, exhaustive=bool(conditions_are_exhaustive))
        self._calls = ""

    def when(self, condition: Any, value: float | str) -> Self:
        """Give an effect to the rows that match a condition and no earlier one.

        Parameters
        ----------
        condition : bool, number, date or str
            A value to equal, a comparison (``"<10"``), or a test (``".between(15, 49)"``,
            ``".isin([1, 2])"``, ``".isna()"``, ``".notna()"``). For a predictor without a name,
            a whole condition: ``'sex == "F" & age > 15'``.
        value : float or str
            The effect: a number, or arithmetic on columns such as ``"0.02 * age"``.

        Examples
        --------
        >>> Predictor("sex").when("F", 0.8).when("M", "1.01 ** age")
        Predictor('sex').when('F', 0.8).when('M', '1.01 ** age')
        """
        self._check_unfinished("when")
        if isinstance(condition, np.datetime64 | np.timedelta64):
            condition = pd.Index([condition])[0]
        elif isinstance(condition, np.generic):
            condition = condition.item()
        case = self._case(condition, self._effect(value))
        self.rules = replace(self.rules, cases=(*self.rules.cases, case))
        self._calls += f".when({condition!r}, {value!r})"
        return self

    def otherwise(self, value: float | str) -> Self:
        """Give an effect to the rows that match no condition, those with missing values too.

        Examples
        --------
        >>> Predictor("smokes").when(True, 2.0).otherwise(0.9)
        Predictor('smokes').when(True, 2.0).otherwise(0.9)
        """
        self._check_unfinished("otherwise")
        self.rules = replace(self.rules, default=self._effect(value))
        self._calls += f".otherwise({value!r})"
        return self

    def apply(self, callback: Callable[[Any], Any] | str) -> Self:
        """Work out every row's effect from its value.

        Parameters
        ----------
        callback : callable or str
            A function, called with each row's value in turn, missing ones included. Or
            arithmetic on columns, which is faster, and prints and pickles as it is written.

        Examples
        --------
        >>> Predictor("bmi").apply(lambda bmi: 1.0 if bmi < 25 else bmi / 25)
        Predictor('bmi').apply(<lambda>)
        >>> Predictor("age").apply("0.02 * (age - 40)")
        Predictor('age').apply('0.02 * (age - 40)')
        """
        self._check_unfinished("apply")
        if self.rules.cases:
            raise FormulaError(f"{self!r} has conditions. Use another Predictor for .apply.")
        if isinstance(callback, str):
            effect = self._effect(callback)
        elif not callable(callback):
            raise FormulaError(f".apply needs a function or arithmetic as text, not {callback!r}.")
        elif self.rules.subject is None:
            raise FormulaError('A function needs a column: Predictor("age").apply(function).')
        else:
            effect = Applied(callback, self.rules.subject)
        self.rules = replace(self.rules, default=effect)
        self._calls += f".apply({getattr(callback, '__name__', repr(callback))})"
        return self

    def _check_unfinished(self, method: str) -> None:
        if self.rules.default is not None:
            raise FormulaError(
                f"{self!r} already gives every row an effect, so .{method} cannot follow. "
                "Put .otherwise last, or use another Predictor."
            )

    def _case(self, condition: Any, effect: Effect) -> Case:
        subject = self.rules.subject
        if isinstance(condition, str):
            return Case(" ".join(condition.split()), parse_condition(condition, subject), effect)
        if subject is None:
            if isinstance(condition, bool):
                return Case(str(condition), Flag(Constant(condition)), effect)
            raise FormulaError(
                "A Predictor without a name needs a condition as text, such as 'age < 5', "
                f"not {type(condition).__name__}."
            )
        if not pd.api.types.is_scalar(condition):
            raise FormulaError(
                f"A condition on {subject} must be one value or text, not "
                f"{type(condition).__name__}. For several values, write '.isin([1, 2])'."
            )
        if pd.isna(condition):
            raise FormulaError(f"No value of {subject} equals {condition!r}. Write '.isna()'.")
        return Case(str(condition), Relation(subject, "==", Constant(condition)), effect)

    def _effect(self, value: object) -> Effect:
        if not isinstance(value, str):
            return as_number(value, f"An effect of {self!r}")
        parsed = parse_effect(value, self.rules.subject)
        if isinstance(parsed, Constant):
            return as_number(parsed.value, f"An effect of {self!r}")
        return Computed(value, parsed)

    def __eq__(self, other: object) -> bool:
        return self.rules == other.rules if isinstance(other, Predictor) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.rules.subject)

    def __repr__(self) -> str:
        arguments = [] if self.property_name is None else [repr(self.property_name)]
        if self.external:
            arguments.append("external=True")
        if self.rules.exhaustive:
            arguments.append("conditions_are_exhaustive=True")
        return f"Predictor({', '.join(arguments)}){self._calls}"


def as_number(value: object, what: str) -> float:
    """The value as a float. NaN, which is what an empty cell of parameters gives, is refused."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, Real | Decimal | np.bool_) or np.isnan(float(value)):
        raise FormulaError(f"{what} must be a number, not {value!r}.")
    return float(value)
