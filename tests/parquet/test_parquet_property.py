"""However a source changes between appends, the dataset is what one run over its files gives."""

import itertools
import os
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from firecube.formats.parquet import files
from firecube.readers.csv import cells
from support import ingest, invoke
from support.tables import parts_of

SPELLINGS = [["1", "+2", "-30"], ["1.50", "2"], ["0034", "7"], ["NA", ""], ["true", "NA"], ["dry", "NA"], [""]]
SPELLINGS += [["2024-01-02"], ["2024-01-02 10:00"], ["9007199254740993", "1"]]
CHANGES = ["add", "add", "grow", "grow", "correct", "retype", "columns", "touch", "rename", "rotate", "empty"]
CHANGES += ["export"]


class Archive:
    """Each row has a number of its own, by which it is found again."""

    def __init__(self, folder, seed):
        self.folder, self.random, self.numbers = folder / "in", random.Random(seed), itertools.count(1)
        self.folder.mkdir()
        self.tables = {}

    def row(self, columns):
        number, choose = next(self.numbers), self.random.choice
        return {"n": str(number), "day": f"2024-01-0{choose('123')}"} | {c: choose(s) for c, s in columns.items()}

    def spelling(self):
        return self.random.choice(SPELLINGS[: self.random.choice([2, 4, None])])

    def save(self, name, columns, rows):
        self.tables[name] = columns, rows
        names = ["n", "day", *columns]
        lines = [names, *([row.get(each, "") for each in names] for row in rows)]
        (self.folder / name).write_text("".join(",".join(line) + "\n" for line in lines))
        self.touch(name)

    def touch(self, name):
        os.utime(self.folder / name, (moment := next(self.numbers), moment))

    def add(self, name=None):
        columns = {each: self.spelling() for each in self.random.sample("uvw", self.random.randint(1, 2))}
        rows = [self.row(columns) for _ in range(self.random.choice([0, 1, 3, 12]))]
        self.save(name or f"{next(self.numbers)}.csv", columns, rows)

    def change(self, how, name):
        columns, rows = self.tables[name]
        match how:
            case "add":
                self.add()
            case "grow":
                self.save(name, columns, [*rows, self.row(columns), self.row(columns)])
            case "correct":
                self.save(name, columns, [self.row(columns), *rows[1:]])
            case "retype" | "columns":
                columns = (columns if how == "retype" else {}) | {self.random.choice("uvw"): self.spelling()}
                self.save(name, columns, [self.row(columns) | {"n": row["n"]} for row in rows])
            case "empty":
                self.save(name, columns, [])
            case "export":  # Under a new name, with its columns in another order and maybe one more.
                (self.folder / name).unlink()
                del self.tables[name]
                added = {} if "x" in columns else {"x": self.spelling()}
                rows = [self.row(added) | row for row in rows]
                self.save(
                    f"{next(self.numbers)}.csv" if rows else name, dict(reversed((columns | added).items())), rows
                )
            case "touch":
                self.touch(name)
            case "rename" | "rotate":
                (self.folder / name).rename(self.folder / (new := f"{next(self.numbers)}.csv"))
                self.tables[new] = self.tables.pop(name)
                if how == "rotate":
                    self.add(name)

    def step(self):
        if self.random.random() < 0.2:
            copy = self.random.choice([shutil.copy, shutil.copy2])
            new = self.folder.with_name(f"in{next(self.numbers)}")
            old, self.folder = self.folder, shutil.copytree(self.folder, new, copy_function=copy)
            filled = [name for name, (_, rows) in self.tables.items() if rows]
            if len(filled) < 3:  # Too few to tell a copy of the folder from another station's.
                shutil.rmtree(old)
            for name in self.random.sample(filled, min(len(filled), 1)):
                self.change("grow", name)
        else:
            for name in self.random.sample(sorted(self.tables), 2):
                self.change(self.random.choice(CHANGES), name)


def rows_of(target):
    if not (parts := parts_of(target)):
        return pa.table({"n": []})
    assert len({tuple(pq.read_schema(target / part).remove_metadata()) for part in parts}) == 1
    table = pq.read_table(target, use_threads=False)
    folders = [name for name in table.column_names if name not in pq.read_schema(target / parts[0]).names]
    for name in folders:
        table = table.set_column(table.column_names.index(name), name, table[name].cast("string"))
    return table.sort_by("n")


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))])
def test_appends_and_compactions_equal_one_fresh_run(tmp_path, monkeypatch, seed):
    archive, target = Archive(tmp_path, seed), tmp_path / "out"
    options = {"parquet_partition_by": [None, "day", "day(day)"][seed % 3], "skip_footer": 0}
    if seed % 2:  # Files of several blocks and parts.
        monkeypatch.setattr(cells, "BLOCK_BYTES", 100)
        monkeypatch.setattr(cells, "_LINE_BYTES", 50)
        monkeypatch.setattr(files, "HELD_BYTES", 500)
    archive.add()
    archive.add()
    for step in range(10):
        size = archive.random.choice([1, 2, 10])
        ingest(
            "csv", archive.folder, target, parquet_append=True, on_change="replace", pipeline_batch_size=size, **options
        )
        if archive.random.random() < 0.4:
            assert not invoke("compact", target).exit_code
        ingest("csv", archive.folder, tmp_path / f"fresh{step}", **options)
        stored = rows_of(target)
        assert stored.equals(rows_of(tmp_path / f"fresh{step}")), f"after step {step}"
        assert stored["n"].to_pylist() == sorted(int(row["n"]) for _, rows in archive.tables.values() for row in rows)
        assert not ingest("csv", archive.folder, target, parquet_append=True, **options)["files"]
        archive.step()
    assert not invoke("verify", target).exit_code
