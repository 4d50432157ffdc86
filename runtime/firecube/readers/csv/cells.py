"""From a file to columns of text, with every row accounted for."""

import codecs
import csv
import functools
import gzip
import io
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from firecube.ingestor.api import IngestorError
from firecube.readers.csv.layout import Layout

MAX_TEXT_BYTES = 2**31 - 2**20
"""What one Arrow array of text holds."""
MAX_COLUMNS = 20_000
_BLOCK_BYTES = 16 * 2**20


def read_utf8(path: Path, encoding: str) -> bytes:
    data = _read(path)
    try:
        if encoding != "utf-8" or not data.isascii():
            data = data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise IngestorError(
            f"line {line} is not {encoding} text. If this is a CSV file, set encoding, such as cp1252 or utf-16"
        ) from None
    if (zero := data.find(0)) >= 0:
        line = data.count(b"\n", 0, zero) + 1
        raise IngestorError(f"line {line} has a zero byte, so it is damaged or no text. For UTF-16, set encoding")
    return data


def _read(path: Path) -> bytes:
    too_large = IngestorError("it has 2 GiB of text or more, which is the limit. Split it, as with `split -C 1G`")
    if not path.name.lower().endswith(".gz"):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise too_large
        return path.read_bytes()
    text = io.BytesIO()
    try:
        with gzip.open(path) as file:
            while block := file.read(_BLOCK_BYTES):
                if text.tell() + len(block) > MAX_TEXT_BYTES:
                    raise too_large
                text.write(block)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise IngestorError(f"it is cut short or is no gzip file ({error}). Download it again") from None
    return text.getvalue()


def split(data: bytes, layout: Layout) -> dict[str, pa.StringArray]:
    """An empty cell is null. Blank rows are left out, and so are columns with neither a name nor a value."""
    if len(layout.names) > MAX_COLUMNS:
        raise IngestorError(f"it has {len(layout.names):,} columns, and the limit is {MAX_COLUMNS:,}")
    columns = _parsed(data, layout)
    if all(column.null_count for column in columns):
        filled = functools.reduce(pc.or_, (column.is_valid() for column in columns))
        columns = [column.filter(filled) for column in columns]
    # Where the header is padded after every delimiter, or out to a fixed width, so are the cells.
    if len(columns) > 1 and all(name != name.strip() for name in layout.names[1:]):
        columns = [without(pc.utf8_trim_whitespace(column), "") for column in columns]
    named = [
        (name.strip() or f"column{index}", column)
        for index, (name, column) in enumerate(zip(layout.names, columns, strict=True))
        if name.strip() or column.null_count < len(column)
    ]
    for name, count in Counter(name for name, _ in named).items():
        if count > 1:
            raise IngestorError(
                f"line {layout.line}, read as the header, has {name!r} {count} times. Rename the columns, "
                "or set column_names and skip_rows"
            )
    _check_header_is_not_repeated(data, layout)
    return dict(named)


def without(cells: pa.StringArray, pattern: str) -> pa.StringArray:
    """Null wherever the whole cell matches."""
    return pc.if_else(matching(cells, pattern), pa.nulls(len(cells), cells.type), cells)


def matching(cells: pa.StringArray, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def all_match(cells: pa.StringArray, pattern: str) -> bool:
    """Most columns that do not match show it in their first rows."""
    return all(pc.all(matching(some, pattern), min_count=0).as_py() for some in (cells[:32], cells))


def first_other(cells: pa.StringArray, pattern: str) -> str:
    return str(cells.filter(pc.invert(matching(cells, pattern)))[0])


def _parsed(data: bytes, layout: Layout) -> list[pa.StringArray]:
    body = pa.py_buffer(data)[layout.body :]
    keys = [str(index) for index in range(len(layout.names))]
    if not body.size:
        return [pa.nulls(0, pa.string()) for _ in keys]
    quoted = data.find(b'"', layout.body) >= 0
    if quoted and not _quotes_are_sound(body, layout.delimiter):
        _refuse_row(data, layout)
    blank = f"{layout.delimiter} \t\x1a"
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=body.size + 1),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        _refuse_row(data, layout, str(error))
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def _quotes_are_sound(body: pa.Buffer, delimiter: str) -> bool:
    """Arrow lets a quote that is never closed swallow the rows after it."""
    ends = rf"\x{ord(delimiter):02x}\r\n"
    cell = rf'(?:"(?:[^"]|"")*" *|[^"{ends}][^{ends}]*)?'
    offsets = pa.py_buffer(memoryview(bytes(4) + body.size.to_bytes(4, "little")))
    whole = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, body])
    return bool(matching(whole, rf"{cell}(?:[{ends}]{cell})*")[0].as_py())


def _refuse_row(data: bytes, layout: Layout, cause: str = "a quote is out of place") -> NoReturn:
    """Arrow counts rows, not lines, so the slow reader finds the place."""
    lines = io.TextIOWrapper(io.BytesIO(data[layout.body :]), encoding="utf-8", newline="")
    reader = csv.reader(lines, delimiter=layout.delimiter, strict=True)
    before = len(data[: layout.body].splitlines())
    line = before + 1
    try:
        for row in reader:
            if len(row) != len(layout.names) and any(map(str.strip, row)):
                raise IngestorError(
                    f"line {line} has {len(row)} cells, but the header has {len(layout.names)}, divided by "
                    f"{layout.delimiter!r}. The file is cut short or ragged, or it needs delimiter or skip_rows"
                )
            line = before + reader.line_num + 1
    except csv.Error:
        raise IngestorError(
            f"a quote in the row on line {line} is never closed, or has text after it. The file may be cut short; "
            "otherwise double each quote inside a quoted cell"
        ) from None
    raise IngestorError(f"it is not CSV: {cause}")


def _check_header_is_not_repeated(data: bytes, layout: Layout) -> None:
    """Files joined with `cat` would otherwise turn every column into text."""
    header = data[: layout.body].rstrip(b"\r\n").rpartition(b"\n")[2]
    if len(layout.names) < 2 or layout.names[0].encode() not in header or data.find(header, layout.body) < 0:
        return
    pattern = re.compile(rb"^(?:\xef\xbb\xbf)?" + re.escape(header) + rb"\r?$", re.MULTILINE)
    if again := pattern.search(data, layout.body):
        line = data.count(b"\n", 0, again.start()) + 1
        raise IngestorError(f"line {line} repeats the header. Remove it, or keep the tables in separate files")
