"""Dividing the usual block, which has no quotes and the same count of cells on every line.

Arrow's parser, which takes all others, steps through text a byte at a time. Finding every delimiter at once is quicker.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firecube.readers.csv.buffers import array_of

_LF, _CR = b"\n\r"
_BOTH_HALVES = 2**32 + 1
_STRIPE_BYTES = 2**20
"""So much text stays in a core's cache while it is searched several times."""


def even_columns(data: bytes, delimiter: str, width: int) -> list[pa.StringArray] | None:
    """With null for an empty cell. None unless all lines have `width` cells, and end in the same way."""
    has_returns = _CR in data
    if not data.endswith(b"\n"):
        data += b"\r\n" if has_returns else b"\n"
    signs = np.frombuffer(data, np.uint8)
    if (bounds := _bounds(signs, ord(delimiter), width)) is None:
        return None
    rows = len(bounds) // (2 * width)
    if has_returns:
        (line_ends := bounds[2 * width - 1 :: 2 * width])[:] -= 1
        if np.count_nonzero(signs == _CR) != rows or (signs.take(line_ends) != _CR).any():
            return None
    # The cells and the gaps between them take turns in one array of strings, which needs no copy of the text.
    pieces = array_of(pa.string(), len(bounds) - 1, bounds, data)
    row_starts = array_of(pa.int32(), rows, np.arange(0, len(pieces), 2 * width, dtype=np.int32))
    return [_empty_as_null(pc.take(pieces[2 * place :], row_starts, boundscheck=False)) for place in range(width)]


def _bounds(signs: np.ndarray, delimiter: int, width: int) -> np.ndarray | None:
    """0, and then the offsets before and after each delimiter or line end."""
    found, rows = [np.zeros(1, np.int32)], 0
    for start in range(0, len(signs), _STRIPE_BYTES):
        is_end = (stripe := signs[start : start + _STRIPE_BYTES]) == _LF
        rows += int(np.count_nonzero(is_end))
        is_end |= stripe == delimiter
        places = np.flatnonzero(is_end)
        # Each place has 64 bits, which become its two offsets where they are.
        places *= _BOTH_HALVES
        places += np.array([start, start + 1], np.int32).view(np.int64)
        found.append(places.view(np.int32))
    bounds = np.concatenate(found)
    line_ends = bounds[2 * width - 1 :: 2 * width]
    return bounds if len(bounds) == 2 * rows * width + 1 and (signs.take(line_ends) == _LF).all() else None


def _empty_as_null(cells: pa.StringArray) -> pa.StringArray:
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1)
    if (is_filled := starts[1:] != starts[:-1]).all():
        return cells
    validity = pa.py_buffer(np.packbits(is_filled, bitorder="little"))
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, data])
