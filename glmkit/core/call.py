"""The call that made a fit: kept so that it can be echoed, and made again with changes."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from glmkit.core.new_data import check_pairing
from glmkit.core.statistics import needs_rows
from glmkit.design import Table, caller_scope
from glmkit.families import Family, describe_family
from glmkit.immutable import immutable
from glmkit.options import ContrastName

PerRow: TypeAlias = str | ArrayLike | None
Contrasts: TypeAlias = ContrastName | Mapping[str, object] | None
Functions: TypeAlias = Mapping[str, Callable[..., Any]] | None

PER_ROW = ("weights", "frequency", "offset", "exposure", "subset")


@immutable
class FitCall:
    """A fitter and its arguments, safe from later changes to the user's objects."""

    fitter: Callable[..., Any]
    formula: str
    data: Any  # a Table, or the Stream of a Dask frame
    data_name: str | None  # None if the variables all came from the caller
    keywords: Mapping[str, Any]  # those that were given
    scope: Mapping[str, object]  # the caller's variables that were used
    for_new_data: Mapping[str, Any] = field(default_factory=dict)  # in place of some keywords
    selection: tuple[str, Callable[[Any], Any]] | None = None  # the first formula, and its search

    def __str__(self) -> str:
        arguments = [quoted(self.formula), *([self.data_name] if self.data_name else [])]
        arguments += [
            f"{name}={_shown(value)}"
            for name, value in self.keywords.items()
            if name not in ("progress", "threads")
        ]
        return f"{self.fitter.__name__}({', '.join(arguments)})"

    @property
    def shows_progress(self) -> bool:
        return bool(self.keywords.get("progress", True))

    def again(self, formula: str, data: object = None, **changes: object) -> Any:
        """Fit another formula, to the same data unless other data is given."""
        if data is None:
            kept = KeptData(self.data, self.data_name, self.scope)
            return self.fitter(formula, kept, **{**self.keywords, **changes})
        old = {k: v for k, v in {**self.keywords, **self.for_new_data}.items() if k not in changes}
        _, name, scope = origin(data)
        constants = self.scope
        if isinstance(self.data, Table):
            check_pairing(self.data, data, formula, old, self.scope, scope)
            constants = {k: v for k, v in self.scope.items() if not self.data.has(k)}
        return self.fitter(formula, KeptData(data, name, constants), **old, **changes)


@dataclass(frozen=True, eq=False)
class Echo:
    """The text of a call, which is all that a loaded or published model has of it."""

    text: str
    keywords: Mapping[str, Any] = field(default_factory=dict)
    shows_progress = False

    def __str__(self) -> str:
        return self.text

    def again(self, formula: str, data: object = None, **changes: object) -> Any:
        raise needs_rows()


@dataclass(frozen=True)
class KeptData:
    """Data and the variables that an earlier fit kept, passed to a fitter as its data."""

    table: Any
    name: str | None
    scope: Mapping[str, object]


def origin(data: object) -> tuple[object, str | None, Mapping[str, object]]:
    """Give the data, the caller's name for it, and the variables that a formula may use."""
    scope = caller_scope()
    if isinstance(data, KeptData):
        return data.table, data.name, ChainMap(dict(data.scope), scope)  # type: ignore[arg-type]
    if data is None:
        return None, None, scope
    for variables in getattr(scope, "maps", ()):
        for name, value in tuple(variables.items()):
            if value is data and not name.startswith("_"):
                return data, name, scope
    return data, "data", scope


def quoted(text: str) -> str:
    text = " ".join(text.split("\n"))
    return repr(text) if '"' in text else f'"{text}"'


def _shown(value: object) -> str:
    if isinstance(value, Family):
        return describe_family(value)
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_shown(k)}: {_shown(v)}" for k, v in value.items()) + "}"
    if callable(value):
        return getattr(value, "__name__", "<function>")
    return str(value) if np.isscalar(value) else "<values>"
