"""Tables to Parquet bytes and back."""

import functools
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from firecube.engine.records import Blob, checksum
from firecube.engine.staging import read_staged
from firecube.errors import ConfigurationError, DamagedDataError, describe
from firecube.formats.parquet.geometry import with_geo_metadata
from firecube.storage.store import Store

HELD_BYTES = 64 * 2**20
"""How much of a dataset is gathered in memory before it is encoded."""
_GROUP_ROWS, _PAGE_ROWS = 2**20, 2**17
_SAMPLE_ROWS = 2**14
_TAIL_BYTES = 8
_CODEC_NAMES = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4"}
_REMEDY = "Delete it, and a run with parquet_append=true reads its files again."


@dataclass(frozen=True)
class FileEncoder:
    row_group_size: int | None = None
    compression: str = "snappy"

    @classmethod
    def of(cls, file: pq.ParquetFile, row_group_size: int | None) -> Self:
        """For writing a file again as its writer chose to."""
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        if not groups or not groups[0].num_columns:
            return cls(row_group_size)
        codec = groups[0].column(0).compression
        own_size = groups[0].num_rows if len(groups) > 1 else None
        return cls(row_group_size or own_size, _CODEC_NAMES.get(codec, codec))

    def encode(self, tables: Iterable[pa.Table]) -> bytes:
        """One file of at least one table. All have the same columns, and the first gives the metadata."""
        groups = _row_groups(tables, self.row_group_size or _GROUP_ROWS)
        first, sink = next(groups), io.BytesIO()  # Arrow's own sink takes fresh memory each time that it grows.
        schema = with_geo_metadata(first.schema)
        try:
            with pq.ParquetWriter(sink, schema, compression=self.compression, **_column_encodings(first)) as writer:
                for table in itertools.chain([first], groups):
                    writer.write_table(table, max(len(table), 1))
        except pa.ArrowNotImplementedError as error:
            raise ConfigurationError(f"Parquet cannot store the plugin's table: {error}") from None
        return sink.getvalue()


def _row_groups(tables: Iterable[pa.Table], most_rows: int) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    rows = size = groups = 0
    for table in tables:
        held.append(table)
        rows, size = rows + len(table), size + table.nbytes
        if rows >= most_rows or size >= HELD_BYTES:
            whole = pa.concat_tables(held)
            end = rows if rows < most_rows else rows - rows % most_rows
            yield from (whole.slice(start, most_rows) for start in range(0, end, most_rows))
            held, groups = [whole.slice(end)], groups + 1
            rows, size = len(held[0]), held[0].nbytes
    if rows or not groups:
        yield pa.concat_tables(held)


def _column_encodings(table: pa.Table) -> dict[str, Any]:
    """Building a dictionary only to drop it doubles the cost, so numbers and times get one only if they repeat."""
    repeating, steps = [], dict[str, str]()
    for field, column in zip(table.schema, table.columns, strict=True):
        is_time = pa.types.is_timestamp(field.type)
        if is_time or field.type in (pa.float32(), pa.float64(), pa.int32(), pa.int64()):
            sample = column[:_SAMPLE_ROWS]
            if 4 * len(sample.unique()) > 3 * (len(sample) - sample.null_count):
                steps |= {field.name: "DELTA_BINARY_PACKED"} if is_time else {}
                continue
        repeating.append(field.name)
    return {"use_dictionary": repeating, "column_encoding": steps or None, "max_rows_per_page": _PAGE_ROWS}


def opened(data: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(data))


def as_read(schema: pa.Schema) -> pa.Schema:
    """Parquet lacks some Arrow types, such as times in seconds. What counts is what readers will see."""
    return _as_read(schema.serialize().to_pybytes())


@functools.lru_cache(maxsize=16)
def _as_read(schema: bytes) -> pa.Schema:
    return opened(FileEncoder().encode([no_rows(pa.ipc.read_schema(pa.py_buffer(schema)))])).schema_arrow


def no_rows(schema: pa.Schema) -> pa.Table:
    """`Schema.empty_table` imports pandas."""
    return pa.Table.from_batches([], schema)


def stored_schema(store: Store, key: str) -> pa.Schema | None:
    """Reads only the footer. None if the part is gone."""
    if (stat := store.stat(key)) is None:
        return None
    tail = store.read(key, max(stat.size - _TAIL_BYTES, 0))
    start = stat.size - _TAIL_BYTES - int.from_bytes(tail[:4], "little")
    try:
        return opened(b"PAR1" + store.read(key, max(start, 0))).schema_arrow
    except (OSError, pa.ArrowException) as error:
        raise DamagedDataError(f"The part {store.root}/{key} is damaged ({describe(error)}). {_REMEDY}") from None


class PartFile(NamedTuple):
    """Where a part's bytes are now."""

    key: str
    size: int
    checksum: int
    is_staged: bool

    @property
    def blob(self) -> Blob:
        return Blob(self.key, self.size, self.checksum)


class RowReader:
    """Reads rows of parts, holding one file and one of its row groups at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._file: tuple[PartFile, pq.ParquetFile] | None = None
        self._group: tuple[PartFile, int, pa.Table] | None = None

    def open(self, place: PartFile) -> pq.ParquetFile:
        if self._file is None or self._file[0] != place:
            self._file = self._group = None
            self._file = place, opened(self._checked(place))
        return self._file[1]

    def _checked(self, place: PartFile) -> bytes:
        if place.is_staged:
            return read_staged(self._store, place.blob)
        data = self._store.read_if_present(place.key)
        if data is None or checksum(data) != place.checksum:
            raise DamagedDataError(f"The part {self._store.root}/{place.key} is not as it was written. {_REMEDY}")
        return data

    def tables(self, place: PartFile, start: int, rows: int) -> Iterator[pa.Table]:
        file, first = self.open(place), 0
        for index in range(file.num_row_groups):
            end = first + file.metadata.row_group(index).num_rows
            if max(first, start) < min(end, start + rows):
                if self._group is None or self._group[:2] != (place, index):
                    self._group = place, index, file.read_row_group(index, use_threads=False)
                yield self._group[2][max(start - first, 0) : start + rows - first]
            first = end
