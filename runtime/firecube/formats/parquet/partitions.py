"""Splitting a table into Hive folders, such as `satellite=SNPP/`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from firecube.errors import IngestorError, OptionError
from firecube.formats.parquet.types import is_text, plain

MAX_PARTITIONS = 10_000
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
# Readers guess a partition column's type from the folder names, so that 0034 would come back as 34.
_MISREAD = re.compile(
    rf"-?0\d+|-0|0x[0-9a-f]+|0b[01]+|\s+-?\d+\s*|-?\d+\s+|null|-?inf(inity)?|epoch|{_NULL_FOLDER}|", re.IGNORECASE
)


def split(table: pa.Table, names: Sequence[str], origin: str) -> Iterator[tuple[str, pa.Array]]:
    """Each folder, with the numbers of its rows."""
    if not len(table):
        return
    for name in names:
        _check_column(table, name, origin)
    if len(names) == table.num_columns:
        raise OptionError("parquet_partition_by names every column, which leaves none for the parts. Name fewer.")
    keys = {str(index): table[name].cast(plain(table[name].type)).cast(pa.string()) for index, name in enumerate(names)}
    numbered = pa.table(keys | {"row": np.arange(len(table))})
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    if len(groups) > MAX_PARTITIONS:
        raise OptionError(
            f"parquet_partition_by splits {origin} into {len(groups):,} folders, and the limit is "
            f"{MAX_PARTITIONS:,}. Choose a column with fewer values."
        )
    for values, rows in zip(groups.select(list(keys)).to_pylist(), groups["row_list"], strict=True):
        folders = (_folder(name, value, origin) for name, value in zip(names, values.values(), strict=True))
        yield "".join(folders), rows.values


def _check_column(table: pa.Table, name: str, origin: str) -> None:
    if name not in table.column_names:
        raise IngestorError(
            f"parquet_partition_by names the column {name!r}, but {origin} has only {', '.join(table.column_names)}."
        )
    kind = plain(table[name].type)
    fitting = (is_text, pa.types.is_integer, pa.types.is_date, pa.types.is_boolean, pa.types.is_null)
    if not any(fits(kind) for fits in fitting):
        raise IngestorError(
            f"parquet_partition_by needs text, integers, dates or booleans, but {name!r} is {kind} in {origin}."
        )


def _folder(name: str, value: Any, origin: str) -> str:
    if value is None or _MISREAD.fullmatch(value):
        found = "no value in a row" if value is None else f"the value {value!r}"
        raise IngestorError(
            f"The column {name!r} has {found} in {origin}, which readers would not get back from a folder's name. "
            "Take it out of parquet_partition_by."
        )
    return f"{name}={quote(value, safe='')}/"
