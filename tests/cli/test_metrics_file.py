"""`--metrics-file`."""

import subprocess
import sys
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import firecube, invoke, write_days

PRODUCT = 'sea "surface"\\n\r\n{é}'


def read(file):
    families = text_string_to_metric_families(file.read_bytes().decode())
    samples = [sample for family in families for sample in family.samples]
    assert {sample.labels["product"] for sample in samples} == {PRODUCT}
    extra = ("result", "name", "stage", "le")
    return {
        " ".join([s.name.removeprefix("firecube_"), *(s.labels[key] for key in extra if key in s.labels)]): s.value
        for s in samples
    }


def test_counters_grow_from_run_to_run_and_a_failure_keeps_the_last_success(tmp_path):
    source, file = write_days(tmp_path / "raw", range(7)), tmp_path / "firecube.prom"
    flags = ["-t", tmp_path / "cube.zarr", "-n", PRODUCT, "--metrics-file", file]
    flags += ["--option", "pipeline_batch_size=2", "--option", "pipeline_workers=1"]
    started = time.time()

    firecube("ingest", "faulty", "-i", source, *flags)
    first = read(file)
    assert (first["batches_total succeeded"], first["items_total"], first["plugin_total granules"]) == (4, 7, 7)
    assert first["read_bytes_total"] == sum(each.stat().st_size for each in source.iterdir())
    assert (first["batch_duration_seconds_bucket +Inf"], first["stage_duration_seconds_count process"]) == (4, 1)
    assert first["newest_data_timestamp_seconds"] == 1704585600  # 2024-01-07
    assert first["last_success_timestamp_seconds"] > started

    write_days(source, [7, 8])
    (source / "day09.nc").write_bytes(b"half a download")
    assert firecube("ingest", "faulty", "-i", source, *flags, check=False).returncode == 1
    assert invoke("ingest", "faulty", "-i", source, *flags, "--option", "no_such=1").exit_code == 2
    assert invoke("ingest", "faulty", "-i", source, *flags, "--option", "dry_run=true").exit_code == 0
    later = read(file)
    assert (later["attempts_total succeeded"], later["attempts_total failed"]) == (1, 2)
    assert (later["batches_total succeeded"], later["batches_total failed"], later["items_total"]) == (5, 1, 9)
    assert later["last_success_timestamp_seconds"] == first["last_success_timestamp_seconds"]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["cube.zarr", "firecube.prom", "raw"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("absent/a.prom", None),
        (".", None),
        ("notes.prom", b"# my notes\n"),
        ("data.nc", b"\x89HDF\r\n"),
        ("other.prom", b"# HELP firecube_a b\n# TYPE firecube_a gauge\nfirecube_a 1\n"),
    ],
)
def test_a_path_that_is_not_ours_is_refused_before_the_run_starts(tmp_path, name, content):
    if content:
        (tmp_path / name).write_bytes(content)
    manifest = tmp_path / "run.yaml"
    manifest.write_text(f"{{kind: IngestRun, spec: {{plugin: netcdf, target: {{uri: '{tmp_path}/cube.zarr'}}}}}}")
    result = invoke("run", manifest, "--metrics-file", tmp_path / name)
    assert (result.exit_code, "--metrics-file" in result.stderr) == (2, True)
    assert not (tmp_path / "cube.zarr").exists()
    assert not content or (tmp_path / name).read_bytes() == content


def test_the_client_is_imported_only_when_asked_for():
    script = "import sys, firecube.cli.ingest, firecube.cli.run; sys.exit('prometheus_client' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
