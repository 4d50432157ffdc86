"""Splitting a table into Hive folders, such as `satellite=SNPP/` or `time_day=2024-01-31/`."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firecube.errors import IngestorError, OptionError
from firecube.formats.parquet.settings import Partition
from firecube.formats.parquet.types import is_text, plain

MAX_PARTITIONS = 10_000
_CUTS = {"year": -len("-01-01"), "month": -len("-01")}
_KINDS = {"text": is_text, "integers": pa.types.is_integer, "dates": pa.types.is_date, "booleans": pa.types.is_boolean}
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
# Readers guess a partition column's type from the folder names, so that 0034 would come back as 34.
_MISREAD = re.compile(
    rf"-?0\d+|-0|0x[0-9a-f]+|0b[01]+|\s+-?\d+\s*|-?\d+\s+|null|-?inf(inity)?|epoch|{_NULL_FOLDER}|", re.IGNORECASE
)


def split(table: pa.Table, partitions: Sequence[Partition], origin: str) -> Iterator[tuple[str, pa.Array | None]]:
    """Each folder, with the numbers of its rows unless it has all. `Table.group_by` would import pandas."""
    if not len(table):
        return
    keys = [_keys(table, partition, origin) for partition in partitions]
    if sum(not partition.period for partition in partitions) == table.num_columns:
        raise OptionError("parquet_partition_by names every column, which leaves none for the parts. Name fewer.")
    codes = pa.table({str(place): key.indices for place, key in enumerate(keys)})
    rows = pc.sort_indices(codes, [(name, "ascending") for name in codes.column_names])
    steps = np.diff([np.from_dlpack(key.indices.take(rows)) for key in keys], prepend=-1)
    if len(starts := np.flatnonzero(steps.any(axis=0))) > MAX_PARTITIONS:
        raise OptionError(
            f"parquet_partition_by splits {origin} into {len(starts):,} folders, and the limit is "
            f"{MAX_PARTITIONS:,}. Choose a column with fewer values."
        )
    for start, end in itertools.pairwise([*starts, len(table)]):
        values = (key[rows[start].as_py()].as_py() for key in keys)
        folders = (_folder(each, value, origin) for each, value in zip(partitions, values, strict=True))
        yield "".join(folders), rows[start:end] if len(starts) > 1 else None


def conventions(
    table: pa.Table, text: pa.Table | None, partitions: Sequence[Partition]
) -> tuple[list[str], dict[str, str]]:
    """What a table shows and doubts. `TRUE` goes into the folder `true`, which is wrong if other rows make it text."""
    shows, doubts = list[str](), dict[str, str]()
    for name in (each.column for each in partitions if len(table) and not each.period):
        kinds = {f"{kind} in the column {name!r}": fits(plain(table[name].type)) for kind, fits in _KINDS.items()}
        shows += [kind for kind, is_own in kinds.items() if is_own]
        if text is not None and name in text.column_names:
            in_folders = table[name].unique().cast(pa.string()).to_pylist()
            for typed in sorted(set(text[name].unique().to_pylist()).difference(in_folders))[:1]:
                cause = (
                    f"{typed!r} must stay as it was typed, in the name of its folder too. For the csv plugin, make "
                    "the column text with column_types"
                )
                doubts |= {kind: cause for kind, is_own in kinds.items() if not is_own}
    for name in (each.column for each in partitions if len(table) and each.period):
        zoned = f"times with a zone in the column {name!r}"
        if getattr(plain(table[name].type), "tz", None):
            shows.append(zoned)
        else:  # Together they could only be stored as text.
            doubts[zoned] = (
                "its own, which have none, are unclear. If they are in UTC, the csv plugin takes them so with "
                "timestamp_utc in column_types"
            )
    return shows, doubts


def _keys(table: pa.Table, partition: Partition, origin: str) -> pa.DictionaryArray:
    """As text, to which each distinct value is turned only once."""
    distinct = _values(table, partition, origin).dictionary_encode("encode").combine_chunks()
    texts = distinct.dictionary.cast(pa.string())
    if partition.period in _CUTS:
        texts = pc.utf8_slice_codeunits(texts, 0, _CUTS[partition.period])
    return texts.dictionary_encode("encode").take(distinct.indices)


def _values(table: pa.Table, partition: Partition, origin: str) -> pa.ChunkedArray:
    """For a period, the days."""
    name = partition.column
    if name not in table.column_names:
        raise IngestorError(
            f"parquet_partition_by names the column {name!r}, but {origin} has only {', '.join(table.column_names)}."
        )
    values = table[name].cast(kind := plain(table[name].type))
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values), pa.string())])
    if not partition.period:
        if any(fits(kind) for fits in _KINDS.values()):
            # Encoded as it is, a string view would have "" for null.
            return values.cast(pa.string()) if is_text(kind) else values
        other = f" Use day({name}), month({name}) or year({name})." * pa.types.is_timestamp(kind)
        raise IngestorError(
            f"parquet_partition_by needs text, integers, dates or booleans, but {name!r} is {kind} in {origin}.{other}"
        )
    if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        raise IngestorError(
            f"parquet_partition_by={partition.period}({name}) needs dates or times, but {name!r} is {kind} in "
            f"{origin}. For the csv plugin, set date_format or column_types."
        )
    if partition.folder_name in table.column_names:
        raise IngestorError(
            f"parquet_partition_by would hide the column {partition.folder_name!r} of {origin} behind folders of that "
            "name. Partition by that column instead."
        )
    if pa.types.is_timestamp(kind):  # Without its zone, a time is in UTC.
        values = values.cast(pa.timestamp(kind.unit))
    return values.cast(pa.date32(), safe=False)


def _folder(partition: Partition, value: Any, origin: str) -> str:
    if value is None or (not partition.period and _MISREAD.fullmatch(value)):
        found = "no value in a row" if value is None else f"the value {value!r}"
        as_text = " If a word such as NA is a value there, the csv plugin keeps it with text in column_types."
        raise IngestorError(
            f"The column {partition.column!r} has {found} in {origin}, which readers would not get back from a "
            f"folder's name.{as_text * (value is None and not partition.period)} Correct the file, or take the "
            "column out of parquet_partition_by, with a new target if rows are stored."
        )
    return f"{partition.folder_name}={quote(value, safe='')}/"
