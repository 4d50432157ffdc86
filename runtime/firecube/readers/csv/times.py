"""Columns of dates and times."""

import functools
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from firecube.ingestor.api import ConfigurationError
from firecube.readers.csv.kinds import all_match, often_repeat
from firecube.readers.csv.ways import ColumnSpellings, UnclearError

_ISO_TYPES = (pa.date32(), *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")))
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_CLOCK = r"(?:(?:T|,? )\d\d?:\d\d(?::\d\d(?:\.\d{1,6})?)?(?: ?[AaPp][Mm])?)?"
_CLOCKS = [
    f"{joint}{hours}:%M{seconds}{half}"
    for joint in (" ", "T", ", ")
    for hours, half in (("%H", ""), ("%I", " %p"), ("%I", "%p"))
    for seconds in ("", ":%S", ":%S.%f")
]
# Each spelling, with the ways to read it. Several formats within a way are alternatives for single cells.
_SPELLINGS = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?": [["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"]],
    r"\d\d?\.\d\d?\.\d{4}": [["%d.%m.%Y"], ["%m.%d.%Y"]],
    r"\d\d?[-/]\d\d?[-/]\d{4}": [["%d/%m/%Y", "%d-%m-%Y"], ["%m/%d/%Y", "%m-%d-%Y"]],
    r"\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d{4}": [
        [f"%d{gap}{month}{gap}%Y" for gap in ("-", " ", "") for month in ("%b", "%B")]
    ],
    r"[A-Za-z]{3,9} \d\d?,? \d{4}": [["%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"]],
}
_SHORT_YEAR = r"\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|\d\d-\d\d-\d\d|\d\d?[- ][A-Za-z]{3}[- ]\d\d"
_SHORT_FORMATS = [
    *(gap.join(order) for gap in "/.-" for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"), ("%y", "%m", "%d"))),
    *("%d-%b-%y", "%d %b %y"),
]
_MANY_VALUES, _SAMPLE_VALUES = 400, 64
_JOINED_FIELDS = re.compile("((?:%[YymdjHIMS]){2,})")
_ZULU = r"(?: ?UTC|Z)"
_CLEAR_ZONE = r"UTC|GMT|[A-Za-z]/[A-Za-z]"
"""DuckDB takes BST for Bangladesh's time, and gives CET a summer time."""


def infer(
    name: str, cells: pa.StringArray, first: str, date_format: str | None, ways: ColumnSpellings
) -> pa.Array | None:
    """`first` is the first value, which rules out most spellings at no cost."""
    if date_format and (values := _with_format(cells, date_format)) is not None:
        return values
    if (values := iso(cells)) is not None:
        return values
    if re.search(rf":\d\d(\.\d+)?{_ZULU}$", first) and all_match(cells, f".*{_ZULU}"):
        local = pc.replace_substring_regex(cells, f"{_ZULU}$", "")
        values = infer(name, local, re.sub(f"{_ZULU}$", "", first), date_format, ways)
        return None if values is None else values.cast(pa.timestamp(values.type.unit, "UTC"))
    if re.fullmatch(f"(?:{_SHORT_YEAR}){_CLOCK}", first) and _parsed(cells, _timed(_SHORT_FORMATS)) is not None:
        raise _unclear(name, first, date_format, "has a year of two digits", "%d/%m/%y or %m/%d/%y")
    for spelling, orders in _SPELLINGS.items():
        if re.fullmatch(spelling + _CLOCK, first) and all_match(cells, spelling + _CLOCK):
            values = _only_reading(name, cells, orders, date_format, ways)
            return values if values is None or not all_match(cells, spelling) else values.cast(pa.date32())
    return None


def fits(cells: pa.StringArray, date_format: str) -> bool:
    return _parsed(cells, [date_format]) is not None


def iso(cells: pa.StringArray) -> pa.Array | None:
    if not all(_ISO_DAY.match(cell) for cell in cells[:4].to_pylist() if cell):
        return None
    for kind in _ISO_TYPES:
        with suppress(pa.ArrowInvalid):
            cells[:32].cast(kind)  # A cast that fails still goes through every row.
            return cells.cast(kind)
    return None


def _only_reading(
    name: str, cells: pa.StringArray, orders: list[list[str]], date_format: str | None, ways: ColumnSpellings
) -> pa.Array | None:
    readings = {
        formats[0][:2]: values
        for formats in orders
        if formats[0].startswith(ways.given.get(name, "")) and (values := _parsed(cells, _timed(formats))) is not None
    }
    if not readings:
        return None
    (order, values), *others = readings.items()
    if others and not values.equals(others[0][1]):
        value = str(cells.filter(pc.not_equal(values, others[0][1]))[0])
        mark = re.findall(r"\D", value)[0]
        raise _unclear(
            name, value, date_format, "could be day or month first", "%d/%m/%Y or %m/%d/%Y".replace("/", mark)
        )
    if len(orders) > 1 and date_format and re.match("%[dm]", date_format):
        raise _unclear(name, str(cells.drop_null()[0]), date_format, "is a date", "a pattern that fits all its rows")
    if len(orders) > 1 and not others:
        ways.taken[name] = order
    return values


def _unclear(name: str, value: str, date_format: str | None, cause: str, patterns: str) -> UnclearError:
    given = f", and date_format={date_format} does not fit the whole column" if date_format else ""
    return UnclearError(
        f"{value!r} in the column {name!r} {cause}{given}. Set date_format to {patterns}, "
        "or make the column text with column_types"
    )


def _timed(formats: list[str]) -> list[str]:
    return [each + clock for clock in ("", *_CLOCKS) for each in formats]


def _with_format(cells: pa.StringArray, date_format: str) -> pa.Array | None:
    """A format without a time of day also serves columns that have one."""
    if "%Z" in date_format and not all_match(cells, f".*(?:{_CLEAR_ZONE}).*"):
        return None
    if _JOINED_FIELDS.search(date_format) and not all_match(cells, _padded(date_format)):
        return None
    has_clock = re.search("%-?[HIXTc]", date_format)
    if (values := _parsed(cells, [date_format])) is not None:
        if re.search("%[zZ]", date_format):
            return values.cast(pa.timestamp("us", "UTC"))
        return values if has_clock else values.cast(pa.date32())
    return None if has_clock else _parsed(cells, _timed([date_format]))


def _padded(date_format: str) -> str:
    """Fields with nothing between them need all their digits. Under %H%M, DuckDB takes 130 for 13:00."""
    pieces = _JOINED_FIELDS.split(date_format)
    pieces[1::2] = (rf"\d{{{len(run) + 2 * run.count('Y') + run.count('j')}}}" for run in pieces[1::2])
    pieces[::2] = (".*".join(map(re.escape, re.split("%-?.", rest))).replace(" ", " +") for rest in pieces[::2])
    return "".join(pieces) + _CLOCK


@functools.cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _parsed(cells: pa.StringArray, formats: list[str]) -> pa.Array | None:
    """None unless every cell fits one of the formats."""
    if often_repeat(cells):
        distinct = cells.dictionary_encode()
        values = _parsed(distinct.dictionary, formats)
        return None if values is None else values.take(distinct.indices)
    if len(filled := cells.drop_null()) > _MANY_VALUES:
        # A format that fails costs far more than one that fits, so a sample rules them out or says which to try first.
        if _strptime(sample := filled[:: len(filled) // _SAMPLE_VALUES], formats) is None:
            return None
        formats = [next(each for each in formats if _strptime(sample[-1:], [each]) is not None), *formats]
    return _strptime(cells, formats)


def _strptime(cells: pa.StringArray, formats: list[str]) -> pa.Array | None:
    """Arrow's would make 1 March of 30 February, so DuckDB's does this."""
    import duckdb

    # DuckDB reads words such as "epoch" under any format, and takes "24" for a year where %Y is asked for.
    if not all_match(cells, r".*\d{4}.*" if all("%Y" in each for each in formats) else r".*\d.*"):
        return None
    query = "SELECT try_strptime(cell, $formats) AS time FROM cells"
    with _database().cursor() as cursor:
        try:
            result = cursor.register("cells", pa.table({"cell": cells})).sql(query, params={"formats": formats})
            values = pa.RecordBatchReader.from_stream(result).read_all()["time"].combine_chunks()  # Needs no pandas.
        except duckdb.InvalidInputException as error:
            raise ConfigurationError(f"The option date_format cannot be used: {error}") from None
    return None if values.null_count > cells.null_count else values
