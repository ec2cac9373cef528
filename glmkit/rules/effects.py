"""A predictor's rules in frozen form, and the effect that they give each row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.errors import DataError
from glmkit.rules import operands
from glmkit.rules.expressions import (
    CategoryOrCondition,
    Condition,
    Expression,
    Reference,
    operand_of,
)
from glmkit.rules.parsing import parse_effect
from glmkit.rules.population import Population, is_array


@dataclass(frozen=True)
class Computed:
    """An effect written as arithmetic on columns."""

    text: str
    value: Expression

    def evaluate(self, population: Population) -> Floats:
        return operands.numbers(operand_of(self.value, population), self.value)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Applied:
    """An effect given by a user's function of one value."""

    function: Callable[[Any], Any]
    variable: Reference

    def evaluate(self, population: Population) -> Floats:
        # One call a row: a whole array, or one call for each distinct value, would silently
        # change what some functions mean, such as those that draw random numbers.
        found = population.raw(self.variable.name, self.variable.source)
        values = operands.scalars(found) if is_array(found) else [found]
        effects: list[Any] = []
        try:
            effects.extend(map(self.function, values))
        except Exception as error:
            raise DataError(
                f"The function applied to {self.variable} failed on {values[len(effects)]!r}: "
                f"{type(error).__name__}: {error}"
            ) from error
        if not set(map(type, effects)) <= {float, int, bool, np.float64}:
            effects = list(map(self._checked, values, effects))
        return np.array(effects, dtype=float)

    def _checked(self, value: Any, effect: Any) -> Any:
        if isinstance(effect, np.ndarray) and effect.ndim == 0:
            effect = effect.item()
        if effect is pd.NA:
            return np.nan
        if isinstance(effect, Number | np.bool_) and not isinstance(effect, complex):
            return effect
        raise DataError(
            f"The function applied to {self.variable} gave {effect!r} for {value!r}. "
            "It must return a real number for every value."
        )

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"{name}({self.variable.name})"


@dataclass(frozen=True)
class FitKeyword:
    """The effect of a fit's `exposure=` or `offset=`, which a keyword of `predict` replaces."""

    keyword: str
    form: str  # the effect, with {} for the keyword's value
    fitted: Computed

    def evaluate(self, population: Population) -> Floats:
        given = population.externals.get(self.keyword)
        if given is None:
            return self.fitted.evaluate(population)
        text = self.form.format(f"`{given}`" if isinstance(given, str) else f"@{self.keyword}")
        return Computed(text, parse_effect(text, None)).evaluate(population)

    def __str__(self) -> str:
        given = self.form.format(f"@{self.keyword}")
        return given if given == str(self.fitted) else f"{self.fitted}, or {given} if given"


Effect: TypeAlias = float | Computed | Applied | FitKeyword


@dataclass(frozen=True)
class Case:
    """One ``when``: the condition as typed and as parsed, and its effect."""

    text: str
    condition: Condition | CategoryOrCondition
    effect: Effect


@dataclass(frozen=True)
class Rules:
    """The cases of one predictor, and the effect where none matches."""

    subject: Reference | None
    cases: tuple[Case, ...] = ()
    default: Effect | None = None
    exhaustive: bool = False

    @property
    def unmatched(self) -> Effect | None:
        """As in tlo.lm, a row that exhaustive conditions leave out has the effect 0."""
        return 0.0 if self.default is None and self.exhaustive and self.cases else self.default

    def outcomes(self, no_effect: float) -> list[Effect]:
        """The default effect, then those of the cases from the last to the first."""
        default = no_effect if self.unmatched is None else self.unmatched
        return [default, *(case.effect for case in reversed(self.cases))]

    def choose(self, population: Population) -> Integers:
        """Each row's position in `outcomes`: the largest that matches, so the first case wins."""
        if not self.cases:
            if self.subject is not None:
                self.subject.evaluate(population)  # A misspelt name is still an error.
            return np.zeros(1, dtype=np.uint8)
        chosen: Integers = self.cases[-1].condition.matches(population).view(np.uint8)
        for position, case in self._earlier_cases:
            chosen = np.maximum(
                chosen, case.condition.matches(population).view(np.uint8) * position
            )
        return chosen

    @cached_property
    def _earlier_cases(self) -> list[tuple[Integers, Case]]:
        dtype = np.min_scalar_type(len(self.cases))
        numbered = enumerate(reversed(self.cases[:-1]), start=2)
        return [(np.array(position, dtype=dtype), case) for position, case in numbered]

    def effects(self, population: Population, no_effect: float) -> Floats:
        """Each row's effect, or a single one if it is the same for all rows."""
        outcomes, chosen = self.outcomes(no_effect), self.choose(population)
        effects = np.array([each if isinstance(each, float) else 0.0 for each in outcomes])
        effects = effects.take(chosen)
        for position, outcome in enumerate(outcomes):
            if not isinstance(outcome, float):
                effects = np.where(chosen == position, outcome.evaluate(population), effects)
        return effects

    def lines(self) -> list[tuple[str, Effect]]:
        """Each condition as it is printed, with its effect."""
        lines = [(case.text, case.effect) for case in self.cases]
        if self.unmatched is not None:
            lines.append(("otherwise" if self.cases else "always", self.unmatched))
        return lines
