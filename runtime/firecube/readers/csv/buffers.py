"""Arrow's arrays as NumPy's, and back. Arrow's own ways to do that would import pandas."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def array_of(kind: pa.DataType, length: int, *contents: bytes | np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, contents)])


def strings_of(texts: Sequence[bytes]) -> pa.StringArray:
    return array_of(pa.string(), len(texts), np.cumsum([0, *map(len, texts)], dtype=np.int32), b"".join(texts))


def mask_of(flags: np.ndarray) -> pa.BooleanArray:
    return array_of(pa.bool_(), len(flags), np.packbits(flags, bitorder="little"))


def floats_of(values: pa.DoubleArray) -> np.ndarray:
    """Where one is null, there may be anything."""
    return np.frombuffer(values.buffers()[1], float, len(values), 8 * values.offset)


def bytes_of(cells: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """All the characters, and where each cell begins among them."""
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, cells.offset * 4)
    own = np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]
    return own, starts - starts[0] if starts[0] else starts
