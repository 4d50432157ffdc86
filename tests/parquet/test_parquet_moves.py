"""Which stored file, if any, a file at a new address is."""

import os
import re
import shutil

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from firecube.engine import commit
from firecube.errors import FirecubeError
from firecube.formats.parquet import files
from firecube.ingestor.api import TablePart
from support import ingest, invoke
from support.tables import read_dataset, table_plugin, write_texts


def days(first, end, line="2024-01-{day:02},{day}.50", header="date,v"):
    return "".join(f"{each}\n" for each in (header, *(line.format(day=day) for day in range(first, end))))


class Dataset:
    def __init__(self, folder):
        self.source, self.target = folder / "in", folder / "out"

    def write(self, **texts):
        write_texts(self.source, **texts)
        return self

    def remove(self, *names):
        for name in names:
            (self.source / f"{name}.csv").unlink()
        return self

    def move(self, how=shutil.move):
        how(self.source, moved := self.source.with_name(f"{self.source.name}2"))
        self.source = moved
        return self

    def append(self, source=None, plugin="csv", **options):
        options = {"parquet_append": True, "on_change": "replace"} | options
        return ingest(plugin, source or self.source, self.target, **options)

    def assert_holds(self, *spans):
        """The rows of `days`, for each first and end."""
        expected = sorted(day + 0.5 for span in spans for day in range(*span))
        assert sorted(read_dataset(self.target)["v"].to_pylist()) == expected
        assert not invoke("verify", self.target).exit_code


@pytest.fixture
def dataset(tmp_path):
    return Dataset(tmp_path)


@pytest.mark.parametrize("by_filter", [False, True])
def test_a_file_outside_the_run_keeps_its_rows(dataset, by_filter):
    dataset.write(bern=days(1, 3), oslo=days(1, 4))
    for name, other in (("bern", "oslo"), ("oslo", "bern")):
        dataset.append(input_filters=[f"!{other}*"]) if by_filter else dataset.append(dataset.source / f"{name}.csv")
    dataset.assert_holds((1, 3), (1, 4))


def test_a_file_outside_the_run_keeps_its_rows_in_a_bucket(dataset, bucket):
    uri = bucket.upload(dataset.write(bern=days(1, 3), oslo=days(1, 4)).source, "in")
    dataset.append(f"{uri}/bern.csv")
    dataset.append(f"{uri}/oslo.csv")
    dataset.assert_holds((1, 3), (1, 4))


def test_a_file_outside_the_run_keeps_its_rows_when_its_twin_grows(dataset):
    dataset.write(bern=days(1, 3), oslo=days(1, 3)).append(dataset.source / "bern.csv")
    dataset.append(dataset.source / "oslo.csv")
    dataset.write(oslo=days(1, 4)).append(dataset.source / "oslo.csv")
    dataset.assert_holds((1, 3), (1, 4))


@pytest.mark.parametrize("is_new", [False, True])
def test_a_namesake_of_a_file_that_still_exists_is_asked_about(dataset, is_new):
    old = dataset.write(rain=days(1, 3)).source
    dataset.append()
    with pytest.raises(FirecubeError, match=r"in2/rain\.csv may be \S+in/rain\.csv.*still exists.*remove it"):
        dataset.move(shutil.copytree).write(rain=days(1, 4)).append()
    if is_new:
        dataset.append(only_files="rain.csv", parquet_allow_repeats=True)
    else:
        shutil.rmtree(old)
    dataset.append()
    dataset.assert_holds((1, 4), *[(1, 3)] * is_new)


def test_a_copied_folder_takes_over_a_file_that_grew(dataset):
    dataset.write(a=days(1, 3), b=days(3, 5), c=days(5, 7)).append()
    dataset.move(shutil.copytree).write(c=days(5, 9)).append()
    dataset.assert_holds((1, 9))


@pytest.mark.parametrize(
    ("today", "options"),
    [(days(9, 11), {"settle_seconds": 600}), ("", {"on_error": "skip"}), (days(9, 11), {"input_filters": ["!to*"]})],
    ids=["young", "skipped", "filtered"],
)
def test_a_file_that_grew_and_was_rotated_is_known_while_its_successor_is_left_out(dataset, today, options):
    dataset.write(today=days(1, 6)).append()
    os.utime(dataset.write(d1=days(1, 9), today=today).source / "d1.csv", (1, 1))
    dataset.append(**options)
    dataset.assert_holds((1, 9))
    dataset.write(today=days(9, 12)).append()
    dataset.assert_holds((1, 12))


@pytest.mark.parametrize("first", [1, 4], ids=["another station", "rotated"])
def test_a_file_that_may_only_have_grown_keeps_its_rows_until_it_is_read(dataset, first):
    dataset.write(today=days(1, 3)).append()
    os.utime(dataset.write(d1=days(1, 4), today=days(first, 9)).source / "d1.csv", (1, 1))
    with pytest.raises(FirecubeError, match=r"d1\.csv may be \S+today\.csv.*A run that reads both"):
        dataset.append(settle_seconds=600)
    dataset.append()
    dataset.assert_holds((1, 4), (first, 9))


RESPELT = {
    "a new column": ("2024-01-{day:02},{day}.50,ok", "date,v,qc"),
    "reordered": ("{day}.50,2024-01-{day:02}", "v,date"),
    "numbers saved anew": ("2024-01-{day:02},{day}.5", "date,v"),
    "dates saved anew": ("{day:02}/01/2024,{day}.5", "date,v"),
}


@pytest.mark.parametrize("partition", [None, "month(date)"])
@pytest.mark.parametrize("how", RESPELT)
def test_a_renamed_file_is_known_by_its_values(dataset, how, partition):
    dataset.write(jan=days(10, 20), other=days(1, 3, *RESPELT["a new column"])).append(parquet_partition_by=partition)
    dataset.remove("jan").write(jan_v2=days(10, 20, *RESPELT[how])).append(parquet_partition_by=partition)
    assert sorted(pq.read_table(dataset.target)["v"].to_pylist()) == [day + 0.5 for day in (1, 2, *range(10, 20))]


@pytest.mark.parametrize("text", [days(1, 6), days(1, 6, "2024-01-{day:02},{day}.50,1", "date,v,m")])
def test_a_renamed_file_that_lacks_a_stored_column_is_asked_about(dataset, text):
    dataset.write(jan=days(1, 6, "2024-01-{day:02},{day}.50,1", "date,v,n")).append()
    with pytest.raises(FirecubeError, match=r"jan_v2\.csv may be \S+jan\.csv"):
        dataset.remove("jan").write(jan_v2=text).append()


def test_another_quantity_for_the_same_days_is_new(dataset):
    dataset.write(rain=days(1, 6)).append()
    dataset.remove("rain").write(wind=days(1, 6, "2024-01-{day:02},7", "date,wind")).append()
    assert len(read_dataset(dataset.target)) == 10


@pytest.mark.parametrize(("values", "rows"), [("1.5 NA 3 4 5 6", 7), ("1.5 7 8 9 10 11", 12)], ids=["grown", "new"])
def test_a_column_that_another_file_made_text_is_still_compared(dataset, values, rows):
    def table(values):
        return "n,v\n" + "".join(f"{number},{value}\n" for number, value in enumerate(values.split()))

    dataset.write(a=table("1.50 NA +3 4 5"), words="n,v\n9,dry\n").append()
    dataset.remove("a").write(b=table(values)).append()
    assert len(read_dataset(dataset.target)) == rows


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("options", [{"join_date_time": {"ts": ["d", "t"]}}, {"column_types": {"t": "text"}}], ids=str)
def test_a_folder_that_moves_as_the_options_change_is_not_stored_twice(dataset, how, options):
    columns = "2024-01-{day:02},1012,{day}.50", "d,t,v"
    dataset.write(a=days(1, 3, *columns), b=days(3, 5, *columns)).append()
    with pytest.raises(FirecubeError, match=r"in2/a\.csv seems to be .*other options.*on_change=replace"):
        dataset.move(how).append(on_change="refuse", **options)
    dataset.append(**options)
    dataset.assert_holds((1, 5))


def test_a_plugin_of_one_table_may_change_its_options_as_its_folder_moves(dataset):
    def build_dataset(self, group, batch, ctx):
        table = pa.concat_tables(pyarrow.csv.read_csv(ctx.materialize(item)) for item in batch.items)
        return table.append_column("unit", [[ctx.options["x_unit"]] * len(table)])

    plugin = table_plugin({}, build_dataset=build_dataset)
    dataset.write(a=days(1, 3), b=days(3, 5)).append(plugin=plugin, x_unit="mm")
    dataset.move().append(plugin=plugin, x_unit="cm")
    dataset.assert_holds((1, 5))


def test_the_same_text_under_another_header_replaces_nothing(dataset):
    dataset.write(rain=days(1, 3)).append()
    with pytest.raises(FirecubeError, match=r"snow\.csv may be \S+rain\.csv"):
        dataset.remove("rain").write(snow=days(1, 3, header="date,snow")).append()


def test_an_option_that_changes_no_row_needs_no_replacing(dataset):
    line = "{day:02}/01/2024,{day}.5"
    dataset.write(a=days(13, 14, line)).append()
    dataset.write(b=days(2, 3, line)).append(on_change="refuse", date_format="%d/%m/%Y")
    dataset.assert_holds((2, 3), (13, 14))
    with pytest.raises(FirecubeError, match=r"b\.csv is already .*other rows"):
        dataset.append(on_change="refuse", date_format="%m/%d/%Y", only_files="b.csv")


@pytest.mark.parametrize("how", [os.symlink, shutil.copy])
@pytest.mark.parametrize("is_seen", [True, False], ids=["passed over before", "new"])
def test_a_copy_stays_out_while_its_original_grows(dataset, how, is_seen):
    dataset.write(d1=days(1, 4)).append()
    how(dataset.source / "d1.csv", dataset.source / "latest.csv")
    if is_seen:
        dataset.append()
    for end in (6, 6, 8):
        assert "latest.csv, which repeats" in dataset.write(d1=days(1, end)).append()["warnings"][0]
        dataset.assert_holds((1, end))
    dataset.remove("latest").write(latest=days(8, 10)).append()
    dataset.assert_holds((1, 10))


def test_a_link_that_was_passed_over_may_lead_to_each_new_file(dataset):
    dataset.write(d1=days(1, 2)).append()
    for day in (1, 2, 3):
        dataset.write(**{f"d{day}": days(day, day + 1)})
        (link := dataset.source / "current.csv").unlink(missing_ok=True)
        link.symlink_to(f"d{day}.csv")
        dataset.append()
        dataset.assert_holds((1, day + 1))


@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_a_file_that_was_split_is_not_stored_twice(dataset, on_error):
    dataset.write(all=days(1, 21)).append()
    dataset.remove("all").write(**{f"p{first:02}": days(first, first + 4) for first in range(1, 21, 4)})
    with pytest.raises(FirecubeError, match=r"p01\.csv has the first rows of \S+all\.csv.*only the header"):
        dataset.append(on_error=on_error)
    dataset.write(all=days(1, 1)).append()
    dataset.assert_holds((1, 21))


@pytest.mark.parametrize("span", [(1, 4), (18, 21)])
def test_one_end_of_a_file_that_is_gone_is_asked_about(dataset, span):
    dataset.write(all=days(1, 21)).append()
    with pytest.raises(FirecubeError, match=r"piece\.csv may be \S+all\.csv"):
        dataset.remove("all").write(piece=days(*span)).append()


def test_a_file_whose_tables_differ_in_their_columns_is_known_when_it_grows(dataset, monkeypatch):
    tables = [pa.table({"v": [1.5, 2.5]}), pa.table({"v": [3.5], "qc": ["ok"]}), pa.table({"v": [4.5]})]

    def build_dataset(self, group, batch, ctx):
        return [TablePart(each, batch.items) for each in tables[: int(ctx.materialize(batch.items[0]).read_text())]]

    monkeypatch.setattr(files, "HELD_BYTES", 1)
    plugin = table_plugin({}, build_dataset=build_dataset)
    dataset.write(a="2").append(plugin=plugin)
    dataset.remove("a").write(b="3").append(plugin=plugin)
    dataset.assert_holds((1, 5))


@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize("other", ["dry", "7"])
def test_a_column_without_values_does_not_hide_a_file_that_grew(dataset, gap, other):
    line, header = "2024-01-{day:02},{day}.50,", "date,v,note"
    dataset.write(a=days(1, 3, line + gap, header), b=days(8, 9, line + other, header)).append()
    dataset.remove("a").write(c=days(1, 5, line + gap, header)).append()
    dataset.assert_holds((1, 5), (8, 9))


@pytest.mark.parametrize("first", [4, 1], ids=["other rows, so the copy is stored", "grown, so the copy stays out"])
def test_a_copy_whose_original_changed_in_a_run_without_it(dataset, first):
    dataset.write(today=days(1, 4)).append()
    dataset.write(d1=days(1, 4)).append()
    dataset.write(today=days(first, 6)).append(only_files="today.csv")
    dataset.append()
    dataset.assert_holds((1, 6))


def labelled(by_file):
    """A plugin that takes the station from an option, or else from the file's name."""

    def build_dataset(self, group, batch, ctx):
        (item,) = batch.items
        path = ctx.materialize(item)
        table, station = pyarrow.csv.read_csv(path), ctx.options.get("x_station", path.stem)
        table = table.append_column("station", [[station] * len(table)])
        part = TablePart(table, [item], parsed_from=[station.encode()], source_bytes=path.read_bytes())
        return [part] if by_file else table

    return table_plugin({}, build_dataset=build_dataset)


@pytest.mark.parametrize("by_file", [True, False])
def test_equal_bytes_under_another_name_are_new_if_the_name_gives_values(dataset, by_file):
    dataset.write(bern=days(1, 3)).append(plugin=labelled(by_file))
    dataset.remove("bern").write(oslo=days(1, 3)).append(plugin=labelled(by_file))
    dataset.assert_holds((1, 3), (1, 3))


def test_stations_with_options_of_their_own_may_have_equal_files(dataset):
    for day in (1, 2):
        for station, shift in (("bern", 0), ("oslo", 10 * (day == 1))):
            dataset.source = dataset.source.with_name(station)
            dataset.write(**{f"d{day}": days(day + shift, day + shift + 1)})
            dataset.append(plugin=labelled(True), x_station=station)
    dataset.assert_holds((1, 3), (2, 3), (11, 12))


@pytest.mark.parametrize("name", ["bern", "oslo"], ids=["one that still exists", "one of another name"])
def test_equal_bytes_under_other_options_do_not_replace(dataset, name):
    dataset.write(bern=days(1, 3)).append(plugin=labelled(True), x_station="bern")
    if name == "oslo":
        dataset.remove("bern")
    dataset.source = dataset.source.with_name("oslo")
    with pytest.raises(FirecubeError, match=r"oslo/\w+\.csv may be \S+in/bern\.csv"):
        dataset.write(**{name: days(1, 3)}).append(plugin=labelled(True), x_station="oslo")


def test_a_part_is_fetched_once_for_all_the_files_that_are_compared_with_it(dataset, monkeypatch):
    dataset.write(**{f"d{day}": days(day, day + 1) for day in range(10, 20)}).append(pipeline_batch_size=10)
    fetched, real = [], files.opened
    monkeypatch.setattr(files, "opened", lambda data: fetched.append(data) or real(data))
    dataset.move().write(**{f"d{day}": days(day, day + 2) for day in range(10, 20)}).append(pipeline_batch_size=10)
    dataset.assert_holds((10, 20), (11, 21))
    assert len(fetched) < 10


def stations(count, rows=3, name="s{:02}"):
    """All begin with the same two rows."""
    return {name.format(n): days(1, 3) + "".join(f"2024-02-01,{n}{row}.5\n" for row in range(rows)) for n in count}


@pytest.mark.parametrize("name", ["s{:02}", "s{:02}_v2", "old_s{:02}"])
def test_files_that_all_begin_alike_are_each_known_when_they_move_and_grow(dataset, name):
    dataset.write(**stations(range(10, 40))).append()
    dataset.remove(*stations(range(10, 40))).move().write(**stations(range(10, 40, 4), 4, name)).append()
    assert len(read_dataset(dataset.target)) == 30 * 5 + 8


@pytest.mark.parametrize("is_gone", [True, False])
def test_the_work_for_a_new_file_does_not_grow_with_the_stored_ones(dataset, monkeypatch, is_gone):
    dataset.write(**stations(range(10, 70)), **{f"e{n}": days(1, 1) for n in range(60)}).append()
    calls = []
    for owner, name in ((commit, "look_up"), (files.RowReader, "tables")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, real=real, name=name: calls.append(name) or real(*args))
    if is_gone:
        shutil.rmtree(dataset.source)
    dataset.source = dataset.source.with_name("next")
    dataset.write(**stations([70]), empty=days(1, 1)).append()
    assert len(read_dataset(dataset.target)) == 61 * 5
    assert calls.count("look_up") < 10
    assert calls.count("tables") < 200


@pytest.mark.parametrize("first", [1, 4], ids=["grown", "rotated"])
def test_a_copy_shows_whether_a_file_that_was_stored_in_a_batch_has_grown(dataset, first):
    def build_dataset(self, group, batch, ctx):
        return pa.concat_tables(pyarrow.csv.read_csv(ctx.materialize(item)) for item in batch.items)

    plugin = table_plugin({}, build_dataset=build_dataset)
    dataset.write(a=days(1, 4), b=days(8, 9)).append(plugin=plugin, pipeline_batch_size=2)
    for _ in range(2):
        dataset.write(a=days(first, 6), copy=days(1, 4)).append(plugin=plugin, pipeline_batch_size=1)
        dataset.assert_holds((1, 6), (8, 9))


@pytest.mark.parametrize("how", [os.symlink, shutil.copy])
def test_a_file_that_was_stored_first_may_go_on_to_repeat_each_new_one(dataset, how):
    dataset.write(latest=days(1, 2)).append()
    dataset.write(d1=days(1, 2))
    for day in range(2, 7):
        dataset.remove("latest").write(**{f"d{day}": days(day, day + 1)})
        how(dataset.source / f"d{day}.csv", dataset.source / "latest.csv")
        dataset.append()
        dataset.assert_holds((1, day + 1))
    dataset.remove("latest").append()
    dataset.assert_holds((1, 7))


def test_a_file_that_is_copied_to_an_archive_each_day_is_stored_once(dataset):
    dataset.write(latest=days(1, 2)).append()
    for day in range(2, 7):
        dataset.write(**dict.fromkeys(("latest", f"d{day}"), days(day, day + 1))).append()
        dataset.assert_holds((2, day + 1))


def test_a_rotated_file_is_not_called_a_copy(dataset):
    dataset.write(today=days(1, 3)).append()
    [warning] = dataset.write(d1=days(1, 3), today=days(3, 5)).append()["warnings"]
    assert re.search(r"earlier name, such as \S+d1\.csv, which holds what \S+today\.csv did\.$", warning)
    dataset.assert_holds((1, 5))


@pytest.mark.parametrize("leaving_out", [{"settle_seconds": 600}, {"only_files": "b.csv"}])
def test_a_changed_file_that_is_left_out_cannot_give_its_text(dataset, leaving_out):
    dataset.write(today="id\n1312\n").append()
    os.utime(dataset.write(today="id\n1312\n7\n", b="id\n0034\n").source / "b.csv", (0, 0))
    with pytest.raises(FirecubeError, match=r"have changed since.*: \S+today\.csv\..*older than settle_seconds"):
        dataset.append(**leaving_out)
    dataset.append()
    assert sorted(read_dataset(dataset.target)["id"].to_pylist()) == ["0034", "1312", "7"]


@pytest.mark.parametrize("option", [{"parquet_partition_by": "day(date)"}, {"parquet_geometry": ["v", "w"]}])
def test_another_layout_is_refused_though_no_file_is_new(dataset, option):
    dataset.write(a=days(1, 3)).append()
    with pytest.raises(FirecubeError, match=rf"has {next(iter(option))}=\[\], and this run"):
        dataset.append(**option)
    dataset.append()
    dataset.assert_holds((1, 3))


SCHEDULES = {
    "a link to a file that rotates": ("today=1", "latest=1", "d1=1 today=2 latest=2", "d2=2 today=3 latest=3", "123"),
    "an archive in a folder": ("latest=1", "old/d1=1 old/d2=2 latest=2", "old/d3=3 latest=3", "123"),
    "a link to a file that repeats a new one": ("today=1", "latest=1", "d1=1 d2=2 today=2 latest=2", "12"),
    "a station that equals a new file": ("x/today=1", "x/d1=1 x/today=2 y/d2=2", "x/d2=2 x/today=3", "1223"),
    "a station that equals a changed file": ("x/today=1 y/today=2", "x/d1=1 x/today=3 y/today=3", "133"),
    "a copy that outlasts its original": ("d1=1", "latest=1", "d1=", "latest=2 d2=2", "d2=", "latest=3", "123"),
    "a copy that grows once it is alone": ("d1=1", "latest=1", "d1=", "latest=12", "12"),
    "a copy whose original comes back anew": ("today=1", "d1=1", "today=", "today=2", "12"),
}
"""The days that files get before each run, or none if they go; and then the days that the dataset has."""


@pytest.mark.parametrize("name", SCHEDULES)
def test_each_day_is_stored_as_often_as_it_was_measured(dataset, name):
    *runs, expected = SCHEDULES[name]
    for moment, changes in enumerate(runs):
        for file, digits in (each.split("=") for each in changes.split()):
            (path := dataset.source / f"{file}.csv").parent.mkdir(parents=True, exist_ok=True)
            if digits:
                path.write_text(days(int(digits[0]), int(digits[-1]) + 1))
                os.utime(path, (moment, moment))
            else:
                path.unlink()
        dataset.append()
    dataset.assert_holds(*((int(day), int(day) + 1) for day in expected))
