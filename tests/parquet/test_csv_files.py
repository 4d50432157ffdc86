"""One file at a time, as people save them."""

import datetime
import gzip
import random
import zipfile
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from firecube.errors import FirecubeError
from support import ingest, snapshot
from support.tables import read_dataset, write_texts

moment = datetime.datetime.fromisoformat
CLEAN = "id,place,day,depth\n0034,Zürich,2024-01-15,1250.5\n0120,Oslo,2024-02-03,-2.25\n"
SEMICOLONS = CLEAN.replace(",", ";")
DAYS = [datetime.date(2024, 1, 15), datetime.date(2024, 2, 3)]
EXPECTED = {"id": ["0034", "0120"], "place": ["Zürich", "Oslo"], "day": DAYS, "depth": [1250.5, -2.25]}


def dated(first, second):
    return CLEAN.replace("2024-01-15", first).replace("2024-02-03", second)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        ingest("csv", write_texts(tmp_path / "in", odd=text), tmp_path / "out", **options)
        return pq.read_table(tmp_path / "out").to_pydict()

    return read


SPELLINGS = {
    "clean": (CLEAN, {}),
    "semicolons and decimal commas": (SEMICOLONS.replace(".", ","), {}),
    "thousands": (SEMICOLONS.replace(".", ",").replace("1250", "1.250"), {}),
    "quoted thousands": (CLEAN.replace("1250.5", '"1,250.5"'), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "bars": (CLEAN.replace(",", "|"), {}),
    "padded": (CLEAN.replace(",", ", "), {}),
    "mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "CR": (CLEAN.replace("\n", "\r"), {}),
    "no last newline": (CLEAN.rstrip(), {}),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"), {}),
    "trailing delimiter": (CLEAN.replace("\n", ",\n"), {}),
    "title": ("Depths, by station\n\n" + SEMICOLONS, {}),
    "title with the delimiter": ("Depths, by station\n" + CLEAN, {}),
    "padded title": ("Depths;;;\n;;;\n" + SEMICOLONS, {}),
    "comments": ("# made by x, y\n# on 2024-01-01, 10:00\n" + CLEAN, {}),
    "sep line": ("sep=;\n" + SEMICOLONS, {}),
    "day first": (dated("15/01/2024", "3/2/2024"), {}),
    "month first": (dated("1/15/2024", "2/3/2024"), {}),
    "dotted": (dated("15.01.2024", "03.02.2024"), {}),
    "month names": (dated("15-Jan-2024", "3 February 2024"), {}),
    "month name first": (dated('"Jan 15, 2024"', '"Feb 3, 2024"'), {}),
    "date_format": (dated("15/01/24", "03/02/24"), {"date_format": "%d/%m/%y"}),
    "compact date_format": (dated("20240115", "20240203"), {"date_format": "%Y%m%d"}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "spaces": (CLEAN.replace(",", " "), {"delimiter": "space"}),
    "spaces, unasked": (CLEAN.replace(",", " "), {}),
    "aligned": ("  " + CLEAN.replace(",", "   ").replace("\n", " \n ").replace("Oslo", '"Oslo"\t'), {}),
    "aligned, below a title": ("Depths\n\n" + CLEAN.replace(",", "  "), {"delimiter": "space"}),
    "aligned, with decimal commas": (CLEAN.replace(",", "  ").replace(".", ","), {}),
    "aligned, named": (
        "#ID PLACE DAY DEPTH\n#no - d m\n" + CLEAN.partition("\n")[2].replace(",", "   "),
        {"delimiter": "space", "skip_rows": 2, "column_names": list(EXPECTED)},
    ),
    "header behind a hash": ("# " + CLEAN, {}),
    "header behind a hash, below comments": ("# Depths\n# by x, y\n## " + SEMICOLONS, {}),
    "header behind a hash, aligned": ("# " + CLEAN.replace(",", "  "), {}),
    "a comment as wide as the table": ("# text,text,UTC,m\n" + CLEAN, {}),
    "delimiter after rows only": (CLEAN.replace("5\n", "5,\n"), {}),
    "semicolon after rows only": (SEMICOLONS.replace(".", ",").replace("5\n", "5;\n"), {}),
    "delimiter after the header only": (CLEAN.replace("depth", "depth,"), {}),
    "skip_footer": (CLEAN + '\nSource: "DWD\n,,,\nCC BY\n\n', {"skip_footer": 2}),
    "skip_rows": ("a,b,c,d\n1,2,3,4\n" + CLEAN, {"skip_rows": 2}),
    "column_names": (CLEAN.partition("\n")[2], {"column_names": list(EXPECTED)}),
    "units": (CLEAN.replace("\n", "\n-,-,UTC,m\n", 1), {"skip_rows": 2, "column_names": list(EXPECTED)}),
}


@pytest.mark.parametrize(("text", "options"), SPELLINGS.values(), ids=SPELLINGS)
def test_it_reads_as_the_clean_file(read, text, options):
    assert read(text, **options) == EXPECTED


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (["1", "NA", "", "+3", " 4 "], [1, None, None, 3, 4]),
        (["9007199254740993", "-9223372036854775808"], [9007199254740993, -(2**63)]),
        (["1.234", "0.30000000000000004", "1.000000000000000056e-01"], [1.234, 0.1 + 0.2, 0.1]),
        (["1", "inf", ".5", "1e3"], [1.0, float("inf"), 0.5, 1000.0]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1e+03", "2e5"], [1000.0, 200000.0]),
        (["TRUE", "false"], [True, False]),
        (["2024-01-01", "2024-01-01T06:00:00.001"], [moment("2024-01-01"), moment("2024-01-01T06:00:00.001")]),
        (["2024-01-01T06:00+02:00", "2024-01-01T06:00Z"], [moment("2024-01-01T04:00Z"), moment("2024-01-01T06:00Z")]),
        (["2024-01-01 06:00:00 UTC"], [moment("2024-01-01T06:00Z")]),
        (["1/13/2024 1:05 PM", "1/2/2024 12:00:30 AM"], [moment("2024-01-13T13:05"), moment("2024-01-02T00:00:30")]),
        (["13.01.2024 10:00:00.25"], [moment("2024-01-13T10:00:00.25")]),
        *(
            (texts, texts)
            for texts in (
                ["12", "0034"],
                ["-007"],
                ["1", "0x10"],
                ["9223372036854775808"],
                ["9007199254740993", "1.5"],
                ["0.12345678901234567890123"],
                ["1e999"],
                ["12E3", "1E4", "7"],
                ["1e-999"],
                ["NA"],
                ["NA", "DE"],
                ["1.50", "n.d."],
                ["192.168.100.200"],
                ["2024-02-30"],
                ["30/02/2024"],
                ["2024-01-01T06:00", "2024-01-01T06:00Z"],
                ["12:30"],
                ["1-2"],
                ['5" pipe'],
            )
        ),
    ],
    ids=str,
)
def test_values(read, typed, stored):
    values = read("n,v\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(typed)))["v"]
    assert [(type(each).__name__, each) for each in values] == [(type(each).__name__, each) for each in stored]


def test_quoted_cells_keep_their_delimiters_quotes_and_lines(read):
    assert read('"a,b",c\n"x,""y""\r\nz",1\n') == {"a,b": ['x,"y"\r\nz'], "c": [1]}


def test_a_hint_for_excel_above_two_columns_of_words(read):
    assert read("sep=;\ncode;land\nDE;Germany\n") == {"code": ["DE"], "land": ["Germany"]}


def test_a_cell_may_be_very_long(read):
    polygon = "é 2, " * 300_000
    assert read(f'n,shape\n1,"{polygon}"\n2,x\n') == {"n": [1, 2], "shape": [polygon, "x"]}


def test_date_format_with_an_offset(read):
    stored = read("n,t\n1,01/02/2024 06h00 +0200\n", date_format="%d/%m/%Y %Hh%M %z")
    assert stored["t"] == [moment("2024-02-01T04:00Z")]


def test_a_column_without_a_name_keeps_its_values(read):
    assert read(",v\n0,5\n1,6\n") == {"column0": [0, 1], "v": [5, 6]}


def test_another_column_shows_the_decimal_mark(read):
    assert read("a;b;c\n1.234;1,234;0,5\n") == {"a": [1234], "b": [1.234], "c": [0.5]}


@pytest.mark.parametrize(("mark", "stored"), [(".", {"a": [1.234], "b": [1234]}), (",", {"a": [1234], "b": [1.234]})])
def test_decimal_mark(read, mark, stored):
    assert read("a;b\n1.234;1,234\n", decimal_mark=mark) == stored


def test_column_types(read):
    kinds = {"a": "text", "b": "int16", "c": "decimal(24,22)", "d": "timestamp", "e": "bool"}
    assert read("a,b,c,d,e\n1.50,0034,0.1234567890123456789012,2024-01-01,1\n", column_types=kinds) == {
        "a": ["1.50"],
        "b": [34],
        "c": [Decimal("0.1234567890123456789012")],
        "d": [moment("2024-01-01")],
        "e": [True],
    }


LONG = "a,b\n" + "1,2\n" * 1000
REFUSALS = {
    "empty": ("", {}, "empty"),
    "blank": ("\n \n", {}, "empty"),
    "HTML": ("<!DOCTYPE html>\n<html><body>404, not found</body></html>\n", {}, "HTML"),
    "cut in a row": (LONG + "3", {}, "line 1002 has 1 cells"),
    "cut in a quote": ('a,b\n1,"x"\n2,"y', {}, "line 3 is never closed"),
    "open quote": ('a,b\n1,"x\n2,y\n3,"z"\n', {}, "line 2 is never closed"),
    "zero-filled": (LONG + "\0" * 99, {}, "zero byte"),
    "short row": ("a;b\n1;2\n3\n4;5\n", {}, "line 3 has 1 cells"),
    "short row below a title": ("Title\na;b\n1;2\n3\n4;5\n", {}, "line 4 has 1 cells"),
    "rows grow": ("a,b\n1,2\n3,4,5\n6,7,8\n9,10,11\n", {}, "line 3 has 3 cells"),
    "rows of words grow": ("a,b\nc,d,e\nf,g,h\n", {}, "line 1 has 2 cells, but line 2 has 3"),
    "half a header": ("name,\nJo,Doe\nAl,Roe\n", {}, "could be a title"),
    "open quote in the header": ('a,"b\n1,2\n3,4\n', {}, "never closed"),
    "one long line": ("x" * 2**20, {}, "limit for a header"),
    "short header": ("a,b\n1,2,3\n4,5,6\n", {}, "lacks the first column's name"),
    "two tables": ("a,b\n1,2\n\nc,d,e\n1,2,3\n4,5,6\n", {}, "line 4 has 3"),
    "one column with a comma": ("name\nSmith\nDoe, Jo\n", {}, "skip_rows"),
    "no header": ("x,1.5,2024-01-01\ny,2.5,2024-01-02\n", {}, "column_names"),
    "no header, one row": ("x,1.5\n", {}, "looks like data"),
    "no header, codes": ("A1,0034\nA2,0035\n", {}, "'0034' in it looks like data"),
    "no header, times of day": ("x,12:30\ny,13:30\n", {}, "'12:30' in it looks like data"),
    "no header, month names": ("x,15-Jan-2024\ny,16-Jan-2024\n", {}, "looks like data"),
    "no header, a gap": ("x,1.5,#N/A,-\ny,2.5,3,4\n", {}, "looks like data"),
    "no header, a remark": ("x,1.5,checked\ny,2.5,\n", {}, "looks like data"),
    "header again": ("a,b\n1,2\na,b\n3,4\n", {}, "line 3 repeats the header"),
    "same name twice": ("a,a\n1,2\n", {}, "'a' 2 times"),
    "units": ("t,v\nUTC,K\n2024-01-01,1\n2024-01-02,2\n", {}, "units or a second header"),
    "padded preamble": ("Station:,Bern,\nUnit:,mm,\n,,\nd,a,b\n2024-01-01,2,3\n", {}, "If line 4 is the header"),
    "footnote": ("d,a\n2024-01-01,2\n2024-01-02,3\n,\nSource: DWD,\nCC BY,\n", {}, "lines 5 to 6.*'Source: DWD'"),
    "JSON": ('{"error":"not found","code":404}', {}, "JSON"),
    "LFS pointer": ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", {}, "Git LFS"),
    "a server's error": ("Invalid MAP_KEY.", {}, "server's error"),
    "total": ("site,v\nA,1\nB,2\nTotal,3\n", {}, "sums up"),
    "two delimiters": ("lat;depth, m\n1;2,5\n", {}, "Set delimiter"),
    "other encoding": (CLEAN.encode("cp1252"), {}, "line 2 is not utf-8"),
    "day or month": ("d,v\n01/01/2024,1\n01/02/2024,2\n", {}, "'01/02/2024' in the column 'd'.*date_format"),
    "short year": ("d,v\n15/01/24,1\n", {}, "two digits"),
    "against date_format": ("d,v\n01/13/2024,1\n", {"date_format": "%d/%m/%Y"}, "does not fit"),
    "point or thousands": ("a;b\n1.234;5\n", {}, r"'1\.234' in the column 'a'.*decimal_mark"),
    "comma or thousands": ('a,b\n"1,234",5\n', {}, "'1,234' in the column 'a'.*decimal_mark"),
    "not the declared type": ("a,b\n1.5,1\n", {"column_types": {"a": "int"}}, r"'a' cannot be int64.*1\.5"),
    "declared date with a time": ("a,b\n2024-01-01 10:00,1\n", {"column_types": {"a": "date"}}, "times of day"),
}


@pytest.mark.parametrize(("text", "options", "message"), REFUSALS.values(), ids=REFUSALS)
def test_it_is_refused_by_name(read, tmp_path, text, options, message):
    with pytest.raises(FirecubeError, match=rf"odd\.csv: .*{message}"):
        read(text, **options)
    assert not snapshot(tmp_path / "out")


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "ab"},
        {"encoding": "hex"},
        {"skip_rows": -1},
        {"skip_footer": -1},
        {"date_format": "d/m"},
        {"date_format": "%Y%Q"},
        {"column_types": {"a": "x"}},
    ],
    ids=str,
)
def test_bad_options(read, options):
    with pytest.raises(FirecubeError, match=next(iter(options))):
        read(CLEAN, **options)


def test_what_is_left_out_or_kept_as_text_is_told(read, caplog):
    read("Title\nn,v\n1,2\n2,3\n3,#DIV/0!", column_types={"m": "int"})
    for told in ("header is on line 2", "'#DIV/0!' is not a number", "column_types names m", "no line end"):
        assert told in caplog.text


def test_names_are_literal_and_gzip_is_read(tmp_path):
    source = write_texts(tmp_path / "in[1]", **{"a*": "Title\nv;w\n1;x\n", "ab": "v,w\n2,x\n", "b[0-9]'?": "v\n3\n"})
    (source / "c.TSV.GZ").write_bytes(gzip.compress(b"v\tw\n4\tx\n"))
    (source / "d.txt").write_text("v\n5\n")
    ingest("csv", source, tmp_path / "out")
    assert read_dataset(tmp_path / "out")["v"].to_pylist() == [1, 2, 3, 4]


def test_zip_archives_are_read_and_their_members_named(tmp_path):
    (source := tmp_path / "in").mkdir()
    with zipfile.ZipFile(source / "a.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in {"1.csv": "v\n1\n", "sub/2.CSV": "v\n2\n", "3.txt": "v,w\n3\n", "README": "Hi"}.items():
            archive.writestr(name, text)
    ingest("csv", source, tmp_path / "out", input_filters=["*.ZIP"])
    assert read_dataset(tmp_path / "out").to_pydict() == {"v": [1, 2]}
    with pytest.raises(FirecubeError, match=r"a\.ZIP: 3\.txt: line 2"):
        ingest("csv", source, tmp_path / "other", input_filters=["*.ZIP"], zip_members="*.txt")


def test_an_archive_inside_an_archive_is_not_passed_over(tmp_path):
    with zipfile.ZipFile(tmp_path / "inner.zip", "w") as inner:
        inner.writestr("2.csv", "v\n2\n")
    with zipfile.ZipFile(path := tmp_path / "outer.zip", "w") as outer:
        outer.writestr("1.csv", "v\n1\n")
        outer.write(tmp_path / "inner.zip", "inner.zip")
    with pytest.raises(FirecubeError, match=r"outer\.zip: inner\.zip: it is an archive inside.*zip_members"):
        ingest("csv", path, tmp_path / "out", input_filters=["*.zip"])
    ingest("csv", path, tmp_path / "out", input_filters=["*.zip"], zip_members="*.csv")
    assert read_dataset(tmp_path / "out").to_pydict() == {"v": [1]}


def test_bad_gzip_files_are_skipped_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr("firecube.readers.csv.MAX_UNPACKED_BYTES", len(LONG))
    source = write_texts(tmp_path / "in", good="a,b\n7,8\n")
    (source / "cut.csv.gz").write_bytes(gzip.compress(LONG.encode())[:-6])
    (source / "large.csv.gz").write_bytes(gzip.compress(LONG.encode() + b"1,2\n" * 100_000))
    skipped = str(ingest("csv", source, tmp_path / "out", on_error="skip")["skipped"])
    assert "cut short" in skipped
    assert "the limit" in skipped
    assert read_dataset(tmp_path / "out").to_pydict() == {"a": [7], "b": [8]}


def test_a_gzip_file_that_only_begins_like_a_bomb_is_read(tmp_path, monkeypatch):
    noise = [random.Random(seed).randbytes(2**16).hex() for seed in range(16)]
    text = "\n".join(["v", *["x" * 2**16] * 64, *noise, ""]).encode()
    monkeypatch.setattr("firecube.readers.csv.MAX_UNPACKED_BYTES", len(text))
    monkeypatch.setattr("firecube.readers.csv._MAX_RATIO", 1)
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(text, 1))
    ingest("csv", path, tmp_path / "out")
    assert read_dataset(tmp_path / "out")["v"].to_pylist()[64:] == noise


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name,25%,50%\nx,1.5,2\n", {"name": ["x"], "25%": [1.5], "50%": [2]}),
        ("id,2019,2020\n1,5,6\n2,7,8\n", {"id": [1, 2], "2019": [5, 7], "2020": [6, 8]}),
        ("land,2019,2020\nChad,5,6\n", {"land": ["Chad"], "2019": [5], "2020": [6]}),
        ("id\n1,\n2,\n", {"id": [1, 2]}),
        ("day\n15 Jan 2024\n3 Feb 2024\n", {"day": DAYS}),
        ("s,v\nA,1\nB,2\nC,3\n", {"s": ["A", "B", "C"], "v": [1, 2, 3]}),
        ("s,v\nA,1\nB,2\nC,\n", {"s": ["A", "B", "C"], "v": [1, 2, None]}),
        ("t,v\n10:00,M\n11:00,2\n12:00,3\n", {"t": ["10:00", "11:00", "12:00"], "v": ["M", "2", "3"]}),
        ("s,v\nA,1\nB,2\nA,dry\n", {"s": ["A", "B", "A"], "v": ["1", "2", "dry"]}),
        ("full name\nJo Doe\nAl Roe\n", {"full name": ["Jo Doe", "Al Roe"]}),
        ("time\n2024-01-01 10:00\n", {"time": [moment("2024-01-01T10:00")]}),
        ("a b c\n1  3\n4 5 6\n7 8 9\n", {"a": [1, 4, 7], "b": [None, 5, 8], "c": [3, 6, 9]}),
        ('a,b\n"+0061,5",1\n"+0056,5",2\n', {"a": ["+0061,5", "+0056,5"], "b": [1, 2]}),
        ("Rain, by site\n\ns,v\nA,5\n", {"s": ["A"], "v": [5]}),
        ("x,y\n,119.27\n37.1,119.28\n37.2,119.31\n", {"x": [None, 37.1, 37.2], "y": [119.27, 119.28, 119.31]}),
        ("v,t\ndry,10:00\n2,11:00\n3,12:00\n", {"v": ["dry", "2", "3"], "t": ["10:00", "11:00", "12:00"]}),
        ("Title\n\na,b,c\nx,y,\n", {"a": ["x"], "b": ["y"], "c": [None]}),
        ("id,a\n1,1\n2,2\n3b,\n", {"id": ["1", "2", "3b"], "a": [1, 2, None]}),
        ("s,a,b\nx,,\ny,<2,<5\nz,3,4\n", {"s": ["x", "y", "z"], "a": [None, "<2", "3"], "b": [None, "<5", "4"]}),
    ],
)
def test_what_only_resembles_a_stray_row_is_read(read, text, expected):
    assert read(text) == expected
