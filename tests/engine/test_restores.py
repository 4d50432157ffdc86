"""A target's data is judged against its records."""

import shutil

import pytest

from firecube.engine import sample
from firecube.ingestor.api import FirecubeError
from firecube.readers.csv import CsvIngestor
from support import assert_cube_equals, granule, ingest, invoke, snapshot
from support.lines import Lines, stored_lines, write_lines
from support.pickled import FileByFile, save

CHUNKS = {"zarr_chunk_shape": {"time": 1}}


def restore(backup, target, how):
    if how == "in its place":
        for name in ("default", "zarr.json"):
            shutil.move(target / name, backup.parent / f"lost-{name}")
    shutil.copytree(backup, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".firecube"))


@pytest.mark.parametrize("how", ["in its place", "over it"])
def test_a_backup_from_before_a_correction_is_noticed_and_forcing_mends_it(tmp_path, how):
    source, cube = save(tmp_path / "source", a=granule(0), b=granule(1, offset=7)), tmp_path / "cube"
    ingest(FileByFile, source, cube, **CHUNKS)
    backup = shutil.copytree(cube, tmp_path / "backup")
    ingest(FileByFile, save(source, b=granule(1)), cube, force_reingest=True)
    restore(backup, cube, how)

    before = snapshot(cube)
    with pytest.raises(FirecubeError, match=r"not what was written.*older backup.*firecube verify"):
        ingest(FileByFile, save(source, c=granule(2)), cube)
    assert snapshot(cube) == before
    assert f"from {source}/b.pkl" in invoke("verify", cube).stdout

    assert ingest(FileByFile, source, cube, force_reingest=True, only_files=["b.pkl"])["files"] == 1
    ingest(FileByFile, source, cube)
    assert invoke("verify", cube).exit_code == 0
    assert_cube_equals(cube, granule(0, 3))


@pytest.mark.parametrize("how", ["in its place", "over it"])
def test_a_restored_cube_is_not_continued_past_files_that_have_left_the_source(tmp_path, how):
    cube = tmp_path / "cube"
    days = [save(tmp_path / f"day{day}", a=granule(day)) for day in range(3)]
    ingest(FileByFile, days[0], cube)
    backup = shutil.copytree(cube, tmp_path / "backup")
    ingest(FileByFile, days[1], cube)
    restore(backup, cube, how)

    with pytest.raises(FirecubeError, match=r"2 files .* \S+day1/a.pkl, \S+day0/a.pkl\. Add them.*force_reingest"):
        ingest(FileByFile, days[2], cube, on_error="skip")
    assert_cube_equals(cube, granule(0))
    assert invoke("verify", cube).exit_code == 1

    (warning,) = ingest(FileByFile, save(days[2], b=granule(1)), cube, force_reingest=True)["warnings"]
    assert "day0/a.pkl. Ingest those" in warning
    assert invoke("verify", cube).exit_code == 0
    assert_cube_equals(cube, granule(0, 3))


def test_a_part_that_is_cut_short_is_noticed_by_its_size_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_LARGEST_READ", 0)
    source, target = write_lines(tmp_path / "source", a="one two"), tmp_path / "target"
    ingest(Lines, source, target)
    (part := target / "lines_batch_0000").write_text("one")
    with pytest.raises(FirecubeError, match=f"{part.name} is not what was written"):
        ingest(Lines, source, target)
    part.unlink()
    assert ingest(Lines, source, target)["files"] == 1
    assert stored_lines(target) == ["one", "two"]


@pytest.mark.parametrize("between", ["clean", "delete", "forcing another file", "forcing a narrower source"])
def test_a_restored_backup_is_still_noticed_after_a_commit_that_does_not_mend_it(tmp_path, between):
    source, cube = save(tmp_path / "source", a=granule(0), b=granule(1, offset=7)), tmp_path / "cube"
    ingest(FileByFile, source, cube, **CHUNKS)
    backup = shutil.copytree(cube, tmp_path / "backup")
    ingest(FileByFile, save(source, b=granule(1)), cube, force_reingest=True)
    restore(backup, cube, "over it")

    if between == "clean":
        (abandoned := cube / ".firecube/staging/commit-0").mkdir(parents=True)
        (abandoned / "0").write_text("left")
        assert "4 bytes" in invoke("clean", cube).stdout
    elif between == "delete":
        assert invoke("delete", cube, "--time", "/" + str(granule(0).time.values[0])[:19], "-y").exit_code == 0
    elif between == "forcing another file":
        ingest(FileByFile, source, cube, force_reingest=True, only_files=["a.pkl"])
    else:
        ingest(FileByFile, source / "*a.pkl", cube, force_reingest=True)
    with pytest.raises(FirecubeError, match="older backup"):
        ingest(FileByFile, source, cube)

    ingest(FileByFile, source, cube, force_reingest=True, only_files=["b.pkl"])
    assert ingest(FileByFile, source, cube)["commit"] is None


def test_verify_counts_the_objects_whose_checksums_were_lost(tmp_path):
    source, target = save(tmp_path / "source", a=granule(0)), tmp_path / "cube"
    ingest(FileByFile, source, target)
    assert "All 11 objects" in invoke("verify", target).stdout
    shutil.rmtree(target / ".firecube")
    ingest(FileByFile, source, target)
    assert "1 of 11 objects checked" in invoke("verify", target).stdout


def test_verify_counts_unknown_parts_among_the_objects(tmp_path):
    (source := tmp_path / "a.csv").write_text("a,b\n1,2\n")
    ingest(CsvIngestor, source, target := tmp_path / "table")
    (part,) = target.glob("*.parquet")
    for name in ("part-csv_batch_0001.parquet", "part-csv_batch_0002.parquet"):
        shutil.copy(part, target / name)
    assert "2 of 3 objects missing or damaged" in invoke("verify", target).stdout
