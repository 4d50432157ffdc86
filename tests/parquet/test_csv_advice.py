"""A file that can be read in two ways is refused, and the options that the message gives then read it."""

import datetime
import io
import itertools
import json
import random
import re

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from firecube.errors import FirecubeError
from support import ingest, snapshot
from support.tables import write_texts

ROWS = "2024-01-01,Bern,1.5\n2024-01-02,Oslo,2.25\n2024-01-03,Rome,3\n"
CLEAN = "day,place,rain\n" + ROWS
DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
EXPECTED = {"day": DAYS, "place": ["Bern", "Oslo", "Rome"], "rain": [1.5, 2.25, 3]}
LABELLED = "place,rain\nBern,1.5\nOslo,2.25\nRome,3\n"
BY_PLACE = {"place": EXPECTED["place"], "rain": EXPECTED["rain"]}
NAMES = {"column_names": list(EXPECTED)}


def below_header(lines):
    return f"day,place,rain\n{lines}\n{ROWS}"


def advice(message):
    """The options of the first sentence that gives any, as a user would copy them."""
    sentence = next(each for each in re.split(r"\. (?=[A-Z])", message) if re.search(r"[Ss]et \w+=", each))
    pairs = re.findall(r"(\w+)=(\[.*?\]|\{.*?\}|\d+|\S)", sentence.partition(", or ")[0])
    return {key: json.loads(value) if value[0] in "[{0123456789" else value for key, value in pairs}


@pytest.fixture
def read(tmp_path_factory):
    def read(text, **options):
        folder = tmp_path_factory.mktemp("case")
        try:
            ingest("csv", write_texts(folder / "in", odd=text), folder / "out", **options)
        except FirecubeError as error:
            assert "odd.csv: " in str(error)
            assert not snapshot(folder / "out")
            return str(error)
        return pq.read_table(folder / "out").to_pydict()

    return read


ADVISED = {
    "units": (below_header("UTC,,mm"), "line 2 is no data", EXPECTED),
    "the unit one": (below_header("UTC,,1"), "line 2 is no data", EXPECTED),
    "units in another script": (below_header("日付,場所,ミリ"), "line 2 is no data", EXPECTED),
    "dashes for units": (below_header(",,-"), "line 2 is no data", EXPECTED),
    "a rule": (below_header("---,---,---"), "line 2 is no data", EXPECTED),
    "three header rows": (below_header(",,4 hour\n,,treated"), "lines 2 to 3 are no data", EXPECTED),
    "heights of sensors": (below_header(",,2"), "line 2 is no data", EXPECTED),
    "units behind a hash": ("# day,place,rain\n# UTC,name,mm\n" + ROWS, "could both be", EXPECTED),
    "units, aligned": ("#day  place rain\n#d  -  mm\n" + ROWS.replace(",", "  "), "line 2 is no data", EXPECTED),
    "padded preamble": ("Station:,Bern,\nHeight:,553,\n,,\n" + CLEAN, "lines 2 to 4 are no data", EXPECTED),
    "preamble": ("Station:,Bern\nHeight:,553\n\n" + CLEAN, "line 4 is the header", EXPECTED),
    "a table of the place": (
        "lon,lat,height\n7.5,46.9,553\n\n" + "n,t,v\n4,2.5,7\n5,3.5,9\n",
        "another table",
        {"n": [4, 5], "t": [2.5, 3.5], "v": [7, 9]},
    ),
    "total": (CLEAN + "Total,,6.75\n", "line 5 is no data", EXPECTED),
    "total in Finnish": (CLEAN + "Yhteensä,,6.75\n", "line 5 is no data", EXPECTED),
    "total without a label": (CLEAN + ",,6.75\n", "line 5 is no data", EXPECTED),
    "maximum without a label": (CLEAN + ",,3\n", "line 5 is no data", EXPECTED),
    "total and mean": (CLEAN + "\nSumme,,6.75\nMittel,,2.25\n", "lines 6 to 7 are no data", EXPECTED),
    "total and footnote": (CLEAN + "Total,,6.75\n\nSource: DWD,,\n", "lines 5 to 7", EXPECTED),
    "footnotes": (CLEAN + "\nSource: DWD\nCC BY 4.0\n", "line 6 has 1 cells", EXPECTED),
    "footnotes below gaps": (
        "s,a,b\nx,1,\ny,,2\nz,5,\nw,,7\nSource: DWD,,\nLicence: CC,,\n",
        "lines 6 to 7",
        {"s": list("xyzw"), "a": [1, None, 5, None], "b": [None, 2, None, 7]},
    ),
    "row count": (CLEAN + "(3 rows),,\n", "line 5 is no data", EXPECTED),
    "total among labels": (LABELLED + "Yhteensä,6.75\n", "line 5 is no data", BY_PLACE),
    "rounded total among labels": (LABELLED + "TOTAL,6.8\n", "line 5 is no data", BY_PLACE),
    "rounded total in Finnish": (LABELLED + "Yhteensä,6.8\n", "line 5 is no data", BY_PLACE),
    "total of one row": ("place,rain\nBern,2\nTotal,2\n", "line 3 is no data", {"place": ["Bern"], "rain": [2]}),
    "total with decimal commas": (
        (LABELLED + "Welt,6.75\n").replace(",", ";").replace(".", ","),
        "line 5 is no data",
        BY_PLACE,
    ),
    "total among labels, without one": (LABELLED + ",6.75\n", "line 5 is no data", BY_PLACE),
    "total and mean among labels": (LABELLED + "Somme,6.75\nMoyenne,2.25\n", "line 5 is no data", BY_PLACE),
    "total on top": (LABELLED.replace("\n", "\nEuropa,6.75\n", 1), "line 2 is no data", BY_PLACE),
    "footnote among labels": (LABELLED + "Quelle: DWD,\n", "line 5 is no data", BY_PLACE),
    "row names of R": (
        "kind\tdepth\nnorth\tbuoy\tmissing\nsouth\tship\t2.5\neast\tbuoy\t3.5\n",
        "lacks the first column's name",
        {"column0": ["north", "south", "east"], "kind": ["buoy", "ship", "buoy"], "depth": ["missing", "2.5", "3.5"]},
    ),
    "mean without a label": (LABELLED + ",2.25\n", "line 5 is no data", BY_PLACE),
    "mean among labels": (LABELLED + "Mean,2.3\n", "line 5 is no data", BY_PLACE),
    "mostly the unit one": (
        "s,a,b,c\n,PSU,1,1\nx,2,3,4\ny,5,6,7\n",
        "line 2 is no data",
        {"s": ["x", "y"], "a": [2, 5], "b": [3, 6], "c": [4, 7]},
    ),
    "units above one row": ("t,v\nUTC,1\n2024-01-01,2\n", "line 2 is no data", {"t": DAYS[:1], "v": [2]}),
    "a space in each time": (
        "time v\n2024-01-01 10:00 1.5\n2024-01-02 11:00 2.5\n",
        "line 1 has 2 cells",
        {"column0": DAYS[:2], "time": ["10:00", "11:00"], "v": [1.5, 2.5]},
    ),
    "numbers as names": ("id,5,3\n1,7,8\n", "looks like data", {"id": [1], "5": [7], "3": [8]}),
    "quoted decimal commas": (
        'a,b\n"10132,5",x\n"99999,9",y\n',
        "two values",
        {"a": [10132.5, 99999.9], "b": ["x", "y"]},
    ),
}


@pytest.mark.parametrize(("text", "cause", "expected"), ADVISED.values(), ids=ADVISED)
def test_the_advice_works(read, text, cause, expected):
    message = read(text)
    assert re.search(cause, message)
    assert read(text, **advice(message)) == expected


@pytest.mark.parametrize("rows", [40, 400])
@pytest.mark.parametrize(("above", "below"), [("no,mm\n", ""), ("", "Summe,9\n"), ("", ",{total}\n")])
def test_the_rule_holds_for_long_files(read, rows, above, below):
    text = f"n,v\n{above}" + "".join(f"{row},2.5\n" for row in range(rows)) + below.format(total=2.5 * rows)
    assert read(text, **advice(read(text))) == {"n": list(range(rows)), "v": [2.5] * rows}


@pytest.mark.parametrize(
    "text",
    [
        "ozone,pressure,wind\n41,1013.2,7.4\n36,1009.8,8\n12,1011.5,12.6\n,1014.1,14.3\n28,1008.7,14.9\n",
        "ozone,pressure\n41,1013.2\n36,1009.8\n12,1011.5\n,1014.1\n",
        "ozone,year,wind\n,1973,7.4\n36,1973,8\n12,1973,12.6\n18,1973,11.5\n",
        "fuel,share\nCoal,49.9\nGas,20.1\nHydro,15\nWind,10\nSun,5\n",
        "town,people\nOslo,70912\nBern,40310\nRome,20155\nGraz,10077\n",
    ],
)
def test_a_row_that_is_only_near_a_sum_or_a_mean_is_data(read, text):
    assert read(text) == pyarrow.csv.read_csv(io.BytesIO(text.encode())).to_pydict()


HEADERLESS = [
    "2024-01-01,Bern,M\n2024-01-02,Oslo,2.5\n2024-01-03,Rome,3.5\n",
    "1,Bern,M\n2,Oslo,2.5\n3,Rome,3.5\n",
    "dry,Bern,1.5\n2,Oslo,2.5\n3,Rome,3.5\n",
    "a,Bern,M\nb,Bern,2.5\nc,Bern,3.5\n",
    "a,Bern,\nb,Oslo,2.5\nc,Rome,3.5\n",
    "a,Bern,NA\nb,Oslo,2.5\nc,Rome,3.5\n",
    "a,Bern,wet\nb,Bern,dry\nc,Rome,dry\n",
    "ST1,Bern,wet\nST2,Oslo,dry\nST30,Rome,fog\n",
    "a,Bern,al@example.org\nb,Oslo,bo@example.com\n",
]


@pytest.mark.parametrize("text", HEADERLESS)
def test_a_first_row_is_not_taken_for_the_header(read, text):
    assert re.search("looks like data.*column_names", read(text))
    types = {"column_types": {"day": "text"}} if text.startswith("dry") else {}
    assert read(text, **NAMES, **types)["place"] == [line.split(",")[1] for line in text.splitlines()]


@pytest.mark.parametrize("text", [below_header("UTC,,mm"), CLEAN + "Total,,6.75\n", LABELLED + ",6.75\n"])
def test_such_rows_can_be_kept(read, text):
    kept = read(text, **advice(read(text).partition("To keep")[2]))
    assert len(kept["rain"]) == 4


INSIDE = {
    "in a column of times": (CLEAN, "Tammikuu,,6.75\n", ROWS),
    "without a label": (CLEAN, ",,6.75\n", ROWS),
    "beside its time": (CLEAN, "2024-01-03,Subtotal,6.75\n", ROWS),
    "among labels": (LABELLED, "Länsi,6.75\n", "Riga,1\nKyiv,8\nGraz,4\n"),
    "too small to be sure, but for the next": ("s,v\na,1\nb,2\n", "x,3\n", "c,4\nd,4\ny,8\n"),
    "of both signs": ("s,v\na,-1\nb,3\n", "Subtotal,2\n", "c,4\nd,1\ne,9\n"),
    "near the end": (LABELLED, "Subtotal,6.75\n", "Riga,1\n"),
    "the header of another table": (CLEAN, "Tag,Ort,Regen\n", ROWS),
    "a heading": (CLEAN, "February,,\n", ROWS),
}


@pytest.mark.parametrize(("above", "stray", "below"), INSIDE.values(), ids=INSIDE)
def test_a_subtotal_or_a_heading_inside_the_table_is_named(read, above, stray, below):
    text = above + stray + below
    message = read(text)
    assert re.search(f"line {above.count('\n') + 1} is no data.*[Rr]emove", message)
    kept = read(text, **advice(message.partition("To keep")[2]))
    assert len(next(iter(kept.values()))) == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("land,2019,2020\nChad,5,6\nland,2019,2020\nMali,7,9\n", {}),
        ("# s,v\n1,5\n# s,v\n2,7\n", {}),
        ("s,v\na,5\nS,V\nb,7\n", {}),
        ("s,v\na,x\ns,v\nb,y\n", {"skip_rows": 1, "column_names": ["s", "v"]}),
        ("s,v\na,5\ns,v\nb,7\n", {"skip_rows": 1, "column_names": ["site", "value"]}),
        ("v\n5\nv\n7\n", {}),
    ],
    ids=["years", "behind a hash", "another case", "given names", "other names", "one column"],
)
def test_a_repeated_header_is_named(read, text, options):
    assert "line 3 repeats the header" in read(text, **options)


@pytest.mark.parametrize("labels", [range(500), ["Total ozone"], ["wind", "rain", "snow", "Total ozone"]], ids=len)
def test_chance_makes_no_subtotal(read, labels):
    steps = [1, 2, 3, *random.Random(0).choices(range(-9, 10), k=497)]
    rows = "".join(f"s {label},{step}\n" for label, step in zip(itertools.cycle(labels), steps))
    assert read(f"s,v\n{rows}")["v"] == steps


def test_a_footer_that_is_longer_than_skip_footer_is_still_seen(read):
    assert "skip_footer=2" in read(CLEAN + "Total,,6.75\nSource: DWD,,\n", skip_footer=1)


UNITS = {"skip_rows": 2} | NAMES


@pytest.mark.parametrize(
    ("first", "second", "options", "own", "cause"),
    [
        (CLEAN + "Total,,6.75\n", CLEAN, {"skip_footer": 1}, {}, "skip_footer would lose the row of '2024-01-03'"),
        (CLEAN + ",,6.75\nDWD\n", CLEAN + "DWD\n", {"skip_footer": 2}, {"skip_footer": 1}, "would lose"),
        (below_header("UTC,,mm"), CLEAN, UNITS, {}, "skip_rows would lose the row of '2024-01-01'"),
        (
            below_header("UTC,,mm"),
            "day,rain,place\nUTC,mm,\n2024-01-01,1.5,Bern\n2024-01-02,2.25,Oslo\n2024-01-03,3,Rome\n",
            UNITS,
            {"skip_rows": 2, "column_names": ["day", "rain", "place"]},
            "wrong names",
        ),
    ],
    ids=["no footer", "a shorter footer", "no units", "another order"],
)
def test_the_advice_for_one_file_costs_another_no_row(tmp_path, first, second, options, own, cause):
    second = second.replace("Bern", "Genf").replace("Oslo", "Linz")
    source, target = write_texts(tmp_path / "in", a=first, b=second), tmp_path / "out"
    with pytest.raises(FirecubeError, match=rf"b\.csv: .*a\.csv has .*{cause}.*parquet_append=true"):
        ingest("csv", source, target, **options)
    ingest("csv", source, target, input_filters=["!b.csv"], **options)
    ingest("csv", source, target, input_filters=["!a.csv"], parquet_append=True, **own)
    stored = pq.read_table(target).to_pydict()
    assert (stored["day"], stored["rain"]) == (2 * DAYS, 2 * EXPECTED["rain"])


def test_skip_footer_costs_a_table_of_labels_no_row(tmp_path):
    source = write_texts(tmp_path / "in", a=LABELLED + "Summa,6.75\n", b="place,rain\nRiga,1\nKyiv,2\nGraz,4\n")
    with pytest.raises(FirecubeError, match=r"b\.csv: .*would lose the row of 'Graz'"):
        ingest("csv", source, tmp_path / "out", skip_footer=1)
    write_texts(source, b="place,rain\nRiga,1\nKyiv,2\nYhteensä,3\n")
    ingest("csv", source, tmp_path / "out", skip_footer=1)
    assert pq.read_table(tmp_path / "out")["rain"].to_pylist() == [1.5, 2.25, 3, 1, 2]


def test_rows_of_data_can_be_left_out_of_every_file(tmp_path):
    source = write_texts(tmp_path / "in", a=CLEAN, b=CLEAN.replace("Oslo", "Genf"))
    ingest("csv", source, tmp_path / "out", skip_footer=1, **UNITS)
    assert pq.read_table(tmp_path / "out")["place"].to_pylist() == ["Oslo", "Genf"]


def test_a_stray_row_is_named_before_a_declared_type_that_it_breaks(read):
    assert "skip_footer=1" in read(CLEAN + "Total,,6.75\n", column_types={"day": "date"})


@pytest.mark.parametrize(
    ("text", "cause", "options", "expected"),
    [
        ('a,b\n"10132,5",1\n', r"decimal_mark=\. ", {"decimal_mark": "."}, {"a": ["10132,5"], "b": [1]}),
        ("a;b\n1.234;5\n", "decimal_mark", {"decimal_mark": ","}, {"a": [1234], "b": [5]}),
        ("a;b\n1.234;5\n", "column_types", {"column_types": {"a": "text"}}, {"a": ["1.234"], "b": [5]}),
        ("d\n01/02/2024\n", "date_format", {"date_format": "%m/%d/%Y"}, {"d": DAYS[1:2]}),
        ("a;b, m\n1;2,5\n", "delimiter", {"delimiter": ";"}, {"a": [1], "b, m": [2.5]}),
        ("name\nLi\nDoe, Jo\n", "delimiter", {"delimiter": "|"}, {"name": ["Li", "Doe, Jo"]}),
        ("v\n1,5\n2,5\n", r"delimiter=\|", {"delimiter": "|"}, {"v": [1.5, 2.5]}),
        ("a,a\n1,2\n", "skip_rows=1", {"skip_rows": 1, "column_names": ["a", "b"]}, {"a": [1], "b": [2]}),
        ("name,\nJo,Doe\n", "skip_rows=0", {"skip_rows": 0}, {"name": ["Jo"], "column1": ["Doe"]}),
        ("# a,b\nx,y\n", "skip_rows=0", {"skip_rows": 0}, {"# a": ["x"], "b": ["y"]}),
        ("Site name\n", "skip_rows=0", {"skip_rows": 0}, {"Site name": []}),
        ('a,b\n1,"x"\n2,"y', "skip_footer=1", {"skip_footer": 1}, {"a": [1], "b": ["x"]}),
        ("a\né\n".encode("cp1252"), "encoding", {"encoding": "cp1252"}, {"a": ["é"]}),
    ],
    ids=str,
)
def test_the_option_that_is_named_works(read, text, cause, options, expected):
    assert re.search(cause, read(text))
    assert read(text, **options) == expected


@pytest.mark.parametrize("pattern", ["%a %d %b %Y", "%Y-%j", "%Y%m%dT%H%M", "%Y-%m-%d_%H:%M:%S"])
def test_dates_of_any_date_format_are_no_stray_words(read, pattern):
    text = "day,n\n" + "".join(f"{day.strftime(pattern)},{day.day}\n" for day in DAYS)
    assert [str(day)[:10] for day in read(text, date_format=pattern)["day"]] == list(map(str, DAYS))


def test_a_number_that_is_spelt_as_a_word_is_data(read):
    assert read("v,n\nInfinity,7\n2.5,2\n3,4\n")["v"] == [float("inf"), 2.5, 3]


@pytest.mark.parametrize(
    ("zone", "stored"), [("BST", "10:00 BST"), ("GMT", "10:00:00+00:00"), ("Europe/London", "09:00:00+00:00")]
)
def test_a_zone_is_read_only_if_its_name_is_clear(read, zone, stored):
    (time,) = read(f"t,v\n2024-07-01 10:00 {zone},1\n", date_format="%Y-%m-%d %H:%M %Z")["t"]
    assert str(time) == f"2024-07-01 {stored}"


@pytest.mark.parametrize("clock", ["18.30.05", "18:30:05Z", "18:30:05 UTC", "183005 UTC"])
def test_a_time_of_day_may_have_points_or_be_in_utc(read, clock):
    joined = read(f"d,c\n2024-01-01,{clock}\n", join_date_time={"t": ["d", "c"]})["t"]
    assert list(map(str, joined)) == ["2024-01-01 18:30:05"]


@pytest.mark.parametrize("pattern", ["%y%m%d", "%Y%j", "%Y.%j", "%Y%m.%d"])
def test_a_date_format_also_reads_what_looks_like_a_number(read, pattern):
    assert read("d,v\n" + "".join(f"{day:{pattern}},7\n" for day in DAYS), date_format=pattern)["d"] == DAYS


def test_a_time_of_day_is_not_taken_for_a_date(read):
    found = read("d,c\n240101,101112\n", date_format="%y%m%d", join_date_time={"t": ["d", "c"]})
    assert (found["c"], str(found["t"][0])) == ([101112], "2024-01-01 10:11:12")


@pytest.mark.parametrize("text", ['n,t\n1,"a \\"b\\" c"\n2,"d"\n', 'n,t,v\n1, "a, b", 2\n'])
def test_no_advice_leaves_out_every_row(read, text):
    assert re.fullmatch("(?!.*skip_footer).*line 2.*", read(text))


@pytest.mark.parametrize("code", ["A1012", "2A004", "B-1016"])
@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize("row", ["{},{}\n", "x{1},{0},{1}\n"], ids=["key", "beside a value"])
def test_a_code_among_numbers_is_data(read, code, place, row):
    codes = ["1013", "1014", "1015"]
    codes.insert(place, code)
    assert read(row.format("id", "v") + "".join(map(row.format, codes, [15, 25, 37, 11])))["id"] == codes


def test_a_byte_order_mark_below_the_header_is_left_out(read):
    assert read(f"day,place,rain\n\N{BYTE ORDER MARK}{ROWS}") == EXPECTED


@pytest.mark.parametrize(
    ("pattern", "padded", "short"),
    [
        ("%d%m%y", "010124", "10124"),
        ("%Y%m%d", "20240101 01:30", "2024011 01:30"),
        ("%Y-%m-%d %H%M", "2024-01-01  0130", "2024-01-01 130"),
        ("%d %b %Y %H%M %Z", "1 Jan 2024 0130 UTC", "1 Jan 2024 130 UTC"),
    ],
)
def test_fields_with_nothing_between_them_need_all_their_digits(read, pattern, padded, short):
    options = {"date_format": pattern, "column_types": {"t": "timestamp_utc"}}
    assert read(f"t,v\n{padded},7\n", **options)["t"][0].date() == DAYS[0]
    assert "not every value is a date" in read(f"t,v\n{short},7\n", **options)


@pytest.mark.parametrize("pattern", ["%d/%M/%Y", "%d/%m/%Y %H:%m", "%Y-%M-%d %H:%M"])
def test_minutes_are_not_taken_for_months(tmp_path, pattern):
    with pytest.raises(FirecubeError, match="%M, the minute"):
        ingest("csv", write_texts(tmp_path / "in", a=CLEAN), tmp_path / "out", date_format=pattern)


@pytest.mark.parametrize(("title", "delimiter", "other"), [("", ",", ";"), ("Rain\n", ";", ","), ("", " ", ",")])
def test_a_sign_at_the_end_of_one_cell_is_no_delimiter(read, title, delimiter, other):
    text = title + "v,note\n1.5,dry!\n2.5,wet\n7,fog\n".replace(",", delimiter)
    assert read(text.replace("!", other)) == {"v": [1.5, 2.5, 7], "note": [f"dry{other}", "wet", "fog"]}


@pytest.mark.parametrize(
    ("above", "below"), [("Regen, Bern\nStand: Januar, 2024\n", ""), ("", "Quelle: DWD, Offenbach\n")]
)
def test_commas_in_a_title_or_a_footnote_do_not_make_decimal_commas_the_delimiter(read, above, below):
    text, options = f"{above}Ort;Regen, mm\nBern;1,5\nThun;2,5\nBiel;7,1\n{below}", {"skip_footer": len(below[:1])}
    assert "Set delimiter" in read(text, **options)
    assert read(text, delimiter=";", **options)["Regen, mm"] == [1.5, 2.5, 7.1]


@pytest.mark.parametrize("cut", ["2024-01-04,Ba", "2024-01-04", "2024-01-0"])
def test_a_half_written_line_is_not_simply_called_a_footer(read, cut):
    assert re.search("only if the file is complete.*half written.*settle_seconds", read(CLEAN + cut))
    assert "half written" not in read(CLEAN + cut + "\n")


def test_the_log_tells_when_skip_footer_drops_data(read, caplog):
    assert read(CLEAN + "Total,,6.75\n", skip_footer=1) == EXPECTED
    assert "looks like data" not in caplog.text
    assert read(CLEAN + "2024-01-04,Bari,7\n", skip_footer=1) == EXPECTED
    assert "skip_footer leaves out the row of '2024-01-04', which looks like data" in caplog.text


@pytest.mark.parametrize("header", ["id, place, rain", '"id", "place", "rain"'])
@pytest.mark.parametrize(
    "places", [["Bern, CH", "Oslo, NO", "Rome, IT"], ["Bern", 'a "b",', ', "c"'], ["x", "y", "Rome, IT"]], ids=str
)
def test_quotes_count_after_padding(read, header, places):
    quoted = ['"{}"'.format(place.replace('"', '""')) for place in places]
    text = f"{header}\n" + "".join(map("{}, {}, {}\n".format, [1, 2, 4], quoted, [1.5, 2.5, 7.5]))
    assert read(text) == {"id": [1, 2, 4], "place": places, "rain": [1.5, 2.5, 7.5]}


def test_padded_quotes_inside_a_cell_of_several_lines_are_its_text(read):
    text = 'id,note\n1,"a\nb, """" ,c"\n2,"x, """" ,y\nz"\n'
    assert read(text) == {"id": [1, 2], "note": ['a\nb, "" ,c', 'x, "" ,y\nz']}


def test_a_quote_inside_a_padded_cell_stays(read):
    assert read('id, name\n1, "Big" Joe\n2,"a, ""b"", c"\n')["name"] == ['"Big" Joe', 'a, "b", c']


@pytest.mark.parametrize("rows", ["2024-01-01 10:00,1.5\n2024-01-01 11:00,2.5\n", "2024-01-01 10:00,1."])
def test_spaces_do_not_hide_that_rows_are_ragged(read, rows):
    assert "line 2 has 2 cells, but the table has 3" in read(f"Date Time,rain,n\n{rows}")


def test_times_without_their_zeros_are_read_one_way_in_all_files(tmp_path):
    source = write_texts(tmp_path / "in", a="d,t\n2024-01-01,235500\n", b="d,t\n2024-01-02,500\n2024-01-02,1000\n")
    joined = {"join_date_time": {"time": ["d", "t"]}}
    with pytest.raises(FirecubeError, match=r"b\.csv: .*a\.csv has times with seconds.*Set time_format"):
        ingest("csv", source, tmp_path / "out", **joined)
    ingest("csv", source, tmp_path / "out", time_format="%H%M%S", **joined)
    assert [f"{each:%d %T}" for each in pq.read_table(tmp_path / "out")["time"].to_pylist()] == [
        "01 23:55:00",
        "02 00:05:00",
        "02 00:10:00",
    ]


def test_times_of_day_that_pandas_wrote_as_floats(read):
    stored = read("d,t\n2024-01-01,1312.0\n2024-01-01,\n2024-01-01,34.0\n", join_date_time={"time": ["d", "t"]})
    assert [each and f"{each:%T}" for each in stored["time"]] == ["13:12:00", None, "00:34:00"]
