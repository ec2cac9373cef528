"""The populations that `by=` and `at=` make of a fit's rows, to standardise predictions to."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self, TypeAlias

import pandas as pd

from glmkit.core.model import Model
from glmkit.errors import GlmkitError, LimitError
from glmkit.inference.counterfactuals import TargetPopulation
from glmkit.inference.grid import check_columns, chosen_values, prediction_columns
from glmkit.inference.typical_values import labels, summarise_columns

MAX_SUBGROUPS = 1000
Setting: TypeAlias = dict[str, "pd.Series[Any]"]  # one value for each of some columns


@dataclass(frozen=True, eq=False)
class Standards:
    """Each subgroup, with each combination of the values that all its rows are given."""

    model: Model
    arrays: Mapping[str, object]  # the offset and exposure, if they were given as arrays
    by: Sequence[str]
    values: Mapping[str, "pd.Series[Any]"]  # of the columns in at=, and then of those in by=
    per_exposure: bool

    @classmethod
    def read(
        cls,
        model: Model,
        arrays: Mapping[str, object],
        by: Sequence[str],
        at: Mapping[str, Any] | None,
        varied: Sequence[str] = (),
        per_exposure: bool = False,
    ) -> Self:
        """Check the keywords. The `varied` columns' values in `at` are left to the caller."""
        if not isinstance(at, Mapping | None):
            raise GlmkitError('at= takes a dict, such as {"age": [40, 60]}.')
        at = {name: value for name, value in (at or {}).items() if name not in varied}
        check_columns(list(at), prediction_columns(model.design))
        if both := set(by) & set(at):
            raise GlmkitError(
                f"{min(both)} is in by=, which chooses rows, and at=, which changes them."
            )
        found = summarise_columns(model, [*by, *at], as_levels=by)
        values = {name: chosen_values(name, found[name], at) for name in (*at, *by)}
        if (count := math.prod(map(len, values.values()))) > MAX_SUBGROUPS:
            raise LimitError(
                f"by= and at= make {count:,} subgroups, and the limit is {MAX_SUBGROUPS:,}. Put a "
                "number into bands first."
            )
        return cls(model, arrays, by, values, per_exposure)

    def _settings(self) -> Iterator[Setting]:
        """The first column varies fastest."""
        singly = ([each.iloc[[i]] for i in range(len(each))] for each in self.values.values())
        for backwards in product(*list(singly)[::-1]):
            yield dict(zip(self.values, backwards[::-1], strict=True))

    def populations(self, outcome: str) -> Iterator[tuple[Setting, TargetPopulation]]:
        """Give those that have any rows. A categorical response's level is set as `outcome`."""
        for level, quantity in self.model.response().items():
            own = {} if level is None else {outcome: pd.Series([level])}
            for setting in self._settings():
                within = {name: labels(setting[name])[0] for name in self.by}
                at = {name: value for name, value in setting.items() if name not in self.by}
                found = TargetPopulation(
                    self.model, quantity, self.arrays, within, at, self.per_exposure
                )
                if found.size > 0:
                    yield setting | own, found
