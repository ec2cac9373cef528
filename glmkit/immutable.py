"""Frozen dataclasses that are quick to make."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

C = TypeVar("C", bound=type)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def immutable(cls: C) -> C:
    """Make a dataclass that mypy holds to be frozen, for objects that every fit makes.

    Python's own check triples the time to make one, and so adds a twentieth to a small fit.
    """
    dataclass(eq=False)(cls)
    return cls
