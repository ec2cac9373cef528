"""Quick equality for text held by Arrow, which is how pandas 3 holds text by default."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit.arrays import Integers, Mask

_FEW_ROWS = 10_000
_FEW_BYTES = 4


def arrow_text_equals(array: Any, text: str) -> Mask | None:
    """Which rows hold the text, or None if it is better to code the column's levels once."""
    if not isinstance(array, pd.arrays.ArrowExtensionArray) or array.dtype.type is not str:
        return None
    import pyarrow as pa
    import pyarrow.compute as pc

    values, wanted = array.__arrow_array__(), text.encode()
    if len(wanted) > _FEW_BYTES and len(values) >= _FEW_ROWS:
        return None
    if not pa.types.is_large_string(values.type):
        values = values.cast(pa.large_string())
    chunks = [_bytes(chunk) for chunk in values.chunks if len(chunk)]
    if not chunks or not all(_is_plain(data) for _, _, data in chunks):
        return None
    if len(wanted) > _FEW_BYTES:
        # On a few rows, pandas' wrapping of this call costs more than the rest of the model.
        matches = pc.equal(values, pa.scalar(text, values.type))
        return np.asarray(matches.fill_null(False) if matches.null_count else matches)
    return np.concatenate([_holds_bytes(*chunk, wanted) for chunk in chunks])


def _bytes(chunk: Any) -> tuple[Any, Integers, NDArray[np.uint8]]:
    """The chunk, where each of its rows starts, and their bytes."""
    _, offset_buffer, data_buffer = chunk.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, count=len(chunk) + 1, offset=8 * chunk.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return chunk, offsets - offsets[0] if offsets[0] else offsets, data


def _is_plain(data: NDArray[np.uint8]) -> bool:
    """With no spaces and only ASCII, text that is the same level has the same bytes."""
    return bool(data.view(np.int8).min(initial=127) > ord(" "))


def _holds_bytes(chunk: Any, offsets: Integers, data: NDArray[np.uint8], wanted: bytes) -> Mask:
    """Compare a byte at a time down the column: for short codes, far quicker than row by row."""
    if len(data) < len(wanted):
        return np.zeros(len(chunk), dtype=bool)
    matches: Mask = np.diff(offsets) == len(wanted)
    for position, byte in enumerate(wanted):
        matches &= data[position:].take(offsets[:-1], mode="clip") == byte
    return matches & np.asarray(chunk.is_valid()) if chunk.null_count else matches
