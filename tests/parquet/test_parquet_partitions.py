"""Which rows go into which folder, against sorting them one by one."""

import datetime
import random
from collections import defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from firecube.errors import FirecubeError
from support import ingest
from support.tables import parts_of, table_plugin, write_texts

START = datetime.datetime.fromisoformat("1969-11-20")
KINDS = {
    "text": (pa.string(), ["a", "b", "c"]),
    "large": (pa.large_string(), ["a", "b"]),
    "view": (pa.string_view(), ["a", "b"]),
    "category": (pa.dictionary(pa.int8(), pa.string()), ["a", "b"]),
    "small": (pa.int8(), [-1, 0, 7]),
    "flag": (pa.bool_(), [True, False]),
    "date": (pa.date32(), [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)]),
    "same": (pa.int64(), [5]),
}
PERIODS = {"day": "%Y-%m-%d", "month": "%Y-%m", "year": "%Y"}


def stored(tmp_path, table, partitions):
    source, target = write_texts(tmp_path / "in", a=""), tmp_path / "out"
    ingest(table_plugin({"a": table}), source, target, parquet_partition_by=partitions)
    return {part.rpartition("/")[0]: pq.ParquetFile(target / part).read()["n"].to_pylist() for part in parts_of(target)}


@pytest.mark.parametrize("name", KINDS)
def test_each_folder_has_its_rows_in_their_order(tmp_path, name):
    (kind, values), choose = KINDS[name], random.Random(name)
    period = choose.choice(list(PERIODS))
    rows = [
        {"n": n, "key": choose.choice(values), "time": START + datetime.timedelta(hours=choose.randrange(1500))}
        for n in range(40)
    ]
    schema = pa.schema({"n": pa.int64(), "key": kind, "time": pa.timestamp("us")})
    chunks = [pa.Table.from_pylist(some, schema) for some in (rows[:9], [], rows[9:])]
    expected = defaultdict(list)
    for row in rows[3:]:
        expected[f"key={str(row['key']).lower()}/time_{period}={row['time']:{PERIODS[period]}}"].append(row["n"])
    assert stored(tmp_path, pa.concat_tables(chunks)[3:], ["key", f"{period}(time)"]) == expected


@pytest.mark.parametrize("name", KINDS)
def test_a_gap_among_values_is_refused(tmp_path, name):
    kind, values = KINDS[name]
    with pytest.raises(FirecubeError, match="'key' has no value in a row"):
        stored(tmp_path, pa.table({"n": [1, 2], "key": pa.array([values[0], None], kind)}), "key")
