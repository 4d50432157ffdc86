"""Short digests by which content is recognised under another time or address."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from zlib_ng import zlib_ng

from firecube.engine.records import Item, checksum

_CHECKSUMS = 16
_MARK_DIGITS = 20
_HASHED_BYTES = 2**16
_CHUNK_BYTES = 2**23
_FIRST_COLUMNS = 32
_CELL_DIGITS = 4
_PLAIN_SCALARS = (pa.StringScalar, pa.DoubleScalar, pa.Int64Scalar)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def mark_of_bytes(data: bytes) -> str:
    return _mark(data) if len(data) <= _HASHED_BYTES else _mark_of_checksums(memoryview(data), zlib_ng.crc32)


def mark_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return combined(map(mark_of_bytes, iter(lambda: file.read(_CHUNK_BYTES), b"")))


def mark_of_table(table: pa.Table) -> str:
    """Stored datasets hold such marks, so how it is made must not change."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema.remove_metadata()) as writer:
        writer.write_table(table)
    return _mark_of_checksums(memoryview(sink.getvalue()), lambda some: checksum(some.tobytes()))


class Ends(NamedTuple):
    """Of a table's first two rows and its last. A correction seldom changes all three."""

    rows: list[str]
    """A mark of each as it was typed, whatever its columns are called."""
    cells: list[str]
    """Each as `cells_by_name` reads it."""
    times: list[str]
    """Of the first and the last row."""


def ends_of(table: pa.Table, typed: pa.Table) -> Ends:
    names, columns = table.column_names[:_FIRST_COLUMNS], table.columns[:_FIRST_COLUMNS]
    places = (0, min(1, len(table) - 1), len(table) - 1) if len(table) else ()
    values = [[_cell(column, place) for column in columns] for place in places]
    as_typed = typed.columns[:_FIRST_COLUMNS]
    times = [index for index, column in enumerate(columns) if pa.types.is_temporal(column.type)]
    header = "".join(map(_cell_mark, names))
    return Ends(
        [combined(_cell(column, place) for column in as_typed) for place in places],
        [f"{header}:{''.join(_cell_mark(_respelt(cell)) for cell in row)}" for row in values],
        [" ".join(row[index] for index in times) for row in values[::2]] if times else [],
    )


def cells_by_name(row: str) -> dict[str, str]:
    """Short marks of both. They only find files that are worth comparing, so they may meet by chance."""
    names, _, cells = row.partition(":")
    return {names[at : at + _CELL_DIGITS]: cells[at : at + _CELL_DIGITS] for at in range(0, len(names), _CELL_DIGITS)}


def _cell(column: pa.ChunkedArray, place: int) -> str:
    cell = column[place]
    if isinstance(cell, _PLAIN_SCALARS):
        return str(cell.as_py())
    if isinstance(cell, pa.TimestampScalar):  # As an object, it may import pandas.
        return str(cell.value and cell.value * _NANOSECONDS[cell.type.unit])
    return str(column[place : place + 1].combine_chunks().to_string())


def _respelt(cell: str) -> str:
    """A number is the same as an integer, a float or text."""
    try:
        return repr(float(cell))
    except ValueError:
        return cell


def _cell_mark(text: str) -> str:
    return f"{zlib_ng.crc32(text.encode()) % 16**_CELL_DIGITS:0{_CELL_DIGITS}x}"


def mark_of_name(item: Item) -> str:
    """Survives moving the file, if that keeps its time."""
    return _mark(f"{item.name.rpartition('/')[2]}\n{item.version}".encode())


def combined(marks: Iterable[str]) -> str:
    return _mark("\n".join(marks).encode())


def _mark_of_checksums(data: memoryview, checksum_of: Callable[[memoryview], int]) -> str:
    """Hashing every byte would take a twentieth of a run. Several checksums are as unlikely to meet by chance."""
    size = len(data) // _CHECKSUMS + 1
    sums = [checksum_of(data[start : start + size]) for start in range(0, len(data), size)]
    return _mark(repr((len(data), sums)).encode())


def _mark(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_MARK_DIGITS]
