"""One fit of each kind of model, for the suite that runs every method on all of them.

A new model joins by a file in this folder with a dict `KINDS`. The methods are in `METHODS` of
test_every_kind.py. They use the numbers x and z, the factors g and h, and t as a term to add.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd
from made import DATA


@dataclass(frozen=True, eq=False)
class Kind:
    fitter: Callable
    formula: str
    keywords: dict = field(default_factory=dict)
    refuses: dict = field(default_factory=dict)  # by words of the reason, the methods' names
    data: pd.DataFrame = field(default_factory=lambda: DATA)
    trials: str | None = None  # the column of a row's people: its trials or sampling weight
    averaged: dict = field(default_factory=dict)  # what makes predict() give the population's mean
    needs_rows: list = field(default_factory=list)  # methods that only its loaded model refuses

    def fit(self, data=None, **more):
        return self.fitter(
            self.formula, self.data if data is None else data, **self.keywords | more
        )

    def reason(self, method):
        """Give words of the reason for which it refuses a method; None if it does not."""
        return next((why for why, names in self.refuses.items() if method in names), None)


# What a model refuses if it has no row-wise leverage.
LEVERAGE = ["HC3", "influence", "dispersion_test", "zero_test", "link_test"]

KINDS = {}
for _module in pkgutil.iter_modules(__path__):
    KINDS |= importlib.import_module(f"{__name__}.{_module.name}").KINDS


def fit_of(kind, data=None, **more):
    return KINDS[kind].fit(data, **more)
