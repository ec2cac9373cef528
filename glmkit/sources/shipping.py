"""Sending functions to Dask's workers."""

import io
import pickle
import uuid
from collections.abc import Callable
from typing import Any

import cloudpickle
from dask.delayed import delayed

from glmkit.data.table import is_partitioned
from glmkit.sources.keeping import Delayed, Kept


def ship(function: Callable[..., Any]) -> Delayed:
    """Put a function in the graph once, for all the tasks that call it."""
    shipped = Shipped(function)
    return delayed(shipped, name=shipped.name, traverse=False)


class Shipped:
    """A function that travels without any data that its closure happens to reach."""

    def __init__(self, function: Callable[..., Any], name: str = "") -> None:
        self.function, self.name = function, name or f"glmkit-{uuid.uuid4().hex}"

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __dask_tokenize__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        _WithoutData(buffer).dump(self.function)
        return _arrived, (buffer.getvalue(), self.name)


def _arrived(pickled: bytes, name: str) -> Shipped:
    return Shipped(pickle.loads(pickled), name)


class _WithoutData(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, type) and (is_partitioned(value) or isinstance(value, Kept)):
            return type(None), ()
        return super().reducer_override(value)
