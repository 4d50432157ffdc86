"""Files that are touched, moved, grown and corrected between appends."""

import gzip
import os
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from firecube.errors import FirecubeError
from firecube.formats.parquet import files
from firecube.ingestor.api import TablePart
from support import ingest, invoke, snapshot
from support.tables import parts_of, read_dataset, table_plugin, write_texts


def one_table(self, group, batch, ctx):
    return pa.concat_tables(pyarrow.csv.read_csv(ctx.materialize(item)) for item in batch.items)


ONE_TABLE = table_plugin({}, build_dataset=one_table, source_suffixes=(".csv", ".gz"))


class Dataset:
    def __init__(self, folder, plugin):
        self.plugin, self.target = plugin, folder / "out"
        self.source = write_texts(folder / "in", a="v\n1\n2\n", b="v\n3\n", c="v\n4\n")
        self.append()

    def append(self, **options):
        return ingest(self.plugin, self.source, self.target, parquet_append=True, **options)

    def write(self, **texts):
        write_texts(self.source, **texts)
        return self

    def move(self, how=shutil.move):
        how(self.source, moved := self.source.with_name(f"{self.source.name}2"))
        self.source = moved
        return self

    def assert_holds(self, *values):
        assert sorted(read_dataset(self.target)["v"].to_pylist()) == list(values)
        assert not invoke("verify", self.target).exit_code
        before = snapshot(self.target, records=True)
        self.append()
        assert snapshot(self.target, records=True) == before


@pytest.fixture(params=["csv", ONE_TABLE], ids=["by file", "by batch"])
def dataset(request, tmp_path):
    return Dataset(tmp_path, request.param)


@pytest.fixture
def by_file(tmp_path):
    return Dataset(tmp_path, "csv")


def copy_anew(old, new):
    shutil.copytree(old, new, copy_function=shutil.copy)


def test_a_touched_file_is_passed_over(dataset):
    before = snapshot(dataset.target)
    os.utime(dataset.source / "b.csv", (1, 1))
    metrics = dataset.write(d="v\n5\n").append()["metrics"]
    assert (metrics["rows"], metrics["files_recognised"]) == (1, 1)
    assert before.items() < snapshot(dataset.target).items()
    dataset.assert_holds(1, 2, 3, 4, 5)


@pytest.mark.parametrize("how", [shutil.move, copy_anew])
def test_a_moved_source_is_passed_over_and_followed(dataset, how):
    assert not dataset.move(how).write(aa="v\n5\n").append(pipeline_batch_size=2)["warnings"]
    dataset.assert_holds(1, 2, 3, 4, 5)
    dataset.write(b="v\n30\n").append(on_change="replace")
    dataset.assert_holds(1, 2, 4, 5, 30)


def test_a_source_that_moves_back_is_followed(dataset):
    first = dataset.source
    dataset.move().append()
    dataset.source = dataset.source.rename(first)
    dataset.append()
    dataset.write(b="v\n30\n").append(on_change="replace")
    dataset.assert_holds(1, 2, 4, 30)


def test_a_changed_file_is_replaced_only_on_request(dataset):
    with pytest.raises(FirecubeError, match=r"a\.csv is already in the dataset, and has changed.*on_change=replace"):
        dataset.write(a="v\n1\n2\n2\n").append()
    metrics = dataset.append(on_change="replace")["metrics"]
    assert (metrics["rows"], metrics["files_replaced"]) == (3, 1)
    dataset.assert_holds(1, 2, 2, 3, 4)


def test_replacing_needs_no_other_file(by_file):
    for name in ("a.csv", "c.csv"):
        (by_file.source / name).unlink()
    by_file.write(b="v\n").append(on_change="replace")
    by_file.assert_holds(1, 2, 4)


def test_replacing_a_file_of_one_table_needs_the_others_by_name(tmp_path):
    dataset = Dataset(tmp_path, ONE_TABLE)
    (dataset.source / "a.csv").unlink()
    with pytest.raises(FirecubeError, match=r"b\.csv cannot be told from.*are gone.*: \S+a\.csv\. Put back"):
        dataset.write(b="v\n30\n").append(on_change="replace")
    dataset.write(a="v\n1\n2\n").append(on_change="replace")
    dataset.assert_holds(1, 2, 4, 30)


def test_a_rotated_file_loses_nothing_and_needs_no_option(dataset):
    (dataset.source / "c.csv").rename(dataset.source / "yesterday.csv")
    dataset.write(c="v\n5\n").append()
    dataset.assert_holds(1, 2, 3, 4, 5)


def test_a_copy_is_stored_only_on_request(dataset):
    (warning,) = dataset.write(again="v\n3\n").append()["warnings"]
    assert "again.csv, which repeats" in warning
    assert len(read_dataset(dataset.target)) == 4
    dataset.append(parquet_allow_repeats=True)
    dataset.assert_holds(1, 2, 3, 3, 4)


def test_a_copy_keeps_the_rows_when_its_original_changes(dataset):
    dataset.write(again="v\n3\n").append()
    dataset.write(b="v\n30\n").append()
    dataset.assert_holds(1, 2, 3, 4, 30)


def test_a_file_that_was_compressed_is_passed_over(by_file):
    (by_file.source / "b.csv.gz").write_bytes(gzip.compress((by_file.source / "b.csv").read_bytes()))
    (by_file.source / "b.csv").unlink()
    by_file.append()
    by_file.assert_holds(1, 2, 3, 4)


def test_a_file_that_grew_and_was_renamed_is_known_by_its_rows(by_file):
    (by_file.source / "a.csv").unlink()
    with pytest.raises(FirecubeError, match=r"done\.csv seems to be \S+a\.csv, moved and changed"):
        by_file.write(done="v\n1\n2\n2.5\n").append()
    by_file.append(on_change="replace")
    by_file.assert_holds(1, 2, 2.5, 3, 4)


def test_a_new_file_that_only_begins_alike_replaces_nothing(by_file):
    (by_file.source / "a.csv").unlink()
    by_file.write(next="v\n1\n7\n8\n").append(on_change="replace")
    by_file.assert_holds(1, 1, 2, 3, 4, 7, 8)


@pytest.mark.parametrize(
    ("name", "values"),
    [("renamed", (11, 20, 30, 40, 50)), ("renamed", (10, 20, 31, 40, 51)), ("old/d", (11, 21, 31, 41, 51))],
    ids=["the first row", "the middle and the last", "every row"],
)
def test_a_file_that_was_moved_and_corrected_is_not_stored_twice(by_file, name, values):
    def table(values):
        return "day,v\n" + "".join(f"2024-01-0{day},{value}\n" for day, value in enumerate(values, 1))

    by_file.write(d=table((10, 20, 30, 40, 50))).append()
    old, new = by_file.source / "d.csv", by_file.source / f"{name}.csv"
    new.parent.mkdir(exist_ok=True)
    old.rename(new).write_text(table(values))
    with pytest.raises(FirecubeError, match=rf"{name}\.csv may be \S+in/d\.csv, moved and changed.*its old path"):
        by_file.append(on_change="replace")
    new.rename(old)
    by_file.append(on_change="replace")
    old.rename(new)
    by_file.append()
    by_file.assert_holds(1, 2, 3, 4, *values)


def test_a_namesake_with_other_times_is_new(by_file):
    for month, value in (("01", 5), ("02", 6)):
        shutil.rmtree(by_file.source)
        write_texts(by_file.source / month, data=f"day,v\n2024-{month}-01,{value}\n")
        by_file.append()
    by_file.assert_holds(1, 2, 3, 4, 5, 6)


def test_stations_that_take_turns_in_an_emptied_inbox_are_asked_about_once(by_file):
    def deliver(station, day, value):
        shutil.rmtree(by_file.source)
        write_texts(by_file.source / station, **{f"day{day}": f"day,v\n2024-01-0{day},{value}\n"})
        return by_file

    deliver("bern", 1, 5).append()
    with pytest.raises(FirecubeError, match=r"oslo/day1\.csv may be.*parquet_allow_repeats"):
        deliver("oslo", 1, 6).append()
    by_file.append(only_files="day1.csv", parquet_allow_repeats=True)
    deliver("bern", 2, 7).append()
    deliver("oslo", 2, 8).append()
    by_file.assert_holds(1, 2, 3, 4, 5, 6, 7, 8)


def test_a_file_that_was_corrected_as_its_folder_moved_is_known_by_the_others(dataset):
    dataset.move().write(b="v\n30\n").append(on_change="replace")
    dataset.assert_holds(1, 2, 4, 30)


def test_a_folder_that_only_shares_a_file_replaces_nothing(by_file):
    by_file.move(copy_anew).write(a="v\n10\n", b="v\n30\n")
    with pytest.raises(FirecubeError, match=r"in2/a\.csv may be \S+in/a\.csv.*parquet_allow_repeats"):
        by_file.append(on_change="replace")
    by_file.append(parquet_allow_repeats=True)
    by_file.assert_holds(1, 2, 3, 4, 4, 10, 30)


def test_equal_bytes_that_give_other_rows_are_stored(tmp_path):
    plugin = table_plugin({"a": pa.table({"v": [1]}), "b": pa.table({"v": [2]})})
    for name in "ab":
        ingest(plugin, write_texts(tmp_path / name, **{name: "-"}), tmp_path / "out", parquet_append=True)
    assert read_dataset(tmp_path / "out")["v"].to_pylist() == [1, 2]


def test_other_options_replace_only_the_rows_that_they_change(by_file):
    before = snapshot(by_file.target)
    by_file.append(delimiter=",")
    assert snapshot(by_file.target) == before
    by_file.append(column_types={"v": "text"}, on_change="replace")
    assert read_dataset(by_file.target)["v"].to_pylist() == ["1", "2", "3", "4"]
    by_file.append(on_change="replace")
    by_file.assert_holds(1, 2, 3, 4)


def test_force_reingest_replaces_with_on_change(dataset):
    before = parts_of(dataset.target)
    dataset.append(force_reingest=True, on_change="replace")
    assert not set(before) & set(parts_of(dataset.target))
    dataset.assert_holds(1, 2, 3, 4)


def test_text_stays_if_the_files_that_would_undo_it_are_gone(by_file):
    by_file.write(d="v\ndry\n").append()
    (by_file.source / "a.csv").unlink()
    (warning,) = by_file.write(d="v\n5.50\n").append(on_change="replace")["warnings"]
    assert "'v' stays text" in warning
    assert "a.csv" in warning
    by_file.assert_holds("1", "2", "3", "4", "5.50")


def test_a_plugins_own_paths_survive_replacing_and_compacting(tmp_path):
    def output_relpath(self, group, batch, ctx):
        return f"{ctx.materialize(batch.items[0]).stem}.parquet"

    source, target = write_texts(tmp_path / "in", a="v\n1\n", b="v\n2\n"), tmp_path / "out"
    plugin = table_plugin({}, build_dataset=one_table, output_relpath=output_relpath)
    options = {"parquet_append": True, "on_change": "replace", "pipeline_batch_size": 1}
    ingest(plugin, source, target, **options)
    ingest(plugin, write_texts(source, b="v\n20\n"), target, **options)
    assert parts_of(target) == ["a.parquet", "b.parquet"]
    invoke("compact", target)
    ingest(plugin, write_texts(source, b="v\n200\n"), target, **options)
    assert parts_of(target) == ["a.parquet", "b_00001.parquet"]
    assert read_dataset(target)["v"].to_pylist() == [1, 200]


def test_daily_parts_are_merged_within_partitions_and_keep_their_files(tmp_path):
    source, target = tmp_path / "in", tmp_path / "out"
    options = {"parquet_append": True, "parquet_partition_by": "p", "pipeline_batch_size": 1}
    ingest("csv", write_texts(source, **{f"d{n}": f"p,v\nx,{n}\ny,{n}\n" for n in range(5)}), target, **options)
    rows = pq.read_table(target)
    assert invoke("compact", target).output == "Merged 10 parts into 2.\n"
    assert pq.read_table(target).equals(rows)
    assert "Nothing to merge" in invoke("compact", target).output
    assert ingest("csv", source, target, **options)["files"] == 0
    (target / "p=y/part-csv_batch_0000.parquet").unlink()
    assert all(f"d{n}.csv" in invoke("verify", target).output for n in range(5))
    ingest("csv", source, target, **options)
    assert pq.read_table(target).equals(rows)


def test_compact_respects_the_part_size_and_a_writers_own_metadata(tmp_path):
    def write_parquet(self, dataset, *, output_path, **given):
        table = dataset.replace_schema_metadata({"orbit": str(dataset["v"][0])})
        pq.write_table(table, output_path, compression="none", use_dictionary=False)
        return len(table)

    tables = {name: pa.table({"v": [7] * 50_000}) for name in "abcd"} | {"e": pa.table({"v": [8]})}
    source = write_texts(tmp_path / "in", **dict.fromkeys(tables, "-"))
    ingest(table_plugin(tables, write_parquet=write_parquet), source, tmp_path / "out", pipeline_batch_size=1)
    assert "5 parts into 3" in invoke("compact", tmp_path / "out", "--part-size", 1).output
    orbits = [pq.read_schema(tmp_path / "out" / part).metadata[b"orbit"] for part in parts_of(tmp_path / "out")]
    assert orbits == [b"7", b"7", b"8"]


def test_compact_refuses_what_is_no_dataset(tmp_path):
    assert "never written" in invoke("compact", write_texts(tmp_path / "in", a="v\n1\n")).output


def test_a_bucket_that_was_copied_is_passed_over(bucket, tmp_path):
    source = write_texts(tmp_path / "in", a="v\n1\n", b="v\n2\n")
    ingest(ONE_TABLE, bucket.upload(source, "first"), tmp_path / "out")
    ingest(ONE_TABLE, bucket.upload(write_texts(source, c="v\n3\n"), "second"), tmp_path / "out", parquet_append=True)
    assert read_dataset(tmp_path / "out")["v"].to_pylist() == [1, 2, 3]


def test_force_reingest_follows_a_moved_source_and_stores_no_copy(dataset):
    dataset.move(copy_anew).write(copy="v\n3\n").append(force_reingest=True, on_change="replace")
    (dataset.source / "copy.csv").unlink()
    dataset.assert_holds(1, 2, 3, 4)


def test_restoring_a_part_stores_no_copy(dataset):
    dataset.write(copy="v\n3\n").append()
    (dataset.target / parts_of(dataset.target)[0]).unlink()
    dataset.append()
    (dataset.source / "copy.csv").unlink()
    dataset.assert_holds(1, 2, 3, 4)


@pytest.mark.parametrize("options", [{"on_error": "skip"}, {"settle_seconds": 600}], ids=str)
def test_a_corrected_file_that_was_left_out_as_its_folder_moved_is_known_later(dataset, options):
    dataset.move().write(b="v\n30\n")
    for name in ("a.csv", "c.csv"):
        os.utime(dataset.source / name, (1, 1))
    dataset.append(**options)
    with pytest.raises(FirecubeError, match=r"in2/b\.csv seems to be \S+in/b\.csv"):
        dataset.append()
    dataset.append(on_change="replace")
    dataset.assert_holds(1, 2, 4, 30)


def test_a_file_that_was_renamed_and_corrected_is_not_taken_for_new(by_file):
    by_file.write(d="v\n5\n6\n7\n8\n").append()
    (by_file.source / "d.csv").unlink()
    with pytest.raises(FirecubeError, match=r"d_v2\.csv may be \S+d\.csv.*from its old path"):
        by_file.write(d_v2="v\n5\n7\n8.5\n").append(on_change="replace")
    old = (by_file.source / "d_v2.csv").rename(by_file.source / "d.csv")
    by_file.append(on_change="replace")
    old.rename(by_file.source / "d_v2.csv")
    by_file.append()
    by_file.assert_holds(1, 2, 3, 4, 5, 7, 8.5)


def test_an_unclear_file_is_stored_as_new_without_those_that_moved_with_it(by_file):
    by_file.write(d="v\n5\n6\n7\n").append()
    (by_file.move().source / "d.csv").unlink()
    with pytest.raises(FirecubeError, match=r"e\.csv may be.*only_files set to it and parquet_allow_repeats"):
        by_file.write(e="v\n5\n6\n8\n").append()
    by_file.append(only_files="e.csv", parquet_allow_repeats=True)
    by_file.append()
    by_file.assert_holds(1, 2, 3, 4, 5, 5, 6, 6, 7, 8)


def test_compact_keeps_the_order_of_a_file_in_several_parts(tmp_path):
    long = pa.table({"v": np.random.default_rng(0).random(100_000)})
    tables = {"a": [pa.table({"v": [-1.0]})], "b": [long, long[:1]], "c": [pa.table({"v": [-2.0]})]}

    def build_dataset(self, group, batch, ctx):
        return [TablePart(each, batch.items) for each in tables[ctx.materialize(batch.items[0]).stem]]

    source, target = write_texts(tmp_path / "in", **dict.fromkeys(tables, "-")), tmp_path / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "HELD_BYTES", long.nbytes)
        ingest(table_plugin({}, build_dataset=build_dataset), source, target, pipeline_batch_size=1)
    rows = pq.read_table(target)
    assert "4 parts into 3" in invoke("compact", target, "--part-size", 1).output
    assert pq.read_table(target).equals(rows)


def test_a_file_is_not_read_again_under_options_that_are_not_its_own(tmp_path):
    source, target = write_texts(tmp_path / "in", a="t,v\n01/02/2024,1.50\n"), tmp_path / "out"
    ingest("csv", source, target, date_format="%d/%m/%Y")
    write_texts(source, b="t,v\n03/04/2024,dry\n")
    with pytest.raises(FirecubeError, match=r"under other options: .*a\.csv"):
        ingest("csv", source, target, parquet_append=True, date_format="%m/%d/%Y", only_files=["b.csv"])
    assert str(read_dataset(target)["t"][0]) == "2024-02-01"


def test_a_broken_file_of_the_same_table_holds_up_only_the_replacement(tmp_path):
    dataset = Dataset(tmp_path, ONE_TABLE).write(a="v\n1\n2\n5\n", b="", d="v\n6\n")
    skipped = dataset.append(on_change="replace", on_error="skip")["skipped"]
    assert sorted(os.path.basename(each["file"]) for each in skipped) == ["a.csv", "b.csv"]
    assert sorted(read_dataset(dataset.target)["v"].to_pylist()) == [1, 2, 3, 4, 6]


@pytest.mark.parametrize(("rest", "other"), [("3\n4\n5\n", "b"), ("30\n4\n", "c")], ids=["grown", "corrected"])
def test_files_that_were_joined_into_one_are_not_stored_twice(by_file, rest, other):
    for name in "abc":
        (by_file.source / f"{name}.csv").unlink()
    with pytest.raises(FirecubeError, match=rf"all\.csv begins with .*a\.csv.*{other}\.csv too"):
        by_file.write(all=f"v\n1\n2\n{rest}").append(on_change="replace")


def test_a_file_that_grows_under_new_names_is_not_joined_with_a_like_one_that_is_gone(tmp_path):
    source = write_texts(tmp_path / "in", a3="day,rain\n1,0\n2,0\n3,0\n", b3="day,rain\n1,0\n2,0\n3,7\n")
    ingest("csv", source, tmp_path / "out")
    (source / "b3.csv").unlink()
    (source / "a3.csv").unlink()
    write_texts(source, a4="day,rain\n1,0\n2,0\n3,0\n4,5\n")
    ingest("csv", source, tmp_path / "out", parquet_append=True, on_change="replace")
    assert sorted(read_dataset(tmp_path / "out")["rain"].to_pylist()) == [0, 0, 0, 0, 0, 5, 7]


@pytest.mark.parametrize(("typed", "other"), [("TRUE", "maybe"), ("+1", "x"), ("15/01/2024", "7")])
def test_a_folder_keeps_text_as_it_was_typed(tmp_path, typed, other):
    source, target = write_texts(tmp_path / "in", a=f"k,v\n{typed},1\n"), tmp_path / "out"
    options = {"parquet_partition_by": "k", "parquet_append": True, "on_change": "replace"}
    ingest("csv", source, target, **options)
    with pytest.raises(FirecubeError, match=r"a\.csv: .*b\.csv has \w+ in the column 'k'.*column_types"):
        ingest("csv", write_texts(source, b=f"k,v\n{other},5\n"), target, **options)
    ingest("csv", source, target, column_types={"k": "text"}, **options)
    assert pq.read_table(target).sort_by("v").to_pydict() == {"v": [1, 5], "k": [typed, other]}


def test_a_dataset_without_parts_is_sound(tmp_path):
    ingest("csv", write_texts(tmp_path / "in", a="k,v\n"), tmp_path / "out", parquet_partition_by="k")
    assert not invoke("verify", tmp_path / "out").exit_code


def test_parts_with_more_categories_together_than_each_can_number_are_merged(tmp_path):
    names = {stem: [f"{stem}{number}" for number in range(100)] for stem in "ab"}
    frames = {
        stem: pd.DataFrame({"k": pd.Categorical(own, own[::-1], ordered=True), "n": pd.array([None] * 100, "Int64")})
        for stem, own in names.items()
    }
    target = tmp_path / "out"
    ingest(table_plugin(frames), write_texts(tmp_path / "in", a="a", b="b"), target, pipeline_batch_size=1)
    first = pd.read_parquet(target / parts_of(target)[0])
    assert (list(first["k"].cat.categories), first["n"].dtype) == (names["a"][::-1], "Int64")
    assert not invoke("compact", target).exit_code
    assert len(parts_of(target)) == 1
    assert pq.read_table(target)["k"].to_pylist() == names["a"] + names["b"]
