import json
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

from firecube.errors import FirecubeError, ResumeConflictError
from firecube.readers.csv import CsvIngestor
from support import ingest, invoke, snapshot
from support.tables import parts_of, read_dataset, write_texts


@pytest.fixture
def source(tmp_path):
    return write_texts(tmp_path / "in", a="id,v,note\n1,1.5,x\n", b="id,v,note\n2,2.5,y\n")


@pytest.fixture
def target(tmp_path, source):
    ingest("csv", source, tmp_path / "out", pipeline_batch_size=1)
    return tmp_path / "out"


def append(source, target, **options):
    return ingest("csv", source, target, parquet_append=True, **options)


@pytest.mark.parametrize("options", [{}, {"resume_existing": True}, {"force_reingest": True}])
def test_a_finished_target_is_refused(source, target, options):
    before = snapshot(target)
    with pytest.raises(ResumeConflictError, match="parquet_append"):
        ingest("csv", source, target, **options)
    assert snapshot(target) == before


@pytest.mark.parametrize("appending", [False, True])
@pytest.mark.parametrize("key", ["part-0.parquet", "deep/er/notes.txt", ".firecube/runs/of-the-reference/run.json"])
def test_a_target_that_others_used_is_refused(source, tmp_path, key, appending):
    (tmp_path / "used" / key).parent.mkdir(parents=True)
    (tmp_path / "used" / key).write_text("{}")
    with pytest.raises(ResumeConflictError, match="new, empty target"):
        ingest("csv", source, tmp_path / "used", parquet_append=appending)


def test_an_unfinished_run_resumes(source, tmp_path):
    read = []

    class Counting(CsvIngestor):
        def prepare_batch_data(self, batch, ctx):
            read.extend(batch.items)

    write_texts(source, c="id,v,note\n3,3")
    with pytest.raises(FirecubeError, match=r"c\.csv: line 2"):
        ingest(Counting, source, tmp_path / "out", pipeline_batch_size=1)
    assert not parts_of(tmp_path / "out")
    read.clear()
    ingest(Counting, write_texts(source, c="id,v,note\n3,3.5,z\n"), tmp_path / "out", pipeline_batch_size=1)
    assert read == [str(source / "c.csv")]
    assert read_dataset(tmp_path / "out")["v"].to_pylist() == [1.5, 2.5, 3.5]


def test_append_casts_new_rows_and_leaves_stored_parts_alone(source, target):
    before = snapshot(target)
    append(write_texts(source, c="note,id,v\n1.50,3,3\n"), target)
    append(write_texts(source, d="id\n4\n"), target)
    assert read_dataset(target).to_pydict() == {
        "id": [1, 2, 3, 4],
        "v": [1.5, 2.5, 3, None],
        "note": ["x", "y", "1.50", None],
    }
    assert parts_of(target) == [f"part-csv_batch_000{index}.parquet" for index in range(4)]
    assert before.items() <= snapshot(target).items()
    settled = snapshot(target, records=True)
    append(source, target)
    assert snapshot(target, records=True) == settled


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a": "id,v,note\n1,9.75,x\n"}, {}, r"a\.csv is already in the dataset, and has changed"),
        ({}, {"force_reingest": True}, "force_reingest would read it again"),
        ({}, {"column_types": {"id": "text"}}, "options give other rows.*on_change=replace"),
        ({"c": "id,V\n3,1\n"}, {}, r"'V' (in|of) \S+c\.csv"),
        ({"c": "id;v\n3;1,5\n", "d": "id,v\n4,1.234\n"}, {}, "decimal commas"),
        ({"c": "id,note\n3,z\n"}, {"parquet_partition_by": "note"}, "parquet_partition_by"),
        ({"c": "id,v\n3,4\n"}, {"parquet_geometry": ["id", "v"]}, "parquet_geometry"),
    ],
)
def test_append_refuses_what_would_duplicate_or_change_rows(source, target, files, options, message):
    before = snapshot(target)
    with pytest.raises(FirecubeError, match=message):
        append(write_texts(source, **files), target, **options)
    assert snapshot(target) == before


@pytest.mark.parametrize(
    ("text", "column", "values"),
    [
        ("id,new\n3,true\n", "new", [None, None, True]),
        ("id\n3.5\n", "id", [1.0, 2.0, 3.5]),
        ("id\n0034\n", "id", ["1", "+2", "0034"]),
        ("v\n9007199254740993\n", "v", ["1.5", "2.50", "9007199254740993"]),
    ],
)
def test_columns_appear_and_widen_as_in_one_run(tmp_path, source, text, column, values):
    append(write_texts(source, b="id,v,note\n+2,2.50,y\n"), tmp_path / "out")
    append(write_texts(source, c=text), tmp_path / "out")
    assert list(map(repr, read_dataset(tmp_path / "out")[column].to_pylist())) == list(map(repr, values))
    assert not invoke("verify", tmp_path / "out").exit_code


def test_only_text_needs_the_stored_files(source, target):
    (source / "a.csv").unlink()
    append(write_texts(source, c="id,new\n3.5,x\n"), target)
    before = snapshot(target)
    with pytest.raises(FirecubeError, match=r"'v' must become text.*d\.csv.*are gone.*: \S+a\.csv\. "):
        append(write_texts(source, d="id,v\n4,dry\n", e="id,v\n5,5\n"), target)
    assert snapshot(target) == before
    assert "d.csv" in str(append(source, target, on_error="skip")["skipped"])
    assert read_dataset(target)["v"].to_pylist() == [1.5, 2.5, None, 5]


@pytest.mark.parametrize("files", [{"a": "id,v,note\n1,9.75,x\n"}, {"c": "id,V\n9,1\n"}])
def test_on_error_skip_leaves_out_only_what_conflicts(source, target, files):
    manifest = append(write_texts(source, d="id,v\n4,4.5\n", **files), target, on_error="skip")
    assert f"{next(iter(files))}.csv" in str(manifest["skipped"])
    assert read_dataset(target)["v"].to_pylist() == [1.5, 2.5, 4.5]


def test_a_part_that_a_backup_brought_back_is_noticed(source, target):
    old = (target / "part-csv_batch_0000.parquet").read_bytes()
    append(write_texts(source, a="id,v,note\n1,9.75,x\n"), target, on_change="replace")
    (target / "part-csv_batch_0000.parquet").write_bytes(old)
    assert "part-csv_batch_0000.parquet: unknown" in invoke("verify", target).output
    with pytest.raises(FirecubeError, match=r"do not know.*part-csv_batch_0000"):
        append(write_texts(source, c="id\n3\n"), target)
    (target / "part-csv_batch_0000.parquet").unlink()
    append(source, target)
    assert read_dataset(target)["id"].to_pylist() == [2, 1, 3]


def test_a_damaged_part_is_not_built_on(source, target):
    part = target / "part-csv_batch_0001.parquet"
    part.write_bytes(part.read_bytes().replace(b"y", b"z"))
    with pytest.raises(FirecubeError, match=r"part-csv_batch_0001\.parquet is not as it was written"):
        append(write_texts(source, c="id\n3.5\n"), target)
    part.unlink()
    append(source, target)
    assert read_dataset(target).sort_by("id").to_pydict() == {
        "id": [1, 2, 3.5],
        "v": [1.5, 2.5, None],
        "note": ["x", "y", None],
    }


def test_a_first_day_without_rows_does_not_fix_the_types(tmp_path):
    append(write_texts(tmp_path / "in", a="id,v\n"), tmp_path / "out")
    assert read_dataset(tmp_path / "out").to_pydict() == {"id": [], "v": []}
    append(write_texts(tmp_path / "in", b="id,v\n1,1.5\n"), tmp_path / "out")
    assert read_dataset(tmp_path / "out").to_pydict() == {"id": [1], "v": [1.5]}


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PAR1")])
def test_a_lost_part_is_named_and_restored(source, target, damage):
    damage(target / "part-csv_batch_0000.parquet")
    damaged = invoke("verify", target)
    assert damaged.exit_code
    assert "a.csv" in damaged.output
    append(source, target)
    assert read_dataset(target)["id"].to_pylist() == [2, 1]
    assert not invoke("verify", target).exit_code
    group = json.loads(invoke("inspect", target, "--json").stdout)["groups"]["default"]
    assert group["columns"] == {"id": "int64", "v": "double", "note": "string"}
    assert (group["rows"], group["parts"], group["missing_parts"]) == (2, 2, [])


def test_a_deleted_part_whose_file_is_gone_stays_known(source, target):
    (target / "part-csv_batch_0000.parquet").unlink()
    (source / "a.csv").unlink()
    manifest = append(write_texts(source, c="id\n3\n"), target)
    assert "part-csv_batch_0000.parquet" in manifest["warnings"][0]


def test_a_file_with_some_parts_left_is_not_appended_twice(tmp_path):
    source, target = write_texts(tmp_path / "in", a="p,v\nx,1\ny,2\n", b="p,v\ny,3\n"), tmp_path / "out"
    append(source, target, parquet_partition_by="p")
    (target / "p=x/part-csv_batch_0000.parquet").unlink()
    assert append(source, target, parquet_partition_by="p")["files"] == 1
    assert sorted(duckdb.sql(f"SELECT p, v FROM '{target}/**/*.parquet'").fetchall()) == [("x", 1), ("y", 2), ("y", 3)]


@pytest.mark.slow
def test_from_bucket_to_bucket(source, bucket, tmp_path):
    uri, target = bucket.upload(write_texts(source, c="id,v\n3,n.d.\n"), "in"), f"{bucket.uri}/out"
    ingest("csv", uri, target, pipeline_batch_size=1)
    with pytest.raises(ResumeConflictError):
        ingest("csv", uri, target)
    bucket.upload(write_texts(tmp_path / "later", d="id,v\n4,4.50\n"), "in")
    append(uri, target)
    assert read_dataset(bucket.download("out", tmp_path / "copy"))["v"].to_pylist() == ["1.5", "2.5", "n.d.", "4.50"]
    bucket.upload(write_texts(tmp_path / "later", c="id,v\n3,3\n"), "in")
    append(uri, target, on_change="replace")
    assert "into 1." in invoke("compact", target).output
    assert read_dataset(bucket.download("out", tmp_path / "merged"))["v"].to_pylist() == [1.5, 2.5, 4.5, 3]


@pytest.mark.parametrize("options", [{}, {"parquet_geometry": ["v", "y"], "parquet_partition_by": "day(t)"}])
def test_a_run_imports_nothing_heavy(tmp_path, options):
    text = 't,v,y,s\n2024-01-01 10:00,0.30000000000000004,1,"x"\n2024-01-02,NA,2,\n'
    script = (
        "import sys; from firecube.readers.csv import CsvIngestor; from firecube.ingestor.api import IngestContext;"
        f"CsvIngestor().run(IngestContext(*sys.argv[1:], options={options}));"
        "print({'pandas', 'duckdb', 'xarray'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write_texts(tmp_path / "in", a=text), tmp_path / "out"]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_two_kinds_of_files_get_a_text_column_in_a_new_target(tmp_path):
    source = write_texts(tmp_path / "in", a1="id,s\n12,Zürich\n", b1="id,s\n14,Genève\n".encode("cp1252"))
    kinds = {"input_filters": ["!b*"]}, {"input_filters": ["!a*"], "encoding": "cp1252"}
    for kind in kinds:
        append(source, tmp_path / "out", **kind)
    with pytest.raises(FirecubeError, match=r"b1\.csv.*different options, use a new target.*column_types"):
        append(write_texts(source, a2="id,s\n0034,Chur\n"), tmp_path / "out", **kinds[0])
    for kind in kinds:
        append(source, tmp_path / "new", column_types={"id": "text"}, **kind)
    assert read_dataset(tmp_path / "new").to_pydict() == {"id": ["12", "0034", "14"], "s": ["Zürich", "Chur", "Genève"]}


@pytest.mark.parametrize(
    ("by", "first", "second", "kind", "message"),
    [
        ("k", "ZA", "NA", "text", r"b\.csv.*NA is a value.*column_types"),
        ("day(k)", "2024-01-01T10:00:00", "2024-01-02T23:30:00Z", "timestamp_utc", r"a\.csv.*zone.*timestamp_utc"),
    ],
)
def test_a_partition_column_that_is_unclear_is_settled_by_its_type(tmp_path, by, first, second, kind, message):
    source, target = write_texts(tmp_path / "in", a=f"k,v\n{first},1\n"), tmp_path / "out"
    options = {"parquet_partition_by": by, "on_change": "replace"}
    append(source, target, **options)
    with pytest.raises(FirecubeError, match=message):
        append(write_texts(source, b=f"k,v\n{second},2\n"), target, **options)
    append(source, target, column_types={"k": kind}, **options)
    found = pq.read_table(target).sort_by("v")["k"].to_pylist()
    assert found == ([first, second] if kind == "text" else [pd.Timestamp(each, tz="UTC") for each in (first, second)])
