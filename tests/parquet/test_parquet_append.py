import gzip
import json
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest

from firecube.errors import FirecubeError, ResumeConflictError
from firecube.readers.csv import CsvIngestor
from support import firecube, ingest, snapshot
from tables import parts_of, read_dataset, table_plugin, write_texts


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
    append(write_texts(source, c="note,id,v\n1.50,3.0,3\n"), target)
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
        ({}, {"delimiter": ","}, "other plugin options"),
        ({"c": "id\n3\n", "d": "id\n4\n4.5\n"}, {}, r"'id' has the value 4\.5 in \S+d\.csv"),
        ({"c": "v\n9007199254740993\n"}, {}, r"9007199254740993 in \S+c\.csv"),
        ({"c": "id\nthree\n"}, {}, r"'id' is string in \S+c\.csv but int64"),
        ({"c": "id,new\n3,1\n"}, {}, r"'new' of \S+c\.csv is not in the stored"),
        ({"c": "id,note\n3,z\n"}, {"parquet_partition_by": "note"}, "parquet_partition_by"),
    ],
)
def test_append_refuses_what_would_duplicate_or_change_rows(source, target, files, options, message):
    before = snapshot(target)
    with pytest.raises(FirecubeError, match=message):
        append(write_texts(source, **files), target, **options)
    assert snapshot(target) == before


@pytest.mark.parametrize("move", [shutil.move, lambda old, new: shutil.copytree(old, new, copy_function=shutil.copy)])
def test_a_moved_source_is_not_appended_twice(source, target, tmp_path, move):
    move(source, tmp_path / "moved")
    write_texts(tmp_path / "moved", c="id,v,note\n3,3.5,z\n")
    with pytest.raises(FirecubeError, match=r"moved/a\.csv are already in the dataset, from \S+in/a\.csv"):
        append(tmp_path / "moved", target)
    for name in ("a.csv", "b.csv"):
        (tmp_path / "moved" / name).unlink()
    append(tmp_path / "moved", target)
    assert read_dataset(target)["id"].to_pylist() == [1, 2, 3]


def test_a_file_that_was_compressed_is_appended_again_only_on_request(source, target):
    (source / "old.csv.gz").write_bytes(gzip.compress((source / "b.csv").read_bytes()))
    with pytest.raises(FirecubeError, match=r"old\.csv\.gz .* from \S+b\.csv.*parquet_allow_repeats"):
        append(source, target)
    append(source, target, parquet_allow_repeats=True)
    assert read_dataset(target)["id"].to_pylist() == [1, 2, 2]


def test_moved_files_are_recognised_in_other_batches(source, tmp_path):
    plugin = table_plugin(
        {}, build_dataset=lambda self, group, batch, ctx: pa.table({"file": [item[-5] for item in batch.items]})
    )
    ingest(plugin, source, tmp_path / "out", pipeline_batch_size=1)
    with pytest.raises(FirecubeError, match="1 more files"):
        ingest(plugin, source.rename(tmp_path / "moved"), tmp_path / "out", parquet_append=True)


def test_a_first_day_without_rows_does_not_fix_the_types(tmp_path):
    append(write_texts(tmp_path / "in", a="id,v\n"), tmp_path / "out")
    assert read_dataset(tmp_path / "out").to_pydict() == {"id": [], "v": []}
    append(write_texts(tmp_path / "in", b="id,v\n1,1.5\n"), tmp_path / "out")
    assert read_dataset(tmp_path / "out").to_pydict() == {"id": [1], "v": [1.5]}


def test_a_deleted_part_is_named_and_restored(source, target):
    (target / "part-csv_batch_0000.parquet").unlink()
    damaged = firecube("verify", target, check=False)
    assert damaged.returncode
    assert "a.csv" in damaged.stdout + damaged.stderr
    append(source, target)
    assert read_dataset(target)["id"].to_pylist() == [2, 1]
    firecube("verify", target)
    group = json.loads(firecube("inspect", target, "--json").stdout)["groups"]["default"]
    assert group["columns"] == {"id": "int64", "v": "double", "note": "string"}
    assert (group["rows"], group["parts"], group["missing_parts"]) == (2, 2, [])


def test_a_deleted_part_whose_file_is_gone_stays_known(source, target):
    (target / "part-csv_batch_0000.parquet").unlink()
    (source / "a.csv").unlink()
    manifest = append(write_texts(source, c="id\n3\n"), target)
    assert "part-csv_batch_0000.parquet" in manifest["warnings"][0]


def test_a_batch_with_some_parts_left_is_not_appended_twice(source, tmp_path):
    target = tmp_path / "split"
    append(source, target, parquet_partition_by="note")
    (target / "note=x/part-csv_batch_0000.parquet").unlink()
    with pytest.raises(ResumeConflictError, match="note=y/part-csv_batch_0000"):
        append(source, target, parquet_partition_by="note")
    (target / "note=y/part-csv_batch_0000.parquet").unlink()
    append(source, target, parquet_partition_by="note")
    assert parts_of(target) == [f"note={note}/part-csv_batch_0001.parquet" for note in "xy"]


def test_from_bucket_to_bucket(source, bucket, tmp_path):
    uri, target = bucket.upload(write_texts(source, c="id,v\n3,n.d.\n"), "in"), f"{bucket.uri}/out"
    ingest("csv", uri, target, pipeline_batch_size=1)
    with pytest.raises(ResumeConflictError):
        ingest("csv", uri, target)
    bucket.upload(write_texts(tmp_path / "later", d="id,v\n4,4.50\n"), "in")
    append(uri, target)
    assert read_dataset(bucket.download("out", tmp_path / "copy"))["v"].to_pylist() == ["1.5", "2.5", "n.d.", "4.50"]


def test_a_plain_run_imports_nothing_heavy(tmp_path):
    source = write_texts(tmp_path / "in", a='t,v,s\n2024-01-01 10:00,0.30000000000000004,"x"\n2024-01-02,NA,\n')
    script = (
        "import sys; from firecube.readers.csv import CsvIngestor; from firecube.ingestor.api import IngestContext;"
        "CsvIngestor().run(IngestContext(*sys.argv[1:])); print({'pandas', 'duckdb', 'xarray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, source, tmp_path / "out"], text=True) == "set()\n"
