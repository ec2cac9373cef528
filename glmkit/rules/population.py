"""The frame and the external values of one call, from which names get their values."""

import difflib
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from glmkit.data.columns import library
from glmkit.data.table import as_table
from glmkit.errors import DataError, FormulaError
from glmkit.rules.operands import as_operand

Origin: TypeAlias = Literal["column", "external", "either"]
_CONSTANTS = {"inf": np.inf, "nan": None}
_ARRAYS = (np.ndarray, pd.api.extensions.ExtensionArray)


def is_array(values: object) -> bool:
    return isinstance(values, _ARRAYS) or library(values) in ("polars", "pyarrow")


class Population:
    """Looks up names, reading each column once however many conditions use it."""

    def __init__(self, frame: object, externals: Mapping[str, Any]) -> None:
        if frame is None or isinstance(frame, pd.Series):
            raise DataError(
                f"The population must be a frame, not {type(frame).__name__}. "
                "For one person, use df.loc[[person_id]]."
            )
        self._table = as_table(frame)
        self.index, self.size = self._table.index, self._table.size
        self.externals = externals
        self._values: dict[tuple[str, str], Any] = {}

    def value(self, name: str, source: Origin) -> Any:
        """An `Operand`, or one value for everyone, which is None if it is missing."""
        key = name, "column" if source == "either" and self._table.has(name) else source
        if key not in self._values:
            found = self.raw(name, source)
            if is_array(found):
                found = as_operand(found, name)
            elif pd.isna(found):
                found = None
            self._values[key] = found
        return self._values[key]

    def raw(self, name: str, source: Origin) -> Any:
        """An array in the user's own dtype, or one value for everyone."""
        if source != "external" and self._table.has(name):
            return self._column(name)
        if source != "column" and name in self.externals:
            return self._external(name)
        if source == "either" and name in _CONSTANTS:
            return _CONSTANTS[name]
        if source != "external" and name not in self.externals and name in self._table:
            return self._column(name)
        raise FormulaError(self._not_found(name, source))

    def _column(self, name: str) -> Any:
        column = self._table.raw(name)
        if isinstance(column, list | tuple | range):
            column = pd.Series(column)
        return _array_of(column) if isinstance(column, pd.Series) else column

    def _external(self, name: str) -> Any:
        value = self.externals[name]
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        if isinstance(value, np.datetime64 | np.timedelta64):
            return pd.Index([value])[0]
        if not pd.api.types.is_list_like(value):
            return value.item() if isinstance(value, np.generic) else value
        if isinstance(value, pd.Series):
            return _array_of(self._aligned(name, value))
        is_sequence = isinstance(value, list | tuple | range | pd.Index) or is_array(value)
        if not is_sequence or getattr(value, "ndim", 1) != 1 or len(value) != self.size:
            raise DataError(
                f"The external {name!r} must be one value, a Series, or a list or array with "
                f"one value for each of the {self.size} rows."
            )
        return value if is_array(value) else _array_of(pd.Series(value))

    def _aligned(self, name: str, values: "pd.Series[Any]") -> "pd.Series[Any]":
        if values.index.equals(self.index):
            return values
        if not values.index.is_unique or not self.index.isin(values.index).all():
            raise DataError(
                f"The index of the external {name!r} must hold each of the frame's labels once. "
                "To match rows by position, pass its .to_numpy()."
            )
        return values.reindex(self.index)

    def _not_found(self, name: str, source: Origin) -> str:
        if source == "external":
            return f"The external {name!r} was not given. Call predict(df, {name}=...)."
        if name in self.externals:
            return (
                f"The frame has no column {name!r}. To use the keyword of that name, "
                f"write Predictor({name!r}, external=True)."
            )
        message = f"The frame has no column {name!r}."
        if close := difflib.get_close_matches(name, self._table.names, n=1):
            message += f" Did you mean {close[0]!r}?"
        if source == "either":
            message += f" Quote it if it is text; pass {name}=... if it is an external."
        return message


def _array_of(series: "pd.Series[Any]") -> Any:
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
