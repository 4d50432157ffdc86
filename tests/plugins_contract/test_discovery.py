"""Which files are found, on a disk and on S3."""

import logging
from pathlib import Path

import pytest

from firecube.core.api import StorageConfig, discover_input_files
from firecube.ingestor.api import BaseIngestor, FirecubeError, LocalSourceFile, PipelineResult
from support import ingest

HDF5 = b"\x89HDF\r\n\x1a\n"
USUAL = ["z/a.nc", "b.ZIP", "c.h5", "a/d.nc4", "b/d.nc4", "e.hdf", "f.he5"]
OTHERS = ["!odd.txt", "a/deep/notes.txt", "b.nc.md5", "._b.nc", ".cache/g.nc"]


def touch(folder, names, content=b"x"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def names(found, root):
    assert all(each.startswith(f"{root}/") for each in found)
    return [each.removeprefix(f"{root}/") for each in found]


RULES = [
    ({}, USUAL),
    ({"recursive": False}, ["b.ZIP", "c.h5", "e.hdf", "f.he5"]),
    ({"include_suffixes": [".zip", ".TXT"]}, ["!odd.txt", "b.ZIP", "a/deep/notes.txt"]),
    ({"preferred_globs": ["notes.*"]}, [*USUAL, "a/deep/notes.txt"]),
    ({"preferred_globs": ["a/*.txt"]}, [*USUAL, "a/deep/notes.txt"]),
    ({"preferred_globs": ["*/raw/a/deep/*"]}, [*USUAL, "a/deep/notes.txt"]),
    ({"preferred_globs": ["NOTES.*"]}, USUAL),
    ({"preferred_globs": ["*.nc"]}, USUAL),
    ({"preferred_globs": ["\\!odd*"]}, ["!odd.txt", *USUAL]),
    ({"preferred_globs": ["!*.nc4", "a/*.nc4", "!*.h*"]}, ["z/a.nc", "b.ZIP"]),
    ({"exclude": ["a/*", "b/*"], "preferred_globs": ["notes.txt"]}, [n for n in USUAL if n[-1] != "4"]),
]


@pytest.mark.parametrize("where", ["disk", "s3"])
def test_selection_and_order(tmp_path, request, where):
    root = touch(tmp_path / "raw", USUAL + OTHERS)
    if where == "s3":
        bucket = request.getfixturevalue("bucket")
        bucket.upload(root, "raw-too")
        root = bucket.upload(root, "raw")
    for arguments, expected in RULES:
        assert names(discover_input_files(f"{root}/", **arguments), root) == expected, arguments
    assert discover_input_files(f"{root}/c.h5") == [f"{root}/c.h5"]
    with pytest.raises(ValueError, match="does not exist"):
        discover_input_files(f"{root}/missing")


def test_local_sources_may_be_relative_or_uris(tmp_path, monkeypatch):
    folder = touch(tmp_path / "50% #1?", ["a.nc"])
    monkeypatch.chdir(tmp_path)
    for source in (folder, folder.name, f"file://{folder}"):
        assert discover_input_files(source, storage_config=StorageConfig("s3")) == [f"{folder}/a.nc"]


def test_hdf5_is_also_known_by_its_signature(tmp_path):
    touch(touch(tmp_path, ["plain.dat"]), ["granule", "a.dat", "b.nc", "c.nc.part"], HDF5)
    assert names(discover_input_files(tmp_path), tmp_path) == ["a.dat", "b.nc", "granule"]
    assert names(discover_input_files(tmp_path, include_suffixes=[".zip"]), tmp_path) == ["a.dat", "granule"]
    assert names(discover_input_files(tmp_path, sniff_hdf5=False), tmp_path) == ["b.nc"]


def test_a_storage_config_reaches_s3_without_the_environment(tmp_path, bucket, monkeypatch):
    source = bucket.upload(touch(tmp_path, ["a.nc"]), "raw")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    config = StorageConfig("s3", bucket.endpoint, access_key="test", secret_key="test-secret")
    assert discover_input_files(source, storage_config=config) == [f"{source}/a.nc"]
    assert "test-secret" not in repr(config)


class Listing(BaseIngestor):
    PRODUCT_NAME = "listing"

    def _process_batch(self, batch, ctx):
        ctx.storage.output.write_bytes("product.nc", b"")
        return PipelineResult(batch=batch, metrics={"names": [ctx.materialize(item).name for item in batch.items]})


class Globbing(Listing):
    def discover_source_files(self, ctx):
        return map(LocalSourceFile, sorted(Path(ctx.source).rglob("*.nc")))


@pytest.mark.parametrize("plugin", [Listing, Globbing])
def test_a_run_logs_its_count_obeys_exclusions_and_never_finds_its_target(tmp_path, plugin, caplog):
    source = touch(tmp_path, ["a.nc", "b.nc", "b_old.nc"])
    with caplog.at_level(logging.INFO):
        for _ in range(2):
            manifest = ingest(plugin, source, source / "out", input_filters=["!*_old.nc"], force_reingest=True)
            assert manifest["metrics"]["names"] == ["a.nc", "b.nc"]
    logged = [(record.name, record.message) for record in caplog.records if "Found" in record.message]
    assert logged == [(f"firecube.ingestor.{plugin.__name__.lower()}", "Found 2 files")] * 2


def test_filters_and_include_patterns_add_up(tmp_path):
    source = touch(tmp_path / "raw", ["a.nc", "b.txt", "c.csv", "d.log"])
    manifest = ingest(Listing, source, tmp_path / "out", input_filters=["*.txt"], include_patterns='["*.csv"]')
    assert manifest["metrics"]["names"] == ["a.nc", "b.txt", "c.csv"]


def test_a_filter_that_could_add_nothing_is_refused(tmp_path):
    with pytest.raises(FirecubeError, match=r"can only exclude some\. Remove '\*\.txt'"):
        ingest(Globbing, touch(tmp_path / "raw", ["a.nc"]), tmp_path / "out", input_filters=["*.txt"])


def test_filters_leave_what_a_plugin_unpacks_alone(tmp_path):
    class Unpacking(Listing):
        def _process_batch(self, batch, ctx):
            found = discover_input_files(touch(ctx.temp_root, ["inner.nc", "inner.txt"]))
            return PipelineResult(batch=batch, metrics={"names": names(found, ctx.temp_root)})

    manifest = ingest(Unpacking, touch(tmp_path / "raw", ["a.zip"]), tmp_path / "out", input_filters=["!*.nc", "*.txt"])
    assert manifest["metrics"]["names"] == ["inner.nc"]


def test_an_item_given_twice_fails_the_run(tmp_path):
    class Twice(Listing):
        def discover_source_files(self, ctx):
            return ["orbit 1", "orbit 1"]

    with pytest.raises(FirecubeError, match="orbit 1 twice"):
        ingest(Twice, None, tmp_path / "out")


def test_an_empty_source_can_be_made_an_error(tmp_path):
    with pytest.raises(FirecubeError, match="Found no input"):
        ingest(Listing, touch(tmp_path / "raw", ["a.txt"]), tmp_path / "out", allow_empty_source=False)
