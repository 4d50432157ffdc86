"""What divides a file's cells, and which line is its header.

The table is the longest run of lines that one sign divides evenly. Its first line is the header, and what is above that
is a title. Whether such a header is in truth a row of data is for `strays` to say.
"""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from firecube.ingestor.api import IngestorError
from firecube.readers.csv.kinds import VALUES, Kind, kind_of
from firecube.readers.csv.options import CsvConfig
from firecube.readers.csv.text import Text

DELIMITERS = ",;\t|"
MAX_HEADER_BYTES = 2**20
MAX_COLUMNS = 20_000
_SAMPLE_LINES, _AGREEING_ROWS, _LISTED_NAMES = 500, 20, 40
_BLANK = f"{DELIMITERS} \r\n"
_COMMENT = re.compile(r"#+ +|##+")

csv.field_size_limit(2**31 - 1)  # One polygon can exceed the default.


@dataclass
class CsvLayout:
    delimiter: str
    names: list[str]
    """As typed, with any padding."""
    width: int
    """How many cells a row has. Those beyond the names are empty: the row ends in a delimiter."""
    line: int
    """The header's, counted from 1."""
    body: int
    """The offset of the first row."""
    titles: bool = False
    proofs: int = 0
    """How many of its names must be words above values, because a line above could be the header or a row."""
    aligned: bool = False
    """The header has runs of spaces, so two spaces are never an empty cell."""

    @property
    def columns(self) -> list[str]:
        return _column_names(self.names)

    @property
    def is_padded(self) -> bool:
        """Where the header is padded after every delimiter, or out to a fixed width, so are the cells."""
        return len(self.names) > 1 and all(name != name.strip() for name in self.names[1:])


class _Row(NamedTuple):
    start: int
    """Its first line's place in the sample."""
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """Its width without the empty cells at its end."""
        width = len(self.cells)
        while width and not self.cells[width - 1].strip():
            width -= 1
        return width

    @property
    def has_values(self) -> bool:
        return any(kind_of(cell) in VALUES for cell in self.cells)

    @property
    def is_prose(self) -> bool:
        return ": " in self.cells[0] or any(cell.startswith(" ") for cell in self.cells[1:])


def find_layout(text: Text, config: CsvConfig) -> CsvLayout:
    skipped = config.skip_rows or 0
    start = text.after_lines(skipped)
    lines = _sample(text, start, skipped)
    try:
        delimiter = config.delimiter or _delimiter(lines, config.column_names)
        if names := config.column_names:
            layout = CsvLayout(delimiter, names, _row_width(names, lines, delimiter), skipped, start)
        else:
            header, proofs = _header(lines, delimiter, is_first=config.skip_rows is not None)
            if header.end > header.start + 1 and "".join(lines[header.start : header.end]).count('"') % 2:
                raise csv.Error("the header does not end")
            layout = CsvLayout(
                delimiter,
                header.cells,
                _row_width(header.cells, lines[header.end :], delimiter),
                line=skipped + header.start + 1,
                body=start + len("".join(lines[: header.end]).encode()),
                titles=any(line.strip(_BLANK) for line in lines[: header.start]),
                proofs=proofs,
                aligned="  " in lines[header.start],
            )
    except csv.Error as error:
        raise IngestorError(
            f"its first lines are not CSV ({error}). Look for a quote that is never closed, and pass over its line "
            "with skip_rows"
        ) from None
    if layout.width > MAX_COLUMNS:
        raise IngestorError(f"it has {layout.width:,} columns, and the limit is {MAX_COLUMNS:,}")
    return layout


def single_spaced(data: bytes) -> bytes:
    """Runs of spaces and tabs become one space, and none is left at either end of a line. Quoted cells stay."""
    if b'"' in data:
        pieces = re.split(rb'((?<![^\s])"(?:[^"]|"")*+")', data)
        pieces[::2] = [_without_runs(piece) for piece in pieces[::2]]
        return b"".join(pieces).strip(b" ")
    return _without_runs(data).strip(b" ")


def with_quotes_first(data: bytes, delimiter: str) -> bytes:
    """Parsers see a quote only at the start of a cell, so padding before it goes inside. The length stays."""
    if delimiter == " " or b' "' not in data:
        return data
    ends = rf"{re.escape(delimiter)}\r\n"
    quoted = rf'(?<![^{ends}])(?:"((?:[^"]++|"")*+"?)|( +)"((?:[^"\r\n]++|"")*+")(?= *(?![^{ends}])))'
    return re.sub(quoted.encode(), rb'"\1\2\3', data)


def _without_runs(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").replace(b" \r", b"\r").replace(b"\r ", b"\r")


def _column_names(typed: Iterable[str]) -> list[str]:
    return [name.strip() or f"column{place}" for place, name in enumerate(typed)]


def names_option(names: Iterable[str]) -> str:
    """The option that gives these names, ready to be copied."""
    if len(listed := _column_names(names)) > _LISTED_NAMES:
        return f"column_names (a JSON list of {len(listed)} names)"
    return f"column_names={json.dumps(listed, ensure_ascii=False, separators=(',', ':'))}"


def cells_of(line: str, delimiter: str) -> list[str]:
    """There are none in a blank line."""
    return next((row.cells for row in _rows([line], delimiter)), [])


def _sample(text: Text, start: int, skipped: int) -> list[str]:
    for size in (MAX_HEADER_BYTES // 16, MAX_HEADER_BYTES):
        if (data := text.read(start, size)).count(b"\n") > _SAMPLE_LINES:
            break
    found = data.splitlines(keepends=True)[: -1 if len(data) == size else None][:_SAMPLE_LINES]
    if not found and len(data) == size:
        raise IngestorError(f"its first line is longer than {MAX_HEADER_BYTES >> 20} MiB, the limit for a header")
    # Most files need no more than a glance. Others may have a long title, or cells of several lines.
    glance = found[:_AGREEING_ROWS]
    if any(len({line.count(sign) for line in glance}) == 1 and sign in glance[0] for sign in DELIMITERS.encode()):
        found = glance if all(line.strip(_BLANK.encode())[:1] not in b"#" for line in glance) else found
    text.check(b"".join(found), start)
    lines = [line.decode() for line in found]
    first = next((line for line in lines if line.strip(_BLANK)), None)
    if first is None:
        raise IngestorError("it is empty, without even a header" + f" after skip_rows={skipped}" * bool(skipped))
    if re.match(r"\s*<(!doctype|!--|html|head|body|h1|\?xml|error)", first, re.IGNORECASE):
        raise IngestorError("it is an HTML or XML page, not a table. Download it again")
    if re.match(r'\s*(\[\s*)?\{\s*("|$)|version https://git-lfs', first):
        raise IngestorError("it is JSON or a Git LFS pointer, not a table. Download it again")
    return lines


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[_Row]:
    """Those that are not blank."""

    def respelt(line: str) -> str:
        opened = '"' * (reader.line_num > start)  # The line goes on with a quoted cell.
        return with_quotes_first(f"{opened}{line}".encode(), delimiter).decode()[len(opened) :]

    if delimiter == " ":
        lines = (single_spaced(line.encode()).decode() for line in lines)
    reader, start = csv.reader((respelt(line) if '"' in line else line for line in lines), delimiter=delimiter), 0
    for cells in reader:
        if any(map(str.strip, cells)):
            yield _Row(start, reader.line_num, cells)
        start = reader.line_num


def _uncommented(lines: list[str], delimiter: str) -> list[_Row]:
    """`sep=;` is a hint for Excel."""
    kept = ("\n" if _COMMENT.match(line) or line.strip() == f"sep={delimiter}" else line for line in lines)
    return list(_rows(kept, delimiter))


def _table(rows: list[_Row]) -> list[_Row]:
    """Those of the usual width, give or take delimiters at their end. In a tie, the width further down is the usual."""
    for width, _ in Counter(len(row.cells) for row in reversed(rows) if len(row.cells) > 1).most_common(1):
        used = max(row.filled for row in rows if len(row.cells) == width)
        return [row for row in rows if used <= len(row.cells) and min(used, 2) <= row.filled <= width]
    return []


def _delimiter(lines: list[str], names: list[str] | None) -> str:
    def merit(sign: str) -> tuple[bool, int, int]:
        adjacent = sum(above.end == below.start for above, below in itertools.pairwise(tables[sign]))
        return len(tables[sign][0].cells) == len(names or ()), len(tables[sign]), adjacent

    def has_header(sign: str) -> bool:
        """A sign within the values, such as a decimal comma, divides the rows but not the header."""
        return not _Row(0, 0, re.split(f"[{DELIMITERS}]", lines[tables[sign][0].start])).has_values

    def rivals(sign: str) -> bool:
        """With commas in a title or a footnote, decimal commas divide more lines than the true delimiter does."""
        _, count, adjacent = merit(sign)
        is_whole = len(table) < 2 * count and adjacent == count - 1 and tables[sign][-1].has_values
        return merit(sign) == merit(best) or (best == "," and is_whole and has_header(sign))

    def is_ragged(spaced: list[_Row]) -> bool:
        """The names and the rows both have the best sign, so spaces would only hide that it divides them unevenly."""
        has_names = not (names or spaced[0].has_values)
        return has_names and all(best in lines[row.start] for row in (spaced[0], spaced[-1]))

    sample = "".join(lines)
    found = ((sign, _table(_uncommented(lines, sign))) for sign in DELIMITERS if sign in sample)
    tables = {sign: [row for row in rows if len(row.cells) > 1] for sign, rows in found if rows}
    best, *others = sorted(tables, key=merit, reverse=True) or [""]
    if len(table := tables.get(best, [])) < 2 or not has_header(best):
        tables[" "] = spaced = _table(_uncommented(lines, " "))
        if _is_spaced_table(spaced, lines, names) and not (best and (merit(" ") <= merit(best) or is_ragged(spaced))):
            return " "
    if others and len(table) > 1 and rivals(others[0]):
        raise IngestorError(f"both {best!r} and {others[0]!r} divide its rows evenly. Set delimiter")
    return best or ","


def _is_spaced_table(rows: list[_Row], lines: list[str], names: list[str] | None) -> bool:
    """One column of text has spaces too, so they divide cells only where they set values apart."""
    if len(rows) < 2 - bool(names) or 2 * len(rows) < sum(bool(line.strip()) for line in lines[rows[0].start :]) - 1:
        return False
    if names:
        return len(rows[0].cells) == len(names)
    columns = [set(map(kind_of, cells)) for cells in zip(*(row.cells for row in rows[len(rows) // 2 :]), strict=False)]
    if rows[0].has_values:
        is_one_value = kind_of(" ".join(rows[-1].cells)) is Kind.TIME
        return {Kind.NUMBER} in columns and sum(kinds <= VALUES for kinds in columns) > 1 and not is_one_value
    return any(kinds & VALUES for kinds in columns)


def _row_width(names: list[str], lines: list[str], delimiter: str) -> int:
    """The header and the rows may disagree on a delimiter at the end of the line."""
    rows = list(itertools.islice(_rows(lines, delimiter), _AGREEING_ROWS))
    for width, _ in Counter(len(row.cells) for row in rows).most_common(1):
        if width >= _Row(0, 0, names).filled and all(row.filled <= len(names) for row in rows):
            return width
    return len(names)


def _header(lines: list[str], delimiter: str, *, is_first: bool) -> tuple[_Row, int]:
    """The header, and how many proofs it needs."""
    if is_first or not (table := _table(rows := _uncommented(lines, delimiter))):
        return next(_rows(lines, delimiter) if is_first or not rows else iter(rows), _Row(0, len(lines), [])), 0
    first, second = table[0], table[min(1, len(table) - 1)]
    if first.is_prose and first.end < second.start and not (second.is_prose or second.has_values):
        first = second  # A title with as many commas as the table.
    line = first.start + 1
    if comments := _fitting_comments(lines, first, delimiter):
        is_sentence = comments[0].is_prose and not first.is_prose
        if is_sentence or not first.has_values:
            return first, 1 if is_sentence else 2
        if len(comments) > 1:
            raise IngestorError(
                f"the comments on lines {comments[1].end} and {comments[0].end} could both be the header. Set "
                f"skip_rows={line - 1} and {names_option(comments[1].cells)}, or the other names"
            )
        return comments[0], 0
    above = [row for row in rows if row.start < first.start and not row.cells[0].startswith("#")]
    # A line of several cells may be the real header, or a row.
    if not (rivals := [row for row in above if row.filled > 1 or kind_of(row.cells[0]) is Kind.NUMBER]):
        return first, int(bool(above) and len(first.cells) == 2)
    rival = rivals[0]
    found = f"line {rival.start + 1} has {len(rival.cells)} cells, but line {line} has {len(first.cells)}"
    if len(rival.cells) == len(first.cells) - 1 and rival.end == first.start and not rival.is_prose:  # As R writes.
        raise IngestorError(
            f"{found}. If it is a header that lacks the first column's name, set skip_rows={line - 1} and "
            f"{names_option(['', *rival.cells])}. If it is a title, set only skip_rows={line - 1}"
        )
    if first.has_values:
        return rival, 0  # Parsing then names the first row that does not fit it.
    if len(rivals) > 1 or rival.filled == 1:
        raise IngestorError(
            f"{found}. If line {line} is the header, set skip_rows={line - 1}. Otherwise the file is ragged, or "
            "holds two tables"
        )
    return first, 1


def _fitting_comments(lines: list[str], below: _Row, delimiter: str) -> list[_Row]:
    """The comments above a row that have a cell for each column, as a header has. The nearest comes first."""
    found: list[_Row] = []
    for place in (each for each in reversed(range(below.start)) if lines[each].strip()):
        mark = _COMMENT.match(lines[place])
        row = _Row(place, place + 1, cells_of(lines[place][mark.end() :], delimiter) if mark else [])
        if row.filled < 2 or not below.filled <= len(row.cells) <= len(below.cells) or (found and row.is_prose):
            break
        found.append(row)
    return found
