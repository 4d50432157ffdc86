"""Where a file's table begins and what divides its cells.

DuckDB's sniffer proposes both. It takes any rows that do not fit for a title, so its proposal is checked here.
"""

import csv
import functools
import io
import itertools
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from firecube.ingestor.api import IngestorError
from firecube.readers.csv.options import CsvConfig

DELIMITERS = ",;\t|"
MAX_HEADER_BYTES = 2**20
_SAMPLE_LINES, _AGREEING_ROWS = 500, 20
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
VALUE = re.compile(r"[-+]?\.?\d[\d.,:/+\- TZe]*|true|false", re.IGNORECASE)
_BLANK = f"{DELIMITERS} \r\n"
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
_NO_VALUE = re.compile(r"|na|#?n/a|n\.[ad]\.|nan|null|none|[-+]?inf|[-?.]+", re.IGNORECASE)
_NO_NAME = re.compile(rf"{VALUE.pattern}|-?[\d.,]+ ?%|\d\d?[- ]?[a-z]{{3,9}}[- ]?\d{{4}}[\d :.]*", re.IGNORECASE)

csv.field_size_limit(2**31 - 1)  # One polygon can exceed the default.


@dataclass
class Layout:
    delimiter: str
    names: list[str]
    """As typed, with any padding."""
    line: int
    """The header's, counted from 1."""
    body: int
    """The offset of the first row."""
    titles: bool = False
    doubtful: bool = False
    """What is above the header could also be the start of a ragged table."""


def find(data: bytes, config: CsvConfig, scratch: Path | None) -> Layout:
    skipped = config.skip_rows or 0
    start = sum(len(line[0]) for line in itertools.islice(_LINE.finditer(data), min(skipped, len(data))))
    head = itertools.islice(_LINE.finditer(data, start, start + MAX_HEADER_BYTES), _SAMPLE_LINES)
    lines = [line[0].decode() for line in head if line.end() < start + MAX_HEADER_BYTES]
    if not lines and len(data) >= start + MAX_HEADER_BYTES:
        raise IngestorError(f"its first line is longer than {MAX_HEADER_BYTES >> 20} MiB, the limit for a header")
    first = next((index for index, line in enumerate(lines) if line.strip(_BLANK)), None)
    if first is None:
        raise IngestorError("it is empty, without even a header" + f" after skip_rows={skipped}" * bool(skipped))
    if re.match(r"\s*<(!doctype|!--|html|head|body|h1|\?xml|error)", lines[first], re.IGNORECASE):
        raise IngestorError("it is an HTML or XML page, not a table. Download it again")
    if re.match(r'\s*(\[\s*)?\{\s*("|$)|version https://git-lfs', lines[first]):
        raise IngestorError("it is JSON or a Git LFS pointer, not a table. Download it again")
    try:
        delimiter, width = _evident(lines[first:], config) or _sniffed(lines[first:], config.delimiter, scratch)
        if config.column_names:
            return Layout(delimiter, config.column_names, skipped, start)
        header, doubtful = (first, False) if config.skip_rows is not None else _header(lines, first, delimiter, width)
        if config.delimiter is None:
            _check_one_delimiter(lines[header:], delimiter)
        reader = csv.reader(lines[header:], delimiter=delimiter)
        names = next(reader)
        if "".join(lines[header : header + reader.line_num]).count('"') % 2 and reader.line_num > 1:
            raise csv.Error("the header does not end")
    except csv.Error as error:
        raise IngestorError(f"its first lines are not CSV ({error}). Look for a quote that is never closed") from None
    body = start + len("".join(lines[: header + reader.line_num]).encode())
    return Layout(delimiter, names, skipped + header + 1, body, header > first, doubtful)


def _rows(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    rows = (row for row in csv.reader(lines, delimiter=delimiter) if any(map(str.strip, row)))
    return list(itertools.islice(rows, _AGREEING_ROWS))


def _width(lines: list[str], delimiter: str) -> int:
    """0 unless the first rows agree."""
    widths = set(map(len, _rows(lines, delimiter)))
    return widths.pop() if len(widths) == 1 else 0


def _evident(lines: list[str], config: CsvConfig) -> tuple[str, int] | None:
    """Starting the sniffer costs more than reading a file, and a plain one leaves it nothing to choose."""
    present = config.delimiter or [each for each in DELIMITERS if each in lines[0]]
    if len(present) == 1 and (width := _width(lines, present[0])):
        return present[0], width
    return None


@functools.cache
def database() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _sniffed(lines: list[str], delimiter: str | None, scratch: Path | None) -> tuple[str, int]:
    """The sniffer gets a copy of the first lines, since it would take a file's own name for a pattern."""
    import duckdb

    settings = """quote = '"', escape = '"', comment = '', all_varchar = true, ignore_errors = $lenient"""
    query = f"SELECT Delimiter, len(Columns) FROM sniff_csv($path, {settings}{', delim = $mark' * bool(delimiter)})"
    found = delimiter or ",", 1
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=scratch, suffix=".csv") as sample:
        sample.writelines(line.rstrip("\r\n") + "\n" for line in lines if line.strip())
        sample.flush()
        # Of a ragged file it makes one wide column, unless it may pass over rows. Parsing then names the row.
        for lenient in (False, True):
            arguments = {"path": sample.name, "lenient": lenient} | ({"mark": delimiter} if delimiter else {})
            try:
                mark, width = database().execute(query, arguments).fetchone()
            except duckdb.Error:
                continue
            if width > 1:
                return str(mark), int(width)
    return found


def _header(lines: list[str], first: int, delimiter: str, width: int) -> tuple[int, bool]:
    """The first line below any titles and comments, and whether those could be rows instead."""
    doubtful, sentences = False, 0
    for index in range(first, len(lines)):
        line = lines[index]
        row = [cell.strip() for cell in next(csv.reader(io.StringIO(line), delimiter=delimiter), [])]
        fits = len(row) == width
        if not any(row) or line.strip() == f"sep={delimiter}":  # The latter is a hint for Excel.
            continue
        if line.startswith(("# ", "##")) or (line.startswith("#") and not fits):
            doubtful |= fits
        elif width == 1 or (fits and any(row[1:])) or line.count('"') % 2:
            return index, doubtful
        elif fits and width == 2 and not any(each[-1].strip() for each in _rows(lines[index:], delimiter)):
            return index, doubtful  # One column, and a delimiter at the end of each line.
        elif _NUMBER.fullmatch(row[0]) or (any(row[1:]) and (sentences := sentences + 1) > 1):
            break
        else:
            doubtful |= not fits or (width == 2 and bool("".join(lines[index + 1 : index + 2]).strip(_BLANK)))
    return first, False


def _check_one_delimiter(lines: list[str], delimiter: str) -> None:
    single = len(_rows(lines, delimiter)[0]) == 1
    for other in DELIMITERS.replace(delimiter, ""):
        if single and any(len(row) > 1 for row in _rows(lines, other)):
            raise IngestorError(
                f"its header has one cell, but {other!r} divides some rows. Set skip_rows if the header is further "
                "down, or set delimiter to a sign that the file lacks if it has one column"
            )
        if other in lines[0] and _width(lines, other) > 1 and len(_rows(lines, other)) > 1:
            raise IngestorError(f"both {delimiter!r} and {other!r} divide its rows evenly. Set delimiter")


def check_header(layout: Layout, table: pa.Table, config: CsvConfig) -> None:
    """A row of data that is taken for the header would be lost."""
    if config.skip_rows is not None or config.column_names:
        return
    if not len(table) and table.num_columns == 1 and " " in (sentence := table.column_names[0]):
        raise IngestorError(
            f"it holds only {sentence[:80]!r}, perhaps a server's error. Download it again, or set "
            f"skip_rows={layout.line - 1} if that is a header"
        )
    given = set(map(str.strip, layout.names))
    names = [name for name in table.column_names if name in given]
    values = [name for name in names if _NO_NAME.fullmatch(name) and _has_only_values(table[name])]
    words = [name for name in names if _is_name_of(name, table[name])]
    # A word above nothing may be a remark in a row of data.
    is_proven = any(table[name].null_count < len(table) for name in words)
    skip = f"skip_rows={layout.line - 1}"
    if values and (layout.doubtful or not is_proven):
        raise IngestorError(
            f"line {layout.line} should be the header, but {values[0]!r} in it looks like data. Set {skip} if it "
            "is the header, or column_names if there is none. Otherwise the lines above it have too few cells"
        )
    if layout.doubtful and not (words and len(table)):
        raise IngestorError(
            f"the lines above line {layout.line} could be a title, or rows with too few cells. "
            f"Set {skip} if that line is the header"
        )


def _is_name_of(name: str, column: pa.ChunkedArray) -> bool:
    """Whether the header's cell is of another kind than the values below it."""
    is_percentile = name.endswith("%") and column.type != pa.string()
    return is_percentile or (not (_NO_NAME.fullmatch(name) or _NO_VALUE.fullmatch(name)) and _has_only_values(column))


def _has_only_values(column: pa.ChunkedArray) -> bool:
    """Codes such as 0034 and times of day are stored as text, but are no words."""
    if column.type != pa.string():
        return True
    return all(cell is None or _NO_NAME.fullmatch(cell.strip()) for cell in column[:_AGREEING_ROWS].to_pylist())
