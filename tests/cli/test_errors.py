"""What an error looks like at a terminal."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from firecube.cli.failure import laid_out
from firecube.contract.step import Failure
from support import (
    FIRECUBE,
    ROOT,
    assert_cube_equals,
    concatenated,
    granule,
    guides,
    option_flags,
    write_days,
    write_files,
)


def failure_on_screen(folder):
    ours, theirs = pty.openpty()
    options = option_flags(no_progress=True, pipeline_workers=1)
    command = [FIRECUBE, "ingest", "netcdf", "-i", "raw", "-t", "cube", *options]
    with subprocess.Popen(command, stderr=theirs, cwd=folder) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                screen += data
    os.close(ours)
    assert process.returncode == 1
    return screen.decode().splitlines()


def test_a_terminal_shows_the_error_of_the_manual(tmp_path):
    (write_days(tmp_path / "raw/2024", [1]) / "day03.nc").touch()
    (shown,) = guides.fenced((ROOT / "docs/cli.md").read_text(), "text")
    assert failure_on_screen(tmp_path) == shown.replace("/data", str(tmp_path)).splitlines()


def test_a_conflict_ends_in_its_way_out(tmp_path):
    source = write_files(tmp_path / "raw", **{"St. Anne": granule(0), "b": granule(0, offset=1)})
    lines = failure_on_screen(tmp_path)
    assert lines[0].startswith("Error: The time 2024-01-01T00:00:00 is in St. Anne.nc and in b.nc with different")
    assert lines[1:3] == [f"  Source: {source}", "Nothing was published."]
    assert "on_duplicate=first" in lines[-1]


@pytest.mark.parametrize(
    ("locations", "file", "shown"),
    [
        (["/data/raw"], "/data/raw/a/1.nc", "a/1.nc\n  Source: /data/raw"),
        (["/data/raw/1.nc"], "/data/raw/1.nc", "1.nc\n  Source: /data/raw"),
        (["/data/raw/20*/*.nc"], "/data/raw/2024/1.nc", "2024/1.nc\n  Source: /data/raw"),
        (["https://h/a/{time:%Y}.nc"], "https://h/a/2024.nc", "2024.nc\n  Source: https://h/a"),
        (["s3://b/tas", "s3://b/tasmax"], "s3://b/tas/1.nc", "tas/1.nc\n  Source: s3://b"),
        (["s3://a", "s3://b"], "s3://a/1.nc", "s3://a/1.nc"),
        (["/a", "/b"], "/a/1.nc", "/a/1.nc"),
        (["/raw"], "/old/raw/1.nc", "/old/raw/1.nc"),
    ],
)
def test_paths_are_relative_to_what_the_sources_share(locations, file, shown):
    text = laid_out(f"{file}: it is cut. Fetch it again.", [Failure(file=file, cause="it is cut")], locations)
    assert text == f"it is cut.\n  File: {shown}\nFetch it again."


def test_other_files_are_listed_and_quoted_text_stays_whole():
    failures = [Failure(file=f"/raw/{name}.csv", cause="it is empty") for name in "ab"]
    message = "/raw/a.csv: the file's depth is 'approx. Ten' (1 more failed). column_types declares it."
    assert laid_out(message, failures, ["/raw"]).splitlines() == [
        "the file's depth is 'approx. Ten'.",
        "  File: a.csv",
        "  Also failed: b.csv: it is empty",
        "  Source: /raw",
        "column_types declares it.",
    ]


def test_a_cause_that_other_files_share_is_given_once():
    failures = [Failure(file=f"/raw/{name}.tif", cause="it has no time. Give time_from.") for name in "ab"]
    text = laid_out("/raw/a.tif: it has no time. Give time_from (1 more failed).", failures, ["/raw"])
    assert text == "it has no time.\n  File: a.tif\n  Also failed: b.tif\n  Source: /raw\nGive time_from."


def in_a_shell(folder, line):
    done = subprocess.run(["sh", "-c", f'"$0" {line}', FIRECUBE], cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_standard_streams_may_be_closed_or_full(tmp_path):
    source = write_days(tmp_path / "raw", [0])
    assert in_a_shell(tmp_path, "ingest netcdf -i raw -t cube <&- >&- 2>&-").returncode == 0
    assert_cube_equals(tmp_path / "cube", concatenated(source))
    full = in_a_shell(tmp_path, "inspect cube >/dev/full")
    assert full.returncode
    assert "Cannot write the output: No space left" in full.stderr
