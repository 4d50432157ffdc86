"""Several sources, globs, lists and dated names, and what is no readable file."""

import errno
import json
import os
from datetime import UTC, datetime, timedelta

import pytest
import scanner_plugin

from firecube.core.api import DiscoveryRequest, discover, discover_input_files
from firecube.ingestor.api import FirecubeError
from firecube.sources.dates import Period, name_at
from support import assert_cube_equals, concatenated, firecube, granule, ingest, invoke, write_days
from support.pickled import FileByFile, save
from support.reading import Describing, Reading, contents, run, write

TREE = ["2023/a.nc", "2024/b.nc", "2024/b.nc.md5", "2024/deep/c.nc", "2024/d.dat", "2024/.e.nc", "top.nc"]


@pytest.fixture(params=["disk", "s3", "http"])
def place(request, tmp_path):
    """Puts files somewhere, and gives the address of their folder."""

    def put(*names):
        if request.param == "http":
            site = request.getfixturevalue("site")
            write(site.folder / "raw", *names)
            return f"{site.url}/raw"
        folder = write(tmp_path / "raw", *names)
        return request.getfixturevalue("bucket").upload(folder, "raw") if request.param == "s3" else str(folder)

    return put


def test_every_i_is_read_and_a_file_only_once(tmp_path):
    raw = tmp_path / "raw"
    for days, folder in (([0, 2], raw), ([1], raw / "inner"), ([3], tmp_path / "more"), ([4], tmp_path / "one")):
        write_days(folder, days)
    (tmp_path / "alias").symlink_to(raw)
    sources = [raw, raw / "inner", tmp_path / "alias", tmp_path / "mo*/*.nc", tmp_path / "one/day04.nc"]
    done = firecube("ingest", "netcdf", *(f"-i{source}" for source in sources), "-t", tmp_path / "cube")
    assert json.loads(done.stdout)["files"] == 5
    assert_cube_equals(tmp_path / "cube", granule(0, 5))
    assert ingest("netcdf", raw, tmp_path / "cube")["files"] == 0
    assert ingest("netcdf", tmp_path / "more", tmp_path / "cube")["files"] == 0


@pytest.mark.parametrize(
    ("sources", "filters"),
    [(["."], []), (["**/v*/*.nc"], []), (["**/latest/*.nc"], []), (["."], ["!*latest*"]), ([".", "a/v1"], [])],
)
def test_a_folder_with_two_names_is_read_once_whichever_is_chosen(tmp_path, out, sources, filters):
    raw = write(tmp_path / "raw", "a/v1/1.nc", "b/files/2.nc")
    for link, folder in (("a/latest", "v1"), ("b/latest", "files"), ("b/v2", "files"), ("a/up", ".."), ("a/b", "../b")):
        (raw / link).symlink_to(folder)
    manifest = run([str(raw / each) for each in sources], out, input_filters=filters)
    assert contents(manifest) == ["a/v1/1.nc", "b/files/2.nc"]


def test_a_plugin_that_reads_one_source_is_not_given_half_of_several(tmp_path, out):
    class One(Reading):
        def discover_source_files(self, ctx):
            return discover_input_files(ctx.source)

    class All(Reading):
        def discover_source_files(self, ctx):
            return discover(DiscoveryRequest(ctx.sources))

    sources = [str(write(tmp_path / "x", "a.nc")), f"{write(tmp_path / 'y', 'b.nc')}/*.nc"]
    with pytest.raises(FirecubeError, match=r"2 sources.*ctx\.sources"):
        run(sources, out, One)
    assert contents(run(sources, out, All)) == ["a.nc", "b.nc"]
    assert run(sources, out, All)["files"] == 0
    assert contents(run(sources[1], tmp_path / "second", One)) == ["b.nc"]


def test_globs(place, tmp_path):
    root = place(*TREE)
    for number, (pattern, expected) in enumerate(
        {
            "": ["2023/a.nc", "2024/b.nc", "2024/deep/c.nc", "top.nc"],
            "*.nc": ["top.nc"],
            "*/*.nc": ["2023/a.nc", "2024/b.nc"],
            "**/*.nc": ["2023/a.nc", "2024/b.nc", "2024/deep/c.nc", "top.nc"],
            "2024/*": ["2024/b.nc", "2024/deep/c.nc"],
            "202[3]/*": ["2023/a.nc"],
            "*4": ["2024/b.nc", "2024/deep/c.nc"],
            "2024/*.dat": ["2024/d.dat"],
        }.items()
    ):
        assert contents(run(f"{root}/{pattern}", tmp_path / str(number))) == expected, pattern
    assert run(f"{root}/*/*.nc", tmp_path / "0")["files"] == 0
    with pytest.raises(FirecubeError, match="no file matches it"):
        run(f"{root}/*.grib", tmp_path / "0")


def test_a_glob_matches_names_however_a_server_escapes_them(site, tmp_path):
    write(site.folder, "a 00:00.nc", "a 06:00.nc", "b[1].nc", "b1.nc")
    for number, (pattern, name) in enumerate(
        {"a 00:*": "a 00:00", "*06%3a00.nc": "a 06:00", "b%5B1]*": "b[1]"}.items()
    ):
        assert contents(run(f"{site.url}/{pattern}", tmp_path / str(number))) == [f"{name}.nc"]


def test_a_dated_folder_may_have_a_dot_in_its_name(place, out):
    root = place("20240101.SAFE/a.nc", "20240102.SAFE/b.nc")
    source = {"uri": f"{root}/{{time:%Y%m%d}}.SAFE", "from": "2024-01-01", "to": "2024-01-03"}
    assert contents(run(source, out)) == ["20240101.SAFE/a.nc", "20240102.SAFE/b.nc"]


def test_a_path_of_that_very_name_beats_the_glob(tmp_path, out):
    write(tmp_path, "run[1]/a.nc", "run1/b.nc")
    assert contents(run(str(tmp_path / "run[1]"), out)) == ["run[1]/a.nc"]
    assert contents(run(f"{tmp_path}/run[1]/*.nc", tmp_path / "second")) == ["run[1]/a.nc"]


@pytest.mark.parametrize(
    "text",
    [
        "a.nc\nsub/b c.dat\n",
        "\ufeffa.nc\r\nsub/b c.dat",
        '# from the portal\n\n  a.nc \n"sub/b c.dat"\n\n./a.nc\n',
        "a.nc\rsub/*.dat\r",
    ],
)
def test_a_list_as_people_save_it(place, tmp_path, out, text):
    for folder in (tmp_path / "raw", tmp_path / "site/raw"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "list.txt").write_text(text, newline="")
    source = f"@{place('a.nc', 'sub/b c.dat', 'unlisted.nc')}/list.txt"
    assert run(source, out)["read"] == ["a.nc=a.nc", "b c.dat=sub/b c.dat"]
    assert run(source, out)["files"] == 0


def test_a_list_mixes_protocols_and_a_missing_entry_fails_by_name(tmp_path, site, bucket):
    save(site.folder, b=granule(1))
    uri = bucket.upload(save(tmp_path / "up", c=granule(2)), "raw")
    lines = [save(tmp_path / "raw", a=granule(0)), f"{site.url}/b.pkl", f"{uri}/c.pkl", f"{site.url}/d.pkl", "e.pkl"]
    (tmp_path / "list.txt").write_text("\n".join(map(str, lines)))
    source, cube = f"@{tmp_path}/list.txt", tmp_path / "cube"
    with pytest.raises(FirecubeError, match=r"[de]\.pkl"):
        ingest(FileByFile, source, cube)
    skipped = ingest(FileByFile, source, cube, on_error="skip")["skipped"]
    assert sorted(each["file"][-5:] for each in skipped) == ["d.pkl", "e.pkl"]
    save(site.folder, d=granule(3))
    save(tmp_path, e=granule(4))
    assert ingest(FileByFile, source, cube)["files"] == 2
    assert_cube_equals(cube, granule(0, 5))


@pytest.mark.parametrize("line", ["{}/a.nc", "file://{}/a.nc", "FILE://{}/a.nc", "pvc://data/a.nc", "~/a.nc", "@x"])
def test_a_remote_list_cannot_name_a_local_file(site, tmp_path, out, line):
    (site.folder / "list.txt").write_text("# files\n" + line.format(write(tmp_path, "a.nc")))
    with pytest.raises(FirecubeError, match=r"list\.txt, line 2: (it names a local file|a list cannot)"):
        run(f"@{site.url}/list.txt", out)


def test_dated_names_report_gaps_and_try_them_again(place, out):
    root = place("2024/sst_0228.nc", "2024/sst_0301.nc", "2024/sst_0302.nc")
    source = {"uri": root + "/{time:%Y}/sst_{time:%m%d}.nc", "from": "2024-02-28", "to": "2024-03-01"}
    manifest = run(source, out)
    assert contents(manifest) == ["2024/sst_0228.nc", "2024/sst_0301.nc"]
    assert manifest["warnings"] == [
        f"Gaps: 1 of 3 dated names do not exist, and the next run looks for them again: {root}/2024/sst_0229.nc"
    ]
    place("2024/sst_0229.nc")
    manifest = run(source | {"uri": root + "/{time:%Y}/sst_{time:%m%d}*"}, out)
    assert ("2024/sst_0229.nc" in contents(manifest), manifest["warnings"]) == (True, [])
    with pytest.raises(FirecubeError, match=r"None of the 31 dated names exists, from .*2023/sst_0101\.nc to"):
        run(source | {"from": "2023-01", "to": "2023-01"}, out)


def test_a_dated_name_tells_the_plugin_its_time(tmp_path, out):
    source = {"uri": f"{write(tmp_path, '2024010106.nc')}/{{time:%Y%m%d%H}}.nc", "from": "2024-01-01"}
    (item,) = run(source | {"to": "2024-01-01", "every": "6h"}, out, Describing)["metrics"]["items"]
    assert "'datetime': '2024-01-01T06:00:00Z'" in item


@pytest.mark.parametrize(
    ("codes", "period", "expected"),
    [
        ("%Y%m%d", ("2023-12-31", "2024-01-01"), "20231231 20240101"),
        ("%Y%m%d", ("20231231", "2024/1/1"), "20231231 20240101"),
        ("%Y-%j", ("2024-12-30T18:00", "2024"), "2024-365 2024-366"),
        ("%Y%m", ("2023-11-30", "2024-01-01"), "202311 202312 202401"),
        ("%Y", ("2022", "2023-01-01"), "2022 2023"),
        ("%d_%H", ("2024-01-01", "2024-01-01", "6H"), "01_00 01_06 01_12 01_18"),
        ("%d_%H", ("2024-01-01T03:00+02:00", "2024-01-01 07:00Z", "3 hours"), "01_01 01_04 01_07"),
        ("%H%M", ("2024-01-01T23", "2024-01-01", "30min"), "2300 2330"),
        ("%Y%m%d", ("2024-01-15", "2024-03", "1M"), "20240115 20240215 20240315"),
        ("%Y%m%d", ("2024-01-01", "2024-01-17", "8D"), "20240101 20240109 20240117"),
    ],
)
def test_periods(codes, period, expected):
    pattern = f"{{time:{codes}}}"
    assert [name_at(pattern, time) for time in Period(*period).times(pattern)] == expected.split()


def test_a_period_runs_to_now_and_a_sliding_one_keeps_its_times():
    before = datetime.now(UTC)
    times = list(Period("now-2D", None, "6h").times("{time:%d%H}"))
    assert len(times) == 9
    assert {(time.hour % 6, time.minute) for time in times} == {(0, 0)}
    assert before - timedelta(hours=6) < times[-1] <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-i x{time:%d}.nc", "Give --from"),
        ("-i x{time}.nc --from 2024", "strftime codes"),
        ("-i x.nc --from 2024", "--from needs a dated name"),
        ("-i x{time:%d}.nc --from 01/02/2024", "is not a time"),
        ("-i x{time:%d}.nc --from 2024-02-30", "is not a time"),
        ("-i x{time:%d}.nc --from 2024 --to 2023", "before it starts"),
        ("-i x{time:%d}.nc --from 2024 --every 1m", "15min"),
        ("-i x{time:%d}.nc --from 2024 --every 0D", "not a step"),
        ("-i x{time:%S}.nc --from 2020", "the limit is 1,000,000"),
        ("-i x --stac-search {}", "needs a stac:// source"),
        ('-i stac://127.0.0.1/collections/c --stac-search {"collections":["d"]}', "no key 'collections'"),
        ("-i stac://127.0.0.1/catalog.json", "stac://HOST/ROOT/collections/ID"),
        ("-i http://me:hunter2@127.0.0.1/a.nc", "must not hold credentials"),
        ("-i ftp://127.0.0.1/a.nc", "ftp:// is not supported"),
    ],
)
def test_a_wrong_source_is_a_usage_error(out, flags, message):
    result = invoke("ingest", "netcdf", *flags.split(), "-t", out)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert "hunter2" not in result.stderr


def test_files_of_another_kind_are_named_with_their_plugin(tmp_path, out):
    raw = write(tmp_path / "raw", "a.csv", "b.csv", "c.tif", "README")
    (warning,) = ingest("netcdf", raw, out)["warnings"]
    assert "(2 .csv, 1 without a suffix, 1 .tif). The plugin csv reads .csv files. The plugin geotiff reads" in warning
    assert """--input-filters '["*.csv"]'""" in warning
    assert contents(run(str(raw), out, input_filters=["*.csv"])) == ["a.csv", "b.csv"]


@pytest.fixture
def closed(monkeypatch):
    """Folders named `private` cannot be listed. Tests may run as root, whom no mode stops."""
    scandir = os.scandir

    def refusing(path="."):
        if str(path).endswith("/private"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)


@pytest.mark.usefixtures("closed")
@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("x.nc", os.mkfifo, "it is a pipe"),
        ("x.nc", lambda path: path.symlink_to(path), "link that leads nowhere"),
        ("x.nc", lambda path: path.symlink_to("gone"), "link that leads nowhere"),
        ("private", os.mkdir, "Permission denied"),
    ],
)
def test_what_is_no_readable_file_fails_by_name_and_can_be_skipped(tmp_path, out, name, make, cause):
    raw = write_days(tmp_path / "raw", range(2))
    expected = concatenated(raw)
    make(raw / name)
    (raw / "loop").symlink_to("loop")
    (raw / "up").symlink_to(raw)
    with pytest.raises(FirecubeError, match=f"{name}.*{cause}"):
        ingest("netcdf", raw, out)
    assert [each["file"] for each in ingest("netcdf", raw, out, on_error="skip")["skipped"]] == [str(raw / name)]
    assert_cube_equals(out, expected)
    assert ingest("netcdf", raw, out, input_filters=[f"!{name}"])["skipped"] == []


@pytest.mark.usefixtures("closed")
@pytest.mark.parametrize("pattern", ["!sub/private/*", "!*/private/*", "!*private*", "!private"])
def test_an_excluded_folder_need_not_be_readable(tmp_path, out, pattern):
    raw = write(tmp_path / "raw", "a.nc", "sub/private/b.nc")
    assert contents(run(str(raw), out, input_filters=[pattern])) == ["a.nc"]


def test_a_pipe_does_not_hang_a_plugin_that_opens_its_files_while_it_plans(tmp_path, out):
    raw = scanner_plugin.write_samples(tmp_path / "raw", [0, 1])
    os.mkfifo(pipe := raw / f"x{next(raw.iterdir()).suffix}")
    with pytest.raises(FirecubeError, match=f"{pipe.name}: it is a pipe"):
        ingest("scanner", raw, out)
    assert [each["file"] for each in ingest("scanner", raw, out, on_error="skip")["skipped"]] == [str(pipe)]
