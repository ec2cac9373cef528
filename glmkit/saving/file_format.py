"""The envelope of a saved model, and NumPy's values as JSON's.

A file of any released version must open in every later one. Change the format only together with
a new version number and a migration from this one.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

FORMAT, VERSION = "glmkit model", 2

Json = dict[str, Any]


def checksum(content: object) -> str:
    """Give the digest that shows whether a file was damaged. Spacing does not affect it."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def plain(value: Any) -> Any:
    """Turn NumPy's values into JSON's, with infinities and NaN as ``{"float": "inf"}``."""
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        fields = {key: plain(item) for key, item in value.items()}
        # A user's column may be called "float", and so look like the tag below.
        return {"fields": list(map(list, fields.items()))} if _is_tag(fields) else fields
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _is_tag(fields: Mapping[str, Any]) -> bool:
    return len(fields) == 1 and next(iter(fields)) in ("float", "fields")


def restored(value: Any) -> Any:
    """Undo `plain`."""
    if isinstance(value, list):
        return [item if type(item) is float else restored(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_tag(value) and isinstance(value.get("float"), str):
        return float(value["float"])
    items = (
        value["fields"] if _is_tag(value) and type(value.get("fields")) is list else value.items()
    )
    return {key: restored(item) for key, item in items}
