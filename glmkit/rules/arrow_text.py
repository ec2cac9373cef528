"""Quick equality for text held by Arrow, which is how pandas 3 holds text by default."""

from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Mask

_FEW_ROWS = 10_000
_FEW_BYTES = 4


def arrow_text_equals(array: Any, text: str) -> Mask | None:
    """Which rows hold the text, or None if it is better to code the column's levels once."""
    if not isinstance(array, pd.arrays.ArrowExtensionArray) or array.dtype.type is not str:
        return None
    import pyarrow as pa
    import pyarrow.compute as pc

    values = array.__arrow_array__()
    if len(values) < _FEW_ROWS:
        # On a few rows, pandas' wrapping of this call costs more than the rest of the model.
        matches = pc.equal(values, pa.scalar(text, values.type))
        return np.asarray(matches.fill_null(False) if matches.null_count else matches)
    if len(wanted := text.encode()) > _FEW_BYTES:
        return None
    chunks = values.cast(pa.large_string()).chunks
    return np.concatenate([_holds_bytes(chunk, wanted) for chunk in chunks if len(chunk)])


def _holds_bytes(chunk: Any, wanted: bytes) -> Mask:
    """Compare a byte at a time down the column: for short codes, far quicker than row by row."""
    _, offset_buffer, data_buffer = chunk.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, count=len(chunk) + 1, offset=8 * chunk.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)
    if len(data) < len(wanted):
        return np.zeros(len(chunk), dtype=bool)
    matches: Mask = np.diff(offsets) == len(wanted)
    for position, byte in enumerate(wanted):
        matches &= data[position:].take(offsets[:-1], mode="clip") == byte
    return matches & np.asarray(chunk.is_valid()) if chunk.null_count else matches
