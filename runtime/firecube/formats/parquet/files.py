"""Tables to Parquet bytes and back."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from firecube.errors import DamagedDataError, describe
from firecube.storage.store import Store

_TAIL_BYTES = 8
_CODEC_NAMES = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4"}


@dataclass(frozen=True)
class Encoding:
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

    def encode(self, table: pa.Table) -> bytes:
        sink = pa.BufferOutputStream()
        # Measurements and their times seldom repeat, and building a dictionary only to drop it doubles the cost.
        varied = (pa.types.is_floating, pa.types.is_timestamp)
        repeating = [field.name for field in table.schema if not any(is_kind(field.type) for is_kind in varied)]
        pq.write_table(table, sink, self.row_group_size, compression=self.compression, use_dictionary=repeating)
        return bytes(sink.getvalue())


def opened(data: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(data))


def stored_schema(store: Store, key: str) -> pa.Schema | None:
    """Reads only the footer. None if the part is gone."""
    if (stat := store.stat(key)) is None:
        return None
    tail = store.read(key, max(stat.size - _TAIL_BYTES, 0))
    start = stat.size - _TAIL_BYTES - int.from_bytes(tail[:4], "little")
    try:
        return opened(b"PAR1" + store.read(key, max(start, 0))).schema_arrow
    except (OSError, pa.ArrowException) as error:
        raise DamagedDataError(
            f"The part {store.root}/{key} is damaged ({describe(error)}). "
            "Delete it, and a run with parquet_append=true reads its files again."
        ) from None
